"""Guessing good settings for a sparse product without measuring.

`schedule.slots` is a block's threads, or on the CPU its rows. `hardware.shared_bytes` is the most room of a
block or a CPU thread, and `hardware.batch` the steps whose loads a thread has in flight. The others are:

    products_per_thread   the work that sizes a row's team for its values
    masks_per_thread      the same for its columns
    ways                  the most rows of B that `Merge` takes
    merged_products       the most products that it takes
    sweep                 the words of a window worth clearing for each mask that falls in it
    slack                 how many times its threads a row may take, to have the room for `Band` or `Rank`
    compression           the products expected for each entry of C, when sizing a row's room
    wide_from             the mean length of B's rows from which a warp takes a whole batch from one of them
    share_products        the products of each block of a huge row
    atomics               whether groups may share sums; such a plan does not repeat bit for bit
    map_threads           the threads of a tile of the product map, 8 products each
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from sdtvm.analysis.product_rows import Totals
from sdtvm.formats.spgemm.product_map import allowance, expected_bytes
from sdtvm.matrix import Pattern
from sdtvm.plan import WARP, Hardware, Plan, Settings, Tiling, floor_log2, power_of_two_above
from sdtvm.programs.spgemm_packing import tile_count
from sdtvm.runtime.limits import Limits
from sdtvm.strategy.penalties import Penalties, by_penalty
from sdtvm.task import SpgemmTask

MOST_CPU_ROOMS = 240 << 20
"""The bytes of all CPU threads' rooms together."""

_OFFERED = 48
_THREADS_AT_WORK = 250_000  # what an H200 keeps in flight
_BLOCKS_AT_WORK = 600  # likewise; a row with more than one block's share of the work is divided
_MANY_ROWS = 30_000  # with fewer, a thread for each would leave the GPU waiting on their merges
_CPU_ROWS = 32  # of a block, which is the unit of balance
_FINDERS_ALONE = {"masks_per_thread", "sweep"}


class Block(NamedTuple):
    threads: int
    shared_bytes: int
    batch: int = 1
    registers: int | None = None

    @property
    def warp_bytes(self) -> int:
        return self.shared_bytes * WARP // self.threads


# Each fills the registers and the shared memory of a Hopper multiprocessor together.
_SMALL, _USUAL, _LARGE = (
    Block(128, 24 << 10, 4, 64),
    Block(256, 50 << 10, 4, 64),
    Block(512, 102 << 10, 4, 64),
)
_ROOMY = {Block(128, 72 << 10, 8, 128): 0.05, Block(256, 69 << 10, 8, 80): 0.1}
"""Fewer warps with more memory and deeper batches, and what they gain where a window then fits."""
_ON_ANY_GPU = Block(256, 40 << 10, 4, 64)


def spgemm_plans(
    task: SpgemmTask, strategy: str, *, without: Iterable[str] = (), **own: Penalties
) -> Iterator[Plan]:
    """Plans in order of penalty, `without` the settings that the strategy's accumulators do not read.

    `own` adds choices of the strategy's, or replaces those made here.
    """
    offered = (_gpu_choices(task) if task.target.is_gpu else _cpu_choices(task)) | own
    choices = {name: penalties for name, penalties in offered.items() if name not in without}
    for name in _FINDERS_ALONE & choices.keys() if task.mode == "values" else ():
        choices[name] = {min(choices[name], key=choices[name].__getitem__): 0}
    for combination in islice(by_penalty(choices.values()), _OFFERED):
        chosen = dict(zip(choices, combination, strict=True))
        block = chosen.pop("block")
        hardware = Hardware(block.batch, block.registers, block.shared_bytes)
        yield Plan(strategy, Settings(**chosen), Tiling(block.threads), hardware)


def staging_bytes(threads: int, dtype: np.dtype) -> int:
    """The shared memory that a block takes beside its teams' room."""
    return threads * (12 + dtype.itemsize) + 4 * WARP


def spare_workspace(task: SpgemmTask) -> int:
    """The bytes that `memory_limit` leaves a GPU's plan, beside those for summing the counts."""
    return sys.maxsize if task.memory_limit is None else task.memory_limit - 8 * tile_count(task.pattern.rows)


def map_share(task: SpgemmTask) -> float:
    """About what share of the products a map would have room for."""
    product = task.product
    products = product.totals.products
    c_bytes = products / product.compression * (4 + task.dtype.itemsize)
    needed = expected_bytes(products, product.A.pattern.nnz)
    factor_bytes = (product.A.pattern.nnz + product.B.pattern.nnz) * (4 + task.dtype.itemsize)
    return min(allowance(c_bytes, factor_bytes, spare_workspace(task)) / max(needed, 1), 1)


