"""The Task: what a kernel is asked to do, checked once for build, plans and tune."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from sdtvm.analysis.factors import factors
from sdtvm.analysis.features import Features, features_of
from sdtvm.analysis.intake import matrix_of
from sdtvm.analysis.product import Product
from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count, as_flag, as_ordinal
from sdtvm.errors.remedies import argument
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.machine.devices import limits_of, present_gpu
from sdtvm.machine.target import Target, as_target
from sdtvm.matrix import MAX_INDEX, Matrix, Pattern
from sdtvm.matrix.dtypes import (
    COMPLEX,
    FP8,
    result_dtype,
    working_dtype,
)
from sdtvm.matrix.origin import Origin
from sdtvm.ops import SDDMM, SPGEMM, Epilogue, Operator, as_operator, reducing
from sdtvm.ops.algebra import SUM_PRODUCT, OfProducts
from sdtvm.ops.attention import Attention, require_width
from sdtvm.ops.head_wise import HeadOperator
from sdtvm.programs.spgemm import require_countable
from sdtvm.runtime.library_state import demands_determinism
from sdtvm.runtime.limits import Limits
from sdtvm.runtime.signature import MAX_SIZE


@dataclass(frozen=True)
class Computation:
    """What a call computes, whatever the matrix and the machine."""

    operator: Operator
    epilogue: Epilogue | None
    dtype: str

    @property
    def key(self) -> str | None:
        """Equal for the same `prim_func`, which is not made for it. None for a subclass of Operator."""
        op = self.operator
        if isinstance(op, HeadOperator):
            return repr((op, self.dtype))
        if type(op).__module__ != Operator.__module__:
            return None
        arithmetic = op.algebra.key(working_dtype(self.dtype)), self.epilogue and self.epilogue.key
        return repr((type(op).__name__, str(op), op.ranks, self.dtype, *arithmetic))

    def prim_func(self) -> tirx.PrimFunc:
        from sdtvm.passes import conjugate_values, finish_rows, fuse_epilogue

        mod = tvm.IRModule({"main": self.operator.prim_func(self.dtype)})
        mod = conjugate_values()(mod) if self.dtype in COMPLEX and self.operator is not SDDMM else mod
        mod = fuse_epilogue(self.epilogue)(mod) if self.epilogue else mod
        return (finish_rows(self.operator.reduction)(mod) if self.operator.reduction else mod)["main"]


@dataclass(frozen=True, eq=False)
class Task:
    """An operator, a pattern and a machine. Values play no part in choosing a plan."""

    kind: ClassVar[str] = "row_wise"
    """Of its kernel."""

    operator: Operator
    pattern: Pattern
    dtype: np.dtype
    k: int
    target: Target
    device: int = 0
    assume_finite: bool = False
    deterministic: bool = True
    memory_limit: int | None = None
    allows_tf32: bool = False
    strategies: tuple[str, ...] | None = None
    """The only strategies whose plans are listed."""
    epilogue: Epilogue | None = None
    reorder: bool | None = None
    """Whether the listed plans reorder the matrix. None lists both kinds."""
    copies_x: bool = False
    """Whether reordering has moved this pattern's columns, so that a call first copies X into their order."""
    calls: int | None = None
    """How many the caller expects. None stands for so many that set-up does not count."""
    remote: Limits | None = None
    """The device that it is planned for, if that is another machine's."""
    leeway: float = 1
    """A factor on the most times its CSR that a kernel may hold."""
    may_round: bool = False
    """Whether the caller named the dtype, and so allowed values to be rounded to it."""
    origins: tuple[Origin | None, ...] = (None, None)
    """The caller's A, and B if there is one."""

    @cached_property
    def limits(self) -> Limits:
        return self.remote or limits_of(self.target, self.device)

    @cached_property
    def features(self) -> Features:
        return features_of(self.pattern, self.dtype.itemsize, self.k, getattr(self, "product", None))

    @cached_property
    def working_dtype(self) -> np.dtype:
        """The dtype of the totals: float32 for half precision and FP8."""
        return np.dtype(working_dtype(self.dtype))

    @cached_property
    def result_dtype(self) -> np.dtype:
        return result_dtype(self.dtype)

    @property
    def row_bytes(self) -> int:
        """Of X."""
        return self.k * self.dtype.itemsize

    @property
    def is_sum_product(self) -> bool:
        return self.operator.algebra is SUM_PRODUCT

    @property
    def is_linear(self) -> bool:
        """Whether a call computes the matrix product itself."""
        return self.is_sum_product and self.epilogue is None

    @property
    def operand_names(self) -> tuple[str, ...]:
        """Of the arrays that a call passes to the epilogue."""
        return self.epilogue.operand_names if self.epilogue else ()

    @property
    def computation(self) -> Computation:
        return Computation(self.operator, self.epilogue, self.dtype.name)

    @property
    def on_host(self) -> Self:
        """For code that analyses with NumPy."""
        return self if self.pattern.on_host is self.pattern else replace(self, pattern=self.pattern.on_host)

    def prim_func(self) -> tirx.PrimFunc:
        """What a call computes, in TensorIR over CSR."""
        return self.computation.prim_func()

    @property
    def csr_bytes(self) -> int:
        return 4 * (self.pattern.rows + 1) + self.pattern.nnz * (4 + self.dtype.itemsize)


