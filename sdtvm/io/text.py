"""From a file's bytes to its numbered lines."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, TextIO

from sdtvm.errors import InputError
from sdtvm.errors.remedies import message_of
from sdtvm.matrix.checks import check_size, checked_shape

NUMBER = re.compile(r"[-+]?[.,]?\d")
"""The start of one."""


class Line(NamedTuple):
    number: int
    text: str

    def error(self, cause: str, remedy: str = "correct the line or the header") -> InputError:
        return self.quoted(cause + "; " + remedy)

    def declared_shape(self, rows: int, cols: int, entries: int) -> tuple[int, int]:
        """The shape, if the sizes that this line declares can be held."""
        try:
            shape = checked_shape((rows, cols))
            check_size(entries, "entries")
        except InputError as error:
            raise self.quoted(message_of(error)) from None
        return shape

    def quoted(self, message: str) -> InputError:
        return InputError(f"line {self.number} is {self.text.strip()[:80]!r}: " + message)


def decode(head: bytes) -> str:
    return head.decode(_encoding(head), errors="replace")


def open_text(stream: BinaryIO) -> TextIO:
    """Bytes that do not decode are replaced, so the encoding of comments does not matter."""
    encoding = _encoding(stream.read(2))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, errors="replace")


def filled_lines(text: TextIO) -> Iterator[Line]:
    """The lines that are not blank. `text` is read no further than the last one taken."""
    return (Line(number, line.rstrip()) for number, line in enumerate(text, 1) if not line.isspace())


def next_line(lines: Iterator[Line], what: str) -> Line:
    if (line := next(lines, None)) is None:
        raise InputError(f"it ends before {what}; fetch or write the file again")
    return line


def _encoding(head: bytes) -> str:
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
