"""Reading a run of numbers that Fortran wrote with a format such as (16I5) or (1P,4D20.12)."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix.text import Line

FORMAT = re.compile(
    r"\((?:(?P<scale>-?\d{1,2})P,?)?(?P<per_line>[1-9]\d{0,2})?\(?(?P<letter>[IDFG]|E[SN]?)"
    r"(?P<width>[1-9]\d?)(?:\.(?P<decimals>\d{1,2}))?(?:E\d)?\)"
)


@dataclass(frozen=True)
class Format:
    integer: bool
    per_line: int
    width: int
    decimals: int
    scale: int
    """A number written without an exponent is 10**scale times its value."""


@dataclass(frozen=True)
class Section:
    """Consecutive numbers, and the lines from which they came."""

    lines: list[Line]
    per_line: int
    numbers: NDArray

    def refuse(self, wrong: NDArray[np.bool_], cause: str) -> None:
        """Raise an error that quotes the line of the first wrong number, if there is one."""
        if wrong.any():
            raise self.lines[int(np.argmax(wrong)) // self.per_line].error(cause)


def parse_formats(line: Line) -> list[Format]:
    return [
        Format(
            integer=match["letter"] == "I",
            per_line=int(match["per_line"] or 1),
            width=int(match["width"]),
            decimals=int(match["decimals"] or 0),
            scale=int(match["scale"] or 0),
        )
        for match in FORMAT.finditer("".join(line.text.upper().split()))
    ]


def read_section(source: Iterator[Line], layout: Format, count: int, what: str) -> Section:
    needed = -(-count // layout.per_line)
    lines = list(islice(source, needed))
    if len(lines) < needed:
        raise InputError(
            f"it ends after {len(lines)} of {needed} lines of {what}; fetch or write the file again"
        )

    def parse(end: int) -> NDArray | None:
        return _parse(lines[:end], layout, min(count, end * layout.per_line))

    numbers = parse(needed)
    if numbers is None:
        line = lines[bisect_left(range(1, needed), True, key=lambda end: parse(end) is None)]
        kind = "integers" if layout.integer else "numbers with a decimal point"
        raise line.error(f"expected {what}, as {kind}, {layout.per_line} to a line")
    return Section(lines, layout.per_line, numbers)


def _parse(lines: list[Line], layout: Format, count: int) -> NDArray | None:
    texts = [line.text.encode("ascii", "replace").upper().replace(b"D", b"E") for line in lines]
    # Writers in other languages, SciPy among them, do not keep to the width that they declare.
    # Fortran does, and may leave no space between two numbers.
    fields = np.array(b" ".join(texts).split(), "S100")
    if len(fields) != count:
        fields = np.array(texts, f"S{layout.per_line * layout.width}").view(f"S{layout.width}")
        fields = np.strings.strip(fields)
        if fields[count:].any():
            return None
    try:
        return fields[:count].astype(np.int64) if layout.integer else _reals(fields[:count], layout)
    except (ValueError, OverflowError):
        return None


def _reals(fields: NDArray[np.bytes_], layout: Format) -> NDArray[np.float64] | None:
    # An exponent of three digits displaces its letter, as in 1.5-100, and "E 05" is E+05.
    spelled = re.sub(rb"(?<=[0-9.])(?:E |(?=[-+]))", b"E", b"\n".join(fields.tolist()))
    fields = np.array(spelled.split(b"\n")[: len(fields)], np.bytes_)
    values = fields.astype(np.float64)
    # Under E20.12, Fortran reads "4" as 4e-12, which is not what a writer in C means by it.
    pointless = (np.strings.find(fields, b".") < 0) & np.isfinite(values) & (values != 0)
    if layout.decimals and pointless.any():
        return None
    return np.where(np.strings.find(fields, b"E") < 0, values / 10.0**layout.scale, values)
