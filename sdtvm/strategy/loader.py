"""The one loader of strategy files, built in or not."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from inspect import isabstract
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from sdtvm.errors import InputError
from sdtvm.imports.fingerprint import watch, watch_module
from sdtvm.storage.cache import (
    Folder,
    cache_dir,
    code_folder,
    with_mark,
    without_mark,
    work_folder_conflict,
    write_atomically,
)
from sdtvm.strategy.base import BaseStrategy

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the library inside the package; a checkout has it beside the package.
LIBRARY = _PACKAGE / "schedules" if (_PACKAGE / "schedules").is_dir() else _PACKAGE.parent / "schedules"


@dataclass(frozen=True)
class StrategyFile:
    """A strategy's text. Child processes are sent this, so they run what this process loaded."""

    path: str
    text: str

    @cached_property
    def is_built_in(self) -> bool:
        return Path(self.path).parent == LIBRARY

    @property
    def digest(self) -> str:
        return sha256(self.text.encode()).hexdigest()[:16]


_loaded: dict[str, tuple[BaseStrategy, StrategyFile]] = {}
_accepted: dict[str, StrategyFile] = {}
"""Proposals that have passed their trial here. One is run when it is first asked for by name."""
_unlisted: set[str] = set()
"""Those of them that have been run, and not adopted."""
_digests: WeakKeyDictionary[type, str | None] = WeakKeyDictionary()
"""For each class from a strategy file, a digest of the text that made it, if the file is self-contained."""
_lock = threading.RLock()


def load(path: str | os.PathLike[str]) -> BaseStrategy:
    """Run a strategy file, which is trusted Python, and add its strategy to those of this process."""
    try:
        file = _read(Path(path))
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the strategy file {os.fspath(path)}: {error}") from error
    strategy = install(file)
    _unlisted.discard(strategy.name)
    return strategy


def adopt(path: str | os.PathLike[str]) -> Path:
    """Load a strategy file, and copy it to where every later process loads it. Delete the copy to undo it."""
    strategy = load(path)
    if not _is_file_name(strategy.name):
        raise InputError(f"{strategy.name!r} cannot name a file; use only letters, digits and underscores")
    if (folder := code_folder(Folder.STRATEGIES)) is None:
        raise InputError(f"cannot adopt {os.fspath(path)}: {work_folder_conflict()}")
    copy, text = folder / f"{strategy.name}.py", file_of(strategy.name).text
    try:
        present = copy.read_text(encoding="utf-8-sig", errors="replace") if copy.exists() else ""
        if present and copy.samefile(
            path
        ):  # it may be the only one, and `cache clear` removes what is marked
            return copy
        if present not in ("", text) and without_mark(present) == present:
            raise InputError(
                f"{copy} was edited, or is not marked as sdtvm's copy; move or delete it, and adopt again"
            )
        write_atomically(copy, with_mark(text).encode())
    except OSError as error:
        raise InputError(f"cannot write {copy} ({error.strerror}); set SDTVM_CACHE_DIR") from error
    return copy


def accept(name: str, file: StrategyFile) -> None:
    """Trust a proposal from now on, without running it. Later processes look in the cache."""
    _accepted[name] = file


def is_trusted(name: str, digest: str) -> bool:
    """Whether that very file has been loaded, adopted or accepted here. No accepted file is run to tell."""
    file = file_of(name) if name in _library() else _accepted_file(name)
    return file is not None and file.digest == digest


def unload(name: str) -> None:
    """Take a strategy out of this process's library."""
    with _lock:
        find(name)
        del _loaded[name]
        _unlisted.discard(name)


def install(file: StrategyFile) -> Any:
    with _lock:
        # By its text alone: on another machine the same file has another path.
        known = (strategy for strategy, source in _library().values() if source.text == file.text)
        return next(known, None) or _add(file)


def strategies() -> list[BaseStrategy]:
    """The built-in strategies, then the adopted and the loaded ones."""
    return [strategy for name, (strategy, _) in _library().items() if name not in _unlisted]


def find(name: str) -> Any:
    return _entry(name)[0]


def file_of(name: str) -> StrategyFile:
    return _entry(name)[1]


