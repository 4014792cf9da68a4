"""The sampling, and the GPU's clock on stand-ins that note what they are asked."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from sdtvm.baselines import timing
from sdtvm.errors import DeviceError
from sdtvm.measure import timer
from tests.support.driver import Machine, bindings


@pytest.mark.parametrize(
    ("samples", "cutoff", "seconds", "left"),
    [
        ([3, 1, 2, 9], float("inf"), 2, [9]),
        ([3, 1, 2, 9], 5, 2, [9]),
        ([8, 3, 1, 4], 5, 3, []),
        ([8, 7, 1, 1], 5, 7, [1, 1]),
    ],
    ids=["no cutoff", "within it", "disturbed once", "past it twice"],
)
def test_the_median_of_three(samples, cutoff, seconds, left):
    samples = list(samples)
    assert (
        timer.median_seconds(lambda _, count: (samples.pop(0) for _ in range(count)), 1, 3, cutoff) == seconds
    )
    assert samples == left


def test_a_wall_clock_counts_the_wait_once_for_all_calls(monkeypatch):
    spent = []
    monkeypatch.setattr(timer, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    assert list(timer.wall_clock(lambda: spent.append(3), 4, 2, lambda: spent.append(8))) == [5, 5]


class TimedMachine(Machine):
    """A call takes `seconds`, and a launch from the host 10 us more."""

    def __init__(self, seconds):
        self.seconds, self.now, self.streams, self.captured, self.is_capturing = seconds, 0, set(), 0, False
        super().__init__()

    def run(self, stream):
        self.calls.append(("run", self.stack[-1]))
        self.captured += self.is_capturing
        self.now += 0 if self.is_capturing else self.seconds + 10e-6

    def answer(self, name, *arguments):
        value = super().answer(name, *arguments)
        self.is_capturing = name == "cuStreamBeginCapture"
        self.now += self.captured * self.seconds * (name == "cuGraphLaunch")
        match name, arguments:
            case "cuEventCreate", _:
                return SimpleNamespace()
            case "cuEventRecord", (event, stream):
                event.time = self.now
                self.streams.add(stream)
            case "cuEventElapsedTime", (start, end):
                return 1000 * (end.time - start.time)
        return value

    @property
    def names(self):
        return [name.removeprefix("cu") for name, _ in self.calls if "CaptureMode" not in name]


OPENING, CLOSING = ["StreamCreate"], ["StreamDestroy"]


def sample(work, count=1):
    timed = [*[work, "EventRecord"] * (count + 1), "EventSynchronize", *["EventElapsedTime"] * count]
    return ["EventCreate"] * (count + 1) + timed + ["EventDestroy"] * (count + 1)


@pytest.mark.parametrize(("seconds", "calls", "count"), [(1e-6, 20, 9), (200e-6, 3, 3), (0.01, 1, 1)])
def test_the_driver_times_replays_and_not_launches(seconds, calls, count):
    machine = TimedMachine(seconds)
    assert timer.seconds_per_call(machine.gpu, machine.run) == pytest.approx(seconds)
    capture = ["StreamBeginCapture", *["run"] * calls, "StreamEndCapture", "GraphInstantiate"]
    replays = [*capture, *sample("GraphLaunch") * count, "GraphExecDestroy", "GraphDestroy"]
    assert machine.names == OPENING + sample("run") + replays + CLOSING
    assert ({context for _, context in machine.calls}, machine.stack) == ({101}, [100])


def test_a_hopeless_call_is_launched_twice_and_never_captured():
    machine = TimedMachine(1e-3)
    assert timer.seconds_per_call(machine.gpu, machine.run, cutoff=1e-4) == pytest.approx(1.01e-3)
    assert machine.names == OPENING + sample("run") * 2 + CLOSING


def test_a_fault_in_a_replay_leaves_nothing_behind():
    machine = TimedMachine(1e-6)
    machine.failures["cuGraphLaunch"] = [bindings.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS]
    with pytest.raises(DeviceError, match="ILLEGAL_ADDRESS"):
        timer.seconds_per_call(machine.gpu, machine.run)
    assert machine.names[-6:] == [
        "GraphLaunch",
        *["EventDestroy"] * 2,
        "GraphExecDestroy",
        "GraphDestroy",
        *CLOSING,
    ]


class TorchCuda:
    """Stands in for torch.cuda and for its graphs, on the machine."""

    def __init__(self, machine):
        self.machine = machine

    def CUDAGraph(self):
        self.machine.captured = 0
        return self

    @contextmanager
    def stream(self, _):
        self.enter()
        yield
        self.leave()

    def run(self):
        self.machine.answer("run")
        self.machine.captured += 1

    def replay(self):
        self.machine.answer("cuGraphLaunch")

    def __getattr__(self, name):
        return lambda: self.machine.answer(name)


@pytest.mark.parametrize(("seconds", "calls", "count"), [(2e-6, 20, 7), (300e-6, 8, 7), (0.01, 1, 3)])
def test_the_same_clock_times_torchs_graph_after_the_poison(monkeypatch, seconds, calls, count):
    def graph(calls, count, *between):
        capture = ["capture_begin", *["run"] * calls, "capture_end"]
        return ["synchronize", "enter", *capture, *between, *sample("GraphLaunch", count), "leave"]

    cuda = TorchCuda(machine := TimedMachine(seconds))
    stream = SimpleNamespace(cuda_stream=77, device=SimpleNamespace(index=1))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(timing, "_side_stream", lambda: stream)
    monkeypatch.setattr(timing, "open_gpu", {1: machine.gpu}.get)
    assert timing.graph_us(cuda.run, cuda.poison) == pytest.approx(seconds * 1e6)
    assert machine.names == graph(1, 1) + graph(calls, count, "synchronize", "poison")
    assert (machine.streams, machine.stack) == ({77}, [100])
