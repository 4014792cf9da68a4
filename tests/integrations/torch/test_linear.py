"""SparseLinear in the place of a pruned nn.Linear."""

import copy
import io
import operator
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import sdtvm
from sdtvm.torch import SparseLinear
from tests.integrations.torch.graphs import assert_agree, reals


def pruned(device, *sizes, bias=True):
    linear = nn.Linear(*sizes, bias, device, torch.float64)
    return prune.l1_unstructured(linear, "weight", 0.8)


@pytest.mark.parametrize("leading", [(), (5,), (2, 3), (0,), (16,)])
def test_it_gives_the_dense_layers_result_contiguously(device, leading):
    dense, X = pruned(device, 12, 9, bias=leading != (5,)), reals(device, *leading, 12)
    got = SparseLinear.from_dense(dense)(X)
    assert got.is_contiguous()
    assert_agree(got, dense(X), [X])


def test_only_the_kept_weights_are_stored_and_trained(device):
    dense, X = pruned(device, 12, 9), reals(device, 5, 12)
    dense.weight_orig.data *= 2  # which `weight` shows only after the next call
    sparse = SparseLinear.from_dense(dense)
    for layer in (dense, sparse):
        layer(X).square().sum().backward()
    torch.testing.assert_close(sparse.matrix.values.grad, dense.weight_orig.grad[dense.weight_mask.bool()])
    torch.testing.assert_close((sparse.weight, sparse.bias.grad), (dense.weight, dense.bias.grad))
    assert not any(
        own.requires_grad for own in SparseLinear.from_dense(dense.requires_grad_(False)).parameters()
    )


@pytest.mark.filterwarnings("ignore:.*nested tensors.*")
@pytest.mark.parametrize("is_padded", [False, True])
def test_inside_a_transformer_in_eval_mode(device, is_padded):
    dense = (
        nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2).to(device).eval()
    )
    sparse, calls = copy.deepcopy(dense), []
    for own, theirs in zip(sparse.layers, dense.layers, strict=True):
        for name in ("linear1", "linear2"):
            prune.remove(prune.l1_unstructured(getattr(theirs, name), "weight", 0.7), "weight")
            setattr(own, name, layer := SparseLinear.from_dense(getattr(theirs, name)))
            layer.matrix.forward = lambda X, call=layer.matrix.forward: calls.append(1) or call(X)
    X = torch.randn(3, 5, 16, device=device)
    padding = (
        torch.arange(5, device=device) >= torch.tensor([[5], [2], [3]], device=device) if is_padded else None
    )
    with torch.no_grad():
        torch.testing.assert_close(
            *(model(X, src_key_padding_mask=padding) for model in (sparse, dense)), atol=1e-4, rtol=1e-4
        )
    assert len(calls) == 4


def test_any_checkpoint_of_its_shape_loads(device):
    dense, X = pruned(device, 12, 9), reals(device, 5, 12)
    plain = {"weight": dense.weight.detach(), "bias": dense.bias.detach()}
    for state in (SparseLinear.from_dense(dense).state_dict(), dense.state_dict(), plain):
        for layer in (
            SparseLinear(12, 9, True, device, torch.float64),
            SparseLinear.from_dense(pruned(device, 12, 9)),
        ):
            model, given = nn.Sequential(layer), {f"0.{key}": own for key, own in state.items()}
            optimiser, keys = torch.optim.SGD(model.parameters(), 1), list(given)
            layer(X).sum().backward()
            model.load_state_dict(given)
            torch.testing.assert_close(layer(X), dense(X))
            assert list(given) == keys
            layer(X).sum().backward()
            optimiser.step()
            assert not torch.equal(layer.weight, dense.weight)
    with pytest.raises(RuntimeError, match=r"has the shape \(9, 12\), and this layer \(9, 11\)"):
        SparseLinear(11, 9).load_state_dict(plain)