def is_built_in(name: str) -> bool:
    return file_of(name).is_built_in


def stamp(name: str) -> str | None:
    """What stored plans of the strategy must agree in: its version, and for a user's file the text too."""
    if name not in _library():
        return None
    strategy, file = _entry(name)
    return f"{strategy.version}" + ("" if is_built_in(name) else f" {file.digest}")


def source_key(strategy: BaseStrategy) -> str | None:
    """Stands for the strategy's behaviour, given sdtvm's own: its file, and those that it derives from.

    None unless each is built in or sets `SELF_CONTAINED = True`, since Python may read any state.
    """
    digests = [_digests[ancestor] for ancestor in type(strategy).__mro__ if ancestor in _digests]
    is_known = type(strategy) in _digests and all(digests) and not strategy.is_model_written
    return repr(digests) if is_known else None


def _entry(name: str) -> tuple[BaseStrategy, StrategyFile]:
    with _lock:
        library = _library()
        if name not in library and (file := _accepted_file(name)):
            _unlisted.add(_add(file).name)
    if name not in library:
        raise InputError(
            f"unknown strategy {name!r}; choose one of {', '.join(library)}, "
            "or load its file with sdtvm.strategy.load"
        )
    return library[name]


def _library() -> dict[str, tuple[BaseStrategy, StrategyFile]]:
    with _lock:
        if not _loaded:
            for path in sorted(LIBRARY.glob("[!_]*.py")):
                _add(_read(path))
            adopted = code_folder(Folder.STRATEGIES)
            for path in sorted(adopted.glob("*.py")) if adopted else ():
                try:
                    load(path)
                except InputError as error:
                    warnings.warn(f"leaving out an adopted strategy: {error}", stacklevel=2)
        return _loaded


def _accepted_file(name: str) -> StrategyFile | None:
    if name in _accepted or not _is_file_name(name) or (folder := code_folder(Folder.ACCEPTED)) is None:
        return _accepted.get(name)
    try:
        return _read(folder / f"{name}.py")
    except (OSError, UnicodeError):
        return None


def _is_file_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def _read(path: Path) -> StrategyFile:
    return StrategyFile(str(path.resolve()), without_mark(path.read_text(encoding="utf-8-sig")))


def _add(file: StrategyFile) -> BaseStrategy:
    module = ModuleType(f"sdtvm_strategy_{sha256(file.path.encode()).hexdigest()[:16]}")
    module.__file__ = file.path
    sys.modules[module.__name__] = module  # dataclasses and TVMScript look their module up
    try:
        exec(code := compile(file.text, file.path, "exec", dont_inherit=True), vars(module))
        classes = [
            value
            for value in vars(module).values()
            if isinstance(value, type)
            and issubclass(value, BaseStrategy)
            and value.__module__ == module.__name__
        ]
        helpers = {base for strategy_class in classes for base in strategy_class.__bases__}
        found = [own() for own in dict.fromkeys(classes) if own not in helpers and not isabstract(own)]
    except Exception as error:  # the file may raise anything
        raise InputError(f"the strategy file {file.path} failed to load: {error!r}") from error
    if len(found) != 1 or not isinstance(getattr(found[0], "name", None), str):
        too_many = f"; it has {len(found)}" if len(found) > 1 else ""
        raise InputError(
            f"{file.path} must define one subclass of Strategy, with name, plans and formats, "
            f"or of SpgemmStrategy, with name, finders and placers{too_many}"
        )
    (strategy,) = found
    holder = _loaded[strategy.name][1].path if strategy.name in _loaded else file.path
    if holder != file.path and Path(holder).parent != (cache_dir() / Folder.STRATEGIES).resolve():
        raise InputError(f"{file.path}: the name {strategy.name!r} is taken by {holder}")
    is_self_contained = file.is_built_in or vars(module).get("SELF_CONTAINED") is True
    _digests.update(dict.fromkeys(classes, file.digest if is_self_contained else None))
    if is_self_contained:
        watch_module(module, code)
        watch((type(strategy), "instance"), vars(strategy), may_add=lambda _: False)
    _loaded[strategy.name] = strategy, file
    return strategy
