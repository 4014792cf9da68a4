"""Taking in a caller's matrix on a GPU: a checked, private copy, of which only a few flags come back.

It never refuses. A matrix with a fault goes to the host's checks, which name the entry.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtvm import ir
from sdtvm.analysis.device_pattern import DevicePattern, moved_beside
from sdtvm.analysis.grouping import group_coordinates, transposed_anew
from sdtvm.analysis.sources import Arrays, arrays_of, vectors_on
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.matrix import Matrix, as_matrix
from sdtvm.matrix.csr import are_hypersparse
from sdtvm.matrix.dtypes import NARROW, cast, exact_up_to, is_whole, part_dtype, value_dtype
from sdtvm.parallel import Step, Vector, beside, empty, gather, kernel, zeros
from sdtvm.runtime.device import Device
from sdtvm.runtime.sparse_matrix import SparseMatrix
from sdtvm.runtime.vector import DeviceVector

_FAULTS, _DESCENTS = range(2)


def matrix_of(A: Any, dtype: Any, rounds_integers: bool = True, gpu: Device | None = None) -> Matrix:
    """As `as_matrix`, on this GPU if one is given. A Matrix is private already, so its arrays are shared.

    A hypersparse matrix stays on the host, where its empty rows are never looked at.
    """
    if isinstance(A, Matrix):
        wanted = value_dtype(A.values.dtype, dtype)
        return _placed(A if wanted == A.values.dtype else Matrix(A.pattern, converted(A.values, wanted)), gpu)
    if gpu and (arrays := arrays_of(A)) and not are_hypersparse(arrays.shape[0], len(arrays.minor)):
        is_exact = is_whole(A.dtype) and (dtype is None or not rounds_integers)
        if matrix := _take_in(gpu, arrays, value_dtype(A.dtype, dtype), is_exact):
            return matrix
    return _placed(as_matrix(A.to_scipy() if isinstance(A, SparseMatrix) else A, dtype, rounds_integers), gpu)


def is_sound(indptr: Vector, indices: Vector, cols: int) -> bool:
    """Whether a caller's CSR arrays have no fault. They are not copied."""
    rows, entries = len(indptr) - 1, len(indices)
    _find_faults(max(rows + 1, entries), indptr, indices, rows, cols, entries, report := zeros(indptr, 1))
    return not np.asarray(report)[0]


def converted(values: Vector, dtype: np.dtype) -> Vector:
    """As `cast`, where the values are."""
    if isinstance(values, DeviceVector):
        result = _take_values(values, dtype, False, report := zeros(values, 2))
        if not np.asarray(report)[_FAULTS]:
            return result
    return beside(values, cast(np.asarray(values), dtype))


def rounded(values: Vector, dtype: np.dtype) -> Vector:
    """To infinity if need be. It may not be a copy."""
    if values.dtype == dtype:
        return values
    if isinstance(values, DeviceVector):
        return _take_values(values, dtype, False, zeros(values, 2))
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _placed(matrix: Matrix, gpu: Device | None) -> Matrix:
    """On that GPU, or else on the host."""
    gpu = None if matrix.pattern.is_hypersparse else gpu
    if (matrix.values.device if isinstance(matrix.values, DeviceVector) else None) is gpu:
        return matrix
    values = np.asarray(matrix.values) if gpu is None else vectors_on(gpu, np.asarray(matrix.values))[0]
    return Matrix(moved_beside(values, matrix.pattern.on_host), values)


def _take_in(gpu: Device, arrays: Arrays, dtype: np.dtype, is_exact: bool) -> Matrix | None:
    major, minor, given = vectors_on(gpu, arrays.major, arrays.minor, arrays.values)
    shape, entries = arrays.shape[::-1] if arrays.layout == "csc" else arrays.shape, len(minor)
    first, indices, report = empty(major, len(major)), empty(major, entries), zeros(major, 2)
    if arrays.layout == "coo":
        _take_indices(entries, major, shape[0], first, report)
    else:
        _take_pointers(len(major), major, shape[0], minor, entries, first, report)
    _take_indices(entries, minor, shape[1], indices, report)
    values = _take_values(given, dtype, is_exact, report)
    has_faults, descents = np.asarray(report)
    del major, minor, given  # which may be uploads
    if has_faults:
        return None
    if arrays.layout == "coo":
        pattern, was_sorted = group_coordinates(shape, first, indices)
        return Matrix(pattern, values, was_sorted)
    pattern = DevicePattern(shape, first, indices)
    return Matrix(transposed_anew(pattern) if arrays.layout == "csc" else pattern, values, not descents)


