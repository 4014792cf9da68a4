"""Plans for tests: each strategy's own, and a few written out."""

from dataclasses import asdict
from functools import cache

from sdtvm.planning.space import TaskSpace
from sdtvm.strategy import Hardware, Plan, Settings, SpgemmStrategy, Strategy, Structured, Tiling, strategies
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed, structured
from tests.support.tensor_plans import TENSOR_STRATEGIES

CPU_STRATEGIES, GPU_STRATEGIES = ["simd_rows"], ["nonzero_split"]
STRATEGIES = [
    strategy.name
    for strategy in strategies()
    if isinstance(strategy, Strategy)
    and strategy.name not in TENSOR_STRATEGIES + CPU_STRATEGIES + GPU_STRATEGIES
]
"""The row-wise strategies that need no allowance, and run everywhere."""
SPGEMM_STRATEGIES = [strategy.name for strategy in strategies() if isinstance(strategy, SpgemmStrategy)]


def samples(name):
    """Matrices that suit the strategy."""
    if name == "simd_rows":
        return [structured(), even()]
    return [structured()] if isinstance(find(name), Structured) else [mixed(), even()]


@cache
def varied_plans(name, target, k, dtype="float32", op="spmm"):
    """The strategy's first plan, then the two that add most settings not yet seen.

    No small matrix makes `simd_rows` offer all its parts at once, so its first is written out.
    """
    tasks = [make_task(op, A, target=target, k=k, dtype=dtype)[0] for A in samples(name)]
    offered = [plan for task in tasks for plan in find(name).plans(task)]
    chosen = [simd_parts()] if name == "simd_rows" else offered[:1]
    for _ in range(2):
        seen = set().union(*map(_settings, chosen))
        chosen.append(max(offered, key=lambda plan, seen=seen: len(_settings(plan) - seen)))
    return tuple(dict.fromkeys(chosen))


def first_guess(op, A, **options):
    """What the strategies themselves would pick, with no model: the most promising one's first plan."""
    space = TaskSpace(make_task(op, A, **options)[0])
    branches = sorted(space.branches(False), key=space.promise, reverse=True)
    return next(plan for branch in branches for plan in space.offered(branch) if space.fits(plan))


def _settings(plan):
    return {*plan.representation.items(), *asdict(plan.schedule).items(), *asdict(plan.hardware).items()}


def three_parts(column_lanes=2, vector=4):
    """A hybrid for any target. On `mixed()` it has cut rows, lanes across warps, and padding."""
    settings = Settings(long_rows=600, share_per_lane=8, entries_per_lane=4, short_rows=6, height=8, run=2)
    return Plan("hybrid", settings, Tiling(64 // column_lanes, column_lanes, vector), Hardware(4))


def simd_parts(**changes):
    """For a CPU. On `structured()` it has diagonals, a cut row, and slices with padding."""
    settings = {
        "diagonals": True,
        "long_rows": 64,
        "height": 8,
        "window": 64,
        "index_bits": 16,
        "gathers": False,
    }
    return Plan("simd_rows", Settings(**settings | changes), Tiling(32), Hardware(8))
