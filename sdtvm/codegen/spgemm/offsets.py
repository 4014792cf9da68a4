"""From the rows' counts to C's row pointers, in place, and their total in 64 bits.

A total past 2**31 leaves the pointers wrapped round. The caller refuses such a product.
"""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm.ir.emit import Array, Variable, let, loop, on_grid, record, when
from sdtvm.ir.scans import scan_warp, scan_warps
from sdtvm.plan import WARP
from sdtvm.programs.spgemm_packing import TILE_ROWS

_THREADS = 1024
_ROWS_A_THREAD = TILE_ROWS // _THREADS


class _Arguments:
    def __init__(self) -> None:
        self.indptr = Array.argument("c_indptr")
        self.tile_sums, self.total = Array.argument("tile_sums", "int64"), Array.argument("total", "int64")
        self.rows, self.tiles = Var("rows", "int32"), Var("tiles", "int32")

    def function(self, write: Callable[[], None]) -> tirx.PrimFunc:
        arrays = self.indptr, self.tile_sums, self.total
        return tirx.PrimFunc([*(array.buffer for array in arrays), self.rows, self.tiles], record(write))

    def on_tiles(self, write: Callable[[Expr, Expr, Array], None]) -> tirx.PrimFunc:
        """A block for each tile of rows. `write` gets the tile, the thread and room for the warps' sums."""

        def launch() -> None:
            with on_grid(self.tiles, _THREADS) as (tile, thread):
                write(tile, thread, Array.allocate("warp_sums", WARP, "int64", "shared"))

        return self.function(launch)

    def own_counts(self, tile: Expr, thread: Expr) -> tuple[Array, list[Expr], list[Expr]]:
        """The thread's run of the array, which places in it are rows, and their counts."""
        first = let("first", tile * TILE_ROWS + thread * _ROWS_A_THREAD)
        own, are_rows = (
            self.indptr.from_(first + 1),
            [step < self.rows - first for step in range(_ROWS_A_THREAD)],
        )
        loads = (tirx.if_then_else(is_row, own[step], 0) for step, is_row in enumerate(are_rows))
        return own, are_rows, [let("count", load.astype("int64")) for load in loads]


def sum_tiles() -> tirx.PrimFunc:
    """On a GPU, the first of two launches. With one tile it is left out."""
    arguments = _Arguments()

    def write(tile: Expr, thread: Expr, warp_sums: Array) -> None:
        _, total = _scan_block(sum(arguments.own_counts(tile, thread)[2]), thread, warp_sums)
        with when(thread == 0):
            arguments.tile_sums[tile] = total

    return arguments.on_tiles(write)


def scan_tiles() -> tirx.PrimFunc:
    arguments = _Arguments()

    def write(tile: Expr, thread: Expr, warp_sums: Array) -> None:
        own, are_rows, counts = arguments.own_counts(tile, thread)
        earlier = Variable("earlier", 0, "int64")
        for other in loop("other", thread, tile, _THREADS):
            earlier.value += arguments.tile_sums[other]
        _, tile_start = _scan_block(earlier.value, thread, warp_sums)
        before, tile_sum = _scan_block(sum(counts), thread, warp_sums)
        running = Variable("running", tile_start + before)
        for step, (is_row, count) in enumerate(zip(are_rows, counts, strict=True)):
            running.value += count
            with when(is_row):
                own[step] = running.value.astype("int32")
        with when(tirx.all(thread == 0, tile == arguments.tiles - 1)):
            arguments.indptr[0], arguments.total[0] = 0, tile_start + tile_sum

    return arguments.on_tiles(write)


def scan_serially() -> tirx.PrimFunc:
    """On a CPU."""
    arguments = _Arguments()

    def write() -> None:
        running = Variable("running", 0, "int64")
        for row in loop("row", 0, arguments.rows):
            running.value += arguments.indptr[row + 1].astype("int64")
            arguments.indptr[row + 1] = running.value.astype("int32")
        arguments.indptr[0], arguments.total[0] = 0, running.value

    return arguments.function(write)


def _scan_block(number: Expr, thread: Expr, warp_sums: Array) -> tuple[Expr, Expr]:
    in_warp, warp_sum = scan_warp(number, thread, WARP)
    earlier_warps, total = scan_warps(warp_sum, thread, _THREADS // WARP, warp_sums)
    return earlier_warps + in_warp, total
