"""The sparse products' results as Markdown tables, and as a row for each matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import geometric_mean, median

from benchmarks.products import Call, FirstCall, ProductResult, ValuesCall
from benchmarks.report import (
    failed_trials,
    failure_section,
    mean_gain,
    median_to_repay,
    over,
    ratio,
    row_table,
    table,
    wins,
    worst_gain,
)
from benchmarks.results import Row
from sdtvm.errors.text import times

_FIRST, _VALUES = "First product, with its analysis", "New values in a known structure"


def product_report(results: Sequence[ProductResult]) -> str:
    """A summary of each comparison where a baseline could run, each matrix's row, and then what failed."""
    sections = []
    if firsts := [result.first for result in results if result.first and result.first.opponents]:
        sections.append(table([_FIRST, "`matmul`", "`build` and `g()`"], _first_summary(firsts)))
    if values := [result.values for result in results if result.values and result.values.opponents]:
        sections.append(table([_VALUES, "Tuned", "Untuned"], _values_summary(values)))
    if rows := product_rows(results):
        sections.append(row_table(rows))
    failures = [(result.matrix, "sdtvm", result.refusal) for result in results if result.refusal]
    for result in results:
        for title, call in (("first product", result.first), ("new values", result.values)):
            trials = failed_trials(call.trials) if isinstance(call, ValuesCall) else []
            own = [*call.failures.items(), *trials] if call else []
            failures += [(f"{result.matrix}, {title}", name, reason) for name, reason in own]
    return "\n\n".join(sections + failure_section(failures)) + "\n"


def _first_summary(calls: Sequence[FirstCall]) -> list[list[str]]:
    def column(times: Sequence[float]) -> dict[str, str]:
        return _gains(calls, times) | {
            "Median time, ms": f"{median(times) / 1e3:,.2f}",
            "Median time of the best baseline, ms": f"{median(c.best for c in calls) / 1e3:,.2f}",
        }

    at_once, built = column([call.untuned for call in calls]), column([call.built for call in calls])
    return [[line, at_once.get(line, ""), cell] for line, cell in (built | _memory(calls)).items()]


def _values_summary(calls: Sequence[ValuesCall]) -> list[list[str]]:
    def column(times: Sequence[float], set_up_seconds: Sequence[float]) -> dict[str, str]:
        spent_and_saved = (
            (seconds - call.preprocessing_seconds[call.best_name], (call.best - time) / 1e6)
            for call, time, seconds in zip(calls, times, set_up_seconds, strict=True)
        )
        return _gains(calls, times) | {
            "Median set-up, s": f"{median(set_up_seconds):.2f}",
            "Median preprocessing of the best baseline, ms": (
                f"{1e3 * median(call.preprocessing_seconds[call.best_name] for call in calls):.1f}"
            ),
            "Median calls that repay the set-up": median_to_repay(spent_and_saved),
        }

    tuned = column([call.tuned for call in calls], [call.tune_seconds + call.build_seconds for call in calls])
    untuned = column([call.untuned for call in calls], [call.untuned_build_seconds for call in calls])
    tuned["Interleaved, over the best"] = _mean(
        over(c.opponents_interleaved.values(), c.interleaved) for c in calls
    )
    tuned["Most workspace, MB"] = f"{max(call.workspace_bytes for call in calls) / 1e6:.1f}"
    return [[line, cell, untuned.get(line, "")] for line, cell in (tuned | _memory(calls)).items()]


def _gains(calls: Sequence[Call], ours: Sequence[float]) -> dict[str, str]:
    pairs = list(zip(calls, ours, strict=True))
    gains = [call.best / time for call, time in pairs]
    return {
        "Over the best baseline": mean_gain(gains),
        "Worst case": worst_gain(gains),
        "Best case": f"{times(max(gains))}x",
        "Wins": wins(gains),
        "Over the default, where it runs": _mean(
            over([c.opponents.get(c.default)], time) for c, time in pairs
        ),
    }


def _memory(calls: Sequence[Call]) -> dict[str, str]:
    ratios = list(filter(None, (over(call.opponents_peak_bytes.values(), call.peak_bytes) for call in calls)))
    return (
        {"The leanest baseline's peak memory over ours": f"{geometric_mean(ratios):.1f}x"} if ratios else {}
    )


def _mean(gains: Iterable[float | None]) -> str:
    return mean_gain(known) if (known := list(filter(None, gains))) else ""


def product_rows(results: Sequence[ProductResult]) -> list[Row]:
    return [
        {
            "matrix": result.matrix,
            "products_millions": f"{result.products / 1e6:.2f}",
            "entries_millions": f"{result.entries / 1e6:.2f}",
        }
        | _cells("first", result.first, result.first.untuned)
        | {"built_us": f"{result.first.built:.1f}"}
        | (_cells("numeric", result.values, result.values.tuned) if result.values else {})
        for result in results
        if result.first
    ]


def _cells(phase: str, call: Call, microseconds: float) -> Row:
    """The last two are the peaks of the fastest baseline and of the leanest."""
    peaks = call.opponents_peak_bytes
    return {
        f"{phase}_us": f"{microseconds:.1f}",
        f"{phase}_speedup": ratio(over(call.opponents.values(), microseconds)),
        f"{phase}_peak_mb": f"{call.peak_bytes / 1e6:.1f}",
        f"{phase}_fastest_peak_mb": f"{peaks[call.best_name] / 1e6:.1f}" if peaks else "",
        f"{phase}_leanest_peak_mb": f"{min(peaks.values()) / 1e6:.1f}" if peaks else "",
    }
