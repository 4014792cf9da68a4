"""Joining the parts of a decomposition into what one kernel reads."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdtvm.errors import Refusal
from sdtvm.formats.format import CHUNK, PADDING, Format, Part, look_up
from sdtvm.matrix import Indices, Pattern
from sdtvm.programs.packing import PackedPart, Packing

_VALUE_ALIGNMENT = 8  # in values: the most that one load reads


def part_names(formats: Sequence[Format]) -> list[str]:
    """A distinct name for each part. It prefixes the part's arguments, in the IR and at run time."""
    names = [layout.name for layout in formats]
    return [name if names.count(name) == 1 else f"{name}{place}" for place, name in enumerate(names)]


def pack(pattern: Pattern, formats: Sequence[Format], rows: Sequence[Indices]) -> Packing:
    """Pack `rows[i]` in `formats[i]`. Every row must be in exactly one part."""
    _require_partition(pattern, rows)
    parts = [layout.pack(pattern, members) for layout, members in zip(formats, rows, strict=True)]
    value_map, value_offsets = _join_entries(pattern, parts)
    packed = [
        PackedPart(name, part.arrays, part.sizes, part.work, part.carry_rows, offset)
        for name, part, offset in zip(part_names(formats), parts, value_offsets, strict=True)
    ]
    return Packing(pattern.shape, pattern.nnz, tuple(packed), value_map)


def _require_partition(pattern: Pattern, rows: Sequence[Indices]) -> None:
    is_taken = np.zeros(pattern.rows, np.bool_)
    for members in map(np.asarray, rows):
        if len(members) and not 0 <= members.min() <= members.max() < pattern.rows:
            raise Refusal(
                f"a part's rows are {members.min()} to {members.max()}, and the matrix has {pattern.rows}"
            )
        is_taken[members] = True
    if sum(map(len, rows)) != pattern.rows or not is_taken.all():
        owners = np.bincount(np.concatenate(rows), minlength=pattern.rows)
        row = int(np.argmax(owners != 1))
        raise Refusal(f"a decomposition must put each row in one part, but row {row} is in {owners[row]}")


def _join_entries(pattern: Pattern, parts: Sequence[Part]) -> tuple[Indices | None, list[int]]:
    """For each position of all parts, the caller's value that lies there; and where each part starts."""
    if len(parts) == 1 and parts[0].entries is None:
        return pattern.order, [0]
    stretches: list[Indices] = []
    starts = []
    for part in parts:
        stretches.append(np.full(-sum(map(len, stretches)) % _VALUE_ALIGNMENT, PADDING, np.int32))
        starts.append(sum(map(len, stretches)))
        stretches.append(np.arange(pattern.nnz, dtype=np.int32) if part.entries is None else part.entries)
    if len(parts) == 1 and pattern.order is None:
        return stretches[-1], starts
    places = np.concatenate(stretches)
    if pattern.order is not None:  # in place, since this is where a build holds the most memory
        for first in range(0, len(places), CHUNK):
            places[first : first + CHUNK] = look_up(pattern.order, places[first : first + CHUNK], PADDING)
    return places, starts
