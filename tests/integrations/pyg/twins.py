"""A PyG layer beside its accelerated copy, and graphs to run both on."""

import copy
import warnings

import torch

from sdtvm.pyg import NotAccelerated, accelerate

NODES, FEATURES = 40, 6


def edges(device, sources=NODES, targets=NODES, count=150, seed=0):
    """In no order, with isolated nodes, repeated edges, repeated self-loops, and a hub both ways."""
    random = torch.Generator().manual_seed(seed)
    source, target = (
        torch.randint(nodes - 3, (count + 200,), generator=random) for nodes in (sources, targets)
    )
    source[:100], target[100:200] = 2, 5
    edge_index = torch.stack([source, target])
    edge_index = torch.cat([edge_index, edge_index[:, -9:], torch.tensor([[4, 7, 4], [4, 7, 4]])], 1)
    return edge_index[:, torch.randperm(edge_index.shape[1], generator=random)].to(device)


def reals(device, *shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype).to(device).requires_grad_()


def twins(layer, device, dtype=torch.float64):
    """With no parameter left at 0."""
    layer = layer.to(device, dtype)
    for parameter in layer.parameters():
        parameter.data += torch.randn_like(parameter) / 10
    return layer, strictly(accelerate)(copy.deepcopy(layer))


def strictly(function):
    """It fails if PyG's own code would run."""

    def call(*arguments, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("error", NotAccelerated)
            return function(*arguments, **options)

    return call


def outcome(layer, *arguments, **options):
    """The result, and the gradients of the inputs and the parameters."""
    flat = [
        own
        for given in (*arguments, *options.values())
        for own in (given if type(given) is tuple else [given])
    ]
    inputs = [own for own in (*flat, *layer.parameters()) if getattr(own, "requires_grad", False)]
    result = strictly(layer)(*arguments, **options)
    cotangent = torch.arange(result.numel(), device=result.device).view(result.shape).sin().to(result.dtype)
    gradients = torch.autograd.grad(result, inputs, cotangent, materialize_grads=True)
    return result.detach(), *gradients


def assert_alike(pair, *arguments, tolerance=1e-10, **options):
    expected, got = (outcome(layer, *arguments, **options) for layer in pair)
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)
