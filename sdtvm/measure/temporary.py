"""Tuning's temporary files. A full disk is the machine's fault, and must not pass for a candidate's."""

from __future__ import annotations

import errno
import os
import tempfile

from sdtvm.errors import TuningError
from sdtvm.storage.temporary import REMEDY, writing


def temporary_folder(parent: str | os.PathLike[str] | None = None) -> tempfile.TemporaryDirectory[str]:
    with writing("a folder", TuningError):
        return tempfile.TemporaryDirectory(prefix="sdtvm-", dir=parent, ignore_cleanup_errors=True)


def require_room(failure: str | None) -> None:
    """Raises if a candidate's failure, which another process has put into words, is a full disk's."""
    for cause in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)):
        if cause in (failure or ""):
            raise TuningError(f"a candidate found its temporary folder full ({cause}); {REMEDY}")
