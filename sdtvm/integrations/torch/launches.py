"""Running a head-wise operator on a Graph, with scratch memory from torch."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from sdtvm.eager.heads import head_launch
from sdtvm.errors import InputError
from sdtvm.integrations.torch.graphs import Graph
from sdtvm.integrations.torch.handles import is_handle, kernels_of
from sdtvm.integrations.torch.places import Scratch, place_of
from sdtvm.matrix.dtypes import dtype_name
from sdtvm.ops.head_wise import HeadOperator
from sdtvm.plan import LOAD_BYTES, Tiling

_name_of = cache(dtype_name)


def launch(
    operator: HeadOperator,
    columns: Tiling,
    heads: int,
    graph: Graph,
    transposed: bool,
    like: Tensor,
    **arguments: Any,
) -> None:
    """For `like`'s dtype and device. The arguments are numbers, with an `address` for each array."""
    place, (tensor, rows, cols, entries) = place_of(like), graph
    if is_handle(tensor):
        tensor = kernels_of(tensor).grouped(like.device)
    bound = head_launch(place.device, operator, _name_of(like.dtype), columns)
    scratch = Scratch(place)
    bound.run(scratch.stream, tensor.data_ptr(), rows, cols, entries, transposed, heads, scratch, arguments)


def usable(tensor: Tensor) -> Tensor:
    """Itself or a copy, contiguous and aligned. Some of torch's derivatives are zeros that have no memory."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if not torch._C._has_storage(tensor):
        raise InputError("sdtvm cannot take a batch of gradients; leave out vectorize or is_grads_batched")
    if tensor.is_contiguous() and not (tensor.data_ptr() % LOAD_BYTES or tensor.is_neg()):
        return tensor
    return tensor.detach().resolve_neg().clone(memory_format=torch.contiguous_format)


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
