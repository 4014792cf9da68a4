"""The benchmark's results as Markdown tables, and as a row for each task."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean, median

from benchmarks.results import Row, Timed, columns
from benchmarks.speed import Result
from sdtvm.errors.text import times
from sdtvm.planning.records import calls_to_repay


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def row_table(rows: Sequence[Row]) -> str:
    names = columns(rows)
    return table(names, ([row.get(name, "") for name in names] for row in rows))


def ratio(gain: float | None) -> str:
    return times(gain) if gain else ""


def width_title(k: int) -> str:
    return "SpMV" if k == 1 else f"k={k}"


Measure = Callable[[Sequence[Result]], str]
Gain = Callable[[Result], float | None]
"""A speed-up, or None if the task has no such figure."""

_SMALLEST_GAINS = 10


def report(results: Sequence[Result]) -> str:
    """For each suite, its summaries, its smallest gains and each task's row; then what failed."""
    sections = []
    for suite in dict.fromkeys(result.suite for result in results):
        own = [result for result in results if result.suite == suite]
        sections.append(f"## {suite}")
        if compared := [result for result in own if result.opponents]:
            sections += [_by_width(compared, _speed_measures()), _notes(compared)]
            sections += [_by_width(compared, _cost_measures()), _smallest_gains(compared)]
        sections.append(row_table(speed_rows(own)))
    failures = [
        (f"{result.matrix} k={result.k}", name, reason)
        for result in results
        for name, reason in [*result.failures.items(), *failed_trials(result.trials)]
    ]
    return "\n\n".join(sections + failure_section(failures)) + "\n"


def failed_trials(trials: Iterable[Timed]) -> list[tuple[str, str]]:
    return [(plan, outcome) for plan, outcome in trials if isinstance(outcome, str)]


def failure_section(failures: Iterable[tuple[str, str, str]]) -> list[str]:
    """From each failure's task, implementation and reason. Tasks on which one failed alike share a line."""
    tasks: dict[tuple[str, str], list[str]] = {}
    for task, name, reason in failures:
        tasks.setdefault((name, reason), []).append(task)
    lines = [f"- {name}: {reason} ({', '.join(own)})" for (name, reason), own in tasks.items()]
    return ["## Failures", "\n".join(lines)] if lines else []


def _by_width(results: Sequence[Result], measures: dict[str, Measure]) -> str:
    groups = {width_title(k): [r for r in results if r.k == k] for k in sorted({r.k for r in results})}
    if len(groups) > 1:
        groups["All"] = list(results)
    rows = ([name, *map(measure, groups.values())] for name, measure in measures.items())
    return table(["", *groups], (row for row in rows if any(row[1:])))


def _notes(results: Sequence[Result]) -> str:
    left_out = sum(result.shipped is not None for result in results)
    winners = Counter(result.best_name for result in results).most_common()
    trials = [trial for result in results for trial in result.trials]
    return (
        f"- Of {len(results)} tasks, {left_out} are of matrices that the shipped models were trained on, "
        "and were planned and tuned by models trained without the matrix's family.\n"
        f"- The best baseline: {', '.join(f'{name} on {count}' for name, count in winners)}.\n"
        f"- Of {len(trials):,} candidates, {len(failed_trials(trials)):,} failed."
    )


def _smallest_gains(results: Sequence[Result]) -> str:
    rows = (
        [r.matrix, width_title(r.k), r.verdict, f"{r.best / r.untuned:.2f}x", r.best_name]
        for r in sorted(results, key=lambda r: r.best / r.tuned)[:_SMALLEST_GAINS]
    )
    return table(["Matrix", "Task", "Tuned", "Untuned", "Best baseline"], rows)


def speed_rows(results: Sequence[Result]) -> list[Row]:
    return [
        _speed_cells(result)
        | (_block_cells(result) if result.suite == "weights" else {})
        | {f"over_{name}": ratio(us / result.tuned) for name, us in result.references.items()}
        for result in results
    ]


def _speed_cells(result: Result) -> Row:
    return {
        "matrix": result.matrix,
        "k": str(result.k),
        "strategy": json.loads(result.plan)["strategy"],
        "us": f"{result.tuned:.1f}",
        "speedup": ratio(over(result.opponents.values(), result.tuned)),
        "untuned_speedup": ratio(over(result.opponents.values(), result.untuned)),
        "best_baseline": result.best_name if result.opponents else "",
    }


