"""Ordering combinations of settings without measuring.

Each choice has a few options, and each option a penalty: roughly the fraction of time that it is
expected to lose against the best. Combinations are offered in the order of their summed penalty.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

Penalties = Mapping[Any, float]


def by_penalty(choices: Iterable[Penalties]) -> Iterator[tuple[Any, ...]]:
    """One option of each choice, in rising order of summed penalty."""
    options = [sorted(penalties.items(), key=itemgetter(1)) for penalties in choices]
    queue = [(0.0, (0,) * len(options), 0)]
    while queue:
        penalty, places, first_open = heapq.heappop(queue)
        yield tuple([choice[place][0] for choice, place in zip(options, places, strict=True)])
        for which in range(first_open, len(options)):  # never an earlier choice, so each is reached once
            choice, place = options[which], places[which]
            if place + 1 < len(choice):
                following = (*places[:which], place + 1, *places[which + 1 :])
                heapq.heappush(queue, (penalty + choice[place + 1][1] - choice[place][1], following, which))
