"""The examples, and their layers beside PyG's."""

import pytest
import torch

from examples import gat, gcn
from sdtvm.torch import SparseMM
from tests.integrations.torch.graphs import COLS, GRAPH, ROWS, K, assert_agree, entries, reals, shared

NODES = 40


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric")


@pytest.fixture
def edge_index(device):
    return gcn.communities(NODES, 2)[0].to(device)


@pytest.mark.parametrize("example", [gcn, pytest.param(gat, marks=pytest.mark.slow)], ids=["gcn", "gat"])
def test_the_networks_find_the_communities(device, example):
    assert example.main(device, nodes=1000) > 0.75  # the features alone give about 0.55


def test_the_normalised_graph_is_that_of_gcnconv(pyg, device, edge_index):
    conv, X = pyg.nn.GCNConv(K, K, add_self_loops=False, bias=False).to(device), reals(device, NODES, K)
    got = gcn.normalised(edge_index, NODES)(conv.lin(X.float()))
    assert_agree(got, conv(X.float(), edge_index), [X, conv.lin.weight], rtol=1e-3, atol=1e-3)


def test_the_attention_layer_is_gatconv(pyg, device, edge_index):
    layer = gat.GAT(SparseMM.from_edge_index(edge_index), 5, K, heads=2).to(device, torch.float64)
    conv = pyg.nn.GATConv(5, K, heads=2, add_self_loops=False, bias=False).to(device, torch.float64)
    with torch.no_grad():
        conv.lin.weight.copy_(layer.linear.weight)
        conv.att_dst.copy_(layer.attention[..., 0])
        conv.att_src.copy_(layer.attention[..., 1])
    X = reals(device, NODES, 5)
    assert_agree(layer(X).flatten(1), conv(X, edge_index), [X])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_reductions_are_those_of_pyg(pyg, device, reduce):
    row, col, _ = entries(GRAPH, device)
    edge_index, X, weights = torch.stack([col, row]).long(), reals(device, COLS, K), reals(device, len(row))
    expected = pyg.nn.SimpleConv(reduce)((X, None), edge_index, weights, size=(COLS, ROWS))
    assert_agree(shared(device)(X, weights, reduce=reduce), expected, [X, weights])


def test_an_edge_index_object_brings_its_size(pyg, device):
    edge_index = pyg.EdgeIndex([[0, 1], [2, 0]], sparse_size=(4, 5), device=device)
    state = SparseMM.from_edge_index(edge_index).state_dict()
    assert (state["shape"].tolist(), state["indices"].tolist()) == ([5, 4], [[2, 0], [0, 1]])
