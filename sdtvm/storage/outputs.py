"""Which files an export or a report may replace: a mistyped name must not cost the user a matrix."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from sdtvm.errors import InputError
from sdtvm.errors.arguments import as_flag
from sdtvm.errors.remedies import argument
from sdtvm.storage.cache import require_writable

EXPORT_MAGIC = b"sdtvm\r\n\x1a"  # a transfer in text mode would change it
_HEAD_BYTES = 1 << 16
_REMEDY = "name another file, or pass " + argument("overwrite", True)


@dataclass(frozen=True)
class Kind:
    """A kind of file that sdtvm writes, known by how it begins."""

    name: str
    beginning: re.Pattern[bytes]


EXPORT = Kind("an sdtvm export", re.compile(re.escape(EXPORT_MAGIC)))
REPORT = Kind("an sdtvm report", re.compile(rb"<!DOCTYPE html>.*?: sdtvm report</title>", re.DOTALL))


def require_replaceable(path: Path, kind: Kind, overwrite: bool = False) -> None:
    """Refuse, before any long work, a path that cannot be written or that holds a file of another kind."""
    require_writable(path)
    if as_flag("overwrite", overwrite) or not path.exists():
        return
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(
            f"cannot tell whether {path} is {kind.name} ({error.strerror}); " + _REMEDY
        ) from error
    if head and not kind.beginning.match(head):
        raise InputError(f"{path} exists and is not {kind.name}; " + _REMEDY)
