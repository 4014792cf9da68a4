"""A rank's entries, split by whether it holds their rows of X. Here it holds columns 2 and 3:

    own rows            diagonal block    off-diagonal block    needed
    a . b . . c         b .               a c   (row 0)         [0, 5]
    . . d e . .         d e

The off-diagonal block has only the columns that are needed, and may have only the rows that need any.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from sdtvm.analysis import grouping
from sdtvm.analysis.intake import matrix_of, rounded
from sdtvm.integrations.torch.kernels import SAMPLE
from sdtvm.integrations.torch.module import SparseMM
from sdtvm.integrations.torch.operators import product
from sdtvm.integrations.torch.vectors import as_tensor, gpu_holding
from sdtvm.matrix.coordinates import coordinates_of, is_past_32_bits
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.matrix.origin import Origin


class OwnRows(NamedTuple):
    """A checked copy of the caller's entries, in the caller's order and where they lie."""

    shape: tuple[int, int]
    row: Tensor
    col: Tensor
    values: Tensor
    origin: Origin | None

    @staticmethod
    def of(A: Any, dtype: Any) -> OwnRows:
        narrow, columns = _narrowed(A) if is_past_32_bits(A) else (A, None)
        matrix = matrix_of(narrow, dtype, gpu=gpu_holding(narrow) if isinstance(A, Tensor) else None)
        held = rounded(matrix.values, np.dtype(working_dtype(matrix.values.dtype)))
        device = A.device if isinstance(A, Tensor) else torch.device("cpu")
        row, col = (as_tensor(own).to(device, copy=True) for own in grouping.coordinates(matrix.pattern))
        values = as_tensor(held).to(device, getattr(torch, matrix.values.dtype.name), copy=True)
        if row.is_cuda:
            torch.cuda.current_stream(device).synchronize()  # before the vectors' memory is used again
        col = col if columns is None else columns.to(device)[col]
        return OwnRows((matrix.pattern.rows, int(A.shape[1])), row, col, values, Origin.of(A, matrix))


class Block(nn.Module):
    """Some of the entries. Its index tensors are not buffers, which DDP would overwrite with rank 0's."""

    def __init__(self, matrix: SparseMM, entries: Tensor | None = None, rows: Tensor | None = None) -> None:
        """`entries` and `rows` say which of the rank's these are. None means all."""
        super().__init__()
        self.matrix, self.entries, self.rows = matrix, entries, rows

    @property
    def like(self) -> Tensor:
        """A tensor with the matrix's device and dtype."""
        return self.matrix._like()

    def forward(self, X: Tensor, values: Tensor | None) -> Tensor:
        """In X's dtype, whatever the matrix's."""
        A, values = self.matrix, None if values is None else self.share_of(values).to(X.dtype)
        return product(values, X, A._current_handle(), A.shape[0], A.nnz, False, "sum")

    def prepare(self, like: Tensor, for_x: bool, for_values: bool) -> None:
        """Build the kernels for operands of this dtype and width, and for the gradients that are needed."""
        uses = [("sum", False)] + [("sum", True)] * for_x + [(SAMPLE, False)] * for_values
        for kind, transposed in uses:
            self.matrix._kernels.serving(kind, transposed, like)

    def add_to(self, Y: Tensor, X: Tensor, values: Tensor | None) -> Tensor:
        """No row comes twice, so this repeats bit for bit."""
        terms = self(X, values)
        return Y.add_(terms) if self.rows is None else Y.index_add_(0, self.rows, terms)

    def share_of(self, values: Tensor) -> Tensor:
        return values if self.entries is None else values.index_select(0, self.entries.to(values.device))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Block:
        super()._apply(fn, recurse)
        device = self.like.device
        self.entries, self.rows = (
            own if own is None else own.to(device) for own in (self.entries, self.rows)
        )
        return self


def split(own: OwnRows, columns: range, **options: Any) -> tuple[Block, Block, Tensor]:
    """The diagonal block, the off-diagonal block, and the ascending global columns of the latter."""

    def block(entries: Tensor, row: Tensor, col: Tensor, shape: tuple[int, int]) -> SparseMM:
        indices = torch.stack([row.long(), col.long()])
        A = torch.sparse_coo_tensor(indices, own.values[entries], shape, check_invariants=False)
        return SparseMM(A, persistent=False, **options)

    is_held, height = (own.col >= columns.start) & (own.col < columns.stop), own.shape[0]
    near, far = (chosen.nonzero()[:, 0].int() for chosen in (is_held, ~is_held))
    diagonal = block(near, own.row[near], own.col[near] - columns.start, (height, len(columns)))
    needed, col = own.col[far].unique(return_inverse=True)
    rows, row = own.row[far].unique(return_inverse=True)
    if 2 * len(rows) > height:  # adding at chosen rows takes atomics, so it is kept for few
        rows, row = None, own.row[far]
    off_diagonal = block(far, row, col, (height if rows is None else len(rows), len(needed)))
    return Block(diagonal, near), Block(off_diagonal, far, rows), needed.long()


def _narrowed(A: Any) -> tuple[Any, Tensor]:
    """With only the columns that it uses, which 32 bits can number; and their former numbers."""
    (rows, _), row, col, values = coordinates_of(A)
    columns, col = np.unique(col, return_inverse=True)
    narrow = scipy.sparse.coo_array((values, (row, col)), shape=(rows, len(columns)))
    if isinstance(A, Tensor):  # whose dtype SciPy may lack
        indices = torch.from_numpy(np.stack([row, col]))
        values = torch.from_numpy(values).to(A.dtype)
        narrow = torch.sparse_coo_tensor(indices, values, narrow.shape, check_invariants=False)
    return narrow, torch.from_numpy(columns)
