"""One kernel beside its baselines and its bound."""

import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

import sdtvm
from sdtvm.baselines import comparison, cpu_baselines, spgemm_comparison, timing
from sdtvm.baselines.baseline import Disagreement
from sdtvm.baselines.comparison import Comparison, compare
from sdtvm.planning.choice import Choice, choose
from sdtvm.planning.records import Record
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed, shuffled
from tests.support.plans import three_parts

TASKS = [
    ("spmv", {}),
    ("spmm", {"k": 1}),
    ("spmm", {"k": 5, "dtype": "float64"}),
    ("spmm", {"k": 8, "dtype": "bfloat16"}),
    ("spmm", {"k": 2, "dtype": "complex128"}),
    ("sddmm", {"k": 2, "dtype": "complex64"}),
    ("spgemm", {"B": mixed().T, "dtype": "complex64"}),
    ("sddmm", {"k": 8}),
    ("sddmm", {"k": 8, "dtype": "float16"}),
    ("spgemm", {"B": shuffled(mixed().T)}),
]


def each_of(tasks):
    names = [f"{op}-{own.get('k')}-{own.get('dtype')}" for op, own in tasks]
    return pytest.mark.parametrize(("op", "options"), tasks, ids=names)


@pytest.fixture(autouse=True)
def _brief_clock(monkeypatch):
    monkeypatch.setattr(timing, "cpu_us", partial(timing.cpu_us, seconds=0))
    monkeypatch.setattr(cpu_baselines, "wait_until_idle", lambda: None)


def compared(op, A, **options):
    task = make_task(op, A, **{"target": "llvm"} | options)[0]
    return compare(task, partial(choose, task))


def hostile():
    """Unsorted, with repeats, and with values on which no two products agree."""
    A = shuffled(mixed())
    A.data[:] = np.nan
    return A


@pytest.mark.slow
@each_of([*TASKS, ("sddmm", {"k": 8, "dtype": "bfloat16"})])
def test_the_cpu_s_baselines_agree(op, options):
    found = compared(op, hostile(), **options)
    assert found.default == ("NumPy" if op == "sddmm" else "SciPy")
    assert found.opponents[found.best] == min(found.opponents.values())
    assert all("not installed" in reason for reason in found.failures.values())
    assert json.loads(json.dumps(found.figures, allow_nan=False))["best"] == found.best


@each_of(TASKS)
def test_cusparse_agrees_on_a_real_gpu(op, options, gpu):
    found = compared(op, hostile(), target=gpu.target, **options)
    assert found.default == "cuSPARSE ALG_DEFAULT", found.failures
    assert not [reason for reason in found.failures.values() if "differs" in reason]
    assert f"(version {found.cusparse_version})" in found.verdict
    assert (found.new_values if op == "spgemm" else found).interleaved_speedup > 0


def test_spgemm_s_values_alone_on_a_real_gpu(gpu):
    found = compared("spgemm", sparse.csr_array(even() @ even().T), target=gpu.target, mode="values")
    assert set(found.opponents) == {"cuSPARSE ALG_DEFAULT", "cuSPARSE ALG_DETERMINISTIC"}


@pytest.mark.parametrize(("op", "options"), [TASKS[0], TASKS[5], ("spgemm", {"B": even().T})])
def test_a_kernel_with_one_wrong_entry_is_caught(op, options, monkeypatch):
    def spoilt(task, values, choice, kernel_for=comparison.kernel_for):
        wrong = (values[0] if op == "spgemm" else values).copy()
        wrong[7] += 3
        return kernel_for(task, (wrong, values[1]) if op == "spgemm" else wrong, choice)

    monkeypatch.setattr(comparison, "kernel_for", spoilt)
    with pytest.raises(Disagreement):
        compared(op, even(), **options)


def test_a_whole_spgemm_pays_for_its_analysis_as_its_baselines_do(monkeypatch):
    clock, patterns = [0.0], []

    def slow_build(task, values, choice, kernel_for=spgemm_comparison.kernel_for):
        clock[0] += 7
        patterns.append(task.pattern)
        return kernel_for(task, values, choice)

    monkeypatch.setattr(spgemm_comparison, "kernel_for", slow_build)
    monkeypatch.setattr(spgemm_comparison, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    found = compared("spgemm", even(), B=even().T)
    assert found.seconds == 7
    assert "to analyse, build and multiply once" in found.verdict
    assert len(set(map(id, patterns))) == len(patterns) > 1  # Analyses are remembered by pattern.


@pytest.mark.slow
def test_the_bound_streams_the_inputs_and_the_output():
    A = sparse.eye_array(10, 20, dtype=np.float32, format="csr")
    csr = 11 * 4 + 10 * 8
    assert compared("spmm", A, k=3).bound_bytes == csr + 30 * 3 * 4
    assert compared("sddmm", A, k=3).bound_bytes == csr + 30 * 3 * 4 + 10 * 4
    assert compared("spgemm", A, B=A.T).bound_bytes == csr + (20 * 4 + 10 * 8) + (10 * 4 + 10 * 8)


@pytest.mark.parametrize(
    ("op", "A", "options", "message"),
    [
        ("spmm", even(), {"reduce": "max"}, "only the plain product"),
        ("spmm", even(), {"epilogue": "relu"}, "only the plain product"),
        ("spmv", sparse.csr_array((3, 4)), {}, "no entries"),
        ("spgemm", sparse.eye_array(3), {"mode": "values"}, "values alone"),
        ("spmv", even(), {"target": "cuda", "device": 99}, "cannot be timed here"),
    ],
)
def test_a_task_without_a_baseline_is_refused(op, A, options, message):
    with pytest.raises(sdtvm.Refusal, match=message):
        compared(op, A, **options)


def test_tuning_and_the_build_are_repaid_against_the_best_baseline():
    def figures(seconds, baselines, **more):
        choice = Choice.tuned(Record(sdtvm.Trial(three_parts(), 1), 4, 9.0, None))
        found = Comparison(choice, seconds, baselines, None, {}, 1, 1.0, build_seconds=1.0, **more)
        return found.speedup, found.repaying_calls

    assert figures(0.25, {"quick": 0.75, "slow": 8.0}) == (3, 20)
    assert figures(0.25, {"quick": 0.75}, preprocessing_seconds={"quick": 4.0}) == (3, 12)
    assert figures(1.5, {"quick": 0.75, "slow": 8.0}) == (0.5, None)
    assert figures(1.0, {}) == (None, None)
