"""Whether a list of edges is still the one that was grouped. The device decides, and nobody waits for it."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from sdtvm.eager.edges import CHANGED, Edges, layout_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, otherwise, when
from sdtvm.parallel import Step, kernel
from sdtvm.runtime.device import Device


class Rechecker:
    """For indices of one dtype. It needs no copy of them, since the first side holds every edge."""

    def __init__(self, device: Device, index_bytes: int) -> None:
        arrays, ends = [np.dtype(np.int32)] * 2, np.dtype(f"i{index_bytes}")
        self._is_gpu = device.is_gpu
        self._launch = _recheck.on(device, [*arrays, "int32", "int32", ends, *["int32"] * 6])

    def run(self, stream: int, edges: Edges, graph: int, host_verdict: int) -> None:
        """A difference sets both verdicts."""
        if edges.count:
            entries = edges.count + edges.loops
            layout = layout_of(edges.rows, edges.cols, entries, self._is_gpu)
            self._launch(stream, entries, 1, graph, host_verdict, layout.starts, layout.columns, *edges)


rechecker = cache(Rechecker)


@kernel
def _recheck(step: Step, graph: Array, host_verdict: Array, starts: Int, columns: Int, *numbers: Any) -> None:
    """A step takes one position of the first side, and looks up the edge that was put there."""
    edges, position, is_same = Edges(*numbers), step.index, Variable("is_same", 0)
    bounds, sources = graph.from_(starts), graph.from_(columns)
    place = let("place", sources[edges.count + edges.loops + position])
    with when(tirx.all(place < edges.count, graph[0] == 0)):
        source, target = (let("end", edges.end(place, which)) for which in (0, 1))
        with when(tirx.all(source == sources[position], target >= 0, target < edges.rows)):
            row = let("row", target.astype("int32"))
            with when(position < bounds[edges.rows]):
                is_same.value = tirx.all(bounds[row] <= position, position < bounds[row + 1]).astype("int32")
            with otherwise():  # a self-loop that was dropped
                is_same.value = (source == target).astype("int32")
        with when(is_same.value == 0):
            graph[0], host_verdict[0] = CHANGED, CHANGED
