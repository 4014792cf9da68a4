"""The `llm=` option."""

from __future__ import annotations

import os
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from typing import Any

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count, as_flag, as_path, as_seconds
from sdtvm.measure.sandbox import isolation


@dataclass(frozen=True)
class LLM:
    """A model to ask when the search stalls. The limits are for each task, and count resumed rounds too."""

    model: str | None = None
    """Its name on the server at OPENAI_BASE_URL."""
    _: KW_ONLY
    replay: str | os.PathLike[str] | None = None
    """A transcript whose replies stand in for the model's. Nothing is sent."""
    stall: int = 8
    """The trials in a row without a gain, after which it is asked."""
    rounds: int = 8
    """The most replies."""
    tokens: int = 400_000
    """The most tokens, sent and received."""
    reply_tokens: int = 16_000
    """The most tokens of one reply, with its reasoning."""
    seconds: float = 1800
    """The time for replies and their trials, after which no more is asked."""
    step_seconds: float | None = None
    """For each step of a proposal's trial. By default a minute, and more for a large task."""
    memory_bytes: int | None = None
    """For each process that runs a proposal. By default a third of what is free."""
    notes: str = ""
    """What else the model should know, such as a rival library's time. It ends the prompt."""
    allow_unsandboxed: bool = False
    """Whether proposals may run where nothing keeps them from the user's files or the network."""

    def __post_init__(self) -> None:
        if self.replay is not None:
            as_path("replay", self.replay)
        elif not (isinstance(self.model, str) and self.model.strip()):
            raise InputError(f"an LLM needs a model's name, or a transcript to replay; got {self.model!r}")
        for name in ("stall", "rounds", "tokens", "reply_tokens"):
            self._keep_as_count(name)
        as_seconds("seconds", self.seconds)
        as_flag("allow_unsandboxed", self.allow_unsandboxed)
        if not isinstance(self.notes, str):
            raise InputTypeError(f"notes must be text, not {type(self.notes).__name__}")
        if self.step_seconds is not None:
            as_seconds("step_seconds", self.step_seconds)
        if self.memory_bytes is not None:
            self._keep_as_count("memory_bytes")

    def _keep_as_count(self, name: str) -> None:
        """As a plain int, since JSON takes none of NumPy's."""
        object.__setattr__(self, name, as_count(name, getattr(self, name), least=1))


def as_llm(option: Any) -> LLM | None:
    """What is lacking is said here, before any time goes into the search."""
    if option is None:
        return None
    if not isinstance(option, str | LLM):
        raise InputTypeError(f"llm must be a model's name or an sdtvm.LLM, not {type(option).__name__}")
    llm = LLM(option) if isinstance(option, str) else option
    if llm.replay is None and find_spec("openai") is None:
        raise InputError('llm= needs the openai package; install the llm extra: pip install ".[llm]"')
    if llm.replay is None and not (os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")):
        raise InputError("llm= needs OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own; set one")
    isolation.require_sandbox(llm.allow_unsandboxed)
    return llm
