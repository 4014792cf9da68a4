"""Values and derivatives of the products."""

import math

import pytest
import scipy.sparse as sp
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import sdtvm
from sdtvm.testing.awkward import AWKWARD, mixed, shuffled
from sdtvm.torch import SparseMM, sddmm, softmax, spmm
from tests.integrations.torch.graphs import (
    COLS,
    GRAPH,
    NNZ,
    ROWS,
    K,
    assert_agree,
    entries,
    expected_sddmm,
    expected_spmm,
    integers,
    reals,
    shared,
    with_gradients,
)

REDUCTIONS = ["sum", "mean", "max", "min"]


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_each_reduction_has_its_gradients(device, reduce):
    adj, X, values = shared(device), reals(device, COLS, K), reals(device, NNZ)
    assert_agree(adj(X, reduce=reduce), expected_spmm(GRAPH, X, reduce=reduce), [X])
    assert_agree(spmm(adj, X, values, reduce=reduce), expected_spmm(GRAPH, X, values, reduce), [X, values])
    assert gradcheck(lambda X, values: adj(X, values, reduce=reduce), (X, values))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_linear_reductions_have_second_and_forward_derivatives(device, reduce):
    def multiply(X, values=None):
        return shared(device)(X, values, reduce=reduce)

    X, values = reals(device, COLS, K), reals(device, NNZ)
    for inputs in [(X,), (X, values)]:
        assert gradcheck(multiply, inputs, check_forward_ad=True, fast_mode=True)
        assert gradgradcheck(multiply, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_a_maximum_refuses_the_derivatives_that_it_lacks(device):
    adj, X = shared(device), reals(device, COLS, K)
    (grad,) = torch.autograd.grad(adj(X, reduce="max").square().sum(), X, create_graph=True)
    with pytest.raises(sdtvm.InputError, match="no second derivative"):
        grad.sum().backward()
    with forward_ad.dual_level(), pytest.raises(sdtvm.InputError, match="no forward-mode derivative"):
        adj(forward_ad.make_dual(X.detach(), torch.ones_like(X)), reduce="max")


def test_a_mean_in_half_precision_does_not_overflow(device):
    X = torch.full((COLS, K), 3e4, dtype=torch.float16, device=device, requires_grad=True)
    ones = X.new_ones(NNZ)
    expected = expected_spmm(GRAPH, X.float(), ones.float(), "mean").half()
    assert_agree(shared(device)(X, ones, reduce="mean"), expected, [X], rtol=0, atol=0.02)


def test_the_first_entry_wins_a_tie_and_nan_wins_over_all(device):
    A = sp.coo_array(([1.0] * 4, ([1, 1, 1, 1], [3, 2, 0, 1])), shape=(2, 4))
    X = torch.tensor([[5.0, 9.0], [5.0, math.nan], [5.0, 1.0], [4.0, 2.0]], device=device, requires_grad=True)
    values = torch.ones(4, device=device, requires_grad=True)
    G = torch.tensor([[math.inf, math.inf], [1.0, 0.0]], device=device)  # the first row is empty
    Y = SparseMM(A, reduce="max").to(device)(X, values)
    assert torch.autograd.grad(Y, X, G + 1, retain_graph=True)[0].tolist() == [[0, 0], [0, 1], [2, 0], [0, 0]]
    assert torch.autograd.grad(Y, values, G)[0][:3].tolist() == [0, 5, 0]


def test_sddmm_has_its_derivatives(device):
    adj, U, V, values = shared(device), reals(device, ROWS, K), reals(device, COLS, K), reals(device, NNZ)
    assert_agree(sddmm(adj, U, V), expected_sddmm(GRAPH, U, V), [U, V])
    assert_agree(sddmm(adj, U, V, values), expected_sddmm(GRAPH, U, V, values), [U, V, values])
    assert gradcheck(adj.sddmm, (U, V, values), check_forward_ad=True)
    assert gradgradcheck(adj.sddmm, (U, V, values), fast_mode=True)


def test_softmax_runs_over_each_row_and_does_not_overflow(device):
    adj, scores = shared(device), reals(device, 2, NNZ)
    row, _, _ = entries(GRAPH, device)
    masked = scores.masked_fill(torch.arange(NNZ, device=device) == int((row == 2).nonzero()[0]), -math.inf)
    by_row = torch.where(row[:, None] == row, masked[:, None, :], -math.inf)
    expected = by_row.softmax(-1).diagonal(dim1=1, dim2=2)
    assert_agree(softmax(adj, masked.detach() - scores.detach() + scores + 5000), expected, [scores])
    assert gradcheck(adj.softmax, (scores,), check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize(
    ("of_values", "of_x"),
    [(None, (2, 2)), (None, (0,)), ((), (4,)), ((2,), ()), ((2,), (2,)), ((2,), (4, 1)), ((1, 2), (3, 2))],
)
def test_leading_dimensions_broadcast(device, of_values, of_x):
    X, values = reals(device, *of_x, COLS, K), None if of_values is None else reals(device, *of_values, NNZ)
    inputs = [X] if values is None else [X, values]
    assert_agree(shared(device)(X, values), expected_spmm(GRAPH, X, values), inputs)


@pytest.mark.parametrize(("of_u", "of_v"), [((2,), (2,)), ((), (2,)), ((3, 1), (2,))])
def test_the_leading_dimensions_of_sddmm_broadcast(device, of_u, of_v):
    U, V = reals(device, *of_u, ROWS, K), reals(device, *of_v, COLS, K)
    assert_agree(shared(device).sddmm(U, V), expected_sddmm(GRAPH, U, V), [U, V])


def test_vectors_and_strided_operands(device):
    adj, x, wide = shared(device), reals(device, COLS), reals(device, K, 2 * COLS + 1)
    assert_agree(adj(x), expected_spmm(GRAPH, x[:, None])[:, 0], [x])
    values = reals(device, NNZ, 2)
    assert_agree(
        adj(wide.T[1::2], values[:, 1]), expected_spmm(GRAPH, wide.T[1::2], values[:, 1]), [wide, values]
    )


@pytest.mark.parametrize("name", ["no entries", "no rows", "no columns", "mixed rows, shuffled"])
def test_awkward_matrices(device, name):
    A = AWKWARD[name]()
    adj, X = SparseMM(A, trainable=True).to(device), integers(device, A.shape[1], 4)
    assert_agree(adj(X), expected_spmm(A, X, adj.values), [X, adj.values], rtol=0, atol=0)


def test_a_maximum_over_nothing_has_a_zero_gradient(device):
    X = integers(device, 5, 4)
    Y, grad = with_gradients(SparseMM(AWKWARD["no entries"](), reduce="max").to(device)(X), [X])
    assert (Y.tolist(), grad.tolist()) == ([[0] * 4] * 9, [[0] * 4] * 5)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_forward_and_backward_repeat_bit_for_bit(device, reduce):
    A = shuffled(mixed())
    adj = SparseMM(A, reduce=reduce).to(device)
    inputs = [reals(device, *shape, dtype=torch.float32) for shape in [(A.shape[1], 256), (A.nnz,)]]
    first, *later = (with_gradients(adj(*inputs), inputs) for _ in range(4))
    torch.testing.assert_close(later, [first] * 3, rtol=0, atol=0)


def test_torch_func(device):
    def loss_of(multiply):
        return lambda X, values: multiply(X, values).sin().sum()

    def expected(X, values):
        row, col, _ = entries(GRAPH, device)
        places = torch.eye(ROWS, dtype=X.dtype, device=device)[row.long()]
        return places.T @ (values[:, None] * X[col.long()])

    X, values = reals(device, COLS, K).detach(), reals(device, NNZ).detach()
    batch, heads = reals(device, COLS, 4, K).detach(), reals(device, NNZ, 4).detach()
    transforms = [
        lambda f: torch.func.vmap(f, (1, None))(batch, values),
        lambda f: torch.func.vmap(f, (None, 1))(X, heads),
        lambda f: torch.func.vmap(torch.func.grad(loss_of(f), (0, 1)), (1, 1))(batch, heads),
        lambda f: torch.func.jvp(f, (X, values), (X + 1, values + 1)),
        lambda f: torch.func.vjp(f, X, values)[1](X.new_ones(ROWS, K)),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(loss_of(f), 0), 1)(X, values),
        lambda f: torch.func.hessian(loss_of(f), 1)(X, values),
    ]
    for transform in transforms:
        torch.testing.assert_close(transform(shared(device)), transform(expected))


def test_torch_func_takes_a_mean_and_a_maximum(device):
    X = reals(device, COLS, K)
    for reduce in ["mean", "max"]:
        got = torch.func.grad(lambda X, reduce=reduce: shared(device)(X, reduce=reduce).sum())(X)
        torch.testing.assert_close(
            got, torch.autograd.grad(expected_spmm(GRAPH, X, None, reduce).sum(), X)[0]
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_casts_as_for_mm(device, dtype):
    adj, X, values = shared(device, torch.float32), integers(device, COLS, K), integers(device, NNZ)
    with torch.autocast(device.type, dtype):
        fixed, lent, cast = adj(X), adj(X, values), adj(X.to(dtype))
        assert shared(device)(X.double()).dtype == torch.float64
    assert_agree(fixed, expected_spmm(GRAPH, X).to(dtype), [X])
    assert_agree(lent, expected_spmm(GRAPH, X, values).to(dtype), [X, values])
    assert torch.equal(cast, fixed)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda adj, X: adj(X.float()), TypeError, "X of dtype torch.float64.*got torch.float32"),
        (lambda adj, X: adj(X, X.new_ones(NNZ).float()), TypeError, "values of dtype torch.float64.*float32"),
        (lambda adj, X: adj(X.long(), X.new_ones(NNZ).long()), TypeError, "float32.*got torch.int64"),
        (lambda adj, X: adj(X.to("meta")), ValueError, "X on c.*got it on meta"),
        (lambda adj, X: adj(X.T), ValueError, r"X of shape \(..., 6, k\), got \(3, 6\)"),
        (lambda adj, X: adj(X[0, 0]), ValueError, r"X of shape \(..., 6, k\), got \(\)"),
        (lambda adj, X: adj(X, X[0]), ValueError, r"values of shape \(..., 15\), got \(3,\)"),
        (lambda adj, X: adj(X.expand(2, -1, -1), X.new_ones(3, NNZ)), ValueError, r"got \(3,\) and \(2,\)"),
        (lambda adj, X: adj(X, X.new_ones(0, NNZ)), ValueError, "at least one head"),
        (lambda adj, X: adj(X.to_sparse()), TypeError, "dense torch tensor, got a torch.sparse_coo"),
        (lambda adj, X: adj(X.cpu().numpy()), TypeError, "dense torch tensor, got ndarray"),
        (lambda adj, X: adj(X, reduce="prod"), ValueError, "'min'.*got 'prod'"),
        (lambda adj, X: adj.sddmm(X, X), ValueError, r"U of shape \(..., 7, k\), got \(6, 3\)"),
        (
            lambda adj, X: adj.sddmm(X.new_ones(7, 2), X),
            ValueError,
            r"V of shape \(..., 6, 2\), got \(6, 3\)",
        ),
        (lambda adj, X: adj.softmax(X), ValueError, r"scores of shape \(..., 15\), got \(6, 3\)"),
        (lambda adj, X: spmm(adj, X, k=4), TypeError, "pass k when you make it"),
        (lambda adj, X: spmm(GRAPH, X), TypeError, "or a SparseMM.*got coo_array"),
    ],
)
def test_a_wrong_operand_names_what_was_expected_and_what_came(device, call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(shared(device), reals(device, COLS, K).detach())
    assert isinstance(caught.value, sdtvm.Error)


def test_forward_mode_over_forward_mode(device):
    adj, one = SparseMM(torch.ones(1, 1).to_sparse()).to(device), torch.ones(1, device=device)

    def derivative(function):
        return lambda s: torch.func.jvp(function, (s,), (one,))[1]

    for square in (lambda s: adj(s, values=s), lambda s: adj.sddmm(s[None], s[None])):
        assert derivative(derivative(square))(one).item() == 2


def test_a_gradient_that_torch_knows_to_be_zero(device):
    X = reals(device, COLS, K)
    shared(device)(X).sgn().sum().backward()
    assert not X.grad.any()


def test_half_precision_overflows_only_where_the_result_does(device):
    U = torch.full((1, 64), 40.0, device=device).half()
    assert SparseMM(torch.tensor([[1 / 64]]).to_sparse()).to(device).half().sddmm(U, U).item() == 1600
    huge = SparseMM(torch.tensor([[1e6]]).to_sparse()).to(device)
    assert torch.equal(huge(U, values=U[0, :1]), U * 40)