def _block_cells(result: Result) -> Row:
    """Each of cuSPARSE's block formats counts with its best block size."""
    blocked_ell, bsr = (
        [us for name, us in result.opponents.items() if name.startswith(layout)]
        for layout in ("BLOCKED_ELL", "BSR")
    )
    return {
        "over_blocked_ell": ratio(over(blocked_ell, result.tuned)),
        "untuned_over_blocked_ell": ratio(over(blocked_ell, result.untuned)),
        "over_bsr": ratio(over(bsr, result.tuned)),
        "untuned_over_dense": ratio(over([result.references.get("dense")], result.untuned)),
    }


def mean_gain(gains: Sequence[float]) -> str:
    return f"{times(geometric_mean(gains))}x"


def worst_gain(gains: Sequence[float]) -> str:
    return f"{times(min(gains))}x"


def wins(gains: Sequence[float]) -> str:
    return f"{sum(gain > 1 for gain in gains)} of {len(gains)}"


def over(baselines: Iterable[float | None], ours: float | None) -> float | None:
    """The speed-up over the fastest of the baselines, if both sides have a time."""
    best = min(filter(None, baselines), default=None)
    return best / ours if best and ours else None


def _of_gains(summarise: Callable[[Sequence[float]], str], gain: Gain) -> Measure:
    return lambda results: summarise(gains) if (gains := list(filter(None, map(gain, results)))) else ""


def _speed_measures() -> dict[str, Measure]:
    def of(kind: str, ours: Gain, ours_interleaved: Gain) -> dict[str, Measure]:
        def over_best(r: Result) -> float | None:
            return over([r.best], ours(r))

        def interleaved(r: Result) -> float | None:
            return over(r.opponents_interleaved.values(), ours_interleaved(r))

        return {
            f"{kind}, over the best": _of_gains(mean_gain, over_best),
            f"{kind}, worst case": _of_gains(worst_gain, over_best),
            f"{kind}, wins": _of_gains(wins, over_best),
            f"{kind}, over the default": _of_gains(
                mean_gain, lambda r: over([r.opponents.get(r.default)], ours(r))
            ),
            f"{kind}, interleaved, over the best": _of_gains(mean_gain, interleaved),
            f"{kind}, interleaved, worst case": _of_gains(worst_gain, interleaved),
        }

    return {
        **of("Tuned", lambda r: r.tuned, lambda r: r.interleaved),
        **of("Untuned", lambda r: r.untuned, lambda r: r.untuned_interleaved),
        "Untuned, by models trained on these matrices": _of_gains(
            mean_gain, lambda r: over([r.best], r.shipped)
        ),
    }


def _cost_measures() -> dict[str, Measure]:
    def median_of(figure: Callable[[Result], float | None], form: str) -> Measure:
        return _of_gains(lambda figures: format(median(figures), form), figure)

    def preprocessing(r: Result) -> float:
        return r.preprocessing_seconds.get(r.best_name, 0)

    return {
        "Median tuning and build, s": median_of(lambda r: r.tune_seconds + r.build_seconds, ".1f"),
        "Median untuned build, s": median_of(lambda r: r.untuned_build_seconds, ".2f"),
        "Median preprocessing of the best baseline, ms": median_of(lambda r: 1e3 * preprocessing(r), ".2f"),
        "Median calls that repay tuning and build": lambda results: median_to_repay(
            (r.tune_seconds + r.build_seconds - preprocessing(r), (r.best - r.tuned) / 1e6) for r in results
        ),
        "Median calls that repay an untuned build": lambda results: median_to_repay(
            (r.untuned_build_seconds - preprocessing(r), (r.best - r.untuned) / 1e6) for r in results
        ),
        "Median Python call, us": median_of(lambda r: r.python_call, ".1f"),
        "Most bytes over CSR": lambda results: f"{max(r.bytes_over_csr for r in results):.2f}x",
    }


def median_to_repay(spent_and_saved: Iterable[tuple[float, float]]) -> str:
    """Of the calls that repay each task's set-up. One that saves nothing needs infinitely many."""
    calls = (calls_to_repay(max(spent, 0), saved) for spent, saved in spent_and_saved)
    typical = median(math.inf if own is None else own for own in calls)
    return "never" if typical == math.inf else f"{typical:,.0f}"
