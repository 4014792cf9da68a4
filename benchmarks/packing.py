"""The time and the host memory of packing, for each row-wise strategy and for reordering."""

from __future__ import annotations

import math
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

from scipy.sparse import csr_array

from benchmarks import suite
from benchmarks.costs import Figure
from sdtvm.baselines.numerics import Numerics
from sdtvm.errors import Refusal
from sdtvm.machine.target import as_target
from sdtvm.plan import Plan
from sdtvm.planning.fit import require_fit
from sdtvm.planning.planner import first_plan
from sdtvm.strategy import Strategy, strategies
from sdtvm.strategy.loader import find
from sdtvm.strategy.reordering import pack_in_order
from sdtvm.task import Task
from sdtvm.testing import generate

_WIDTH = 32
_WEIGHTS_STEP = 128  # a side of weights is whole blocks of every size

MATRICES: dict[str, Callable[[int], csr_array]] = {
    "power-law graph": suite.tiled_graph,
    "stencil": lambda nnz: generate.stencil(round(math.cbrt(nnz / 27))),
    "3x3 blocks": lambda nnz: generate.block_stencil(round(math.cbrt(nnz / 27 / 9))),
    "block-sparse weights": lambda nnz: generate.block_sparse(_square(4 * nnz), block=32, percent=25),
    "2:4 weights": lambda nnz: generate.two_four(_square(2 * nnz)),
}
"""Each has about the entries asked for. A strategy gets the first that it accepts."""

_NUMERICS = Numerics(), Numerics(assume_finite=True), Numerics("float16", assume_finite=True)


@dataclass(frozen=True)
class _Case:
    """An input. Packing a GPU's plans needs no GPU."""

    matrix: str
    numerics: Numerics
    target: str = "cuda"

    def task(self, nnz: int) -> Task:
        return self.numerics.task(MATRICES[self.matrix](nnz), _WIDTH, as_target(self.target))[0]

    def __str__(self) -> str:
        needs = [self.numerics.dtype] * self.numerics.is_half + [
            "assume_finite"
        ] * self.numerics.assume_finite
        return ", ".join([self.matrix, *needs])


_CASES = [_Case(matrix, numerics) for numerics, matrix in product(_NUMERICS, MATRICES)]
_CASES += [_Case(matrix, Numerics(), "llvm") for matrix in MATRICES]


def packing(sizes: Sequence[int] = (3_000_000, 30_000_000)) -> Iterator[Figure]:
    """For each strategy's first plan, and the first reordered one. One input serves all sizes."""
    task_of = cache(_Case.task)
    narrowings: dict[str, Callable[[Task], Task]] = {
        strategy.name: partial(replace, strategies=(strategy.name,), reorder=False)
        for strategy in strategies()
        if isinstance(strategy, Strategy)
    }
    narrowings["with reordering"] = partial(replace, reorder=True)
    for subject, narrow in narrowings.items():
        accepted = (case for case in _CASES if all(_has_plan(narrow(task_of(case, nnz))) for nnz in sizes))
        case = next(accepted, _CASES[0])  # whose figures are then the refusals
        for nnz in sizes:
            task = narrow(task_of(case, nnz))
            yield f"Packing {subject}: {case}, {task.pattern.nnz:,} entries", _cost(task)


def _has_plan(task: Task) -> bool:
    try:
        first_plan(_fresh(task))
    except Refusal:
        return False
    return True


def _cost(task: Task) -> str:
    """Tracing slows allocation, so time and memory each get a run of their own."""
    try:
        plan = first_plan(_fresh(task))
    except Refusal as refusal:
        return str(refusal)
    start = time.perf_counter()
    _check_and_pack(_fresh(task), plan)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    try:
        _check_and_pack(_fresh(task), plan)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return per_entry(seconds, peak, task.pattern.nnz)


def per_entry(seconds: float, peak: int, nnz: int) -> str:
    return f"{seconds:.2f} s; {seconds / nnz * 1e9:.1f} ns and {peak / nnz:.1f} bytes an entry"


def _check_and_pack(task: Task, plan: Plan) -> None:
    require_fit(task, plan)
    pack_in_order(find(plan.strategy), task, plan)


def _fresh(task: Task) -> Task:
    """With a new Pattern, of which no analysis is remembered."""
    return replace(task, pattern=replace(task.pattern))


def _square(cells: int) -> tuple[int, int]:
    side = max(round(math.sqrt(cells) / _WEIGHTS_STEP), 1) * _WEIGHTS_STEP
    return side, side
