"""SparseMM as a module: its kernels, its state and its copies."""

import copy
import gc
import io
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import sdtvm
from sdtvm.integrations.torch import kernels
from sdtvm.torch import SparseMM
from tests.integrations.torch.graphs import (
    COLS,
    GRAPH,
    NNZ,
    OTHER,
    ROWS,
    K,
    assert_agree,
    entries,
    expected_sddmm,
    expected_spmm,
    integers,
    reals,
    shared,
)
from tests.support.processes import ROOT, WITHOUT_TORCH

fixed_and_trainable = pytest.mark.parametrize("trainable", [False, True], ids=["fixed", "trainable"])


def built(adj):
    return {(role.kind, role.transposed): sorted(widths) for role, widths in adj._kernels.built.items()}


def assert_multiplies_by(adj, values, device, dtype=torch.float32):
    X = integers(device, COLS, K, dtype=dtype)
    assert_agree(adj(X), expected_spmm(GRAPH, X, values.detach().to(device, dtype)), [X])


def own_values():
    return torch.from_numpy(GRAPH.data.copy())


def test_torch_is_loaded_on_first_use_and_its_absence_is_explained():
    def run(text):
        return subprocess.run([sys.executable, "-c", text], cwd=ROOT, capture_output=True, text=True)

    assert run("import sys, sdtvm; print('torch' in sys.modules)").stdout == "False\n"
    assert "sdtvm.torch needs PyTorch" in run(WITHOUT_TORCH + "import sdtvm; sdtvm.torch").stderr
    assert all(callable(getattr(sdtvm.torch, name)) for name in sdtvm.torch.__all__)


def test_kernels_are_built_only_when_needed(device):
    adj, X = SparseMM(GRAPH).to(device), integers(device, COLS, K)
    Y = adj(X)
    assert built(adj) == {("sum", False): [K]}
    Y.sum().backward()
    assert built(adj) == {("sum", False): [K], ("sum", True): [K]}
    adj(X.detach(), integers(device, NNZ)).sum().backward()
    assert built(adj) == {("sum", False): [K], ("sum", True): [K], ("sample", False): [K]}


def test_a_large_matrix_has_kernels_for_two_widths(device, monkeypatch):
    monkeypatch.setattr(kernels, "_SPARE_ENTRIES", 0)
    adj = SparseMM(GRAPH, k=8).to(device)
    for width in [K, 5, 20, 2]:
        X = integers(device, COLS, width).detach()
        assert torch.equal(adj(X), expected_spmm(GRAPH, X))
    assert built(adj) == {("sum", False): [K, 8]}


@pytest.mark.slow
def test_trials_tune_both_directions_once(device, cache, monkeypatch):
    adj, X = SparseMM(GRAPH, k=K, trials=1).to(device), integers(device, COLS, K)
    with ThreadPoolExecutor(1) as pool:  # as on autograd's own thread
        pool.submit(assert_agree, adj(X), expected_spmm(GRAPH, X), [X]).result()
    assert len(list((cache / "records").iterdir())) == 2

    monkeypatch.delattr(kernels, "tune")
    for other in [copy.deepcopy(adj), SparseMM(GRAPH).to(device)]:
        other(X).sum().backward()
        assert [widths[K]._side.recipe.choice.origin for widths in other._kernels.built.values()] == [
            "tuned"
        ] * 2


def test_a_graph_keeps_the_kernels_alive_and_then_frees_them(device):
    adj, X = SparseMM(GRAPH).to(device), integers(device, COLS, K)
    Y, alive = adj(X), weakref.ref(adj._kernels)
    del adj
    gc.collect()
    assert_agree(Y, expected_spmm(GRAPH, X), [X])
    gc.collect()
    assert alive() is None


