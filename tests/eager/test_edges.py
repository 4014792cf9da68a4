"""Grouping a list of edges."""

from types import SimpleNamespace

import numpy as np
import pytest

from sdtvm.eager.edges import Edges, Grouper, layout_of, words_for
from sdtvm.runtime.cpu import Cpu


@pytest.mark.parametrize(
    ("rows", "cols", "count", "loops", "dtype"),
    [
        (0, 0, 0, 0, "i8"),
        (3, 1, 0, 1, "i8"),
        (31, 32, 700, 31, "i8"),
        (600, 40, 3000, 0, "i4"),
        (5, 1 << 18, 900, 5, "i8"),
    ],
)
@pytest.mark.parametrize("at_once", [0, 1 << 20], ids=["phase by phase", "one launch"])
def test_both_sides_are_sorted_stably(place, monkeypatch, at_once, rows, cols, count, loops, dtype):
    if place.is_emulated and cols > 1000:
        pytest.skip("too slow on the emulator")
    device, rng, held = place.gpu or Cpu(), np.random.default_rng(0), []
    source, target = (rng.integers(0, max(size, 1), count).astype(dtype) for size in (cols, rows))
    ends, verdict = device.upload(np.stack([source, target])), device.allocate(4)
    device.fill(verdict, 0)
    graph = device.allocate(4 * words_for(rows, cols, count + loops, 2))
    edges = Edges(ends.address, count, rows, cols, loops, loops > 0, False)

    def allocate(words):
        held.append(device.allocate(4 * words))
        return held[-1].address

    def zeros(words):
        address = allocate(words)
        device.fill(held[-1], 0)
        return address

    monkeypatch.setattr("sdtvm.eager.edges._AT_ONCE", at_once)

    Grouper(device, source.itemsize).run(
        0, edges, 2, graph.address, verdict.address, SimpleNamespace(words=allocate, counters=zeros)
    )
    device.synchronize()

    words, layout = device.download(graph, np.int32), layout_of(rows, cols, count + loops, device.is_gpu)
    assert words[0] == device.download(verdict, np.int32)[0] == 0
    assert not any(device.download(counters, np.int32).any() for counters in held[1:])
    kept = np.append(np.flatnonzero((source != target) | (loops == 0)), count + np.arange(loops))
    source, target = (np.append(own, np.arange(loops)) for own in (source, target))
    for side, (own, other, nodes) in enumerate([(target, source, rows), (source, target, cols)]):
        places, found = kept[own[kept].argsort(kind="stable")], words[side * layout.side :]
        np.testing.assert_array_equal(found[layout.places :][: len(kept)], places)
        np.testing.assert_array_equal(found[layout.columns :][: len(kept)], other[places])
        np.testing.assert_array_equal(
            found[layout.starts :][: nodes + 1], own[places].searchsorted(np.arange(nodes + 1))
        )
        assert layout.shares + 4 * (layout.blocks[side] + 1) <= layout.starts
