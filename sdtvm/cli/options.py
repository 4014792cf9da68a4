"""The options that several commands take, and the printing that `--json` switches."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Annotated, Any

import typer

TargetOption = Annotated[str | None, typer.Option(help="By default the GPU if there is one, else this CPU.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def show(as_json: bool, result: dict[str, Any], lines: Iterable[str]) -> None:
    print(json.dumps(result, allow_nan=False) if as_json else "\n".join(lines))


def aligned(rows: dict[str, str], indent: str = "") -> list[str]:
    width = max(map(len, rows), default=0)
    return [f"{indent}{name:{width}}  {text}" for name, text in rows.items()]
