"""Block sparse rows, with the size of the block detected."""

from sdtvm.strategy import LEAST_SHARE, BlockedStrategy, Pattern, Plan, Refusal, Shape, Task, blocks

_SIDES = (2, 3, 4, 5, 6, 8)
_WIDEST_MASKED = 5  # a mask has 32 bits
_LEAST_FILL = 70  # in percent; emptier blocks take more bytes than CSR


class BlockSparseRows(BlockedStrategy):
    """One index serves a whole square block, which is aligned with the matrix. It suits FEM systems."""

    name = "bsr"
    packs_on_device = True

    def shapes(self, task: Task) -> dict[Shape, float]:
        pattern, may_fill = task.pattern, task.assume_finite and task.is_sum_product
        blocks.fullness(pattern, *((side, side) for side in _SIDES))  # which samples them all at once
        times = {}
        for side in _SIDES:
            shapes = [Shape(side, side)]
            if may_fill or side <= _WIDEST_MASKED:
                shapes.append(Shape(side, side, "zeros" if may_fill else "masked", _LEAST_FILL))
            most = 0.0
            for shape in shapes:
                if (share := shape.share(pattern)) >= LEAST_SHARE and share > most:
                    times[shape], most = shape.time(share, shape.fill(pattern)), share
        if not times:
            raise Refusal(_fullness(pattern, max(_SIDES, key=lambda side: Shape(side, side).fill(pattern))))
        return times

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        return _fullness(pattern, plan.representation.height, plan.representation.width)


def _fullness(pattern: Pattern, height: int, width: int | None = None) -> str:
    shape = Shape(height, width or height)
    return f"BSR {shape.height}x{shape.width} would be {shape.fill(pattern):.0%} full"
