"""The `sdtvm` command. Each command imports the compiler itself, so that --help answers at once."""

import sys
from collections.abc import Callable

import typer

from sdtvm.cli import cache, doctor, kernels, search
from sdtvm.errors import Error

_COMMANDS: list[Callable[..., None]] = [
    kernels.inspect,
    kernels.tune,
    kernels.export,
    doctor.doctor,
    search.serve,
    search.collect,
    search.train,
    search.adopt,
]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
for command in _COMMANDS:
    app.command()(command)
app.add_typer(cache.app, name="cache")


def main() -> None:
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]  # TVM would import it, which takes seconds
    try:
        sys.exit(app(prog_name="sdtvm", standalone_mode=False))
    except Error as error:
        sys.exit(f"error: {error}")
    except Exception as error:
        if not hasattr(error, "format_message"):  # as a usage error has, whose class varies with typer
            raise
        message = error.format_message()  # which is empty if the help has been shown in its place
        sys.exit(f"error: {message.rstrip('.')}; see --help" if message else 1)
