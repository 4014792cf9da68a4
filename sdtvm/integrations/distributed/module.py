"""SparseMM: a sparse matrix whose rows are divided among the ranks of a process group."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate, count
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count
from sdtvm.integrations.distributed.blocks import Block, OwnRows, split
from sdtvm.integrations.distributed.exchange import Exchange, Halo
from sdtvm.integrations.distributed.ranks import Facts, Ranks
from sdtvm.integrations.torch import module as local
from sdtvm.integrations.torch.batches import batched_product
from sdtvm.integrations.torch.operands import SUMMED_DTYPES, exactly_as, require_shape, taken, working_dtype
from sdtvm.integrations.torch.primitive import is_transformed
from sdtvm.matrix import MAX_INDEX
from sdtvm.matrix.dtypes import is_whole

_REDUCTIONS = ("sum", "mean")
_serial_numbers = count(1)


class SparseMM(nn.Module):
    """This rank's rows of `A @ X`, from its rows of A and of X, with gradients.

    Every rank of the group makes the module, calls it and runs its backward pass, all in the same order.

    own_rows: consecutive rows of A, in the order of the ranks, with global column numbers. They are copied.
    own_columns: how many consecutive rows of X this rank holds. For a square A, by default its own rows.
    reduce: "sum" or "mean", over the terms of a row's entries.
    dtype and the other options: as for `sdtvm.torch.SparseMM`. Each rank builds its own kernels.
    """

    shape: tuple[int, int]
    nnz: int
    """Of the whole matrix."""
    rows: range
    columns: range
    """The global numbers of this rank's rows of the result, and of X."""
    _halo: Halo | None
    """None if there is only one rank, whose diagonal block is the whole matrix."""
    _lengths: Tensor | None

    @torch.inference_mode(False)  # or its indices could never be saved for a backward pass
    def __init__(
        self,
        own_rows: Any,
        group: dist.ProcessGroup | None = None,
        *,
        own_columns: int | None = None,
        reduce: str = "sum",
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._ranks = ranks = Ranks(group)
        with ranks.agreeing("making a SparseMM") as facts:
            _require_options(own_rows, reduce, options)
            width = None if own_columns is None else as_count("own_columns", own_columns, 0, MAX_INDEX)
            self.reduce, self._calls, self._halo, self._lengths = reduce, 0, None, None
            if ranks.count == 1:
                self.diagonal = Block(
                    whole := local.SparseMM(own_rows, dtype=dtype, persistent=False, **options)
                )
                self._locate(whole.shape, width, whole.nnz)
                self._origin = whole._origin
                return
            own = OwnRows.of(own_rows, dtype)
            facts["the number of columns"], facts["the matrix's dtype"] = own.shape[1], own.values.dtype
            facts["reduce"], facts["whether own_columns is given"] = reduce, width is not None
        bounds, self._origin = self._locate(own.shape, width, len(own.values)), own.origin
        with ranks.agreeing("making a SparseMM"):
            self.diagonal, self.off_diagonal, needed = split(own, self.columns, **options)
            if reduce == "mean":
                self._lengths = own.row.bincount(minlength=len(self.rows)).clamp(min=1)
        self._halo = Halo.of(ranks, needed, bounds).to(own.values.device)

    def _locate(self, shape: tuple[int, int], width: int | None, entries: int) -> list[int]:
        """Learn this rank's place from the others' sizes. It returns the bounds of their columns."""
        rank, reports = self._ranks.own, self._ranks.gather((shape[0], width, entries, next(_serial_numbers)))
        heights, widths, counts, numbers = zip(*reports, strict=True)
        self.shape, self.nnz = (sum(heights), shape[1]), sum(counts)
        self._own_entries, self._number = entries, numbers[0]  # by which all ranks know this module
        bounds = _column_bounds(self.shape, heights, widths)
        self.rows = range(sum(heights[:rank]), sum(heights[: rank + 1]))
        self.columns = range(bounds[rank], bounds[rank + 1])
        return bounds

    @property
    def received(self) -> list[int]:
        """How many rows of X come from each rank in a call."""
        return list(self._halo.receives) if self._halo else [0]

    def forward(self, X: Tensor, values: Tensor | None = None) -> Tensor:
        """X is (..., len(columns), k), or a vector. `values`, in own_rows' entry order, replace its own."""
        return (self._divided if self._halo else self._whole)(X, values)

    def __matmul__(self, X: Tensor) -> Tensor:
        return self(X)

    def update_values(self, values: Tensor) -> None:
        """Replace this rank's values, by a tensor in own_rows' entry order. No other rank takes part."""
        if not isinstance(values, Tensor):
            raise InputTypeError(f"expected values to be a tensor, got {type(values).__name__}; convert it")
        self._require_entries(values, reads_indices=values.is_cpu)
        if is_whole(values.dtype):  # now, so that no block changes if one would refuse
            values = exactly_as(values, self.diagonal.like.dtype)
        for block in self.children():
            block.matrix.update_values(block.share_of(values))

    def extra_repr(self) -> str:
        return f"shape={self.shape}, nnz={self.nnz}, rows={self.rows}, reduce={self.reduce}"

    def _whole(self, X: Tensor, values: Tensor | None) -> Tensor:
        return self.diagonal.matrix.forward(*self._checked(X, values), reduce=self.reduce)

    @torch.compiler.disable
    def _divided(self, X: Tensor, values: Tensor | None) -> Tensor:
        if is_transformed():  # under which the ranks could not even exchange the error
            raise InputError(
                "a distributed product cannot run under torch.func or forward mode; use backward"
            )
        with self._ranks.agreeing("a product") as facts:
            X, values = self._checked(X, values)
            self._describe(X, facts)
            self._prepare(X, values)
        self._calls += 1
        Y = batched_product(self._product, values, X[:, None] if X.dim() == 1 else X)
        return Y[:, 0] if X.dim() == 1 else Y

    def _product(self, values: Tensor | None, X: Tensor) -> Tensor:
        """Halves are widened, since a block's share of a sum must not be rounded, and may overflow."""
        assert self._halo
        exchange = Exchange(self._halo, X.dtype, f"call {self._calls} of SparseMM {self._number}")
        own, token = exchange.start(X.to(working_dtype(X.dtype)))
        Y = self.diagonal(own, values)
        Y = self.off_diagonal.add_to(Y, exchange.finish(token), values)
        return (Y if self._lengths is None else Y / self._lengths[:, None]).to(X.dtype)

    def _checked(self, X: Tensor, values: Tensor | None) -> tuple[Tensor, Tensor | None]:
        like, held = self.diagonal.like, len(self.columns)
        X = taken("X", X, like.device, like.dtype if values is None else None, "the matrix", SUMMED_DTYPES)
        require_shape("X, this rank's rows,", X, *((held,) if X.dim() == 1 else (held, "k")))
        if values is not None:
            values = taken("values", values, like.device, X.dtype, "X", SUMMED_DTYPES)
            self._require_entries(values)
        return X, values

    def _describe(self, X: Tensor, facts: Facts) -> None:
        self._ranks.require_unshared()
        if X.device.type not in self._ranks.device_types:
            raise InputError(
                f"the group's back end cannot send tensors on {X.device}; move the module and X to the GPU, "
                "or use gloo"
            )
        facts["which SparseMM is called"] = self._number
        facts["X's width"] = X.shape[-1] if X.dim() > 1 else "a vector"
        facts["X's leading dimensions"], facts["X's dtype"] = tuple(X.shape[:-2]), X.dtype
        facts["whether X requires a gradient"] = X.requires_grad and torch.is_grad_enabled()

    def _prepare(self, X: Tensor, values: Tensor | None) -> None:
        """Kernels are built before the agreement, so that one rank's failure reaches all."""
        width = math.prod(X.shape[:-2]) * X.shape[-1] if X.dim() > 1 else 1
        like, is_recorded = X.new_empty(0, width, dtype=working_dtype(X.dtype)), torch.is_grad_enabled()
        for_x, for_values = (is_recorded and own is not None and own.requires_grad for own in (X, values))
        for block in (self.diagonal, self.off_diagonal):
            block.prepare(like, for_x, for_values)

    def _require_entries(self, values: Tensor, reads_indices: bool = False) -> None:
        if values.shape != (self._own_entries,):
            raise InputError(
                f"expected values of shape ({self._own_entries},), one for each of this rank's entries, "
                f"got {tuple(values.shape)}"
            )
        if self._origin and not torch.compiler.is_compiling():
            self._origin.require_order("values", reads_indices)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> SparseMM:
        super()._apply(fn, recurse)
        device = self.diagonal.like.device
        self._halo = self._halo and self._halo.to(device)
        self._lengths = None if self._lengths is None else self._lengths.to(device)
        return self


def _require_options(own_rows: Any, reduce: str, options: dict[str, Any]) -> None:
    if reduce not in _REDUCTIONS:
        raise InputError(f"expected reduce to be one of {_REDUCTIONS}, got {reduce!r}")
    if "trainable" in options or getattr(own_rows, "requires_grad", False):
        raise InputError(
            "a distributed SparseMM holds no parameter, which DDP would mix with the other ranks'; to train "
            "the values, make it from detached ones, and pass values= in each call"
        )
    if unknown := options.keys() - set(local.BUILD_OPTIONS):
        raise InputTypeError(f"{min(unknown)!r} is not among the options {local.BUILD_OPTIONS}")


def _column_bounds(shape: tuple[int, int], heights: tuple[int, ...], widths: tuple[Any, ...]) -> list[int]:
    """Where each rank's rows of X begin, and where the last one's end."""
    bounds = [0, *accumulate(heights if widths[0] is None else widths)]
    if bounds[-1] == shape[1]:
        return bounds
    if widths[0] is None:
        raise InputError(
            f"the ranks' rows make a matrix of shape {shape}, which is not square; pass own_columns=, the "
            "number of rows of X that each rank holds"
        )
    raise InputError(f"the ranks' own_columns add up to {bounds[-1]}, but the matrix has {shape[1]} columns")
