"""Joining the parts of a decomposition into what one kernel reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sdtvm.analysis.rows import require_in_range
from sdtvm.errors import Refusal
from sdtvm.formats.format import PADDING, Format, Part
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let
from sdtvm.matrix import Pattern
from sdtvm.parallel import Step, Vector, beside, empty, kernel, sequence
from sdtvm.programs.packing import PackedPart, Packing

_VALUE_ALIGNMENT = 16  # in values: the most that one load reads


def part_names(formats: Sequence[Format]) -> list[str]:
    """A distinct name for each part. It prefixes the part's arguments, in the IR and at run time."""
    names = [layout.name for layout in formats]
    return [name if names.count(name) == 1 else f"{name}{place}" for place, name in enumerate(names)]


def pack(
    pattern: Pattern, formats: Sequence[Format], rows: Sequence[Any], is_trusted: bool = False
) -> Packing:
    """Pack `rows[i]` in `formats[i]`. Every row must be in exactly one part, which is checked on the host."""
    if not is_trusted:
        _require_partition(pattern, list(map(np.asarray, rows)))
    parts = [layout.pack(pattern, members) for layout, members in zip(formats, rows, strict=True)]
    value_map, value_offsets = _join_entries(pattern, parts)
    packed = [
        PackedPart(name, part.arrays, part.sizes, part.work, part.carry_rows, offset)
        for name, part, offset in zip(part_names(formats), parts, value_offsets, strict=True)
    ]
    return Packing(
        pattern.shape, pattern.nnz, tuple(packed), value_map, uniform_position=parts[0].uniform_position
    )


def _require_partition(pattern: Pattern, rows: Sequence[np.ndarray]) -> None:
    is_taken = np.zeros(pattern.rows, np.bool_)
    for members in rows:
        require_in_range(pattern, members)
        is_taken[members] = True
    if sum(map(len, rows)) != pattern.rows or not is_taken.all():
        owners = np.bincount(np.concatenate(rows), minlength=pattern.rows)
        row = int(np.argmax(owners != 1))
        raise Refusal(f"a decomposition must put each row in one part, but row {row} is in {owners[row]}")


def _join_entries(pattern: Pattern, parts: Sequence[Part]) -> tuple[Vector | None, list[int]]:
    """For each position of all parts, the caller's value that lies there; and where each part starts."""
    indptr, _, order = pattern.vectors
    if len(parts) == 1 and parts[0].entries is None:
        return order, [0]
    stretches = [sequence(indptr, pattern.nnz) if part.entries is None else part.entries for part in parts]
    if len(parts) == 1 and order is None and stretches[0].dtype == np.int32:
        return stretches[0], [0]
    starts = [0]
    for stretch in stretches[:-1]:
        starts.append(starts[-1] + len(stretch) + -len(stretch) % _VALUE_ALIGNMENT)
    places = empty(indptr, total := starts[-1] + len(stretches[-1]))
    for stretch, start, end in zip(stretches, starts, [*starts[1:], total], strict=True):
        _place_entries(end - start, beside(indptr, stretch), len(stretch), order, pattern.nnz, places[start:])
    return places, starts


@kernel
def _place_entries(
    step: Step, entries: Array, count: Int, order: Array | None, nnz: Int, places: Array
) -> None:
    """A packer's entry that is out of range stays so, and the checks find it."""
    entry = let("entry", tirx.if_then_else(step.index < count, entries[step.index].astype("int32"), PADDING))
    is_entry = tirx.all(entry >= 0, entry < nnz)
    places[step.index] = entry if order is None else tirx.if_then_else(is_entry, order[entry], entry)
