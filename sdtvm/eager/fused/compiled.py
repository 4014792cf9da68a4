"""A fused function for arguments of certain kinds: its binary, and what every call would work out alike."""

from __future__ import annotations

from functools import lru_cache
from operator import itemgetter

import numpy as np

from sdtvm.compiler.binaries import keyed_binary
from sdtvm.fusion.graph import Graph, Role
from sdtvm.fusion.schedule import Schedule
from sdtvm.fusion.workspace import Workspace
from sdtvm.machine.target import Target
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import BoundLaunch, Device

_KEPT_LAUNCHES = 32  # of sizes and streams


class Compiled:
    def __init__(self, graph: Graph, returns_tuple: bool, target: Target) -> None:
        self.graph, self.returns_tuple, self.schedule = graph, returns_tuple, Schedule(graph)
        self.phases, workspace = self.schedule.phases, Workspace(self.schedule).arrays
        self.block_bytes = {
            name: size * np.dtype(dtype).itemsize for name, (dtype, size) in workspace.items()
        }
        self._binary = keyed_binary("fused", [repr(graph)], target, lambda: self._compile(target))
        self.in_order = itemgetter(*(name for name, _ in self._binary.parameters[2:]))
        """What picks the kernel's arguments by name, but for the first phase and the turns."""
        self.launch = lru_cache(_KEPT_LAUNCHES)(self._bind)

        seen = set(graph.returned)
        for call in (own for phase in self.phases for own in phase.calls):
            if graph.role_of(call) is not Role.KERNEL:
                seen.update(
                    self.schedule.array_of.get(own, -1) for own in (call, *graph.nodes[call].operands)
                )
        self.arrays = [
            (own, graph.nodes[own], graph.dtype_of(own), own in seen) for own in self.schedule.arrays
        ]
        """Each one's owner, that node, its dtype, and whether Python sees it."""
        self.has_diagonal = any(node.op == "diagonal" for _, node, _, _ in self.arrays)
        self.stop_after = list(map(self._stop_after, range(len(self.phases))))
        """For each phase, that at which a launch from it stops. None if a loop decides that."""
        self.iteration_from = list(map(self._iteration_from, range(len(self.phases))))
        """From each call in a loop that calls only kernels, the phases that begin an iteration's launches."""

    def _compile(self, target: Target) -> Binary:
        from sdtvm.codegen.backend import compile_function
        from sdtvm.fusion.kernel import FusedKernel

        return compile_function(FusedKernel(self.schedule, target.is_gpu).prim_func(), "sdtvm_fused", target)

    def _bind(self, device: Device, blocks: int, stream: int, traffic: int) -> BoundLaunch:
        return device.bind(self._binary, {}, (blocks, 1), stream, 0, traffic)

    def _stop_after(self, phase: int) -> int | None:
        while self.phases[phase].after_loop is None:
            if (phase := phase + 1) == len(self.phases) or self.phases[phase].calls:
                return phase
        return None

    def _iteration_from(self, first: int) -> list[int]:
        after_loop = self.phases[first].after_loop
        stops = [
            own for own, phase in enumerate(self.phases) if phase.calls and phase.after_loop == after_loop
        ]
        roles = {self.graph.role_of(call) for own in stops for call in self.phases[own].calls}
        is_replayed = after_loop and first in stops and roles == {Role.KERNEL}
        return sorted(stops, key=lambda own: own < first) if is_replayed else []
