"""An NVIDIA GPU as a device, through the driver alone."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import sys
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial
from typing import Any

from numpy.typing import NDArray

from sdtvm.errors import DeviceError
from sdtvm.errors.remedies import argument
from sdtvm.runtime.binary import Binary, grid_extents
from sdtvm.runtime.device import (
    BoundLaunch,
    Device,
    DirectLaunch,
    Launcher,
    Memory,
    Steps,
    address_of,
    split_parameters,
)
from sdtvm.runtime.driver import InContext, checked
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.gpu_memory import Allocation, GpuMemory
from sdtvm.runtime.graphs import COOPERATIVE, KernelNode, chained
from sdtvm.runtime.limits import Limits
from sdtvm.runtime.streams import Streams

_REMEDY = "or build with " + argument("target", "llvm") + " to run on the CPU"
_FORKED = (
    "no GPU: CUDA does not work in a process that was forked after its parent had started it; "
    'start workers by "spawn", as in DataLoader(multiprocessing_context="spawn"), ' + _REMEDY
)

_CODE_NEEDS = "a kernel's code needs more"
_TOO_NEW = ("INVALID_IMAGE", "NO_BINARY_FOR_GPU", "UNSUPPORTED_PTX_VERSION")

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


_CONFIG = "7I4xQ16x"
"""The same for `struct`, without attributes."""
_START_EARLY = (ctypes.c_uint64 * 9)(6, 1)
"""The CUlaunchAttribute that allows programmatic stream serialization."""
_COOPERATIVE = (ctypes.c_uint64 * 9)(COOPERATIVE, 1)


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
        self.multiprocessors, self._context = self.limits.multiprocessors, 0
        self._streams = Streams(self)
        self._memory = GpuMemory(self, self._streams)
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

    def current(self) -> AbstractContextManager[None]:
        """Make the context current, and allow allocation even while the caller captures a CUDA graph."""
        if _is_inherited:
            raise DeviceError(_FORKED)
        if not self._context:
            retain = partial(self.driver.cuDevicePrimaryCtxRetain, self._handle)
            self._context = int(self._memory.with_room("a context does not fit", retain))
        return InContext(self.driver, self.library, self._context)

    def call(self, name: str, *arguments: object) -> None:
        """A driver function, in this GPU's context. It goes through ctypes: the bindings add microseconds."""
        library, current = self.library, ctypes.c_void_p()
        library.cuCtxGetCurrent(ctypes.byref(current))
        if current.value == self._context and not _is_inherited:
            status = getattr(library, name)(*arguments)
        else:
            with self.current():
                status = getattr(library, name)(*arguments)
        if status:
            checked((self.driver.CUresult(status),))

    @property
    def has_context(self) -> bool:
        return bool(self._context)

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
        """The launch goes through ctypes with everything prepared: the bindings would add microseconds."""
        open_codes, fixed = split_parameters(binary, arguments)
        codes = [code for _, code in binary.parameters]
        cells = (ctypes.c_uint64 * len(codes))()
        _layout(codes).pack_into(cells, 0, *[0] * len(open_codes), *fixed)
        pointers = (ctypes.c_void_p * len(codes))(
            *(ctypes.addressof(cells) + 8 * i for i in range(len(codes)))
        )
        config = _LaunchConfig(grid_extents(*grid), (*binary.block, 1), shared_bytes, stream)
        if binary.starts_early or binary.is_cooperative:
            attribute = _START_EARLY if binary.starts_early else _COOPERATIVE
            config.attributes, config.attribute_count = ctypes.addressof(attribute), 1
        call = ctypes.byref(config), self._function(binary), pointers, None
        pack, launch_kernel, lock = (
            _layout(list(open_codes)).pack_into,
            self.library.cuLaunchKernelEx,
            fork_safe(threading.Lock()),
        )

        own, current, find_current = self._context, ctypes.c_void_p(), self.library.cuCtxGetCurrent
        where = ctypes.byref(current)

        def launch(*leading: float) -> None:
            with lock:
                pack(cells, 0, *leading)
                if find_current(where) or current.value != own or launch_kernel(*call):
                    self._launch_in_context(call)

        direct = DirectLaunch(ctypes.addressof(cells), len(codes), open_codes.encode(), context=own)
        direct.job, direct.function = ctypes.addressof(config), call[1]
        direct.launch, direct.find_context = address_of(launch_kernel), address_of(find_current)
        direct.find_capture = address_of(self.library.cuStreamIsCapturing)
        vars(launch).update(direct=direct, recipe=(binary, config, fixed))
        return launch

    def launcher(self, binary: Binary) -> Launcher:
        """One `pack_into` fills in both the CUlaunchConfig and the parameters' cells behind it."""
        cells = _layout([code for _, code in binary.parameters])
        layout, first = struct.Struct(_CONFIG + cells.format), ctypes.sizeof(_LaunchConfig)
        held = (ctypes.c_uint64 * (layout.size // 8))()
        places = range(ctypes.addressof(held) + first, ctypes.addressof(held) + layout.size, 8)
        call = held, self._function(binary), (ctypes.c_void_p * len(places))(*places), None
        pack, block, lock = (
            layout.pack_into,
            (*binary.block, 1, binary.shared_bytes),
            fork_safe(threading.Lock()),
        )
        own, current, find_current = self._context, ctypes.c_void_p(), self.library.cuCtxGetCurrent
        where, launch_kernel = ctypes.byref(current), self.library.cuLaunchKernelEx

        def launch(blocks: int, tiles: int, stream: int, _traffic: int, arguments: Sequence[float]) -> None:
            grid = (blocks, 1, 1) if tiles == 1 else grid_extents(blocks, tiles)
            with lock:
                pack(held, 0, *grid, *block, stream, *arguments)
                if find_current(where) or current.value != own or launch_kernel(*call):
                    self._launch_in_context(call)

        return launch

    def graph(self, steps: Steps, stream: int) -> AbstractContextManager[Callable[[], None]]:
        nodes = []
        for launch, leading in steps:
            binary, config, fixed = vars(launch)["recipe"]
            cells = _layout([code for _, code in binary.parameters]).pack(*leading, *fixed)
            extents = *config.grid, *config.block, config.shared_bytes
            nodes.append(KernelNode(self._function(binary), extents, cells, binary.is_cooperative))
        return chained(self, nodes, stream)

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        self.call(
            "cuMemsetD8Async", ctypes.c_uint64(address), 0, ctypes.c_size_t(nbytes), ctypes.c_void_p(stream)
        )

    def marker(self) -> tuple[Callable[[int], None], Callable[[], None]]:
        return self._streams.marker()

    def _launch_in_context(self, call: tuple[Any, ...]) -> None:
        def launch() -> tuple[Any]:
            with self.current():
                return (self.driver.CUresult(self.library.cuLaunchKernelEx(*call)),)

        self._memory.with_room("a launch needs more", launch)

    def _function(self, binary: Binary) -> ctypes.c_void_p:
        """Modules stay loaded: kernels share them, and there are only as many as distinct binaries."""
        key = binary.image, binary.symbol
        if key not in self._functions:
            driver, attributes = self.driver, self.driver.CUfunction_attribute
            with self.current():
                module = self._memory.with_room(_CODE_NEEDS, partial(self._load, binary.image))
                find = partial(driver.cuModuleGetFunction, module, binary.symbol.encode())
                function = self._memory.with_room(_CODE_NEEDS, find)
                static = checked(
                    driver.cuFuncGetAttribute(attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
                )
                dynamic = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(driver.cuFuncSetAttribute(function, dynamic, self.limits.block_shared_bytes - static))
            self._functions[key] = int(function)
        return ctypes.c_void_p(self._functions[key])

    def _load(self, image: bytes) -> tuple[Any, ...]:
        result = self.driver.cuModuleLoadData(image)
        if result[0].name.removeprefix("CUDA_ERROR_") in _TOO_NEW:
            major, minor = self.cuda_version
            raise DeviceError(
                f"the NVIDIA driver, for CUDA {major}.{minor}, is too old for this kernel's code "
                f"({result[0].name}); update the driver, or build the kernel again on this machine"
            )
        return result


def _owner_of(memory: Memory) -> object:
    return _owner_of(memory.owner) if isinstance(memory.owner, Memory) else memory.owner


def _layout(codes: list[str]) -> struct.Struct:
    """Each parameter in a cell of 8 bytes."""
    return struct.Struct("".join(f"{code}{8 - struct.calcsize(code)}x" for code in codes))
