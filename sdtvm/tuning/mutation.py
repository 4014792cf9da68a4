"""The neighbours of a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from sdtvm.plan import Plan, Settings


def neighbours(plan: Plan, offered: Iterable[Plan]) -> list[Plan]:
    """The plan with one choice as some offered plan has it. A strategy lists few such combinations.

    No value is made up, so each is one that the strategy can lower.
    """
    mutants = (mutant for donor in offered for mutant in _crossed(plan, donor))
    return [mutant for mutant in dict.fromkeys(mutants) if mutant != plan]


def _crossed(plan: Plan, donor: Plan) -> Iterator[Plan]:
    def changed(own: dict[str, Any], other: dict[str, Any]) -> Iterator[dict[str, Any]]:
        return (own | {name: other[name]} for name in own if other.get(name, own[name]) != own[name])

    for settings in changed(dict(plan.representation), dict(donor.representation)):
        yield replace(plan, representation=Settings(**settings))
    for settings in changed(vars(plan.hardware), vars(donor.hardware)):
        yield replace(plan, hardware=replace(plan.hardware, **settings))
    # The other three make up the tile of columns together.
    yield replace(plan, schedule=replace(plan.schedule, slots=donor.schedule.slots))
    yield replace(plan, schedule=replace(donor.schedule, slots=plan.schedule.slots))
