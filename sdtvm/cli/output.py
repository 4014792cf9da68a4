"""What commands print and write: results, progress, and files."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sdtvm.errors import InputError
from sdtvm.errors.arguments import as_path
from sdtvm.errors.text import escaped
from sdtvm.storage.outputs import require_writable


def show(as_json: bool, result: dict[str, Any], lines: Iterable[str]) -> None:
    print(json.dumps(result, allow_nan=False) if as_json else "\n".join(map(escaped, lines)), flush=True)


def aligned(rows: dict[str, str], indent: str = "") -> list[str]:
    width = max(map(len, rows), default=0)
    return [f"{indent}{name:{width}}  {text}" for name, text in rows.items()]


@contextmanager
def working(what: str, is_timed: bool = False) -> Iterator[None]:
    """A spinner, if standard error is a terminal. It stands still for timed work, which it would disturb."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    options: dict[str, Any] = {"auto_refresh": not is_timed, "refresh_per_second": 10, "transient": True}
    with Live(Spinner("dots", what), console=Console(stderr=True), redirect_stdout=False, **options) as line:
        line.refresh()
        yield


def require_output(out: Path, *inputs: Path) -> Path:
    """The file to write. It is refused now if it cannot be written, or would replace one of the inputs."""
    require_writable(out := as_path("the output", out))
    for file in inputs:
        if out.exists() and os.path.exists(file) and out.samefile(file):
            raise InputError(f"the output would replace the input {file}; name another file")
    return out
