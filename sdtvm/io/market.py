"""The reader of Matrix Market files.

Plainly written files take the quick way, `market_fast`. The strict parser here reads the rest, or
names the line at fault.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io import market_fast
from sdtvm.io.market_header import BANNER, VALUE_FIELDS, Header, read_headers
from sdtvm.io.number_lines import Chunk, parse_lines, read_chunks, with_plain_exponents
from sdtvm.io.selection import Selection
from sdtvm.io.symmetry import Triangle, from_triangle
from sdtvm.io.text import decode, open_text
from sdtvm.io.truncation import require_whole_last_line
from sdtvm.matrix.coordinates import Coordinates
from sdtvm.matrix.layouts import Entries

NAME = "Matrix Market"
SUFFIXES: tuple[str, ...] = (".mtx", ".mm")
OPTIONS: tuple[str, ...] = ()


def recognises(head: bytes) -> bool:
    return BANNER.match(decode(head)) is not None


def read(stream: BinaryIO, selection: Selection) -> Entries:
    with open_text(stream) as text:
        header, (*coordinates, values) = _first_that_fits(read_headers(text), stream, text)
        require_whole_last_line(stream)
    if header.dense:
        places = np.flatnonzero(values)
        row, col = _array_coordinates(places, header)
        values = values[places]
    else:
        row, col = coordinates
    return from_triangle(header.shape, row, col, values, header.symmetry)


def read_pieces(stream: BinaryIO, selection: Selection) -> Iterator[Coordinates]:
    """None at all for an array, or for a file of which only the whole tells the size line."""
    with open_text(stream) as text:
        header, *others = read_headers(text, in_pieces=True)
        if header.dense or others:
            return
        triangle = Triangle(header.symmetry)
        for records in _runs_of_records(text, header):
            listed = records["row"] - 1, records["column"] - 1, _values(records, header.field)
            yield Coordinates(header.shape, *triangle.mirrored(*listed))
        require_whole_last_line(stream)


def _first_that_fits(
    headers: list[Header], stream: BinaryIO, text: TextIO
) -> tuple[Header, tuple[NDArray, ...]]:
    """An entry of integers can pass for a size line, and only the rest of the file tells that it is none."""
    errors: list[InputError] = []
    for header in headers:
        try:
            listed = market_fast.read_listed(stream, header) or _read_listed(text, header)
        except InputError as error:
            errors.append(error)
            continue
        sizes = zip(listed[:-1], headers[0].shape, strict=False)
        if errors and all((indices[1:] < size).all() for indices, size in sizes):  # as if it had been cut
            raise InputError(
                f"line {header.last_line} or line {headers[0].last_line} could be the size line; if the "
                "first is, remove its %, and if the second is, fetch or write the file again"
            )
        return header, listed
    raise errors[0]


def _read_listed(text: TextIO, header: Header) -> tuple[NDArray, ...]:
    """Rows, columns and values as the file lists them; of an array, only the values."""
    records = np.concatenate(list(_runs_of_records(text, header)))
    coordinates = [] if header.dense else [records["row"] - 1, records["column"] - 1]
    return *coordinates, _values(records, header.field)


def _runs_of_records(text: TextIO, header: Header) -> Iterator[NDArray]:
    """The first is empty. Memory grows with what the file holds, not with what its size line claims."""
    coordinates = [] if header.dense else [("row", "int32"), ("column", "int32")]
    fields = np.dtype(coordinates + VALUE_FIELDS[header.field])
    expected = "expected " + ", ".join(f"{name} ({fields[name]})" for name in fields.names or ())

    def parse(lines: str) -> NDArray:
        return parse_lines(with_plain_exponents(lines).split("\n"), fields, comments="%")

    count = 0
    yield np.empty(0, fields)
    for chunk in read_chunks(text, header.last_line + 1, parse, expected):
        if count + len(chunk.records) > header.count:
            raise chunk.error(header.count - count, f"the size line allows only {header.count} entries")
        if not header.dense:
            _check_coordinates(chunk, header)
        yield chunk.records
        count += len(chunk.records)
    if count < header.count:
        raise InputError(
            f"it ends after {count} of {header.count} entries, which line {header.last_line} declares; "
            "fetch or write the file again"
        )


def _check_coordinates(chunk: Chunk, header: Header) -> None:
    records = chunk.records
    for axis, size in zip(("row", "column"), header.shape, strict=True):
        outside = (records[axis] < 1) | (records[axis] > size)
        if outside.any():
            raise chunk.error(int(np.argmax(outside)), f"the {axis} is out of the range 1 to {size}")
    if header.symmetry == "skew-symmetric":
        diagonal = (records["row"] == records["column"]) & (_values(records, header.field) != 0)
        if diagonal.any():
            raise chunk.error(int(np.argmax(diagonal)), "a skew-symmetric matrix has a zero diagonal")


def _values(records: NDArray, field: str) -> NDArray:
    if field == "pattern":
        return np.ones(len(records))
    if field != "complex":
        return records["value"].copy()
    # Assigned apart, because multiplying by 1j would turn an infinite part into NaN.
    values = np.empty(len(records), np.complex128)
    values.real, values.imag = records["real part"], records["imaginary part"]
    return values


def _array_coordinates(places: NDArray, header: Header) -> tuple[NDArray, NDArray]:
    """Where values lie that are listed column by column: of the lower triangle, if there is symmetry."""
    rows, cols = header.shape
    if header.symmetry == "general":
        return places % rows, places // rows
    first_rows = np.arange(cols) + (header.symmetry == "skew-symmetric")
    ends = np.cumsum(rows - first_rows)
    col = np.searchsorted(ends, places, side="right")
    return rows - (ends[col] - places), col
