"""cuSPARSE's SpGEMM, called directly: the whole product, and the values of one whose pattern is known.

Both generators set up an algorithm only when asked for it, run it once, and free it when resumed or closed.
A baseline's `result` is C as the tensors (indptr, indices, data), with sorted columns.

All buffers come from torch, whose peak statistics are reset before each attempt at a set-up. So after a
step, `torch.cuda.max_memory_allocated()`, less what was allocated before the *first* step, is the peak of
that algorithm alone, without the one before it or an attempt that failed.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import partial

import torch

from sdtvm.baselines.baseline import Baseline, Failure, Unsupported
from sdtvm.baselines.cusparse import DeviceMatrix
from sdtvm.baselines.cusparse_library import (
    DATA_TYPES,
    NON_TRANSPOSE,
    Packed,
    alpha_and_beta,
    describe_sparse,
    entry_rows,
    follow_stream,
    load_library,
    open_handle,
    sparse_types,
)

# The share of the multiplications that ALG3 holds at once: less needs less memory and more passes.
# The first that works is used.
CHUNK_FRACTIONS = (0.2, 0.1, 0.05, 0.025, 0.0125)

_MAX_ENTRIES = 2**31 - 1
# From cusparse.h. The default is ALG1 for a whole product, and the non-deterministic one for reuse.
_DEFAULT, _DETERMINISTIC, _ALG2, _ALG3 = 0, 1, 4, 5


def whole(A: DeviceMatrix, B: DeviceMatrix) -> Iterator[Baseline | Failure]:
    """The algorithms of `cusparseSpGEMM`, from the fastest to the one that needs least memory.

    Each `run` drops the last C, then counts, allocates and computes a new one on torch's current stream.
    cuSPARSE waits for the count, so it cannot be captured, but C may be unfinished when it returns.
    """
    attempts = {
        "ALG_DEFAULT": [partial(_Whole, _DEFAULT)],
        "ALG2": [partial(_Whole, _ALG2)],
        "ALG3": [partial(_Whole, _ALG3, chunk_fraction=fraction) for fraction in CHUNK_FRACTIONS],
    }
    return _baselines(A.csr, B.csr, attempts)


def values_only(A: DeviceMatrix, B: DeviceMatrix) -> Iterator[Baseline | Failure]:
    """The algorithms of `cusparseSpGEMMreuse`, which finds C's pattern during set-up.

    Each `run` overwrites C's values on torch's current stream, allocates nothing, and can be captured in
    a CUDA graph, which must not be replayed after this generator resumes.
    """
    attempts = {
        "ALG_DEFAULT": [partial(_ValuesOnly, _DEFAULT)],
        "ALG_DETERMINISTIC": [partial(_ValuesOnly, _DETERMINISTIC)],
    }
    return _baselines(A.csr, B.csr, attempts)


def _baselines(
    A: Packed, B: Packed, attempts: Mapping[str, Sequence[Callable[..., _Product]]]
) -> Iterator[Baseline | Failure]:
    """For each name, the first of its attempts that works, or why the last did not."""
    _check_operands(A, B)
    # cuSPARSE does not promise to notice the overflow, and a fault on the GPU would end the whole benchmark.
    if (entries := _fewest_entries(A, B)) > _MAX_ENTRIES:
        reason = f"C has at least {entries:,} entries, which do not fit 32-bit indices"
        yield from (Failure(name, reason) for name in attempts)
        return
    for name, makers in attempts.items():
        for make in makers:
            with ExitStack() as cleanup:
                torch.cuda.reset_peak_memory_stats()
                try:
                    product = make(A, B, cleanup)
                    seconds = product.set_up()
                except (Unsupported, torch.cuda.OutOfMemoryError) as error:
                    reason = str(error).partition("\n")[0]
                else:
                    is_default = name == "ALG_DEFAULT"
                    yield Baseline(
                        name, product.run, product.result, is_default, preprocessing_seconds=seconds
                    )
                    break
            torch.cuda.empty_cache()  # A failed attempt may have drawn most of the device into the pool.
        else:
            yield Failure(name, reason)


class _Product:
    """What the two interfaces share: the descriptors, the arguments made of them, and the memory."""

    def __init__(self, algorithm: int, A: Packed, B: Packed, cleanup: ExitStack) -> None:
        self._algorithm, self._shape = algorithm, (A.shape[0], B.shape[1])
        self._dtype, self._device = A.values.dtype, A.values.device
        self._library, self._handle = load_library(), open_handle(self._device)
        self._types = sparse_types(self._dtype)
        self._C: tuple[torch.Tensor, ...] = ()
        self._kept_buffers: list[torch.Tensor] = []
        self._guarded = True

        # `_begin` fills these two in place, so that the arguments are put together only once.
        self._c, self._plan = c_void_p(), c_void_p()
        a, b = describe_sparse(A, cleanup), describe_sparse(B, cleanup)
        alpha, beta = alpha_and_beta(self._dtype)
        first, last = (self._handle, NON_TRANSPOSE, NON_TRANSPOSE), (algorithm, self._plan)
        self._pattern_arguments = (*first, a, b, self._c, *last)
        self._value_arguments = (*first, alpha, a, b, beta, self._c, DATA_TYPES[self._dtype], *last)
        cleanup.callback(self._close)

    def set_up(self) -> float:
        """Returns the seconds of the preprocessing."""
        seconds = self._preprocess()
        self.run()  # Some refusals come only now, and kernels are better loaded outside the timing.
        torch.cuda.synchronize()
        self._guarded = False  # Later runs ask for the same sizes, and asking what is free takes time.
        return seconds

    def _preprocess(self) -> float:
        return 0

    def run(self) -> None:
        raise NotImplementedError

    def result(self) -> tuple[torch.Tensor, ...]:
        return self._C

    def _begin(self) -> torch.Tensor:
        """Describe an empty C and the product to come. Returns C's indptr."""
        follow_stream(self._handle)
        indptr = self._allocate(self._shape[0] + 1, torch.int32)
        arrays = indptr.data_ptr(), None, None
        self._library.cusparseCreateCsr(byref(self._c), *self._shape, 0, *arrays, *self._types)
        self._library.cusparseSpGEMM_createDescr(byref(self._plan))
        return indptr

    def _end(self) -> None:
        """Destroy as much as `_begin` has made."""
        if self._plan:
            self._library.cusparseSpGEMM_destroyDescr(self._plan)
        if self._c:
            self._library.cusparseDestroySpMat(self._c)
        self._plan.value = self._c.value = None

    def _close(self) -> None:
        torch.cuda.synchronize()  # Runs on other streams must end before torch reuses the memory.
        self._end()
        self._C, self._kept_buffers = (), []

    def _step(self, function: Callable[..., None], arguments: tuple[object, ...]) -> torch.Tensor:
        """Call `function` for the size of its buffer, then with one. Later steps read what it returns."""
        size = c_size_t()
        function(*arguments, byref(size), None)
        buffer = self._buffer(size)
        function(*arguments, byref(size), buffer.data_ptr())
        return buffer

    def _allocate_entries(self, indptr: torch.Tensor) -> None:
        """Give C the entries that cuSPARSE has counted."""
        rows, cols, entries = c_int64(), c_int64(), c_int64()
        self._library.cusparseSpMatGetSize(self._c, byref(rows), byref(cols), byref(entries))
        if not 0 <= entries.value <= _MAX_ENTRIES:
            raise Unsupported(f"cuSPARSE counted {entries.value:,} entries, which do not fit 32-bit indices")
        indices, data = self._allocate(entries.value, torch.int32), self._allocate(entries.value, self._dtype)
        self._library.cusparseCsrSetPointers(self._c, indptr.data_ptr(), indices.data_ptr(), data.data_ptr())
        self._C = indptr, indices, data

    def _buffer(self, size: c_size_t) -> torch.Tensor:
        # An empty tensor's address is null, which cuSPARSE would take for another request for the size.
        return self._allocate(size.value or 1, torch.uint8)

    def _allocate(self, length: int, dtype: torch.dtype) -> torch.Tensor:
        if self._guarded and (needed := length * dtype.itemsize) > (free := _free_bytes(self._device)):
            raise Unsupported(f"needs {needed:,} more bytes of device memory, and {free:,} are free")
        return torch.empty(length, dtype=dtype, device=self._device)


