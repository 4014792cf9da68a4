"""Accelerated layers give the results and gradients of PyG's own."""

import pytest
import torch
from torch_geometric import nn

from tests.integrations.pyg.twins import FEATURES as F
from tests.integrations.pyg.twins import NODES, assert_alike, edges, outcome, reals, twins

BACKWARDS = {"flow": "target_to_source"}
WEIGHTED = {
    "gcn": lambda: nn.GCNConv(F, 5),
    "gcn improved": lambda: nn.GCNConv(F, 5, improved=True, bias=False),
    "gcn without loops": lambda: nn.GCNConv(F, 5, add_self_loops=False),
    "gcn unnormalised": lambda: nn.GCNConv(F, 5, normalize=False),
    "gcn backwards": lambda: nn.GCNConv(F, 5, **BACKWARDS),
    "gcn mean": lambda: nn.GCNConv(F, 5, aggr="mean"),
    "gcn max": lambda: nn.GCNConv(F, 5, aggr="max"),
    "appnp": lambda: nn.APPNP(3, 0.1),
    "appnp plain": lambda: nn.APPNP(2, 0.3, normalize=False),
    "sg": lambda: nn.SGConv(F, 5, K=2),
    "lg": lambda: nn.LGConv(),
    "lg plain": lambda: nn.LGConv(normalize=False),
    "graph": lambda: nn.GraphConv(F, 5),
    "graph mean": lambda: nn.GraphConv(F, 5, aggr="mean", **BACKWARDS),
    "graph min": lambda: nn.GraphConv(F, 5, aggr="min"),
    "simple": lambda: nn.SimpleConv(),
    "simple loops": lambda: nn.SimpleConv("mean", "self_loop"),
    "simple cat": lambda: nn.SimpleConv("max", "cat"),
    "simple sum": lambda: nn.SimpleConv("add", "sum"),
}
UNWEIGHTED = {
    "sage": lambda: nn.SAGEConv(F, 5),
    "sage max": lambda: nn.SAGEConv(F, 5, "max", normalize=True, project=True),
    "sage rootless": lambda: nn.SAGEConv(F, 5, nn.SumAggregation(), root_weight=False),
    "gin": lambda: nn.GINConv(torch.nn.Linear(F, 5), train_eps=True),
    "gat": lambda: nn.GATConv(F, 4, heads=3),
    "gat averaged": lambda: nn.GATConv(F, 4, heads=3, concat=False, residual=True, negative_slope=0.1),
    "gat plain": lambda: nn.GATConv(F, 4, heads=3, add_self_loops=False, bias=False, **BACKWARDS),
    "gatv2": lambda: nn.GATv2Conv(F, 4, heads=3),
    "gatv2 shared": lambda: nn.GATv2Conv(
        F, 4, 3, False, share_weights=True, residual=True, add_self_loops=False
    ),
    "transformer": lambda: nn.TransformerConv(F, 4, heads=3),
    "transformer gated": lambda: nn.TransformerConv(F, 4, heads=3, concat=False, beta=True),
    "transformer rootless": lambda: nn.TransformerConv(F, 4, heads=3, root_weight=False),
}
BIPARTITE = {
    "sage": lambda: nn.SAGEConv((F, 3), 5),
    "graph": lambda: nn.GraphConv((F, 3), 5, "max"),
    "gat": lambda: nn.GATConv((F, 3), 4, heads=3, residual=True),
    "gatv2": lambda: nn.GATv2Conv((F, 3), 4, heads=3),
    "transformer": lambda: nn.TransformerConv((F, 3), 4, heads=3),
}


def positive(device, count):
    return (torch.rand(count, dtype=torch.float64) + 0.5).to(device).requires_grad_()


@pytest.mark.parametrize("name", WEIGHTED | UNWEIGHTED)
def test_a_layer_matches_on_an_awkward_graph_and_on_none(anywhere, name):
    pair, x = twins((WEIGHTED | UNWEIGHTED)[name](), anywhere), reals(anywhere, NODES, F)
    for edge_index in (edges(anywhere), edges(anywhere)[:, :0]):
        assert_alike(pair, x, edge_index)