class SddmmTask(Task):
    """A dot product of `k` terms for each of the pattern's entries."""

    kind = "sddmm"


class AttentionTask(Task):
    """Its `k` is the columns of all heads of V."""

    kind = "attention"
    operator: Attention

    @property
    def is_sum_product(self) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class SpgemmTask(Task):
    """The product of `pattern` and `B`. `mode` is the call to tune for: "whole" or "values"."""

    kind = "spgemm"

    B: Pattern
    mode: str = "whole"

    @cached_property
    def product(self) -> Product:
        return Product(self.pattern, self.B)

    @property
    def on_host(self) -> Self:
        return self if self.pattern.on_host is self.pattern and self.B.on_host is self.B else self._host_twin

    @cached_property
    def _host_twin(self) -> Self:
        """Kept for its `product`."""
        return replace(self, pattern=self.pattern.on_host, B=self.B.on_host)


AnyTask = TypeVar("AnyTask", bound=Task)


def make_task(
    op: Operator | str,
    A: Any,
    *,
    target: Any = None,
    k: int | None = None,
    B: Any = None,
    mode: str | None = None,
    dtype: Any = None,
    reduce: str | None = None,
    epilogue: Any = None,
    precision: str | None = None,
    device: Any = None,
    assume_finite: bool = False,
    deterministic: bool | None = None,
    memory_limit: int | None = None,
    strategy: str | Sequence[str] | None = None,
    reorder: bool | None = None,
    calls: int | None = None,
    **unknown: object,
) -> tuple[Task, Any]:
    """The task, and A's values in the caller's order. For SpGEMM, A's and B's, which are None without a B."""
    require_known(unknown)
    op = reducing(as_operator(op), reduce)
    if op is SPGEMM:
        _refuse_options(op, "spmm", k=k, epilogue=epilogue, reorder=reorder)
    else:
        _refuse_options(op, "spgemm", B=B, mode=mode)
    kind = SddmmTask if op is SDDMM else AttentionTask if isinstance(op, Attention) else Task
    if kind is not Task:
        _refuse_options(op, "spmm", epilogue=epilogue, k=k if kind is AttentionTask else None)
    k = op.default_width if k is None else as_count("k", k, least=0, most=MAX_SIZE)
    if op.ranks == (1,) and k != 1:
        raise InputError(f'{op.name} takes one vector, but k={k}; leave k out, or build "spmm"')
    if mode is not None and not (isinstance(mode, str) and mode in ("whole", "values")):
        raise InputError(f'mode must be "whole" or "values", got {mode!r}')
    if memory_limit is not None:
        memory_limit = as_count("memory_limit", memory_limit, least=0)
    if calls is not None:
        calls = as_count("calls", calls, least=1)
    ordinal = as_ordinal(device)
    machine = as_target("cuda" if target is None and device is not None else target, ordinal)
    if device is not None and not machine.is_gpu:
        raise InputError(f"device={device!r} names a GPU, but the target is {machine}; leave one of them out")

    may_round, gpu = dtype is not None, present_gpu(machine, ordinal)
    matrix, other = (
        factors(A, B, dtype, may_round, gpu) if op is SPGEMM else (matrix_of(A, dtype, gpu=gpu), None)
    )
    if kind is not Task and matrix.values.dtype.name == FP8:
        raise InputTypeError(f"{op.name} does not take {FP8}; pass " + argument("dtype", "float16"))
    if matrix.values.dtype.kind == "c":
        _require_complex_meaning(op, matrix.values.dtype)
    if isinstance(op, Attention):
        require_width(op.footprint.widest, matrix.values.dtype.itemsize)
    is_deterministic = op is not SPGEMM if deterministic is None else as_flag("deterministic", deterministic)
    fields: dict[str, Any] = {
        "operator": op,
        "pattern": matrix.pattern,
        "dtype": matrix.values.dtype,
        "k": max(k, 1),
        "target": machine,
        "device": ordinal,
        "assume_finite": assume_finite is not None and as_flag("assume_finite", assume_finite),
        "deterministic": is_deterministic or (op is SPGEMM and demands_determinism()),
        "memory_limit": memory_limit,
        "allows_tf32": _allows_tf32(precision, matrix.values.dtype),
        "strategies": _strategy_names(strategy),
        "epilogue": Epilogue.of(epilogue, working_dtype(matrix.values.dtype)),
        "reorder": None if reorder is None else as_flag("reorder", reorder),
        "calls": calls,
        "may_round": may_round,
        "origins": _origins(A, matrix, B, other),
    }
    if op is not SPGEMM:
        return kind(**fields), matrix.values
    return _with_right_operand(SpgemmTask(**fields, B=matrix.pattern, mode=mode or "whole"), matrix, other)


