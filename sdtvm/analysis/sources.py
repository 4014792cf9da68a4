"""The unchecked arrays of a caller's CSR, CSC or COO matrix, and those as vectors on a GPU."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from sdtvm.errors import InputError
from sdtvm.matrix.csr import MAX_INDEX
from sdtvm.matrix.dtypes import STORED, dtype_name, numpy_dtype
from sdtvm.runtime.device import Device, Memory
from sdtvm.runtime.libraries import library_class, library_for
from sdtvm.runtime.sparse_matrix import SparseMatrix
from sdtvm.runtime.vector import DeviceVector

_INDICES = {"int32", "int64"}
_VALUES = {*STORED, *_INDICES, "bool"}


@dataclass(frozen=True)
class Arrays:
    """In the caller's library. Their lengths agree with one another and with the shape."""

    layout: str
    shape: tuple[int, int]
    major: Any
    """The row or column pointers, or for COO the rows."""
    minor: Any
    values: Any


def arrays_of(A: Any) -> Arrays | None:
    """None for any other matrix, and for one whose arrays are amiss. The host then converts or refuses it."""
    if (found := _layout_and_arrays(A)) is None or any(getattr(own, "ndim", 0) != 1 for own in found[1:]):
        return None
    (layout, major, minor, values), (rows, cols) = found, map(int, A.shape)
    entries = minor.shape[0]  # a tensor's `len` takes microseconds
    length = {"csr": rows + 1, "csc": cols + 1, "coo": entries}[layout]
    if (major.shape[0], values.shape[0]) != (length, entries) or not all(
        0 <= size < MAX_INDEX for size in (rows, cols, entries)
    ):
        return None
    *indices, stored = (dtype_name(own.dtype) for own in found[1:])
    is_known = _INDICES.issuperset(indices) and stored in _VALUES
    return Arrays(layout, (rows, cols), major, minor, values) if is_known else None


def _layout_and_arrays(A: Any) -> tuple[Any, ...] | None:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(A, torch.Tensor):
        layout = str(A.layout).removeprefix("torch.sparse_")
        if layout not in ("csr", "csc", "coo") or A.dim() != 2 or A.dense_dim() or A.is_meta:
            return None
        A = A.detach() if A.requires_grad else A
        if layout == "coo":
            return layout, *A._indices(), A._values()
        if layout == "csr":
            return layout, A.crow_indices(), A.col_indices(), A.values()
        return layout, A.ccol_indices(), A.row_indices(), A.values()
    libraries = filter(None, map(sys.modules.get, ("scipy.sparse", "cupyx.scipy.sparse")))
    if not (isinstance(A, SparseMatrix) or any(own.issparse(A) for own in libraries)) or len(A.shape) != 2:
        return None
    if A.format == "coo":
        return "coo", A.row, A.col, A.data
    return (A.format, A.indptr, A.indices, A.data) if A.format in ("csr", "csc") else None


def vectors_on(device: Device, *arrays: Any) -> list[DeviceVector]:
    """In place if they are there. The set-up stream may read them until the caller next writes the arrays."""
    streams: set[int] = set()
    vectors = [_vector_on(device, array, streams) for array in arrays]
    for stream in streams:
        if device.is_capturing(stream):
            raise InputError("a matrix on the GPU cannot be read during a graph capture; build before it")
        device.wait(stream)
    return vectors


def _vector_on(device: Device, array: Any, streams: set[int]) -> DeviceVector:
    dtype = _in_numpy(array.dtype)
    if (owner := library_class(array)) is None:  # a SparseMatrix's
        if array.lease.device is not device:
            return _uploaded(device, np.asarray(array))
        array.lease.hand_to(device.setup_stream)
        return DeviceVector(device, Memory(array.memory.address, array.nbytes, array), dtype)
    library = library_for(owner, dtype, device.ordinal)
    if (gpu := library.gpu_of(array)) is None or gpu != device.ordinal:
        host = array if gpu is None else array.cpu() if hasattr(array, "cpu") else array.get()
        return _uploaded(device, np.ascontiguousarray(library.on_host(host), dtype))
    if (address := library.address(array)) is None:
        address = library.layout(array := library.compact(array))[0]
    streams.add(library.stream())
    return DeviceVector(device, Memory(address, array.shape[0] * dtype.itemsize, array), dtype)


@cache
def _in_numpy(dtype: Any) -> np.dtype:
    return numpy_dtype(dtype_name(dtype))


def _uploaded(device: Device, array: np.ndarray) -> DeviceVector:
    device.write(memory := device.allocate_for_setup(array.nbytes), array)
    return DeviceVector(device, memory, array.dtype)
