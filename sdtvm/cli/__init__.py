"""The `sdtvm` command. Each command imports the compiler itself, so that --help answers at once."""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import sdtvm
from sdtvm.cli import cache, doctor, gains, kernels, search
from sdtvm.cli.remedies import with_options
from sdtvm.errors import Error
from sdtvm.errors.remedies import message_of
from sdtvm.errors.text import one_line

_COMMANDS: list[Callable[..., None]] = [
    kernels.inspect,
    kernels.tune,
    gains.bench,
    kernels.export,
    kernels.convert,
    gains.report,
    doctor.doctor,
    search.serve,
    search.collect,
    search.train,
    search.adopt,
]
_MOST_LETTERS = 1000  # of a message: a session in which every candidate failed has one for each

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
for command in _COMMANDS:
    app.command()(command)
app.add_typer(cache.app, name="cache")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"sdtvm {sdtvm.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile a kernel for one sparse matrix. To see what that gains you, run: sdtvm bench FILE"""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: _line("warning", message) + "\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may lack a name's letters
    try:
        sys.exit(app(prog_name="sdtvm", standalone_mode=False))
    except (Error, OSError) as error:
        sys.exit(_line("error", error))
    except MemoryError as error:
        sys.exit(_line("error", f"out of memory. {error}"))
    except Exception as error:
        if not hasattr(error, "format_message"):  # as a usage error has, whose class varies with typer
            raise
        message = error.format_message()  # which is empty if the help has been shown in its place
        sys.exit(_line("error", f"{message.rstrip('.')}; see --help") if message else 1)


def _line(kind: str, message: str | BaseException) -> str:
    """On one line, and with nothing that a terminal would obey."""
    text = message if isinstance(message, str) else message_of(message)
    return f"{kind}: {one_line(with_options(text), _MOST_LETTERS)}"
