"""cuSPARSE through ctypes: the typed library, its handle, and the descriptors of operands."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from sdtvm.baselines.baseline import Unsupported

# From cusparse.h and library_types.h.
NON_TRANSPOSE, TRANSPOSE, _BASE_ZERO, _INDEX_32I, _ORDER_COLUMN, _ORDER_ROW = 0, 1, 0, 2, 1, 2
DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 14}
DATA_TYPES |= {torch.complex64: 4, torch.complex128: 5}

_SPMV_OP_SINCE = (12, 8)  # 12.7 has functions of the same names, which take other arguments

_SPMV = [c_void_p, c_int, *[c_void_p] * 5, c_int, c_int, c_void_p]
_SPMM = [c_void_p, c_int, c_int, *[c_void_p] * 5, c_int, c_int, c_void_p]
_SPGEMM_VALUES = [c_void_p, c_int, c_int, *[c_void_p] * 5, c_int, c_int, c_void_p]
_SPGEMM_PATTERN = [c_void_p, c_int, c_int, *[c_void_p] * 3, c_int, c_void_p]
_SPMV_OP = [c_int, *[c_void_p] * 4, c_int, c_int, c_void_p]
_SIZE_AND_BUFFER = [c_void_p, c_void_p]
_SIGNATURES: dict[str, list[Any]] = {
    "GetProperty": [c_int, c_void_p],
    "Create": [c_void_p],
    "SetStream": [c_void_p, c_void_p],
    "CreateCsr": [c_void_p, *[c_int64] * 3, *[c_void_p] * 3, *[c_int] * 4],
    "CreateCoo": [c_void_p, *[c_int64] * 3, *[c_void_p] * 3, *[c_int] * 3],
    "CreateSlicedEll": [c_void_p, *[c_int64] * 5, *[c_void_p] * 3, *[c_int] * 4],
    "CreateBsr": [c_void_p, *[c_int64] * 5, *[c_void_p] * 3, *[c_int] * 5],
    "CreateBlockedEll": [c_void_p, *[c_int64] * 4, *[c_void_p] * 2, *[c_int] * 3],
    "CreateDnVec": [c_void_p, c_int64, c_void_p, c_int],
    "CreateDnMat": [c_void_p, *[c_int64] * 3, c_void_p, c_int, c_int],
    **{f"Destroy{kind}": [c_void_p] for kind in ("SpMat", "DnVec", "DnMat")},
    "SpMatGetSize": [c_void_p] * 4,
    "CsrSetPointers": [c_void_p] * 4,
    **{f"SpMV{step}": _SPMV for step in ("", "_bufferSize", "_preprocess")},
    **{f"{name}{step}": _SPMM for name in ("SpMM", "SDDMM") for step in ("", "_bufferSize", "_preprocess")},
    "SpMVOp_bufferSize": [c_void_p, *_SPMV_OP],
    "SpMVOp_createDescr": [c_void_p, c_void_p, *_SPMV_OP],
    "SpMVOp_createPlan": [*[c_void_p] * 4, c_size_t],
    "SpMVOp_destroyDescr": [c_void_p],
    "SpMVOp_destroyPlan": [c_void_p],
    "SpMVOp": [c_void_p] * 7,
    "DnMatSetValues": [c_void_p] * 2,
    "SpGEMM_createDescr": [c_void_p],
    "SpGEMM_destroyDescr": [c_void_p],
    "SpGEMM_workEstimation": [*_SPGEMM_VALUES, *_SIZE_AND_BUFFER],
    "SpGEMM_estimateMemory": [*_SPGEMM_VALUES, c_float, *_SIZE_AND_BUFFER, c_void_p],
    "SpGEMM_compute": [*_SPGEMM_VALUES, *_SIZE_AND_BUFFER],
    "SpGEMM_copy": _SPGEMM_VALUES,
    "SpGEMMreuse_workEstimation": [*_SPGEMM_PATTERN, *_SIZE_AND_BUFFER],
    "SpGEMMreuse_nnz": [*_SPGEMM_PATTERN, *_SIZE_AND_BUFFER * 3],
    "SpGEMMreuse_copy": [*_SPGEMM_PATTERN, *_SIZE_AND_BUFFER],
    "SpGEMMreuse_compute": _SPGEMM_VALUES,
}


@dataclass(frozen=True, eq=False)
class Packed:
    """A matrix in one of cuSPARSE's formats."""

    format: str
    """Csr, Coo, SlicedEll, Bsr or BlockedEll, as in the name of the call that describes it."""
    shape: tuple[int, int]
    """For blocks, rounded up to whole blocks."""
    sizes: tuple[int, ...]
    """That call's size arguments."""
    offsets: torch.Tensor
    """For COO, the row of each entry. Empty for Blocked-ELL, whose rows are equally long."""
    columns: torch.Tensor
    values: torch.Tensor


