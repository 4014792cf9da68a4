"""Attention through the formats of every strategy that serves it, over the awkward matrices."""

from dataclasses import replace

import numpy as np
import pytest

import sdtvm
from sdtvm.strategy import strategies
from sdtvm.testing.awkward import AWKWARD, mixed, shuffled
from tests.support.attention import attended, operands
from tests.support.matrices import shuffled_rows
from tests.support.plans import varied_plans

SERVING = [own.name for own in strategies() if getattr(own, "serves_attention", False)]

pytestmark = [pytest.mark.parametrize("strategy", SERVING), pytest.mark.usefixtures("any_padding")]


def build(backend, strategy, A, sizes, choice=0, reorder=False, dtype="float32"):
    op = sdtvm.Attention(*sizes)
    fitting = set(
        sdtvm.plans(op, mixed(), target=backend.target, strategy=strategy, dtype=dtype, reorder=False)
    )
    plans = [own for own in varied_plans(strategy, backend.target, None, dtype, op) if own in fitting]
    return backend.build(op, A, dtype=dtype, plan=replace(plans[choice % len(plans)], reorder=reorder))


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "choice"), [((2, 8, 8), 0), ((3, 7, 1), 1)])
def test_awkward_matrices(backend, strategy, sizes, choice):
    for name, make in AWKWARD.items():
        A = make()
        kernel, (Q, K, V, _) = build(backend, strategy, A, sizes, choice), operands(A, *sizes)
        first, second = backend.results(kernel, Q, K, V)
        np.testing.assert_allclose(first, attended(A, Q, K, V), atol=2e-5, err_msg=f"{name}, {kernel.plan}")
        np.testing.assert_array_equal(first, second)


def test_a_bias_keeps_the_callers_order(backend, strategy):
    A, sizes = shuffled(shuffled_rows(mixed())), (5, 12, 6)
    kernel, (Q, K, V, bias) = (
        build(backend, strategy, A, sizes, 2, True, "float64"),
        operands(A, *sizes, np.float64),
    )
    np.testing.assert_allclose(kernel(Q, K, V, bias=bias), attended(A, Q, K, V, bias), atol=1e-12)
