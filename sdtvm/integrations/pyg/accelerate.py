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
    layers = {name: own for name, own in model.named_modules() if isinstance(own, MessagePassing)}
    left = ""
    for name, layer in layers.items():
        layer.__class__ = _SUBCLASSES.get(type(layer), type(layer))
        if why := _obstacle(layer):
            left += f"\n  {name or 'the layer'} ({type(layer).__name__}): {why}"
    if left or not layers:
        message = f"these layers run as before:{left}" if left else "the model has no PyG layer"
        warnings.warn(message, NotAccelerated, stacklevel=2)
    return model


def _obstacle(layer: MessagePassing) -> str | None:
    if isinstance(layer, Accelerated):
        return layer.obstacle()
    is_derived = isinstance(layer, tuple(_SUBCLASSES))
    return "a subclass may pass other messages" if is_derived else "sdtvm does not serve this layer"
