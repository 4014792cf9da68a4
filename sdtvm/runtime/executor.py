"""Running a Program on a device. Operands are bare addresses here, and no operator is known."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sdtvm.errors import InputError
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import BoundLaunch, Device, Memory
from sdtvm.runtime.expression import evaluate, names_in
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.program import (
    Buffer,
    Constant,
    Count,
    Cuts,
    Deferred,
    Entry,
    Launch,
    Mutable,
    Program,
    Scratch,
)
from sdtvm.runtime.scratch import QueueMemory
from sdtvm.runtime.signature import MAX_SIZE
from sdtvm.runtime.vector import DeviceVector

_MAX_PREPARED = 256  # calls kept; bounds the memory of a caller whose sizes or streams never repeat
_NO_LOCK = nullcontext()


@dataclass(frozen=True)
class Prepared:
    """An entry point with all but the call's arguments settled."""

    steps: Sequence[tuple[BoundLaunch, Sequence[int]]]
    """Each launch, and the places of the arguments that it takes."""
    lock: threading.Lock | None
    """Keeps another thread's launches on this queue from coming between these, and sharing their memory."""
    finish: Callable[[], int] | None

    def __call__(self, *arguments: Any) -> int | None:
        with self.lock or _NO_LOCK:
            for launch, passes in self.steps:
                launch(*map(arguments.__getitem__, passes))
            return self.finish() if self.finish else None


class Binaries(Protocol):
    def __getitem__(self, name: str, /) -> Binary: ...


