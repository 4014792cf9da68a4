"""The rules that size a row: traced into a step, or run by NumPy, and the bins that follow from them."""

from dataclasses import dataclass

import numpy as np
import pytest

from sdtvm.analysis.product import Product
from sdtvm.codegen.spgemm import Demand, Masks
from sdtvm.formats.spgemm.bins import bin_rows
from sdtvm.formats.spgemm.demands import demands
from sdtvm.matrix import as_matrix
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed, with_lengths
from tests.support.product_plans import LEAST_BYTES, small_plan

A = mixed()
B = with_lengths(np.random.default_rng(0).choice([0, 1, 3, 9, 40, 200], 97), 60_000)
SETTINGS = [
    {},
    {"shared_bytes": 10 * LEAST_BYTES, "atomics": True, "slack": 4, "sweep": 0, "compression": 2},
    {"share_products": 100, "wide_from": 32},
]


@dataclass(frozen=True)
class Foreign:
    """A user's, so it is given NumPy's arrays."""

    rules: object

    def suits(self, rows, sizing):
        assert isinstance(rows.products, np.ndarray)
        return self.rules.suits(rows, sizing)

    def demand(self, rows, sizing):
        return self.rules.demand(rows, sizing)


def rules(target, settings, **options):
    plan, (task, _) = small_plan(**settings), make_task("spgemm", A, B=B, target=target, **options)
    strategy = find(plan.strategy)
    return tuple(
        strategy.accumulators(own, plan, task.target) for own in ("count", "values")
    ), strategy.sizing(task, plan)


def figures(place=None):
    patterns = (as_matrix(M).pattern for M in (A, B))
    return Product(*(map(place.pattern, patterns) if place else patterns)).figures


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_90"])
def test_a_traced_rule_gives_what_numpy_does(target, settings):
    accumulators, sizing = rules(target, settings)
    by_numpy = demands(figures(), tuple(tuple(map(Foreign, own)) for own in accumulators), sizing)
    np.testing.assert_array_equal(demands(figures(), accumulators, sizing), by_numpy)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 100_000])
def test_the_bins_are_the_same_wherever_they_are_packed(place, limit):
    accumulators, sizing = rules("cuda -arch=sm_90", SETTINGS[-1], memory_limit=limit)
    expected, found = (bin_rows(own, accumulators, sizing) for own in (figures(), figures(place)))
    for theirs, ours in zip(expected, found, strict=True):
        for name, value in vars(theirs).items():
            np.testing.assert_array_equal(np.asarray(getattr(ours, name)), value, name)


def test_rows_of_more_kinds_than_the_table_holds_get_a_block_each():
    class Varied(Masks):
        def demand(self, rows, sizing):
            kind = np.arange(len(rows.products))
            return Demand(8, kind % 6, kind // 6 % 6, kind // 36 % 16, kind // 576 % 2)

    sizing, identity = (
        rules("cuda -arch=sm_90", {})[1],
        as_matrix(with_lengths([1] * 2304, 2304)).pattern,
    )
    (bins,) = bin_rows(Product(identity, identity).figures, ((Varied(),),), sizing)
    assert sorted(bins.rows) == list(range(2304))
    assert set(bins.blocks["jobs"]) == {1, 2}
    for name, of_row in (("team_log2", bins.rows % 6), ("step_log2", bins.rows // 36 % 16)):
        np.testing.assert_array_equal(np.repeat(bins.blocks[name], bins.blocks["jobs"]), of_row)
