"""`A @ B` for a sparse B. It analyses and bins as a build does, but keeps nothing for a second call.

A small product's time is that of its launches and read-backs: on a GPU, about fifteen and three.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from sdtvm.analysis.canonical import FINDINGS, canonical, canonical_values, checked_copy
from sdtvm.analysis.column_masks import ColumnMasks
from sdtvm.analysis.device_pattern import moved_beside
from sdtvm.analysis.factors import factors
from sdtvm.analysis.product_rows import TOTALS_WORDS, Totals, analyse_rows
from sdtvm.analysis.sources import vectors_on
from sdtvm.compiler.binaries import keyed_binary, plan_key
from sdtvm.eager.dense import address_of, csr_vectors
from sdtvm.eager.product import device_at, require_no_capture
from sdtvm.errors.shortage import on_host
from sdtvm.formats.spgemm.bins import bin_rows
from sdtvm.formats.spgemm.sizing import Sizing
from sdtvm.kernel.recipe import kernel_for
from sdtvm.kernel.spgemm import allocate_product
from sdtvm.machine.devices import limits_of, target_of
from sdtvm.matrix import Matrix, Pattern
from sdtvm.matrix.csr import are_hypersparse
from sdtvm.matrix.dtypes import COMPLEX, FULL, dtype_name
from sdtvm.ops import SPGEMM
from sdtvm.parallel import Vector, arena, empty, gather, scan, zeros
from sdtvm.plan import Hardware, Plan, Settings, Tiling
from sdtvm.planning.choice import choose
from sdtvm.programs.spgemm import PRODUCT_TRAFFIC, require_countable
from sdtvm.programs.spgemm_packing import Bins, Phase
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Device, Memory
from sdtvm.runtime.libraries import Library, library_class, library_for
from sdtvm.runtime.library_state import current_stream, demands_determinism
from sdtvm.runtime.limits import Limits
from sdtvm.runtime.pool import CsrMemory, Lease
from sdtvm.runtime.sparse_matrix import SparseMatrix
from sdtvm.runtime.vector import DeviceVector
from sdtvm.strategy.loader import find
from sdtvm.strategy.spgemm_guesses import Block, quick_guess
from sdtvm.task import Computation, make_task

_STRATEGY, _WAYS = "mixed_bins", {True: 8, False: 2}
_ARRAYS = [f"{factor}_{array}" for factor in "ab" for array in ("indptr", "indices", "values")]
_ARRAYS += ["mask_indptr", "mask_words", "masks", "lows", "highs"]
_FEW_PRODUCTS = 8e6  # expected; with fewer, merging B's masks would take longer than it saves
_ANY_DTYPE = np.dtype(np.float32)
_MOST_ARENA = 64 << 20  # bytes; a product that needs more takes far longer than its allocations


class _Factor(NamedTuple):
    """Canonical."""

    pattern: Pattern
    values: Vector


@on_host("multiplying")
def sparse_product(A: Any, B: Any) -> SparseMatrix:
    """On the GPU that holds A, or else B, or else on the CPU."""
    places = [_place_of(M) for M in ((A,) if B is A else (A, B))]
    gpu = next((gpu for gpu, _ in places if gpu is not None), None)
    device, stream = device_at(gpu), 0 if gpu is None else current_stream(gpu)
    require_no_capture(device, stream)
    try:
        return _on_device(device, stream, A, B)
    finally:  # the caller may write or free its values at once
        for own in {stream, *(own for place, own in places if place == gpu)}:
            device.order(own, after=device.setup_stream)


def _place_of(M: Any) -> tuple[int | None, int]:
    """Its GPU, and its library's stream there."""
    if isinstance(M, SparseMatrix):
        return M._lease.device.ordinal, 0
    array = M if hasattr(M, "is_cuda") else getattr(M, "data", None)
    if (library := library_class(array)) is None:
        return None, 0
    gpu = library_for(library, _ANY_DTYPE, None).gpu_of(array)
    return gpu, 0 if gpu is None else library_for(library, _ANY_DTYPE, gpu).stream()