class _Whole(_Product):
    def __init__(
        self, algorithm: int, A: Packed, B: Packed, cleanup: ExitStack, chunk_fraction: float = 1.0
    ) -> None:
        super().__init__(algorithm, A, B, cleanup)
        self._estimate_arguments = (*self._value_arguments, chunk_fraction)  # Only ALG3 reads the fraction.

    def run(self) -> None:
        library, arguments = self._library, self._value_arguments
        self._C = ()
        try:
            indptr = self._begin()
            work = self._step(library.cusparseSpGEMM_workEstimation, arguments)
            products = self._compute()
            self._allocate_entries(indptr)
            library.cusparseSpGEMM_copy(*arguments)
            del work, products  # The copy may still be reading them, but torch reuses memory in stream order.
        finally:
            self._end()

    def _compute(self) -> torch.Tensor:
        """Multiply into a buffer, which is returned."""
        compute, estimate = self._library.cusparseSpGEMM_compute, self._library.cusparseSpGEMM_estimateMemory
        if self._algorithm == _DEFAULT:
            return self._step(compute, self._value_arguments)
        scratch_size, size = c_size_t(), c_size_t()
        estimate(*self._estimate_arguments, byref(scratch_size), None, None)
        scratch = self._buffer(scratch_size)
        estimate(*self._estimate_arguments, byref(scratch_size), scratch.data_ptr(), byref(size))
        del scratch
        products = self._buffer(size)
        compute(*self._value_arguments, byref(size), products.data_ptr())
        return products