class Executor:
    """Holds a program's buffers on a device. Threads and streams may share it."""

    def __init__(
        self, device: Device, program: Program, binaries: Binaries, twin: Executor | None = None
    ) -> None:
        """It uses the memory of a `twin`, whose program must have the same buffers, values included."""
        self.device, self.binaries = device, binaries
        self.memory: dict[str, Memory] = twin.memory if twin else self._placed(program)
        """Of the buffers that all queues share."""
        self.program = _with_constants(program, lambda _: np.empty(0, np.uint8))
        """Without its arrays, of which a GPU's kernel keeps no copy on the host."""
        self._uses_queue = {name: self._names_queue_memory(entry) for name, entry in program.entries.items()}
        self._queues: dict[Hashable, QueueMemory] = {}
        self._prepared: dict[Hashable, Prepared] = {}
        self._lock = fork_safe(threading.RLock())

    @property
    def nbytes(self) -> int:
        """Of the buffers that all queues share, but for the workspace."""
        return self._held_bytes(is_workspace=False)

    def workspace_bytes(self) -> int:
        """What calls on one queue need beside that, in a program without sizes."""
        value_of = {"threads": self.device.threads}.__getitem__
        scratch = (buffer for buffer in self.program.buffers.values() if isinstance(buffer, Scratch))
        return self._held_bytes(is_workspace=True) + sum(evaluate(own.nbytes, value_of) for own in scratch)

    def run(self, name: str, arguments: Sequence[Any], sizes: tuple[int, ...] = (), stream: int = 0) -> Any:
        """Queue an entry point on contiguous arrays. One that returns a count waits for it."""
        if not (stream or self._uses_queue[name]):
            return self.prepare(name, arguments, sizes, 0, None)(*arguments)
        with self.device.queue(stream, self._uses_queue[name]) as queue:
            return self.prepare(name, arguments, sizes, stream, queue)(*arguments)

    def prepare(
        self, name: str, arguments: Sequence[Any], sizes: tuple[int, ...], stream: int, queue: Hashable
    ) -> Prepared:
        """It serves any arguments that are aligned as these are."""
        entry, addresses = self.program.entries[name], 0
        for place in entry.aligned:
            addresses |= arguments[place]
        key = name, sizes, not addresses % entry.alignment, stream, queue if self._uses_queue[name] else None
        if (prepared := self._prepared.get(key)) is None:
            with self._lock:
                if len(self._prepared) >= _MAX_PREPARED:
                    self._prepared.clear()
                prepared = self._prepared[key] = self._bind_entry(*key)
        return prepared

    def uses_queue(self, name: str) -> bool:
        """Whether the entry point has memory of its own on each queue."""
        return self._uses_queue[name]

    def write(self, buffer: str, values: NDArray) -> None:
        """Fill all of a Mutable. Values from a file might be too many for it."""
        if values.nbytes != (nbytes := self.memory[buffer].nbytes):
            raise ValueError(f"{values.nbytes:,} bytes of values are given for {nbytes:,}")
        self.device.write(self.memory[buffer], values)

    def vector(self, buffer: str, dtype: DTypeLike) -> DeviceVector:
        """A view of a GPU's buffer, for the set-up stream."""
        return DeviceVector(self.device, self._memory_of(buffer), np.dtype(dtype))

    def read(self, buffer: str, dtype: DTypeLike = np.uint8) -> NDArray:
        self.device.synchronize()
        return self.device.download(self._memory_of(buffer), dtype)

    def read_program(self) -> Program:
        """With its arrays, as bytes."""
        copies: dict[Memory, NDArray] = {}

        def read_once(name: str) -> NDArray:
            if self.memory[name] not in copies:
                copies[self.memory[name]] = self.read(name)
            return copies[self.memory[name]]

        program = _with_constants(self.program, read_once)
        deferred = {name: own for name, own in program.buffers.items() if isinstance(own, Deferred)}
        made = {
            name: Constant(read_once(name) if name in self.memory else np.asarray(own.make()).view(np.uint8))
            for name, own in deferred.items()
        }
        return replace(program, buffers={**program.buffers, **made})

    def _memory_of(self, name: str) -> Memory:
        with self._lock:
            if name not in self.memory and isinstance(buffer := self.program.buffers[name], Deferred):
                self.memory.setdefault(name, self.device.upload(buffer.make()))  # a twin may be quicker
            return self.memory[name]

    def _placed(self, program: Program) -> dict[str, Memory]:
        uploads: dict[int, Memory] = {}
        placed = {name: self._place(buffer, uploads) for name, buffer in program.buffers.items()}
        return {name: memory for name, memory in placed.items() if memory is not None}

    def _place(self, buffer: Buffer, uploads: dict[int, Memory]) -> Memory | None:
        match buffer:
            case Constant(array):
                if id(array) not in uploads:
                    uploads[id(array)] = self.device.upload(array)
                return uploads[id(array)]
            case Cuts(work):
                return self.device.upload(equal_work_cuts(work, self.device.threads))
            case Mutable(nbytes, spare_bytes):
                whole = self.device.allocate(nbytes + spare_bytes)
                if not spare_bytes:
                    return whole
                self.device.fill(whole, 0)
                return Memory(whole.address, nbytes, whole)
        return None

    def _held_bytes(self, is_workspace: bool) -> int:
        kinds = {memory: self.program.buffers[name] for name, memory in list(self.memory.items())}
        return sum(
            memory.nbytes
            for memory, buffer in kinds.items()
            if is_workspace == (isinstance(buffer, Constant) and buffer.is_workspace)
        )

    def _names_queue_memory(self, entry: Entry) -> bool:
        arguments = (argument for launch in entry.launches for argument in launch.arguments.values())
        named = (self.program.buffers.get(name) for argument in arguments for name in names_in(argument))
        return any(isinstance(buffer, Scratch | Count) for buffer in named)

    def _bind_entry(
        self, name: str, sizes: tuple[int, ...], is_aligned: bool, stream: int, queue: Hashable
    ) -> Prepared:
        entry = self.program.entries[name]
        if (size := max(sizes, default=0)) > MAX_SIZE:
            raise InputError(f"{size:,} columns are too many for one call; pass X in slices of {MAX_SIZE:,}")
        if queue not in self._queues:
            self._queues[queue] = QueueMemory(self.device)
        own = self._queues[queue]
        variables = dict(zip(entry.signature.sizes, sizes, strict=True))
        variables |= {"threads": self.device.threads, "is_aligned": is_aligned}
        bound = [(self._bind(launch, variables, own, stream), launch.passes) for launch in entry.launches]
        steps = [(launch, passes) for launch, passes in bound if launch]
        finish = (
            partial(_read_count, self.device, stream, own.count(entry.returns)) if entry.returns else None
        )
        return Prepared(steps, own.lock if len(steps) > 1 or finish else None, finish)

    def _bind(
        self, launch: Launch, variables: dict[str, int], own: QueueMemory, stream: int
    ) -> BoundLaunch | None:
        if not evaluate(launch.when, partial(self._value_of, variables, own)):
            return None
        binary = self.binaries[launch.binary]
        value_of = partial(self._value_of, variables | {"block_threads": binary.block[0]}, own)
        blocks, tiles = (evaluate(extent, value_of) for extent in launch.grid)
        if not (blocks and tiles):
            return None
        given = {**self.program.arguments, **launch.arguments}
        named = (name for name, _ in binary.parameters[len(launch.passes) :])
        arguments = {name: evaluate(given.get(name, name), value_of) for name in named}
        shared_bytes = max(binary.shared_bytes, evaluate(launch.shared_bytes, value_of))
        traffic = evaluate(launch.traffic, value_of)
        return self.device.bind(binary, arguments, (blocks, tiles), stream, shared_bytes, traffic)

    def _value_of(self, variables: dict[str, int], own: QueueMemory, name: str) -> int:
        if name in variables:
            return variables[name]
        match self.program.buffers.get(name):
            case None:
                raise InputError(
                    f"the code takes {name}, which its packed matrix lacks; build or export it again"
                )
            case Scratch(nbytes):
                return own.address(name, evaluate(nbytes, partial(self._value_of, variables, own)))
            case Count():
                return own.count(name).address
        return self._memory_of(name).address


def _read_count(device: Device, stream: int, count: Memory) -> int:
    device.wait(stream)
    return ctypes.c_int64.from_address(count.address).value


def _with_constants(program: Program, array_of: Callable[[str], NDArray]) -> Program:
    buffers = {
        name: replace(buffer, array=array_of(name)) if isinstance(buffer, Constant) else buffer
        for name, buffer in program.buffers.items()
    }
    return replace(program, buffers=buffers)


def equal_work_cuts(work: NDArray[np.integer], threads: int) -> NDArray[np.int32]:
    """A block goes to the thread in whose share its middle falls."""
    done = np.cumsum(work, dtype=np.int64)
    total = int(done[-1]) if len(done) else 0
    inner = np.searchsorted(done - work / 2, np.arange(1, threads) * (total / threads))
    return np.array([0, *inner, len(work)], np.int32)