@pytest.mark.parametrize("first", [3, 256])
def test_a_new_batch_size_builds_and_compiles_nothing(device, monkeypatch, first):
    layer = SparseLinear.from_dense(pruned(device, 12, 9))
    layer(reals(device, first, 12)).sum().backward()
    monkeypatch.setattr(
        sys.modules["sdtvm.compiler.binaries"], "derived", lambda *_: pytest.fail("it looked for a binary")
    )
    for batch in (1, 7, 64, 256, 300):
        X = reals(device, batch, 12)
        assert_agree(layer(X), nn.functional.linear(X, layer.weight, layer.bias), [X, layer.matrix.values])


def test_pruning_further_while_an_earlier_loss_is_alive(device):
    dense, X = pruned(device, 12, 9), reals(device, 5, 12)
    layer = SparseLinear.from_dense(dense)
    (earlier := layer(X).sum()).backward()
    prune.l1_unstructured(prune.l1_unstructured(dense, "weight", 0.5), "bias", 0.5)
    layer.load_state_dict(dense.state_dict())
    assert_agree(layer(X), dense(X), [X])
    layer(X).sum().backward()
    assert earlier.grad_fn
    assert len(layer.matrix.values.grad) == dense.weight_mask.sum()


def test_it_exports_and_compiles_for_any_batch_size(device):
    layer, X, graphs = SparseLinear.from_dense(pruned(device, 12, 9)), reals(device, 30, 12).detach(), []
    exported = torch.export.export(layer, (X,), dynamic_shapes=({0: torch.export.Dim("batch")},)).module()
    compiled = torch.compile(layer, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for batch in (3, 5, 13, 29):
        for made in (exported, compiled):
            torch.testing.assert_close(made(X[:batch].clone()), layer(X[:batch]))
    assert len(graphs) == 1


def test_a_jagged_batch_keeps_its_offsets():
    dense, parts = pruned("cpu", 12, 12), [reals("cpu", length, 12).detach() for length in (2, 5)]
    X = torch.nested.nested_tensor(parts, layout=torch.jagged)
    torch.testing.assert_close((X + SparseLinear.from_dense(dense)(X)).values(), (X + dense(X)).values())


def test_a_write_to_the_weight_is_refused_and_its_remedy_works():
    layer, ones = SparseLinear.from_dense(pruned("cpu", 12, 9)), torch.ones(9, 12, dtype=torch.float64)
    for write in (
        nn.init.xavier_uniform_,
        nn.init.zeros_,
        lambda weight: weight.data.normal_(),
        lambda weight: weight[0].fill_(1),
        lambda weight: operator.setitem(weight, 0, 1),
        lambda weight: operator.imul(weight.data, 2),
        lambda weight: setattr(weight, "data", ones),
    ):
        with pytest.raises(sdtvm.InputError, match="weight is a copy"):
            write(layer.weight)
    layer.load_state_dict({"weight": ones}, strict=False)
    torch.save(layer.weight, file := io.BytesIO())
    for own in (
        layer.weight.clone(),
        copy.deepcopy(layer.weight.data),
        torch.load(io.BytesIO(file.getvalue())),
    ):
        assert torch.equal(own.mul_(2), 2 * ones)


def test_bad_input_is_named():
    with pytest.raises(sdtvm.InputTypeError, match="has no option reduce"):
        SparseLinear.from_dense(nn.Linear(3, 3), reduce="max")
    with pytest.raises(sdtvm.InputError, match="a hook works out this layer's weight"):
        SparseLinear.from_dense(nn.utils.spectral_norm(nn.Linear(3, 3)))
    with pytest.raises(sdtvm.InputError, match=r"X of shape \(\.\.\., 12\), got \(12, 5\)"):
        SparseLinear(12, 9)(torch.ones(12, 5))
    with pytest.raises(sdtvm.InputTypeError, match=r"takes an nn.Linear"):
        SparseLinear.from_dense(torch.ones(3, 3))
