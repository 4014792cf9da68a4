"""The disk cache: compiled code, parsed operators and untuned plans, beside records and weights."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import cache, lru_cache
from pathlib import Path

from sdtvm.errors import MALFORMED

ENTRY_MAGIC = b"sdtvm binary 1\n"
MANIFEST, TRIALS = "session.json", "trials.jsonl"
"""The files that make a folder a work folder."""

_MARK = "\n# A copy that sdtvm made. Its text above has the SHA-256 "


class Folder(StrEnum):
    """The cache's folders, one for each kind of content."""

    BINARIES = "binaries"
    """Machine code, by its generated source."""
    OPERATORS = "operators"
    KEYED = "keyed"
    """Machine code again, by what it was generated from, and LLVM's facts about processors."""
    PLANS = "plans"
    """The models' picks."""
    RECORDS = "records"
    WEIGHTS = "weights"
    STRATEGIES = "strategies"
    ACCEPTED = "accepted"


_OF_CODE = (Folder.BINARIES, Folder.OPERATORS, Folder.KEYED, Folder.PLANS, Folder.STRATEGIES, Folder.ACCEPTED)


def cache_dir() -> Path:
    if chosen := os.environ.get("SDTVM_CACHE_DIR"):
        return _as_path(chosen)
    return _as_path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sdtvm")


_as_path = lru_cache(maxsize=4)(Path)  # every build asks several times, and a new Path is slow to use


def code_folder(kind: Folder) -> Path | None:
    """Where the cache keeps that kind of code. None if that is in a work folder, which may be anyone's."""
    return None if _first_in_a_work_folder([cache_dir() / kind]) else cache_dir() / kind


def work_folder_conflict() -> str | None:
    """Why a `code_folder` is None, if one is, with the remedy."""
    if (found := _first_in_a_work_folder([cache_dir() / kind for kind in _OF_CODE])) is None:
        return None
    return (
        f"no code is read from or kept in {found[0]}, which is part of the work folder "
        f"{found[1]}; set SDTVM_CACHE_DIR to a folder apart from it"
    )


def _first_in_a_work_folder(folders: Sequence[Path]) -> tuple[Path, Path] | None:
    """With that work folder. It may lie there by its name, or by where its links lead."""
    around, real = cache(_work_folder_around), cache(os.path.realpath)  # they share their parent
    for folder in folders:
        linked = real(folder) if os.path.islink(folder) else os.path.join(real(folder.parent), folder.name)
        for path in map(Path, dict.fromkeys((os.path.abspath(folder), linked))):
            work_folder = path if _is_work_folder(path) else around(path.parent)
            if work_folder:
                return folder, work_folder
    return None


def _work_folder_around(folder: Path) -> Path | None:
    """Whoever has filled the home folder, or one above it, can run code as it is."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for place in filter(_is_work_folder, (folder, *folder.parents)):
        if place == folder or not home.is_relative_to(os.path.realpath(place)):
            return place
    return None


def _is_work_folder(path: Path) -> bool:
    """By content, since other programs use these names too."""
    with suppress(OSError, *MALFORMED):
        if os.path.isfile(f"{path}/{MANIFEST}") and {"format", "tasks"} <= set(
            json.loads((path / MANIFEST).read_bytes())
        ):
            return True
    with suppress(OSError):
        if os.path.isfile(f"{path}/{TRIALS}"):
            with (path / TRIALS).open("rb") as file:
                return bool(re.match(rb'\{"format":\d+,"task":', file.read(64)))
    return False


def with_mark(text: str) -> str:
    """A Python file with a last line that tells sdtvm's copy from a user's own file, or an edited one."""
    return f"{text}{_MARK}{hashlib.sha256(text.encode()).hexdigest()}\n"


def without_mark(text: str) -> str:
    original = text.rpartition(_MARK)[0]
    return original if with_mark(original) == text else text


def cached(
    key: Sequence[str],
    make: Callable[[], bytes],
    folder: Folder | Path = Folder.BINARIES,
    *,
    is_quiet: bool = False,
) -> bytes:
    """The content stored under `key`, which names everything it depends on; else `make()`, now stored.

    A damaged entry is made again, and a cache that cannot be written costs only time, and a warning unless
    it `is_quiet`. A Path as `folder` lies outside the cache.
    """
    if (path := entry_path(key, folder)) is None:
        return make()
    if (content := read_entry(path)) is None:
        write_entry(path, content := make(), is_quiet)
    return content


def entry_path(key: Sequence[str], folder: Folder | Path) -> Path | None:
    place = code_folder(folder) if isinstance(folder, Folder) else folder
    return place and place / hashlib.sha256(json.dumps(list(key)).encode()).hexdigest()


def read_entry(path: Path) -> bytes | None:
    """An entry is its format's name, a SHA-256 of the content, and the content."""
    with suppress(OSError):
        entry = path.read_bytes()
        content = entry[len(_header(b"")) :]
        if entry.startswith(_header(content)):
            return content
        warnings.warn(f"the cache entry {path} is damaged or foreign; compiling again", stacklevel=3)
    return None


def write_entry(path: Path, content: bytes, is_quiet: bool = False) -> None:
    try:
        write_atomically(path, _header(content) + content)
    except OSError as error:
        if not is_quiet:
            warn_unwritable(error)


def warn_unwritable(error: OSError) -> None:
    message = f"cannot write to the cache in {cache_dir()} ({error.strerror}); set SDTVM_CACHE_DIR"
    warnings.warn(message, stacklevel=3)


def _header(content: bytes) -> bytes:
    return ENTRY_MAGIC + hashlib.sha256(content).digest()


def write_atomically(path: Path, *pieces: bytes | memoryview, is_durable: bool = False) -> None:
    """A durable file is whole after a power cut too, at the cost of waiting for the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.writelines(pieces)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
