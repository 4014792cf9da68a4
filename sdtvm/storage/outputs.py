"""Which files an export or a report may replace: a mistyped name must not cost the user a matrix."""

from __future__ import annotations

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sdtvm.errors import InputError
from sdtvm.errors.arguments import as_flag
from sdtvm.errors.remedies import argument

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


def require_writable(path: Path) -> None:
    """Refuse, before any long work, a path that `write_atomically` would fail on or should not replace."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file; name a file")
        with tempfile.TemporaryFile(
            dir=next(folder for folder in path.absolute().parents if folder.exists())
        ):
            pass
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; name another file") from error
