"""The progress bar."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sdtvm.errors.text import duration
from sdtvm.planning.history import History
from sdtvm.planning.trials import Trial
from sdtvm.tuning.tuner import Budget, Callback


@contextmanager
def progress_bar(histories: Sequence[History], budget: Budget) -> Iterator[list[Callback]]:
    """The callbacks that move it: none, unless standard error is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield []
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn("tuning"), BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        line = bar.add_task("", total=budget.trials)

        def show(*_: History | Trial) -> None:
            done = sum(len(history.trials) for history in histories)
            bar.update(line, completed=done, description=_status(histories, budget), refresh=True)

        show()
        yield [show]


def _status(histories: Sequence[History], budget: Budget) -> str:
    """For several tasks, the best time is that of all their calls."""
    trials = [trial for history in histories for trial in history.trials]
    words = [f"{len(trials)}/{budget.trials} trials"]
    if all(history.seconds for history in histories):
        words.append(f"best {duration(sum(h.calls * (h.seconds or 0) for h in histories))}")
    if recent := trials[1:][-8:]:  # the first has paid for starting the processes
        expected = max(budget.trials - len(trials), 0) * sum(trial.spent for trial in recent) / len(recent)
        words.append(f"{max(min(expected, budget.deadline - time.monotonic()), 0):.0f} s left")
    return ", ".join(words)
