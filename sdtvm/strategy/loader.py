"""The one loader of strategy files, built in or not."""

from __future__ import annotations

import os
import sys
import threading
from dataclasses import dataclass
from hashlib import sha256
from inspect import isabstract
from pathlib import Path
from types import ModuleType
from typing import Any

from sdtvm.errors import InputError
from sdtvm.strategy.base import BaseStrategy

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the library inside the package; a checkout has it beside the package.
LIBRARY = _PACKAGE / "schedules" if (_PACKAGE / "schedules").is_dir() else _PACKAGE.parent / "schedules"


@dataclass(frozen=True)
class StrategyFile:
    """A strategy's text. Child processes are sent this, so they run what this process loaded."""

    path: str
    text: str


_loaded: dict[str, tuple[BaseStrategy, StrategyFile]] = {}
_lock = threading.RLock()


def load(path: str | os.PathLike[str]) -> BaseStrategy:
    """Run a strategy file, which is trusted Python, and add its strategy to those of this process."""
    try:
        file = _read(Path(path))
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the strategy file {os.fspath(path)}: {error}") from error
    return install(file)


def unload(name: str) -> None:
    """Take a strategy out of this process's library."""
    with _lock:
        find(name)
        del _loaded[name]


def install(file: StrategyFile) -> Any:
    with _lock:
        known = next((strategy for strategy, source in _library().values() if source == file), None)
        return known or _add(file)


def strategies() -> list[BaseStrategy]:
    """The built-in strategies, then the loaded ones."""
    return [strategy for strategy, _ in _library().values()]


def find(name: str) -> Any:
    return _entry(name)[0]


def file_of(name: str) -> StrategyFile:
    return _entry(name)[1]


def stamp(name: str) -> str | None:
    """What stored plans of the strategy must agree in: its version, and for a user's file the text too."""
    if name not in _library():
        return None
    strategy, file = _entry(name)
    is_built_in = Path(file.path).parent == LIBRARY
    return f"{strategy.version}" + ("" if is_built_in else f" {sha256(file.text.encode()).hexdigest()[:16]}")


def _entry(name: str) -> tuple[BaseStrategy, StrategyFile]:
    library = _library()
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
        return _loaded


def _read(path: Path) -> StrategyFile:
    return StrategyFile(str(path.resolve()), path.read_text(encoding="utf-8-sig"))


def _add(file: StrategyFile) -> BaseStrategy:
    module = ModuleType(f"sdtvm_strategy_{sha256(file.path.encode()).hexdigest()[:16]}")
    module.__file__ = file.path
    sys.modules[module.__name__] = module  # dataclasses and TVMScript look their module up
    try:
        exec(compile(file.text, file.path, "exec", dont_inherit=True), vars(module))
        classes = [
            value
            for value in vars(module).values()
            if isinstance(value, type)
            and issubclass(value, BaseStrategy)
            and value.__module__ == module.__name__
        ]
        found = [strategy_class() for strategy_class in classes if not isabstract(strategy_class)]
    except Exception as error:  # the file may raise anything
        raise InputError(f"the strategy file {file.path} failed to load: {error!r}") from error
    if len(found) != 1 or not isinstance(getattr(found[0], "name", None), str):
        raise InputError(
            f"{file.path} must define one subclass of Strategy, with name, plans and formats, "
            "or of SpgemmStrategy, with name, finders and placers"
        )
    (strategy,) = found
    if strategy.name in _loaded and _loaded[strategy.name][1].path != file.path:
        raise InputError(f"{file.path}: the name {strategy.name!r} is taken by {file_of(strategy.name).path}")
    _loaded[strategy.name] = strategy, file
    return strategy
