"""The reader of sparse matrices in NumPy's .npz files.

SciPy and pydata/sparse save one, as arrays such as `data`, `indices`, `indptr` and `shape`. Graph data sets
hold several, each with a prefix, as in `adj_data` and `attr_data`.

`load_npz` hands the arrays to SciPy's constructors, which truncate fractional indices and let bad
ones through, so they are checked here instead.
"""

from __future__ import annotations

import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from lzma import LZMAError
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.errors.remedies import argument
from sdtvm.io.archive import check_expansion
from sdtvm.io.selection import MOST_NAMES, Candidate, Selection, choose_variable
from sdtvm.matrix import layouts
from sdtvm.matrix.checks import checked_shape, integer_vector
from sdtvm.matrix.layouts import Entries, Shape

NAME = "NumPy .npz"
SUFFIXES: tuple[str, ...] = (".npz",)
OPTIONS: tuple[str, ...] = ("variable",)

REMEDY = "write it again with scipy.sparse.save_npz"
ADJACENCY = ("adj", "adj_matrix")
KNOWN_AS_CSR = (*ADJACENCY, "attr", "attr_matrix", "labels")
"""The names in gnn-benchmark's and SparseGraph's files, which do not state their format."""

_LZMA_STEP = 4096  # bytes, which expand to 30 MB at most
_DAMAGE = zipfile.BadZipFile, LZMAError, ValueError, OverflowError, RuntimeError, SyntaxError, TokenError


@dataclass(frozen=True)
class Arrays:
    """Those of one matrix."""

    archive: Mapping[str, NDArray]
    prefix: str

    @property
    def name(self) -> str:
        return self.prefix[:-1]

    @property
    def sizes(self) -> list[int]:
        return integer_vector(self["shape"], "shape").tolist()

    def __contains__(self, key: str) -> bool:
        return self.prefix + key in self.archive

    def __getitem__(self, key: str) -> NDArray:
        if key not in self:
            cause = f"{self.prefix + key!r} is not among {list(self.archive)[:MOST_NAMES]}"
            raise InputError(f"it holds no sparse matrix: {cause}; {REMEDY}")
        return np.asarray(self.archive[self.prefix + key])


def recognises(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def read(stream: BinaryIO, selection: Selection) -> Entries:
    try:
        with _bounded(stream) as bounded, np.lib.npyio.NpzFile(bounded, allow_pickle=False) as archive:
            return _entries(_choose(archive, selection.variable))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"it is not a valid .npz file ({error}); {REMEDY}") from error


@contextmanager
def _bounded(stream: BinaryIO) -> Iterator[BinaryIO]:
    """The same archive, in a form that cannot expand much past the sizes that it declares."""
    with zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
        if (names := archive.namelist()) and not any(name.endswith(".npy") for name in names):
            raise InputError(f"it is a zip archive of {names[:5]}; unpack it and name the one to read")
        check_expansion(stream.seek(0, io.SEEK_END), sum(member.file_size for member in members))
        # zipfile limits only deflate's output. Of the others, it expands all that it has read.
        unlimited = {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
        if not unlimited:
            yield stream
            return
        if unlimited != {zipfile.ZIP_LZMA}:
            raise InputError(f"it uses a compression other than deflate and LZMA; {REMEDY}")
        with tempfile.TemporaryFile() as copy:
            with zipfile.ZipFile(copy, "w") as stored:
                for member in members:
                    with (
                        archive.open(member) as source,
                        stored.open(member.filename, "w", force_zip64=True) as out,
                    ):
                        shutil.copyfileobj(source, out, _LZMA_STEP)
            copy.seek(0)
            yield copy


def _choose(archive: Mapping[str, NDArray], variable: str | None) -> Arrays:
    unnamed = Arrays(archive, "")
    prefixes = filter(None, (re.fullmatch(r"(.+[_.])(indptr|coords|row)", key) for key in archive))
    named = {each.name: each for each in (Arrays(archive, match[1]) for match in prefixes) if "shape" in each}
    if variable is None and ("shape" in unnamed or not named):
        return unnamed
    if not named:
        raise InputError("it holds no matrix with a name; leave out " + argument("variable"))
    candidates = {name: Candidate(True, each.sizes) for name, each in named.items()}
    return named[choose_variable(candidates, variable, ADJACENCY)]


def _entries(arrays: Arrays) -> Entries:
    shape, data = checked_shape(arrays.sizes), arrays["data"]
    if "fill_value" in arrays and (fill := arrays["fill_value"].item()) != 0:
        raise InputError(
            f"its fill value is {fill}, and what a sparse matrix leaves out must be 0; "
            "save it with a fill value of 0"
        )
    if data.dtype.kind not in "biufc":
        raise InputError(f"it holds {data.dtype} values, not numbers; {REMEDY}")
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    match layout := _layout(arrays, shape):
        case "csr":
            return layouts.from_csr(shape, arrays["indptr"], arrays["indices"], data)
        case "csc":
            return layouts.from_csc(shape, arrays["indptr"], arrays["indices"], data)
        case "bsr":
            return layouts.from_bsr(shape, arrays["indptr"], arrays["indices"], data)
        case "dia":
            return layouts.from_dia(shape, arrays["offsets"], data)
        case "coo":
            row, col = (
                np.atleast_2d(arrays["coords"]) if "coords" in arrays else (arrays["row"], arrays["col"])
            )
            return layouts.from_coo(shape, row, col, data)
    raise InputError(f"its sparse format {layout!r} is unknown; {REMEDY}")


def _layout(arrays: Arrays, shape: Shape) -> str:
    if "compressed_axes" in arrays:  # pydata/sparse's GCXS
        return {(0,): "csr", (1,): "csc"}.get(tuple(arrays["compressed_axes"].ravel().tolist()), "gcxs")
    if "format" in arrays:
        return arrays["format"].astype(str).item()
    if "indptr" not in arrays:
        return "coo"
    if arrays.name in KNOWN_AS_CSR:
        return "csr"
    if shape[0] == shape[1]:
        raise InputError(f"it does not say whether its square matrix is CSR or CSC; {REMEDY}")
    return "csc" if arrays["indptr"].size == shape[1] + 1 else "csr"
