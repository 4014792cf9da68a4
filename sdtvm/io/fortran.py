"""Reading a run of numbers that Fortran wrote with a format such as (16I5) or (1P,4D20.12)."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, repeat
from operator import contains

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io import truncation
from sdtvm.io.text import Line

FORMAT = re.compile(
    r"\((?:\dX,)?(?:(?P<scale>-?\d{1,2})P,?)?(?P<per_line>[1-9]\d{0,2})?(?:\((?:(?P<own_scale>-?\d{1,2})P,?)?)?"
    r"(?P<letter>[IDFG]|E[SN]?)(?P<width>[1-9]\d?)(?:\.(?P<decimals>\d{1,2}))?(?:E\d)?\)"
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
    layout: Format
    numbers: NDArray

    def refuse(self, wrong: NDArray[np.bool_], cause: str) -> None:
        """Raise an error that quotes the line of the first wrong number, if there is one."""
        if wrong.any():
            raise self.lines[int(np.argmax(wrong)) // self.layout.per_line].error(cause)

    def stops_early(self) -> bool:
        """Whether the last number is shorter than the format and the numbers before it would have it."""
        lines = [line.text for line in self.lines[-2:]]
        text = "".join(lines)
        count = len(self.numbers) - (len(self.lines) - len(lines)) * self.layout.per_line
        # A number ends where its field does. SciPy's fields are one narrower than it declares.
        has_exponent = re.search(r"[\d.][DE]?[-+]\d\d+$", text, re.IGNORECASE) is not None
        widths = [self.layout.width, self.layout.width - 1][: 2 - self.layout.integer]
        if any(len(text) == count * width for width in widths[: 1 + has_exponent]):
            return False
        in_fields = (_fills_fields(text, width, count) for width in widths)
        return any(in_fields) or truncation.stops_early(" ".join(lines).split()[-4:])


def parse_formats(line: Line) -> list[Format]:
    return [
        Format(
            integer=match["letter"] == "I",
            per_line=int(match["per_line"] or 1),
            width=int(match["width"]),
            decimals=int(match["decimals"] or 0),
            scale=int(match["own_scale"] or match["scale"] or 0),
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
    return Section(lines, layout, numbers)


def _fills_fields(text: str, width: int, count: int) -> bool:
    """Whether each number but the last ends where its field does, and the last begins in its own."""
    fields = [text[place * width : (place + 1) * width] for place in range(count)]
    return len(text) < count * width and all(re.fullmatch(r" *\S+", field) for field in fields)


def _parse(lines: list[Line], layout: Format, count: int) -> NDArray | None:
    text = "\n".join(line.text for line in lines).encode("ascii", "replace").upper().replace(b"D", b"E")
    for fields in _divisions(text, layout):
        if len(fields) == count:
            with suppress(ValueError, OverflowError):
                return np.fromiter(map(int, fields), np.int64) if layout.integer else _reals(fields, layout)
    return None


def _divisions(text: bytes, layout: Format) -> Iterator[list[bytes]]:
    """The ways in which the text may fall into numbers, the cheapest first.

    Fortran keeps to the width that it declares, and may leave no space between two numbers. Other writers
    do not: SciPy's numbers are one character narrower, so that a minus sign can touch the one before.
    """
    yield text.split()
    yield re.sub(rb"(E[-+]\d+)-", rb"\1 -", text).split()
    cards = np.array(text.split(b"\n"), f"S{layout.per_line * layout.width}")
    fields = np.strings.strip(cards.view(f"S{layout.width}"))
    yield fields[: np.flatnonzero(fields).max(initial=-1) + 1].tolist()  # the last line may be short


def _reals(fields: list[bytes], layout: Format) -> NDArray[np.float64]:
    try:
        values = np.fromiter(map(float, fields), np.float64)
    except ValueError:  # an exponent of three digits displaces its letter, as in 1.5-100, and "E 05" is E+05
        fields = re.sub(rb"(?<=[0-9.])(?:E |(?=[-+]))", b"E", b"\n".join(fields)).split(b"\n")
        values = np.fromiter(map(float, fields), np.float64)

    def lacks(character: str) -> NDArray[np.bool_]:
        return ~np.fromiter(map(contains, fields, repeat(ord(character))), np.bool_)

    if layout.decimals and (lacks(".") & np.isfinite(values) & (values != 0)).any():
        raise ValueError("under E20.12, Fortran reads 4 as 4e-12, which is not what a writer in C means")
    return np.where(lacks("E"), values / 10.0**layout.scale, values) if layout.scale else values
