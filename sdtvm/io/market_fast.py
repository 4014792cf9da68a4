"""The quick way through a Matrix Market file: SciPy's parser, shown only lines that it reads rightly.

`scipy.io.mmread` keeps whatever prefix of a number it can parse: "1.5D2" is 1.5, "1,5" is 1 and the
integer "1e3" is 1. A last line that ends in a space can crash the interpreter.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np
import scipy.io
from numpy.typing import NDArray

from sdtvm.io.market_header import VALUE_FIELDS, Header
from sdtvm.io.plain_lines import are_plain

# Larger blocks save calls; smaller ones stay in the cache while they are checked.
BLOCK_BYTES = 1 << 20


def read_listed(stream: BinaryIO, header: Header) -> tuple[NDArray, ...] | None:
    """Rows, columns and values as the file lists them; of an array, only the values.

    None leaves the file to the strict parser, which either reads it or finds the line at fault.
    """
    if header.count == 0:  # SciPy divides by the height of an array
        return None
    source = _PlainSource(stream, header)
    try:
        listed = scipy.io.mmread(source, spmatrix=False)
    except (ValueError, OverflowError, MemoryError):
        return None
    if not source.complete:
        return None
    if header.dense:
        return (listed.ravel(),)
    if header.symmetry == "skew-symmetric" and listed.data[listed.row == listed.col].any():
        return None
    return listed.row, listed.col, listed.data


class _PlainSource:
    """The file for SciPy: marked general, and cut short at the first block that is not plain."""

    def __init__(self, stream: BinaryIO, header: Header) -> None:
        self.complete = False
        self._blocks = self._checked_blocks(stream, header)

    def read(self, size: int = -1) -> bytes:
        # SciPy asks for a kilobyte at a time, and takes what it is given.
        return next(self._blocks, b"")

    def _checked_blocks(self, stream: BinaryIO, header: Header) -> Iterator[bytes]:
        yield _general_header(header)
        stream.seek(0)
        # In other encodings, or with other line ends, these are not the lines of the header.
        skipped = b"".join(islice(stream, header.last_line))
        if b"\0" in skipped or len(skipped.splitlines()) != header.last_line:
            return
        kinds = [] if header.dense else ["u", "u"]
        kinds += [np.dtype(dtype).kind for _, dtype in VALUE_FIELDS[header.field]]
        while block := stream.read(BLOCK_BYTES) + stream.readline():
            if not block.endswith(b"\n"):
                block += b"\n"
            if not are_plain(block, kinds):
                return
            yield block
        self.complete = True


def _general_header(header: Header) -> bytes:
    layout, sizes = (
        ("array", (header.count, 1)) if header.dense else ("coordinate", (*header.shape, header.count))
    )
    return f"%%MatrixMarket matrix {layout} {header.field} general\n{' '.join(map(str, sizes))}\n".encode()
