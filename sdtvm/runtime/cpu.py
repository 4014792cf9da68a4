"""The CPU as a device."""

from __future__ import annotations

import ctypes
import math
import os
import threading
from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import DeviceError
from sdtvm.errors.shortage import no_room
from sdtvm.runtime import cpu_launch
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import BoundLaunch, Device, Memory, split_parameters

CACHE_LINE = 64
_CPU_INFO = Path("/proc/cpuinfo")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_MAX_THREADS = 1024  # as in the pool


def cpu_info() -> dict[str, str]:
    """What Linux says of the first processor, by the names of its fields. Empty if that cannot be read."""
    with suppress(OSError), _CPU_INFO.open() as lines:
        fields = (line.partition(":") for line in takewhile(str.strip, lines))
        return {name.strip(): value.strip() for name, _, value in fields}
    return {}


def usable_cores() -> int:
    """The physical cores that this process may run on. In a container, no more than its quota pays for."""
    import psutil  # here, since a process that runs on a GPU has no use for it

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        quota, period = map(int, _CONTAINER_QUOTA.read_text().split())
        allowed = min(allowed, -(-quota // period))
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


class Cpu(Device):
    name = "the CPU"
    is_gpu = False

    def __init__(self) -> None:
        asked = (
            os.environ.get(name, "").partition(",")[0] for name in ("TVM_NUM_THREADS", "OMP_NUM_THREADS")
        )
        counts = (int(text) for text in asked if text.isdecimal())
        self.threads = min(next(filter(None, counts), 0) or usable_cores(), _MAX_THREADS)

    def allocate(self, nbytes: int) -> Memory:
        try:
            storage = np.empty(nbytes + CACHE_LINE, np.uint8)
        except MemoryError as error:
            raise no_room("an array", nbytes, None) from error
        return Memory(storage.ctypes.data + -storage.ctypes.data % CACHE_LINE, nbytes, storage)

    def free_bytes(self) -> int:
        """In a container, no more than its limit leaves this process."""
        import psutil

        free = psutil.virtual_memory().available
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            free = min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
        return max(free, 0)

    def upload(self, array: NDArray) -> Memory:
        array = np.ascontiguousarray(array)
        return Memory(array.ctypes.data, array.nbytes, array)

    def fill(self, memory: Memory, byte: int) -> None:
        ctypes.memset(memory.address, byte, memory.nbytes)

    def write(self, memory: Memory, array: NDArray) -> None:
        ctypes.memmove(memory.address, array.ctypes.data, array.nbytes)

    def read_into(self, array: NDArray, memory: Memory) -> None:
        ctypes.memmove(array.ctypes.data, memory.address, array.nbytes)

    def bind(
        self,
        binary: Binary,
        arguments: Mapping[str, float],
        grid: tuple[int, int],
        stream: int,
        shared_bytes: int = 0,
        traffic: float = math.inf,
    ) -> BoundLaunch:
        _, fixed = split_parameters(binary, arguments)
        return cpu_launch.bind(binary, fixed, self.threads, traffic)

    def queue(self, stream: int, needs_key: bool = True) -> AbstractContextManager[Hashable]:
        return nullcontext(threading.get_ident())

    def synchronize(self) -> None:
        """A call on the CPU has finished when it returns."""


class Absent(Cpu):
    """Stands in for a device that is missing: it holds a kernel's arrays, and says why it cannot run them."""

    def __init__(self, reason: str, is_gpu: bool) -> None:
        self.reason, self.is_gpu = reason, is_gpu

    def bind(self, *_: object, **__: object) -> BoundLaunch:
        raise DeviceError(self.reason)
