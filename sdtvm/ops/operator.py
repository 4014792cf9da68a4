"""The Operator: a named row-wise computation, built in or a user's own."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable
from functools import lru_cache
from numbers import Real

from sdtvm.errors import InputError, InputTypeError
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.ops.algebra import SUM_PRODUCT, Algebra, Formula
from sdtvm.ops.laws import checked_algebra
from sdtvm.ops.reductions import REDUCTIONS, Reduction
from sdtvm.storage.cache import Folder
from sdtvm.storage.derived import derived


class Operator:
    """`Y[i, c] = combine over the stored entries A[i, j] of term(A[i, j], X[j, c])`.

    `term` and `combine` take and return TensorIR expressions. `combine` must be associative and
    commutative, with `identity` as its neutral element, which is also the result of an empty row.
    X may be a vector or a matrix.

        min_plus = Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf)
    """

    name: str
    algebra: Algebra
    ranks: tuple[int, ...] = (1, 2)
    """The numbers of dimensions that X may have."""
    default_width = 1
    reduction: Reduction | None = None
    """What `reduce=` chose, unless it is the sum."""

    def __init__(
        self,
        name: str,
        *,
        term: Formula,
        combine: Formula,
        identity: float,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InputTypeError(f"an operator's name must be a non-empty string, got {name!r}")
        if isinstance(identity, tirx.FloatImm | tirx.IntImm):
            identity = identity.value
        if not isinstance(identity, Real) or math.isnan(identity):
            raise InputTypeError(f"the identity of {name} must be a real number, got {identity!r}")
        self.name = name
        self.algebra = checked_algebra(name, Algebra(term, combine, float(identity)))

    @staticmethod
    def from_prim_func(func: tirx.PrimFunc, name: str | None = None) -> Operator:
        """Make an operator of a PrimFunc over `(indptr, indices, values, X, Y)` that reduces each row."""
        from sdtvm.ops.extract import extract_algebra

        term, combine, identity = extract_algebra(func)
        name = name or str(func.attrs.get("global_symbol", "operator"))
        return Operator(name, term=term, combine=combine, identity=identity)

    def prim_func(self, dtype: str = "float32") -> tirx.PrimFunc:
        """The operator in TensorIR over CSR: `(indptr, indices, values, X, Y, alpha, beta)`."""
        from sdtvm.ops.spmm import spmm
        from sdtvm.ops.spmv import spmv

        return _trace(spmv if self.ranks == (1,) else spmm, self.algebra, dtype)

    def __str__(self) -> str:
        return f'{self.name} with reduce="{self.reduction.name}"' if self.reduction else self.name

    def __repr__(self) -> str:
        return f"<sdtvm.Operator {self}>"


class _Product(Operator):
    """The product with a vector or with a matrix: the ordinary one, or with another reduction."""

    def __init__(self, name: str, rank: int, default_width: int, reduction: Reduction | None = None) -> None:
        self.name, self.ranks, self.default_width, self.reduction = name, (rank,), default_width, reduction
        self.algebra = reduction.algebra if reduction else SUM_PRODUCT


class _SampledProduct(Operator):
    """The product of two dense matrices, at the entries of the sparse one."""

    def __init__(self) -> None:
        self.name, self.algebra, self.ranks, self.default_width = "sddmm", SUM_PRODUCT, (2,), 32

    def prim_func(self, dtype: str = "float32") -> tirx.PrimFunc:
        from sdtvm.ops.sddmm import sddmm

        return _trace(sddmm, self.algebra, dtype)


class _SparseProduct(Operator):
    """The ordinary product with a sparse matrix. It has no X."""

    def __init__(self) -> None:
        self.name, self.algebra, self.ranks = "spgemm", SUM_PRODUCT, ()

    def prim_func(self, dtype: str = "float32") -> tirx.PrimFunc:
        from sdtvm.ops.spgemm import spgemm

        return spgemm(dtype)


@lru_cache(maxsize=64)
def _trace(loops: Callable[[Algebra, str], tirx.PrimFunc], algebra: Algebra, dtype: str) -> tirx.PrimFunc:
    """Parsing TVMScript takes as long as all the passes, so the result is cached."""
    key = ["parsed", loops.__name__, algebra.key(working_dtype(dtype)), dtype]

    def parse() -> bytes:
        text = tvm.ir.save_json(loops(algebra, dtype)).encode()
        gc.collect()  # the parser leaves its callers' frames in a cycle, and with them a build's large arrays
        return text

    return tvm.ir.load_json(derived(key, parse, Folder.OPERATORS).decode())


SPMV = _Product("spmv", rank=1, default_width=1)
SPMM = _Product("spmm", rank=2, default_width=32)
SPGEMM = _SparseProduct()
SDDMM = _SampledProduct()


def as_operator(op: object) -> Operator:
    if isinstance(op, Operator):
        return op
    for known in (SPMV, SPMM, SPGEMM, SDDMM):
        if isinstance(op, str) and op == known.name:
            return known
    error = InputError if isinstance(op, str) else InputTypeError
    shown = repr(op) if isinstance(op, str) else f"of type {type(op).__name__}"
    raise error(
        f'unknown operator {shown}; pass "spmv", "spmm", "spgemm", "sddmm", an sdtvm.Operator or an '
        "sdtvm.Attention as the first argument"
    )


def reducing(op: Operator, reduce: object) -> Operator:
    """The operator, under the option `reduce`."""
    if reduce is None or (
        isinstance(reduce, str) and reduce == "sum" and getattr(op, "algebra", None) is SUM_PRODUCT
    ):
        return op
    if op not in (SPMV, SPMM):
        raise InputTypeError(f'{op.name} takes no option reduce; leave it out, or build "spmm"')
    if not (isinstance(reduce, str) and reduce in REDUCTIONS):
        raise InputError(f'reduce must be "sum", "mean", "max" or "min", got {reduce!r}')
    return _Product(op.name, op.ranks[0], op.default_width, REDUCTIONS[reduce])
