"""Small matrices, operands for them, and what the products mean in torch's own operations."""

from functools import cache

import numpy as np
import scipy.sparse as sp
import torch

from sdtvm.testing.awkward import shuffled, whole_numbers, with_lengths
from sdtvm.torch import SparseMM

ROWS, COLS, NNZ, K = 7, 6, 15, 3
GRAPH = shuffled(with_lengths([2, 0, 5, 1, 3, 0, 4], COLS))
"""In no order, with empty rows and repeated entries."""
OTHER = shuffled(with_lengths([4, 1, 0, 3, 2, 5, 0], COLS, seed=1))
"""Another pattern with the same shape and number of entries."""


@cache
def shared(device, dtype=torch.float64):
    """A module of GRAPH for the tests that do not change it, so that its kernels are built once."""
    return SparseMM(GRAPH, dtype=dtype).to(device)


def reals(device, *shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype).to(device).requires_grad_()


def integers(device, *shape, dtype=torch.float32, seed=1):
    """Their products are exact."""
    return torch.from_numpy(whole_numbers(shape, seed=seed)).to(device, dtype).requires_grad_()


def entries(A, device):
    coo = sp.coo_array(A)
    return (torch.from_numpy(np.array(array)).to(device) for array in (coo.row, coo.col, coo.data))


def expected_spmm(A, X, values=None, reduce="sum"):
    row, col, own = entries(A, X.device)
    terms = (own.to(X.dtype) if values is None else values)[..., None] * X[..., col.long(), :]
    Y = terms.new_zeros(*terms.shape[:-2], A.shape[0], terms.shape[-1])
    places, how = row.long()[:, None].expand_as(terms), {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return Y.scatter_reduce(-2, places, terms, how, include_self=False)


def expected_sddmm(A, U, V, values=None):
    row, col, own = entries(A, U.device)
    dots = (U[..., row.long(), :] * V[..., col.long(), :]).sum(-1)
    return (own.to(U.dtype) if values is None else values) * dots


def with_gradients(result, inputs):
    """The result, then its inputs' gradients under a weighting by small integers."""
    weights = integers(result.device, *result.shape, dtype=result.dtype, seed=2).detach()
    return result.detach(), *torch.autograd.grad(result, inputs, weights)


def assert_agree(got, expected, inputs, **tolerances):
    """In value, dtype, device and gradients."""
    torch.testing.assert_close(with_gradients(got, inputs), with_gradients(expected, inputs), **tolerances)
