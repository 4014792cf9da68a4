"""Rows with one pattern, handled as one."""

from sdtvm.strategy import LEAST_SHARE, BlockedStrategy, Indices, Pattern, Plan, Refusal, Shape, Task, blocks

_HEIGHTS = (2, 3, 4, 6, 8)


class EqualRows(BlockedStrategy):
    """Panels of rows that have exactly the same columns, wherever they lie. They need no masks.

    The unknowns of one node of a FEM mesh make such rows, also where boundary conditions spoil BSR's grid.
    """

    name = "equal_rows"
    packs_on_device = True

    def candidates(self, pattern: Pattern, height: int) -> Indices:
        return blocks.equal_groups(pattern, height)

    def shapes(self, task: Task) -> dict[Shape, float]:
        shares = {Shape(height): blocks.equal_share(task.pattern, height) for height in _HEIGHTS}
        times = {shape: shape.time(share) for shape, share in shares.items() if share >= LEAST_SHARE}
        if not times:
            raise Refusal(f"{shares[Shape(2)]:.0%} of the entries lie in rows that have an equal")
        return times

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        height = plan.representation.height
        return (
            f"{blocks.equal_share(pattern, height):.0%} of the entries lie in groups of {height} equal rows"
        )
