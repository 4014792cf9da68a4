"""Asking a server that speaks OpenAI's chat protocol.

The `openai` client does the retrying. It knows nothing of the session's deadline, and its time-out is for
each read, which a server can put off by dribbling, so a request is awaited from outside.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from sdtvm.errors.text import one_line
from sdtvm.llm.proposal import SCHEMA
from sdtvm.measure.processes.client import in_background

Message = dict[str, str]

_RETRIES = 6  # about 20 s of back-off: enough to load a model, and all that a dead server costs
_CONNECT_SECONDS = 5
_LEAST_KEY = 8  # a shorter key is a local server's placeholder, and hiding it would spoil the code
_CHARACTERS_PER_TOKEN = 3  # of code, and on the safe side
_MOST_CHARACTERS_PER_TOKEN = 6  # beyond any tokeniser's, on code and figures
_LEAST_CONTEXT = 512  # a lower count of a prompt's tokens is a placeholder
_LIMITS = [("max_completion_tokens", "max_tokens"), ("max_completion_tokens",), ("max_tokens",)]
"""Names for a reply's limit, tried in turn. Ollama ignores the first name, and Mistral refuses it; OpenAI
refuses the two together."""
_STRUCTURED = {"type": "json_schema", "json_schema": {"name": "proposal", "strict": True, "schema": SCHEMA}}
_REMEDIES = {
    401: "check OPENAI_API_KEY",
    403: "check OPENAI_API_KEY",
    404: "check the model's name and OPENAI_BASE_URL",
}


@dataclass(frozen=True)
class Reply:
    model: str
    text: str
    defect: str | None = None
    """What the server says is wrong with it: "was cut off"."""
    prompt_tokens: int = 0
    reply_tokens: int = 0
    is_replayed: bool = False


class NoReply(Exception):
    """The request failed, and is not to be made again."""


def estimate_tokens(*texts: str) -> int:
    return sum(map(len, texts)) // _CHARACTERS_PER_TOKEN + 1


class Client:
    def __init__(self, model: str, warn: Callable[[str, str], None]) -> None:
        """`warn` takes the kind of a fault that was overcome, and a message."""
        self._model, self._warn, self._is_structured = model, warn, True
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._limits = _LIMITS if os.environ.get("OPENAI_BASE_URL") else _LIMITS[1:]
        self._status: int | None = None
        self._tokens_read = 0

    def ask(self, messages: Sequence[Message], most_tokens: int, deadline: float) -> Reply:
        """Raises NoReply by the deadline at the latest."""
        reply = self._read(self._request(messages, most_tokens, deadline), [m["content"] for m in messages])
        if reply.reply_tokens > 2 * most_tokens:  # with room for an estimate's error
            self._warn(
                "limit",
                f"{self._server} sent {reply.reply_tokens:,} tokens where {most_tokens:,} were allowed; "
                "they all count towards tokens=",
            )
        return reply

    def _request(self, messages: Sequence[Message], most_tokens: int, deadline: float) -> str:
        """It is made again without any option that the server refuses."""
        import openai

        refusals: dict[str, None] = {}
        while True:
            options: dict[str, Any] = {"model": self._model, "messages": messages} | dict.fromkeys(
                self._limits[0], most_tokens
            )
            options |= {"response_format": _STRUCTURED} if self._is_structured else {}
            try:
                return self._post(options, max(deadline - time.monotonic(), 0.001))
            except openai.APIStatusError as error:
                said, status, body = (
                    self._shown(error.body or error.message),
                    error.status_code,
                    str(error.body),
                )
                if status in (400, 422) and self._limits[1:] and re.search(r"max.(completion.)?tokens", body):
                    self._limits, refusals[said] = self._limits[1:], None
                elif self._is_structured and re.search(r"response.format|schema|grammar", body, re.I):
                    self._is_structured = False
                    self._warn(
                        "schema", f"{self._server} takes no json_schema ({said}); asking for plain JSON"
                    )
                else:
                    remedy = f"; {_REMEDIES[status]}" if status in _REMEDIES else ""
                    said = "; ".join(refusals | {said: None})
                    raise NoReply(f"{self._server} answered {status} ({said}){remedy}") from None

    def _post(self, options: Mapping[str, Any], seconds: float) -> str:
        import openai

        self._status, timeout = None, openai.Timeout(seconds, connect=_CONNECT_SECONDS)
        try:
            create = partial(
                self._client.chat.completions.with_raw_response.create, timeout=timeout, **options
            )
            return in_background(lambda: create().text).result(seconds)
        except TimeoutError:
            self.close()  # or it would go on retrying
            last = f"; its last status was {self._status}" if self._status not in (None, 200) else ""
            raise NoReply(
                f"{self._server} gave no answer in the {seconds:.3g} s that were left{last}"
            ) from None
        except openai.APIStatusError:
            raise
        except openai.APIConnectionError as error:
            raise NoReply(
                f"{self._server} cannot be reached ({self._shown(error.__cause__ or error)})"
            ) from None
        except Exception as error:  # such as a URL, a proxy or a key that the client cannot use
            raise NoReply(f"the request to {self._server} failed ({self._shown(error)})") from None

    def _read(self, body: str, prompt: Sequence[str]) -> Reply:
        """Servers that call themselves compatible leave out much."""
        try:
            completion = json.loads(body)
            choice, usage = completion["choices"][0], completion.get("usage") or {}
            content, refusal = choice["message"].get("content") or "", choice["message"].get("refusal")
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if part.get("type") == "text")
            text, end = self._hidden(str(content)), choice.get("finish_reason")
            counted = max(int(usage.get("prompt_tokens") or 0), 0)
            cached = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
            received = max(int(usage.get("completion_tokens") or estimate_tokens(text)), 0)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise NoReply(f"{self._server} sent no chat completion but {self._shown(body)!r}") from None
        # Some gateways leave the cached tokens out of the count.
        self._require_read_whole(prompt, counted + cached if cached > counted else counted)
        sent = counted or estimate_tokens(*prompt)
        if refusal or end == "content_filter":
            return Reply(self._model, text, f"was refused ({self._shown(refusal or end)})", sent, received)
        defect = f"was cut off after {received:,} tokens" if end == "length" else None
        return Reply(self._model, text, defect, sent, received)

    def _require_read_whole(self, prompt: Sequence[str], tokens: int) -> None:
        """A server that cuts a prompt to fit shows it only by a count that is low, or has not grown."""
        characters, earlier, self._tokens_read = sum(map(len, prompt)), self._tokens_read, tokens
        if _LEAST_CONTEXT <= tokens <= max(characters // _MOST_CHARACTERS_PER_TOKEN, earlier):
            raise NoReply(
                f"{self._server} truncated the prompt, of {characters:,} characters, to {tokens:,} tokens; "
                "give the model a context of 64,000 tokens or more (for Ollama, set OLLAMA_CONTEXT_LENGTH)"
            )

    @cached_property
    def _client(self) -> Any:
        import openai

        hooks = {"response": [lambda response: setattr(self, "_status", response.status_code)]}
        http_client = openai.DefaultHttpxClient(event_hooks=hooks)
        return openai.OpenAI(api_key=self._key or "none", max_retries=_RETRIES, http_client=http_client)

    @property
    def _server(self) -> str:
        """Without the password or the query that its URL may hold."""
        url = re.sub(r"(?<=//).*@|\?.*", "", os.environ.get("OPENAI_BASE_URL", ""))
        return f"the LLM server at {self._shown(url)}" if url else "OpenAI's server"

    def _hidden(self, text: str) -> str:
        """Some servers repeat the key in their errors."""
        return text.replace(self._key, "[key]") if len(self._key) >= _LEAST_KEY else text

    def _shown(self, said: object) -> str:
        return one_line(self._hidden(str(said.get("message", said) if isinstance(said, dict) else said)), 300)

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()
