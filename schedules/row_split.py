"""Row split: plain CSR, with the same number of lanes for every row."""

from collections.abc import Iterator

from sdtvm.strategy import Csr, Format, Plan, Settings, Strategy, Task, guesses, row_skew


class RowSplit(Strategy):
    """Keeps the rows in order and needs no table, so it suits even rows. It is also the smallest."""

    name = "row_split"
    serves_attention = True
    packs_on_device = True

    def promise(self, task: Task) -> float:
        return max((0.7 if task.target.is_gpu else 1.0) / (1 + (row_skew(task) / 4) ** 2), 0.01)

    def plans(self, task: Task) -> Iterator[Plan]:
        for guess in guesses(task, run={1: 0}):
            lanes = guess.lanes_for(task.pattern.mean_length) if task.target.is_gpu else 1
            yield Plan(self.name, Settings(lanes=lanes), guess.tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        return [Csr(plan.schedule.slots, **plan.representation)]
