"""Timing one call: the clocks, and the sampling that tuning and the benchmark share."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice, pairwise, repeat
from typing import Any

from sdtvm.runtime.device import Device
from sdtvm.runtime.driver import checked
from sdtvm.runtime.gpu import Gpu

Run = Callable[[int], None]
"""Queues one call on the stream that it is given."""
Samples = Generator[float, None, None]
Clock = Callable[[int, int], Samples]
"""Given `calls` and `count`, it gives `count` samples of the seconds a call, each over `calls` in a row."""

GRAPH_CALLS = 20  # enough that the graph's own launch is a small and equal share
_SAMPLES = 9
_LAUNCH_SECONDS = 100e-6  # the most that a launch adds to a call, on a host that is busy compiling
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


def event_clock(gpu: Gpu, stream: int, enqueue: Callable[[], object], calls: int, count: int) -> Samples:
    """The device's time between CUDA events, with one wait for all samples. `enqueue` queues the `calls`.

    Its first turn is not timed: it warms the caches, and keeps the GPU ahead of the host.
    """
    driver = gpu.driver
    with gpu.current(), ExitStack() as stack:
        events = [_owned(stack, driver.cuEventCreate(0), driver.cuEventDestroy) for _ in range(count + 1)]
        for event in events:
            enqueue()
            checked(driver.cuEventRecord(event, stream))
        checked(driver.cuEventSynchronize(events[-1]))
        milliseconds = [checked(driver.cuEventElapsedTime(*pair)) for pair in pairwise(events)]
    yield from (max(elapsed / 1000, _RESOLUTION) / calls for elapsed in milliseconds)


def _launches(gpu: Gpu, stream: int, run: Run, calls: int, count: int) -> Samples:
    """From the host, which takes longer than most of these kernels."""
    for _ in range(count):
        yield from event_clock(gpu, stream, partial(_queue, stream, run, calls), calls, 1)


def _replays(gpu: Gpu, stream: int, run: Run, calls: int, count: int) -> Samples:
    """Of a CUDA graph, one at a time, so that a hopeless candidate is replayed no further."""
    driver = gpu.driver
    with ExitStack() as stack:
        checked(
            driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        )
        try:
            _queue(stream, run, calls)
        finally:
            graph = _owned(stack, driver.cuStreamEndCapture(stream), driver.cuGraphDestroy)
        replayable = _owned(stack, driver.cuGraphInstantiate(graph, 0), driver.cuGraphExecDestroy)
        for _ in range(count):
            yield from event_clock(
                gpu, stream, lambda: checked(driver.cuGraphLaunch(replayable, stream)), calls, 1
            )


def _queue(stream: int, run: Run, calls: int) -> None:
    for _ in range(calls):
        run(stream)


def _owned(stack: ExitStack, creation: tuple[Any, ...], destroy: Callable[[Any], object]) -> Any:
    stack.callback(destroy, handle := checked(creation))
    return handle


def seconds_per_call(device: Device, run: Run, cutoff: float = math.inf) -> float:
    """A call that is seen to take longer than `cutoff` is not timed again."""
    if not isinstance(device, Gpu):
        return seconds_by_wall_clock(device, run, cutoff)
    driver = device.driver
    with device.current(), ExitStack() as stack:
        creation = driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        work = device, int(_owned(stack, creation, driver.cuStreamDestroy)), run
        once = median_seconds(partial(_launches, *work), 1, 1, cutoff + _LAUNCH_SECONDS)
        if once > cutoff + _LAUNCH_SECONDS:
            return once
        calls = times_within(_GPU_SECONDS / 6, once, GRAPH_CALLS)
        count = times_within(_GPU_SECONDS, 2 * calls * once, _SAMPLES)
        return median_seconds(partial(_replays, *work), calls, count, cutoff)


def seconds_by_wall_clock(device: Device, run: Run, cutoff: float = math.inf) -> float:
    """For a call that has finished when it returns."""
    budget, clock = _GPU_SECONDS if device.is_gpu else _CPU_SECONDS, partial(wall_clock, partial(run, 0))
    calls = times_within(budget / 10, once := median_seconds(clock, 1, 1), 1000)
    return median_seconds(clock, calls, times_within(budget, calls * once, _SAMPLES), cutoff)
