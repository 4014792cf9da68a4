"""Strict parsing of text that has the same fields on every line, with errors that quote the line."""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.errors.remedies import message_of
from sdtvm.io.text import Line

# Larger chunks save calls; smaller ones stay in the cache and make a bad line quicker to find.
CHUNK_CHARACTERS = 1 << 20

Parse = Callable[[str], NDArray]
"""From lines to at most one record for each. It raises ValueError, or InputError if it knows a remedy."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive lines of a file, and a record for each that is neither blank nor a comment."""

    first_line: int
    text: str
    parse: Parse
    records: NDArray

    def error(self, record: int, cause: str) -> InputError:
        """An error that quotes the line from which a record came."""

        def has_record(text: str) -> bool:
            return not _failure(self.parse, text) and len(self.parse(text)) > record

        return _first_line_where(has_record, self.text, self.first_line)[0].error(cause)


def read_texts(stream: TextIO, first_line: int) -> Iterator[str]:
    """Runs of whole lines, from the line of that number on."""
    stream.seek(0)
    for _ in range(first_line - 1):
        stream.readline()
    while text := stream.read(CHUNK_CHARACTERS) + stream.readline():
        yield text


def read_chunks(stream: TextIO, first_line: int, parse: Parse, expected: str) -> Iterator[Chunk]:
    """Parse `stream`, from the line of number `first_line` on. `expected` says what a line should hold."""
    for text in read_texts(stream, first_line):
        yield parse_chunk(text, first_line, parse, expected)
        first_line += text.count("\n")


def parse_chunk(text: str, first_line: int, parse: Parse, expected: str) -> Chunk:
    try:
        return Chunk(first_line, text, parse, parse(text))
    except ValueError:
        line, start = _first_line_where(lambda start: bool(_failure(parse, start)), text, first_line)
        failure = _failure(parse, start)
        if isinstance(failure, InputError):
            raise line.quoted(message_of(failure)) from None
        raise line.error(expected) from None


def parse_lines(lines: list[str], fields: np.dtype, **options: Any) -> NDArray:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        # Before NumPy 2.3, truncating 1.5 into an integer field is only a warning.
        warnings.filterwarnings("error", "loadtxt.*integer via a float")
        return np.loadtxt(lines, dtype=fields, ndmin=1, **options)


def with_plain_exponents(text: str) -> str:
    """Fortran writes 1.5D-03. No other spelling of a number has a D, not even "inf" or "nan"."""
    return text.replace("D", "e").replace("d", "e")


def _failure(parse: Parse, text: str) -> ValueError | None:
    try:
        parse(text)
    except ValueError as error:
        return error
    return None


def _first_line_where(holds: Callable[[str], bool], text: str, first_line: int) -> tuple[Line, str]:
    """The shortest start of the text for which something holds, and its last line."""
    lines = text.split("\n")
    offset = bisect_left(range(len(lines) - 1), True, key=lambda last: holds("\n".join(lines[: last + 1])))
    return Line(first_line + offset, lines[offset]), "\n".join(lines[: offset + 1])
