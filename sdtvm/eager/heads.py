"""The launch of a head-wise operator on one side of a list of edges, as `eager.edges` has grouped it."""

from __future__ import annotations

from array import array
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from sdtvm.compiler.in_place import head_wise_binary
from sdtvm.eager.edges import Layout
from sdtvm.machine.devices import target_of
from sdtvm.matrix.dtypes import numpy_dtype, working_dtype
from sdtvm.ops.head_wise import HeadOperator
from sdtvm.plan import Tiling
from sdtvm.programs.heads import HeadLayout
from sdtvm.runtime.device import Device
from sdtvm.strategy.quick import edge_plan
from sdtvm.task import Computation

_ENTRY_TRAFFIC = 40  # bytes that take a CPU as long, beside an entry's gathers


class HeadLaunch:
    """Threads and streams may share it. Its dense arrays must start at multiples of `LOAD_BYTES`."""

    def __init__(self, device: Device, operator: HeadOperator, dtype: str, columns: Tiling) -> None:
        target, footprint = target_of(device), operator.footprint
        plan = edge_plan(footprint, columns, numpy_dtype(dtype), target)
        binary = head_wise_binary(Computation(operator, None, dtype), plan, target)
        self._launch, self._threads = device.launcher(binary), None if device.is_gpu else device.threads
        self._taken = itemgetter(*(name.removeprefix("balanced_") for name, _ in binary.parameters))
        self._tile_heads = HeadLayout(plan.schedule, footprint).heads
        self._state_bytes = sum(footprint.state) * np.dtype(working_dtype(dtype)).itemsize
        self._gathered_bytes = sum(footprint.gathered) * numpy_dtype(dtype).itemsize

    def scratch(self, blocks: int, heads: int) -> tuple[int, int]:
        """The bytes of `carry`, and the words of `arrivals`, which must be 0 and which it leaves so."""
        return blocks * heads * self._state_bytes, blocks * -(-heads // self._tile_heads)

    def run(self, stream: int, graph: int, layout: Layout, side: int, heads: int, arguments: dict[str, Any]) -> None:
        """`arguments` are the operator's own by name, the scratch memory, and whether places are `mapped`."""
        blocks, first, traffic = layout.blocks[side], graph + 4 * side * layout.side, 0
        if not blocks or not heads:
            return
        arguments["verdict"], arguments["bounds"], arguments["blocks"] = graph, graph + 4 * layout.starts, blocks
        arguments["shares"], arguments["starts"] = first + 4 * layout.shares, first + 4 * layout.starts
        arguments["columns"], arguments["places"] = first + 4 * layout.columns, first + 4 * layout.places
        if threads := self._threads:
            cuts = array("i", [blocks * thread // threads for thread in range(threads + 1)])
            arguments |= {"threads": threads, "cuts": cuts.buffer_info()[0], "carry_rows": blocks}
            traffic = layout.side // 2 * (_ENTRY_TRAFFIC + heads * self._gathered_bytes)
        self._launch(blocks, -(-heads // self._tile_heads), stream, traffic, self._taken(arguments))


head_launch = lru_cache(maxsize=1024)(HeadLaunch)