def quick_guess(
    totals: Totals, A: Pattern, dtype: np.dtype, limits: Limits, is_gpu: bool
) -> tuple[Block, tuple[tuple[str, int], ...]]:
    """For one product, from the totals alone: a block, and Sizing's rules."""
    if not is_gpu:
        rules = {"merged_products": 64, "sweep": 2, "share_products": _cpu_share(totals, limits)}
        return Block(_CPU_ROWS, _cpu_room(limits)), (*rules.items(),)
    blocks = _blocks(totals, totals.products / max(totals.column_bound, 1), A.nnz, dtype, limits)
    blocks.pop(_SMALL, None)  # it gains too little for the binaries that it would add
    merged = 16 * (A.rows > _MANY_ROWS * limits.relative_size)
    rules = _by_work(totals, limits) | {"merged_products": merged, "sweep": 2, "wide_from": 48}
    return min(blocks, key=blocks.__getitem__), (*rules.items(),)


def _by_work(totals: Totals, limits: Limits) -> dict[str, int]:
    threads, blocks = _THREADS_AT_WORK * limits.relative_size, _BLOCKS_AT_WORK * limits.relative_size
    return {
        "products_per_thread": min(max(power_of_two_above(totals.products / threads), 4), 64),
        "masks_per_thread": min(max(power_of_two_above(totals.mask_products / threads), 4), 32),
        "share_products": max(power_of_two_above(totals.products / blocks), 2048),
    }


def _gpu_choices(task: SpgemmTask) -> dict[str, Penalties]:
    product, has_many_rows = task.product, task.pattern.rows > _MANY_ROWS * task.limits.relative_size
    best = _by_work(product.totals, task.limits)
    return {
        "block": _blocks(product.totals, product.compression, product.A.pattern.nnz, task.dtype, task.limits),
        "atomics": {not task.deterministic: 0},
        "products_per_thread": _near(best["products_per_thread"]),
        "masks_per_thread": _near(best["masks_per_thread"]),
        "ways": {8: 0, 4: 0.06},
        "merged_products": {16: 0, 64: 0.03, 0: 0.07} if has_many_rows else {0: 0, 16: 0.04},
        "sweep": {2: 0, 4: 0.06},
        "wide_from": {48: 0, 128: 0.06},
        "slack": {1: 0, 4: 0.025},
        "compression": {_safe_compression(task): 0},
        "share_products": {best["share_products"]: 0, best["share_products"] // 2: 0.055},
    }


def _blocks(
    totals: Totals, compression: float, entries: int, dtype: np.dtype, limits: Limits
) -> dict[Block, float]:
    has_hubs, total = totals.most_column_bound * dtype.itemsize > 12 << 10, totals.products
    # Rows that take a small block several passes matter if they are much of the work, or one holds it up.
    overflowing, heaviest = totals.overflowing(dtype.itemsize)
    wants_room = overflowing > 0.4 * total or heaviest > 0.05 * total
    penalties = {
        _USUAL: 0.0,
        _SMALL: 0.2 if has_hubs else 0.025,
        _LARGE: -0.01 if wants_room else 0.025 if has_hubs else 0.1,
        _ON_ANY_GPU: 0.3,
    }
    if compression > 8 and total > 128 * entries:
        # Long rows of B into a narrow window: a dense copy for each warp beats more warps with atomics.
        window_bytes = totals.most_window * dtype.itemsize
        for block, gain in _ROOMY.items():
            penalties[block] = -gain if _USUAL.warp_bytes < window_bytes <= block.warp_bytes else 0.04
    return {
        block: penalty
        for block, penalty in penalties.items()
        if block.shared_bytes + staging_bytes(block.threads, dtype) <= limits.block_shared_bytes
    }


def _cpu_room(limits: Limits) -> int:
    return min(4 << 20, MOST_CPU_ROOMS // limits.multiprocessors)


def _cpu_share(totals: Totals, limits: Limits) -> int:
    return max(power_of_two_above(totals.products / (64 * _CPU_ROWS * limits.multiprocessors)), 4096)


def _cpu_choices(task: SpgemmTask) -> dict[str, Penalties]:
    rooms = {_cpu_room(task.limits): 0, 256 << 10: 0.05}
    return {
        "block": {Block(_CPU_ROWS, room): penalty for room, penalty in rooms.items()},
        "ways": {2: 0, 4: 0.03},
        "merged_products": {64: 0, 16: 0.05},
        "sweep": {2: 0, 4: 0.03, 1: 0.04},
        "share_products": {_cpu_share(task.product.totals, task.limits): 0},
    }


def _near(best: int) -> Penalties:
    return {best: 0, best * 2: 0.02, best // 2: 0.02, best * 4: 0.07}


def _safe_compression(task: SpgemmTask) -> int:
    """Well under the estimate, since rows differ, and a row with less takes a second pass."""
    return 1 << floor_log2(min(max(int(task.product.compression / 1.5), 1), 8))
