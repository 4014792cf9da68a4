"""What a kernel needs from the machine it runs on."""

from __future__ import annotations

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sdtvm.errors import InputError
from sdtvm.errors.shortage import on_host
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.program import ELEMENT_TRAFFIC

BoundLaunch = Callable[..., None]
"""It may have a DirectLaunch as its attribute `direct`."""

Steps = Sequence[tuple[BoundLaunch, Sequence[float]]]
"""Launches, each with its leading arguments."""

Launcher = Callable[[int, int, int, int, Sequence[float]], None]
"""It takes the blocks, the tiles, the stream, the traffic, and all of a binary's arguments."""

STATIC_SHARED_BYTES = 48 << 10
"""The shared memory that a block can have on every GPU."""
DYNAMIC_SHARED_BYTES = 99 << 10
"""What it can ask for on every GPU from sm_80 on."""


@dataclass(eq=False, slots=True, weakref_slot=True)  # a frozen one takes three times as long to make
class Memory:
    """A stretch of a device's memory, held for as long as this object lives."""

    address: int
    nbytes: int
    owner: object = None


class DirectLaunch(ctypes.Structure):
    """A bound launch, as compiled code makes it: the Direct of csrc/src/native_call.c."""

    _fields_ = (
        ("cells", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("codes", ctypes.c_char_p),
        *((name, ctypes.c_void_p) for name in ("run", "launch", "find_context", "find_capture")),
        *((name, ctypes.c_void_p) for name in ("job", "function", "context")),
        ("fail", ctypes.py_object),
    )


def address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


class Device(ABC):
    """A CPU or a GPU. Copies are finished when they return; launches are only queued."""

    name: str
    is_gpu: bool
    ordinal: int | None = None
    """The number of the GPU. None for a device that works in the host's memory."""
    threads = 1
    """The CPU threads among which a launch is divided."""
    multiprocessors = 1
    """A GPU's, each of which holds a block of any size."""
    arch = ""
    """A GPU's, such as "sm_90"."""
    setup_stream = 0
    """On which sdtvm copies, analyses and packs. It is ordered with none of the caller's."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Memory with unknown contents, aligned for any vector."""

    def allocate_for_setup(self, nbytes: int) -> Memory:
        """Memory for the set-up stream alone, so that neither taking nor freeing it waits."""
        return self.allocate(nbytes)

    def share(self, memory: Memory) -> Memory:
        """Make such memory, and what has been written to it, safe to use on any stream."""
        return memory

    def retire(self, memory: Memory) -> None:  # noqa: B027 (a CPU's work is never queued)
        """Keep another library's memory from it until sdtvm's work on every stream is done."""

    def allocate_for_host(self, nbytes: int) -> Memory:
        """Memory that kernels write and the host reads in place, at the same address."""
        return self.allocate(nbytes)

    @abstractmethod
    def free_bytes(self) -> int: ...

    def reclaim(self) -> None:  # noqa: B027 (no library caches the host's memory)
        """Make free what other libraries have cached."""

    @abstractmethod
    def fill(self, memory: Memory, byte: int) -> None: ...

    @abstractmethod
    def write(self, memory: Memory, array: NDArray) -> None:
        """Copy a contiguous array to the start of `memory`."""

    @abstractmethod
    def read_into(self, array: NDArray, memory: Memory) -> None:
        """Fill a contiguous array from the start of `memory`."""

    @abstractmethod
    def bind(
        self,
        binary: Binary,
        arguments: Mapping[str, float],
        grid: tuple[int, int],
        stream: int,
        shared_bytes: int = 0,
        traffic: float = math.inf,
    ) -> BoundLaunch:
        """A launch of `grid` (blocks, tiles). Its callers pass the leading parameters not in `arguments`.

        `traffic` is roughly the bytes that it moves, by which a CPU decides how many threads share it.
        """

    def launcher(self, binary: Binary) -> Launcher:
        """For launches that share nothing but the binary."""

        @lru_cache(maxsize=64)
        def bound(grid: tuple[int, int], stream: int, traffic_bits: int) -> BoundLaunch:
            return self.bind(binary, {}, grid, stream, binary.shared_bytes, 1 << traffic_bits >> 1)

        def launch(blocks: int, tiles: int, stream: int, traffic: int, arguments: Sequence[float]) -> None:
            bound((blocks, tiles) if self.is_gpu else (1, 1), stream, traffic.bit_length())(*arguments)

        return launch

    def graph(self, steps: Steps, stream: int) -> AbstractContextManager[Callable[[], None]]:
        """What queues all these launches at once, on the stream to which they are bound."""

        def replay() -> None:
            for launch, leading in steps:
                launch(*leading)

        return nullcontext(replay)

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        """Queue the writing of zeros."""
        self.fill(Memory(address, nbytes), 0)

    def marker(self) -> tuple[Callable[[int], None], Callable[[], None]]:
        """The first function marks a stream's place, and the second waits for the work up to that."""
        return lambda _: None, self.synchronize

    @abstractmethod
    def queue(self, stream: int, needs_key: bool = True) -> AbstractContextManager[Hashable]:
        """A key that two launches share only if they can never run at the same time.

        A launch on a stream that does not last must be made inside it, or its memory could be freed under it.
        Finding the key may take a microsecond, and only scratch memory needs it.
        """

    def is_lasting(self, stream: int) -> bool:
        """Whether the stream is never destroyed, so that a launch on it needs `queue` only for the key."""
        return True

    def stream_identity(self, stream: int) -> Hashable:
        """Equal only for one stream, whereas a handle may later name another."""
        return stream

    def hold(self, borrowed: object, stream: int) -> None:  # noqa: B027 (a CPU's work is never queued)
        """Keep it alive until the work that is queued on this stream is done."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queued work, on every stream."""

    def wait(self, stream: int) -> None:
        """Wait for the work queued on this stream."""
        self.synchronize()

    def order(self, stream: int, after: int) -> None:  # noqa: B027 (a CPU's work is never queued)
        """Make later work on the stream wait for what is queued on the other. The host does not wait."""

    def is_capturing(self, stream: int) -> bool:
        """Whether work on this stream goes into a CUDA graph."""
        return False

    def bind_elementwise(
        self, binary: Binary, arguments: Mapping[str, float], count: int, stream: int
    ) -> BoundLaunch:
        """A launch of a helper kernel over `count` elements."""
        if count == 0:
            return lambda *_: None
        grid = -(-count // binary.block[0]), 1
        return self.bind(binary, {**arguments, "count": count}, grid, stream, 0, count * ELEMENT_TRAFFIC)

    def upload(self, array: Any) -> Memory:
        """An array or a DeviceVector in this device's memory, for reading only: it may not be a copy."""
        if getattr(array, "device", None) is self:
            return self.share(array.memory)
        memory = self.allocate(array.nbytes)
        with on_host("copying an array to the device"):
            self.write(memory, np.ascontiguousarray(array))
        return memory

    def download(self, memory: Memory, dtype: DTypeLike) -> NDArray:
        try:
            array = np.empty(memory.nbytes // np.dtype(dtype).itemsize, dtype)
        except MemoryError:
            with on_host("copying an array from the device"):
                raise
        self.read_into(array, memory)
        return array


def split_parameters(binary: Binary, arguments: Mapping[str, float]) -> tuple[str, list[float]]:
    """The struct codes of the leading parameters that `arguments` leaves open, and the values of the rest."""
    names = [name for name, _ in binary.parameters]
    open_count = next((place for place, name in enumerate(names) if name in arguments), len(names))
    codes = "".join(code for _, code in binary.parameters[:open_count])
    if missing := [name for name in names[open_count:] if name not in arguments]:
        raise InputError(
            f"the code takes {missing[0]}, which its packed matrix lacks; build or export it again"
        )
    return codes, [arguments[name] for name in names[open_count:]]
