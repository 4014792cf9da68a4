"""The survey of strategies as Markdown tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean

from benchmarks.report import table, width_title
from benchmarks.survey import StrategyRun, SurveyResult, fastest
from sdtvm.plan import Plan

_CLEAR_WIN = 1.03  # a smaller lead may be noise

_LEGEND = (
    "Ratios are over each task's baseline: the best plain strategy, which is neither structured nor "
    "reordered. So a plain strategy reaches at most 1.00x. Reordering counts its best strategy, and fits "
    "where it raises the reuse of X."
)

Idea = Callable[[StrategyRun], bool]
"""Picks the runs that stand for a strategy, or for reordering."""


def survey_report(results: Sequence[SurveyResult]) -> str:
    """A summary for each width, a table for each task, and then the candidates that failed."""
    sections = [_LEGEND]
    header = ["", "Fits", f"Wins by over {_CLEAR_WIN - 1:.0%}", "Geometric mean", "Best input"]
    for k in sorted({result.k for result in results}):
        tasks = [result for result in results if result.k == k]
        rows = ([name, *_summary(tasks, idea)] for name, idea in _ideas(tasks))
        sections += [f"## {width_title(k)}", table(header, rows)]
    sections.append("## Tasks")
    for result in results:
        rows = (_row(run, result.baseline) for run in result.entrants)
        sections += [
            f"### {result.matrix}, {width_title(result.k)}",
            table(["", "us", "Over the baseline", "Best plan, or refusal"], rows),
        ]
    failures = [
        f"- {result.matrix}, k={result.k}: {Plan.from_json(plan)}: {outcome}"
        for result in results
        for run in result.entrants
        for plan, outcome in run.trials
        if isinstance(outcome, str)
    ]
    return "\n\n".join(sections + (["## Failures", "\n".join(failures)] if failures else [])) + "\n"


def _ideas(tasks: Sequence[SurveyResult]) -> Iterator[tuple[str, Idea]]:
    def alone(name: str) -> Idea:
        return lambda run: run.strategy == name and not run.is_reordered

    kinds = {(run.is_structured, run.strategy) for task in tasks for run in task.entrants}
    for is_structured, name in sorted(kinds):
        yield name if is_structured else f"{name} (plain)", alone(name)
    yield "reordering", lambda run: run.is_reordered


def _summary(tasks: Sequence[SurveyResult], idea: Idea) -> list[str]:
    fits = sum(any(not run.refusal for run in filter(idea, task.entrants)) for task in tasks)
    ratios = {
        task.matrix: task.baseline / own
        for task in tasks
        if task.baseline and (own := fastest(filter(idea, task.entrants)))
    }
    counts = [f"{fits} of {len(tasks)}", str(sum(ratio > _CLEAR_WIN for ratio in ratios.values()))]
    if not ratios:
        return [*counts, "", ""]
    best = max(ratios, key=ratios.__getitem__)
    return [*counts, f"{geometric_mean(ratios.values()):.2f}x", f"{best} ({ratios[best]:.2f}x)"]


def _row(run: StrategyRun, baseline: float | None) -> list[str]:
    name = run.strategy + ", reordered" * run.is_reordered
    if not run.microseconds:
        return [name, "", "", f"refused: {run.refusal}" if run.refusal else "failed"]
    ratio = f"{baseline / run.microseconds:.2f}x" if baseline else ""
    return [name, f"{run.microseconds:,.1f}", ratio, str(Plan.from_json(run.plan))]