def test_trainable_values_are_never_stale(device):
    adj = SparseMM(GRAPH, trainable=True).to(device)
    optimiser = torch.optim.SGD(adj.parameters(), lr=1, fused=True)
    assert_multiplies_by(adj, own_values(), device)
    adj(torch.ones(COLS, K, device=device)).sum().backward()
    optimiser.step()
    assert_multiplies_by(adj, own_values() - K, device)
    adj.values.data.mul_(2)
    assert_multiplies_by(adj, 2 * (own_values() - K), device)


def test_an_update_reaches_every_kernel(device):
    adj, new = SparseMM(GRAPH).to(device), integers("cpu", NNZ, seed=5).detach()
    U, V = integers(device, ROWS, K), integers(device, COLS, K)
    assert_multiplies_by(adj, own_values(), device)
    assert_agree(adj.sddmm(U, V), expected_sddmm(GRAPH, U, V), [U, V])
    pending, given = adj(V), new.clone()
    adj.update_values(given)
    given.zero_()
    assert_multiplies_by(adj, new, device)
    assert_agree(adj.sddmm(U, V), expected_sddmm(GRAPH, U, V, new.to(device)), [U, V])
    with pytest.raises(
        sdtvm.InputError if adj.values is None else RuntimeError, match=r"modified .*in ?place"
    ):
        pending.sum().backward()


@pytest.mark.parametrize("pin_memory", [False, True])
def test_a_hook_that_saves_copies_neither_hides_an_update_nor_loses_the_kernels(device, pin_memory):
    X, adj = integers(device, COLS, K), SparseMM(GRAPH).to(device)
    with torch.autograd.graph.save_on_cpu(pin_memory):
        stale, orphaned = adj(X), SparseMM(GRAPH).to(device)(X)
    adj.update_values(torch.ones(NNZ))
    with pytest.raises(sdtvm.InputError, match="modified in place"):
        stale.sum().backward()
    assert_agree(orphaned, expected_spmm(GRAPH, X), [X])


def test_a_shallow_copy_has_its_own_values(device):
    adj = SparseMM(GRAPH).to(device)
    copy.copy(adj).update_values(torch.ones(NNZ))
    assert_multiplies_by(adj, own_values(), device)


@fixed_and_trainable
def test_state_dict(device, trainable):
    source, target = (nn.Sequential(SparseMM(GRAPH, trainable=trainable)).to(device) for _ in range(2))
    assert_multiplies_by(target, own_values(), device)
    source[0].update_values(2 * own_values())
    torch.save(source.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), map_location=device)
    assert sorted(state) == ["0.indices", "0.shape", "0.values"]
    target.load_state_dict(state)
    assert_multiplies_by(target, 2 * own_values(), device)

    saved = torch.sparse_coo_tensor(state["0.indices"], state["0.values"], state["0.shape"].tolist())
    assert saved.to_dense().tolist() == (2 * GRAPH.toarray()).tolist()
    with pytest.raises(RuntimeError, match=r"indices is of another pattern"):
        target[0].load_state_dict(SparseMM(OTHER).state_dict())
    with pytest.raises(RuntimeError, match=r"0\.indices is of another") if trainable else nullcontext():
        target.load_state_dict(nn.Sequential(SparseMM(OTHER)).state_dict())
    assert_multiplies_by(target, 2 * own_values(), device)
    assert sorted(target.load_state_dict({}, strict=False).missing_keys) == sorted(state)
    assert target.load_state_dict(state | {"0.x": saved}, strict=False).unexpected_keys == ["0.x"]


@fixed_and_trainable
def test_copies_are_independent(device, trainable):
    adj = SparseMM(GRAPH, trainable=trainable).to(device)
    assert_multiplies_by(adj, own_values(), device)
    torch.save(adj, file := io.BytesIO())
    copies = [copy.deepcopy(adj), torch.load(io.BytesIO(file.getvalue()), weights_only=False)]
    adj.update_values(-own_values())
    for other in copies:
        assert_multiplies_by(other, own_values(), device)
    assert_multiplies_by(adj, -own_values(), device)


