"""The reader of files written by `scipy.sparse.save_npz`.

`load_npz` hands the arrays to SciPy's constructors, which truncate fractional indices and let bad
ones through, so they are checked here instead.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.matrix import layouts
from sdtvm.matrix.archive import check_expansion
from sdtvm.matrix.checks import checked_shape, integer_vector
from sdtvm.matrix.layouts import Entries

NAME = "SciPy .npz"
SUFFIXES: tuple[str, ...] = (".npz",)

REMEDY = "write it again with scipy.sparse.save_npz"


def recognises(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def read(stream: BinaryIO) -> Entries:
    try:
        _check_members(stream)
        with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            return _entries(archive)
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, OverflowError, RuntimeError, SyntaxError, TokenError) as error:
        raise InputError(f"it is not a valid .npz file ({error}); {REMEDY}") from error


def _check_members(stream: BinaryIO) -> None:
    with zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
    # Only deflate, which is all that NumPy writes, is expanded a bounded piece at a time.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise InputError(f"it uses a compression that NumPy does not write; {REMEDY}")
    check_expansion(stream.seek(0, io.SEEK_END), sum(member.file_size for member in members))


def _entries(archive: Mapping[str, NDArray]) -> Entries:
    def array(name: str) -> NDArray:
        if name not in archive:
            raise InputError(f"it holds no sparse matrix: {name!r} is not among {list(archive)}; {REMEDY}")
        return np.asarray(archive[name])

    layout = array("format").astype(str).item()
    shape = checked_shape(integer_vector(array("shape"), "shape").tolist())
    data = array("data")
    if data.dtype.kind not in "biufc":
        raise InputError(f"it holds {data.dtype} values, not numbers; {REMEDY}")
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    match layout:
        case "csr":
            return layouts.from_csr(shape, array("indptr"), array("indices"), data)
        case "csc":
            return layouts.from_csc(shape, array("indptr"), array("indices"), data)
        case "bsr":
            return layouts.from_bsr(shape, array("indptr"), array("indices"), data)
        case "dia":
            return layouts.from_dia(shape, array("offsets"), data)
        case "coo":
            row, col = np.atleast_2d(array("coords")) if "coords" in archive else (array("row"), array("col"))
            return layouts.from_coo(shape, row, col, data)
    raise InputError(f"its sparse format {layout!r} is unknown; {REMEDY}")
