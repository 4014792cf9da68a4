"""A digest of the compiler's sources, which stands for its behaviour only while it runs them unchanged.

A process can depart from the files in two ways. A file may be edited between its import and the digest,
in either order. Or something that a module defined may be replaced, as a monkeypatch does. An import hook
notes each module's file and definitions as it is loaded, so that both are seen.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_LAYERS = """
    plan matrix runtime programs machine ir parallel analysis formats ops passes codegen fusion task
    strategy compiler cost_model planning
""".split()  # noqa: SIM905
"""All that has a say in a plan or in its code. The strategies' files are keyed one by one."""
_PREFIXES = tuple(f"sdtvm.{layer}." for layer in _LAYERS)
_PYTHONS_OWN = {"__warningregistry__", "__slotnames__", "__annotations__", "__annotations_cache__"}
"""What Python adds to a module or a class when it warns, pickles or inspects."""

Stamp = tuple[int, int, int]

_loaded_from: dict[str, Stamp | tuple[()]] = {}
"""The stamp of each module's file when it was imported. Empty if that does not stand for the module."""
_snapshots: dict[object, _Snapshot] = {}
_last_check: list[_Check] = []


def fingerprint() -> str | None:
    """Of the compiler's sources and of TVM's build. None unless they are what this process runs."""
    if _last_check and _last_check[0].holds():
        return _last_check[0].digest
    try:
        digest, stamps = _sources()
    except OSError:
        return None
    check = _Check(digest)  # first, so that what changes from here on is seen next time
    # A module that another hook has loaded has no stamp at all.
    imported = {name for name in stamps if name in sys.modules}.union(_loaded_from)
    is_same_text = all(_loaded_from.get(name, ()) == stamps.get(name) for name in imported)
    if not (is_same_text and all(map(_Snapshot.holds, list(_snapshots.values())))):
        return None
    _last_check[:] = [check]
    return digest


class _Check:
    """All that a fingerprint depends on. Every build asks, and this is compared with no loop in Python."""

    def __init__(self, digest: str) -> None:
        self.digest, self._views = digest, [own.namespace.values() for own in list(_snapshots.values())]
        self._then = self._now()

    def holds(self) -> bool:
        try:
            return self._now() == self._then
        except Exception:  # a new value's == may raise anything
            return False

    def _now(self) -> tuple[object, ...]:
        return (
            len(sys.modules),
            *_loaded_from.values(),
            *_snapshots.values(),
            *chain.from_iterable(self._views),
        )


def watch(owner: object, namespace: Mapping[Any, object], may_add: Callable[[Any], bool]) -> None:
    """From now on there is a fingerprint only while `namespace` holds what it does now."""
    _snapshots[owner] = _Snapshot(namespace, may_add)


def watch_module(module: ModuleType, code: CodeType) -> None:
    """The globals, classes and constant tables that `code` has just made in it."""
    imported = (_snapshots[name] for name in code.co_names if name in _snapshots)
    if any(name in code.co_names for source in imported for name in source.replaced()):
        _loaded_from[module.__name__] = ()  # it has copied a patch, and keeps it when that is undone
    watch(module.__name__, vars(module), may_add=lambda _: True)  # such as a submodule
    for name, value in list(vars(module).items()):
        if isinstance(value, type) and value.__module__ == module.__name__:
            watch(value, vars(value), may_add=lambda _: False)
        elif type(value) is dict and name.isupper():
            watch((module.__name__, name), value, may_add=lambda _: False)


class _Snapshot:
    def __init__(self, namespace: Mapping[Any, object], may_add: Callable[[Any], bool]) -> None:
        self.namespace, self._may_add = namespace, may_add
        now = dict(namespace)  # at once, since another thread may be importing a submodule
        self._then = {name: value for name, value in now.items() if name not in _PYTHONS_OWN}

    def holds(self) -> bool:
        added = set(self.namespace).difference(self._then, _PYTHONS_OWN)
        return not self.replaced() and all(map(self._may_add, added))

    def replaced(self) -> list[Any]:
        return [name for name, value in self._then.items() if self.namespace.get(name) is not value]


class Watching:
    """The import hook."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, _target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _is_watched(name) else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> None:
        _loaded_from[self.name] = _stamp(self.path)  # before other threads can see the module

    def exec_module(self, module: ModuleType) -> None:
        before, code = _stamp(self.path), self.get_code(self.name)
        assert code is not None
        _loaded_from[self.name] = before if before == _stamp(self.path) else ()
        exec(code, vars(module))
        watch_module(module, code)


def _is_watched(module: str) -> bool:
    return f"{module}.".startswith(_PREFIXES)


@cache
def _sources() -> tuple[str, dict[str, Stamp]]:
    """The digest, and by its module's name the stamp of each file that went into it."""
    digest, stamps = hashlib.sha256(_tvm_build().encode()), {}
    for path in sorted(_files()):
        name = "sdtvm" + path.removeprefix(str(_PACKAGE)).removesuffix(".py").replace(os.sep, ".")
        stamp = stamps[name.removesuffix(".__init__")] = _stamp(path)
        with open(path, "rb") as file:
            digest.update(os.fsencode(name) + hashlib.sha256(file.read()).digest())
        if stamp != _stamp(path):
            raise OSError(f"{path} is being edited")
    return digest.hexdigest(), stamps


def _files() -> list[str]:
    """The modules, and the shipped weights."""
    modules = filter(os.path.isfile, (f"{_PACKAGE / layer}.py" for layer in _LAYERS))
    return [*modules] + [
        os.path.join(folder, name)
        for layer in _LAYERS
        for folder, _, names in os.walk(_PACKAGE / layer)
        for name in names
        if name.endswith((".py", ".npz")) and not name.startswith(".")
    ]


def _tvm_build() -> str:
    """Its version, and its libraries' sizes and times, since a build from source keeps the version."""
    facts: list[object] = []
    for package in ("tvm", "tvm_ffi"):
        spec = find_spec(package)
        folder = Path(spec.origin).parent if spec and spec.origin else None
        if folder is None or not (libraries := sorted(folder.glob("lib/libtvm*"))):
            raise FileNotFoundError(f"{package} has no libraries where a wheel has them")
        facts += sorted(path.name for path in folder.parent.glob(f"apache_{package}-*.dist-info"))
        facts += [(library.name, *_stamp(str(library))[:2]) for library in libraries]
    return repr(facts)


def _stamp(path: str) -> Stamp:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
