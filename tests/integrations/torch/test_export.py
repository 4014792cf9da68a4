"""A model that holds a SparseMM, outside its process: as an exported program, and as a checkpoint."""

import pytest
import torch
from torch import nn

import sdtvm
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


def test_a_models_checkpoint_loads_onto_another_graph():
    trained, other, X = Network(), Network(OTHER), integers("cpu", COLS, 4)
    other.load_state_dict(trained.state_dict())
    assert torch.equal(other.linear.weight, trained.linear.weight)
    assert torch.equal(other.adj(X), expected_spmm(OTHER, X))
    assert not any(key.startswith("adj") for key in trained.state_dict())


@pytest.mark.parametrize("how", ["persistent", "updated"])
def test_a_checkpoint_that_holds_the_matrix_restores_it_or_is_refused(how):
    saved, loaded, X = Network(2 * GRAPH, persistent=how == "persistent"), Network(), integers("cpu", COLS, 4)
    if how == "updated":
        saved.adj.update_values(3 * GRAPH)
    loaded.load_state_dict(saved.state_dict())
    assert torch.equal(loaded.adj(X), saved.adj(X))
    assert list(loaded.state_dict()) == list(saved.state_dict())
    with pytest.raises(RuntimeError, match=r"delete adj.shape, adj.indices, adj.values from the checkpoint"):
        Network(OTHER).load_state_dict(saved.state_dict())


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
