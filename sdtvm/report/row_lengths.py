"""The rows in classes by their length, with each class's entries by part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtvm.formats.format import ceil_log2
from sdtvm.report.division import Division


@dataclass(frozen=True)
class LengthClass:
    shortest: int
    longest: int
    rows: int
    entries: list[int]
    """For each part."""


def length_classes(division: Division) -> list[LengthClass]:
    """0, 1, 2, 3 to 4, 5 to 8 and so on, from the first that has rows to the last."""
    lengths, parts = division.pattern.compact.lengths, len(division.parts)
    classes = ceil_log2(lengths) + (lengths > 0)
    rows = np.bincount(classes, minlength=1)
    rows[0] += division.pattern.rows - len(lengths)
    entries = np.zeros((len(rows), parts), np.int64)
    for starts, _, owners in division.chunks(classes * parts):
        entries += np.bincount(starts + owners, minlength=entries.size).reshape(entries.shape)
    return [
        LengthClass((1 << n >> 2) + (n > 0), 1 << n >> 1, int(rows[n]), entries[n].tolist())
        for n in range(int(np.flatnonzero(rows).min(initial=len(rows))), len(rows))
    ]
