"""The set-up kernels that most searches on a GPU need, so that idle processes can compile them beforehand.

Set-up meets them one after another, since each launch depends on the last. `catalog.txt` lists them in that
order. A test keeps it current, and a kernel that it lacks is compiled on first use.
"""

from __future__ import annotations

import ast
import os
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from sdtvm.machine.target import Target
from sdtvm.storage.cache import Folder, code_folder

CATALOG = Path(__file__).with_name("catalog.txt")


def precompile(target: Target, part: int, parts: int) -> None:
    """Bring one part of the catalog into the cache, if that can be written."""
    if not (folder := code_folder(Folder.KEYED)) or not os.access(folder, os.W_OK):
        return
    for line in CATALOG.read_text(encoding="ascii").splitlines()[part::parts]:
        name, kinds, constants = ast.literal_eval(line)
        resolve_name(name).binary(target, list(map(_parsed, kinds)), constants)


def _parsed(kind: Any) -> Any:
    """A vector is written `['int32']`, and a tally `['int32', size]`."""
    if not isinstance(kind, list):
        return kind
    return (np.dtype(kind[0]), kind[1]) if kind[1:] else np.dtype(kind[0])
