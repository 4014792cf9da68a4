"""Random matrices through random plans. The seeds are fixed, so a failure repeats."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sdtvm
from sdtvm.strategy import Hardware, Plan, Settings, Tiling
from sdtvm.testing.awkward import shuffled, whole_numbers, with_lengths
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def powers_of_two(most, least=1):
    return st.sampled_from([1 << p for p in range(11) if least <= 1 << p <= most])


@st.composite
def matrices(draw):
    lengths = draw(
        st.lists(st.one_of(st.integers(0, 6), st.integers(0, 40), st.integers(0, 600)), max_size=50)
    )
    A = with_lengths(lengths, draw(st.integers(1, 40)), seed=draw(st.integers(0, 99)))
    return shuffled(A) if draw(st.booleans()) else A


@st.composite
def clustered_matrices(draw):
    """Blocks of any shape with some holes, cut off at any row and column."""
    rng, (height, width) = (
        np.random.default_rng(draw(st.integers(0, 99))),
        draw(st.tuples(*[st.integers(1, 8)] * 2)),
    )
    dense = np.kron(rng.random((9, 9)) < draw(st.sampled_from([0.2, 0.7])), np.ones((height, width)))
    dense *= whole_numbers(dense.shape) * (rng.random(dense.shape) < draw(st.sampled_from([0.6, 0.95, 1])))
    A = sp.csr_array(dense[: draw(st.integers(1, 72)), : draw(st.integers(1, 72))], dtype=np.float32)
    return shuffled(A) if draw(st.booleans()) else A


@st.composite
def tilings(draw):
    column_lanes = draw(powers_of_two(32))
    slots = draw(powers_of_two(256, least=32)) // column_lanes
    return Tiling(slots, column_lanes, draw(powers_of_two(4)), draw(st.integers(1, 3)))


def hardware():
    return st.builds(Hardware, st.integers(1, 8), ahead=st.booleans(), streams=st.booleans())


@st.composite
def plans(draw):
    """Any settings that the formats accept, not just those that the strategies offer."""
    tiling = draw(tilings())
    slots = tiling.slots
    lanes, run, entries = draw(powers_of_two(slots)), draw(powers_of_two(4)), draw(st.integers(1, 9))
    height = draw(powers_of_two(slots // lanes))
    window, bits = draw(powers_of_two(64)), draw(st.sampled_from([16, 32]))
    bounds = {"long_rows": draw(st.integers(0, 80)), "short_rows": draw(st.integers(0, 12))}
    representations = {
        "row_split": Settings(lanes=lanes),
        "lanes": Settings(entries_per_lane=entries, run=run),
        "sliced_ell": Settings(height=height, lanes=lanes, window=window, run=run, index_bits=bits),
        "merge_path": Settings(entries_per_lane=entries, run=run),
        "padded_bins": Settings(entries_per_lane=-(-entries // run) * run, run=run),
        "hypersparse": Settings(long_rows=bounds["long_rows"], entries_per_lane=entries, run=run),
        "hybrid": Settings(**bounds, share_per_lane=2, entries_per_lane=entries, height=height, run=run),
    }
    name = draw(st.sampled_from(list(representations)))
    return Plan(name, representations[name], tiling, draw(hardware()))


@st.composite
def structured_plans(draw):
    run, entries = draw(powers_of_two(4)), draw(st.integers(1, 9))
    height, width = draw(st.integers(1, 6)), draw(st.sampled_from([1, 1, 2, 3, 5]))
    shape = {"height": height, "width": width, "holes": draw(st.sampled_from(["none", "masked"]))}
    blocked = shape | {
        "least_fill": draw(st.integers(0, 80)),
        "blocks_per_lane": entries,
        "run": run if width == 1 else 1,
    }
    representations = {
        "bsr": blocked,
        "equal_rows": blocked,
        "diagonals": {"run": run},
        "adaptive_blocks": {"entries_per_lane": entries, "run": run},
        "column_ranges": {"share_per_lane": entries},
    }
    name = draw(st.sampled_from(list(representations)))
    rest = {"long_rows": draw(st.sampled_from([0, 30, 200])), "rest_per_lane": entries, "rest_run": run}
    return Plan(
        name,
        Settings(**representations[name], **rest),
        draw(tilings()),
        draw(hardware()),
        draw(st.booleans()),
    )


@pytest.mark.slow
@settings(seeded, max_examples=40)
@given(plan=plans(), several=st.lists(matrices(), min_size=3, max_size=3), k=st.integers(1, 40))
def test_any_plan_means_what_csr_means(backend, monkeypatch, plan, several, k):
    assert_means_what_csr_means(backend, monkeypatch, plan, several, k)


@pytest.mark.slow
@settings(seeded, max_examples=30)
@given(
    plan=structured_plans(), several=st.tuples(matrices(), *[clustered_matrices()] * 3), k=st.integers(1, 40)
)
def test_any_structured_plan_means_what_csr_means(backend, monkeypatch, plan, several, k):
    monkeypatch.setattr("sdtvm.strategy.structured.LEAST_SHARE", 0)
    assert_means_what_csr_means(backend, monkeypatch, plan, several, k)


def assert_means_what_csr_means(backend, monkeypatch, plan, several, k):
    monkeypatch.setattr("sdtvm.strategy.row_wise.MAX_GROWTH", 1e6)
    for A in several:
        X = operand(A, k)
        old = whole_numbers((A.shape[0], k), seed=7)
        kernel = backend.build("spmm", A, k=k, plan=plan)
        for result in backend.results(kernel, X):
            assert_same(result, reference(A, X))
        assert_same(kernel(X, out=old.copy(), alpha=2, beta=-1), 2 * reference(A, X) - old)


@pytest.mark.slow
@settings(seeded, max_examples=25)
@given(A=matrices())
def test_the_default_plan_and_its_transpose(backend, A):
    kernel = backend.build("spmv", A)
    assert_same(kernel(operand(A, None)), reference(A, operand(A, None)))
    assert_same(kernel.T(operand(A.T, None)), reference(A.T, operand(A.T, None)))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_90"])
@settings(seeded, max_examples=15)
@given(
    A=matrices(),
    k=st.sampled_from([1, 2, 7, 32, 47, 602, 4096]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_listed_plans_are_distinct_and_survive_json(target, A, k, dtype):
    listed = sdtvm.plans("spmm", A, target=target, k=k, dtype=dtype)
    assert len(set(listed)) == len(listed) > 0
    assert [Plan.from_json(plan.to_json()) for plan in listed] == listed