class _ValuesOnly(_Product):
    def _preprocess(self) -> float:
        """Twice, since the first time also loads the kernels and fills torch's pool."""
        self._find_pattern()
        self._close()
        self._guarded, start = False, time.perf_counter()
        self._find_pattern()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    def _find_pattern(self) -> None:
        """Of the five buffers, numbered as in cusparse.h, `run` reads the last two."""
        library, arguments = self._library, self._pattern_arguments
        indptr = self._begin()
        buffer1 = self._step(library.cusparseSpGEMMreuse_workEstimation, arguments)

        size2, size3, size4 = c_size_t(), c_size_t(), c_size_t()
        count = partial(library.cusparseSpGEMMreuse_nnz, *arguments)
        count(byref(size2), None, byref(size3), None, byref(size4), None)
        buffer2, buffer3, buffer4 = map(self._buffer, (size2, size3, size4))
        count(
            byref(size2),
            buffer2.data_ptr(),
            byref(size3),
            buffer3.data_ptr(),
            byref(size4),
            buffer4.data_ptr(),
        )
        del buffer1, buffer2

        self._allocate_entries(indptr)
        self._C[-1].zero_()  # The old values are multiplied by beta, and zero times a stray NaN is NaN.
        buffer5 = self._step(library.cusparseSpGEMMreuse_copy, arguments)
        del buffer3
        self._kept_buffers = [buffer4, buffer5]

    def run(self) -> None:
        follow_stream(self._handle)
        self._library.cusparseSpGEMMreuse_compute(*self._value_arguments)


def _check_operands(A: Packed, B: Packed) -> None:
    if A.shape[1] != B.shape[0]:
        raise ValueError(f"expected B with {A.shape[1]} rows, as A has shape {A.shape}, got {B.shape}")
    if (A.values.dtype, A.values.device) != (B.values.dtype, B.values.device):
        raise ValueError(
            f"expected B of A's dtype and device, {A.values.dtype} on {A.values.device}, "
            f"got {B.values.dtype} on {B.values.device}"
        )


def _fewest_entries(A: Packed, B: Packed) -> int:
    """A lower bound on C's entries: each row is no shorter than the longest of the rows of B that it sums."""
    lengths = B.offsets.diff()[A.columns]
    return int(lengths.new_zeros(A.shape[0]).scatter_reduce_(0, entry_rows(A), lengths, "amax").sum())


def _free_bytes(device: torch.device) -> int:
    """What the driver has left, and what lies unused in torch's pool."""
    pooled = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + pooled
