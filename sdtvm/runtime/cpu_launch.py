"""Calling a CPU binary."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import BoundLaunch, DirectLaunch, address_of
from sdtvm.runtime.thread_pool import Job, thread_pool
from sdtvm.runtime.tvm_runtime import INTEGER, REAL, Module, failure

_KEPT_MODULES = 64  # beside those that a kernel uses; each takes five memory maps, of a process's 65,530

_loaded: WeakValueDictionary[tuple[Any, ...], Module] = WeakValueDictionary()


@lru_cache(_KEPT_MODULES)
def _load(*arguments: Any) -> Module:
    """A module that has left the cache may still be in use, and is then not loaded a second time."""
    module = _loaded[arguments] = _loaded.get(arguments) or Module(*arguments)
    return module


def bind(binary: Binary, fixed: Sequence[float], threads: int, traffic: float) -> BoundLaunch:
    """A call of the binary whose last arguments are `fixed`. Threads may share it, and it frees the GIL."""
    kinds = [REAL if code in "fd" else INTEGER for _, code in binary.parameters]
    open_kinds, fixed_kinds = kinds[: len(kinds) - len(fixed)], kinds[len(kinds) - len(fixed) :]
    pack, rest = _layout(open_kinds).pack, _layout(fixed_kinds).pack(*_in_turns(fixed_kinds, fixed))
    pool = thread_pool()
    module = _load(binary.kind, binary.image, binary.symbol, pool.launcher)
    job = Job(module.caller, module.function, len(kinds), threads, traffic)
    run, where = pool.run, ctypes.byref(job)

    def launch(*leading: float) -> None:
        if run(where, pack(*_in_turns(open_kinds, leading)) + rest):
            _fail()

    cells = ctypes.create_string_buffer(pack(*_in_turns(open_kinds, [0] * len(open_kinds))) + rest)
    codes = "".join("d" if kind == REAL else "q" for kind in open_kinds).encode()
    direct = DirectLaunch(ctypes.addressof(cells), len(kinds), codes, address_of(run), fail=_fail)
    direct.job = ctypes.addressof(job)
    vars(launch).update(direct=direct, keeps_alive=(module, cells))
    return launch


def _fail() -> None:
    raise failure()


def _layout(kinds: list[int]) -> struct.Struct:
    return struct.Struct("".join("i4xd" if kind == REAL else "i4xq" for kind in kinds))


def _in_turns(kinds: list[int], values: Sequence[float]) -> list[Any]:
    """Each value after its kind."""
    numbers: list[Any] = kinds * 2
    numbers[::2], numbers[1::2] = kinds, values
    return numbers