def _on_device(device: Device, stream: int, A: Any, B: Any) -> SparseMatrix:
    if given := _plain_csr(device, A, B):
        (a_indptr, a_indices, _), (b_indptr, b_indices, _) = given[0], given[-1]
        words = 80 * len(a_indptr) + len(a_indices) + 3 * len(b_indptr) + 5 * len(b_indices)
        with arena(a_indptr, min(4 * words + (64 << 10), _MOST_ARENA)):
            report = zeros(a_indptr, TOTALS_WORDS + FINDINGS)
            taken = [
                _Factor(checked_copy(M.shape, indptr, indices, report[TOTALS_WORDS:]), values)
                for M, (indptr, indices, values) in zip((A, B), given, strict=False)
            ]
            if (C := _multiply(device, stream, taken[0], taken[-1], report)) is not None:
                return C

    # A fault ends here too, where the host's checks name it.
    left, right = factors(A, B, None, False, device if device.is_gpu else None)
    if left.pattern.is_hypersparse:  # only a build passes over empty rows
        task, values = make_task("spgemm", left, B=right, target=target_of(device), device=device.ordinal)
        return kernel_for(task, values, choose(task))()
    first = _canonical(device, left)
    second = first if right is None or right is left else _canonical(device, right)
    C = _multiply(device, stream, first, second, zeros(first.values, TOTALS_WORDS))
    assert C is not None
    return C


def _plain_csr(device: Device, A: Any, B: Any) -> list[Sequence[Vector]] | None:
    """The unchecked arrays of each distinct factor, if both are CSR of one dtype and their shapes agree."""
    shapes: list[Any] = [getattr(M, "shape", ()) for M in (A, B)]
    name = dtype_name(getattr(A, "dtype", ""))
    if (
        name not in FULL + COMPLEX
        or [*map(len, shapes)] != [2, 2]
        or shapes[0][1] != shapes[1][0]
        or 0 in (*shapes[0], *shapes[1])
    ):
        return None
    if getattr(A, "requires_grad", False) or getattr(B, "requires_grad", False):
        return None
    given = []
    for M in (A,) if B is A else (A, B):
        if not (vectors := csr_vectors(M, device, np.dtype(name))):
            return None
        given.append(vectors)
    return None if are_hypersparse(shapes[0][0], len(given[0][1])) else given


def _canonical(device: Device, matrix: Matrix) -> _Factor:
    pattern, values = matrix.pattern, matrix.values
    if device.is_gpu and not isinstance(values, DeviceVector):  # as for a hypersparse matrix
        pattern = moved_beside(values := vectors_on(device, values)[0], pattern)
    form = canonical(pattern)
    return _Factor(form.pattern, canonical_values(form, values))


def _multiply(device: Device, stream: int, A: _Factor, B: _Factor, report: Vector) -> SparseMatrix | None:
    """None if the check of the factors has written to the end of `report`."""
    dtype, rows = A.values.dtype, A.pattern.rows
    is_small = device.is_gpu and A.pattern.nnz * B.pattern.mean_length < _FEW_PRODUCTS
    masks = ColumnMasks.of_each_entry(B.pattern) if is_small else ColumnMasks.of(B.pattern, is_kept=False)
    figures = analyse_rows(A.pattern, B.pattern, masks, report)
    if any((found := np.asarray(report))[TOTALS_WORDS:].tolist()):
        return None
    totals = Totals.of(found)
    require_countable(totals.longest, dtype, is_exact=False)
    block, rules = quick_guess(totals, A.pattern, dtype, _limits(device), device.is_gpu)
    phases = _phases(device, dtype, block)
    finding, placing = bin_rows(figures, phases.accumulators, phases.sizing(demands_determinism(), rules))

    counts, traffic = empty(report, rows), PRODUCT_TRAFFIC * (rows + A.pattern.nnz + totals.products)
    vectors = [*A.pattern.vectors[:2], A.values, *B.pattern.vectors[:2], B.values]
    vectors += masks.indptr, masks.words, masks.masks, figures.lows, figures.highs
    arguments = dict(zip(_ARRAYS, map(address_of, vectors), strict=True))
    arguments.update(c_indptr=address_of(counts) - 4, c_indices=0, c_values=0)  # a row writes to `row + 1`
    phases.run("count", finding, arguments, traffic)
    offsets = scan(counts)

    sizes = 4 * (rows + 1), 4 * offsets.total, dtype.itemsize * offsets.total
    C = CsrMemory(*allocate_product(device, offsets.total, dtype, sizes, allocate=_allocator(A, B)))
    arguments.update(
        c_indptr=address_of(offsets.starts), c_indices=C.indices.address, c_values=C.values.address
    )
    phases.run("columns", finding, arguments, traffic)
    phases.run("values", placing, arguments, traffic)
    if device.is_gpu:
        gather(offsets.starts, None, out=DeviceVector(device, C.indptr, offsets.starts.dtype))
    else:
        device.write(C.indptr, offsets.starts)
    return SparseMatrix((rows, B.pattern.cols), dtype, Lease(device, C, stream, None), object())


