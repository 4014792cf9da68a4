"""The launch of a head-wise operator on one side of a list of edges, as `eager.edges` has grouped it."""

from __future__ import annotations

from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from sdtvm.compiler.in_place import head_wise_binary
from sdtvm.eager.edges import Scratch, layout_of
from sdtvm.eager.product import ENTRY_TRAFFIC, even_cuts
from sdtvm.machine.devices import target_of
from sdtvm.matrix.dtypes import numpy_dtype, working_dtype
from sdtvm.ops.head_wise import HeadOperator
from sdtvm.plan import Tiling
from sdtvm.programs.heads import HeadLayout
from sdtvm.runtime.device import Device
from sdtvm.strategy.quick import edge_plan
from sdtvm.task import Computation


class HeadLaunch:
    """Threads and streams may share it. Its dense arrays must start at multiples of `LOAD_BYTES`."""

    def __init__(self, device: Device, operator: HeadOperator, dtype: str, columns: Tiling) -> None:
        target, footprint = target_of(device), operator.footprint
        plan = edge_plan(footprint, columns, numpy_dtype(dtype), target)
        binary = head_wise_binary(Computation(operator, None, dtype), plan, target)
        self._launch, self._threads = device.launcher(binary), None if device.is_gpu else device.threads
        self._taken = itemgetter(*(name.removeprefix("balanced_") for name, _ in binary.parameters))
        self._tile_heads = HeadLayout(plan.schedule, footprint).heads
        self._state_words = sum(footprint.state) * np.dtype(working_dtype(dtype)).itemsize // 4
        self._gathered_bytes = sum(footprint.gathered) * numpy_dtype(dtype).itemsize

    def run(
        self,
        stream: int,
        graph: int,
        rows: int,
        cols: int,
        entries: int,
        side: int,
        heads: int,
        scratch: Scratch,
        arguments: dict[str, Any],
    ) -> None:
        """`arguments` are the operator's own, and `mapped`: whether it needs its entries' places."""
        layout, tiles = layout_of(rows, cols, entries, not self._threads), -(-heads // self._tile_heads)
        blocks, first, traffic = layout.blocks[side], graph + 4 * side * layout.side, 0
        if not blocks or not heads:
            return
        arguments["verdict"], arguments["bounds"] = graph, graph + 4 * layout.starts
        arguments["blocks"] = blocks
        arguments["shares"], arguments["starts"] = first + 4 * layout.shares, first + 4 * layout.starts
        arguments["columns"], arguments["places"] = first + 4 * layout.columns, first + 4 * layout.places
        arguments["carry"] = scratch.words(blocks * heads * self._state_words)
        if not (threads := self._threads):
            arguments["arrivals"] = scratch.counters(blocks * tiles)
        else:
            cuts = even_cuts(blocks, threads)
            arguments |= {"threads": threads, "cuts": cuts.buffer_info()[0], "carry_rows": blocks}
            traffic = (entries + rows) * (ENTRY_TRAFFIC + heads * self._gathered_bytes)
        self._launch(blocks, tiles, stream, traffic, self._taken(arguments))


head_launch = lru_cache(maxsize=1024)(HeadLaunch)
