"""Lanes in proportion to row length."""

from collections.abc import Iterator

from sdtvm.strategy import Binned, Format, Plan, Settings, Strategy, Task, guesses, long_row_length


class Lanes(Strategy):
    """Gives every lane about the same work, however uneven the rows, as long as none outgrows a block."""

    name = "lanes"
    serves_attention = True
    packs_on_device = True

    def promise(self, task: Task) -> float:
        overrun = task.pattern.max_length / long_row_length(task)
        return max((0.7 if task.target.is_gpu else 0.3) / max(overrun, 1) ** 2, 0.01)

    def plans(self, task: Task) -> Iterator[Plan]:
        for guess in guesses(task):
            settings = Settings(entries_per_lane=guess.entries_per_lane, run=guess.run)
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        return [Binned(plan.schedule.slots, **plan.representation)]
