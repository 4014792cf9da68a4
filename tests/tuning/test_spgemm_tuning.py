"""Tuning a sparse product through real builder and measuring processes."""

import pytest

import sdtvm
from sdtvm.testing.awkward import shuffled
from sdtvm.testing.awkward_pairs import uneven_pair
from tests.support.backends import BACKENDS
from tests.support.products import assert_product, product_of


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "dtype"), [("whole", "float32"), ("values", "float64")])
@pytest.mark.parametrize("name", ["cpu", "real_gpu"])
def test_tune_begins_with_the_untuned_plan_and_builds_the_best(monkeypatch, name, mode, dtype):
    A, B = uneven_pair()
    options = {
        "B": shuffled(B),
        "target": BACKENDS[name].activate(monkeypatch).target,
        "mode": mode,
        "dtype": dtype,
    }
    session = sdtvm.tune("spgemm", A, max_trials=2, **options)
    assert session.trials[0].plan == sdtvm.plans("spgemm", A, **options)[0] != session.trials[1].plan
    assert [trial.error for trial in session.trials] == [None] * 2
    kernel = session.build()
    assert kernel.plan == session.best == sdtvm.build("spgemm", A, **options).plan
    assert_product(kernel(), product_of(A, B), dtype)
