"""The baselines on the CPU: SciPy, and MKL's inspector-executor interface.

MKL's OpenMP threads spin for up to 200 ms after a call, taking cores from whatever is timed next.
Turning that off would charge MKL a wake-up on every call. So they spin freely during MKL's own timing,
and the generator waits for them to fall asleep before it goes on.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import byref, c_int, c_void_p
from functools import cache, partial
from importlib import metadata
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sdtvm.baselines.baseline import Baseline, Failure, Unsupported, attempt, check_operands
from sdtvm.matrix.dtypes import COMPLEX, FULL
from sdtvm.matrix.grouping import expand

Dense = NDArray[np.inexact]

EXPECTED_CALLS = 1_000_000  # So many that MKL thinks any optimisation worth its set-up time.
_GATHERED_VALUES = 1 << 16  # of U and of V at a time: enough to hide the Python loop, and still in the cache

# From mkl_spblas.h and mkl_service.h.
_BASE_ZERO, _NON_TRANSPOSE, _GENERAL, _FILL_FULL, _NON_UNIT, _ROW_MAJOR = 0, 10, 20, 42, 50, 101
_INTERFACE_LP64 = 0
_STATUSES = {
    1: "not initialized",
    2: "out of memory",
    3: "invalid value",
    4: "execution failed",
    5: "internal error",
    6: "not supported",
}


class _MatrixDescription(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diag", c_int))


def _complex_of(part: type) -> type:
    return type("Complex", (ctypes.Structure,), {"_fields_": (("real", part), ("imag", part))})


_SCALARS: dict[str, tuple[str, Any]] = {
    "float32": ("s", ctypes.c_float),
    "float64": ("d", ctypes.c_double),
    "complex64": ("c", _complex_of(ctypes.c_float)),
    "complex128": ("z", _complex_of(ctypes.c_double)),
}
"""The letter in the names of MKL's functions, and the type of their alpha and beta."""


def baselines(A: csr_array, X: Dense, Y: Dense, threads: int) -> Iterator[Baseline | Failure]:
    """Set up each way to compute A @ X in turn, and free it when resumed.

    SciPy has one thread and returns an array of its own, so read products through `result`.
    """
    if A.dtype.name not in FULL + COMPLEX:
        raise ValueError(f"expected a float32, float64 or complex matrix, got {A.dtype}")
    check_operands(A.shape, A.dtype, X, Y)
    if not (X.flags.c_contiguous and Y.flags.c_contiguous):
        raise ValueError("expected X and Y row-major and contiguous")
    yield _scipy(A, X)
    for name, optimize in (("MKL", False), ("MKL_optimized", True)):
        yield from attempt(name, partial(_set_up_mkl, name, A, X, Y, threads, optimize))


def sampled_product(A: csr_array, U: Dense, V: Dense) -> Baseline:
    """SDDMM as NumPy's users write it, since neither SciPy nor MKL has one."""
    rows, samples, step = expand(A.indptr), np.zeros_like(A.data), max(_GATHERED_VALUES // U.shape[1], 1)

    def run() -> None:
        for start in range(0, A.nnz, step):
            part = slice(start, start + step)
            left, right = U.take(rows[part], axis=0), V.take(A.indices[part], axis=0)
            np.einsum("nk,nk->n", left, right, out=samples[part])
        np.multiply(samples, A.data, out=samples)

    return Baseline("NumPy", run, lambda: samples, default=True)


def wait_until_idle() -> None:
    """Sleep until this process's threads stop spinning, whichever runtime owns them, or for a second."""
    window_s = 0.03  # Some kernels count CPU time in ticks of 10 ms.
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(window_s)
        if time.process_time() - before < window_s / 10:
            return


def _scipy(A: csr_array, X: Dense) -> Baseline:
    product = A @ X

    def run() -> None:
        nonlocal product
        product = None  # Freed first, so that the allocator can reuse pages that are already mapped.
        product = A @ X

    return Baseline("SciPy", run, lambda: product, default=True)


def _set_up_mkl(
    name: str, A: csr_array, X: Dense, Y: Dense, threads: int, optimize: bool, cleanup: ExitStack
) -> Baseline:
    mkl = _library()
    cleanup.callback(wait_until_idle)
    mkl.MKL_Set_Dynamic(0)  # Otherwise MKL may use fewer threads than the others get.
    mkl.MKL_Set_Num_Threads(threads)
    letter, scalar = _SCALARS[A.dtype.name]

    def function(suffix: str) -> Any:
        checked = getattr(mkl, f"mkl_sparse_{suffix}")
        checked.errcheck = _check
        return checked

    indptr, indices = (np.ascontiguousarray(array, np.int32) for array in (A.indptr, A.indices))
    arrays = [_pointer(array) for array in (indptr[:-1], indptr[1:], indices, np.ascontiguousarray(A.data))]
    handle, general = c_void_p(), _MatrixDescription(_GENERAL, _FILL_FULL, _NON_UNIT)
    function(f"{letter}_create_csr")(byref(handle), _BASE_ZERO, *map(int, A.shape), *arrays)
    # MKL borrows the arrays, which this callback keeps for as long as the handle.
    cleanup.callback(lambda _: function("destroy")(handle), arrays)

    operands: tuple[Any, ...]
    if X.ndim == 1:
        product, layout = "mv", []
        operands = _pointer(X), scalar(0), _pointer(Y)
    else:
        k = X.shape[1]
        product, layout = "mm", [_ROW_MAJOR, k]
        operands = _ROW_MAJOR, _pointer(X), k, k, scalar(0), _pointer(Y), k
    if optimize:
        function(f"set_{product}_hint")(handle, _NON_TRANSPOSE, general, *layout, EXPECTED_CALLS)
        function("optimize")(handle)
    multiply = function(f"{letter}_{product}")
    arguments = (_NON_TRANSPOSE, scalar(1), handle, general, *operands)

    def run() -> None:
        multiply(*arguments)

    run()  # Some refusals come only now.
    Y.fill(0)
    return Baseline(name, run, lambda: Y)


def _pointer(array: NDArray[Any]) -> c_void_p:
    """The array's address, which also keeps the array alive."""
    return array.ctypes.data_as(c_void_p)


def _check(status: int, function: Any, _: Any) -> None:
    if status:
        raise Unsupported(f"{function.__name__}: {_STATUSES.get(status, status)}")


@cache
def _library() -> ctypes.CDLL:
    try:
        files = metadata.files("mkl") or []
    except metadata.PackageNotFoundError:
        files = []
    # The wheel puts its libraries outside the loader's path.
    paths = [file.locate() for file in files if file.name.startswith("libmkl_rt.so")]
    if not paths:
        raise Unsupported("MKL is not installed; pip install mkl")
    try:
        mkl = ctypes.CDLL(str(paths[0]))
    except OSError as error:
        raise Unsupported(f"MKL does not load: {error}") from error
    mkl.MKL_Set_Interface_Layer(_INTERFACE_LP64)  # 32-bit indices, whatever the environment asks for.
    return mkl
