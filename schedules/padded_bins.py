"""Padded bins."""

from collections.abc import Iterator

from sdtvm.strategy import Format, PaddedBins, Plan, Settings, Strategy, Task, guesses


class Padded(Strategy):
    """Saves a wait for memory at the price of padding. It suits small products, which are bound by latency."""

    name = "padded_bins"
    wins_by_padding = True

    def promise(self, task: Task) -> float:
        return 0.004

    def plans(self, task: Task) -> Iterator[Plan]:
        for guess in guesses(task):
            run = min(guess.entries_per_lane, guess.hardware.batch, 4)
            settings = Settings(entries_per_lane=guess.entries_per_lane, run=run)
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        return [PaddedBins(plan.schedule.slots, **plan.representation)]
