"""Loading a GPU's binaries, and launching them."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

from sdtvm.errors import DeviceError
from sdtvm.runtime.binary import Binary, grid_extents
from sdtvm.runtime.device import BoundLaunch, DirectLaunch, Launcher, Steps, address_of, split_parameters
from sdtvm.runtime.driver import checked
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.gpu_memory import GpuMemory
from sdtvm.runtime.graphs import COOPERATIVE, KernelNode, chained

if TYPE_CHECKING:
    from sdtvm.runtime.gpu import Gpu

_CODE_NEEDS = "a kernel's code needs more"
_TOO_NEW = ("INVALID_IMAGE", "NO_BINARY_FOR_GPU", "UNSUPPORTED_PTX_VERSION")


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


class Launches:
    def __init__(self, gpu: Gpu, memory: GpuMemory) -> None:
        self._gpu, self._memory = gpu, memory
        self._functions: dict[tuple[bytes, str], int] = {}

    def bind(
        self,
        binary: Binary,
        arguments: Mapping[str, float],
        grid: tuple[int, int],
        stream: int,
        shared_bytes: int,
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
            self._gpu.library.cuLaunchKernelEx,
            fork_safe(threading.Lock()),
        )

        own, current, find_current = self._gpu.context, ctypes.c_void_p(), self._gpu.library.cuCtxGetCurrent
        where = ctypes.byref(current)

        def launch(*leading: float) -> None:
            with lock:
                pack(cells, 0, *leading)
                if find_current(where) or current.value != own or launch_kernel(*call):
                    self._launch_in_context(call)

        direct = DirectLaunch(ctypes.addressof(cells), len(codes), open_codes.encode(), context=own)
        direct.job, direct.function = ctypes.addressof(config), call[1]
        direct.launch, direct.find_context = address_of(launch_kernel), address_of(find_current)
        direct.find_capture = address_of(self._gpu.library.cuStreamIsCapturing)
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
        own, current, find_current = self._gpu.context, ctypes.c_void_p(), self._gpu.library.cuCtxGetCurrent
        where, launch_kernel = ctypes.byref(current), self._gpu.library.cuLaunchKernelEx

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
        return chained(self._gpu, nodes, stream)

    def _launch_in_context(self, call: tuple[Any, ...]) -> None:
        def launch() -> tuple[Any]:
            with self._gpu.current():
                return (self._gpu.driver.CUresult(self._gpu.library.cuLaunchKernelEx(*call)),)

        self._memory.with_room("a launch needs more", launch)

    def _function(self, binary: Binary) -> ctypes.c_void_p:
        """Modules stay loaded: kernels share them, and there are only as many as distinct binaries."""
        key = binary.image, binary.symbol
        if key not in self._functions:
            driver, attributes = self._gpu.driver, self._gpu.driver.CUfunction_attribute
            with self._gpu.current():
                module = self._memory.with_room(_CODE_NEEDS, partial(self._load, binary.image))
                find = partial(driver.cuModuleGetFunction, module, binary.symbol.encode())
                function = self._memory.with_room(_CODE_NEEDS, find)
                static = checked(
                    driver.cuFuncGetAttribute(attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
                )
                dynamic = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(
                    driver.cuFuncSetAttribute(function, dynamic, self._gpu.limits.block_shared_bytes - static)
                )
            self._functions[key] = int(function)
        return ctypes.c_void_p(self._functions[key])

    def _load(self, image: bytes) -> tuple[Any, ...]:
        result = self._gpu.driver.cuModuleLoadData(image)
        if result[0].name.removeprefix("CUDA_ERROR_") in _TOO_NEW:
            major, minor = self._gpu.cuda_version
            raise DeviceError(
                f"the NVIDIA driver, for CUDA {major}.{minor}, is too old for this kernel's code "
                f"({result[0].name}); update the driver, or build the kernel again on this machine"
            )
        return result


def _layout(codes: list[str]) -> struct.Struct:
    """Each parameter in a cell of 8 bytes."""
    return struct.Struct("".join(f"{code}{8 - struct.calcsize(code)}x" for code in codes))
