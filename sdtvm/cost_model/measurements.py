"""Measurements on disk: JSON, one task a line, plain or compressed with xz."""

from __future__ import annotations

import lzma
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sdtvm.analysis.features import NAMES, Features
from sdtvm.cost_model.space import Branch, Space
from sdtvm.errors import InputError
from sdtvm.plan import Hardware, Plan, Settings, Tiling
from sdtvm.runtime.limits import Limits
from sdtvm.storage.journal import parse_lines

FORMAT = 1


class Timing(NamedTuple):
    place: int
    """In its strategy's own order."""
    microseconds: float
    registers: int = 0
    spill_bytes: int = 0
    twin: int | None = None
    """The number of an earlier plan of the task with the same machine code and packing."""


@dataclass(frozen=True, eq=False)
class MeasuredTask(Space):
    matrix: str
    family: str
    operator: str
    options: Mapping[str, Any]
    limits: Limits
    is_exhaustive: bool
    """Whether every plan that fits was timed."""
    features_by_order: Sequence[Features]
    """As given, and then reordered, if that was tried."""
    promises: Mapping[Branch, float]
    timings: Mapping[Plan, Timing]
    failures: Sequence[str] = ()

    @cached_property
    def best(self) -> Plan:
        return min(self.timings, key=lambda plan: self.timings[plan].microseconds)

    def speed(self, plan: Plan) -> float:
        """As a share of the best plan's."""
        return self.timings[self.best].microseconds / self.timings[plan].microseconds

    def branch_speed(self, branch: Branch) -> float:
        return max(map(self.speed, self.offered(branch)))

    def branches(self, reorder: bool) -> list[Branch]:
        return [branch for branch in self._by_branch if branch.reorder == reorder]

    def features(self, reorder: bool) -> Features:
        return self.features_by_order[reorder]

    def promise(self, branch: Branch) -> float:
        return self.promises[branch]

    def offered(self, branch: Branch) -> Mapping[Plan, int]:
        return self._by_branch.get(branch, {})

    def fits(self, plan: Plan) -> bool:
        return plan in self.timings

    @cached_property
    def _by_branch(self) -> dict[Branch, dict[Plan, int]]:
        by_branch: dict[Branch, dict[Plan, int]] = {}
        for plan, timing in sorted(self.timings.items(), key=lambda item: item[1].place):
            by_branch.setdefault(Branch.of(plan), {})[plan] = timing.place
        return by_branch

    def to_entry(self) -> dict[str, Any]:
        """Plans and their figures stand in separate lists, which compress better."""
        plans = [
            [p.strategy, dict(p.representation), astuple(p.schedule), astuple(p.hardware), p.reorder]
            for p in self.timings
        ]
        return {
            "format": FORMAT,
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "limits": asdict(self.limits),
            "features": [[_rounded(named[name]) for name in NAMES] for named in self.features_by_order],
            "promises": [[*branch, _rounded(promise)] for branch, promise in self.promises.items()],
            "plans": plans,
            "timings": list(
                zip(*(t._replace(microseconds=_rounded(t[1])) for t in self.timings.values()), strict=True)
            ),
        }

    @staticmethod
    def from_entry(fields: Mapping[str, Any]) -> MeasuredTask:
        if fields["format"] > FORMAT:
            raise InputError(
                f"its format is {fields['format']}, and this sdtvm reads up to {FORMAT}; upgrade"
            )
        plans = [
            _plan(strategy, tuple(settings.items()), tuple(tiling), tuple(hardware), reorder)
            for strategy, settings, tiling, hardware, reorder in fields["plans"]
        ]
        return MeasuredTask(
            **{name: fields[name] for name in _PLAIN_FIELDS},
            limits=Limits(**fields["limits"]),
            features_by_order=[dict(zip(NAMES, values, strict=True)) for values in fields["features"]],
            promises={Branch(name, reorder): promise for name, reorder, promise in fields["promises"]},
            timings=dict(zip(plans, map(Timing._make, zip(*fields["timings"], strict=True)), strict=True)),
        )


_PLAIN_FIELDS = "matrix", "family", "operator", "options", "is_exhaustive", "failures"


def read_measurements(path: Path) -> list[MeasuredTask]:
    """A damaged line is skipped with a warning."""
    try:
        content = path.read_bytes()
        lines = (lzma.decompress(content) if path.suffix == ".xz" else content).splitlines()
    except (OSError, lzma.LZMAError) as error:
        raise InputError(f"cannot read the measurements in {path}: {error}") from error
    return parse_lines(lines, path, MeasuredTask.from_entry)


@cache
def _plan(strategy: str, settings: tuple, tiling: tuple, hardware: tuple, reorder: bool) -> Plan:
    return Plan(strategy, Settings(**dict(settings)), Tiling(*tiling), Hardware(*hardware), reorder)


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")
