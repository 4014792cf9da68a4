"""Guessing settings for tensor cores. The penalties are set from timings on an H200."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from sdtvm.codegen.tensor_core.shape import LEAST_WIDTH, BlockShape
from sdtvm.errors import Refusal
from sdtvm.formats import Windows
from sdtvm.plan import MOST_REGISTERS, WARP, Hardware, Tiling, power_of_two_above
from sdtvm.runtime.limits import Limits
from sdtvm.strategy.choices import gpu_vector
from sdtvm.strategy.penalties import Penalties, by_penalty
from sdtvm.strategy.row_wise import partials_bytes
from sdtvm.task import Task

_OFFERED = 32
_MAX_BLOCKS = 32  # of one multiprocessor
_RESERVED_BYTES = 1 << 10  # of shared memory, for each block
_BALANCED_HEIGHT = 64  # at which multiplying a row of X takes about as long as gathering it
_BASE_REGISTERS = 56  # addresses, counters and fragments, beside those that grow with the totals


@dataclass(frozen=True)
class TensorGuess:
    settings: dict[str, int]
    tiling: Tiling
    hardware: Hardware


def tensor_guesses(task: Task, fills: Mapping[Windows, float], rest: Hardware) -> list[TensorGuess]:
    """Distinct guesses in order of penalty. `rest` is what the ordinary parts would have on their own."""
    widest = min(max(power_of_two_above(task.k), LEAST_WIDTH), 128)
    tallest = max(layout.height for layout in fills)
    choices = [
        _steps(task, fills),
        {max(widest // 2, LEAST_WIDTH): 0.05, widest: 0},
        # The most rows and columns of a warp. Four warps a block are best.
        {(64, 32): 0.03 * (tallest > 64), (64, 64): 0.02, (32, 32): 0.035, (32, 64): 0.04},
        {3: 0, 2: 0.01 if tallest <= 16 else 0.06, 4: 0.025},  # stages
        {1: 0, 8: 0.015},  # blocks for each place on the GPU: more even out what the packer misjudges
    ]
    offered: list[TensorGuess] = []
    for combination in by_penalty(choices):
        with suppress(Refusal):
            if (guess := _guess(task, rest, *combination)) not in offered:
                offered.append(guess)
        if len(offered) == _OFFERED:
            break
    return offered


def covering(task: Task, threads: int, width: int) -> Tiling:
    """The tiling with which the ordinary parts cover the same `width` columns."""
    vector = gpu_vector(task)
    column_lanes = min(width // vector, WARP)
    return Tiling(threads // column_lanes, column_lanes, vector, width // vector // column_lanes)


def blocks_per_tile(task: Task, width: int, per_multiprocessor: int) -> int:
    return max(task.limits.multiprocessors * per_multiprocessor // -(-task.k // width), 1)


def _steps(task: Task, fills: Mapping[Windows, float]) -> Penalties:
    """Height and depth. A taller window gathers less, until it thins out."""
    costs = {}
    for layout, fill in fills.items():
        columns = task.pattern.mean_length / fill
        per_entry = (1 / layout.height + 1 / _BALANCED_HEIGHT) / fill
        for depth in {max(depth, layout.tile_depth) for depth in (16, 32, 64)}:
            row_bytes = depth * task.dtype.itemsize
            padding, barriers, shared_memory = depth / (2 * columns), 4 / row_bytes, row_bytes / 1024
            costs[replace(layout, depth=depth)] = per_entry * (1 + padding + barriers + shared_memory)
    return {layout: cost / min(costs.values()) - 1 for layout, cost in costs.items()}


def _guess(
    task: Task,
    rest: Hardware,
    layout: Windows,
    width: int,
    warp_tile: tuple[int, int],
    stages: int,
    waves: int,
) -> TensorGuess:
    down, across = max(layout.height // warp_tile[0], 1), max(width // warp_tile[1], 1)
    shape = BlockShape(layout, task.dtype.name, WARP * down * across, width, down, stages)
    tiling = covering(task, shape.threads, width)
    shared_bytes = shape.shared_bytes(beside=partials_bytes(task, tiling))
    resident, registers = _occupancy(task.limits, shape, shared_bytes, rest)
    settings = {
        "height": layout.height,
        "depth": layout.depth,
        "width": width,
        "warps_down": down,
        "stages": stages,
        "blocks": blocks_per_tile(task, width, resident * waves),
        # A piece then gathers at least as many bytes as it saves and the last block reads back.
        "least_piece": max(8 * layout.height, 256) // layout.depth,
    }
    return TensorGuess(settings, tiling, Hardware(rest.batch, registers))


def _occupancy(limits: Limits, shape: BlockShape, shared_bytes: int, rest: Hardware) -> tuple[int, int]:
    """The blocks that a multiprocessor holds at once, and the most registers that leave room for them."""
    # Its four quarters have a warp scheduler and registers each.
    warps, quarter = shape.threads // WARP, limits.multiprocessor_registers // (4 * WARP)
    needed = -(-max(_BASE_REGISTERS + shape.totals * 3 // 2, rest.max_registers or 0) // 8) * 8
    by_registers = 4 * (quarter // needed) // warps
    by_memory = limits.multiprocessor_shared_bytes // (shared_bytes + _RESERVED_BYTES)
    resident = max(min(by_memory, by_registers, _MAX_BLOCKS), 1)
    return resident, min(quarter // -(-resident * warps // 4) // 8 * 8, MOST_REGISTERS)
