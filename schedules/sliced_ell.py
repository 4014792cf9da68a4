"""Sliced ELL."""

from collections.abc import Iterator

from sdtvm.strategy import WARP, Format, Plan, Settings, SlicedEll, Strategy, Task, guesses, row_skew


class SlicedEllpack(Strategy):
    """A warp reads whole lines of entries, with the fewest bytes of any format. It suits even rows."""

    name = "sliced_ell"
    serves_attention = True
    packs_on_device = True

    def promise(self, task: Task) -> float:
        return max((1.0 if task.target.is_gpu else 0.5) / (1 + (row_skew(task) / 4) ** 2), 0.01)

    def plans(self, task: Task) -> Iterator[Plan]:
        mean_length = task.pattern.mean_length
        is_even = task.pattern.max_length < 1.3 * mean_length
        # Short offsets cost instructions and save bytes, which pays while A is most of the traffic.
        fewer_bytes = task.k <= 8 and task.target.is_gpu
        choices = guesses(
            task,
            index_bits={16: 0, 32: 0.01} if fewer_bytes else {32: 0, 16: 0.06},
            sorted_blocks={0: 0, 1: 0.02, 8: 0.03} if is_even else {1: 0, 0: 0.02, 8: 0.02},
            warps_high={1: 0, 2: 0.06},
        )
        for guess in choices:
            tiling, chosen = guess.tiling, guess.chosen
            lanes = guess.lanes_for(mean_length) if task.target.is_gpu else 1
            rows_per_block = tiling.slots // lanes
            rows_per_warp = max(WARP // (tiling.column_lanes * lanes), 1) if task.target.is_gpu else 1
            settings = Settings(
                height=min(rows_per_warp * chosen["warps_high"], rows_per_block),
                lanes=lanes,
                window=max(rows_per_block * chosen["sorted_blocks"], 1),
                run=guess.run,
                index_bits=chosen["index_bits"],
            )
            yield Plan(self.name, settings, tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        return [SlicedEll(plan.schedule.slots, **plan.representation)]