def entry_rows(csr: Packed) -> torch.Tensor:
    """The row of each entry."""
    return torch.repeat_interleave(csr.offsets.diff().long())


def compute_type(dtype: torch.dtype) -> int:
    """Half precision is multiplied and added in float32, as sdtvm does."""
    return DATA_TYPES[torch.promote_types(dtype, torch.float32)]


def alpha_and_beta(dtype: torch.dtype) -> tuple[Any, Any]:
    """Pointers to the one and the zero that make a product overwrite its output."""
    part = c_double if dtype.to_real() == torch.float64 else c_float  # They have the type of the computation.
    return byref((part * 2)(1, 0)), byref((part * 2)(0, 0))


def sparse_types(dtype: torch.dtype) -> tuple[int, int, int, int]:
    """The arguments that follow the arrays in a call that describes a sparse matrix."""
    return _INDEX_32I, _INDEX_32I, _BASE_ZERO, DATA_TYPES[dtype]


def describe_sparse(A: Packed, cleanup: ExitStack) -> c_void_p:
    pointers = [array.data_ptr() for array in (A.offsets, A.columns, A.values)]
    types = list(sparse_types(A.values.dtype))
    if A.format == "BlockedEll":  # It takes neither offsets nor their type.
        pointers, types = pointers[1:], types[1:]
    elif A.format == "Coo":  # Rows and columns share a type.
        types = types[1:]
    block_order = [_ORDER_ROW] if A.format == "Bsr" else []
    return _describe(A.format, "SpMat", cleanup, *A.sizes, *pointers, *types, *block_order)


def describe_dense(dense: torch.Tensor, cleanup: ExitStack) -> c_void_p:
    """It must be contiguous, or the transpose of one that is."""
    data = dense.data_ptr(), DATA_TYPES[dense.dtype]
    if dense.ndim == 1:
        return _describe("DnVec", "DnVec", cleanup, len(dense), *data)
    pitch, order = (dense.shape[1], _ORDER_ROW) if dense.is_contiguous() else (len(dense), _ORDER_COLUMN)
    return _describe("DnMat", "DnMat", cleanup, *dense.shape, pitch, *data, order)


def prepared(product: str, arguments: tuple[Any, ...], A: Packed, cleanup: ExitStack) -> Callable[[], None]:
    """Give a product its buffer, preprocess it, and return the product alone, on torch's current stream."""
    handle = open_handle(A.values.device)
    buffer = _allocate_buffer(product, arguments, A, cleanup)
    if A.format == "Csr":  # The other formats have nothing to preprocess.
        getattr(load_library(), f"cusparse{product}_preprocess")(handle, *arguments, buffer)
    return _on_current_stream(product, handle, *arguments, buffer)


