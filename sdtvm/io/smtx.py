"""The reader of the Deep Learning Matrix Collection's .smtx files: a CSR pattern on three lines.

4, 4, 5       rows, columns, entries
0 2 3 3 5     where each row starts
0 2 3 1 3     each entry's column, from 0
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.io.selection import Selection
from sdtvm.io.text import Line, filled_lines, next_line, open_text
from sdtvm.matrix.layouts import Entries, from_csr

NAME = "DLMC .smtx"
SUFFIXES: tuple[str, ...] = (".smtx",)
OPTIONS: tuple[str, ...] = ()


def recognises(head: bytes) -> bool:
    return False  # the first line could be an edge, so only the suffix tells


def read(stream: BinaryIO, selection: Selection) -> Entries:
    with open_text(stream) as text:
        lines = filled_lines(text)
        line, (rows, cols, count) = _integers(lines, 3, "sizes (DLMC's rows, columns and entries)")
        shape = line.declared_shape(rows, cols, count)
        line, indptr = _integers(lines, rows + 1, "row offsets")
        if indptr[0] != 0 or indptr[-1] != count or (np.diff(indptr) < 0).any():
            raise line.error(f"the row offsets must rise from 0 to {count}")
        indices = np.empty(0, np.int64)
        if count:
            line, indices = _integers(lines, count, "column indices")
            if indices.max() >= cols:
                raise line.error(f"column {indices.max()} is out of the range 0 to {cols - 1}")
        if extra := next(lines, None):
            raise extra.error("nothing may follow the column indices")
    return from_csr(shape, indptr, indices, np.ones(count))


def _integers(lines: Iterator[Line], count: int, what: str) -> tuple[Line, NDArray[np.int64]]:
    line = next_line(lines, f"the {what}")
    if stray := re.search(r"[^0-9 \t,;]|[0-9]{19}", line.text):
        raise line.error(f"expected {what}, found {stray[0]!r} at character {stray.start() + 1}")
    words = line.text.replace(",", " ").replace(";", " ").split()
    if len(words) != count:
        raise line.error(f"expected {count} {what}, found {len(words)}")
    return line, np.array(words, np.int64)
