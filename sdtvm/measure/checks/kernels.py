"""The kernels that draw test operands, work out the right answer and compare, all where the operands lie.

They share nothing with a candidate but the operator's algebra: no format, no pass, no schedule.
Buffers are passed as addresses, so their shapes play no part.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial

import ml_dtypes
import numpy as np
from tvm import tirx
from tvm.ir import Expr, Var
from tvm.script import tirx as T

from sdtvm.ir import const
from sdtvm.ir.complex_numbers import element_type, imag, is_stand_in, of_parts, scale_imag, wide_type
from sdtvm.matrix.dtypes import numpy_dtype, result_dtype, working_dtype
from sdtvm.measure.checks.dense import ALLOWED_EPS
from sdtvm.ops import Epilogue, Reduction
from sdtvm.ops.algebra import Algebra
from sdtvm.runtime.broadcast import runs_down

_LARGEST_START = 60_000.0  # that float16 holds


@cache
def draw(dtype: str) -> tirx.PrimFunc:
    """Random numbers with magnitudes in (0, 1), or in 1, 2, 3 if `whole`; of either sign if `signed`."""
    odd_multipliers = [tirx.const(m, "uint64") for m in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)]

    @T.prim_func
    def draw(
        drawn: T.Buffer((1,), dtype), seed: T.int64, whole: T.int32, is_signed: T.int32, count: T.int64
    ) -> None:
        for i in range(count):
            bits: T.uint64 = T.Cast("uint64", i + seed) * odd_multipliers[0]
            bits = (bits ^ (bits >> T.uint64(32))) * odd_multipliers[1]
            bits = (bits ^ (bits >> T.uint64(29))) * odd_multipliers[0]
            number: T.float64 = (T.Cast("float64", bits >> T.uint64(12)) + 0.5) * T.float64(2.0**-52)
            if whole != 0:
                number = T.floor(number * 3.0) + 1.0
            if is_signed != 0 and (bits & T.uint64(2048)) != T.uint64(0):
                number = -number
            drawn[i] = T.Cast(dtype, number)

    return draw


@lru_cache(maxsize=16)
def bound(
    algebra: Algebra, reduction: Reduction | None, epilogue: Epilogue | None, dtype: str
) -> tirx.PrimFunc:
    """The interval in which each element of Y must lie, from one serial walk of its CSR row.

    Its half-width is `per_magnitude * M + per_growth * sqrt(n) * (M + n + |result|)` for n terms whose
    magnitudes sum to M, and 0 while M is under `exact_below`. With a `beta`, it also writes the `start`
    that, so scaled and added to the result, leaves little but at least a half; the interval is the sum's.
    `alpha` and `beta` must be powers of two, and what is left is whole eighths, so that integers round
    nowhere, whether the start is added first or last.

    An epilogue's result may lie as far to either side as it moves towards the further end, since it may
    turn in between. Where it is seen to, as at a pole, `high` alone is NaN, which allows any result.
    Each part of a complex number has an interval of its own.
    """
    rounding = const(ALLOWED_EPS * float(np.finfo(working_dtype(dtype)).eps), "float64")
    eps = float(ml_dtypes.finfo(result_dtype(dtype)).eps)
    dtype, working, stored = map(element_type, (dtype, working_dtype(dtype), result_dtype(dtype)))
    is_complex, double = is_stand_in(dtype), wide_type(dtype)
    wide, scalar = double if is_complex else algebra.widest_dtype, partial(Var, "scalar", double)
    identity = const(algebra.identity, wide)

    def signed(value: Expr, sign: Expr) -> Expr:
        return scale_imag(value, sign) if is_complex else value

    def is_steady(at: Var) -> Expr:
        """Whether the epilogue does not turn. For want of an order, a complex one must be nearly straight."""
        if is_complex:
            return _size(at[0] - at[1] + at[2] - at[1]) <= _size(at[2] - at[0]) / 2 + rounding * _size(at[1])
        return tirx.any(tirx.all(at[0] <= at[1], at[1] <= at[2]), tirx.all(at[0] >= at[1], at[1] >= at[2]))

    def finish(result: Expr, operands: Var, span: Expr, element: Expr, k: Expr) -> Expr:
        assert epilogue is not None
        row = element // k
        column = tirx.Select(k > 1, element % k, row)  # the operands of a vector run down it
        elements = {
            name: operands[number * span + (row if runs_down(name) else column)]
            for number, name in enumerate(epilogue.operand_names)
        }
        return epilogue.apply(result.astype(working), elements)

    @T.prim_func
    def bound(
        low: T.Buffer((1,), stored),
        high: T.Buffer((1,), stored),
        start: T.Buffer((1,), stored),
        X: T.Buffer((1,), dtype),
        values: T.Buffer((1,), dtype),
        per_magnitude: T.float64,
        per_growth: T.float64,
        exact_below: T.float64,
        alpha: scalar,
        beta: scalar,
        imag_sign: T.float64,
        indptr: T.Buffer((1,), "int32"),
        indices: T.Buffer((1,), "int32"),
        order: T.Buffer((1,), "int32"),
        ordered: T.int32,
        operands: T.Buffer((1,), stored),
        span: T.int64,
        k: T.int64,
        count: T.int64,
    ) -> None:
        for i in range(count):
            total, term = T.alloc_local((1,), wide), T.alloc_local((1,), wide)
            first: T.int32 = indptr[i // k]
            length: T.int32 = indptr[i // k + 1] - first
            magnitude: T.float64 = 0.0
            total[0] = identity
            for step in range(length):
                place: T.int32 = first + step
                if ordered != 0:
                    place = order[first + step]
                term[0] = algebra.apply(
                    signed(T.Cast(wide, values[place]), imag_sign),
                    T.Cast(wide, X[T.Cast("int64", indices[first + step]) * k + i % k]),
                )
                total[0] = algebra.fold(total[0], term[0])
                if T.isfinite(_size(term[0])):
                    magnitude = magnitude + _size(term[0])
            slack: T.float64 = 0.0
            if magnitude >= exact_below and T.isfinite(_size(total[0])):
                terms: T.float64 = T.Cast("float64", length)
                slack = per_magnitude * magnitude + per_growth * T.sqrt(terms) * (
                    magnitude + terms + _size(total[0])
                )
            if reduction is not None:
                total[0] = T.Cast(wide, T.Cast(working, reduction.finish(total[0], length)))
                slack = reduction.finish(slack, length)
            result = T.alloc_local((1,), double)
            result[0] = alpha * T.Cast(double, total[0])
            slack = slack * _size(alpha)
            if beta != 0:
                start[i] = _cancelling(result[0], beta, eps).astype(stored)
                result[0] = result[0] + beta * T.Cast(double, start[i])
            if epilogue is None:
                low[i] = _moved(result[0], -slack, stored)
                high[i] = _moved(result[0], slack, stored)
            else:
                at = T.alloc_local((3,), working)
                for point in range(3):
                    at[point] = finish(_moved(result[0], slack * (point - 1), double), operands, span, i, k)
                spread: T.float64 = 0.0
                if at[0] != at[1] or at[1] != at[2]:
                    spread = T.max(_size(at[0] - at[1]), _size(at[2] - at[1]))
                if T.isfinite(_size(result[0])) and T.isfinite(_size(at[1])):
                    spread = spread + rounding * (1.0 + _size(result[0]) + _size(at[1]))
                is_nan: T.bool = T.isnan(_size(at[0])) and T.isnan(_size(at[1])) and T.isnan(_size(at[2]))
                if (is_nan and not is_complex) or (is_steady(at) and T.isfinite(spread)):
                    low[i] = _moved(at[1], -spread, stored)
                    high[i] = _moved(at[1], spread, stored)
                else:
                    low[i] = _moved(const(0, double), rounding, stored)
                    high[i] = _moved(const(0, double), const(math.nan, "float64"), stored)

    return bound


@cache
def bound_samples(dtype: str) -> tirx.PrimFunc:
    """As `bound`, for each result of an SDDMM. X holds V, and after it U."""
    eps, dtype = float(ml_dtypes.finfo(numpy_dtype(dtype)).eps), element_type(dtype)
    scalar = partial(Var, "scalar", double := wide_type(dtype))

    @T.prim_func
    def bound_samples(
        low: T.Buffer((1,), dtype),
        high: T.Buffer((1,), dtype),
        start: T.Buffer((1,), dtype),
        X: T.Buffer((1,), dtype),
        values: T.Buffer((1,), dtype),
        per_magnitude: T.float64,
        per_growth: T.float64,
        exact_below: T.float64,
        alpha: scalar,
        beta: scalar,
        imag_sign: T.float64,
        indptr: T.Buffer((1,), "int32"),
        indices: T.Buffer((1,), "int32"),
        order: T.Buffer((1,), "int32"),
        ordered: T.int32,
        rows: T.int32,
        cols: T.int64,
        k: T.int64,
        count: T.int64,
    ) -> None:
        for i in range(count):
            row: T.int32 = 0
            _last_at_most(row, rows, indptr, T.Cast("int32", i))
            place: T.int64 = i
            if ordered != 0:
                place = T.Cast("int64", order[i])
            total, term = T.alloc_local((1,), double), T.alloc_local((1,), double)
            total[0] = const(0, double)
            magnitude: T.float64 = 0.0
            for column in range(k):
                term[0] = T.Cast(double, X[(cols + row) * k + column]) * T.Cast(
                    double, X[T.Cast("int64", indices[i]) * k + column]
                )
                total[0] += term[0]
                magnitude += _size(term[0])
            term[0] = alpha * T.Cast(double, values[place])
            total[0] = term[0] * total[0]
            slack: T.float64 = 0.0
            if magnitude >= exact_below:
                slack = per_magnitude * magnitude * _size(term[0])
            if beta != 0:
                start[place] = _cancelling(total[0], beta, eps).astype(dtype)
                total[0] = total[0] + beta * T.Cast(double, start[place])
            low[place] = _moved(total[0], -slack, dtype)
            high[place] = _moved(total[0], slack, dtype)

    return bound_samples


def _cancelling(result: Expr, beta: Expr, eps: float) -> Expr:
    """A `start`, as `bound` describes it."""

    def cancel(part: Expr) -> Expr:
        eighths = tirx.ceil(tirx.abs(part) * const(8 * eps, "float64"))
        return tirx.Select(tirx.abs(part) < _LARGEST_START, 0.5 + eighths / 8.0 - part, const(0, "float64"))

    return _on_parts(cancel, result) / beta


def _moved(number: Expr, distance: Expr, dtype: str) -> Expr:
    """Each part, by that distance."""
    return _on_parts(lambda part: part + distance, number).astype(dtype)


def _on_parts(function: Callable[[Expr], Expr], number: Expr) -> Expr:
    results = list(map(function, _parts(number)))
    return of_parts(*results) if len(results) > 1 else results[0]


def _size(number: Expr) -> Expr:
    """The magnitude, or the sum of its parts'."""
    first, *others = map(tirx.abs, _parts(number))
    return sum(others, first)


