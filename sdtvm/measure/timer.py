"""Timing one call of a kernel, without the cost of launching it from Python."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sdtvm.runtime.device import Device
from sdtvm.runtime.gpu import Gpu, checked

Run = Callable[[int], None]
"""Queues one call on the stream that it is given."""

_GRAPH_CALLS = 20  # enough that the graph's own launch is a small and equal share
_SAMPLES = 9
_LAUNCH_SECONDS = 20e-6  # the most that a launch from the host adds to a call
_GPU_SECONDS, _CPU_SECONDS = 0.004, 0.05  # spent on a candidate; a CPU's timings are the noisier


def seconds_per_call(device: Device, run: Run, cutoff: float = math.inf) -> float:
    """A call that is seen to take longer than `cutoff` is not timed again."""
    if isinstance(device, Gpu):
        with device.current():
            return _time_on_gpu(device.driver, run, cutoff)
    return seconds_by_wall_clock(device, run, cutoff)


def seconds_by_wall_clock(device: Device, run: Run, cutoff: float = math.inf) -> float:
    """For a call that has finished when it returns."""
    budget, once = _GPU_SECONDS if device.is_gpu else _CPU_SECONDS, _wall_clock(run, 1)
    calls = max(1, min(1000, int(budget / 10 / once)))
    return _median(lambda: _wall_clock(run, calls), budget / (calls * once), cutoff)


def _median(sample: Callable[[], float], affordable: float, cutoff: float) -> float:
    if (first := _confirmed(sample, cutoff)) > cutoff:
        return first
    return statistics.median([first, *(sample() for _ in range(min(_SAMPLES, int(affordable)) - 1))])


def _confirmed(sample: Callable[[], float], cutoff: float) -> float:
    """A sample. One past the cutoff is taken again, in case it was disturbed."""
    first = sample()
    return first if first <= cutoff else min(first, sample())


def _wall_clock(run: Run, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run(0)
    return max(time.perf_counter() - start, 1e-9) / calls


def _time_on_gpu(driver: Any, run: Run, cutoff: float) -> float:
    """Replay the call from a CUDA graph. A launch from the host takes longer than most of these kernels."""
    with ExitStack() as stack:
        stream = checked(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        stack.callback(driver.cuStreamDestroy, stream)
        start, end = (checked(driver.cuEventCreate(0)) for _ in range(2))
        for event in (start, end):
            stack.callback(driver.cuEventDestroy, event)

        def elapsed(enqueue: Callable[[], None]) -> float:
            enqueue()  # keeps the GPU busy, and its caches warm, while the timed work is queued
            checked(driver.cuEventRecord(start, stream))
            enqueue()
            checked(driver.cuEventRecord(end, stream))
            checked(driver.cuEventSynchronize(end))
            return max(checked(driver.cuEventElapsedTime(start, end)) / 1000, 1e-9)

        once = _confirmed(lambda: elapsed(lambda: run(int(stream))), cutoff + _LAUNCH_SECONDS)
        if once > cutoff + _LAUNCH_SECONDS:
            return once
        calls = max(1, min(_GRAPH_CALLS, int(_GPU_SECONDS / 6 / once)))
        graph = stack.enter_context(_captured(driver, stream, run, calls))
        replay = lambda: elapsed(lambda: checked(driver.cuGraphLaunch(graph, stream))) / calls  # noqa: E731
        return _median(replay, _GPU_SECONDS / (2 * calls * once), cutoff)


@contextmanager
def _captured(driver: Any, stream: Any, run: Run, calls: int) -> Iterator[Any]:
    checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        for _ in range(calls):
            run(int(stream))
    finally:
        graph = checked(driver.cuStreamEndCapture(stream))
    replayable = checked(driver.cuGraphInstantiate(graph, 0))
    try:
        yield replayable
    finally:
        driver.cuGraphExecDestroy(replayable)
        driver.cuGraphDestroy(graph)
