"""What a model's proposals gain on tasks whose search has stalled."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import sdtvm
from benchmarks.report import table
from sdtvm.llm.transcript import Round


def converse(
    op: str, A: Any, folder: Path, model: str | Path, trials: int, rounds: int, **options: Any
) -> list[Round]:
    """Search the library for `trials`, and then let the model propose. The folder resumes.

    `model` is a name, or a file of replies. What awaits a reply is left in the folder's request.txt.
    """
    tune = partial(sdtvm.tune, op, A, work_dir=folder, **options)
    session = tune(max_trials=trials)
    source: dict[str, Any] = {"model": model}
    if isinstance(model, Path):
        source = {"replay": model if model.exists() else os.devnull}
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
    return conversation.rounds


def proposal_report(conversations: Mapping[str, Sequence[Round]]) -> str:
    def cell(round_: Round) -> str:
        if round_.error:
            return f"failed to {round_.error.partition(':')[0]}"
        return f"{round_.kind}, {round_.speedup:.2f}x{', accepted' * round_.is_accepted}"

    most = max(map(len, conversations.values()))
    rows = (
        [task, *map(cell, rounds), *[""] * (most - len(rounds))] for task, rounds in conversations.items()
    )
    return table(["Task", *(f"Round {number + 1}" for number in range(most))], rows) + "\n"
