"""The canonical form of a pattern, where it lies. The host's comes from NumPy, which loaded exports need."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtvm.analysis.columns import ascending
from sdtvm.analysis.device_pattern import DevicePattern, pattern_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.complex_numbers import wide_type
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import Pattern
from sdtvm.matrix import canonical as on_host
from sdtvm.matrix.canonical import Canonical
from sdtvm.parallel import Offsets, Step, Vector, beside, empty, gather, kernel, scan, zeros

_DESCENTS, _REPEATS, _FAULTS, FINDINGS = range(4)


def canonical(pattern: Pattern) -> Canonical:
    if not isinstance(pattern, DevicePattern):
        return on_host.canonical(pattern)
    indptr, indices, order = pattern.vectors
    steps = max(pattern.nnz, pattern.rows)
    _find_disorder(steps, indptr, pattern.rows, indices, pattern.nnz, found := zeros(indices, FINDINGS))
    descents, repeats, _ = np.asarray(found)
    if descents:
        indices, places = ascending(DevicePattern(pattern.shape, indptr, indices))
        order = places if order is None else gather(order, places)
    ordered = DevicePattern(pattern.shape, indptr, indices)
    if not (descents or repeats) or (runs := number_runs(ordered, 0)).total == pattern.nnz:
        return Canonical(ordered, order)
    _list_runs(pattern.nnz + 1, runs.starts, pattern.nnz, firsts := empty(indices, runs.total + 1))
    merged = DevicePattern(pattern.shape, gather(runs.starts, indptr), gather(indices, firsts[:-1]))
    return Canonical(merged, order, firsts)


def checked_copy(shape: Any, given_indptr: Vector, given: Vector, found: Vector) -> Pattern:
    """Of a caller's CSR that has rows and columns. `found` stays zeros only if it is sound and canonical.

    The copy's indices are clamped to their range, so steps may read it before that is known.
    """
    (rows, cols), entries = map(int, shape), len(given)
    indptr, indices = empty(given, rows + 1), empty(given, entries)
    _take_rows(max(entries, rows + 1), given_indptr, rows, given, entries, cols, indptr, indices, found)
    return pattern_of((rows, cols), indptr, indices)


def canonical_values(form: Canonical, given: Vector) -> Any:
    """As `form.values`, where the form lies. It may not be a copy."""
    given = beside(form.pattern.vectors.indptr, given)
    if isinstance(given, np.ndarray):
        return form.values(given)
    ordered = given if form.order is None else gather(given, form.order)
    if form.runs is None:
        return ordered
    _add_runs(form.pattern.nnz, ordered, form.runs, merged := empty(given, form.pattern.nnz, given.dtype))
    return merged


def number_runs(pattern: Pattern, shift: int) -> Offsets:
    """For each entry, how many runs start before it. A run lies in one row, with one `column >> shift`."""
    indptr, indices, _ = pattern.vectors
    _mark_runs(pattern.nnz, indptr, pattern.rows, indices, shift, is_first := empty(indices, pattern.nnz))
    return scan(is_first)


def _tally_disorder(step: Step, indptr: Array, rows: Int, indices: Array, entries: Int, found: Array) -> None:
    """Every two neighbours are compared, and those on either side of a row's start are taken back."""

    def compare(entry: Int, amount: int) -> None:
        with when(tirx.all(entry > 0, entry < entries)), when(indices[entry] <= indices[entry - 1]):
            step.add(found, tirx.Select(indices[entry] < indices[entry - 1], _DESCENTS, _REPEATS), amount)

    compare(step.index, 1)
    with when(step.index < rows), when(indptr[step.index] < indptr[step.index + 1]):
        compare(let("start", indptr[step.index]), -1)


_find_disorder = kernel(tallies=("found",))(_tally_disorder)


@kernel(tallies=("found",))
def _take_rows(
    step: Step,
    given_indptr: Array,
    rows: Int,
    given: Array,
    entries: Int,
    cols: Int,
    indptr: Array,
    indices: Array,
    found: Array,
) -> None:
    with when(step.index < entries):
        index = let("index", given[step.index])
        indices[step.index] = tirx.max(tirx.min(index, cols - 1), 0).astype("int32")
        with when(tirx.any(index < 0, index >= cols)):
            step.maximum(found, _FAULTS, 1)
    with when(step.index <= rows):
        start, end = given_indptr[step.index], given_indptr[tirx.min(step.index + 1, rows)]
        least, most = tirx.Select(step.index == rows, entries, 0), tirx.Select(step.index == 0, 0, entries)
        indptr[step.index] = tirx.max(tirx.min(start, most), least).astype("int32")
        is_off = tirx.any(
            tirx.all(step.index == 0, start != 0), tirx.all(step.index == rows, start != entries)
        )
        with when(tirx.any(end < start, is_off)):
            step.maximum(found, _FAULTS, 1)
    _tally_disorder(step, given_indptr, rows, given, entries, found)


@kernel
def _mark_runs(step: Step, indptr: Array, rows: Int, indices: Array, shift: Int, is_first: Array) -> None:
    key, before = (indices[entry] >> shift for entry in (step.index, tirx.max(step.index - 1, 0)))
    starts_row = indptr[step.owner(indptr, rows)] == step.index
    is_first[step.index] = tirx.any(starts_row, key != before).astype("int32")


@kernel
def _list_runs(step: Step, numbers: Array, entries: Int, firsts: Array) -> None:
    with when(
        tirx.any(step.index == entries, numbers[tirx.min(step.index + 1, entries)] > numbers[step.index])
    ):
        firsts[numbers[step.index]] = step.index


@kernel
def _add_runs(step: Step, ordered: Array, runs: Array, merged: Array) -> None:
    total = Variable("total", 0, wide := wide_type(merged.dtype))
    for entry in loop("entry", runs[step.index], runs[step.index + 1]):
        total.value += ordered[entry].astype(wide)
    merged[step.index] = total.value.astype(merged.dtype)
