"""Panels of consecutive rows, which load each row of X that they share once."""

from sdtvm.strategy import LEAST_SHARE, BlockedStrategy, Pattern, Plan, Refusal, Shape, Task, blocks

# In percent. An emptier panel saves few loads, and its values would pass the limit on memory.
_LEAST_FILLS = {2: 65, 4: 38, 8: 33}


class Panels(BlockedStrategy):
    """Suits SpMM where neighbouring rows share columns. A bit mask says which rows have each column."""

    name = "panels"
    packs_on_device = True

    def shapes(self, task: Task) -> dict[Shape, float]:
        pattern, holes = task.pattern, "zeros" if task.assume_finite and task.is_sum_product else "masked"
        blocks.fullness(pattern, *((height, 1) for height in _LEAST_FILLS))  # which samples them all at once
        times = {}
        for height, least_fill in _LEAST_FILLS.items():
            shape = Shape(height, 1, holes, least_fill)
            if (share := shape.share(pattern)) >= LEAST_SHARE:
                times[shape] = shape.time(share, shape.fill(pattern))
        if not times:
            raise Refusal(_fullness(pattern, 4))
        return times

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        return _fullness(pattern, plan.representation.height)


def _fullness(pattern: Pattern, height: int) -> str:
    return f"panels of {height} rows would be {Shape(height).fill(pattern):.0%} full"
