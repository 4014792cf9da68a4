"""The reader of Harwell-Boeing and Rutherford-Boeing files: a header, then CSC arrays that count from 1.

    title
    5 1 1 3 0                   lines in all, of pointers, indices, values, right-hand sides
    RUA 4 4 7 0                 type, rows, columns, entries
    (16I5) (16I5) (3E20.12)     formats of pointers, indices, values

`scipy.io.hb_read` takes only unsymmetric real and integer matrices, and few of Fortran's formats.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io.fortran import Format, Section, parse_formats, read_section
from sdtvm.io.selection import Selection
from sdtvm.io.symmetry import from_triangle
from sdtvm.io.text import Line, decode, filled_lines, next_line, open_text
from sdtvm.io.truncation import CUT, REMEDY, unfinished_tail
from sdtvm.matrix.grouping import expand
from sdtvm.matrix.layouts import Entries, Shape

NAME = "Harwell-Boeing or Rutherford-Boeing"
SUFFIXES: tuple[str, ...] = (
    ".hb",
    ".rb",
    *(f".{field}{symmetry}{form}" for field in "rcipq" for symmetry in "urshz" for form in "ae"),
)
OPTIONS: tuple[str, ...] = ()

TYPE_LINE = re.compile(
    r"^[ \t]*([rcipq][urshz][ae])\s+(\d{1,30})\s+(\d{1,30})\s+(\d{1,30})\b",
    re.ASCII | re.IGNORECASE | re.MULTILINE,
)
SYMMETRIES = {"u": "general", "r": "general", "s": "symmetric", "h": "hermitian", "z": "skew-symmetric"}


@dataclass(frozen=True)
class Header:
    field: str
    """One of "r" (real), "c" (complex), "i" (integer), and "p" or "q" (a pattern)."""
    symmetry: str
    shape: Shape
    count: int
    formats: list[Format]


def recognises(head: bytes) -> bool:
    return TYPE_LINE.search(decode(head)) is not None


def read(stream: BinaryIO, selection: Selection) -> Entries:
    with open_text(stream) as text:
        lines = filled_lines(text)
        header = _read_header(lines)
        last, row, col = _read_pattern(lines, header)
        values = np.ones(header.count)
        if header.field not in "pq":
            last, values = _read_values(lines, header, on_diagonal=row == col)
        if header.count and next(lines, None) is None and unfinished_tail(stream) and last.stops_early():
            raise last.lines[-1].error(CUT, REMEDY)
    return from_triangle(header.shape, row, col, values, header.symmetry)


def _read_header(lines: Iterator[Line]) -> Header:
    above = ""
    for line in islice(lines, 3):  # the second, if the title is blank
        if match := TYPE_LINE.match(line.text):
            break
        above = line.text
    else:
        raise InputError(f"line 3 of a {NAME} file gives the type and sizes, as in 'RUA 4 4 7'; correct it")
    field, symmetry, form = list(match[1].lower())
    rows, cols, count = map(int, match.group(2, 3, 4))
    shape = line.declared_shape(rows, cols, count)
    if form == "e":
        raise line.error("the matrix is a sum of elements", "assemble it first")
    if SYMMETRIES[symmetry] != "general" and shape[0] != shape[1]:
        raise line.error(f"a {SYMMETRIES[symmetry]} matrix must be square")
    line = next_line(lines, "the formats")
    formats = parse_formats(line)
    if len(formats) < (2 if field in "pq" else 3) or not (formats[0].integer and formats[1].integer):
        raise line.error("expected Fortran formats such as (16I5) (16I5) (4E20.12)")
    right_hand_lines = "".join(above.split()[4:5])  # Rutherford-Boeing has no such count
    if right_hand_lines.strip("0"):
        next_line(lines, "the line that describes the right-hand sides")
    return Header(field, SYMMETRIES[symmetry], shape, count, formats)


def _read_pattern(lines: Iterator[Line], header: Header) -> tuple[Section, NDArray, NDArray]:
    rows, cols = header.shape
    pointers = read_section(lines, header.formats[0], cols + 1, "column pointers")
    starts = pointers.numbers - 1
    wrong = (np.diff(starts, prepend=0) < 0) | (starts > header.count)
    wrong[0] |= starts[0] != 0
    wrong[-1] |= starts[-1] != header.count
    pointers.refuse(wrong, f"the column pointers must rise from 1 to {header.count + 1}")
    indices = read_section(lines, header.formats[1], header.count, "row indices")
    row = indices.numbers - 1
    indices.refuse((row < 0) | (row >= rows), f"a row is out of the range 1 to {rows}")
    return indices, row, expand(starts.astype(np.int32))


def _read_values(
    lines: Iterator[Line], header: Header, on_diagonal: NDArray[np.bool_]
) -> tuple[Section, NDArray]:
    parts = 2 if header.field == "c" else 1
    section = read_section(lines, header.formats[2], parts * header.count, "values")
    values = section.numbers
    if header.symmetry == "skew-symmetric":
        section.refuse(
            on_diagonal.repeat(parts) & (values != 0), "a skew-symmetric matrix has a zero diagonal"
        )
    if header.field == "i":
        return section, values
    return section, values.astype(np.float64).view(np.complex128 if header.field == "c" else np.float64)