@pytest.mark.parametrize("name", WEIGHTED)
def test_edge_weights_and_their_gradients(anywhere, name):
    pair, x, edge_index = twins(WEIGHTED[name](), anywhere), reals(anywhere, NODES, F), edges(anywhere)
    weights = positive(anywhere, edge_index.shape[1])
    weights.data[edge_index[0] == edge_index[1]] = 1.5  # on a GPU, PyG keeps any one of a node's loops
    assert_alike(pair, x, edge_index, weights)
    assert_alike(pair, x, edge_index[:, :0], positive(anywhere, 0))


def test_a_nodes_last_self_loop_keeps_its_weight():
    edge_index = edges("cpu")
    assert_alike(
        twins(nn.GCNConv(F, 5), "cpu"),
        reals("cpu", NODES, F),
        edge_index,
        positive("cpu", edge_index.shape[1]),
    )


@pytest.mark.parametrize("name", BIPARTITE)
@pytest.mark.parametrize("targets", [25, 70])
def test_bipartite_graphs(device, name, targets):
    x = reals(device, NODES, F), reals(device, targets, 3)
    assert_alike(twins(BIPARTITE[name](), device), x, edges(device, NODES, targets))


@pytest.mark.parametrize("name", ["sage", "gat"])
def test_targets_without_features(device, name):
    pair, x = twins(BIPARTITE[name](), device), (reals(device, NODES, F), None)
    assert_alike(pair, x, edges(device, NODES, 25), size=(NODES, 25))
    assert_alike(pair, x, edges(device))


@pytest.mark.parametrize("fill", ["mean", "add", "max", 0.5, torch.tensor([1.0, 2.0])], ids=str)
def test_gat_with_edge_features(anywhere, fill):
    pair, edge_index = twins(nn.GATConv(F, 4, 3, edge_dim=2, fill_value=fill), anywhere), edges(anywhere)
    assert_alike(pair, reals(anywhere, NODES, F), edge_index, reals(anywhere, edge_index.shape[1], 2))


@pytest.mark.parametrize(
    "options",
    [{}, {"num_bases": 2}, {"num_blocks": 2}, {"aggr": "max", "root_weight": False}, BACKWARDS],
    ids=str,
)
def test_relations(device, options):
    pair, edge_index = twins(nn.RGCNConv(F, 4, 3, **options), device), edges(device)
    types = torch.randint(3, edge_index.shape[1:]).to(device)
    assert_alike(pair, reals(device, NODES, F), edge_index, types)
    types.remainder_(2)
    assert_alike(pair, reals(device, NODES, F), edge_index, types)
    assert_alike(pair, reals(device, NODES, F), edge_index[:, :0], types[:0])


def test_relations_between_nodes_without_features_and_between_two_kinds(device):
    edge_index = edges(device, NODES, 25)
    types, numbers = torch.randint(3, edge_index.shape[1:]).to(device), torch.randperm(NODES).to(device)
    for x in (None, numbers):
        assert_alike(twins(nn.RGCNConv(NODES, 4, 3, num_bases=2), device), x, edge_index, types)
    assert_alike(
        twins(nn.RGCNConv((F, 3), 4, 3), device),
        (reals(device, NODES, F), reals(device, 25, 3)),
        edge_index,
        types,
    )


@pytest.mark.parametrize("width", [1, 12, 67, 260])
@pytest.mark.parametrize("reduction", ["mean", "max"])
def test_any_width(anywhere, width, reduction):
    edge_index = edges(anywhere)
    weights = positive(anywhere, edge_index.shape[1])
    assert_alike(
        twins(nn.SimpleConv(reduction), anywhere), reals(anywhere, NODES, width), edge_index, weights
    )


@pytest.mark.slow
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (1, 7), (5, 12), (40, 2), (2, 256)])
@pytest.mark.parametrize("layer", [nn.GATConv, nn.GATv2Conv, nn.TransformerConv])
def test_any_heads(anywhere, layer, heads, width):
    assert_alike(twins(layer(F, width, heads), anywhere), reals(anywhere, NODES, F), edges(anywhere))


