"""MATLAB's .mat files of version 7.3, which are HDF5.

A dense array is a dataset, with its axes reversed. A struct is a group. So is a sparse matrix: it holds CSC's
arrays `jc`, `ir` and `data`, and its attribute MATLAB_sparse is the number of rows.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

import h5py
import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io.archive import check_expansion
from sdtvm.io.matlab_v5 import REMEDY, USUAL_NAMES, nonzeros
from sdtvm.io.selection import Candidate, choose_variable
from sdtvm.matrix.checks import check_size, checked_shape
from sdtvm.matrix.layouts import Entries, from_csc

NUMERIC = {
    "double",
    "single",
    "logical",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}

Node: TypeAlias = h5py.Group | h5py.Dataset


def read(stream: BinaryIO, variable: str | None) -> Entries:
    file_bytes = stream.seek(0, io.SEEK_END)
    try:
        with h5py.File(stream, "r") as file:
            nodes = dict(_matrices(file))
            candidates = {name: _candidate(node) for name, node in nodes.items()}
            name = choose_variable(candidates, variable, USUAL_NAMES)
            return _entries(nodes[name], candidates[name], file_bytes)
    except InputError:
        raise
    except (OSError, LookupError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(
            f"it is not a valid MATLAB 7.3 file ({error}); fetch it again, or {REMEDY}"
        ) from error


def _matrices(file: h5py.File) -> Iterator[tuple[str, Node]]:
    """The numeric variables, and the numeric fields of structs, by names such as "Problem.A"."""
    for name, node in _members(file).items():
        is_struct = isinstance(node, h5py.Group) and _class_of(node) == "struct"
        parts = (
            {f"{name}.{field}": part for field, part in _members(node).items()} if is_struct else {name: node}
        )
        for label, part in parts.items():
            if _class_of(part) in NUMERIC and not part.attrs.get("MATLAB_empty"):
                yield label, part


def _members(group: h5py.Group) -> dict[str, Node]:
    """Without links, which MATLAB does not write, and which could lead into other files."""
    return {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}


def _class_of(node: Node) -> str:
    return str(np.asarray(node.attrs.get("MATLAB_class", "")).astype(str).item())


def _candidate(node: Node) -> Candidate:
    if isinstance(node, h5py.Dataset):
        return Candidate(False, node.shape[::-1])
    return Candidate(True, (np.asarray(node.attrs["MATLAB_sparse"]).item(), _dataset(node, "jc").size - 1))


def _dataset(group: h5py.Group, name: str) -> h5py.Dataset:
    if not isinstance(dataset := _members(group).get(name), h5py.Dataset):
        raise ValueError(f"a sparse matrix lacks its array {name}")
    return dataset


def _entries(node: Node, candidate: Candidate, file_bytes: int) -> Entries:
    shape = checked_shape(candidate.shape)
    if not candidate.is_sparse:
        check_expansion(file_bytes, node.nbytes)
        return nonzeros(_numbers(node).T)
    # A matrix without entries has only `jc`.
    arrays = {name: _dataset(node, name) for name in ("jc", "ir", "data") if name in node}
    check_size(arrays["ir"].size if "ir" in arrays else 0, "entries")
    check_expansion(file_bytes, sum(array.nbytes for array in arrays.values()))
    indptr, indices, values = (
        _numbers(arrays[name]).ravel() if name in arrays else np.empty(0, dtype)
        for name, dtype in (("jc", int), ("ir", int), ("data", float))
    )
    return from_csc(shape, indptr, indices, values != 0 if _class_of(node) == "logical" else values)


def _numbers(dataset: h5py.Dataset) -> NDArray:
    if dataset.external or dataset.is_virtual:
        raise ValueError("an array's values lie in another file")
    if dataset.dtype.names == ("real", "imag"):
        stored = dataset[()]
        values = stored["real"].astype(np.result_type(stored["real"], np.complex64))
        values.imag = stored["imag"]
        return values
    if dataset.dtype.kind not in "biufc":
        raise ValueError(f"an array holds {dataset.dtype}, not numbers")
    return dataset[()].astype(dataset.dtype.newbyteorder("="), copy=False)
