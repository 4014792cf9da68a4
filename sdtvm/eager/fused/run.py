"""The host's part in one call of a fused function: its launches, and what must come between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sdtvm.analysis.sources import vectors_on
from sdtvm.eager.dense import address_of
from sdtvm.eager.fused.compiled import Compiled
from sdtvm.eager.fused.matrices import Operand
from sdtvm.eager.fused.vectors import Held, Vectors
from sdtvm.eager.status import StatusWord
from sdtvm.errors import InputError
from sdtvm.fusion.blocks import CpuBlocks, GpuBlocks
from sdtvm.fusion.graph import Node, Role
from sdtvm.runtime.binary import MAILBOXES
from sdtvm.runtime.device import Steps
from sdtvm.runtime.executor import Executor

_GPU_BLOCK_WORK, _CPU_BLOCK_WORK = 1024, 4096  # rows and entries. Less does not repay meeting the others
_TRAFFIC = 16  # bytes in a phase, for each row and entry
# The traffic after which a launch returns, so that Ctrl-C is heard, and what a phase takes at least.
_GPU_SLICE, _CPU_SLICE = (1 << 35, 1 << 22), (1 << 29, 1 << 12)
_ALIGNMENT = 256
_WORD = np.dtype(np.float64)


class Run:
    def __init__(self, compiled: Compiled, vectors: Vectors, length: int, operands: Sequence[Any]) -> None:
        self._compiled, self._graph, self._phases = compiled, compiled.graph, compiled.phases
        self._vectors, self._device, self._stream = vectors, vectors.device, vectors.stream
        self._length, self._operands = length, operands
        self._matrices = {place: own for place, own in enumerate(self._operands) if type(own) is Operand}
        self._arrays: dict[int, Held] = {}

    def results(self, is_borrowed: bool) -> Any:
        """Only a function without loops, on memory of the caller's library, returns before it has run."""
        device, compiled = self._device, self._compiled
        is_temporary = any(own.is_temporary for own in self._matrices.values())
        uses_setup = self._vectors.is_staged or compiled.has_diagonal or is_temporary
        must_wait = uses_setup or is_borrowed or bool(self._graph.loops)
        if must_wait and device.is_capturing(self._stream):
            raise InputError(
                "a CUDA graph cannot hold a call that waits, as one with a loop or a sparse "
                "matrix does; pass kernels, and repeat the step by replaying the graph"
            )
        if self._vectors.is_staged:  # which gives no stream that new values would be ordered with
            device.synchronize()
        self._prepare()
        if uses_setup:
            device.wait(device.setup_stream)
        if must_wait:
            self._run_and_wait()
        else:
            self._run(None)
        results = tuple(self._vectors.result(self._arrays[own]) for own in self._graph.returned)
        return results if compiled.returns_tuple else results[0]

    def _prepare(self) -> None:
        """Divide the work, and find every argument of the kernel. What Python never sees shares an array."""
        device, named = self._device, dict[str, Any]()
        work = self._length + sum(own.entries for own in self._matrices.values() if own.role is Role.CSR)
        blocks = min(work // _CPU_BLOCK_WORK + 1, CpuBlocks.most)
        if device.is_gpu:
            blocks = min(work // _GPU_BLOCK_WORK + 1, GpuBlocks.most, device.multiprocessors)
        budget, least = _GPU_SLICE if device.is_gpu else _CPU_SLICE
        self._turns = max(budget // (work * _TRAFFIC + least), len(self._phases))
        traffic = _TRAFFIC << work.bit_length() >> 1  # rounded down, so that few launches serve all sizes
        self._launch = self._compiled.launch(device, blocks, self._stream, traffic)

        sizes = {name: blocks * nbytes for name, nbytes in self._compiled.block_bytes.items()} | {"status": 4}
        for place, node, dtype, is_seen in self._compiled.arrays:
            if is_seen or node.op in ("argument", "diagonal"):
                self._arrays[place] = self._array(node, dtype)
                named[f"array_{place}"] = self._arrays[place].address
            else:
                sizes[f"array_{place}"] = self._length * dtype.itemsize
        for place, own in enumerate(self._operands):
            if place in self._matrices:
                named |= {f"{name}_{place}": address for name, address in own.addresses.items()}
                sizes |= {f"values_{place}": own.entries * own.dtype.itemsize} if own.unpack else {}
            elif type(own) is complex:
                named[f"real_{place}"], named[f"imag_{place}"] = own.real, own.imag
        self._scratch = self._vectors.empty(((sum(sizes.values()) + _ALIGNMENT * len(sizes)) // 8,), _WORD)
        address = self._scratch.address
        for name, nbytes in sizes.items():
            named[name], address = address, address + (nbytes // _ALIGNMENT + 1) * _ALIGNMENT
        self._named = named | {"length": self._length, "blocks": blocks}

    def _array(self, node: Node, dtype: np.dtype) -> Held:
        if node.op == "argument":
            return self._operands[node.argument]
        shape = (self._length,) if node.is_vector else ()
        if node.op != "diagonal":
            return self._vectors.empty(shape, dtype)
        A = self._matrices[node.argument]
        is_kernel = A.role is Role.KERNEL
        diagonal = A.kernel_diagonal() if is_kernel else A.source.diagonal(self._vectors.blank(shape, dtype))
        if isinstance(diagonal, np.ndarray):
            diagonal = np.ascontiguousarray(diagonal, dtype)
            diagonal = vectors_on(self._device, diagonal)[0] if self._device.is_gpu else diagonal
        elif not is_kernel:
            self._vectors.assign(held := self._vectors.empty(shape, dtype), diagonal)
            return held
        return Held(diagonal, address_of(diagonal))

    def _run_and_wait(self) -> None:
        """Even after an error or Ctrl-C, nothing is freed or used again while the device works on it."""
        status = StatusWord.take(self._device)  # in which the kernel tells which phase is due
        status.cell.value, self._named["status"] = 0, status.address
        try:
            self._run(status)
        finally:
            self._device.wait(self._stream)
            status.give_back()

    def _run(self, status: StatusWord | None) -> None:
        device, compiled, named = self._device, self._compiled, self._named
        self._unpack()
        device.clear(named[MAILBOXES], compiled.block_bytes[MAILBOXES] * named["blocks"], self._stream)
        self._arguments, due = (self._turns, *compiled.in_order(named)), 0
        while due < len(self._phases):
            if status and compiled.iteration_from[due]:
                self._iterate(compiled.iteration_from[due], status)
            else:
                for call in self._phases[due].calls:
                    self._call(call)
                self._launch(due, *self._arguments)
            if (following := compiled.stop_after[due]) is None:
                assert status
                device.wait(self._stream)
                following = status.cell.value
            due = following

    def _iterate(self, stops: list[int], status: StatusWord) -> None:
        """Replay the graph of one iteration until the loop has ended, with the next always queued."""
        steps: list[Any] = []
        for stop in stops:
            for call in self._phases[stop].calls:
                steps += self._product_steps(call, status)
            steps.append((self._launch, (stop, *self._arguments)))
        with self._device.graph(steps, self._stream) as replay:
            replay()
            while status.cell.value < (self._phases[stops[0]].after_loop or 0):
                status.mark(self._stream)
                replay()
                status.wait()

    def _product_steps(self, place: int, status: StatusWord) -> Steps:
        """The status word names their scratch memory, which no other call can then be using."""
        executor, arguments = self._product(place)
        prepared = executor.prepare("run", arguments, (1,), self._stream, status)
        return [(launch, [arguments[own] for own in passes]) for launch, passes in prepared.steps]

    def _product(self, place: int) -> tuple[Executor, list[float]]:
        node, array_of = self._graph.nodes[place], self._compiled.schedule.array_of
        addresses = (self._named[f"array_{array_of[own]}"] for own in (*node.operands, place))
        A = self._matrices[node.argument].source
        return A._executor, [*addresses, *(A._complex_scalars(1, 0, None) if A._is_complex else (1.0, 0.0))]

    def _call(self, place: int) -> None:
        node, role = self._graph.nodes[place], self._graph.role_of(place)
        if role is Role.KERNEL:
            executor, arguments = self._product(place)
            executor.run("run", arguments, (1,), self._stream)
            return
        array_of = self._compiled.schedule.array_of
        copies = [self._vectors.copy_of(self._arrays[array_of[own]]) for own in node.operands]
        if role is Role.CALLBACK:
            self._operands[node.argument](*copies)
        else:
            self._vectors.assign(self._arrays[place], self._matrices[node.argument].source.multiply(*copies))
        self._unpack()  # for Python may have given a kernel new values

    def _unpack(self) -> None:
        for place, own in self._matrices.items():
            if own.unpack:
                own.unpack(self._stream, self._named[f"values_{place}"])
