"""The choices that every row-wise strategy has, with a penalty for each option.

The GPU's penalties are set from timings on an H200, and the CPU's from an AMD EPYC.
"""

from __future__ import annotations

import itertools
import math
from functools import lru_cache

from sdtvm.analysis.lengths import row_lengths
from sdtvm.machine.processor import vector_bytes
from sdtvm.plan import LINE_BYTES, LOAD_BYTES, WARP, floor_log2, power_of_two_above, widest_vector
from sdtvm.strategy.penalties import Penalties
from sdtvm.strategy.quick import head_columns
from sdtvm.task import AttentionTask, SddmmTask, Task

CPU_TOTALS = 8
"""Vector registers for totals, of the 16 that AVX2 has."""

_MANY_OUTPUTS = 3_000_000  # elements of Y that fill an H200 with threads several times over
_DEEP_LAYOUT = 8, 4 * LOAD_BYTES  # column lanes, and the bytes of each


def gpu_choices(task: Task) -> dict[str, Penalties]:
    entries, is_vector = entries_per_lane(task), task.k == 1
    mean_length, is_sddmm = task.pattern.mean_length, isinstance(task, SddmmTask)
    is_short = mean_length < 6  # runs would be mostly padding
    if is_vector and entries >= 8 and not is_short:
        in_flight = {8: 0, 4: 0.02}
    elif is_sddmm:  # a batch shares its shuffles, and its stores fill a sector
        in_flight = {8: 0, 4: 0.03} if task.row_bytes <= LINE_BYTES else {4: 0, 8: 0.02}
    elif task.pattern.rows * task.k > _MANY_OUTPUTS * task.limits.relative_size and mean_length < 16:
        in_flight = {2: 0, 4: 0.015}  # more warps beat deeper batches
    else:
        in_flight = {4: 0, 8: 0.04, 2: 0.035}
    per_lane = {entries: 0, entries * 2: 0.02, max(entries // 2, 2): 0.02, entries * 4: 0.06}
    if streams := is_streamed(task):
        threads = {256: 0, 1024: 0.005, 512: 0.03}  # the rows of a large block share more of x in L1
        few = 16 if mean_length < 128 else 32  # so that a row has several lanes, which read whole lines of A
        per_lane = {few: 0, few * 2: 0.01, few // 2: 0.02, few * 4: 0.03}
    elif _needs_few_rows_in_flight(task):
        threads = {512: 0, 256: 0.02}
    elif task.k >= 128 and 16 * mean_length > task.pattern.cols:  # so dense that a block's rows share X in L1
        threads = {256: 0, 128: 0.01, 512: 0.02, 1024: 0.02}
    elif is_vector or mean_length > 4 * entries:
        threads = {256: 0, 128: 0.02, 512: 0.03}
    else:
        threads = {128: 0, 256: 0.02, 64: 0.05, 512: 0.05}
    runs = {1: 0, 2: 0.04, 4: 0.04} if is_short else {4: 0, 2: 0.035, 1: 0.03}
    if is_vector and fills_a_load(task):  # in a run, neighbouring lanes would no longer read one line
        runs = {1: 0, 2: 0.04}
    choices: dict[str, Penalties] = {
        # SDDMM's tiles take turns in one block, so narrow ones cost little, and need fewer shuffles.
        "columns": column_layouts(task, tile_bytes=2 * LINE_BYTES if is_sddmm else None),
        "threads": threads,
        "entries_per_lane": per_lane,
        "in_flight": in_flight,
        "run": runs,
        "ahead": {True: 0, False: 0.03} if streams else {False: 0, True: 0.018 if task.k >= 32 else 0.05},
        "spare_registers": {0: 0, -8: 0.04, 16: 0.04},
    }
    return choices | _attention_choices(task) if isinstance(task, AttentionTask) else choices


def _attention_choices(task: AttentionTask) -> dict[str, Penalties]:
    """A tile holds whole heads, and the register budget follows from them."""
    heads = task.operator.heads
    usual = head_columns(heads.count, max(heads.width, heads.key_width), gpu_vector(task))
    lanes, repeats = usual.column_lanes, usual.repeats
    columns = {
        (min(lanes * repeats, WARP), 1): 0.03,
        (max(lanes // 2, 1), 2 * repeats): 0.01,
        (lanes, repeats): 0,
    }
    return {
        "columns": columns,
        "threads": {128: 0, 256: 0.02, 64: 0.04, 512: 0.05},
        "in_flight": {2: 0, 4: 0.02},
        "ahead": {True: 0, False: 0.03},
        "spare_registers": {0: 0},
    }


def cpu_choices(task: Task) -> dict[str, Penalties]:
    widest = min(vector_bytes(task.target) // task.working_dtype.itemsize, 1 << floor_log2(task.k))
    is_short = task.pattern.nnz < 48 * task.pattern.rows  # the next row then overlaps this one's additions
    return {
        "vector": {max(widest // 2, 1): 0.3, widest: 0},
        "most_repeats": {CPU_TOTALS: 0, CPU_TOTALS // 2: 0.05},
        "in_flight": {1: 0, 4: 0.05} if is_short else {4: 0, 1: 0.04, 8: 0.05},
    }


def shallow_choices(task: Task) -> dict[str, Penalties]:
    """For a format with few indices to wait for. On a GPU, more warps then do more than deeper batches."""
    return {"in_flight": {4: 0, 8: 0.03}, "ahead": {False: 0, True: 0.04}} if task.target.is_gpu else {}


def column_layouts(task: Task, thread_bytes: int | None = None, tile_bytes: int | None = None) -> Penalties:
    """(column lanes, repeats): cover k with little waste, in whole cache lines.

    A thread should best take `thread_bytes` of a row of X, and a block at most `tile_bytes`.
    """
    pattern, vector = task.pattern, gpu_vector(task)
    is_reused = pattern.nnz > 32 * pattern.cols
    x_over_cache = pattern.cols * task.row_bytes / task.limits.cache_share_bytes
    if is_reused and x_over_cache > 1:  # only what a row spans must stay there
        x_over_cache *= task.features["bandwidth"]
    sizes = task.k // vector, vector * task.dtype.itemsize, thread_bytes, tile_bytes
    return _column_layouts(*sizes, max(x_over_cache, 1) if is_reused else None).copy()


@lru_cache(maxsize=64)
def _column_layouts(
    vectors: int,
    vector_size: int,
    thread_bytes: int | None,
    tile_bytes: int | None,
    x_over_cache: float | None,
) -> dict[tuple[int, int], float]:
    """`x_over_cache` is None unless rows of X are read often."""
    row_bytes, is_reused = vectors * vector_size, x_over_cache is not None
    line_penalty = 0.06 if thread_bytes is None else 0.02
    thread_bytes = min(thread_bytes or (2 * LOAD_BYTES if row_bytes >= 512 else LOAD_BYTES), row_bytes)
    least_tiles = -(-row_bytes // (tile_bytes or row_bytes))
    penalties = {}
    for lanes, repeats in itertools.product((1, 2, 4, 8, 16, 32), (1, 2, 3, 4)):
        tiles, own_bytes = -(-vectors // (lanes * repeats)), repeats * vector_size
        # A wide X has threads to spare, so a warp may take more rows, which share lines in L1.
        is_deep = row_bytes >= 1024 and tile_bytes is None and (lanes, own_bytes) == _DEEP_LAYOUT
        if own_bytes <= 2 * LOAD_BYTES or is_deep:
            penalties[lanes, repeats] = (
                math.log(tiles * lanes * repeats / vectors)
                + (0.003 if is_deep else 0.03 * abs(math.log2(own_bytes / thread_bytes)))
                + (0.013 if lanes * own_bytes >= 512 else 0.03) * abs(math.log2(tiles / least_tiles))
                + line_penalty * max(math.log2(min(row_bytes, LINE_BYTES) / (lanes * vector_size)), 0)
                # Where rows of X are read often, a narrow tile stays in L1, or for a large X in L2.
                + 0.02 * is_reused * max(math.log2(row_bytes / tiles / (2 * LINE_BYTES)), 0)
                + 0.05 * is_reused * math.log2(max((x_over_cache or 1) / tiles, 1))
            )
    return penalties


def is_streamed(task: Task) -> bool:
    """Whether A overflows a GPU's L2 and is most of the traffic."""
    return task.target.is_gpu and task.k == 1 and task.csr_bytes > task.limits.cache_share_bytes


def fills_a_load(task: Task) -> bool:
    """Whether one value does, as in complex128. An entry in flight then takes nine registers."""
    return task.dtype.itemsize == LOAD_BYTES


def gpu_vector(task: Task) -> int:
    """The most adjacent columns that one aligned load reads."""
    widest = widest_vector(task.dtype.itemsize)
    is_for_heads = isinstance(task, AttentionTask)  # each width takes what divides it
    return widest if is_for_heads else math.gcd(task.k, widest)


def entries_per_lane(task: Task) -> int:
    """On a GPU. Few keep a small product's chain of loads short; many save a large one's reductions."""
    thread_steps = task.pattern.nnz * max(task.row_bytes / LOAD_BYTES, 1) / task.limits.relative_size
    most = 32 if _needs_few_rows_in_flight(task) else 128
    return min(max(power_of_two_above(math.sqrt(thread_steps / 24_000)), 4), most)


def _needs_few_rows_in_flight(task: Task) -> bool:
    """Whether a large matrix has long rows over an X so narrow that neighbours can share it in L1.

    They do if few rows run at once, each with many lanes, in large blocks.
    """
    is_narrow = task.k > 1 and task.row_bytes <= 2 * LOAD_BYTES
    return is_narrow and task.pattern.mean_length >= 128 and task.csr_bytes > task.limits.cache_share_bytes


def row_skew(task: Task) -> float:
    """The longest row over the work of an ordinary one. Near 1, equal lanes for all rows waste nothing."""
    pattern = task.pattern
    if not task.target.is_gpu:
        return pattern.max_length / max(pattern.mean_length, long_row_length(task) / 4)
    # Even rows are too long as well, if they are too few to occupy the GPU.
    share = pattern.nnz / task.limits.multiprocessors
    ordinary = min(pattern.mean_length, max(share, long_row_length(task)))
    return pattern.max_length / max(ordinary, entries_per_lane(task))


def long_row_length(task: Task) -> int:
    """The length from which one row, left to one block, would hold up the whole call."""
    if not task.target.is_gpu:
        return max(task.pattern.nnz // (4 * task.limits.multiprocessors), 4096)
    column_lanes = min(power_of_two_above(task.k / gpu_vector(task)), WARP)
    return 2 * 256 // column_lanes * max(entries_per_lane(task), 8)


def long_row_share(task: Task) -> float:
    """Of the entries, which lie in rows longer than that."""
    return row_lengths(task.pattern).entries_over(long_row_length(task)) / max(task.pattern.nnz, 1)
