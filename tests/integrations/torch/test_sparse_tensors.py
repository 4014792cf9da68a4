"""torch's sparse tensors as operands of the functions."""

import gc

import pytest
import torch

import sdtvm
from sdtvm.integrations.torch import sparse_tensors
from sdtvm.integrations.torch.vectors import gpu_of
from sdtvm.torch import SparseMM, clear_cache, sddmm, softmax, spgemm, spmm
from tests.integrations.torch.graphs import COLS, GRAPH, ROWS, K, assert_agree, entries, integers, reals
from tests.support.setup import Place

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (is in beta|implicitly disabled)")

LAYOUTS = {
    "coo": torch.Tensor.to_sparse,
    "csr": torch.Tensor.to_sparse_csr,
    "csc": torch.Tensor.to_sparse_csc,
    "bsr": lambda dense: dense.to_sparse_bsr((1, 2)),
}


@pytest.fixture
def dense(device):
    return torch.from_numpy(GRAPH.toarray()).to(device)


def modules():
    return [known.module for known in sparse_tensors._recent]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_gradient_is_sparse_with_the_same_entries(device, dense, layout):
    A = LAYOUTS[layout](dense.cpu()).to(device).requires_grad_()
    X, G = integers(device, COLS, K), integers(device, ROWS, K, seed=3).detach()
    Y = spmm(A, X)
    grad_a, grad_x = torch.autograd.grad(Y, [A, X], G)
    assert torch.equal(Y, dense @ X)
    assert torch.equal(grad_x, dense.T @ G)
    is_stored = dense != 0
    if layout == "bsr":
        is_stored = is_stored.view(ROWS, -1, 2).any(-1).repeat_interleave(2, 1)
    assert (grad_a.layout, grad_a._nnz()) == (A.layout, A._nnz())
    assert torch.equal(grad_a.cpu().to_dense(), (G @ X.T * is_stored).cpu())


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_gradients_accumulate_in_a_sparse_leaf(layout):
    dense = torch.from_numpy(GRAPH.toarray())
    A, X = LAYOUTS[layout](dense).requires_grad_(), integers("cpu", COLS, K).detach()
    for _ in range(2):
        spmm(A, X).sum().backward()
    assert torch.equal(A.grad.to_dense(), 2 * X.sum(1) * (dense != 0))
    A.grad.zero_()
    assert torch.equal(spmm(A, X), dense @ X)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_gradcheck(layout):
    A = LAYOUTS[layout](torch.from_numpy(GRAPH.toarray()).double()).requires_grad_()
    assert torch.autograd.gradcheck(spmm, (A, reals("cpu", COLS, K)), masked=True)


def test_a_gradient_flows_on_to_the_values_of_an_unsorted_tensor(device, dense):
    indices = dense.nonzero().T.flip(1)
    values, X = dense[tuple(indices)].requires_grad_(), integers(device, COLS, K)
    A = torch.sparse_coo_tensor(indices, values, dense.shape)
    assert_agree(spmm(A, X), torch.zeros_like(dense).index_put(tuple(indices), values) @ X, [X, values])


def test_nothing_is_as_large_as_the_dense_matrix(device):
    size = 1_000_000
    indices, values = torch.tensor([[0, size - 1], [size - 1, 5]]), torch.tensor([2.0, 3.0])
    A = torch.sparse_coo_tensor(indices, values, (size, size)).to(device).requires_grad_()
    x = torch.arange(size, dtype=torch.float32, device=device, requires_grad=True)
    spmm(A, x).sum().backward()
    assert A.grad.coalesce().values().tolist() == [size - 1, 5]
    assert x.grad[[size - 1, 5, 0]].tolist() == [2, 3, 0]


def test_repeats_add_up_but_have_no_sparse_gradient(device, dense):
    row, col, values = entries(GRAPH, device)
    A, X = torch.sparse_coo_tensor(torch.stack([row, col]), values, dense.shape), integers(device, COLS, K)
    assert_agree(spmm(A, X), dense @ X, [X])
    with pytest.raises(sdtvm.InputError, match=r"repeats an entry.*coalesce"):
        spmm(A.requires_grad_(), X)


def test_a_pattern_is_found_again_and_is_never_stale(device):
    clear_cache()
    crow, col = torch.tensor([0, 1, 2], device=device), torch.tensor([0, 1], device=device)
    values, x = torch.tensor([1.0, 2.0], device=device), torch.tensor([10.0, 100.0], device=device)
    A = torch.sparse_csr_tensor(crow, col, values, (2, 2))
    assert spmm(A, x).tolist() == [10, 200]
    A.values().data.mul_(2)
    assert spmm(A, x).tolist() == spmm(A.clone(), x).tolist() == [20, 400]
    assert spmm(A.to(torch.int64), x).tolist() == [20, 400]
    assert len(modules()) == 1
    A.col_indices().data[0] = 1
    assert spmm(A, x).tolist() == [200, 400]
    assert len(modules()) == 2
    clear_cache()
    assert not modules()


