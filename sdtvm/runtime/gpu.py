"""An NVIDIA GPU as a device, through the driver alone."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial
from typing import Any

from numpy.typing import NDArray

from sdtvm.errors import DeviceError
from sdtvm.errors.remedies import argument
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import (
    BoundLaunch,
    Device,
    Launcher,
    Memory,
    Steps,
)
from sdtvm.runtime.driver import InContext, checked
from sdtvm.runtime.gpu_launch import Launches
from sdtvm.runtime.gpu_memory import Allocation, GpuMemory
from sdtvm.runtime.limits import Limits, capability_of
from sdtvm.runtime.streams import Streams

_REMEDY = "or build with " + argument("target", "llvm") + " to run on the CPU"
_FORKED = (
    "no GPU: CUDA does not work in a process that was forked after its parent had started it; "
    'start workers by "spawn", as in DataLoader(multiprocessing_context="spawn"), ' + _REMEDY
)


_is_inherited = False
"""Whether the driver was started by a process of which this one is a fork."""


@cache
def open_gpu(ordinal: int) -> Gpu:
    """The GPU of this number. Raises DeviceError, saying what is missing, if it cannot be used."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DeviceError(
            "no GPU: the NVIDIA driver is not installed; use a machine with one, " + _REMEDY
        ) from error
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError('a GPU needs the cuda extra: pip install ".[cuda]", ' + _REMEDY) from error
    try:
        status = _start(driver)
    except RuntimeError as error:  # the bindings find the driver's functions by one that came with CUDA 12
        raise DeviceError(
            f"the NVIDIA driver is too old ({error}); install driver 580 or later, " + _REMEDY
        ) from error
    if _is_inherited or status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # as when torch started it
        raise DeviceError(_FORKED)
    if status:
        raise DeviceError(
            f"no GPU: the NVIDIA driver did not start ({status.name}); check nvidia-smi, " + _REMEDY
        )
    count = driver.cuDeviceGetCount()[1]
    if ordinal >= count:
        raise DeviceError(f"there is no GPU {ordinal}: this machine has {count}; pass device= below that")
    return Gpu(driver, library, ordinal)


@cache
def _start(driver: Any) -> Any:
    """The driver's status. It is asked once: after a failed start, asking in a forked child crashes."""
    status = driver.cuInit(0)[0]
    if not status:
        os.register_at_fork(after_in_child=_disown)
    return status


def _disown() -> None:
    global _is_inherited
    _is_inherited = True
    open_gpu.cache_clear()


