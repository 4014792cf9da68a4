"""The headline as a picture: a dot for each matrix, on a line for each width."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.report import width_title
from benchmarks.speed import Result

_SERIES = ("tuned", "#1f62b5", -0.17), ("untuned", "#e08a1e", 0.17)  # with a colour, and a place in the line
_TICKS = 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20, 50


def plot(results: Sequence[Result], baseline: str, path: Path) -> None:
    widths = sorted({result.k for result in results if result.opponents})
    groups = {width_title(k): [r for r in results if r.k == k and r.opponents] for k in widths}
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.subplots()
    for ours, colour, shift in _SERIES:
        for line, group in enumerate(groups.values()):
            gains, y = [result.best / getattr(result, ours) for result in group], line + shift
            mean = geometric_mean(gains)
            label = None if line else ours
            axes.plot(gains, [y] * len(gains), "o", color=colour, alpha=0.45, ms=5, mew=0, label=label)
            axes.plot(mean, y, "|", color="black", ms=13, mew=1.8)
            axes.text(
                1.01, y, f"{mean:.2f}x", color=colour, va="center", transform=axes.get_yaxis_transform()
            )
    axes.axvline(1, color="black", lw=0.8)
    axes.set_xscale("log")
    limits = axes.get_xlim()
    axes.set_xticks(_TICKS, [f"{tick}x" for tick in _TICKS])
    axes.set_yticks(range(len(groups)), list(groups))
    axes.set(xlim=limits, ylim=(len(groups) - 0.5, -0.5))
    axes.set_xlabel(f"Speed-up over {baseline}.\nA dot is a matrix, a bar the geometric mean.")
    axes.minorticks_off()
    axes.grid(axis="x", lw=0.4)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sdtvm"}):
        figure.savefig(path, metadata={"Date": None})
