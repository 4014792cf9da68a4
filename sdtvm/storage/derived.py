"""Results of sdtvm's own code, cached under their inputs and the fingerprint of that code."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from sdtvm.imports.fingerprint import fingerprint
from sdtvm.storage.cache import ENTRY_MAGIC, Folder, cache_dir, entry_path, read_entry, write_entry

MOST_ENTRIES = {Folder.KEYED: 4096, Folder.OPERATORS: 1024, Folder.PLANS: 1024}
"""A fuller folder loses its older half. Each release adds entries, and each new pattern adds a plan."""

_MOST_RECENT = 256
_recent: dict[tuple[object, ...], bytes] = {}
"""Finding a file, and checking it and its folder, would be a fifth of a build."""

_has_departed = threading.Event()
"""Whether this process has ever run patched code. What it remembers from then may outlast the patch."""


def derived(inputs: Sequence[str | None], make: Callable[[], bytes], folder: Folder) -> bytes:
    """The cached result, or else `make()`. An input that nothing can stand for is None: no cache then."""
    known, code = [part for part in inputs if part is not None], _fingerprint()
    if not code or len(known) < len(inputs):
        return make()
    if content := _recent.get(key := (cache_dir(), folder, code, *known)):
        return content
    if (path := entry_path([code, *known], folder)) is None:
        return make()
    if (content := read_entry(path)) is None:
        content = make()
        if not unbroken_fingerprint():  # `make` may have imported an edited file
            return content
        write_entry(path, content, is_quiet=True)
        _trim(path.parent, MOST_ENTRIES[folder])
    if len(_recent) >= _MOST_RECENT:
        _recent.clear()
    _recent[key] = content
    return content


def unbroken_fingerprint() -> str | None:
    """The fingerprint, if it has held all along, so that what this process makes may be stored under it."""
    code = _fingerprint()
    return None if _has_departed.is_set() else code


def _fingerprint() -> str | None:
    if (code := fingerprint()) is None:
        _has_departed.set()
    return code


def _trim(folder: Path, most_entries: int) -> None:
    with suppress(OSError):  # such as a file that another process has just removed
        names = list(filter(re.compile("[0-9a-f]{64}").fullmatch, os.listdir(folder)))
        if len(names) > most_entries:
            by_age = sorted((folder / name for name in names), key=os.path.getmtime)
            for path in filter(_is_entry, by_age[: len(names) // 2]):
                path.unlink()


def _is_entry(path: Path) -> bool:
    """SDTVM_CACHE_DIR may name a folder that holds the user's own files too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(ENTRY_MAGIC)) == ENTRY_MAGIC
