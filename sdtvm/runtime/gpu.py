"""An NVIDIA GPU as a device, through the driver alone."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from numpy.typing import NDArray

from sdtvm.errors import DeviceError, OutOfMemory
from sdtvm.runtime.binary import Binary, grid_extents
from sdtvm.runtime.device import Device, Launch, Memory, split_parameters, stream_key
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.limits import Limits

_REMEDY = 'or build with target="llvm" to run on the CPU'
_FORKED = (
    "no GPU: CUDA does not work in a process that was forked after its parent had started it; "
    f'start workers by "spawn", as in DataLoader(multiprocessing_context="spawn"), {_REMEDY}'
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
            f"no GPU: the NVIDIA driver is not installed; use a machine with one, {_REMEDY}"
        ) from error
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError(f'a GPU needs the cuda extra: pip install ".[cuda]", {_REMEDY}') from error
    status = _start(driver)
    if _is_inherited or status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # as when torch started it
        raise DeviceError(_FORKED)
    if status:
        raise DeviceError(
            f"no GPU: the NVIDIA driver did not start ({status.name}); check nvidia-smi, {_REMEDY}"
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


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned, or a DeviceError."""
    status, *values = result
    if status:
        raise DeviceError(f"the CUDA driver reported {status.name}")
    return values[0] if values else None


