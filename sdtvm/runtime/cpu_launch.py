"""Calling a CPU binary."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Launch
from sdtvm.runtime.thread_pool import Job, thread_pool
from sdtvm.runtime.tvm_runtime import INTEGER, REAL, Module, failure

_KEPT_MODULES = 64  # beside those that a kernel uses; each takes five memory maps, of a process's 65,530

_load = lru_cache(_KEPT_MODULES)(Module)


def bind(binary: Binary, fixed: Sequence[float], threads: int, traffic: float) -> Launch:
    """A call of the binary whose last arguments are `fixed`. Threads may share it, and it frees the GIL."""
    kinds = [REAL if code in "fd" else INTEGER for _, code in binary.parameters]
    open_kinds, fixed_kinds = kinds[: len(kinds) - len(fixed)], kinds[len(kinds) - len(fixed) :]
    pack, rest = _layout(open_kinds).pack, _layout(fixed_kinds).pack(*_in_turns(fixed_kinds, fixed))
    pool = thread_pool()
    module = _load(binary.kind, binary.image, binary.symbol, pool.launcher)
    run, job = pool.run, ctypes.byref(Job(module.caller, module.function, len(kinds), threads, traffic))

    def launch(*leading: float) -> None:
        if run(job, pack(*_in_turns(open_kinds, leading)) + rest):
            raise failure()

    def launch_product(x: int, y: int, alpha: float, beta: float) -> None:
        """The commonest launch, which takes half the time when spelled out."""
        if run(job, pack(INTEGER, x, INTEGER, y, REAL, alpha, REAL, beta) + rest):
            raise failure()

    chosen: Any = launch_product if open_kinds == [INTEGER, INTEGER, REAL, REAL] else launch
    chosen.keeps_loaded = module
    return chosen


def _layout(kinds: list[int]) -> struct.Struct:
    return struct.Struct("".join("i4xd" if kind == REAL else "i4xq" for kind in kinds))


def _in_turns(kinds: list[int], values: Sequence[float]) -> list[Any]:
    """Each value after its kind."""
    numbers: list[Any] = kinds * 2
    numbers[::2], numbers[1::2] = kinds, values
    return numbers
