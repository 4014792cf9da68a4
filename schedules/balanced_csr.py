"""Plain CSR, balanced along the merge path."""

from collections.abc import Iterator

from sdtvm.strategy import BalancedCsr, Format, Plan, Strategy, Task, guesses, quick_plan


class BalancedRows(Strategy):
    """Copies nothing and analyses nothing, so it suits a few calls. `calls=` and `matmul` take it."""

    name = "balanced_csr"
    serves_attention = True
    packs_on_device = True
    skips_empty_rows = True

    def promise(self, task: Task) -> float:
        """The formats that sort rows by length are faster, once they are packed."""
        return 0

    def plans(self, task: Task) -> Iterator[Plan]:
        yield (quick := quick_plan(task))
        for guess in guesses(task, run={1: 0}):
            yield Plan(self.name, quick.representation, guess.tiling, guess.hardware)

    def formats(self, plan: Plan) -> list[Format]:
        return [BalancedCsr(plan.schedule.slots, **plan.representation)]