@fixed_and_trainable
def test_casts_round_the_values_as_they_would_a_buffer(device, trainable):
    adj, values = SparseMM(GRAPH, trainable=trainable).to(device), torch.randn(NNZ)
    adj.update_values(values)
    X = integers(device, COLS, K)
    pending = adj(X) if not trainable else adj(X, values.to(device))
    assert_multiplies_by(adj.double(), values, device, torch.float64)
    assert_multiplies_by(adj.bfloat16().double(), values.bfloat16(), device, torch.float64)
    assert_agree(pending, expected_spmm(GRAPH, X, values.to(device)), [X])


def test_inference_mode_leaves_a_module_fit_for_training(device):
    X = reals(device, COLS, K)
    with torch.inference_mode():
        adj = SparseMM(GRAPH, reduce="mean").to(device, torch.float64)
        torch.testing.assert_close(adj(X), expected_spmm(GRAPH, X, reduce="mean"))
    assert_agree(adj(X), expected_spmm(GRAPH, X, reduce="mean"), [X])


def test_checkpointing(device):
    X, values = reals(device, COLS, K), reals(device, NNZ)
    Y = checkpoint(shared(device), X, values, use_reentrant=False)
    assert_agree(Y, expected_spmm(GRAPH, X, values), [X, values])


def test_messages_go_from_the_first_row_of_edge_index_to_the_second(device):
    row, col, weights = entries(GRAPH, device)
    edge_index, X = torch.stack([col, row]), integers(device, COLS, K)
    adj = SparseMM.from_edge_index(edge_index, weights, num_nodes=(COLS, ROWS))
    assert_agree(adj(X), expected_spmm(GRAPH, X), [X])
    unweighted = SparseMM.from_edge_index(edge_index.long())
    assert (unweighted.shape, unweighted.state_dict()["values"].tolist()) == ((ROWS, ROWS), [1] * NNZ)


EDGES = torch.tensor([[0, 1, 2], [1, 2, 0]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SparseMM.from_edge_index(EDGES.T), r"shape \(2, edges\), got \(3, 2\)"),
        (lambda: SparseMM.from_edge_index(EDGES.float()), "int32 or int64, got torch.float32"),
        (lambda: SparseMM.from_edge_index(EDGES, torch.ones(2)), r"shape \(3,\), got \(2,\)"),
        (lambda: SparseMM.from_edge_index(EDGES, num_nodes=2), "is 2, out of range for 2"),
        (lambda: SparseMM.from_edge_index(EDGES, num_nodes=(3, 3, 3)), r"\(sources, targets\), got"),
        (lambda: SparseMM.from_edge_index(EDGES, torch.ones(3, requires_grad=True)), "require a gradient"),
        (lambda: SparseMM(GRAPH).update_values(torch.ones(NNZ, requires_grad=True)), "require a gradient"),
        (lambda: SparseMM(GRAPH).update_values(torch.ones(3)), r"shape \(15,\), got \(3,\)"),
        (lambda: SparseMM(GRAPH).type(torch.int32), "got torch.int32"),
        (lambda: SparseMM(GRAPH, k=[8, 0]), "k must be at least 1, got 0"),
        (lambda: SparseMM(GRAPH, precision="low"), "got 'low'"),
        (lambda: SparseMM(GRAPH, memory_limit=1)(torch.ones(COLS, K)), "memory_limit"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(sdtvm.InputError, match=message):
        make()


def test_widths_that_pack_alike_share_their_arrays(device, monkeypatch):
    """A GPU's plans are made to, for a matrix that counts as large."""
    monkeypatch.setattr(kernels, "_SPARE_ENTRIES", 0)
    adj = SparseMM(GRAPH, k=(32, 64)).to(device)
    for factor in (1, 3):
        for width in (32, 64):
            X = integers(device, COLS, width).detach()
            assert torch.equal(adj(X), factor * expected_spmm(GRAPH, X))
        adj.update_values(3 * own_values())
    ((narrow, wide),) = (widths.values() for widths in adj._kernels.built.values())
    assert narrow._executor.memory is wide._executor.memory
