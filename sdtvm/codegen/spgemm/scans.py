"""Running sums across the threads of a warp, and across the warps of a block."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr

from sdtvm import ir
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, do, let, when
from sdtvm.passes.intrinsics import barrier
from sdtvm.plan import WARP, WARP_LOG2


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
    do(barrier())
    fellow = (warp & ~ir.as_expr(warps - 1)) + (thread & (warps - 1))
    before, total = scan_warp(warp_sums[fellow], thread, warps)
    do(barrier())
    return intrinsics.from_lane(before, warp, warps), total
