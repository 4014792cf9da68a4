"""How the benchmark times a call. Every implementation goes through the same functions."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from sdtvm.measure.timer import GRAPH_CALLS, event_clock, times_within, wall_clock
from sdtvm.runtime.gpu import open_gpu

Run = Callable[[], object]

_SAMPLES = 7
_LOOP_US, _MOST_LOOP_CALLS = 5000, 200
_LONG_CALL_US = 500  # from here on a graph holds fewer calls: its own launch no longer shows
_LEAST_US = 0.1  # of a difference of two times, which noise could take to zero


def graph_us(run: Run, poison: Run | None = None) -> float:
    """Device time of one call with a warm L2: the median over replays of a CUDA graph of 20 calls.

    `poison` spoils the output after the capture, so that what it holds in the end is the timed graph's work.
    """
    once = _replay_us(run, calls=1, samples=1)
    return _replay_us(run, *_calls_and_samples(once), poison)


def interleaved_us(run: Run, device_us: float) -> float:
    """As `graph_us`, which gave `device_us`, with a small kernel between calls, less the time of that.

    Successive calls of some algorithms overlap, as they cannot where a program does other work in between.
    """
    small_kernel = _small_kernel()

    def both() -> None:
        small_kernel()
        run()

    return max(_replay_us(both, *_calls_and_samples(device_us)) - _small_kernel_us(), _LEAST_US)


def call_us(run: Run, calls: int, on_gpu: bool = True) -> float:
    """Wall time of an ordinary Python call in a loop, the wait for the last one included."""
    wait = import_module("torch").cuda.synchronize if on_gpu else lambda: None
    wait()
    return min(wall_clock(run, calls, 2, wait)) * 1e6


def brief_call_us(run: Run, device_us: float) -> float:
    """`call_us` with only as many calls as fill a few milliseconds."""
    return call_us(run, calls=int(min(_MOST_LOOP_CALLS, 1 + _LOOP_US / device_us)))


def whole_us(run: Run, seconds: float = 0.05) -> float:
    """Wall time of one call on an idle GPU, until its work is done: the median, less the first fifth."""
    wait = import_module("torch").cuda.synchronize

    def run_and_wait() -> None:
        run()
        wait()

    wait()
    return cpu_us(run_and_wait, seconds=seconds)


def cpu_us(run: Run, seconds: float = 0.2) -> float:
    """Wall time of one call on the CPU: the median over `seconds` of calls, less the first fifth."""
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 5 or time.perf_counter() < deadline:
        samples += wall_clock(run, 1, 1)
    return statistics.median(samples[len(samples) // 5 :]) * 1e6


def _calls_and_samples(device_us: float) -> tuple[int, int]:
    calls = times_within(GRAPH_CALLS * _LONG_CALL_US / 4, device_us, GRAPH_CALLS)
    return calls, _SAMPLES if device_us < _LONG_CALL_US else 3


def _replay_us(run: Run, calls: int, samples: int, poison: Run | None = None) -> float:
    """torch captures the graph, since baselines allocate through torch and use its stream."""
    import torch

    torch.cuda.synchronize()
    graph, stream = torch.cuda.CUDAGraph(), _side_stream()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            for _ in range(calls):
                run()
        finally:
            graph.capture_end()
        if poison:
            torch.cuda.synchronize()  # Work that escaped the capture must not write after it.
            poison()
        gpu = open_gpu(stream.device.index)
        return statistics.median(event_clock(gpu, stream.cuda_stream, graph.replay, calls, samples)) * 1e6


@cache
def _side_stream() -> Any:
    import torch

    return torch.cuda.Stream()


@cache
def _small_kernel() -> Run:
    import torch

    return torch.ones(1, device="cuda").neg_().neg_  # The first call loads it.


@cache
def _small_kernel_us() -> float:
    return _replay_us(_small_kernel(), GRAPH_CALLS, samples=25)