def _take_values(given: DeviceVector, dtype: np.dtype, is_exact: bool, report: Vector) -> Any:
    if given.dtype == dtype:
        return gather(given, None)
    if given.dtype.kind == "c":
        return _take_values(given.view(part_dtype(given.dtype)), part_dtype(dtype), False, report).view(dtype)
    source = given.view(np.int8) if given.dtype == np.bool_ else given
    most = float(exact_up_to(dtype)) if is_exact else np.inf
    _convert(len(given), source, values := empty(given, len(given), dtype), most, report)
    return values


@kernel(tallies=("report",))
def _take_indices(step: Step, given: Array, size: Int, indices: Array, report: Array) -> None:
    index = let("index", given[step.index])
    indices[step.index] = index.astype("int32")
    with when(tirx.any(index < 0, index >= size)):
        step.maximum(report, _FAULTS, 1)
    with when(index < given[tirx.max(step.index - 1, 0)]):
        step.add(report, _DESCENTS)


@kernel(tallies=("report",))
def _take_pointers(
    step: Step, given: Array, groups: Int, indices: Array, entries: Int, starts: Array, report: Array
) -> None:
    """A descent from one row to the next does not count."""
    start = let("start", given[step.index])
    end = let("end", tirx.if_then_else(step.index < groups, given[step.index + 1], entries))
    starts[step.index] = start.astype("int32")
    with when(is_misplaced(step.index, start, end, groups, entries)):
        step.maximum(report, _FAULTS, 1)
    with when(tirx.all(start > 0, start < end, start < entries)):
        place = let("place", start.astype("int32"))
        with when(indices[place] < indices[place - 1]):
            step.add(report, _DESCENTS, -1)


@kernel
def _find_faults(
    step: Step, starts: Array, indices: Array, rows: Int, cols: Int, entries: Int, report: Array
) -> None:
    """Without a tally, so that all of a CPU's threads take part."""
    start, end = starts[step.index], starts[tirx.min(step.index + 1, rows)]
    with when(step.index <= rows), when(is_misplaced(step.index, start, end, rows, entries)):
        report[0] = 1
    with when(step.index < entries), when(tirx.any(indices[step.index] < 0, indices[step.index] >= cols)):
        report[0] = 1


def is_misplaced(group: Int, start: Int, end: Int, groups: Int, entries: Int) -> Any:
    """Whether a row's or a column's pointer is wrong, given the next. The last is its own next."""
    return tirx.any(
        end < start, tirx.all(group == 0, start != 0), tirx.all(group == groups, start != entries)
    )


@kernel(tallies=("report",))
def _convert(step: Step, given: Array, values: Array, most: Any, report: Array) -> None:
    """It flags a value that overflows, in FP8 to NaN, or that reaches `most`. The host then judges those."""
    values[step.index] = widened(given, step.index).astype(values.dtype)
    before, after = (let("number", widened(own, step.index).astype("float64")) for own in (given, values))
    size, largest = tirx.max(before, -before), ir.const(float(np.finfo(np.float64).max), "float64")
    is_too_large = tirx.all(size <= largest, tirx.any(size >= most, tirx.max(after, -after) > largest))
    with when(tirx.any(is_too_large, tirx.all(tirx.isnan(after), tirx.Not(tirx.isnan(before))))):
        step.maximum(report, _FAULTS, 1)


def widened(array: Array, index: Int) -> Any:
    return array[index].astype("float32") if array.dtype in NARROW else array[index]
