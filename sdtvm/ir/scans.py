"""Running sums across the threads of a warp, and across the warps of a block."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.plan import WARP, WARP_LOG2

if TYPE_CHECKING:
    from tvm.ir import Expr


def scan_warp(number: Expr, thread: Expr, width: Int) -> tuple[Expr, Expr]:
    """Within each run of `width` threads: the sum of the number over those before this one, and over all."""
    number, lane = let("number", number), let("lane", thread & (width - 1))
    running = number
    for distance in (1 << step for step in range(WARP_LOG2)):
        below = intrinsics.from_below(running, distance)
        running = let("running", tirx.Select(lane >= distance, running + below, running))
    return running - number, intrinsics.from_lane(running, width - 1, width)


def scan_warps(warp_sum: Expr, thread: Expr, warps: Int, warp_sums: Array) -> tuple[Expr, Expr]:
    """The same for a number of each warp, within each run of `warps`. The whole block must take part."""
    warp = let("warp", thread >> WARP_LOG2)
    with when((thread & (WARP - 1)) == 0):
        warp_sums[warp] = warp_sum
    intrinsics.sync_block()
    fellow = (warp & ~ir.as_expr(warps - 1)) + (thread & (warps - 1))
    before, total = scan_warp(warp_sums[fellow], thread, warps)
    intrinsics.sync_block()
    return intrinsics.from_lane(before, warp, warps), total
