"""The banner and the size line of a Matrix Market file."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TextIO

from sdtvm.errors import InputError
from sdtvm.matrix.checks import check_size, checked_shape

BANNER = re.compile(r"\s*%%?\s*MatrixMarket\b", re.IGNORECASE)
EXAMPLE = "'%%MatrixMarket matrix coordinate real general'"
VALUE_FIELDS = {
    "real": [("value", "float64")],
    "double": [("value", "float64")],
    "complex": [("real part", "float64"), ("imaginary part", "float64")],
    "integer": [("value", "int64")],
    "unsigned-integer": [("value", "uint64")],
    "pattern": [],
}
BANNER_WORDS = {
    "object": ("matrix",),
    "format": ("coordinate", "array"),
    "field": tuple(VALUE_FIELDS),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}


@dataclass(frozen=True)
class Header:
    dense: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    count: int
    """How many entries the file lists, before any are mirrored."""
    last_line: int


def read_header(stream: TextIO) -> Header:
    """Read up to and including the size line."""
    lines = ((number, line.strip()) for number, line in enumerate(stream, 1) if line.strip())
    dense, field, symmetry = _parse_banner(*next(lines, (1, "")))
    number, line = next(((number, line) for number, line in lines if not line.startswith("%")), (0, ""))
    if not line:
        raise InputError("it ends before the size line; fetch or write the file again")
    words = line.partition("%")[0].split()
    names = ("rows", "columns") if dense else ("rows", "columns", "entries")
    if len(words) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,30}", word) for word in words):
        raise InputError(
            f"line {number} is {line[:80]!r}: expected the numbers of {', '.join(names)}; "
            "correct the size line"
        )
    rows, cols = checked_shape([int(word) for word in words[:2]])
    if symmetry != "general" and rows != cols:
        raise InputError(
            f"line {number}: a {symmetry} matrix must be square, not {rows}x{cols}; correct the header"
        )
    if not dense:
        count = int(words[2])
    elif symmetry == "general":
        count = rows * cols
    else:
        count = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    check_size(count, "entries")
    return Header(dense, field, symmetry, (rows, cols), count, number)


def _parse_banner(number: int, line: str) -> tuple[bool, str, str]:
    start = BANNER.match(line)
    words = line[start.end() :].lower().split() if start else []
    if len(words) != len(BANNER_WORDS):
        raise InputError(f"line {number} is {line[:80]!r}; begin the file with a banner such as {EXAMPLE}")
    for word, (role, choices) in zip(words, BANNER_WORDS.items(), strict=True):
        if word not in choices:
            raise InputError(f"line {number}: the {role} {word!r} is unsupported; use {' or '.join(choices)}")
    _, layout, field, symmetry = words
    if (layout, field) == ("array", "pattern"):
        raise InputError(f"line {number}: an array cannot be a pattern; correct the banner")
    if (field, symmetry) == ("unsigned-integer", "skew-symmetric"):
        raise InputError(f"line {number}: unsigned integers cannot be skew-symmetric; use the field integer")
    return layout == "array", field, symmetry
