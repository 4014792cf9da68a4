"""Reading an export of any format, as the current one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sdtvm.errors import MALFORMED, Error
from sdtvm.export import container, format_1, schema
from sdtvm.export.manifest import FORM


def read_export(path: Path) -> container.Manifest:
    """Its manifest, of a form that has been checked."""
    with blaming(path):
        version, manifest = container.read(path)
        manifest = format_1.migrate(manifest) if version == 1 else manifest
        schema.require(manifest, FORM)
        return manifest


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Around work that trips only over a malformed manifest."""
    try:
        yield
    except Error:
        raise
    except (*MALFORMED, SyntaxError) as error:  # NumPy parses a dtype's name as Python
        raise container.damaged(path, f"its manifest is malformed ({error!r:.200})") from error
