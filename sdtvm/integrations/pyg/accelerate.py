"""Giving a model's layers the classes that run on sdtvm."""

from __future__ import annotations

import warnings
from typing import TypeVar

from torch import nn
from torch_geometric.nn import MessagePassing

from sdtvm.errors import InputTypeError
from sdtvm.integrations.pyg import attention, convolutions, relations  # noqa: F401 (they define the subclasses)
from sdtvm.integrations.pyg.layer import Accelerated, NotAccelerated

Model = TypeVar("Model", bound=nn.Module)

_SUBCLASSES = {own.__bases__[-1]: own for own in Accelerated.__subclasses__()}


def accelerate(model: Model) -> Model:
    """The same model or layer, with its parameters, `state_dict` and calls, whose messages sdtvm now passes.

    It serves GCNConv, SAGEConv, GINConv, GraphConv, SimpleConv, LGConv, APPNP, SGConv, GATConv, GATv2Conv,
    TransformerConv and RGCNConv. Any other layer, option or call runs as before, and a `NotAccelerated`
    warning names it.
    """
    if not isinstance(model, nn.Module):
        raise InputTypeError(
            f"accelerate takes a torch module, not {type(model).__name__}; pass the model itself"
        )
    layers = {
        name or "the layer": own for name, own in model.named_modules() if isinstance(own, MessagePassing)
    }
    for layer in layers.values():
        layer.__class__ = _SUBCLASSES.get(type(layer), type(layer))
    left = [
        f"{name} ({type(own).__name__}): {why}" for name, own in layers.items() if (why := _obstacle(own))
    ]
    if left or not layers:
        listed = (
            "these layers run as before:\n  " + "\n  ".join(left) if left else "the model has no PyG layer"
        )
        warnings.warn(listed, NotAccelerated, stacklevel=2)
    return model


def _obstacle(layer: MessagePassing) -> str | None:
    if isinstance(layer, Accelerated):
        return layer.obstacle()
    is_derived = isinstance(layer, tuple(_SUBCLASSES))
    return "a subclass may pass other messages" if is_derived else "sdtvm does not serve this layer"