def require_known(given: Iterable[str], *others: str) -> None:
    """Refuse an option that is neither a task's nor one of the `others`."""
    known = [*(make_task.__kwdefaults__ or ()), *others]
    if unknown := [name for name in given if name not in known]:
        raise InputTypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")


def _refuse_options(op: Operator, taker: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputTypeError(f'{op.name} takes no option {name}; leave it out, or build "{taker}"')


def _require_complex_meaning(op: Operator, dtype: np.dtype) -> None:
    if isinstance(op, Attention) or (op.reduction and op.reduction.name != "mean"):
        raise InputTypeError(f"{op} compares numbers, and those of {dtype} have no order; pass a real matrix")
    if not isinstance(op.algebra, OfProducts):
        op.algebra.traced(dtype.name)  # which refuses what is not arithmetic


def with_matrices(task: AnyTask, A: Any, B: Any = None) -> tuple[AnyTask, Any]:
    """Like `make_task`, with the options of `task`."""
    if isinstance(task, SpgemmTask):
        matrix, other = factors(A, B, task.dtype, task.may_round, present_gpu(task.target, task.device))
    else:
        matrix, other = matrix_of(A, task.dtype, task.may_round, present_gpu(task.target, task.device)), None
    task = replace(task, pattern=matrix.pattern, origins=_origins(A, matrix, B, other))
    return _with_right_operand(task, matrix, other) if isinstance(task, SpgemmTask) else (task, matrix.values)


def _origins(A: Any, matrix: Matrix, B: Any, other: Matrix | None) -> tuple[Origin | None, Origin | None]:
    return Origin.of(A, matrix), Origin.of(B, other) if other else None


def _with_right_operand(task: SpgemmTask, matrix: Matrix, other: Matrix | None) -> tuple[Any, Any]:
    task = replace(task, B=(other or matrix).pattern)
    _require_countable(task)
    return task, (matrix.values, other and other.values)


def _allows_tf32(precision: Any, dtype: np.dtype) -> bool:
    if precision is None:
        return False
    if not (isinstance(precision, str) and precision == "tf32"):
        raise InputError(f'precision must be "tf32", or None for that of the dtype; got {precision!r}')
    if dtype != np.float32:
        raise InputError(f'precision="tf32" rounds float32, but the dtype is {dtype}; leave one of them out')
    return True


def _strategy_names(option: Any) -> tuple[str, ...] | None:
    if option is None:
        return None
    names = tuple(option) if isinstance(option, list | tuple) else (option,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputTypeError(f"strategy must be a strategy's name or a list of names, got {option!r}")
    return names


def _require_countable(task: SpgemmTask) -> None:
    """Refuse at once a product that is sure to be too large. A call refuses the rest, by their count."""
    if task.product.totals.column_bound > MAX_INDEX:
        require_countable(task.product.fewest_entries(), task.dtype, is_exact=False)
