"""Finding a structure, refusing without one, and keeping the contract. Conformance checks the numbers."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from tvm.script import tirx as T

import sdtvm
from sdtvm.strategy import LONG_SHOT, Hardware, Settings, Shape, Strategy, Structured, Tiling
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing import generate
from sdtvm.testing.awkward import AWKWARD, structured, whole_numbers
from sdtvm.testing.generate import block_stencil
from tests.support.compare import assert_same, reference
from tests.support.matrices import in_blocks, operand
from tests.support.parts import fake_tune
from tests.support.plans import STRATEGIES, first_guess

GPU = "cuda -arch=sm_90"
SCATTERED = sp.random_array((4000, 4000), density=0.002, rng=0, dtype=np.float32, format="csr")


def first(strategy, A, op="spmm", **options):
    return first_guess(op, A, target=GPU, strategy=strategy, **options)


@pytest.mark.parametrize("side", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize("strategy", ["bsr", "equal_rows"])
def test_the_size_of_the_block_is_detected(strategy, side):
    settings = first(strategy, in_blocks(side)).representation
    assert (settings.height, settings.holes) == (4 if (strategy, side) == ("equal_rows", 5) else side, "none")


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ("bsr", "BSR 2x2 would be 25% full"),
        ("panels", "panels of 4 rows would be 25% full"),
        ("equal_rows", "0% of the entries lie in rows that have an equal"),
        ("diagonals", "0 diagonals are full enough to store, and the rows that fit hold 0 of 32,000 entries"),
        ("adaptive_blocks", "0% of the entries would lie in dense or CSR blocks"),
        ("column_ranges", r"a row needs over \d+ entries to be cut, and the mean is 8"),
    ],
)
def test_a_matrix_without_the_structure_is_refused_with_numbers(strategy, message):
    with pytest.raises(sdtvm.Refusal, match=f"{strategy}: {message}"):
        sdtvm.build("spmm", SCATTERED, target=GPU, strategy=strategy, reorder=False)


def test_a_plan_from_another_matrix_is_refused_before_anything_is_packed(monkeypatch):
    plan = first("bsr", in_blocks(8))
    monkeypatch.setattr(Strategy, "pack", None)
    with pytest.raises(sdtvm.Refusal, match="BSR 8x8 would be 2% full"):
        sdtvm.build("spmm", SCATTERED, target=GPU, plan=plan)


def test_the_limits_on_memory_hold():
    A = in_blocks(4, fill=0.8)
    plan = first("panels", A)
    held = sdtvm.build("spmm", A, target=GPU, plan=plan).nbytes
    with pytest.raises(sdtvm.Refusal, match="past memory_limit"):
        sdtvm.build("spmm", A, target=GPU, plan=plan, memory_limit=held - 1)
    greedy = replace(plan, representation=Settings(**{**plan.representation, "height": 8, "least_fill": 0}))
    with pytest.raises(sdtvm.Refusal, match="times its CSR; at most 4 times"):
        sdtvm.build("spmm", SCATTERED, target=GPU, plan=greedy)


@pytest.mark.parametrize("strategy", ["bsr", "panels"])
def test_holes_are_multiplied_only_with_leave_and_only_in_a_sum_of_products(backend, strategy):
    A = in_blocks(4, fill=0.85)
    assert first(strategy, A).representation.holes == "masked"
    (plan, *_) = sdtvm.plans("spmm", A, target=backend.target, k=8, strategy=strategy, assume_finite=True)
    assert plan.representation.holes == "zeros"
    kernel = backend.build("spmm", A, k=8, plan=plan, assume_finite=True)
    assert_same(kernel(operand(A, 8)), reference(A, operand(A, 8)))

    with pytest.raises(sdtvm.Refusal, match="allow that with assume_finite=True"):
        backend.build("spmm", A, k=8, plan=plan)
    min_plus = sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=np.inf)
    with pytest.raises(sdtvm.Refusal, match="would be terms of their own in min_plus"):
        backend.build(min_plus, A, k=8, plan=plan, assume_finite=True)
    assert first(strategy, A, min_plus, assume_finite=True).representation.holes == "masked"


@pytest.mark.parametrize(
    ("make", "k", "expected"),
    [
        (lambda: in_blocks(4), 128, {"bsr", "equal_rows", "panels"}),
        (lambda: in_blocks(4), 8, set()),
        (lambda: SCATTERED, 128, set()),
        (lambda: generate.stencil(20), 128, {"diagonals", "panels"}),
    ],
    ids=["blocks", "narrow", "scattered", "stencil"],
)
def test_the_structures_that_could_win_say_so(make, k, expected):
    task = make_task("spmm", make(), target=GPU, k=k)[0]
    looking = [strategy for strategy in map(find, STRATEGIES) if isinstance(strategy, Structured)]
    assert {strategy.name for strategy in looking if strategy.promise(task) > LONG_SHOT} == expected


def test_a_matrix_that_overflows_l2_is_streamed(monkeypatch):
    A = generate.stencil(20)
    assert (
        "load_once((&(diagonals_values" not in sdtvm.build("spmv", A, target=GPU, strategy="diagonals").source
    )
    monkeypatch.setattr("sdtvm.runtime.limits.Limits.cache_share_bytes", 1 << 20)
    assert "load_once((&(diagonals_values" in sdtvm.build("spmv", A, target=GPU, strategy="diagonals").source
    assert "store_once((&(Y" in sdtvm.build("spmv", A, target=GPU).source
    assert not first("diagonals", A, k=32).hardware.streams


def test_named_strategies_take_equal_turns():
    names = ["sliced_ell", "panels", "equal_rows"]
    options = {"target": GPU, "k": 128, "strategy": names, "reorder": False, "max_trials": 6}
    trials = fake_tune("spmm", in_blocks(4), lambda *_: 1.0, **options).trials
    assert sorted(trial.plan.strategy for trial in trials) == sorted(names * 2)


@pytest.mark.parametrize("name", [name for name in STRATEGIES if isinstance(find(name), Structured)])
def test_settings_that_are_missing_are_refused(name):
    plan = replace(first("lanes", structured()), strategy=name)
    with pytest.raises(sdtvm.Refusal, match=name):
        sdtvm.build("spmm", structured(), target=GPU, plan=plan)


@pytest.mark.parametrize(
    ("option", "message"),
    [("magic", "unknown strategy 'magic'"), ([], "a strategy's name"), ("hash_sort", "no strategy for spmm")],
)
def test_a_bad_strategy_option_is_named(option, message):
    with pytest.raises(sdtvm.InputError, match=message):
        sdtvm.plans("spmm", SCATTERED, target=GPU, strategy=option)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"strategy": "lanes"}, "the plan is bsr's, which strategy= rules out"),
        ({}, {"reorder": True}, "the plan has reorder=False"),
        ({"long_rows": -1}, {}, "long_rows must be an integer from 0"),
        ({"least_fill": 10**30}, {}, "least_fill must be an integer from 0 to 100"),
        ({"holes": "filled"}, {}, "holes must be one of"),
        ({"holes": "masked"}, {}, "a mask has 32 bits, too few for blocks of 8x8"),
    ],
)
def test_a_plan_at_odds_with_itself_or_the_options_is_refused(settings, options, message):
    plan = first("bsr", A := in_blocks(8))
    plan = replace(plan, representation=Settings(**{**plan.representation, **settings}))
    with pytest.raises(sdtvm.Refusal, match=message):
        sdtvm.build("spmm", A, target=GPU, plan=plan, **options)


def sliced_plans(monkeypatch, A, target, **options):
    monkeypatch.setattr("sdtvm.runtime.limits.Limits.cache_share_bytes", 100)  # so that A is streamed
    plans = sdtvm.plans("spmv", A, target=target, strategy="bsr", reorder=False, **options)
    return [plan for plan in plans if "sliced_lanes" in plan.representation]


def test_only_a_streamed_product_is_offered_blocks_in_slices(monkeypatch):
    plans = sdtvm.plans("spmv", A := in_blocks(3), target=GPU, strategy="bsr", reorder=False)
    assert not any("sliced_lanes" in plan.representation for plan in plans)
    assert {plan.representation.sliced_lanes for plan in sliced_plans(monkeypatch, A, GPU)} == {2, 4}


@pytest.mark.usefixtures("any_padding")
@pytest.mark.parametrize(
    ("shape", "lanes", "k"),
    [
        (Shape(3, 3), 1, None),
        (Shape(4, 4, "masked", 10), 4, None),
        pytest.param(Shape(2, 2, "masked", 0), 1, 6, marks=pytest.mark.slow),
    ],
)
def test_blocks_in_slices(backend, shape, lanes, k):
    rest = {"blocks_per_lane": 2, "run": 1, "long_rows": 0, "rest_per_lane": 4, "rest_run": 1}
    settings = Settings(**vars(shape), **rest, sliced_lanes=lanes)
    plan = sdtvm.Plan("bsr", settings, Tiling(32, 2 if k else 1), Hardware(8))
    for A in (block_stencil(4, shape.height), structured(), *(make() for make in AWKWARD.values())):
        A.data = whole_numbers(A.nnz)
        X, kernel = operand(A, k), backend.build("spmm" if k else "spmv", A, k=k, plan=plan)
        X[:1] = np.inf  # which an empty cell or padding would spread
        with np.errstate(invalid="ignore"):
            assert_same(kernel(X), reference(A, X))