def _allocator(*factors: _Factor) -> Callable[[int], Memory] | None:
    """That of torch or CuPy, if a factor is theirs. They cache what sdtvm's pool would have to map again."""
    for _, values in factors:
        if isinstance(values, DeviceVector) and (owner := library_class(values.memory.owner)):
            return partial(_from_library, library_for(owner, values.dtype, values.device.ordinal), values)
    return None


def _from_library(library: Library, like: DeviceVector, nbytes: int) -> Memory:
    array = library.empty((nbytes // like.dtype.itemsize,), like.memory.owner)
    like.device.order(like.device.setup_stream, after=library.stream())  # whose work may still use it
    return Memory(library.address(array) or 0, nbytes, array)


@cache
def _limits(device: Device) -> Limits:
    return limits_of(target_of(device), device.ordinal or 0)


class _Phases:
    """The code for one size of block. The other settings change only the bins."""

    def __init__(self, device: Device, dtype: np.dtype, block: Block) -> None:
        self._device, self._dtype, self._block, self._strategy = device, dtype, block, find(_STRATEGY)
        hardware, self._target = Hardware(block.batch, block.registers, block.shared_bytes), target_of(device)
        self._plan = Plan(_STRATEGY, Settings(ways=_WAYS[device.is_gpu]), Tiling(block.threads), hardware)
        self.accumulators = tuple(
            self._strategy.accumulators(phase, self._plan, self._target) for phase in ("count", "values")
        )
        self.sizing, self._launcher = lru_cache(256)(self._sizing), lru_cache(256)(self._new_launcher)
        self._binary = cache(self._find_binary)

    def run(self, phase: Phase, bins: Bins, arguments: dict[str, int], traffic: int) -> None:
        device, threads = self._device, self._block.threads
        launch, in_order = self._launcher(phase, bins.room_bytes(threads) if device.is_gpu else 0)
        held = {"rows": bins.rows, "blocks": bins.blocks, "workspace": bins.rows}
        if bins.workspace_words:
            held["workspace"] = zeros(bins.rows, bins.workspace_words)
        if not device.is_gpu:
            held["rooms"] = empty(bins.rows, bins.room_words * device.threads)
        arguments |= {name: address_of(vector) for name, vector in held.items()}
        arguments |= {"room_words": bins.room_words, "threads": device.threads}
        for first, stop in pairwise(bins.cuts):
            arguments |= {"first_block": first, "block_count": stop - first}
            launch(stop - first, 1, device.setup_stream, traffic, in_order(arguments))

    def _sizing(self, is_deterministic: bool, rules: tuple[tuple[str, int], ...]) -> Sizing:
        settings = Settings(atomics=self._device.is_gpu and not is_deterministic, **dict(rules))
        plan = replace(self._plan, representation=settings)
        return self._strategy.sizing_within(plan, self._dtype, self._device.is_gpu, self._block.shared_bytes)

    def _new_launcher(self, phase: Phase, room_bytes: int) -> tuple[Callable[..., None], Callable[..., Any]]:
        binary = self._binary(phase)
        launch = self._device.launcher(replace(binary, shared_bytes=max(binary.shared_bytes, room_bytes)))
        return launch, itemgetter(*(name for name, _ in binary.parameters))

    def _find_binary(self, phase: Phase) -> Binary:
        def compile_it() -> Binary:
            from sdtvm.compiler.lowering import compile_spgemm

            return compile_spgemm(self._strategy, self._plan, self._target, self._dtype.name, phase)

        key = [Computation(SPGEMM, None, self._dtype.name).key, *plan_key(self._strategy, self._plan)]
        return keyed_binary(phase, key, self._target, compile_it)


_phases = cache(_Phases)