def test_ties_share_a_maximums_gradient(anywhere):
    x = torch.randint(-1, 2, (NODES, F)).to(anywhere, torch.float64).requires_grad_()
    assert_alike(twins(nn.SimpleConv("max"), anywhere), x, edges(anywhere))


def test_leading_dimensions_strides_and_int32(device):
    pair, edge_index = twins(nn.GCNConv(F, 5), device), edges(device)
    assert_alike(pair, reals(device, 2, 3, NODES, F), edge_index.T.contiguous().T)
    assert_alike(twins(nn.SimpleConv(), device), reals(device, F, NODES + 1).T[1:], edge_index)
    x = reals(device, NODES, F)
    assert torch.equal(pair[1](x, edge_index.int()), pair[1](x, edge_index))
    torch.testing.assert_close(*(layer(x.detach().to_sparse(), edge_index) for layer in pair))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GCNConv(F, 5, cached=True),
        lambda: nn.APPNP(2, 0.1, cached=True),
        lambda: nn.SGConv(F, 5, cached=True),
    ],
)
def test_a_cached_layer_keeps_its_first_graph_until_it_is_reset(device, make):
    pair, x = twins(make(), device), reals(device, NODES, F)
    for seed in (0, 1, 2):
        torch.testing.assert_close(*(layer(x, edges(device, seed=seed)) for layer in pair))
        for layer in pair if seed == 1 else ():
            torch.manual_seed(0)
            layer.reset_parameters()


def test_sums_have_second_derivatives(device):
    (_, layer), edge_index = twins(nn.LGConv(), device), edges(device, 9, 9, count=0)[:, :20]
    inputs = reals(device, 9, 2), positive(device, 20)
    assert torch.autograd.gradgradcheck(lambda x, weights: layer(x, edge_index, weights), inputs)


@pytest.mark.parametrize("name", ["gat", "gatv2", "transformer"])
@pytest.mark.parametrize("size", [1e3, 1e12])
def test_extreme_scores_give_no_nan(anywhere, name, size):
    pair, x = (
        twins(UNWEIGHTED[name](), anywhere, torch.float32),
        reals(anywhere, NODES, F, dtype=torch.float32),
    )
    expected, got = (outcome(layer, x * size, edges(anywhere)) for layer in pair)
    torch.testing.assert_close(got[0], expected[0], rtol=1e-3, atol=1e-3 * size)
    assert not any((own.isnan() & ~theirs.isnan()).any() for own, theirs in zip(got, expected, strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GCNConv(F, 16),
        lambda: nn.SAGEConv(F, 16, "max"),
        lambda: nn.GATConv(F, 16, 8),
        lambda: nn.TransformerConv(F, 16, 2),
    ],
)
def test_narrower_dtypes_are_as_close_as_their_rounding(anywhere, make, dtype):
    (exact, layer), x = twins(make(), anywhere, dtype), reals(anywhere, NODES, F, dtype=dtype)
    got, expected = outcome(layer, x, edges(anywhere)), outcome(exact.double(), x.double(), edges(anywhere))
    for own, theirs in zip(got[:2], expected, strict=False):
        assert own.dtype == dtype
        assert (own - theirs).norm() < 16 * torch.finfo(dtype).eps * theirs.norm()


@pytest.mark.parametrize("name", ["gcn", "sage max", "gat", "gatv2", "transformer"])
def test_both_passes_repeat_bit_for_bit(device, name):
    _, layer = twins((WEIGHTED | UNWEIGHTED)[name](), device, torch.float32)
    x, edge_index = reals(device, 3000, F, dtype=torch.float32), edges(device, 3000, 3000, 60_000)
    edge_index[1, ::5] = 7
    torch.testing.assert_close(*(outcome(layer, x, edge_index.clone()) for _ in range(2)), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "gatv2", "transformer"])
def test_autocast(device, name):
    pair, x = (
        twins((WEIGHTED | UNWEIGHTED)[name](), device, torch.float32),
        reals(device, NODES, F, dtype=torch.float32),
    )
    expected = pair[0](x, edges(device))
    with torch.autocast(device.type, torch.bfloat16):
        got = outcome(pair[1], x, edges(device))[0]
    assert (got - expected).norm() < 0.03 * expected.norm()
