"""SparseMM: a sparse matrix as a torch module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sdtvm.analysis.intake import matrix_of, rounded
from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count, as_flag
from sdtvm.integrations.torch.edges import adjacency
from sdtvm.integrations.torch.handles import handle_for, renewed, standalone_handle
from sdtvm.integrations.torch.kernels import Kernels, Settings, coordinates
from sdtvm.integrations.torch.operands import SUMMED_DTYPES, exactly_as, working_dtype
from sdtvm.integrations.torch.operators import in_order
from sdtvm.integrations.torch.products import Products, Transposed, checked_reduce
from sdtvm.integrations.torch.vectors import as_tensor, as_vector, gpu_holding
from sdtvm.kernel.new_values import is_sparse
from sdtvm.matrix import Matrix
from sdtvm.matrix.dtypes import FP8, is_complex, is_whole
from sdtvm.matrix.dtypes import working_dtype as held_dtype
from sdtvm.matrix.entry_order import EntryOrder
from sdtvm.matrix.origin import Origin

BUILD_OPTIONS = ("k", "trials", "precision", "assume_finite", "memory_limit", "reorder", "calls")
"""Those of SparseMM's options that say how its kernels are built."""


class SparseMM(Products):
    """`A @ X` with gradients. A is any matrix that `sdtvm.build` takes, and is copied.

    Kernels are built by the first call that needs them, for its device, dtype and width.

    k: the width, or widths, to build and tune for. By default those of the first calls.
    trials: how many plans to measure for each kernel. With 0 a plan is chosen as by `build`.
    reduce: "sum", "mean", "max" or "min", over the terms `a * x` of a row's entries.
    trainable: whether the values are the parameter `values`. If not, `values` is None, and only
        `update_values` and `load_state_dict` change them.
    dtype, precision, assume_finite, memory_limit, reorder: as for `build`.
    calls: how many calls each kernel is to expect, as for `build`.
    persistent: whether `state_dict` holds the matrix, if it is fixed.
    """

    values: nn.Parameter | None
    _handle: Tensor
    _origin: Origin | None = None
    _was_unsorted = False
    _is_saved = True
    _placement: Tensor
    """It holds nothing, and is moved and cast as the fixed values would be."""

    def __init__(
        self,
        A: Any,
        *,
        k: int | Sequence[int] | None = None,
        trials: int = 0,
        reduce: str = "sum",
        trainable: bool = False,
        dtype: Any = None,
        precision: str | None = None,
        assume_finite: bool = False,
        memory_limit: int | None = None,
        reorder: bool | None = None,
        calls: int | None = None,
        persistent: bool = True,
    ) -> None:
        super().__init__()
        self.reduce, self._is_saved = checked_reduce(reduce), as_flag("persistent", persistent) or trainable
        settings = Settings(
            _widths(k), as_count("trials", trials, 0), precision, assume_finite, memory_limit, reorder, calls
        )
        settings.require_valid()
        if getattr(A, "requires_grad", False) and not trainable:
            raise InputError(
                "the values require a gradient, which a copy would not pass on; detach them, and then "
                "pass values= in each call, or trainable=True for a parameter of the module's own"
            )
        device = A.device if isinstance(A, Tensor) else torch.device("cpu")
        matrix = matrix_of(A, dtype, gpu=gpu_holding(A))
        if matrix.values.dtype.name == FP8:
            raise InputTypeError(
                f"SparseMM records gradients, which {FP8} cannot hold; pass dtype=torch.bfloat16, "
                "or for inference use sdtvm.build"
            )
        self.shape, self.nnz = matrix.pattern.shape, matrix.pattern.nnz
        self._origin = Origin.of(A, matrix)
        self._was_unsorted = bool(self._origin and self._origin.was_unsorted)
        placement = torch.empty(0, dtype=getattr(torch, matrix.values.dtype.name), device=device)
        values = rounded(matrix.values, np.dtype(held_dtype(matrix.values.dtype)))
        self.register_buffer("_placement", placement, persistent=False)
        self.register_parameter(
            "values", nn.Parameter(as_tensor(values).to(placement, copy=True)) if trainable else None
        )
        self._adopt(Kernels(replace(matrix, values=values), settings))

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        num_nodes: int | tuple[int, int] | None = None,
        **options: Any,
    ) -> SparseMM:
        """For PyG's edges, along which messages go from `edge_index[0]` to `edge_index[1]`.

        `num_nodes` is by default one more than the highest index. For a bipartite graph it is
        (sources, targets). Each edge is an entry, in the order given, and weighs 1 by default.
        """
        return cls(adjacency(edge_index, edge_weight, num_nodes), **options)

    def update_values(self, values: Any) -> None:
        """Replace the values in place, by a tensor in entry order or a sparse matrix of the same pattern.

        They may be of any dtype and on any device. Reals are rounded to the module's dtype, integers never.
        """
        if is_sparse(values):
            values = self._values_of(values)
        elif self._origin:
            self._origin.require_order("values", reads_indices=getattr(values, "is_cpu", False))
        self._replace_values(values)

    def _replace_values(self, values: Any) -> None:
        if not isinstance(values, Tensor) or values.shape != (self.nnz,):
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(f"expected values to be a tensor of shape ({self.nnz},), got {found}")
        if values.requires_grad and torch.is_grad_enabled():
            raise InputError(
                "values require a gradient, which an update would not pass on; "
                "pass values= in each call, or detach them"
            )
        if values.is_complex() and not self._like().is_complex():
            raise InputTypeError(f"expected real values, got {values.dtype}; pass values.real")
        if is_whole(values.dtype):
            values = exactly_as(values, self._like().dtype)
        if self.values is None:
            self._kernels.update_values(_as_held(values, self._placement.dtype))
            self._handle = renewed(self._handle)  # so that a pending backward pass refuses
        else:
            with torch.no_grad():
                self.values.copy_(values)

    def t(self) -> Transposed:
        """The transpose, which shares this module's values, entry order and kernels."""
        return Transposed(self)

    def extra_repr(self) -> str:
        return (
            f"shape={self.shape}, nnz={self.nnz}, reduce={self.reduce}, trainable={self.values is not None}"
        )

    def _ordered_handle(self, role: str) -> Tensor:
        """For a call whose `role` is in entry order. An exported program has a matrix of its own."""
        if not torch.compiler.is_compiling():
            if self._origin:
                self._origin.require_order(role)
        elif self._was_unsorted and not torch.compiler._is_exporting_flag:
            return in_order(self._handle, role)
        return self._current_handle()

    def _values_of(self, A: Any) -> Tensor:
        order = EntryOrder.of(self._kernels.matrix.pattern.bare().on_host)
        wide = "complex128" if is_complex(A.dtype) else "float64"
        tensor = torch.from_numpy(order.values_of(matrix_of(A, wide, rounds_integers=False), "values"))
        tensor = tensor.to(torch.int64) if is_whole(A.dtype) else tensor
        return tensor.requires_grad_(getattr(A, "requires_grad", False))

    @property
    def _matrix(self) -> SparseMM:
        return self

    def _like(self) -> Tensor:
        """A tensor with the matrix's device and dtype."""
        return self._placement if self.values is None else self.values

    def _current_handle(self) -> Tensor:
        # In torch 2.11, `is_exporting()` is true under torch.compile too.
        return self._standalone_handle() if torch.compiler._is_exporting_flag else self._handle

    @torch.compiler.assume_constant_result
    def _standalone_handle(self) -> Tensor:
        return standalone_handle(self._kernels)

    def _adopt(self, kernels: Kernels) -> None:
        self._kernels, self._handle, kernels.origin = kernels, handle_for(kernels), self._origin

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> SparseMM:
        """Behind `.to`, `.double` and the like. The old kernels go once no backward pass needs them."""
        old = self._placement
        old_device, old_dtype, new = old.device, old.dtype, fn(old)
        if new.dtype not in SUMMED_DTYPES:
            raise InputTypeError(f"expected one of the dtypes {SUMMED_DTYPES}, got {new.dtype}")
        if old_dtype.is_complex and not new.is_complex():
            raise InputTypeError(f"{new.dtype} would drop the matrix's imaginary parts; pass a complex dtype")
        super()._apply(fn, recurse)
        matrix = self._kernels.matrix
        if new.dtype != old_dtype:
            matrix = Matrix(matrix.pattern, as_vector(_as_held(as_tensor(matrix.values), new.dtype)))
        if new.device != old_device and not new.is_cuda:
            matrix = matrix_of(matrix, None)
        if (new.device, new.dtype) != (old_device, old_dtype):
            self._adopt(Kernels(matrix, self._kernels.settings))
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_handle"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._adopt(Kernels(self._kernels.matrix, self._kernels.settings))  # a shallow copy's are its own too

    def _pattern_state(self) -> dict[str, Tensor]:
        pattern = self._kernels.matrix.pattern
        return {
            "shape": torch.tensor(pattern.shape, device="cpu"),
            "indices": torch.from_numpy(np.asarray(coordinates(pattern))),
        }

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not self._is_saved:
            return
        state = self._pattern_state()
        if self.values is None:
            state["values"] = torch.from_numpy(np.asarray(self._kernels.matrix.values)).to(
                self._placement.dtype, copy=True
            )
        destination.update({prefix + name: tensor for name, tensor in state.items()})

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        """Values for another pattern would land on the wrong entries. A model then keeps its fixed matrix."""
        pattern, is_fixed = self._pattern_state(), self.values is None
        own_keys = [prefix + name for name in (*pattern, *["values"] * is_fixed)]
        if self._is_saved or any(key in state for key in own_keys):
            missing += [key for key in own_keys if key not in state]
        others = [
            name
            for name, own in pattern.items()
            if not torch.equal(state.get(prefix + name, own).cpu().to(own.dtype), own)
        ]
        if others and not (prefix and is_fixed):
            errors.append(
                f"{prefix}{others[0]} is of another pattern or entry order than this SparseMM, which is "
                f"{self.shape} with {self.nnz} entries; make the module from the saved one, "
                "torch.sparse_coo_tensor(indices, values, shape.tolist())"
            )
            return
        values = state.get(prefix + "values") if is_fixed and "shape" not in others else None
        if values is not None and others:
            values = self._in_own_order(state[prefix + "indices"], values)
        if values is not None:
            try:
                self._replace_values(values.detach())
            except InputError as error:
                errors.append(f"{prefix}values: {error}")
        rest = {key: tensor for key, tensor in state.items() if key not in own_keys}
        super()._load_from_state_dict(rest, prefix, metadata, strict, missing, unexpected, errors)

    def _in_own_order(self, indices: Tensor, values: Tensor) -> Tensor | None:
        """A checkpoint's values, or None if its pattern is another."""
        if (indices.shape, values.shape) != ((2, self.nnz), (self.nnz,)):
            return None
        saved = torch.sparse_coo_tensor(indices.cpu(), values.cpu(), self.shape, check_invariants=False)
        try:
            return self._values_of(saved)
        except InputError:
            return None


def _widths(k: int | Sequence[int] | None) -> tuple[int, ...]:
    widths = () if k is None else k if isinstance(k, Sequence) else (k,)
    return tuple(as_count("k", width, least=1) for width in widths)


def _as_held(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounded to the dtype. Half precision is held in float32, which every library has."""
    return values.detach().to(dtype).to(working_dtype(dtype))
