"""Diagonals."""

from collections.abc import Iterator

from sdtvm.strategy import (
    LEAST_SHARE,
    LONG_SHOT,
    Diagonals,
    Indices,
    Pattern,
    Plan,
    Settings,
    Structured,
    Task,
    diagonals,
    guesses,
    shallow_choices,
)

_LEAST_FILL = 0.8


class ByDiagonals(Structured):
    """Reads four bytes of index a row, where others read two or four an entry. It suits SpMV on stencils."""

    name = "diagonals"
    packs_on_device = True

    def promise(self, task: Task) -> float:
        if not task.target.is_gpu:
            return LONG_SHOT
        cells, mean_length = len(diagonals.fullest_diagonals(task.pattern)), task.pattern.mean_length
        if cells < LEAST_SHARE * mean_length:  # no plan can fit, so it must not keep another from its turn
            return 0
        if not _LEAST_FILL * cells <= mean_length <= cells:
            return LONG_SHOT
        return 1.5 if task.csr_bytes > task.limits.cache_share_bytes else 0.4

    def plans(self, task: Task) -> Iterator[Plan]:
        for guess in guesses(task, **shallow_choices(task)):
            settings = Settings(run=guess.run, **self.rest_settings(task, guess))
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def own_format(self, plan: Plan) -> Diagonals:
        return Diagonals(plan.schedule.slots, plan.representation.run)

    def own_rows(self, pattern: Pattern, plan: Plan) -> Indices:
        return diagonals.fitting_rows(pattern)

    def misfit(self, pattern: Pattern, plan: Plan) -> str:
        return f"{len(diagonals.fullest_diagonals(pattern))} diagonals are full enough to store"
