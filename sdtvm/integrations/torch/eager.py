"""Kernels that are never built: each call makes the launches of `matmul`, on the checked pattern."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from sdtvm.eager.product import Csr, device_at, product_for
from sdtvm.integrations.torch.kernels import SAMPLE, Kernels, Role, Settings
from sdtvm.integrations.torch.launches import address
from sdtvm.integrations.torch.vectors import as_tensor, target_options
from sdtvm.matrix import Matrix, Pattern
from sdtvm.ops import SDDMM, SPMM, Operator, reducing
from sdtvm.ops.reductions import REDUCTIONS
from sdtvm.plan import LOAD_BYTES
from sdtvm.runtime.libraries import Torch, library_for

_OPERATORS: dict[Any, Any] = {SAMPLE: SDDMM} | {name: reducing(SPMM, name) for name in ("sum", *REDUCTIONS)}


class EagerKernels(Kernels):
    """Every call brings its values."""

    def __init__(self, matrix: Matrix, settings: Settings) -> None:
        super().__init__(matrix, settings)
        self._sides: dict[bool, _Side] = {}

    def _assign(self, role: Role, width: int) -> Any:
        if role.transposed not in self._sides:
            self._sides[role.transposed] = _Side(self._pattern(role.transposed), role.device)
        side = self._sides[role.transposed]
        return side.sample if role.kind == SAMPLE else partial(side.product, _OPERATORS[role.kind])


class _Side:
    """A pattern, or its transpose, as tensors."""

    def __init__(self, pattern: Pattern, device: torch.device) -> None:
        self._sizes, self._gpu = (*pattern.shape, pattern.nnz), target_options(device).get("device")
        with torch.inference_mode(False):
            self._indptr, self._indices = (as_tensor(own).to(device) for own in pattern.vectors[:2])
            self._order = None if pattern.is_in_order else as_tensor(pattern.vectors.order).to(device)

    def product(self, operator: Operator, X: Tensor, values: Tensor) -> Tensor:
        values = values if self._order is None else values.index_select(0, self._order)
        lengths = self._indptr.diff() if operator.reduction else None
        Y = X.new_empty(self._sizes[0], X.shape[1])
        self._run(operator, values, X, Y, lengths)
        return Y

    def sample(self, U: Tensor, V: Tensor) -> Tensor:
        if len(dots := U.new_empty(self._sizes[2])):
            self._run(SDDMM, torch.ones_like(dots), V, dots, _resolved(U))
        return dots

    def _run(
        self, operator: Operator, values: Tensor, X: Tensor, out: Tensor, of_rows: Tensor | None
    ) -> None:
        values, X, library = _resolved(values), _resolved(X), library_for(Torch, X.dtype, self._gpu)
        operands = *map(address, (X, out, of_rows, self._order)), int(self._order is not None)
        is_aligned = not (operands[0] | operands[2]) % LOAD_BYTES
        device, stream = device_at(self._gpu), library.stream()
        product = product_for(device, operator, library.dtype, X.shape[1], is_aligned)
        A = Csr(*self._sizes, [*map(address, (self._indptr, self._indices, values))], is_checked=True)
        with device.queue(stream, needs_key=False):  # so that freeing the pattern waits for this stream
            product.run(library, X, stream, A, operands)


def _resolved(tensor: Tensor) -> Tensor:
    return (tensor.resolve_conj() if tensor.is_complex() else tensor).resolve_neg()
