"""The command's spelling of the arguments that a remedy names."""

import csv
import io
import shlex

from sdtvm.errors.remedies import Argument, parts_of


def with_options(message: str) -> str:
    """`columns=("a", "b")` becomes `--columns a,b`, ready for a shell."""
    return "".join(_as_option(part) if isinstance(part, Argument) else part for part in parts_of(message))


def _as_option(argument: Argument) -> str:
    option, value = f"--{argument.name}", argument.value
    if value is None or value is True:
        return option
    return f"{option} {shlex.quote(value if isinstance(value, str) else _as_csv(value))}"


def _as_csv(cells: tuple[str | int, ...]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(cells)
    return line.getvalue()
