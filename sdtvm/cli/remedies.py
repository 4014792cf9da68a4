"""The library's errors give their remedies as Python's arguments. The command shows its own options."""

import json
import re
import shlex

_STRING = r'"(?:[^"\\]|\\["\\])*"'
_ITEM = rf"(?:{_STRING}|[0-9]{{1,9}})"
_ARGUMENT = re.compile(
    rf"\b(?P<name>dtype|target|variable|columns|overwrite)="
    rf"(?:(?P<values>{_STRING}|\({_ITEM}(?:, {_ITEM})*\))|True\b|$)"
)


def with_options(message: str) -> str:
    """`columns=("a", "b")` becomes `--columns a,b`, ready for a shell."""
    return _ARGUMENT.sub(_as_option, message)


def _as_option(argument: re.Match[str]) -> str:
    items = re.findall(_ITEM, argument["values"] or "")
    value = ",".join(json.loads(item, strict=False) if item.startswith('"') else item for item in items)
    return f"--{argument['name']} {shlex.quote(value)}" if items else f"--{argument['name']}"
