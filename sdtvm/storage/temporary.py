"""Temporary files. A full disk is the machine's fault, and its error says so."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sdtvm.errors import CompileError, Error

REMEDY = "make room there, or set TMPDIR to another folder"


@contextmanager
def writing(what: str, kind: type[Error]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = tempfile.tempdir or "any temporary folder"
        raise kind(f"cannot write {what} to {place} ({error.strerror or error}); {REMEDY}") from error


@contextmanager
def folder_for_code(kind: type[Error] = CompileError) -> Iterator[Path]:
    with writing("a kernel's code", kind), tempfile.TemporaryDirectory(prefix="sdtvm-") as folder:
        yield Path(folder)
