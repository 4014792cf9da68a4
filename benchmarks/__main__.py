"""The benchmark's command line: python -m benchmarks --help."""

import sys

import typer

import sdtvm
from benchmarks.commands import jobs, kernels, ranks, search

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for commands in (kernels, jobs, ranks, search):
    app.add_typer(commands.app)

if __name__ == "__main__":
    try:
        app()
    except sdtvm.Error as error:
        sys.exit(f"error: {error}")
