"""How the models carry over to another device: they read a task's sizes against the device's own."""

from __future__ import annotations

from typing import NamedTuple

from sdtvm.analysis.features import Features
from sdtvm.runtime.limits import Limits

_FILLED_BY = (
    ("rows", "entries", "products"),
    ("columns", "operand_bytes", "output_bytes"),
    ("accumulator_bytes",),
)


class Scale(NamedTuple):
    """What a task has to fill. `_FILLED_BY` has the features that fill each."""

    multiprocessors: int
    cache_bytes: int
    shared_bytes: int

    @staticmethod
    def of(limits: Limits) -> Scale:
        return Scale(limits.multiprocessors, limits.cache_bytes, max(limits.block_shared_bytes, 1))


def rescaled(features: Features, limits: Limits, onto: Scale | None) -> Features:
    """Of the task that would fill the device `onto`, if there is one, as this task fills its own."""
    own = Scale.of(limits)
    sizes = zip(_FILLED_BY, own, onto or own, strict=True)
    return features | {name: features[name] * new / old for names, old, new in sizes for name in names}
