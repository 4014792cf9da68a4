"""The matrices and operands, beside the task's own, on which a proposal must be right."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sdtvm.compiler.jobs import Operands
from sdtvm.matrix import Pattern, as_matrix
from sdtvm.measure.sandbox.artifacts import OWN
from sdtvm.plan import Plan
from sdtvm.task import SpgemmTask, Task
from sdtvm.testing.awkward import AWKWARD, shuffled, with_lengths
from sdtvm.testing.awkward_pairs import AWKWARD_PAIRS

_PIECE_ENTRIES = 50_000
_PAST_16_BITS = 70_000
_WIDE = 520, 523  # more than any tile of columns, with and without vectors
_ROOMY_BYTES = 1 << 24  # a small sample may be padded far beyond what a build allows, and so gets tried
_MOST_ELEMENTS = 1 << 26  # of X and Y, at a width that is not the task's own
_WIDE_SHARE = 1 / 16  # of that, since a small matrix shows a missed column as well as a large one


def sample_tasks(task: Task) -> dict[str, Task]:
    """A narrow strategy refuses most awkward matrices, so pieces of the task's own are among them."""
    own = replace(task, remote=task.limits, strategies=None)  # which can be planned with no device
    pieces = {name: _pattern(A) for name, A in _pieces(task.pattern).items()}
    if isinstance(own, SpgemmTask):
        pairs = {name: map(_pattern, make()) for name, make in AWKWARD_PAIRS.items()}
        products = {name: replace(own, pattern=A, B=B) for name, (A, B) in pairs.items()}
        return {OWN: own, **{name: replace(own, pattern=A) for name, A in pieces.items()}, **products}
    awkward = {name: make() for name, make in AWKWARD.items()}
    awkward["one very long row"] = with_lengths([2, _PAST_16_BITS, 0, 3], 1000)
    awkward["very many rows and columns"] = with_lengths(np.arange(_PAST_16_BITS) % 3, _PAST_16_BITS)
    patterns = pieces | {name: _pattern(A) for name, A in awkward.items()}
    others = {name: replace(own, pattern=pattern) for name, pattern in patterns.items()}
    roomy = {name: replace(t, leeway=max(_ROOMY_BYTES / t.csr_bytes, 4)) for name, t in others.items()}
    return {OWN: own, **roomy}


def sample_operands(task: Task, plan: Plan) -> list[Operands]:
    """The task's own first. Together they reach each of the plan's binaries."""
    if isinstance(task, SpgemmTask):
        return [Operands(task.k)]
    widths = (11 * plan.schedule.vector, 47, 1, *_WIDE) if 2 in task.operator.ranks else ()
    return list(dict.fromkeys([Operands(task.k), Operands(task.k, is_aligned=False), *map(Operands, widths)]))


def is_affordable(sample: Task, own: Task, width: int) -> bool:
    """At the widest operands it is time that runs out, so there the terms count too."""
    is_wide = width in _WIDE

    def elements(task: Task, k: int) -> int:
        return (sum(task.pattern.shape) + task.pattern.nnz * is_wide) * k

    most = _MOST_ELEMENTS * (_WIDE_SHARE if is_wide else 1)
    return isinstance(own, SpgemmTask) or elements(sample, width) <= max(most, elements(own, own.k))


def _pieces(pattern: Pattern) -> dict[str, sp.sparray]:
    """The count of rows is odd, so that it fills no block."""
    rows = min(int(np.searchsorted(pattern.indptr, _PIECE_ENTRIES)), pattern.rows)
    rows -= rows > 0 and rows % 2 == 0
    entries = np.arange(pattern.indptr[rows])
    row = np.repeat(np.arange(rows), pattern.lengths[:rows])

    def of(chosen: np.ndarray, above: int = 0) -> sp.coo_array:
        places = above + row[chosen], pattern.indices[chosen]
        return sp.coo_array((np.ones(len(chosen), np.float32), places), shape=(above + rows, pattern.cols))

    return {
        "its first rows": of(entries),
        "its first rows, below very many empty ones": of(entries, above=_PAST_16_BITS),
        "its first rows, some emptied": of(entries[(row % 7 > 0) & (row < rows - 1)]),
        "its first rows, shuffled and with repeats": shuffled(of(np.concatenate([entries, entries[::50]]))),
    }


def _pattern(A: sp.sparray) -> Pattern:
    return as_matrix(A).pattern
