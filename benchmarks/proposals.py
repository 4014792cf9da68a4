"""What a model's proposals gain on tasks whose search has stalled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sdtvm
from benchmarks.report import table
from sdtvm.llm.transcript import Round


def converse(
    op: str, A: Any, folder: Path, model: str | None, trials: int, rounds: int, **options: Any
) -> list[Round]:
    """Search the library for `trials`, and then let the model propose. The folder resumes.

    Without a model, replies are read from its replies.jsonl, and what awaits one is left in request.txt.
    """
    replies, request = folder / "replies.jsonl", folder / "request.txt"
    done = len(sdtvm.tune(op, A, work_dir=folder, max_trials=trials, **options).trials)
    replies.touch()
    llm = sdtvm.LLM(model, replay=None if model else replies, stall=1, rounds=rounds)
    conversation = sdtvm.tune(op, A, work_dir=folder, max_trials=done + rounds, llm=llm, **options).llm
    assert conversation is not None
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
