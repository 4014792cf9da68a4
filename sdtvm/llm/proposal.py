"""A model's proposal: the shape of its reply, and the strategy file that it becomes."""

from __future__ import annotations

import json
import re
import textwrap
from contextlib import suppress
from dataclasses import astuple, dataclass
from hashlib import sha256

from sdtvm.errors.text import encodable, one_line

KINDS = ("primitive", "intrinsic", "strategy")
_FIELDS = ["idea", "kind", "name", "code"]
SCHEMA = {
    "type": "object",
    "properties": {
        "idea": {"type": "string"},
        "kind": {"type": "string", "enum": list(KINDS)},
        "name": {"type": "string"},
        "code": {"type": "string"},
    },
    "required": _FIELDS,
    "additionalProperties": False,
}

_MOST_CODE = 200_000  # characters
# Some chat templates put the opening tag in the prompt, so a reply may have only the closing one.
_OPEN, _CLOSE = r"\s*(?:<think(?:ing)?>|\[THINK\])", r"(?:</think(?:ing)?>|\[/THINK\])"
_REASONING = re.compile(rf"(?:.*?{_CLOSE})?(?:{_OPEN}.*?(?:{_CLOSE}|\Z))*", re.DOTALL)


class BadReply(Exception):
    """A reply holds no proposal. The message says what it is instead: "is empty"."""


def without_reasoning(reply: str) -> str:
    """Some servers leave a model's reasoning, with its drafts, before the answer."""
    with suppress(ValueError, RecursionError):
        json.loads(reply, strict=False)
        return reply  # any tag is part of its code
    return _REASONING.sub("", reply, count=1)


@dataclass(frozen=True)
class Proposal:
    model: str
    idea: str
    kind: str
    title: str
    code: str

    @staticmethod
    def parse(reply: str, model: str) -> Proposal:
        """A server that enforces no schema may let words or a fence stand round the JSON."""
        if not reply.strip():
            raise BadReply("is empty")
        if not (reply := without_reasoning(reply).strip()):
            raise BadReply("has no answer after its reasoning")
        start = re.search(r'\{\s*"(idea|kind|name|code)"', reply)
        try:
            fields, _ = json.JSONDecoder(strict=False).raw_decode(reply, start.start() if start else 0)
        except (ValueError, RecursionError) as error:
            raise BadReply(f"is not valid JSON ({error})") from None
        texts = [fields.get(name) if isinstance(fields, dict) else None for name in _FIELDS]
        if not all(isinstance(text, str) for text in texts) or fields["kind"] not in KINDS:
            raise BadReply(f"lacks one of the strings idea, kind ({', '.join(KINDS)}), name and code")
        if len(fields["code"]) > _MOST_CODE:
            raise BadReply(f"has {len(fields['code']):,} characters of code; {_MOST_CODE:,} are allowed")
        # What is tried must be what a saved file reads back as.
        code = encodable(re.sub(r"\r\n?", "\n", fields["code"]))
        return Proposal(
            one_line(model, 100), one_line(fields["idea"], 2000), fields["kind"], fields["name"], code
        )

    @property
    def name(self) -> str:
        """The strategy's and its file's. Proposals that differ never share it."""
        words = "_".join(re.findall(r"[a-z][a-z0-9]*", self.title.lower()))[:40] or "proposal"
        return f"{words}_{sha256(json.dumps(astuple(self)).encode()).hexdigest()[:8]}"

    @property
    def file_text(self) -> str:
        header = [f"Model-written {self.kind}, proposed by {self.model}.", ""]
        comments = "".join(f"# {line}".rstrip() + "\n" for line in header + textwrap.wrap(self.idea, 108))
        footer = f'Proposed.name = "{self.name}"\nProposed.is_model_written = True\n'
        return f"{comments}\n{self.code.strip()}\n\n\n{footer}"
