"""A model that holds a SparseMM, outside its process: as an exported program, and as a checkpoint."""

import pytest
import torch
from torch import nn

import sdtvm
from sdtvm.testing.awkward import shuffled
from sdtvm.torch import SparseLinear, SparseMM
from tests.integrations.torch.graphs import (
    COLS,
    GRAPH,
    NNZ,
    OTHER,
    assert_agree,
    expected_spmm,
    integers,
    reals,
)
from tests.support.processes import printed


class Network(nn.Module):
    def __init__(self, A=GRAPH, **options):
        super().__init__()
        self.adj, self.linear = SparseMM(A, **options), SparseLinear.from_dense(nn.Linear(4, 4))

    def forward(self, X):
        H = self.adj(self.linear(X), reduce="max")
        return self.adj.t()(self.adj.attention(H[:, None], X[:, None], X[:, None])[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_in_another_process(device, tmp_path, strict):
    model, X = Network().to(device), integers(device, COLS, 4).detach()
    program = torch.export.export(model, (X,), strict=strict)
    expected = model(X.requires_grad_())
    expected = [expected, *torch.autograd.grad(expected.sum(), X)]
    model.adj.update_values(torch.zeros(NNZ))
    torch.testing.assert_close(program.module()(X), expected[0])
    torch.export.save(program, path := tmp_path / "model.pt2")
    results = printed(
        "import json, torch, sdtvm.torch\n"
        f"X = torch.tensor({X.tolist()}, device='{device}', requires_grad=True)\n"
        f"Y = torch.export.load({str(path)!r}).module()(X)\n"
        "print(json.dumps([Y.tolist(), torch.autograd.grad(Y.sum(), X)[0].tolist()]))"
    )
    torch.testing.assert_close([torch.tensor(own, device=device) for own in results], expected)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_models_checkpoint_loads_onto_another_graph(persistent):
    trained, other = (Network(own, persistent=persistent) for own in (GRAPH, OTHER))
    other.load_state_dict(trained.state_dict())
    assert torch.equal(other.linear.weight, trained.linear.weight)
    assert torch.equal(other.adj(X := integers("cpu", COLS, 4)), expected_spmm(OTHER, X))
    assert any(key.startswith("adj") for key in trained.state_dict()) == persistent


@pytest.mark.parametrize("persistent", [False, True])
def test_a_checkpoint_of_the_same_pattern_restores_the_values(persistent):
    loaded, X = Network(persistent=persistent), integers("cpu", COLS, 4)
    loaded.load_state_dict(Network(2 * GRAPH).state_dict())
    assert torch.equal(loaded.adj(X), expected_spmm(2 * GRAPH, X))


def test_a_checkpoint_in_another_entry_order_restores_the_values():
    loaded, X = Network(), integers("cpu", COLS, 4)
    loaded.load_state_dict(Network(shuffled(2 * GRAPH)).state_dict())
    assert torch.equal(loaded.adj(X), expected_spmm(2 * GRAPH, X))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_the_transpose_shares_values_and_entry_order(device, reduce):
    adj, X = (
        SparseMM(GRAPH, trainable=True, dtype=torch.float64, reduce=reduce).to(device),
        reals(device, 7, 3),
    )
    transposed, U = adj.t(), reals(device, COLS, 3)
    adj.update_values(torch.randn(NNZ))
    assert (transposed.shape, transposed.t()) == (GRAPH.shape[::-1], adj)
    assert_agree(transposed @ X, expected_spmm(GRAPH.T, X, adj.values, reduce), [X, adj.values])
    assert torch.equal(transposed.sddmm(U, X), adj.sddmm(X, U))
    torch.testing.assert_close(
        transposed.softmax(adj.values), SparseMM(GRAPH.T).to(device).softmax(adj.values)
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_torch_jit_is_refused():
    for convert in (torch.jit.script, lambda model: torch.jit.trace(model, torch.ones(COLS, 4))):
        with pytest.raises(sdtvm.InputError, match=r"torch\.jit cannot"):
            convert(Network())
