"""Which part took each entry, read back from the plan's own packing."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.codegen.spgemm import Accumulator
from sdtvm.formats.packing import part_names
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import Plan
from sdtvm.programs.spgemm_packing import Bins
from sdtvm.strategy.loader import find
from sdtvm.strategy.reordering import pack_in_order
from sdtvm.task import SpgemmTask, Task

_CHUNK = 1 << 20  # entries at a time: their temporaries stay small beside a large matrix


@dataclass(frozen=True)
class Part:
    name: str
    about: str
    detail: str


@dataclass(frozen=True, eq=False)
class Division:
    """A pattern's entries, divided among parts."""

    title: str
    pattern: Pattern
    parts: list[Part]
    owners: NDArray[np.uint8]
    """For each of the pattern's entries, the number of its part."""
    row_order: Indices | None = None
    """If the plan reorders the rows: for each place in its order, the pattern's row."""
    column_order: Indices | None = None
    """Likewise, if it moves the columns too."""

    def chunks(self, of_rows: NDArray) -> Iterator[tuple[NDArray, Indices, NDArray[np.uint8]]]:
        """For some entries at a time: each one's row's element of `of_rows`, its column and its owner.

        `of_rows` has an element for each row of `pattern.compact`.
        """
        indptr = self.pattern.compact.indptr
        for start in range(0, self.pattern.nnz, _CHUNK):
            stop = min(start + _CHUNK, self.pattern.nnz)
            first, end = np.searchsorted(indptr, [start, stop - 1], "right")
            lengths = np.diff(indptr[first - 1 : end + 1].clip(start, stop))
            repeated = np.repeat(of_rows[first - 1 : end], lengths)
            yield repeated, self.pattern.indices[start:stop], self.owners[start:stop]


def divisions(task: Task, plan: Plan) -> list[Division]:
    """SpGEMM divides its rows twice: to add up their values, and to find their columns."""
    return _of_product(task, plan) if isinstance(task, SpgemmTask) else [_of_formats(task, plan)]


def summary_of(documented: object) -> str:
    """The first paragraph of a docstring, on one line. Backticks enclose its code."""
    return " ".join(inspect.cleandoc(documented.__doc__ or "").partition("\n\n")[0].split())


def _of_formats(task: Task, plan: Plan) -> Division:
    pattern, strategy = task.pattern.on_host, find(plan.strategy)
    packing, layouts = pack_in_order(strategy, task.on_host, plan), strategy.formats(plan)
    about = dict(zip(part_names(layouts), map(summary_of, layouts), strict=True))
    ends = [part.value_offset for part in packing.parts[1:]] + [packing.positions]
    owners, parts = np.zeros(pattern.nnz + 1, np.uint8), []  # padding, which is -1, lands on the spare one
    for number, (part, end) in enumerate(zip(packing.parts, ends, strict=True)):
        if number and packing.value_map is not None:
            for start in range(part.value_offset, end, _CHUNK):
                owners[packing.value_map[start : min(start + _CHUNK, end)]] = number
        detail = f"blocks: {len(part.work):,}; values with padding: {end - part.value_offset:,}"
        parts.append(Part(part.name, about.get(part.name, ""), detail))
    owners = owners[:-1] if pattern.order is None else owners[pattern.order]
    orders = (None if own is None else np.asarray(own) for own in (packing.row_order, packing.column_order))
    return Division("By the format that holds each entry", pattern, parts, owners, *orders)


def _of_product(task: SpgemmTask, plan: Plan) -> list[Division]:
    strategy, pattern = find(plan.strategy), task.pattern.on_host
    packing, found = strategy.pack(task.on_host, plan), []
    for phase, job in (("values", "adds up each row's values"), ("count", "finds each row's columns")):
        parts, of_rows = _of_bins(task, packing.bins[phase], strategy.accumulators(phase, plan, task.target))
        if phase == "values" and (product_map := packing.product_map):
            of_rows[product_map.is_mapped] = len(parts)
            about = "Where each product goes was worked out in the build, and a call only replays that."
            parts.append(Part("ProductMap", about, f"rows: {np.count_nonzero(product_map.is_mapped):,}"))
        title = f"A, by the accumulator that {job} in C"
        owners = np.repeat(of_rows[pattern.compact_rows], pattern.compact.lengths)
        found.append(Division(title, pattern, parts, owners))
    return found


def _of_bins(
    task: Task, bins: Bins, accumulators: tuple[Accumulator, ...]
) -> tuple[list[Part], NDArray[np.uint8]]:
    """The parts, and each row's."""
    blocks, of_rows = bins.blocks[bins.blocks["share"] == 0], np.zeros(task.pattern.rows, np.uint8)
    of_rows[bins.rows] = np.repeat(blocks["accumulator"].astype(np.uint8), blocks["jobs"])
    parts = []
    for number, accumulator in enumerate(accumulators):
        own = blocks[blocks["accumulator"] == number]
        detail = f"rows: {own['jobs'].sum():,}"
        if len(own) and task.target.is_gpu:
            detail += f"; threads a row: {', '.join(str(1 << int(n)) for n in np.unique(own['team_log2']))}"
        parts.append(Part(type(accumulator).__name__, summary_of(accumulator), detail))
    return parts, of_rows
