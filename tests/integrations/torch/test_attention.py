"""`SparseMM.attention`, against torch's own operations."""

import pytest
import torch
from tvm.script import tirx as T

import sdtvm
from sdtvm.testing.awkward import mixed, shuffled
from sdtvm.torch import SparseMM
from tests.integrations.torch.graphs import COLS, GRAPH, NNZ, ROWS, assert_agree, entries, reals, shared

H, W = 2, 4


def expected(A, Q, K, V, score=lambda q, k: (q * k).sum(-1) / W**0.5):
    row, col, _ = (own.long() for own in entries(A, Q.device))
    weights = score(Q[row], K[col]).exp()
    weights = weights / weights.new_zeros(Q.shape[:2]).index_add(0, row, weights)[row]
    return V.new_zeros(len(Q), *V.shape[1:]).index_add(0, row, weights[..., None] * V[col])


def operands(device, A=GRAPH, **options):
    return [reals(device, nodes, H, W, **options) for nodes in (*A.shape, A.shape[1])]


def test_results_and_gradients_with_cut_rows_and_a_bias(device):
    A = shuffled(mixed())
    adj, inputs = SparseMM(A, dtype=torch.float64).to(device), operands(device, A)
    assert_agree(adj.attention(*inputs), expected(A, *inputs), inputs)
    for shape in ((A.nnz, H), (A.nnz,)):
        bias = reals(device, *shape)
        biased = expected(A, *inputs, lambda q, k, bias=bias: 0.3 * (q * k).sum(-1) + bias.view(A.nnz, -1))
        assert_agree(adj.attention(*inputs, bias=bias, scale=0.3), biased, [*inputs, bias])


def test_keys_that_are_the_values_and_the_transpose(device):
    Q, _, V = operands(device)
    assert_agree(shared(device).attention(Q, V, V), expected(GRAPH, Q, V, V), [Q, V])
    inputs = operands(device, GRAPH.T)
    assert_agree(shared(device).t().attention(*inputs), expected(GRAPH.T, *inputs), inputs)


def test_every_function_of_a_users_score_has_its_derivative(device):
    def term(F, q, k, w):
        smooth = (
            F.sin(q) * F.cos(k) + F.erf(q / (2 + k * k)) - F.log1p(F.exp(w * k)) + F.sqrt(1 + F.abs(q - w))
        )
        return smooth + F.sigmoid(k) * F.log(2 + q * q)

    score = sdtvm.Score(lambda q, k, w: term(T, q, k, w) + T.max(q, k) + T.if_then_else(w > 0, w, k), T.tanh)
    inputs, w = operands(device), reals(device, H, W)
    theirs = expected(
        GRAPH, *inputs, lambda q, k: (term(torch, q, k, w) + q.maximum(k) + w.where(w > 0, k)).sum(-1).tanh()
    )
    assert_agree(shared(device).attention(*inputs, score=score, weight=w), theirs, [*inputs, w])


def test_dropout_drops_its_share_and_the_same_edges_in_every_pass(device):
    adj, inputs = shared(device), operands(device)

    def dropped(*given):
        torch.manual_seed(3)
        return adj.attention(*given, dropout=0.4)

    assert torch.autograd.gradcheck(dropped, inputs)
    assert not adj.attention(*inputs, dropout=1).any()
    ones = torch.ones(5000, H, W, dtype=torch.float64, device=device)
    loops = SparseMM.from_edge_index(torch.arange(5000, device=device).expand(2, -1), dtype=torch.float64)
    kept = loops.attention(ones, ones, ones.clone(), dropout=0.25)[..., 0]
    assert kept.unique().tolist() == [0, 1 / 0.75]
    assert abs(kept.mean() - 1) < 0.03
    assert abs(torch.corrcoef(torch.stack([kept[1:, 0], kept[1:, 1], kept[:-1, 0]])).triu(1)).max() < 0.06


def test_equal_scores_too_high_for_a_log_sum_exp_share_the_gradient(device):
    Q, K, V = (torch.ones(nodes, H, W, device=device, requires_grad=True) for nodes in (ROWS, COLS, COLS))
    result = shared(device, torch.float32).attention(Q, K, V, bias=torch.full((NNZ,), 1e30, device=device))
    assert_agree(result, expected(GRAPH, Q, K, V), [V])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves(device, dtype):
    inputs = operands(device, dtype=dtype)
    exact = expected(GRAPH, *(own.double() for own in inputs)).to(dtype)
    assert_agree(shared(device).attention(*inputs), exact, inputs, rtol=0, atol=32 * torch.finfo(dtype).eps)


def test_vmap_and_torch_compile(device):
    adj, (Q, K, V) = shared(device), operands(device)
    many = torch.func.vmap(adj.attention, (0, None, None))(torch.stack([Q, 2 * Q]), K, V)
    assert_agree(many, torch.stack([expected(GRAPH, own, K, V) for own in (Q, 2 * Q)]), [Q, K, V])
    compiled = torch.compile(
        lambda *given: adj.attention(*given, score=sdtvm.Score.dot()), fullgraph=True, backend="aot_eager"
    )
    assert_agree(compiled(Q, K, V), expected(GRAPH, Q, K, V), [Q, K, V])


@pytest.mark.slow
def test_trials_tune_the_forward_pass(device):
    adj, inputs = SparseMM(GRAPH, dtype=torch.float64, trials=2).to(device), operands(device)
    assert_agree(adj.attention(*inputs), expected(GRAPH, *inputs), inputs)
    assert (
        "tuned"
        in sdtvm.build(
            sdtvm.Attention(H, W), GRAPH, dtype="float64", target=device.type.replace("cpu", "llvm")
        ).explain()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, Q, K, V: f(Q[:, 0], K[:, 0], V[:, 0]), r"for one head pass X\[:, None\]"),
        (lambda f, Q, K, V: f(K, Q, V), r"expected Q of shape \(7, heads, key_width\)"),
        (lambda f, Q, K, V: f(Q.float(), K, V), "Q of dtype torch.float64"),
        (lambda f, Q, K, V: f(Q, K, V[..., :0]), "heads that have columns"),
        (lambda f, Q, K, V: f(Q, K, V.repeat(1, 1, 65)), "may have 256"),
        (lambda f, Q, K, V: f(Q, K, V, bias=Q[0, 0]), r"bias of shape \(15, 2\) or \(15,\)"),
        (lambda f, Q, K, V: f(Q, K, V, score=sdtvm.Score.gatv2()), "needs weight="),
        (lambda f, Q, K, V: f(Q, K, V, dropout=1.5), "from 0 to 1"),
        (lambda f, Q, K, V: f(Q, K, V, scale=Q.sum()), "multiply Q by it"),
        (
            lambda f, Q, K, V: (
                torch.autograd.grad(f(Q, K, V).sum(), Q, create_graph=True)[0].sum().backward()
            ),
            "no second",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(sdtvm.InputError, match=message):
        call(shared("cpu").attention, *operands("cpu"))
