"""A file of JSON lines that only grows, and that a crash or a full disk cannot spoil."""

from __future__ import annotations

import fcntl
import json
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from sdtvm.errors import MALFORMED, InputError

Parsed = TypeVar("Parsed")

_OPENING = b'{"format":'  # of every line


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.unwritten: list[bytes] = []

    def read(self, parse: Callable[[Any], Parsed], only_last: bool = False) -> list[Parsed]:
        return parse_lines(self._lines(), self.path, parse, only_last)

    def require_own(self, field: str, remedy: str) -> None:
        """Refuse to go on with another program's file. Entries of this one have a format and that `field`."""
        try:
            lines = self._lines()
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}; {remedy}") from error
        if not (any(_is_entry(line, field) for line in lines) or all(map(_is_torn, lines))):
            raise InputError(f"{self.path} holds lines that are not sdtvm's; move it, or {remedy}")

    def _lines(self) -> list[bytes]:
        try:
            with self.path.open("rb") as file:
                _lock(file, fcntl.LOCK_SH)
                return file.read().splitlines()
        except (FileNotFoundError, NotADirectoryError):
            return []

    def append(self, entry: Any) -> None:
        """On an OSError the entry waits in `unwritten`, and goes out with the next."""
        self.unwritten.append(json.dumps(entry, separators=(",", ":")).encode() + b"\n")
        self.flush()

    def append_or_warn(self, entry: Any) -> None:
        """It warns once for a run of failures."""
        was_writable = not self.unwritten
        try:
            self.append(entry)
        except OSError as error:
            if was_writable:
                self.warn(error, "its lines are kept in memory, and written as soon as that works")

    def warn(self, error: OSError, consequence: str) -> None:
        warnings.warn(f"cannot write to {self.path} ({error.strerror}); {consequence}", stacklevel=3)

    def flush(self) -> None:
        if not self.unwritten:
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b", buffering=0) as file:
            _lock(file, fcntl.LOCK_EX)
            _mend_end(file)
            while self.unwritten:
                line = self.unwritten[0]
                while line:
                    line = line[os.write(file.fileno(), line) :]
                del self.unwritten[0]
            os.fsync(file.fileno())


def parse_lines(
    lines: Sequence[bytes], path: Path, parse: Callable[[Any], Parsed], only_last: bool = False
) -> list[Parsed]:
    """A line that is torn, or whose JSON `parse` rejects, is skipped with a warning."""
    entries: list[Parsed] = []
    problems: list[str] = []
    for number, line in reversed(list(enumerate(lines, 1))):
        if only_last and entries:
            break
        try:
            entries.append(parse(json.loads(line)))
        except MALFORMED as error:
            cause = "it is torn or damaged" if isinstance(error, json.JSONDecodeError) else error
            problems.append(f"line {number}: {f'it lacks {error}' if type(error) is KeyError else cause}")
    if problems:
        warnings.warn(
            f"skipping {len(problems)} of the {len(lines)} lines of {path}; {problems[0]}", stacklevel=3
        )
    return entries[::-1]


def _is_entry(line: bytes, field: str) -> bool:
    with suppress(*MALFORMED):
        return isinstance((entry := json.loads(line))["format"], int) and field in entry
    return False


def _is_torn(line: bytes) -> bool:
    """Whether it is the beginning of an entry. A power cut can leave zeros for the rest."""
    try:
        json.loads(line)
    except MALFORMED:
        return _OPENING.startswith(line.partition(b"\0")[0][: len(_OPENING)])
    return False


def _lock(file: IO[bytes], kind: int) -> None:
    with suppress(OSError):  # some network file systems have no locks
        fcntl.flock(file, kind)


def _mend_end(file: IO[bytes]) -> None:
    """Drop a last entry that was cut short, and end any other last line that lacks its newline."""
    size = file.seek(0, os.SEEK_END)
    if not size or os.pread(file.fileno(), 1, size - 1) == b"\n":
        return
    file.seek(0)
    last = file.read().rpartition(b"\n")[2]
    if _is_torn(last):
        file.truncate(size - len(last))
    else:
        file.write(b"\n")