def test_only_recent_patterns_are_kept(dense, monkeypatch):
    monkeypatch.setattr(sparse_tensors, "_KEPT", 2)
    clear_cache()
    for rows in [3, 4, 3, 5]:
        sparse_tensors.module_and_values(dense[:rows].to_sparse(), {})
    assert [module.shape[0] for module in modules()] == [5, 3]


def test_sddmm_takes_a_sparse_tensor(device, dense):
    U, V = integers(device, ROWS, K), integers(device, COLS, K)
    assert_agree(sddmm(dense.to_sparse_csr(), U, V), (dense * (U @ V.T))[dense != 0], [U, V])


def test_a_module_starts_on_the_device_of_its_tensor(device, dense):
    X = integers(device, COLS, K)
    assert torch.equal(SparseMM(dense.to_sparse_csr())(X), dense @ X)
    with pytest.raises(sdtvm.InputError, match="require a gradient"):
        SparseMM(dense.to_sparse().requires_grad_())


def test_building_spgemm_refuses_to_drop_a_gradient():
    A = torch.eye(3).to_sparse_csr().requires_grad_()
    with pytest.raises(sdtvm.InputError, match=r"A requires a gradient.*call sdtvm\.torch\.spgemm"):
        sdtvm.build("spgemm", A, target="llvm")
    with torch.no_grad():
        assert sdtvm.build("spgemm", A, target="llvm")().nnz == 3


def test_spgemm_takes_one_dtype(dense):
    A, B = dense.to_sparse_csr(), dense.T.contiguous().to_sparse_csr().requires_grad_()
    with pytest.raises(sdtvm.InputTypeError, match=r"torch\.float32.*got torch\.float64"):
        spgemm(A, dense.T.double().contiguous().to_sparse_csr())
    with torch.no_grad():
        C = spgemm(A, B)
    assert C.device == dense.device
    assert torch.equal(C.cpu().to_dense(), (dense @ dense.T).cpu())


def test_integer_entries_take_the_operands_dtype(dense):
    X = reals(dense.device, COLS, K)
    assert_agree(spmm(dense.long().to_sparse(), X), dense.double() @ X, [X])


def test_a_new_pattern_builds_nothing_and_stays_on_its_device(device, dense, monkeypatch):
    clear_cache()
    monkeypatch.setattr("sdtvm.integrations.torch.kernels.kernel_for", None)
    A, X = dense.to_sparse_csr().requires_grad_(), integers(device, COLS, K)
    with Place(gpu_of(device), "").downloads() as sizes:
        spmm(A, X).sum().backward()
    assert sum(sizes) <= 64
    assert torch.equal(X.grad, dense.sum(0)[:, None].expand(COLS, K))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_a_tensor_gives_what_its_module_does(device, dtype, reduce):
    row, col, values = entries(GRAPH, device)
    A = torch.sparse_coo_tensor(torch.stack([row, col]), values.detach().to(dtype), (ROWS, COLS))
    X, values = (own.detach().to(dtype).requires_grad_() for own in (integers(device, 2, COLS, K), values))
    results = [spmm(own, X, values, reduce=reduce) for own in (A, SparseMM(A))]
    gradients = [torch.autograd.grad(own.sum(), [X, values]) for own in results]
    torch.testing.assert_close((results[0], gradients[0]), (results[1], gradients[1]))
    torch.testing.assert_close(softmax(A, values), SparseMM(A).softmax(values))


def test_a_pattern_keeps_its_rounding_and_only_options_build_a_kernel(device, dense):
    clear_cache()
    A, X = dense.to_sparse_csr(), reals(device, COLS, K).detach().float()
    first = sdtvm.matmul(A, X)
    assert all(torch.equal(spmm(A, X), first) for _ in range(20))
    assert not modules()[0]._kernels.built
    for calls, is_quick in ((5, True), (10**8, False)):
        torch.testing.assert_close(spmm(A, X, calls=calls), first)
        (built,) = modules()[0]._kernels.built.values()
        assert (built[K].plan.strategy == "balanced_csr") == is_quick


def test_forgetting_a_pattern_waits_for_a_side_stream_that_reads_it(cuda):
    dense, X = torch.from_numpy(GRAPH.toarray()).to(cuda), integers(cuda, COLS, K).detach()
    module, values = sparse_tensors.module_and_values(dense.to_sparse_csr(), {})
    expected = module(X, values)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream(priority=-1)):  # which no other test has shown sdtvm
        torch.cuda._sleep(400_000_000)
        Y = module(X, values)
    del module
    clear_cache()
    gc.collect()
    assert side.query()
    assert torch.equal(Y, expected)
