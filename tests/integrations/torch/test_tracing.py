"""The registered operators, under opcheck, torch.compile and other tracers."""

import gc

import pytest
import scipy.sparse as sp
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import sdtvm
from sdtvm.torch import SparseMM, spmm
from tests.integrations.torch.graphs import (
    COLS,
    GRAPH,
    NNZ,
    OTHER,
    ROWS,
    K,
    assert_agree,
    expected_spmm,
    integers,
    reals,
    shared,
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    """Traced in full, forward and backward, without the seconds that generating code takes."""
    return torch.compile(function, backend="aot_eager", **{"fullgraph": True} | options)


@pytest.mark.slow
def test_opcheck(device):
    adj, ops = shared(device), torch.ops.sdtvm
    handle, X, values, U = adj._handle, reals(device, COLS, K), reals(device, NNZ), reals(device, ROWS, K)
    graph, heads = (handle, ROWS, COLS, NNZ), [reals(device, nodes, 2, K) for nodes in (ROWS, COLS, COLS)]
    edges = torch.tensor([[0, 5, 5], [6, 1, 1]], device=device)
    grouped = ops.group(edges, ROWS, COLS, 0, False, False, 2), ROWS, COLS, 3
    looped = ops.group(edges, 7, 7, 7, True, False, 2), 7, 7, 10
    for operator, arguments in [
        (ops.product, (None, X, handle, ROWS, NNZ, False, "sum")),
        (ops.product, (values, U, handle, COLS, NNZ, True, "sum")),
        (ops.product, (values, X, handle, ROWS, NNZ, False, "mean")),
        (ops.product, (values, X, handle, ROWS, NNZ, False, "max")),
        (ops.sample, (U, X, handle, NNZ)),
        (ops.extremum, (values, X, *graph, False, True, False)),
        (ops.aggregate, (X, reals(device, 3), *grouped, False, 1.0, 0.0)),
        (ops.edge_dots, (U, X, *grouped, 0.0, 0.0)),
        (ops.attend, (*heads, None, None, None, *graph, False, "dot", 0.5, 0.0)),
        (
            ops.gat,
            (
                reals(device, 7, 2 * K),
                *(reals(device, 1, 2, K) for _ in "QK"),
                None,
                None,
                *looped,
                "gat 0.2",
                0.0,
            ),
        ),
        (ops.copy_stored, (X.detach(), handle, "values", NNZ)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


def test_a_first_call_compiles_and_outlives_its_module(device):
    adj, X = SparseMM(GRAPH, trainable=True).to(device), integers(device, COLS, K)
    Y, values = torch.compile(spmm, fullgraph=True)(adj, X), adj.values
    del adj
    torch.compiler.reset()
    gc.collect()
    assert_agree(Y, expected_spmm(GRAPH, X, values), [X, values])


@pytest.mark.slow
def test_generated_code_agrees_with_eager(device):
    def attend(U, V):
        return adj(adj(V, adj.softmax(adj.sddmm(U, V)), reduce="mean")[:COLS], reduce="max")

    adj, U, V = shared(device), reals(device, ROWS, K), reals(device, COLS, K)
    assert_agree(torch.compile(attend, fullgraph=True)(U, V), attend(U, V), [U, V])


def test_one_graph_serves_two_matrices_and_sees_updates(device):
    first, second = SparseMM(GRAPH).to(device), SparseMM(OTHER).to(device)
    multiply, X = compiled(spmm), integers(device, COLS, K)
    assert_agree(multiply(first, X), expected_spmm(GRAPH, X), [X])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_agree(multiply(second, X), expected_spmm(OTHER, X), [X])
        first.update_values(ones := torch.ones(NNZ, device=device))
        assert_agree(multiply(first, X), expected_spmm(GRAPH, X, ones), [X])


@pytest.mark.parametrize(
    "reduce", ["sum", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mean", "max"))]
)
def test_attention_compiles_with_heads(device, reduce):
    def attend(U, V):
        return adj(V, adj.softmax(adj.sddmm(U, V)), reduce=reduce)

    adj, U, V = shared(device), reals(device, 2, ROWS, K), reals(device, 2, COLS, K)
    assert_agree(compiled(attend)(U, V), attend(U, V), [U, V])


@pytest.mark.slow
def test_batches_and_widths_may_be_dynamic(device):
    multiply = compiled(shared(device), dynamic=True)
    for batch, width in [(2, K), (4, K), (3, 2)]:
        X = reals(device, batch, COLS, width)
        assert_agree(multiply(X), expected_spmm(GRAPH, X), [X])


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_call_notices_a_sort_in_place(device, backend):
    A = GRAPH.tocsr() @ sp.eye_array(COLS, format="csr")  # whose columns SciPy leaves unsorted
    adj = SparseMM(A).to(device)
    multiply = torch.compile(adj, backend=backend, fullgraph=True)
    X, values = reals(device, COLS, K), reals(device, A.nnz)
    assert_agree(multiply(X, values), expected_spmm(A, X, values), [X, values])
    A.sort_indices()
    with pytest.raises(sdtvm.InputError, match="sorted in place"):
        multiply(X, values)
    assert_agree(multiply(X), expected_spmm(A, X), [X])


def test_autocast_and_vmap_compile(device):
    multiply, X = compiled(shared(device, torch.float32)), integers(device, COLS, K)
    with torch.autocast(device.type, torch.bfloat16):
        Y = multiply(X)
    assert_agree(Y, expected_spmm(GRAPH, X).bfloat16(), [X])
    adj, batch = shared(device), reals(device, 2, COLS, K)
    assert_agree(compiled(torch.func.vmap(lambda X: adj(X)))(batch), expected_spmm(GRAPH, batch), [batch])


def test_a_compiled_call_keeps_its_tangent(device):
    adj, X, tangent = shared(device), reals(device, COLS, K).detach(), reals(device, COLS, K).detach()

    def derivative(X, tangent):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(adj(forward_ad.make_dual(X, tangent))).tangent

    for function in [derivative, lambda X, tangent: torch.func.jvp(adj, (X,), (tangent,))[1]]:
        got = compiled(function, fullgraph=False)(X, tangent)
        torch.testing.assert_close(got, expected_spmm(GRAPH, tangent))


@pytest.mark.filterwarnings("ignore:Sparse .* is in beta")
def test_a_sparse_tensor_breaks_the_graph_and_stays_right(device):
    dense, X = torch.from_numpy(GRAPH.toarray()).to(device), integers(device, COLS, K)
    A = dense.to_sparse_csr()
    assert_agree(compiled(lambda X: spmm(A, X + 1), fullgraph=False)(X), dense @ (X + 1), [X])


def test_a_trace_holds_the_product_and_names_a_lost_matrix(device):
    adj, X = SparseMM(GRAPH).to(device), integers(device, COLS, K).detach()
    traced = make_fx(adj)(X)
    assert torch.equal(traced(X + 1), expected_spmm(GRAPH, X + 1))
    with pytest.raises(sdtvm.InputError, match="is gone"):
        torch.ops.sdtvm.product(None, X, adj._handle ^ 1, ROWS, NNZ, False, "sum")
