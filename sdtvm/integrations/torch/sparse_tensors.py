"""A torch sparse tensor as an operand: the module that has its pattern, and its values with their gradient.

Neither a tensor's identity nor its version shows every change to its indices, which may be shared with
other tensors. So they are compared on each call, and the values are read on each call.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sdtvm.errors import InputError, InputTypeError
from sdtvm.integrations.torch.eager import EagerKernels
from sdtvm.integrations.torch.graphs import forget_graphs
from sdtvm.integrations.torch.kernels import coordinates
from sdtvm.integrations.torch.module import SparseMM
from sdtvm.integrations.torch.vectors import as_tensor
from sdtvm.matrix.dtypes import is_whole
from sdtvm.runtime.forks import fork_safe

_KEPT = 8  # patterns; more would save analyses and builds, and hold more of the device's memory


@dataclass(eq=False)
class _Known:
    """A pattern that has been seen, with a copy of its index arrays."""

    key: tuple[Any, ...]
    indices: list[Tensor]
    module: SparseMM

    @cached_property
    def has_repeats(self) -> bool:
        row, col = as_tensor(coordinates(self.module._kernels.matrix.pattern))
        places = (row.long() * self.module.shape[1] + col).sort().values
        return bool((places[1:] == places[:-1]).any())


_recent: list[_Known] = []
"""The last used comes first."""
_lock = fork_safe(threading.Lock())


def clear_cache() -> None:
    """Free the patterns and kernels that are kept for torch sparse tensors and for each `edge_index`."""
    forget_graphs()
    with _lock:
        _recent.clear()


def require_sparse(role: str, A: Any, expected: str) -> None:
    if not isinstance(A, Tensor) or not str(A.layout).startswith("torch.sparse_"):
        found = f"a {A.layout} tensor" if isinstance(A, Tensor) else type(A).__name__
        raise InputTypeError(f"expected {role} to be {expected}, got {found}")


@torch.compiler.disable
def module_and_values(
    A: Any, options: dict[str, Any], needs_values: bool = True
) -> tuple[SparseMM, Tensor | None]:
    """A module with A's pattern, whose own values must not be used, and A's values in entry order."""
    require_sparse("A", A, "a torch sparse tensor or a SparseMM, such as SparseMM(A)")
    if A.is_cuda and torch.cuda.is_current_stream_capturing():
        raise InputError(
            "a CUDA graph cannot hold a call that waits to compare A's indices; "
            "make a SparseMM(A) before the capture, and call that"
        )
    known = _find(A.detach(), options)
    if not needs_values:
        return known.module, None
    if not (A.requires_grad and torch.is_grad_enabled()):
        return known.module, _values(A.detach())
    if known.has_repeats:
        raise InputError(
            "A requires a gradient and repeats an entry, which a sparse gradient would count twice; "
            "pass A.coalesce(), or the values as values="
        )
    return known.module, _Values.apply(A, known.indices)


def _find(A: Tensor, options: dict[str, Any]) -> _Known:
    indices = _indices(A)
    key = A.layout, A.is_complex(), A.shape, A.device, _raw_values(A).shape, indices[0].dtype, options
    with _lock:
        for known in _recent:
            if known.key == key and all(map(torch.equal, known.indices, indices)):
                _recent.remove(known)
                break
        else:
            with torch.inference_mode(False):
                known = _Known(key, [array.clone() for array in indices], _module_for(A, options))
        _recent[:] = known, *_recent[: _KEPT - 1]
    return known


def _module_for(A: Tensor, options: dict[str, Any]) -> SparseMM:
    """Only options ask for kernels. Building one for a pattern that returns would change its rounding."""
    # Its own values are never used, so they may be rounded.
    module = SparseMM(A, dtype=torch.float32 if is_whole(A.dtype) else None, **options)
    if not options:
        module._adopt(EagerKernels(module._kernels.matrix, module._kernels.settings))
    return module


class _Values(torch.autograd.Function):
    """torch's own `values()` refuses an uncoalesced tensor."""

    @staticmethod
    def forward(ctx: Any, A: Tensor, indices: list[Tensor]) -> Tensor:
        ctx.indices, ctx.layout, ctx.shape, ctx.values_shape = (
            indices,
            A.layout,
            A.shape,
            _raw_values(A).shape,
        )
        ctx.is_coalesced = A.is_sparse and A.is_coalesced()
        ctx.set_materialize_grads(False)
        return _values(A)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, None]:
        if grad is None:
            return None, None
        # The gradient gets arrays of its own, since `zero_` and `add_` write to a sparse tensor's indices.
        arrays = *(array.clone() for array in ctx.indices), grad.reshape(ctx.values_shape).contiguous()
        options = {"size": ctx.shape, "device": grad.device, "check_invariants": False}
        if ctx.layout == torch.sparse_coo:
            return torch.sparse_coo_tensor(*arrays, is_coalesced=ctx.is_coalesced, **options), None
        return torch.sparse_compressed_tensor(*arrays, layout=ctx.layout, **options), None


def _indices(A: Tensor) -> list[Tensor]:
    if A.is_sparse:
        return [A._indices()]
    if A.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [A.crow_indices(), A.col_indices()]
    return [A.ccol_indices(), A.row_indices()]


def _raw_values(A: Tensor) -> Tensor:
    return A._values() if A.is_sparse else A.values()


def _values(A: Tensor) -> Tensor:
    """A copy, since autograd would not notice every change to the original before the backward pass."""
    return _raw_values(A).flatten().clone()
