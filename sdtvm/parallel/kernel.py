"""Kernels of independent steps: written in TensorIR, compiled on first use, and run where their vectors lie.

    @kernel
    def _double(step: Step, numbers: Array, doubled: Array) -> None:
        doubled[step.index] = 2 * numbers[step.index]

    _double(len(numbers), numbers, doubled := empty(numbers, len(numbers)))

The first argument is the number of steps. A vector reaches the body as an Array, an integer as an int32
unless it is `Wide`, and a float as a float64. None and keyword arguments are constants of the code, so each
value of those costs a compilation. Arrays that a kernel writes must overlap no other argument.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from sdtvm.imports.lazy_tvm import tvm
from sdtvm.machine.devices import target_of
from sdtvm.machine.target import Target
from sdtvm.machine.toolchain import toolchain
from sdtvm.parallel.step import THREADS, Specialised
from sdtvm.plan import WARP
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.cpu import Cpu
from sdtvm.runtime.device import BoundLaunch, Device
from sdtvm.runtime.program import ELEMENT_TRAFFIC
from sdtvm.runtime.vector import DeviceVector
from sdtvm.storage.cache import Folder
from sdtvm.storage.derived import derived

_MOST_BLOCKS = 1 << 11  # which fill any GPU; each of their threads then takes several steps
_WARP_TRAFFIC = 1 << 16  # bytes, for a step that a whole warp would take

_host = cache(Cpu)


class Wide(int):
    """An argument that has 64 bits."""


_NUMBERS = {Wide: "int64", float: "float64", type(None): None} | dict.fromkeys(
    (int, bool, np.int32, np.int64), "int32"
)


class Kernel:
    def __init__(self, body: Callable[..., None], in_warps: bool, tallies: tuple[str, ...]) -> None:
        self.name = f"{body.__module__}:{body.__qualname__}"
        self._body, self._in_warps = body, in_warps
        parameters = list(inspect.signature(body).parameters.values())[1:]
        self._names = [own.name for own in parameters if own.kind == own.POSITIONAL_OR_KEYWORD]
        self._tallies = [self._names.index(name) for name in tallies]
        self._binaries: dict[Hashable, Binary] = {}
        self._launches: dict[Hashable, BoundLaunch] = {}

    def __call__(self, count: int, *arguments: Any, **constants: Hashable) -> None:
        if count <= 0:
            return
        gpu, kinds, numbers, host_arrays = None, [], [], 0
        for own in arguments:
            if (kind := type(own)) is DeviceVector:
                gpu = own.device
                kinds.append(own.dtype)
                numbers.append(own.memory.address)
            elif kind in _NUMBERS:
                kinds.append(_NUMBERS[kind])
                if own is not None:
                    numbers.append(own)
            else:
                host_arrays += 1
                numbers.append(_host_address(own))
                kinds.append(own.dtype)
        if gpu and host_arrays:
            raise TypeError("a kernel has vectors on the host and on a GPU; move the first by `beside`")
        device, size = gpu or _host(), int(count - 1).bit_length()
        for place in self._tallies:
            kinds[place] = kinds[place], len(arguments[place])
        if (launch := self._launches.get(key := (device, size, *kinds, *constants.items()))) is None:
            launch = self._launches[key] = self._bind(device, 1 << size, kinds, constants)
        launch(*numbers, count)

    def on(self, device: Device, kinds: list[Any], most_blocks: int = _MOST_BLOCKS) -> Callable[..., None]:
        """For a caller's stream. It takes that, the steps, the elements of each, and arguments as numbers."""
        launch = device.launcher(self.binary(target_of(device), kinds, {}))
        lanes = WARP if self._in_warps else 1

        def run(stream: int, count: int, elements: int, *numbers: float) -> None:
            blocks = min(-(-count * lanes // THREADS), most_blocks)
            launch(blocks, 1, stream, count * elements * ELEMENT_TRAFFIC, (*numbers, count, blocks))

        return run

    def _bind(
        self, device: Device, most: int, kinds: list[Any], constants: dict[str, Hashable]
    ) -> BoundLaunch:
        """A launch for up to so many steps."""
        binary = self.binary(target_of(device), kinds, constants)
        blocks = min(-(-most * (WARP if self._in_warps else 1) // THREADS), _MOST_BLOCKS)
        traffic = most * (_WARP_TRAFFIC if self._in_warps else ELEMENT_TRAFFIC)
        return device.bind(binary, {"block_count": blocks}, (blocks, 1), device.setup_stream, 0, traffic)

    def binary(self, target: Target, kinds: list[Any], constants: dict[str, Hashable]) -> Binary:
        """For arguments of these kinds, as `Specialised` describes them."""
        if (key := repr((target, kinds, constants))) not in self._binaries:
            extras = [f"extra_{place}" for place in range(len(kinds) - len(self._names))]  # for a `*rest`
            named = dict(zip(self._names + extras, kinds, strict=True))
            code = Specialised(self._body, self._in_warps, named, constants)
            self._binaries[key] = _binary(self.name, code, target)
        return self._binaries[key]


def kernel(
    body: Callable[..., None] | None = None, *, in_warps: bool = False, tallies: tuple[str, ...] = ()
) -> Any:
    """The decorator.

    With `in_warps`, a step is a long one, and on a GPU all 32 lanes of a warp take it together.
    `tallies` names small int32 vectors that steps only `add` to, or flag by `maximum`, and never read.
    A GPU's block then has a copy of its own, which is added to the vector at the end.
    """
    if body is None:
        return lambda body: Kernel(body, in_warps, tallies)
    return Kernel(body, in_warps, tallies)


def _host_address(array: Any) -> int:
    if not (isinstance(array, np.ndarray) and array.flags.c_contiguous and array.dtype.isnative):
        raise TypeError("a kernel takes only numbers, and contiguous arrays in this machine's byte order")
    return array.ctypes.data


def _binary(name: str, code: Specialised, target: Target) -> Binary:
    symbol = f"sdtvm_{code.body.__name__.strip('_')}"

    def compile_it() -> bytes:
        from sdtvm.codegen.backend import compile_function

        with tvm.transform.PassContext():  # the caller's is no part of the key
            return compile_function(code.prim_func(target.is_gpu), symbol, target).to_bytes()

    # The fingerprint stands only for sdtvm's own code.
    where = name if name.startswith("sdtvm.") else None
    key = ["step", where, repr((code.kinds, code.constants)), toolchain(target)]
    return Binary.from_bytes(derived(key, compile_it, Folder.KEYED))
