"""Messages that hold the arguments which their remedy names, so that the command can show them as options.

    raise InputError(f"{dtype} would round it; pass " + argument("dtype", "float64"))
    raise InputError(f"cannot read {file}: " + message_of(error))

Join them with `+`. An f-string or any other method of `str` keeps only the text, in Python's spelling.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Literal, Self

Value = str | tuple[str | int, ...] | Literal[True] | None
"""None stands for the argument as such, as in "leave out columns="."""


@dataclass(frozen=True)
class Argument:
    """A keyword argument for which the command has an option of the same name."""

    name: str
    value: Value

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.name}="
        if self.value is True:
            return f"{self.name}=True"
        literal = json.dumps(self.value, ensure_ascii=False)
        return f"{self.name}={literal}" if isinstance(self.value, str) else f"{self.name}=({literal[1:-1]})"


class Message(str):
    """The text that Python's users see, with the parts from which it was joined."""

    parts: tuple[str | Argument, ...]

    def __new__(cls, *parts: str | Argument) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(own for part in parts for own in parts_of(part))
        return message

    def __add__(self, other: str) -> Message:
        return Message(self, other)

    def __radd__(self, other: str) -> Message:
        return Message(other, self)


def argument(name: str, value: Value = None) -> Message:
    return Message(Argument(name, value))


def parts_of(text: str | Argument) -> tuple[str | Argument, ...]:
    return text.parts if isinstance(text, Message) else (text,)


def message_of(error: BaseException) -> str:
    """As `str(error)`, but with its arguments."""
    return error.args[0] if len(error.args) == 1 and isinstance(error.args[0], Message) else str(error)
