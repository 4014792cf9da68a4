"""Agreement, references and failures in a comparison. The GPU's fixture runs on CPU tensors here."""

import numpy as np
import pytest

import sdtvm
from sdtvm.baselines import timing
from sdtvm.baselines.baseline import Baseline, Disagreement, Failure, Timings
from sdtvm.baselines.dense_comparison import own_time, require_agreement, time_baseline
from sdtvm.baselines.fixtures import CpuFixture, GpuFixture
from sdtvm.baselines.numerics import Numerics, differing_rows
from sdtvm.kernel.recipe import kernel_for
from sdtvm.machine.target import as_target
from sdtvm.planning.choice import choose
from sdtvm.testing import generate


def one_microsecond(run, poison=list):
    poison()
    run()
    return 1.0


def test_each_setting_has_its_own_label():
    settings = Numerics(), Numerics("float16"), Numerics(precision="tf32", assume_finite=True)
    assert [numerics.label("real") for numerics in settings] == ["real", "real_float16", "real_tf32_finite"]
    assert Numerics("float64").label("real") == "real_float64"
    with pytest.raises(sdtvm.InputError, match="float32, float16, bfloat16"):
        Numerics("int8")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_agreement_allows_rounding_and_finds_a_wrong_short_row_among_long_ones(dtype):
    A = generate.rmat(11)
    exact = A @ np.random.default_rng(0).uniform(-1, 1, (A.shape[1], 32)).astype(np.float32)
    rounded, slack = exact.astype(dtype).astype(np.float32), Numerics(dtype).row_slack(A)
    assert differing_rows(rounded, exact, slack) == 0
    rounded[np.flatnonzero(np.diff(A.indptr) == 2)[0]] = 0
    assert differing_rows(rounded, exact, slack) == 1
    rounded[0, 0] = np.nan
    assert differing_rows(rounded, exact, slack) == 2


def test_a_baseline_that_fails_or_disagrees_is_a_failure(monkeypatch):
    def refuse_capture():
        raise RuntimeError("not permitted when stream is capturing\nSome advice")

    monkeypatch.setattr(CpuFixture, "time", staticmethod(one_microsecond))
    fixture, result, product = CpuFixture(generate.stencil(2), Numerics()), Timings(), np.ones(8, np.float32)
    baselines = [
        Baseline("broken", refuse_capture, product.copy),
        Baseline("wrong", list, lambda: -product, default=True),
        Baseline("right", list, product.copy),
        Baseline("dense", list, product.copy, is_reference=True),
    ]
    assert [time_baseline(result, baseline, product, fixture) for baseline in baselines] == [
        Failure("broken", "not permitted when stream is capturing"),
        Failure("wrong", "its product differs from sdtvm's in 8 of 8 rows"),
        None,
        None,
    ]
    assert (result.opponents, result.references, result.default) == ({"right": 1.0}, {"dense": 1.0}, "")

    result.failures["wrong"] = time_baseline(result, baselines[1], product, fixture).reason
    require_agreement(result, "a at k=8")
    result.opponents.clear()
    with pytest.raises(RuntimeError, match="no baseline agrees with sdtvm on a at k=8"):
        require_agreement(result, "a at k=8")


def test_an_implementation_that_writes_nothing_gets_no_credit_for_the_last_one_s_answer():
    fixture, product = CpuFixture(generate.stencil(2), Numerics()), np.ones(8, np.float32)
    Y = product.copy()
    assert "differs" in time_baseline(Timings(), Baseline("idle", list, lambda: Y), product, fixture).reason

    def idle_kernel(X, out):
        return out

    idle_kernel.plan = "a plan"
    with pytest.raises(Disagreement, match="a plan are wrong in 8 rows"):
        own_time(idle_kernel, product, product.copy(), product, fixture)


def test_a_baseline_is_timed_in_every_way_that_sdtvm_was(monkeypatch):
    monkeypatch.setattr(CpuFixture, "time", staticmethod(one_microsecond))
    monkeypatch.setattr(timing, "interleaved_us", lambda run, device_us: device_us + 2)
    fixture, product = CpuFixture(generate.stencil(2), Numerics()), np.ones(8, np.float32)
    timings = Timings(interleaved=5.0)
    time_baseline(
        timings, Baseline("right", list, product.copy, preprocessing_seconds=0.25), product, fixture
    )
    assert (timings.opponents, timings.opponents_interleaved) == ({"right": 1.0}, {"right": 3.0})
    assert timings.preprocessing_seconds == {"right": 0.25}


@pytest.mark.parametrize(
    ("A", "numerics", "k", "is_semi_structured"),
    [
        (generate.two_four((64, 64)), Numerics("bfloat16"), 8, True),
        (generate.two_four((64, 64)), Numerics(precision="tf32"), 1, False),
        (generate.block_sparse((64, 64), 16, 25), Numerics("float16"), 8, False),
        (generate.two_four((64, 64)), Numerics("float8_e4m3fn"), 16, False),
    ],
)
def test_references_agree_with_sdtvm(monkeypatch, A, numerics, k, is_semi_structured):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("sdtvm.baselines.cusparse.DeviceMatrix.baselines", lambda *_: iter(()))
    monkeypatch.setattr(GpuFixture, "time", staticmethod(one_microsecond))
    fixture, result = GpuFixture(A, numerics, is_weights=True, device="cpu"), Timings()
    X, _, references = fixture.operands(k)
    task, values = numerics.task(A, k, as_target("llvm"))
    product = kernel_for(task, values, choose(task))(X)
    assert time_baseline(result, next(references), product, fixture) is None
    assert torch.backends.cuda.matmul.allow_tf32 == numerics.allows_tf32
    # The semi-structured product runs only on a GPU.
    assert [(type(rest), rest.name) for rest in references] == [
        (Failure, "semi_structured")
    ] * is_semi_structured
    assert not torch.backends.cuda.matmul.allow_tf32
    assert (result.references, result.opponents) == ({"dense": 1.0}, {})
