"""Matrices beside the awkward ones, and operands. Values are small integers, so that products are exact."""

from functools import cache

import numpy as np
import scipy.sparse as sp

from sdtvm.testing.awkward import whole_numbers, with_lengths


def operand(A, k, dtype=np.float32):
    """An X for A: a vector if k is None."""
    return whole_numbers(A.shape[1] if k is None else (A.shape[1], k), dtype, seed=1)


def with_numbers(A, dtype, draw=whole_numbers, seed=3):
    """A's pattern, in its own format and order."""
    A = A.copy()
    A.data = draw(A.data.shape, dtype, seed)
    return A


def factors(A, k, dtype=np.float32):
    """SDDMM's U and V."""
    return [whole_numbers((rows, k), dtype, seed) for seed, rows in enumerate(A.shape)]


def shuffled_rows(A):
    return A[np.random.default_rng(2).permutation(A.shape[0])]


def in_blocks(side, fill=1.0):
    """Square blocks on a grid, as a FEM system has."""
    nodes = sp.random_array((200, 200), density=0.04, rng=side)
    A = sp.csr_array(sp.kron(nodes, np.ones((side, side)), "coo"), dtype=np.float32)
    A.data = whole_numbers(A.nnz) * (np.random.default_rng(0).random(A.nnz) < fill)
    A.eliminate_zeros()
    return A


@cache
def million_row():
    return with_lengths([2, 1_000_000, 0, 3], 1000)
