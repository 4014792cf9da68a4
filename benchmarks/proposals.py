"""What a model's proposals gain on tasks whose search has stalled."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import sdtvm
from benchmarks.report import ratio, row_table
from benchmarks.results import Row
from sdtvm.baselines.baseline import Baseline
from sdtvm.baselines.comparison import compare
from sdtvm.baselines.dense_comparison import checked_time
from sdtvm.baselines.fixtures import fixture_for
from sdtvm.baselines.numerics import Numerics
from sdtvm.kernel.recipe import kernel_for
from sdtvm.llm.transcript import Round
from sdtvm.planning.choice import Choice
from sdtvm.task import SpgemmTask

_BUILDS = 5  # of each plan, since a short kernel's time depends on where its arrays lie


@dataclass(frozen=True)
class Retiming:
    """Microseconds a call, outside the sandbox."""

    proposal: float
    library: float
    opponent: float


@dataclass(frozen=True)
class Outcome:
    rounds: Sequence[Round]
    rematch: Retiming | None = None


def converse(
    op: str, A: Any, folder: Path, model: str | Path, trials: int, rounds: int, **options: Any
) -> Outcome:
    """Search the library for `trials`, and then let the model propose. The folder resumes.

    `model` is a name, or a file of replies. What awaits a reply is left in the folder's request.txt. Add the
    answer to the file of replies, as a JSON line of `model` and `reply`, and run again.
    """
    tune = partial(sdtvm.tune, op, A, work_dir=folder, **options)
    session = tune(max_trials=trials)
    source: dict[str, Any] = {"model": model}
    if isinstance(model, Path):
        source = {"replay": model if model.exists() else os.devnull}
    if not isinstance(session.task, SpgemmTask):
        source["notes"] = _baseline_note(session)
    llm, request = sdtvm.LLM(**source, stall=1, rounds=rounds), folder / "request.txt"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the model was not asked")
        # While its last trial gains, the search has not stalled.
        while not (session.llm and session.llm.has_had_turn):
            session = tune(max_trials=len(session.trials) + rounds, llm=llm)
    conversation = session.llm
    request.unlink(missing_ok=True)
    if len(conversation.rounds) < rounds:
        said = (
            f"===== {message['role']} =====\n\n{message['content']}\n" for message in conversation.messages
        )
        request.write_text("\n".join(said))
    can_retime = conversation.winner and not isinstance(session.task, SpgemmTask)
    return Outcome(conversation.rounds, retime(session, A) if can_retime else None)


def _baseline_note(session: sdtvm.Session) -> str:
    comparison = compare(session.task, partial(Choice.given, session.task, session.of_library().best))
    return f"The speed-up of the best plan over the vendor's library is {comparison.verdict}."


def retime(session: sdtvm.Session, A: Any) -> Retiming:
    """Time the winner and the library's best afresh, beside the fastest baseline that agrees with it."""
    target, k, numerics = session.task.target, session.task.k, Numerics()
    task, values = numerics.task(A, k, target)
    plans = session.best, session.of_library().best
    builds = [[kernel_for(task, values, Choice.given(task, plan)) for plan in plans] for _ in range(_BUILDS)]
    fixture = fixture_for(A, numerics, target)
    X, Y, baselines = fixture.operands(k)
    times = [[fixture.time(partial(kernel, X, out=Y)) for kernel in pair] for pair in builds]
    product, theirs = builds[0][0](X), []
    for baseline in baselines:
        if isinstance(baseline, Baseline):
            with suppress(RuntimeError, sdtvm.DeviceError):
                theirs.append(checked_time(baseline, product, fixture))
    if not theirs:
        raise RuntimeError(f"no baseline agrees with {session.best}")
    proposal, library = map(median, zip(*times, strict=True))
    return Retiming(proposal, library, min(theirs))


def proposal_report(outcomes: Mapping[str, Outcome]) -> str:
    return row_table(proposal_rows(outcomes)) + "\n"


def proposal_rows(outcomes: Mapping[str, Outcome]) -> list[Row]:
    most = max(len(outcome.rounds) for outcome in outcomes.values())
    return [
        {"task": task}
        | {f"round_{n + 1}": _verdict(own.rounds[n]) if n < len(own.rounds) else "" for n in range(most)}
        | (_retiming_cells(own.rematch) if own.rematch else {})
        for task, own in outcomes.items()
    ]


def _verdict(round_: Round) -> str:
    if round_.error:
        return f"failed to {round_.error.partition(':')[0]}"
    return f"{round_.kind}, {round_.speedup:.2f}x{', accepted' * round_.is_accepted}"


def _retiming_cells(times: Retiming) -> Row:
    return {
        "us": f"{times.proposal:.1f}",
        "over_library": ratio(times.library / times.proposal),
        "over_best_baseline": ratio(times.opponent / times.proposal),
    }
