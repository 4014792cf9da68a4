"""`A @ X` for any operands: it refuses them, or copies no more of them than it must."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sdtvm.analysis.grouping import transpose
from sdtvm.analysis.intake import matrix_of
from sdtvm.analysis.sources import arrays_of, vectors_on
from sdtvm.eager.in_place import product_in_place
from sdtvm.eager.product import Csr, device_at, multiply, require_no_capture
from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.shortage import on_host
from sdtvm.kernel.new_values import is_sparse
from sdtvm.matrix import Pattern
from sdtvm.matrix.checks import checked_shape
from sdtvm.matrix.convert import entries_of
from sdtvm.matrix.dtypes import COMPLEX, STORED, dtype_name, is_whole, value_dtype
from sdtvm.parallel import Vector, gather
from sdtvm.runtime.device import Device
from sdtvm.runtime.libraries import Library, adopt, library_class, library_for
from sdtvm.runtime.library_state import require_no_gradient
from sdtvm.runtime.signature import MAX_SIZE
from sdtvm.runtime.vector import DeviceVector


@on_host("multiplying")
def dense_product(A: Any, X: Any, is_transposed: bool = False) -> Any:
    """Or the product with A's transpose, for which A is always converted."""
    given, X = X, adopt("X", X)
    library = _checked_operands(A, X, is_transposed)
    device, is_own = device_at(library.ordinal), X is given
    require_no_capture(device, library.stream())
    X = X if library.address(X) is not None else library.compact(X)
    if is_own and not is_transposed and (Y := product_in_place(A, X)) is not None:
        return Y
    vectors = None if is_transposed else csr_vectors(A, device, library.dtype)
    if vectors and (Y := _on_vectors(device, library, A.shape, vectors, X, is_checked=False)) is not None:
        return Y

    # A fault in A ends here too, where the host's checks name it.
    matrix = matrix_of(A, library.dtype, rounds_integers=False, gpu=device if device.is_gpu else None)
    pattern = transpose(matrix.pattern) if is_transposed else matrix.pattern
    vectors = checked_vectors(pattern, matrix.values, device)
    return _on_vectors(device, library, pattern.shape, vectors, X, is_checked=True)


def _checked_operands(A: Any, X: Any, is_transposed: bool) -> Library:
    """X's library, for its dtype and its device."""
    if not is_sparse(A):
        entries_of(A)  # which says what to pass instead
    (rows, cols), shape, name = checked_shape(A.shape), tuple(X.shape), dtype_name(X.dtype)
    own = value_dtype(A.dtype, name if is_whole(A.dtype) and name in STORED else None).name
    if name != own:
        remedy = f"A to {name}" if name in COMPLEX and own not in COMPLEX else f"X to {own}"
        raise InputTypeError(f"A is {dtype_name(A.dtype)} and X is {name}; convert {remedy}")
    require_no_gradient("A", A, "sdtvm.torch.spmm")
    owner = library_class(X)
    (library := library_for(owner, name, None)).check("X", X)
    if len(shape) not in (1, 2) or shape[0] != (rows if is_transposed else cols):
        remedy = "pass X.T" if shape[1:] == (cols,) else "X needs one row for each column of A"
        raise InputError(
            f"matmul expects X of shape ({cols},) or ({cols}, k) for A of shape ({rows}, {cols}), "
            f"got {shape}; {remedy}"
        )
    if max(shape[1:], default=0) > MAX_SIZE:
        raise InputError(f"{shape[1]:,} columns are too many for one call; pass X in slices of {MAX_SIZE:,}")
    return library_for(owner, name, library.gpu_of(X))


def csr_vectors(A: Any, device: Device, dtype: np.dtype) -> Sequence[Vector] | None:
    """A's unchecked arrays on the device, if it is CSR of this dtype. They are copied only to get there."""
    if (
        not (arrays := arrays_of(A))
        or arrays.layout != "csr"
        or dtype_name(arrays.values.dtype) != dtype.name
    ):
        return None
    if device.is_gpu:
        return vectors_on(device, arrays.major, arrays.minor, arrays.values)
    vectors = []
    for array in (arrays.major, arrays.minor, arrays.values):
        owner = library_class(array)
        if owner is None or (library := library_for(owner, array.dtype, None)).gpu_of(array) is not None:
            return None
        vectors.append(np.require(library.on_host(array), library.dtype, ["C", "A"]))
    return vectors


def checked_vectors(pattern: Pattern, values: Vector, device: Device) -> Sequence[Vector]:
    """The CSR arrays of a matrix that has been taken in, on the device."""
    indptr, indices, order = pattern.vectors
    vectors = indptr, indices, values if order is None else gather(values, order)
    is_left_behind = device.is_gpu and not isinstance(indptr, DeviceVector)  # as a hypersparse matrix is
    return vectors_on(device, *vectors) if is_left_behind else vectors


def _on_vectors(
    device: Device, library: Library, shape: Any, vectors: Sequence[Vector], X: Any, is_checked: bool
) -> Any:
    """It waits for the product, since the vectors and a borrowed X are not freed in its stream's order."""
    (rows, cols), (indptr, indices, _) = map(int, shape), vectors
    A = Csr(
        rows,
        cols,
        len(indices),
        [*map(address_of, vectors)],
        (indptr.dtype.itemsize, indices.dtype.itemsize),
        is_checked,
    )
    device.wait(device.setup_stream)
    try:
        return multiply(device, library, A, X, library.layout(X)[0])
    finally:
        device.wait(library.stream())


def address_of(vector: Vector) -> int:
    return vector.memory.address if isinstance(vector, DeviceVector) else vector.ctypes.data
