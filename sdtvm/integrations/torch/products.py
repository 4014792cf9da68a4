"""What a SparseMM and its transpose compute: the checks of their operands, and their leading dimensions."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

from torch import Tensor, nn

from sdtvm.errors import InputError, InputTypeError
from sdtvm.integrations.torch.attention import attend
from sdtvm.integrations.torch.batches import batched_product, batched_sample
from sdtvm.integrations.torch.graphs import Graph
from sdtvm.integrations.torch.operands import (
    DTYPES,
    SUMMED_DTYPES,
    require_broadcast,
    require_shape,
    taken,
    working_dtype,
)
from sdtvm.integrations.torch.operators import EXTREMA, REDUCTIONS, product, reduced, sample, stored
from sdtvm.integrations.torch.primitive import refuse_jit
from sdtvm.ops.attention import MOST_HEADS, require_width
from sdtvm.ops.scores import Score, require_weight, scale_divisor, takes_weight, text_of

if TYPE_CHECKING:
    from sdtvm.integrations.torch.module import SparseMM


class Products(nn.Module):
    shape: tuple[int, int]
    nnz: int
    _is_transposed = False

    @property
    def _matrix(self) -> SparseMM:
        raise NotImplementedError

    def forward(self, X: Tensor, values: Tensor | None = None, *, reduce: str | None = None) -> Tensor:
        """X is (..., cols, k), or a vector. `values` (..., nnz) replace the matrix's for this call."""
        (rows, cols), A = self.shape, self._matrix
        own = A.values
        like = A._placement if own is None else own
        reduce = A.reduce if reduce is None else checked_reduce(reduce)
        allowed = DTYPES if reduce in EXTREMA else SUMMED_DTYPES
        X = taken("X", X, like.device, like.dtype if values is None else None, "the matrix", allowed)
        handle = A._current_handle() if values is None else A._ordered_handle("values")
        values = own if values is None else values
        if values is not None:
            values = taken("values", values, like.device, X.dtype, "X", allowed)
        rest, shape = (handle, rows, self.nnz, self._is_transposed, reduce), X.shape
        if len(shape) == 2 and shape[0] == cols and (values is None or values.shape == (self.nnz,)):
            return reduced(values, X, *rest)

        is_vector = len(shape) == 1
        require_shape("X", X, *((cols,) if is_vector else (cols, "k")))
        if values is not None:
            require_shape("values", values, self.nnz)
            require_broadcast("values and X", values.shape[:-1], shape[:-2])
        Y = batched_product(reduced, values, X[:, None] if is_vector else X, *rest)
        return Y.squeeze(-1) if is_vector else Y

    def __matmul__(self, X: Tensor) -> Tensor:
        return self(X)

    def sddmm(self, U: Tensor, V: Tensor, values: Tensor | None = None) -> Tensor:
        """`values[n] * dot(U[row], V[col])` for each entry. U is (..., rows, k) and V is (..., cols, k)."""
        A = self._matrix
        like, handle = A._like(), A._ordered_handle("the results")
        U = taken("U", U, like.device, like.dtype if values is None else None, "the matrix", SUMMED_DTYPES)
        V = taken("V", V, like.device, U.dtype, "U", SUMMED_DTYPES)
        require_shape("U", U, self.shape[0], "k")
        require_shape("V", V, self.shape[1], U.shape[-1])
        require_broadcast("U and V", U.shape[:-2], V.shape[:-2])
        values = A.values if values is None else values
        if values is None:
            values = stored(handle, "values", self.nnz, U.dtype, U.device)
        values = taken("values", values, like.device, U.dtype, "U", SUMMED_DTYPES)
        require_shape("values", values, self.nnz)
        working = working_dtype(U.dtype)  # a dot product may overflow a half that the result fits
        dots = self._sample(U.to(working), V.to(working), handle)
        require_broadcast("values and the dot products", values.shape[:-1], dots.shape[:-1])
        return (values * dots).to(U.dtype)

    def softmax(self, scores: Tensor) -> Tensor:
        """Of scores (..., nnz), over the entries of each row. It is computed in at least float32."""
        A, (rows, cols) = self._matrix, self.shape
        handle = A._ordered_handle("scores")
        taken("scores", scores, A._like().device, None, "")
        require_shape("scores", scores, self.nnz)
        dtype, scores = scores.dtype, scores.to(working_dtype(scores.dtype))
        ones = scores.new_ones(cols, 1)

        def over_own_row(terms: Tensor, reduce: str) -> Tensor:
            """For each entry, the reduction of its row's terms."""
            totals = batched_product(
                product, terms, ones, handle, rows, self.nnz, self._is_transposed, reduce
            )
            return self._sample(totals, ones, handle)

        weights = (scores - over_own_row(scores.detach(), "max")).exp()
        return (weights / over_own_row(weights, "sum")).to(dtype)

    def attention(
        self,
        Q: Tensor,
        K: Tensor,
        V: Tensor,
        *,
        score: Score | None = None,
        bias: Tensor | None = None,
        weight: Tensor | None = None,
        scale: float | None = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """For each row and head, the sum of V over the row's entries, times the softmax of their scores.

        Q is (rows, heads, key_width), K is (cols, heads, key_width), and V is (cols, heads, width).
        The matrix's values take no part, and an empty row gives 0.

        score: by default the dot product, scaled by one over the root of `key_width`.
        bias: (nnz, heads) or (nnz,), in entry order. It is added to each entry's scaled sum.
        weight: (heads, key_width), for a score whose term takes one.
        dropout: the probability with which an entry's weight is dropped, whatever the module's mode.
        """
        A, (rows, cols), text, keys_are_values = self._matrix, self.shape, text_of(score), K is V
        device = A._like().device
        V = taken("V", V, device, None, "")
        Q = taken("Q", Q, device, V.dtype, "V")
        K = V if keys_are_values else taken("K", K, device, V.dtype, "V")
        _require_heads(Q, K, V, rows, cols)
        _, heads, key_width = Q.shape
        handle = A._current_handle() if bias is None else A._ordered_handle("bias")
        if bias is not None:
            bias = _shaped("bias", taken("bias", bias, device, V.dtype, "V"), (self.nnz, heads), (self.nnz,))
            bias = bias if bias.dim() == 2 else bias[:, None].expand(-1, heads)
        require_weight(weight, takes_weight(text))
        if weight is not None:
            weight = _shaped("weight", taken("weight", weight, device, V.dtype, "V"), (heads, key_width))
        if not (isinstance(dropout, Real) and 0 <= dropout <= 1):
            raise InputError(f"dropout must be a probability from 0 to 1, got {dropout!r}")
        if not isinstance(scale, Real | None):
            raise InputTypeError(
                f"scale must be a number, not {type(scale).__name__}; to train it, multiply Q by it"
            )
        scale = 1 / math.sqrt(scale_divisor(text, key_width)) if scale is None else scale
        graph = Graph(handle, *A.shape, self.nnz)
        return attend(graph, self._is_transposed, Q, K, V, text, scale, bias, weight, dropout)

    def _sample(self, U: Tensor, V: Tensor, handle: Tensor) -> Tensor:
        return batched_sample(sample, *((V, U) if self._is_transposed else (U, V)), handle, self.nnz)

    def __prepare_scriptable__(self) -> NoReturn:
        refuse_jit()


class Transposed(Products):
    """What `SparseMM.t()` returns."""

    _is_transposed = True

    def __init__(self, matrix: SparseMM) -> None:
        super().__init__()
        self.matrix, self.shape, self.nnz = matrix, matrix.shape[::-1], matrix.nnz

    @property
    def _matrix(self) -> SparseMM:
        return self.matrix

    def t(self) -> SparseMM:
        return self.matrix


def checked_reduce(reduce: str) -> str:
    if reduce not in REDUCTIONS:
        raise InputError(f"expected reduce to be one of {REDUCTIONS}, got {reduce!r}")
    return reduce


def _require_heads(Q: Tensor, K: Tensor, V: Tensor, rows: int, cols: int) -> None:
    def refuse(expected: str, advice: str = "") -> NoReturn:
        raise InputError(
            f"expected {expected}, got {tuple(Q.shape)}, {tuple(K.shape)} and {tuple(V.shape)}{advice}"
        )

    has_heads = Q.dim() == V.dim() == 3 and Q.shape[0] == rows
    if not (has_heads and K.shape == (cols, *Q.shape[1:]) and V.shape[:2] == K.shape[:2]):
        refuse(
            f"Q of shape ({rows}, heads, key_width), K of shape ({cols}, heads, key_width) and V of shape "
            f"({cols}, heads, width)",
            "; for one head pass X[:, None]",
        )
    if not (0 < Q.shape[1] <= MOST_HEADS and Q.shape[2] and V.shape[2]):
        refuse(f"from 1 to {MOST_HEADS:,} heads that have columns")
    require_width(max(Q.shape[2], V.shape[2]), V.element_size())


def _shaped(role: str, tensor: Tensor, *shapes: Any) -> Tensor:
    if not any(tensor.shape == shape for shape in shapes):
        raise InputError(
            f"expected {role} of shape {' or '.join(map(str, shapes))}, got {tuple(tensor.shape)}"
        )
    return tensor
