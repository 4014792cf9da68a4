"""Listing and clearing the cache."""

from __future__ import annotations

from typing import Annotated

import typer

from sdtvm.cli.cache_files import Contents
from sdtvm.cli.options import JsonOption
from sdtvm.cli.output import aligned, show
from sdtvm.errors import InputError
from sdtvm.storage.cache import Folder, cache_dir

_COMPILED = (Folder.BINARIES, Folder.OPERATORS, Folder.KEYED, Folder.PLANS)
"""A build makes these again."""
_KINDS = tuple(Folder)

app = typer.Typer(no_args_is_help=True, help="List or clear compiled code, tuning records and the like.")


@app.command("list")
def list_(as_json: JsonOption = False) -> None:
    """Show the cache's folder, and how much of each kind it holds."""
    _show(as_json, "holds", {kind: Contents.of(kind) for kind in Folder})


@app.command()
def clear(
    kinds: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(_KINDS)}.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Remove what a build makes again, or the kinds named. Files that sdtvm did not write stay."""
    if unknown := [kind for kind in kinds or () if kind not in _KINDS]:
        raise InputError(f"the cache holds no {unknown[0]!r}; name any of {', '.join(_KINDS)}")
    chosen = list(map(Folder, kinds or _COMPILED))
    for folder in (cache_dir() / kind for kind in chosen):
        if folder.is_symlink():  # what it leads to may be others' too
            raise InputError(f"{folder} is a link; clear the folder that it leads to yourself")
    contents = {kind: Contents.of(kind) for kind in chosen}
    for path in (path for own in contents.values() for path in own.sizes):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"cannot remove {path}: {error.strerror}") from error
    _show(as_json, "removed", contents)


def _show(as_json: bool, verb: str, contents: dict[Folder, Contents]) -> None:
    sizes = {
        kind: {"files": len(own.sizes), "bytes": sum(own.sizes.values())} for kind, own in contents.items()
    }
    others = {kind: own.others for kind, own in contents.items() if own.others}
    rows: dict[str, str] = {
        kind: "{files:,} files, {bytes:,} bytes".format(**size) for kind, size in sizes.items()
    }
    for kind, count in others.items():
        rows[kind] += f"; {count:,} more, not known to be sdtvm's, are left alone"
    result = {"folder": str(cache_dir()), verb: sizes, "left_alone": others}
    show(as_json, result, [f"{cache_dir()}, {verb}:", *aligned(rows, "  ")])