def prepared_spmv_op(
    a: c_void_p, x: c_void_p, y: c_void_p, algorithm: int, A: Packed, cleanup: ExitStack
) -> Callable[[], None]:
    """As `prepared`, for SpMVOp with no epilogue. It computes z = alpha A x + beta y, and z may be y."""
    if version() < _SPMV_OP_SINCE:
        raise Unsupported("SpMVOp's algorithms need cuSPARSE {}.{} or newer".format(*_SPMV_OP_SINCE))
    library, handle, dtype = load_library(), open_handle(A.values.device), A.values.dtype
    arguments = NON_TRANSPOSE, a, x, y, y, compute_type(dtype), algorithm
    buffer = _allocate_buffer("SpMVOp", arguments, A, cleanup)
    descriptor, plan = c_void_p(), c_void_p()
    library.cusparseSpMVOp_createDescr(handle, byref(descriptor), *arguments, buffer)
    cleanup.callback(library.cusparseSpMVOp_destroyDescr, descriptor)
    library.cusparseSpMVOp_createPlan(handle, descriptor, byref(plan), None, 0)
    cleanup.callback(library.cusparseSpMVOp_destroyPlan, plan)
    cleanup.callback(torch.cuda.synchronize)  # The plan must outlive its runs.
    return _on_current_stream("SpMVOp", handle, plan, *alpha_and_beta(dtype), x, y, y)


def follow_stream(handle: c_void_p) -> None:
    load_library().cusparseSetStream(handle, torch.cuda.current_stream().cuda_stream)


def _allocate_buffer(product: str, arguments: tuple[Any, ...], A: Packed, cleanup: ExitStack) -> int:
    """The address of as much memory as the product asks for. It and A live until `cleanup` ends."""
    handle, size = open_handle(A.values.device), c_size_t()
    follow_stream(handle)
    getattr(load_library(), f"cusparse{product}_bufferSize")(handle, *arguments, byref(size))
    buffer = torch.empty(max(size.value, 1), dtype=torch.uint8, device=A.values.device)
    # Runs on other streams must end before torch reuses the memory, which this callback keeps until then.
    cleanup.callback(lambda *_: torch.cuda.synchronize(), A, buffer)
    return buffer.data_ptr()


def _on_current_stream(product: str, handle: c_void_p, *arguments: Any) -> Callable[[], None]:
    multiply = getattr(load_library(), f"cusparse{product}")

    def run() -> None:
        follow_stream(handle)
        multiply(handle, *arguments)

    return run


def _describe(create: str, destroy: str, cleanup: ExitStack, *arguments: int) -> c_void_p:
    descriptor = c_void_p()
    getattr(load_library(), f"cusparseCreate{create}")(byref(descriptor), *arguments)
    cleanup.callback(getattr(load_library(), f"cusparseDestroy{destroy}"), descriptor)
    return descriptor


@cache
def open_handle(device: torch.device) -> c_void_p:
    handle = c_void_p()
    with torch.cuda.device(device):
        load_library().cusparseCreate(byref(handle))
    return handle


def version() -> tuple[int, ...]:
    """Of the loaded library: major, minor and patch."""
    parts = [c_int() for _ in range(3)]
    for major_minor_or_patch, part in enumerate(parts):
        load_library().cusparseGetProperty(major_minor_or_patch, byref(part))
    return tuple(part.value for part in parts)


@cache
def load_library() -> ctypes.CDLL:
    """The library, with each function typed and raising `Unsupported` in place of returning a status."""
    try:
        # The bare name resolves to the first copy in the process: LD_PRELOAD's, or else torch's.
        library = ctypes.CDLL("libcusparse.so.12")
    except OSError:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        library = ctypes.CDLL(load_nvidia_dynamic_lib("cusparse").abs_path)
    library.cusparseGetErrorString.restype = ctypes.c_char_p

    def check(status: int, function: Any, _: Any) -> None:
        if status:
            raise Unsupported(f"{function.__name__}: {library.cusparseGetErrorString(status).decode()}")

    for short_name, argument_types in _SIGNATURES.items():
        if function := getattr(library, name := f"cusparse{short_name}", None):
            function.argtypes, function.errcheck = argument_types, check
        else:
            setattr(library, name, partial(_refuse_missing, name))
    return library


def _refuse_missing(name: str, *_: object) -> None:
    raise Unsupported(f"this cuSPARSE has no {name}")
