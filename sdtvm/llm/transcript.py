"""The transcript: a line of JSON for the prompt, and one for each round with its measurements."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import NamedTuple, get_type_hints

from sdtvm.errors import InputError
from sdtvm.errors.text import encodable
from sdtvm.llm.client import Message, Reply
from sdtvm.llm.proposal import without_reasoning
from sdtvm.planning.stored import FORMAT, Fields, require_format
from sdtvm.storage.journal import Journal


@dataclass(frozen=True)
class Round:
    """One reply, and what came of it."""

    model: str
    reply: str
    feedback: str
    """What the model was told of it."""
    strategy: str | None = None
    """The name of the proposal, if the reply held one."""
    kind: str | None = None
    error: str | None = None
    """The stage that failed and its message. None for a valid proposal."""
    speedup: float | None = None
    """Over the library's best plan, timed in turns with it."""
    is_accepted: bool = False
    timings: list = field(default_factory=list)
    """For each plan that was timed, the fields of a `Timing`. The last is the fastest one's, timed again."""
    defect: str | None = None
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0.0
    """Of waiting for the reply, and of its trial."""
    is_replayed: bool = False


class Usage(NamedTuple):
    rounds: int
    prompt_tokens: int
    reply_tokens: int
    seconds: float


class Transcript:
    """Of one task. With a `path`, it takes up what the file holds of that task, and adds to the file."""

    def __init__(self, task_key: str, path: Path | None) -> None:
        self._key, self._journal = task_key, path and Journal(path)
        self.prompt: list[Message] = []
        self.rounds: list[Round] = []
        if self._journal:
            self._journal.require_own("task", "pass another work_dir")
        try:
            lines = self._journal.read(_parse) if self._journal else []
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        for content in (content for key, content in lines if key == task_key):
            if isinstance(content, Round):
                self.rounds.append(content)
            else:
                self.prompt = content

    @property
    def usage(self) -> Usage:
        sums = (sum(getattr(round_, name) for round_ in self.rounds) for name in Usage._fields[1:])
        return Usage(len(self.rounds), *sums)

    @property
    def messages(self) -> list[Message]:
        exchanges = (
            (
                ("assistant", encodable(without_reasoning(r.reply)).strip() or "(nothing)"),
                ("user", r.feedback),
            )
            for r in self.rounds
        )
        return self.prompt + [{"role": role, "content": text} for pair in exchanges for role, text in pair]

    def open_with(self, prompt: list[Message]) -> None:
        self.prompt = prompt
        self._write({"prompt": prompt})

    def add(self, round_: Round) -> None:
        self.rounds.append(round_)
        self._write(asdict(round_))

    def to_bytes(self) -> bytes:
        contents = [{"prompt": self.prompt}, *map(asdict, self.rounds)]
        return "".join(json.dumps(self._entry(content)) + "\n" for content in contents).encode()

    def _entry(self, content: Fields) -> Fields:
        return {"format": FORMAT, "task": self._key, **content}

    def _write(self, content: Fields) -> None:
        if self._journal:
            self._journal.append_or_warn(self._entry(content))


def read_replies(path: str | os.PathLike[str], task_key: str) -> Sequence[Reply]:
    """Those of this task, or all if the transcript is another task's. A line needs no more than `reply`."""

    def parse(entry: Fields) -> tuple[object, Reply | None]:
        if not isinstance(entry, dict):
            raise TypeError("it is no JSON object")
        require_format({"format": FORMAT} | entry)
        if "prompt" in entry:
            return None, None
        if not isinstance(entry["reply"], str):
            raise TypeError("its reply is no string")
        defect = entry.get("defect") and str(entry["defect"])
        reply = Reply(str(entry.get("model", "an unnamed model")), entry["reply"], defect, is_replayed=True)
        return entry.get("task"), reply

    file = Path(path).expanduser()
    try:
        file.stat()
        replies = [(key, reply) for key, reply in Journal(file).read(parse) if reply]
    except OSError as error:
        raise InputError(f"cannot replay {file}: {error.strerror}") from error
    return [reply for key, reply in replies if key == task_key] or [reply for _, reply in replies]


def _parse(entry: Fields) -> tuple[str, Round | list[Message]]:
    require_format(entry)
    if "prompt" in entry:
        return entry["task"], [
            {name: str(said[name]) for name in ("role", "content")} for said in entry["prompt"]
        ]
    round_ = Round(**{own.name: entry[own.name] for own in fields(Round) if own.name in entry})
    for name, kind in get_type_hints(Round).items():
        if not isinstance(getattr(round_, name), kind):
            raise TypeError(f"its {name} is of the wrong type")
    return entry["task"], round_
