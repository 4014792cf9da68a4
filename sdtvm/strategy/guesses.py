"""Guessing good settings without measuring: what every row-wise strategy starts from."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from sdtvm.plan import LOAD_BYTES, Hardware, Tiling, power_of_two_above
from sdtvm.strategy import choices
from sdtvm.strategy.penalties import Penalties, by_penalty
from sdtvm.task import Task

_OFFERED = 40
_BASE_REGISTERS = 16  # addresses and counters, beside the batch and the totals
_MOST_REGISTERS = 168  # with which a multiprocessor still holds 12 warps
_CPU_SLOTS = 32  # a block is the unit of balance: small against a thread's share, large against its set-up

_common: WeakKeyDictionary[Task, dict[str, Penalties]] = WeakKeyDictionary()
"""The choices that all strategies share."""


@dataclass(frozen=True)
class Guess:
    """Settings that suit the task, from which a strategy makes a Plan."""

    tiling: Tiling
    hardware: Hardware
    entries_per_lane: int
    run: int
    chosen: Mapping[str, Any]
    """An option for each choice, the strategy's own among them."""

    def lanes_for(self, length: float) -> int:
        """The lanes that leave each about `entries_per_lane` of a row this long."""
        # A fifth more for each lane costs less than twice the lanes.
        return min(power_of_two_above(length / self.entries_per_lane / 1.2), self.tiling.slots)

    def varied(self, task: Task, **options: Any) -> Guess:
        """With these options in place of the chosen ones."""
        return (_gpu_guess if task.target.is_gpu else _cpu_guess)(task, {**self.chosen, **options})


def guesses(task: Task, **own: Penalties) -> Iterator[Guess]:
    """Guesses in order of penalty. Each of the strategy's `own` choices is new, or replaces a common one."""
    if task not in _common:
        _common[task] = choices.gpu_choices(task) if task.target.is_gpu else choices.cpu_choices(task)
    named, make = _common[task] | own, _gpu_guess if task.target.is_gpu else _cpu_guess
    for combination in itertools.islice(by_penalty(named.values()), _OFFERED):
        yield make(task, dict(zip(named, combination, strict=True)))


def budgeted(task: Task, guess: Guess, height: int, width: int) -> Guess:
    """The GPU guess, with registers for blocks of A of this shape.

    Told nothing, the compiler aims at 32 registers, and issues the loads of a batch one after another.
    """
    registers = _registers(
        task, guess.tiling, guess.hardware.batch, guess.hardware.ahead, guess.chosen, height, width
    )
    return replace(guess, hardware=replace(guess.hardware, max_registers=registers))


def _registers(
    task: Task,
    tiling: Tiling,
    batch: int,
    ahead: bool,
    chosen: Mapping[str, Any],
    height: int = 1,
    width: int = 1,
) -> int:
    words = task.working_dtype.itemsize // 4
    totals = tiling.vector * tiling.repeats * words * height
    gathered = -(-tiling.vector * task.dtype.itemsize // 4) * tiling.repeats
    streamed = words * height + (1 if height == 1 else 2)  # the values, a column, and for a group a mask
    needed = _BASE_REGISTERS + totals + max(batch, width) * (gathered + streamed)
    budget = -(-needed // 8) * 8 + 8 * ahead + chosen["spare_registers"]
    return min(max(budget, 32), _MOST_REGISTERS, task.limits.block_registers // tiling.threads)


def _gpu_guess(task: Task, chosen: Mapping[str, Any]) -> Guess:
    (column_lanes, repeats), per_lane = chosen["columns"], chosen["entries_per_lane"]
    tiling = Tiling(chosen["threads"] // column_lanes, column_lanes, choices.gpu_vector(task), repeats)
    batch, ahead = chosen["in_flight"], chosen["ahead"]
    if repeats * tiling.vector * task.dtype.itemsize > 2 * LOAD_BYTES:  # registers allow only a short batch
        batch, ahead = min(batch, 2), True
    hardware = Hardware(
        batch, _registers(task, tiling, batch, ahead, chosen), None, ahead, choices.is_streamed(task)
    )
    return Guess(tiling, hardware, per_lane, min(chosen["run"], batch, per_lane), chosen)


def _cpu_guess(task: Task, chosen: Mapping[str, Any]) -> Guess:
    vectors = -(-task.k // chosen["vector"])
    tiles = -(-vectors // chosen["most_repeats"])
    entries_per_lane = power_of_two_above(choices.long_row_length(task) / _CPU_SLOTS / 4)
    repeats = -(-vectors // tiles)
    # Four vectors of totals already keep the adders busy.
    hardware = Hardware(min(chosen["in_flight"], choices.CPU_TOTALS // repeats) if repeats < 4 else 1)
    return Guess(Tiling(_CPU_SLOTS, 1, chosen["vector"], repeats), hardware, entries_per_lane, 1, chosen)
