"""The Plan: every choice that goes into a kernel, as frozen data that holds nothing of the matrix."""

from __future__ import annotations

import json
import math
from collections.abc import ItemsView, Iterator, KeysView, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from sdtvm.errors import MALFORMED, InputError, InputTypeError, Refusal

WARP, WARP_LOG2 = 32, 5
LOAD_BYTES = 16
"""The most that a GPU thread reads in one load."""
MOST_REGISTERS = 255
"""Of a GPU thread."""
LINE_BYTES = 128
"""A line of a GPU's caches, and one word from each bank of its shared memory."""


def floor_log2(count: int) -> int:
    return count.bit_length() - 1


def power_of_two_above(number: float) -> int:
    """The least power of two that is at least `number`."""
    return 1 << (max(math.ceil(number), 1) - 1).bit_length()


def widest_vector(itemsize: int) -> int:
    """The most adjacent columns for one load of a GPU thread. FP8's 16 would need too many totals."""
    return min(LOAD_BYTES // itemsize, 8)


def require_power_of_two(name: str, value: object, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most or value & (value - 1):
        raise Refusal(f"{name} must be a power of two from 1 to {most}, got {value!r}")


def require_count(name: str, value: object, least: int = 1, most: int = 1 << 20) -> None:
    if type(value) is not int or not least <= value <= most:
        raise Refusal(f"{name} must be an integer from {least} to {most}, got {value!r}")


class Settings(Mapping[str, Any]):
    """A strategy's own named settings: frozen, hashable, and read as attributes."""

    __slots__ = ("_values",)

    def __init__(self, **values: int | bool | str) -> None:
        self._values = values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"the plan has no setting {name!r}")
        return self._values[name]

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return f"Settings({_listing(self)})"


@dataclass(frozen=True)
class Tiling:
    """How a block's work is laid over threads and registers.

    A block has `slots` slots, and each row takes one or more of them as its lanes. A slot is run by
    `column_lanes` threads, each holding `repeats` vectors of `vector` adjacent dense columns.
    `repeats` is at most 16. `slots`, `column_lanes` and `vector` are powers of two, up to 1024, 32 and 16.
    """

    slots: int
    column_lanes: int = 1
    vector: int = 1
    repeats: int = 1

    def __post_init__(self) -> None:
        require_power_of_two("slots", self.slots, 1024)
        require_power_of_two("column_lanes", self.column_lanes, WARP)
        require_power_of_two("vector", self.vector, 16)
        require_count("repeats", self.repeats, most=16)

    @property
    def threads(self) -> int:
        """The threads of a GPU block."""
        return self.slots * self.column_lanes

    @property
    def tile_width(self) -> int:
        """The dense columns that one block covers."""
        return self.column_lanes * self.vector * self.repeats


@dataclass(frozen=True)
class Hardware:
    """Settings that trade registers and shared memory for threads and loads in flight."""

    batch: int = 1
    """The entries that a lane has in flight: loaded together on a GPU, in separate totals on a CPU."""
    max_registers: int | None = None
    shared_bytes: int | None = None
    """For SpGEMM's accumulators: a GPU block's shared memory, or a CPU thread's scratch memory."""
    ahead: bool = False
    """Whether a GPU lane loads the next batch of A while it waits for this batch of X."""
    streams: bool = False
    """Whether a GPU's caches give up A first, and so keep X."""

    def __post_init__(self) -> None:
        require_count("batch", self.batch, most=32)
        if type(self.ahead) is not bool or type(self.streams) is not bool:
            raise Refusal(f"ahead and streams must be True or False, got {self.ahead!r} and {self.streams!r}")
        if self.max_registers is not None:
            require_count("max_registers", self.max_registers, 24, MOST_REGISTERS)
        if self.shared_bytes is not None:
            require_count("shared_bytes", self.shared_bytes, most=1 << 28)


_PLAN_FIELDS = {
    "strategy": str,
    "representation": Settings,
    "schedule": Tiling,
    "hardware": Hardware,
    "reorder": bool,
}


@dataclass(frozen=True)
class Plan:
    """A strategy's name with its representation, schedule and hardware settings."""

    strategy: str
    representation: Settings
    schedule: Tiling
    hardware: Hardware = field(default_factory=Hardware)
    reorder: bool = False
    """Whether the strategy is handed similar rows together, and a large matrix's columns. Calls undo it."""

    def __post_init__(self) -> None:
        for name, kind in _PLAN_FIELDS.items():
            if not isinstance(value := getattr(self, name), kind):
                raise InputTypeError(f"a plan's {name} must be a {kind.__name__}, not {type(value).__name__}")

    def to_json(self) -> str:
        return json.dumps(
            {
                "strategy": self.strategy,
                "representation": dict(self.representation),
                "schedule": asdict(self.schedule),
                "hardware": asdict(self.hardware),
                "reorder": self.reorder,
            }
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> Plan:
        try:
            fields = json.loads(text)
            plan = cls(
                fields["strategy"],
                Settings(**fields["representation"]),
                Tiling(**fields["schedule"]),
                Hardware(**fields["hardware"]),
                fields.get("reorder", False),
            )
            for name, value in plan.representation.items():
                if not (isinstance(value, str | None) or abs(value) < 2**63):
                    raise ValueError(f"its {name} is out of range")
        except MALFORMED as error:
            raise InputError(
                f"not a Plan ({error!r:.200}); pass the text that Plan.to_json() gave"
            ) from error
        return plan

    def __str__(self) -> str:
        hardware = {name: value for name, value in asdict(self.hardware).items() if value}
        groups = self.representation, asdict(self.schedule), hardware
        return f"{self.strategy}({'; '.join(map(_listing, groups))}{'; reordered' * self.reorder})"


def _listing(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())