def _parts(number: Expr) -> list[Expr]:
    """In float64."""
    return [
        own.astype("float64")
        for own in ((number, imag(number)) if is_stand_in(number.ty.dtype) else (number,))
    ]


@T.inline
def _last_at_most(place: Expr, count: Expr, array: Var, wanted: Expr) -> None:
    """Move `place` to the last of the `count` ascending elements from there on that is at most `wanted`."""
    left: T.int32 = count
    while left > 1:
        if array[place + (left >> 1)] <= wanted:
            T.buffer_store(place.source, place + (left >> 1), [0])
        left -= left >> 1


@cache
def compare(dtype: str) -> tirx.PrimFunc:
    """Leaves in `wrong` one more than the place of some element outside its interval, if there is any."""

    @T.prim_func
    def compare(
        lows: T.Buffer((1,), dtype),
        highs: T.Buffer((1,), dtype),
        Y: T.Buffer((1,), dtype),
        wrong: T.Buffer((1,), "int64"),
        count: T.int64,
    ) -> None:
        for i in range(count):
            low: T.float64 = T.Cast("float64", lows[i])
            high: T.float64 = T.Cast("float64", highs[i])
            y: T.float64 = T.Cast("float64", Y[i])
            if not T.Select(T.isnan(low), T.isnan(y), T.isnan(high) or (low <= y and y <= high)):
                wrong[0] = i + 1

    return compare


