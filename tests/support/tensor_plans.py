"""Matrices and plans for the tensor-core strategies."""

from dataclasses import replace
from functools import cache

import numpy as np
import scipy.sparse as sp

import sdtvm
from sdtvm.formats.full_windows import FullWindows
from sdtvm.strategy import Hardware, Plan, Settings, TensorCores, TwoFourWindows, strategies
from sdtvm.strategy.loader import find
from sdtvm.strategy.sparse_groups import _guess
from sdtvm.testing.awkward import whole_numbers

TENSOR_STRATEGIES = [strategy.name for strategy in strategies() if isinstance(strategy, TensorCores)]
SM_90 = "cuda -arch=sm_90"


def allowances(dtype):
    return {"dtype": dtype, "assume_finite": True, "precision": "tf32" if dtype == "float32" else None}


def from_mask(mask):
    return sp.csr_array(whole_numbers(mask.shape) * mask)


def block_sparse(down, across, size, density):
    chosen = np.random.default_rng(0).random((down, across)) < density
    return from_mask(np.kron(chosen, np.ones((size, size), bool)))


def two_in_four(rows, cols):
    ranks = np.random.default_rng(0).random((rows, -(-cols // 4), 4)).argsort()
    return (ranks < 2).reshape(rows, -1)[:, :cols]


def needs_two_four(name):
    return issubclass(find(name).layout, TwoFourWindows)


def fitted(name, A):
    """A, thinned to 2:4 if the strategy needs that. Repeats and the order of entries stay."""
    if not needs_two_four(name):
        return A
    coo = A.tocoo()
    kept = (coo.col - coo.row) % 4 < 2
    return sp.coo_array((coo.data[kept], (coo.row[kept], coo.col[kept])), A.shape)


@cache
def sample(name):
    """Windows that are long, short, empty, gappy and cut off; and thin rows, one of them long."""
    rng, cols, band = np.random.default_rng(1), 1203, max(32, min(find(name).heights))
    kept = rng.random((7, cols)) < np.array([[1], [0.03], [0], [0.1], [0.05], [0], [0.06]])
    kept[6, -1] = True
    mask = np.repeat(
        kept[:, np.arange(cols) // 4 * 4] | kept[:, -1:] & (np.arange(cols) > 1199), band, axis=0
    )
    mask[3 * band : 4 * band] &= rng.random((band, cols)) < 0.9
    mask[5 * band : 6 * band] = rng.random((band, cols)) < 0.003
    mask[5 * band + 10] = True
    if find(name).layout is FullWindows:  # it takes only rows that reach across
        mask[3 * band : 4 * band + 9] = rng.random((band + 9, cols)) < 0.9
    mask = mask[:-3] & (two_in_four(len(mask) - 3, cols) if needs_two_four(name) else True)
    mask[5 * band + 10] |= find(name).layout is FullWindows
    return from_mask(mask)


@cache
def offered(name, dtype, k):
    return sdtvm.plans(
        "spmm", sample(name), target=SM_90, k=k, strategy=name, reorder=False, **allowances(dtype)
    )


def with_settings(plan, **changes):
    return replace(plan, representation=Settings(**{**plan.representation, **changes}))


def sparse_groups_plan(task, height, depth, width, **changes):
    """Of this shape, whether or not it would be offered."""
    guess = _guess(task, Hardware(4), height, depth, width)
    rest = {"least_fill": 40, "long_rows": 0, "rest_per_lane": 4, "rest_run": 1}
    return Plan("two_four_groups", Settings(**rest | guess.settings | changes), guess.tiling, guess.hardware)