class Gpu(Device):
    """One GPU, in the primary context that torch and CuPy also use."""

    is_gpu = True
    ordinal: int

    def __init__(self, driver: Any, library: ctypes.CDLL, ordinal: int) -> None:
        self.driver, self.library, self.ordinal = driver, library, ordinal
        self._handle = checked(driver.cuDeviceGet(ordinal))
        self.name = f"GPU {ordinal}"
        self.capability = (
            self.attribute("COMPUTE_CAPABILITY_MAJOR"),
            self.attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.cuda_version = divmod(int(checked(driver.cuDriverGetVersion())) // 10, 100)
        """The newest CUDA that the driver runs, as (major, minor)."""
        self.limits = Limits(
            model=checked(driver.cuDeviceGetName(256, self._handle)).partition(b"\0")[0].decode(),
            arch="sm_{}{}".format(*self.capability),
            multiprocessors=self.attribute("MULTIPROCESSOR_COUNT"),
            cache_bytes=self.attribute("L2_CACHE_SIZE"),
            memory_bytes=int(checked(driver.cuDeviceTotalMem(self._handle))),
            block_threads=self.attribute("MAX_THREADS_PER_BLOCK"),
            block_registers=self.attribute("MAX_REGISTERS_PER_BLOCK"),
            block_shared_bytes=self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            multiprocessor_threads=self.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            multiprocessor_registers=self.attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
            multiprocessor_shared_bytes=self.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        )
        self.model, self.arch = self.limits.model, self.limits.arch
        self.multiprocessors, self.context = self.limits.multiprocessors, 0
        """The context is 0 until it is first made current."""
        self._streams = Streams(self)
        self._memory = GpuMemory(self, self._streams)
        self._launches = Launches(self, self._memory)

    def attribute(self, name: str) -> int:
        which = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(self.driver.cuDeviceGetAttribute(which, self._handle)))

    def runs(self, arch: str) -> bool:
        """Whether machine code for `arch` runs here: on its major version, from its minor one on."""
        major, minor = divmod(capability_of(arch), 10)
        if arch.endswith("a"):
            return (major, minor) == self.capability
        return major == self.capability[0] and minor <= self.capability[1]

    def current(self) -> AbstractContextManager[None]:
        """Make the context current, and allow allocation even while the caller captures a CUDA graph."""
        if _is_inherited:
            raise DeviceError(_FORKED)
        if not self.context:
            retain = partial(self.driver.cuDevicePrimaryCtxRetain, self._handle)
            self.context = int(self._memory.with_room("a context does not fit", retain))
        return InContext(self.driver, self.library, self.context)

    def call(self, name: str, *arguments: object) -> None:
        """A driver function, in this GPU's context. It goes through ctypes: the bindings add microseconds."""
        library, current = self.library, ctypes.c_void_p()
        library.cuCtxGetCurrent(ctypes.byref(current))
        if current.value == self.context and not _is_inherited:
            status = getattr(library, name)(*arguments)
        else:
            with self.current():
                status = getattr(library, name)(*arguments)
        if status:
            checked((self.driver.CUresult(status),))

    @cached_property
    def setup_stream(self) -> int:  # type: ignore[override]
        with self.current():
            flags = int(self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            # Should two threads each make one, both take the first.
            return vars(self).setdefault("_setup_stream", int(checked(self.driver.cuStreamCreate(flags))))

    def _finish_setup(self, call: Callable[..., Any] | None = None, *arguments: int) -> None:
        """Queue this call on the set-up stream, and wait for the stream."""
        with self.current():
            if call:
                checked(call(*arguments, self.setup_stream))
            checked(self.driver.cuStreamSynchronize(self.setup_stream))

    def allocate(self, nbytes: int) -> Memory:
        return self.share(self._memory.allocate(nbytes))

    def allocate_for_setup(self, nbytes: int) -> Memory:
        return self._memory.allocate(nbytes)

    def allocate_for_host(self, nbytes: int) -> Memory:
        return self._memory.allocate_for_host(nbytes)

    def share(self, memory: Memory) -> Memory:
        if isinstance(owner := _owner_of(memory), Allocation):  # and not a caller's array
            owner.is_shared = True
        self._finish_setup()
        return memory

    def retire(self, memory: Memory) -> None:
        if not (sys.is_finalizing() or isinstance(_owner_of(memory), Allocation)):  # which waits by itself
            self._memory.free(lambda: memory, is_shared=True)

    def reclaim(self) -> None:
        self._memory.reclaim()

    def free_bytes(self) -> int:
        with self.current():
            return int(checked(self.driver.cuMemGetInfo()))

    def fill(self, memory: Memory, byte: int) -> None:
        self._finish_setup(self.driver.cuMemsetD8Async, memory.address, byte, memory.nbytes)

    def write(self, memory: Memory, array: NDArray) -> None:
        if array.nbytes:
            self._finish_setup(self.driver.cuMemcpyHtoDAsync, memory.address, array.ctypes.data, array.nbytes)

    def read_into(self, array: NDArray, memory: Memory) -> None:
        if array.nbytes:
            self._finish_setup(self.driver.cuMemcpyDtoHAsync, array.ctypes.data, memory.address, array.nbytes)

    def synchronize(self) -> None:
        with self.current():
            checked(self.driver.cuCtxSynchronize())

    def wait(self, stream: int) -> None:
        if stream == vars(self).get("setup_stream"):
            self._finish_setup()  # which is allowed during a capture
        else:
            self.call("cuStreamSynchronize", ctypes.c_void_p(stream))

    def order(self, stream: int, after: int) -> None:
        self._streams.order(stream, after)

    def is_capturing(self, stream: int) -> bool:
        return self._streams.capture(stream) is not None

    def queue(self, stream: int, needs_key: bool = True) -> AbstractContextManager[Hashable]:
        return self._streams.queue(stream, needs_key)

    def is_lasting(self, stream: int) -> bool:
        return self._streams.is_lasting(stream)

    def stream_identity(self, stream: int) -> Hashable:
        return self._streams.identity(stream)

    def hold(self, borrowed: object, stream: int) -> None:
        self._streams.hold(borrowed, stream)

    def bind(
        self,
        binary: Binary,
        arguments: Mapping[str, float],
        grid: tuple[int, int],
        stream: int,
        shared_bytes: int = 0,
        traffic: float = math.inf,
    ) -> BoundLaunch:
        return self._launches.bind(binary, arguments, grid, stream, shared_bytes)

    def launcher(self, binary: Binary) -> Launcher:
        return self._launches.launcher(binary)

    def graph(self, steps: Steps, stream: int) -> AbstractContextManager[Callable[[], None]]:
        return self._launches.graph(steps, stream)

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        self.call(
            "cuMemsetD8Async", ctypes.c_uint64(address), 0, ctypes.c_size_t(nbytes), ctypes.c_void_p(stream)
        )

    def marker(self) -> tuple[Callable[[int], None], Callable[[], None]]:
        return self._streams.marker()


def _owner_of(memory: Memory) -> object:
    return _owner_of(memory.owner) if isinstance(memory.owner, Memory) else memory.owner
