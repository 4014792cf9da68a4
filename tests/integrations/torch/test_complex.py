"""Complex products and their derivatives, by torch's convention."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import sdtvm
from sdtvm.torch import SparseMM, sddmm, spgemm, spmm

C128 = torch.complex128


def numbers(device, *shape):
    return torch.randn(*shape, dtype=C128, device=device, requires_grad=True)


@pytest.fixture
def dense(device):
    return (numbers(device, 5, 4) * (torch.rand(5, 4, device=device) < 0.6)).detach()


def test_a_module_has_the_derivatives_of_a_dense_product(device, dense):
    adj, X = SparseMM(dense.to_sparse_csr()), numbers(device, 4, 2)
    assert_close(adj(X.conj()), dense @ X.conj())
    for inputs in [(X,), (X, numbers(device, adj.nnz))]:
        assert gradcheck(adj, inputs, check_forward_ad=True)
        assert gradgradcheck(adj, inputs, fast_mode=True)
    assert gradcheck(lambda X, values: adj.t()(X.conj(), values.conj()), (numbers(device, 5, 2), inputs[1]))


@pytest.mark.slow
def test_a_sparse_tensor_its_mean_and_its_samples(device, dense):
    A, U, V = dense.to_sparse_csr(), numbers(device, 5, 2), numbers(device, 4, 2)
    values = numbers(device, A._nnz())
    assert_close(sddmm(A, U, V.conj()), (dense * (U @ V.mH))[dense != 0])
    assert gradcheck(lambda U, V, values: sddmm(A, U.conj(), V, values), (U, V, values))
    assert gradcheck(lambda V, values: spmm(A, V.conj(), values, reduce="mean"), (V, values))
    assert_close(spmm((dense != 0).to_sparse_csr(), V), (dense != 0).to(C128) @ V)


@pytest.mark.slow
def test_a_sparse_product(device, dense):
    leaves = [own.clone().requires_grad_() for own in (dense, 1j * dense.T)]
    A, B = (own.detach().to_sparse_csr().requires_grad_() for own in leaves)
    G = numbers(device, 5, 5).detach()
    spgemm(A, B).to_dense().backward(G)
    (leaves[0] @ leaves[1]).backward(G)
    for sparse, leaf in zip((A, B), leaves, strict=True):
        assert_close(sparse.grad.to_dense(), leaf.grad * (leaf != 0))


@pytest.mark.slow
def test_a_compiled_module(device, dense):
    adj, X, G = SparseMM(dense.to_sparse_csr()), numbers(device, 4, 2), numbers(device, 5, 2).detach()
    compiled = torch.compile(lambda X: adj(X.conj()), backend="aot_eager", fullgraph=True)
    assert_close(*(torch.autograd.grad(Y, X, G) for Y in (compiled(X), dense @ X.conj())))


def test_new_values_and_other_dtypes(device, dense):
    adj, X = SparseMM(dense.real.to_sparse_csr()).to(C128), numbers(device, 4, 2)
    assert_close(adj(X), dense.real.to(C128) @ X)
    adj.update_values(dense.to_sparse_csr().values().clone().conj())
    assert_close(adj(X), dense.conj() @ X)
    adj.update_values(dense.to_sparse_coo())
    assert_close(adj(X), dense @ X)
    with pytest.raises(sdtvm.InputTypeError, match="would drop the matrix's imaginary parts"):
        adj.to(torch.float64)
    heads = X[:, None], numbers(device, 5, 1, 2)
    for compare in (
        lambda: adj(X, reduce="max"),
        lambda: adj.softmax(numbers(device, adj.nnz)),
        lambda: adj.attention(heads[1], heads[0], heads[0]),
    ):
        with pytest.raises(sdtvm.InputTypeError, match="complex128, which has no order"):
            compare()