class _LaunchConfig(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class Gpu(Device):
    """One GPU, in the primary context that torch and CuPy also use."""

    is_gpu = True
    ordinal: int

    def __init__(self, driver: Any, library: ctypes.CDLL, ordinal: int) -> None:
        self.driver, self._library, self.ordinal = driver, library, ordinal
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
        self._context: Any = None
        self._copy_stream: Any = None
        self._functions: dict[tuple[bytes, str], int] = {}

    def attribute(self, name: str) -> int:
        which = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(self.driver.cuDeviceGetAttribute(which, self._handle)))

    def runs(self, arch: str) -> bool:
        """Whether machine code for `arch` runs here: on its major version, from its minor one on."""
        major, minor = divmod(int(arch[3:].rstrip("af")), 10)
        if arch.endswith("a"):
            return (major, minor) == self.capability
        return major == self.capability[0] and minor <= self.capability[1]

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current, and allow allocation even while the caller captures a CUDA graph."""
        if _is_inherited:
            raise DeviceError(_FORKED)
        driver = self.driver
        if self._context is None:
            self._context = checked(driver.cuDevicePrimaryCtxRetain(self._handle))
        checked(driver.cuCtxPushCurrent(self._context))
        mode = ctypes.c_int(int(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        self._library.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        try:
            yield
        finally:
            self._library.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
            driver.cuCtxPopCurrent()

    @contextmanager
    def _copying(self) -> Iterator[Any]:
        """A stream that is ordered with none of the caller's, and is waited for at the end."""
        with self.current():
            if self._copy_stream is None:
                flags = int(self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
                self._copy_stream = checked(self.driver.cuStreamCreate(flags))
            yield self._copy_stream
            checked(self.driver.cuStreamSynchronize(self._copy_stream))

    def allocate(self, nbytes: int) -> Memory:
        with self.current():
            status, pointer = self.driver.cuMemAlloc(max(nbytes, 1))
            if status == self.driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                free = self.free_bytes()
                raise OutOfMemory(
                    f"{self.name} is out of memory: it has {free:,} bytes free, and {nbytes:,} are needed; "
                    "free some, or empty torch's or CuPy's cache"
                )
        memory = Memory(int(checked((status, pointer))), nbytes)
        weakref.finalize(memory, self._free, self.driver.cuMemFree, memory.address).atexit = False
        return memory

    def allocate_for_host(self, nbytes: int) -> Memory:
        with self.current():
            memory = Memory(int(checked(self.driver.cuMemAllocHost(nbytes))), nbytes)
        weakref.finalize(memory, self._free, self.driver.cuMemFreeHost, memory.address).atexit = False
        return memory

    def _free(self, free: Callable[[int], object], address: int) -> None:
        with suppress(DeviceError), self.current():  # a failed context has no memory left to free
            free(address)

    def free_bytes(self) -> int:
        with self.current():
            return int(checked(self.driver.cuMemGetInfo()))

    def fill(self, memory: Memory, byte: int) -> None:
        with self._copying() as stream:
            checked(self.driver.cuMemsetD8Async(memory.address, byte, memory.nbytes, stream))

    def write(self, memory: Memory, array: NDArray) -> None:
        if array.nbytes:
            with self._copying() as stream:
                checked(
                    self.driver.cuMemcpyHtoDAsync(memory.address, array.ctypes.data, array.nbytes, stream)
                )

    def read_into(self, array: NDArray, memory: Memory) -> None:
        if array.nbytes:
            with self._copying() as stream:
                checked(
                    self.driver.cuMemcpyDtoHAsync(array.ctypes.data, memory.address, array.nbytes, stream)
                )

    def synchronize(self) -> None:
        with self.current():
            checked(self.driver.cuCtxSynchronize())

    def wait(self, stream: int) -> None:
        if self._library.cuStreamSynchronize(ctypes.c_void_p(stream)):  # as without a current context
            with self.current():
                checked(self.driver.cuStreamSynchronize(stream))

    def is_capturing(self, stream: int) -> bool:
        return self._capture(stream) is not None

    def queue(self, stream: int) -> Hashable:
        if stream == 0:
            return 0
        # A graph may be replayed on any stream, beside other graphs, so each capture is a queue of its own.
        return stream_key(stream), self._capture(stream)

    def _capture(self, stream: int) -> int | None:
        status, capture = ctypes.c_int(), ctypes.c_uint64()
        self._library.cuStreamGetCaptureInfo_v2(
            ctypes.c_void_p(stream), ctypes.byref(status), ctypes.byref(capture), None, None, None
        )
        return capture.value if status.value else None

    def bind(
        self,
        binary: Binary,
        arguments: Mapping[str, float],
        grid: tuple[int, int],
        stream: int,
        shared_bytes: int = 0,
    ) -> Launch:
        """The launch goes through ctypes with everything prepared: the bindings would add microseconds."""
        open_codes, fixed = split_parameters(binary, arguments)
        codes = [code for _, code in binary.parameters]
        cells = (ctypes.c_uint64 * len(codes))()
        _layout(codes).pack_into(cells, 0, *[0] * len(open_codes), *fixed)
        pointers = (ctypes.c_void_p * len(codes))(
            *(ctypes.addressof(cells) + 8 * i for i in range(len(codes)))
        )
        config = _LaunchConfig(grid_extents(*grid), (*binary.block, 1), shared_bytes, stream)
        call = ctypes.byref(config), self._function(binary), pointers, None
        pack, launch_kernel, lock = (
            _layout(list(open_codes)).pack_into,
            self._library.cuLaunchKernelEx,
            fork_safe(threading.Lock()),
        )

        def launch(*leading: float) -> None:
            with lock:
                pack(cells, 0, *leading)
                if launch_kernel(*call):  # as it does on a thread whose current context is another, or none
                    with self.current():
                        checked((self.driver.CUresult(launch_kernel(*call)),))

        return launch

    def _function(self, binary: Binary) -> ctypes.c_void_p:
        """Modules stay loaded: kernels share them, and there are only as many as distinct binaries."""
        key = binary.image, binary.symbol
        if key not in self._functions:
            driver, attributes = self.driver, self.driver.CUfunction_attribute
            with self.current():
                module = checked(driver.cuModuleLoadData(binary.image))
                function = checked(driver.cuModuleGetFunction(module, binary.symbol.encode()))
                static = checked(
                    driver.cuFuncGetAttribute(attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
                )
                dynamic = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(driver.cuFuncSetAttribute(function, dynamic, self.limits.block_shared_bytes - static))
            self._functions[key] = int(function)
        return ctypes.c_void_p(self._functions[key])


def _layout(codes: list[str]) -> struct.Struct:
    """Each parameter in a cell of 8 bytes."""
    return struct.Struct("".join(f"{code}{8 - struct.calcsize(code)}x" for code in codes))