@cache
def compare_sparse(dtype: str) -> tirx.PrimFunc:
    """Looks up each entry of the reference, whose rows are unsorted, in a C with the same row pointers.

    Leaves in `wrong` 1 + 3 * entry + fault for some entry that fails, if any does. The faults are: C's
    columns do not ascend there; the entry's column is missing; its value is off.
    """
    dtype, double = element_type(dtype), wide_type(dtype)

    @T.prim_func
    def compare_sparse(
        c_indices: T.Buffer((1,), "int32"),
        c_values: T.Buffer((1,), dtype),
        indptr: T.Buffer((1,), "int32"),
        indices: T.Buffer((1,), "int32"),
        wrong: T.Buffer((1,), "int64"),
        expected: T.Buffer((1,), double),
        magnitudes: T.Buffer((1,), double),
        slack: T.float64,
        has_values: T.int32,
        rows: T.int32,
        count: T.int64,
    ) -> None:
        for i in range(count):
            entry: T.int32 = T.Cast("int32", i)
            row: T.int32 = 0
            _last_at_most(row, rows, indptr, entry)
            place: T.int32 = indptr[row]
            _last_at_most(place, indptr[row + 1] - place, c_indices, indices[i])
            if entry > indptr[row] and c_indices[T.max(entry - 1, 0)] >= c_indices[i]:
                wrong[0] = 3 * i + 1
            elif c_indices[place] != indices[i]:
                wrong[0] = 3 * i + 2
            elif has_values != 0:  # noqa: SIM102 (TVMScript's `and` evaluates both sides)
                if not _size(T.Cast(double, c_values[place]) - expected[i]) <= slack * _size(magnitudes[i]):
                    wrong[0] = 3 * i + 3

    return compare_sparse
