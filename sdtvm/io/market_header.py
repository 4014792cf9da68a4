"""The banner and the size line of a Matrix Market file."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TextIO

from sdtvm.errors import InputError
from sdtvm.io.text import Line, filled_lines, next_line

BANNER = re.compile(r"\s*%%?\s*MatrixMarket\b", re.IGNORECASE)
FROM_ZERO = re.compile(r"\b(0|zero)\W?(base|index)|(base|index)\w*\W*(0|zero)\b")
EXAMPLE = "'%%MatrixMarket matrix coordinate real general'"
VALUE_FIELDS = {
    "real": [("value", "float64")],
    "complex": [("real part", "float64"), ("imaginary part", "float64")],
    "integer": [("value", "int64")],
    "unsigned-integer": [("value", "uint64")],
    "pattern": [],
}
SYNONYMS = {"double": "real", "float": "real"}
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


def read_headers(stream: TextIO, in_pieces: bool = False) -> list[Header]:
    """The ways to read the header, the standard's first. Some files have their size line behind a %.

    A file that is read `in_pieces` may have any number of entries.
    """
    lines = filled_lines(stream)
    banner = *_parse_banner(next_line(lines, "the banner")), in_pieces
    commented: list[Header] = []
    for line in lines:
        if line.text.lstrip().startswith("%"):
            with suppress(InputError):
                commented = [_header(Line(line.number, line.text.lstrip("% \t")), *banner)]
            continue
        try:
            header = _header(line, *banner)
        except InputError:
            if commented:
                return commented
            raise
        # A comment that repeats the shape is only a comment. Else a cut file's size line would be an entry.
        return [header, *(other for other in commented if other.shape != header.shape)]
    if not commented:
        raise InputError("it ends before the size line; fetch or write the file again")
    return commented


def _header(line: Line, dense: bool, field: str, symmetry: str, in_pieces: bool) -> Header:
    words = line.text.partition("%")[0].split()
    names = ("rows", "columns") if dense else ("rows", "columns", "entries")
    if len(words) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,30}", word) for word in words):
        raise line.error(f"expected the numbers of {', '.join(names)}", "correct the size line")
    rows, cols = map(int, words[:2])
    if symmetry != "general" and rows != cols:
        raise line.error(f"a {symmetry} matrix must be square, not {rows}x{cols}")
    if not dense:
        count = int(words[2])
    elif symmetry == "general":
        count = rows * cols
    else:
        count = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    shape = line.declared_shape(rows, cols, 0 if in_pieces else count)
    return Header(dense, field, symmetry, shape, count, line.number)


def _parse_banner(line: Line) -> tuple[bool, str, str]:
    start = BANNER.match(line.text)
    words = re.findall(r"[^\s%(),;]+", line.text[start.end() :].lower()) if start else []
    words = [SYNONYMS.get(word, word) for word in words]
    words, remark = words[: len(BANNER_WORDS)], words[len(BANNER_WORDS) :]
    if len(words) != len(BANNER_WORDS):
        raise line.error("it is not a whole banner", f"begin the file with a banner such as {EXAMPLE}")
    for word, (role, choices) in zip(words, BANNER_WORDS.items(), strict=True):
        if word not in choices:
            raise line.error(f"the {role} {word!r} is unsupported", f"use {' or '.join(choices)}")
    _, layout, field, symmetry = words
    others = {*BANNER_WORDS["symmetry"]} - {symmetry}
    if others.intersection(remark) or FROM_ZERO.search(" ".join(remark)):
        raise line.error(
            "the words after the banner give another symmetry or base",
            "keep only the true symmetry, and count from 1",
        )
    if (layout, field) == ("array", "pattern"):
        raise line.error("an array cannot be a pattern", "correct the banner")
    if (field, symmetry) == ("unsigned-integer", "skew-symmetric"):
        raise line.error("unsigned integers cannot be skew-symmetric", "use the field integer")
    return layout == "array", field, symmetry
