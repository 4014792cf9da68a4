"""The threads of CPU kernels: csrc/src/thread_pool.c, compiled from its LLVM IR.

TVM's own pool waits for every worker even if that has no core, keeps a set of workers for each calling
thread, and hangs a forked child.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sdtvm.runtime import tvm_runtime
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.native import native_module

_IR = Path(__file__).with_suffix(".ll")
_loading = fork_safe(threading.Lock())


class Job(ctypes.Structure):
    """sdtvm_job."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("self", ctypes.c_void_p),
        ("count", ctypes.c_int32),
        ("threads", ctypes.c_int32),
        ("traffic", ctypes.c_double),
    )


@dataclass(frozen=True)
class ThreadPool:
    run: Callable[..., int]
    """Takes a pointer to a Job, and the packed arguments. It frees the GIL."""
    launcher: int
    """The address of what a parallel loop calls."""
    module: tvm_runtime.Module


def thread_pool() -> ThreadPool:
    """The process has one, which starts its threads when a call needs them."""
    with _loading:
        return _load()


@cache
def _load() -> ThreadPool:
    module = native_module(_IR, "pool_functions")
    module.call(table := (ctypes.c_size_t * 3)())
    run, launcher, close = table
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(close))
    return ThreadPool(ctypes.CFUNCTYPE(ctypes.c_int)(run), launcher, module)
