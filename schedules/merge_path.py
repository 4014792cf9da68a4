"""Merge path."""

from collections.abc import Iterator

from sdtvm.strategy import Format, MergePath, Plan, Settings, Strategy, Task, guesses, long_row_share


class AlongMergePath(Strategy):
    """Gives every block the same number of entries, so it suits matrices whose entries lie in a few rows."""

    name = "merge_path"
    serves_attention = True
    packs_on_device = True

    def promise(self, task: Task) -> float:
        return 0.05 + (0.25 if task.target.is_gpu else 0.9) * long_row_share(task)

    def plans(self, task: Task) -> Iterator[Plan]:
        for guess in guesses(task):
            settings = Settings(entries_per_lane=guess.entries_per_lane, run=guess.run)
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        return [MergePath(plan.schedule.slots, **plan.representation)]
