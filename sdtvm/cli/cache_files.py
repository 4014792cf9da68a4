"""Which files in the cache sdtvm wrote. SDTVM_CACHE_DIR may name a folder that holds the user's own too."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sdtvm.errors import InputError
from sdtvm.storage.cache import ENTRY_MAGIC, Folder, cache_dir, without_mark
from sdtvm.storage.outputs import Kind

# A zip file's first two members. SciPy's matrices have a format.npy too.
WEIGHTS = Kind(
    "a file of sdtvm's weights",
    re.compile(rb"PK\x03\x04.{26}format\.npy.{,300}PK\x03\x04.{26}(forest|trained_on)\.", re.DOTALL),
)

_HEAD_BYTES = 1024
_PROPOSAL = r"\w+_[0-9a-f]{8}"


def _begins(pattern: bytes | re.Pattern[bytes]) -> Callable[[Path], bool]:
    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(_HEAD_BYTES)))

    return test


def _is_adopted(path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace")
    return without_mark(text) != text


def _is_accepted(path: Path) -> bool:
    text, end = path.read_bytes(), f'Proposed.name = "{path.stem}"\nProposed.is_model_written = True\n'
    return text.startswith(b"# Model-written ") and text.endswith(end.encode())


_COMPILED = {"[0-9a-f]{64}": _begins(re.escape(ENTRY_MAGIC))}
_OF_A_TASK = _begins(rb'\{"format": ?\d+, ?"task": ?"[0-9a-f]{32}"')
_TESTS: dict[Folder, dict[str, Callable[[Path], bool]]] = {
    Folder.BINARIES: _COMPILED,
    Folder.OPERATORS: _COMPILED,
    Folder.KEYED: _COMPILED,
    Folder.PLANS: _COMPILED,
    Folder.RECORDS: {r"[0-9a-f]{32}(-[0-9]+x[0-9]+-[0-9]+)?\.jsonl": _OF_A_TASK},
    Folder.WEIGHTS: {r".+\.npz": _begins(WEIGHTS.beginning)},
    Folder.STRATEGIES: {r"\w+\.py": _is_adopted},
    Folder.ACCEPTED: {rf"{_PROPOSAL}\.py": _is_accepted, rf"{_PROPOSAL}\.jsonl": _OF_A_TASK},
}
"""For each folder, the names that sdtvm gives, each with a test of the content."""


@dataclass(frozen=True)
class Contents:
    """Of one of the cache's folders."""

    sizes: dict[Path, int]
    """The bytes of each file that sdtvm wrote."""
    others: int
    """The count of all else, a subfolder as one."""

    @staticmethod
    def of(kind: Folder) -> Contents:
        folder = cache_dir() / kind
        try:
            paths = list(folder.iterdir()) if folder.is_dir() else []
        except OSError as error:
            raise InputError(f"cannot read {folder}: {error.strerror}") from error
        sizes = {path: size for path in paths if (size := _size_if_ours(path, kind))}
        return Contents(sizes, len(paths) - len(sizes))


def _size_if_ours(path: Path, kind: Folder) -> int | None:
    tests = (test for name, test in _TESTS[kind].items() if re.fullmatch(name, path.name, re.ASCII))
    try:
        is_ours = path.is_file() and not path.is_symlink() and any(test(path) for test in tests)
        return path.stat().st_size if is_ours else None
    except OSError:  # what cannot be read is not known to be ours
        return None
