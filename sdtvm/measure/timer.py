"""Timing one call: the clocks, and the sampling that tuning and the benchmark share."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice, repeat
from typing import Any

from sdtvm.runtime.device import Device
from sdtvm.runtime.gpu import Gpu, checked

Run = Callable[[int], None]
"""Queues one call on the stream that it is given."""
Samples = Generator[float, None, None]
Clock = Callable[[int, int], Samples]
"""Given `calls` and `count`, it gives `count` samples of the seconds a call, each over `calls` in a row."""

GRAPH_CALLS = 20  # enough that the graph's own launch is a small and equal share
_SAMPLES = 9
_LAUNCH_SECONDS = 20e-6  # the most that a launch from the host adds to a call
_GPU_SECONDS, _CPU_SECONDS = 0.004, 0.05  # spent on a candidate; a CPU's timings are the noisier
_RESOLUTION = 1e-9


def median_seconds(clock: Clock, calls: int, count: int, cutoff: float = math.inf) -> float:
    """A first sample past `cutoff` is taken again, in case it was disturbed. After two, no more are taken."""
    with closing(clock(calls, count + (cutoff < math.inf))) as samples:
        first = next(samples)
        if first > cutoff and (first := min(first, next(samples))) > cutoff:
            return first
        return statistics.median([first, *islice(samples, count - 1)])


def times_within(budget: float, once: float, most: int) -> int:
    """How often something that takes `once` fits in the budget, from 1 to `most`."""
    return max(1, min(most, int(budget / once)))


def wall_clock(
    run: Callable[[], object], calls: int, count: int, wait: Callable[[], object] | None = None
) -> Samples:
    """Each sample includes one `wait` for its calls."""
    for _ in range(count):
        turns, start = repeat(None, calls), time.perf_counter()
        for _ in turns:
            run()
        if wait:
            wait()
        yield max(time.perf_counter() - start, _RESOLUTION) / calls


class DriverClocks:
    """Two clocks of CUDA events, which need no torch. Their stream lasts as long as `stack`."""

    def __init__(self, driver: Any, run: Run, stack: ExitStack) -> None:
        self._driver, self._run = driver, run
        self._stream = checked(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        stack.callback(driver.cuStreamDestroy, self._stream)
        self._start, self._end = (checked(driver.cuEventCreate(0)) for _ in range(2))
        for event in (self._start, self._end):
            stack.callback(driver.cuEventDestroy, event)

    def launches(self, calls: int, count: int) -> Samples:
        """From the host, which takes longer than most of these kernels."""
        for _ in range(count):
            yield self._elapsed(partial(self._queue, calls)) / calls

    def replays(self, calls: int, count: int) -> Samples:
        """Of a CUDA graph."""
        driver, stream = self._driver, self._stream
        checked(
            driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        )
        try:
            self._queue(calls)
        finally:
            graph = checked(driver.cuStreamEndCapture(stream))
        replayable = checked(driver.cuGraphInstantiate(graph, 0))
        try:
            for _ in range(count):
                yield self._elapsed(lambda: checked(driver.cuGraphLaunch(replayable, stream))) / calls
        finally:
            driver.cuGraphExecDestroy(replayable)
            driver.cuGraphDestroy(graph)

    def _queue(self, calls: int) -> None:
        for _ in range(calls):
            self._run(int(self._stream))

    def _elapsed(self, enqueue: Callable[[], None]) -> float:
        driver = self._driver
        enqueue()  # keeps the GPU busy, and its caches warm, while the timed work is queued
        checked(driver.cuEventRecord(self._start, self._stream))
        enqueue()
        checked(driver.cuEventRecord(self._end, self._stream))
        checked(driver.cuEventSynchronize(self._end))
        return max(checked(driver.cuEventElapsedTime(self._start, self._end)) / 1000, _RESOLUTION)


def seconds_per_call(device: Device, run: Run, cutoff: float = math.inf) -> float:
    """A call that is seen to take longer than `cutoff` is not timed again."""
    if not isinstance(device, Gpu):
        return seconds_by_wall_clock(device, run, cutoff)
    with device.current(), ExitStack() as stack:
        clocks = DriverClocks(device.driver, run, stack)
        once = median_seconds(clocks.launches, 1, 1, cutoff + _LAUNCH_SECONDS)
        if once > cutoff + _LAUNCH_SECONDS:
            return once
        calls = times_within(_GPU_SECONDS / 6, once, GRAPH_CALLS)
        return median_seconds(
            clocks.replays, calls, times_within(_GPU_SECONDS, 2 * calls * once, _SAMPLES), cutoff
        )


def seconds_by_wall_clock(device: Device, run: Run, cutoff: float = math.inf) -> float:
    """For a call that has finished when it returns."""
    budget, clock = _GPU_SECONDS if device.is_gpu else _CPU_SECONDS, partial(wall_clock, partial(run, 0))
    calls = times_within(budget / 10, once := median_seconds(clock, 1, 1), 1000)
    return median_seconds(clock, calls, times_within(budget, calls * once, _SAMPLES), cutoff)
