"""Noticing that a text file was cut inside its last number, which leaves a valid and different number.

A last line without a line end is common, so that alone is no proof. The numbers before it must show how it
should have been written.
"""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from typing import BinaryIO

from sdtvm.errors import InputError

CUT = "its last number seems cut short"
REMEDY = "fetch or write the file again, or if it is whole, end its last line"

TAIL_BYTES = 512
SCIENTIFIC = re.compile(r"0?\.0+[de]\+00")


def unfinished_tail(stream: BinaryIO) -> str:
    """The end of the file, or nothing if that is white space."""
    stream.seek(max(stream.seek(0, io.SEEK_END) - TAIL_BYTES, 0))
    tail = stream.read().replace(b"\0", b"").decode("latin-1")  # which serves for UTF-16's digits too
    return "" if tail[-1:].isspace() else tail


def require_whole_last_line(stream: BinaryIO) -> None:
    """For a file whose lines end in a value."""
    values = re.findall(r"[^\s,;|]+(?=[\r\n]|\Z)", unfinished_tail(stream))[-3:]
    if len(values) > 2 and stops_early(values):
        raise InputError(f"{CUT}, as {values[-1]!r} after {values[-2]!r}; {REMEDY}")


def stops_early(numbers: Sequence[str]) -> bool:
    """Whether all are written alike, as 1.50e+00 is, but for the last, which is only the start of that."""
    *others, last = (re.sub(r"\d", "0", each.lower().lstrip("+-").replace("-", "+")) for each in numbers)
    if len(set(others)) != 1 or not SCIENTIFIC.fullmatch(others[0]):
        return False
    return others[0].startswith(last) and last != others[0]
