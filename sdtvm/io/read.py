"""Reading a matrix from a file. To support another kind, write a `Reader` module and list it here."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import scipy.sparse

from sdtvm.errors import InputError
from sdtvm.errors.arguments import as_path
from sdtvm.errors.remedies import argument, message_of
from sdtvm.io import boeing, edge_list, konect, market, matlab, networkx, npz, octave, smtx
from sdtvm.io.archive import open_unpacked, peek
from sdtvm.io.selection import Selection, pass_columns
from sdtvm.io.totals import WholeNumbers, holds_exactly, scipy_dtype, summed
from sdtvm.matrix.layouts import Entries


class Reader(Protocol):
    """A module that reads one kind of file. Its errors need not name the file."""

    NAME: str
    SUFFIXES: tuple[str, ...]
    OPTIONS: tuple[str, ...]
    """The fields of a `Selection` that it obeys."""

    def recognises(self, head: bytes) -> bool: ...

    def read(self, stream: BinaryIO, selection: Selection) -> Entries: ...


READERS: tuple[Reader, ...] = (market, npz, matlab, konect, octave, networkx, boeing, smtx, edge_list)
BY_SUFFIX = {suffix: reader for reader in READERS for suffix in reader.SUFFIXES}


def read_matrix(
    path: str | os.PathLike[str],
    dtype: Any = None,
    *,
    columns: Sequence[str | int] | None = None,
    variable: str | None = None,
) -> scipy.sparse.csr_array:
    """Read a sparse matrix from a file: plain, compressed with gzip or bzip2, or in a tar archive.

    It may be Matrix Market, Harwell-Boeing, Rutherford-Boeing, MATLAB .mat, Octave text, NumPy .npz, DLMC
    .smtx, KONECT or an edge list.

    `columns` names an edge list's source, target and perhaps weight, by heading or by number from 0.
    `variable` names one of the matrices in a .mat, Octave or .npz file.

    Symmetry is expanded, rows are sorted and repeats are summed, so SciPy will never reorder the
    result's arrays later. Stored zeros stay, except that a dense array file yields only its nonzeros.

    `dtype` defaults to the file's; a pattern or an edge list reads as float64. Integers that it would round
    or wrap read as 64-bit integers. A conversion that is asked for may round, but one that would drop an
    imaginary part or a fraction, or overflow, is refused.
    """
    file, selection = as_path("read_matrix's path", path), Selection.of(columns, variable)
    requested = None if dtype is None else scipy_dtype(dtype)
    with naming(file):
        A = summed(entries := _read_entries(file, selection), requested)
        if dtype is None and isinstance(entries, WholeNumbers) and holds_exactly(np.dtype(float), A.data):
            A.data = A.data.astype(np.float64)
        return A


def read_as_written(
    path: Path, columns: Sequence[str | int] | None, variable: str | None
) -> scipy.sparse.csr_array:
    """As `read_matrix` without a dtype, but integers stay integers in every kind of file."""
    file, selection = as_path("the matrix file", path), Selection.of(columns, variable)
    with naming(file):
        return summed(_read_entries(file, selection), None)


def _read_entries(file: Path, selection: Selection) -> Entries:
    with opened(file, selection) as (reader, stream):
        return reader.read(stream, selection)


@contextmanager
def opened(file: Path, selection: Selection) -> Iterator[tuple[Reader, BinaryIO]]:
    with open_unpacked(file, BY_SUFFIX) as (stream, suffix):
        reader = _reader_for(stream, suffix, selection)
        for option, value in vars(selection).items():
            if value is not None and option not in reader.OPTIONS:
                raise InputError(
                    f"its kind, {reader.NAME}, has no {option} to choose; leave out " + argument(option)
                )
        yield reader, stream


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """Whatever goes wrong becomes an InputError that names the file."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"cannot read {file}: " + message_of(error)) from error.__cause__
    except IsADirectoryError:
        raise InputError(f"cannot read {file}: it is a folder; name a matrix file inside it") from None
    except FileNotFoundError:
        raise InputError(f"cannot read {file}: there is no such file; check the path") from None
    except MemoryError:
        raise InputError(
            f"cannot read {file}: its sizes need more memory than there is; check them"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {file}: {error}; check that the file is whole and readable") from error


def _reader_for(stream: BinaryIO, suffix: str, selection: Selection) -> Reader:
    head = peek(stream, 1024)
    if not head:
        raise InputError("it is empty; fetch or write the file again")
    reader = next((reader for reader in READERS if reader.recognises(head)), BY_SUFFIX.get(suffix))
    if reader is None and not selection.columns:
        known = ", ".join(f"{reader.SUFFIXES[0]} ({reader.NAME})" for reader in READERS if reader.SUFFIXES)
        raise InputError(
            f"its kind is unknown; convert or rename it to one of {known}, "
            "or for a table of sources, targets and weights, " + pass_columns(0, 1, 2)
        )
    return reader or edge_list
