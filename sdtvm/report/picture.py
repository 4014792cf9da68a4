"""A divided pattern as a small PNG. Its size is bounded, whatever the matrix."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.permuting import inverse
from sdtvm.report.division import Division

_COLOURS = ("#0b63b6", "#d9590b", "#07875f", "#a6409b", "#a37a00", "#1f9fc4", "#c2254b", "#55606e")
_MOST_CELLS = 480  # a side: about a cell for each pixel on the page
_MOST_STRETCH = 5  # of the longer side over the shorter, beyond which a picture would be a line
_PALEST = 0.45  # the ink of a cell with one entry, which must still show


@dataclass(frozen=True)
class Picture:
    png: bytes
    cells: tuple[int, int]
    cell_shape: tuple[int, int]
    """The rows and columns of the matrix in one cell."""
    aspect: float
    """The width over the height at which to show it."""
    is_stretched: bool


def colours(entries: Sequence[int]) -> list[str]:
    """For parts of these sizes. The largest get the colours that differ most."""
    ranks = np.argsort(np.argsort(np.negative(entries), kind="stable"))
    return [_COLOURS[rank % len(_COLOURS)] for rank in ranks]


def picture(division: Division, palette: Sequence[str], is_reordered: bool = False) -> Picture:
    """A cell has the colour of the part with most entries in it, and is darker the more it holds."""
    rows, cols = (max(extent, 1) for extent in division.pattern.shape)
    aspect = min(max(cols / rows, 1 / _MOST_STRETCH), _MOST_STRETCH)
    # Cells of equal size, or the larger ones would show as darker stripes.
    height = -(-rows // round(_MOST_CELLS / max(aspect, 1)))
    width = -(-cols // round(_MOST_CELLS * min(aspect, 1)))
    cells = -(-rows // height), -(-cols // width)
    orders = (division.row_order, division.column_order) if is_reordered else (None, None)
    row_places, column_places = (None if order is None else inverse(order) for order in orders)
    places = division.pattern.compact_rows
    places = places if row_places is None else row_places[places]
    counts = np.zeros((len(division.parts), *cells), np.int64)
    for starts, columns, owners in division.chunks(places // height * cells[1]):
        columns = columns if column_places is None else column_places[columns]
        keys = starts + columns // width + owners * np.int32(counts[0].size)
        counts += np.bincount(keys, minlength=counts.size).reshape(counts.shape)
    return Picture(_png(_painted(counts, palette)), cells, (height, width), aspect, aspect != cols / rows)


def _painted(counts: NDArray[np.int64], palette: Sequence[str]) -> NDArray[np.uint8]:
    inks = np.array([list(bytes.fromhex(colour[1:])) for colour in palette])
    logs = np.log(np.maximum(totals := counts.sum(axis=0), 1))
    # A few shades compress far better than many, and the eye tells no more apart.
    shades = np.round(7 * logs / logs.max()) / 7 if logs.any() else 1
    strength = (totals > 0) * (_PALEST + (1 - _PALEST) * shades)
    return np.round(255 - strength[..., None] * (255 - inks[counts.argmax(axis=0)])).astype(np.uint8)


def _png(pixels: NDArray[np.uint8]) -> bytes:
    """Of 8-bit RGB pixels. Each line starts with its filter, which is none."""
    height, width, _ = pixels.shape
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0))).tobytes()),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
