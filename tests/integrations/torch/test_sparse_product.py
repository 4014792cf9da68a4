"""The gradients of a product of two sparse tensors."""

import pytest
import torch

from sdtvm.torch import spgemm


def sparse(device, layout, *shape):
    dense = torch.randn(*shape, dtype=torch.float64) * (torch.rand(*shape) < 0.2)
    return dense.to(device).to_sparse(layout=layout).requires_grad_()


USES = {
    "dense": lambda C, W: (C.to_dense() * W).sum(),
    "values": lambda C, W: (C.values() if C.layout == torch.sparse_csr else C).square().sum(),
    "product": lambda C, W: (C @ W.T).sin().sum(),
}


def assert_gradients(product, expected, tensors, use):
    W = torch.randn_like(expected)
    got = torch.autograd.grad(USES[use](product, W), tensors)
    for tensor, own, theirs in zip(
        tensors, got, torch.autograd.grad(USES[use](expected, W), tensors), strict=True
    ):
        assert own.layout == tensor.layout
        torch.testing.assert_close(own.to_dense(), theirs.to_dense() * (tensor.detach().to_dense() != 0))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_both_operands_get_their_gradients(device, layout, use):
    A, B = sparse(device, layout, 13, 30), sparse(device, layout, 30, 17)
    assert_gradients(spgemm(A, B), A.to_dense() @ B.to_dense(), [A, B], use)


def test_a_square_one_fixed_operand_and_no_entries(device):
    A, B = (sparse(device, torch.sparse_csr, 20, 20) for _ in range(2))
    assert_gradients(spgemm(A), A.to_dense() @ A.to_dense(), [A], "values")
    assert_gradients(spgemm(A.detach(), B), A.detach().to_dense() @ B.to_dense(), [B], "dense")
    empty = torch.zeros(20, 20, dtype=torch.float64, device=device).to_sparse_csr().requires_grad_()
    assert_gradients(spgemm(A, empty), A.to_dense() @ empty.to_dense(), [A, empty], "dense")


def test_a_chain_of_products(device):
    R, A, P = (sparse(device, torch.sparse_csr, *shape) for shape in ((6, 20), (20, 20), (20, 6)))
    assert_gradients(spgemm(R, spgemm(A, P)), R.to_dense() @ A.to_dense() @ P.to_dense(), [R, A, P], "values")
