"""C's values from a map of the products (see `sdtvm.formats.spgemm.product_map`), a tile for each block.

It looks nothing up, clears nothing and needs no atomics, and every thread has the same work.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.codegen.spgemm import bits
from sdtvm.codegen.spgemm.job import after_counter
from sdtvm.formats.spgemm.product_tiles import IS_PIECE, PLACE_BITS, PLACES_A_WORD, STEPS, shared_place
from sdtvm.ir import intrinsics
from sdtvm.ir.complex_numbers import wide_type
from sdtvm.ir.device_functions import last_to_arrive, pin
from sdtvm.ir.emit import Array, Variable, as_long_as, let, loop, on_grid, otherwise, record, when
from sdtvm.ir.scans import scan_warp
from sdtvm.plan import LOAD_BYTES, WARP, WARP_LOG2

REPLAY_REGISTERS = {"float32": 40, "float64": 56, "complex64": 56, "complex128": 96}
"""Enough for a thread to have all its loads in flight."""

_WARP_PRODUCTS = WARP * STEPS


@dataclass(frozen=True)
class ReplayKernel:
    """Everything that the code depends on."""

    dtype: str
    threads: int

    def prim_func(self) -> tirx.PrimFunc:
        """Its parameters start with C's three arrays."""
        block = _Block(self.dtype, self.threads)
        return tirx.PrimFunc(block.parameters, record(block.write))


class _Block:
    def __init__(self, dtype: str, threads: int) -> None:
        self.dtype, self.threads, self.zero = ir.element_type(dtype), threads, ir.const(0, dtype)
        self.c_values, self.a_values, self.b_values = (Array.argument(f"{m}_values", dtype) for m in "cab")
        self.c_indptr, c_indices = Array.argument("c_indptr"), Array.argument("c_indices")
        self.codes, self.spans, self.warps, self.pieces, self.workspace = tables = [
            Array.argument(f"map_{name}") for name in ("codes", "spans", "warps", "pieces", "workspace")
        ]
        self.tiles = Var("tiles", "int32")
        arrays = self.c_indptr, c_indices, self.c_values, self.a_values, self.b_values, *tables
        self.parameters = [*(array.buffer for array in arrays), self.tiles]

    def write(self) -> None:
        with on_grid(self.tiles, self.threads) as (self.tile, self.thread):
            self.lane, self.warp = (
                let("lane", self.thread & (WARP - 1)),
                let("warp", self.thread >> WARP_LOG2),
            )
            own_warp = let("own_warp", self.tile * (self.threads // WARP) + self.warp)
            span, row, offset, count = self.warps.load_vector("header", own_warp, 4)
            *places, packed = self.codes.load_vector("code", own_warp * WARP + self.lane, 4)
            starts, ends, first, reach = ((packed >> (8 * byte)) & 0xFF for byte in range(4))

            # It holds the products, and then the sums of their runs.
            staged = Array.allocate("staged", _spread(self.threads * STEPS), self.dtype, "shared")
            c_start = let("c_start", self.c_indptr[row] + offset)
            for step, (a, b) in enumerate(self._factors(starts, span)):
                word, field = divmod(step, PLACES_A_WORD)
                staged[(places[word] >> (field * PLACE_BITS)) & ((1 << PLACE_BITS) - 1)] = a * b
            # Through shared memory, or the compiler puts off the load until the store must wait for it.
            c_starts = Array.allocate("c_starts", self.threads // WARP, scope="shared")
            with when(self.lane == 0):
                c_starts[self.warp] = c_start
            intrinsics.sync_block()
            self._add_runs(ends, self.warp * _WARP_PRODUCTS + first, reach, staged)
            outputs = staged.from_(self.warp * _spread(_WARP_PRODUCTS))
            out = self.c_values.from_(c_starts[self.warp])
            with when(count < IS_PIECE):
                self._store(outputs, count, out)
            with otherwise():
                self._join_pieces(outputs, count - IS_PIECE, out)

    def _factors(self, starts: Expr, span: Expr) -> list[tuple[Expr, Expr]]:
        """The two values of each of the thread's products. Padding reads on through B, and ends no run."""
        spans, up_to_lane = [], let("up_to_lane", (bits.bit_of(self.lane) << bits.one_bit()) - bits.one_bit())
        for step in range(STEPS):
            starters = intrinsics.ballot(starts & (1 << step))
            spans.append(self.spans.load_vector("span", span + bits.count_bits(starters & up_to_lane), 2))
            span = let("span", span + bits.count_bits(starters))
        first_b = self.b_values[self.warp * _WARP_PRODUCTS + self.lane]
        own_b = Array.at(pin(first_b), "own_b", self.dtype, "global")
        return [
            (
                let("a", self.a_values[entry]),
                let("b", own_b.from_(shift).view("shifted", self.dtype)[step * WARP]),
            )
            for step, (entry, shift) in enumerate(spans)
        ]

    def _add_runs(self, ends: Expr, first_output: Expr, reach: Expr, staged: Array) -> None:
        """Each thread adds up its adjacent positions, and writes the sums of the runs that end there."""
        lanes = LOAD_BYTES // staged.itemsize
        vectors = (shared_place(self.thread * STEPS + step) // lanes for step in range(0, STEPS, lanes))
        terms = [term for vector in vectors for term in staged.load_vector("terms", vector, lanes)]
        ends_run = [ir.as_expr((ends & (1 << step)) != 0) for step in range(STEPS)]
        total, output = Variable("total", self.zero), Variable("output", first_output)
        for term, is_end in zip(terms, ends_run, strict=True):
            total.value = tirx.Select(is_end, self.zero, total.value + term)
        total.value = self._carry(total, let("finishes", ends != 0), reach)
        for term, is_end in zip(terms, ends_run, strict=True):
            total.value += term
            with when(is_end):
                staged[_spread(output.value)] = total.value
                output.value += 1
                total.value = self.zero
        intrinsics.sync_warp()

    def _carry(self, left: Variable, finishes: Expr, reach: Expr) -> Expr:
        """What earlier threads have `left` of this one's first run: a segmented scan, with a barrier."""
        within = let("within", tirx.Select(finishes, 0, tirx.min(reach, self.lane)))
        distance, goes_on = Variable("distance", 1), Variable("goes_on", intrinsics.any_in_warp(within > 0))
        with as_long_as(goes_on.value):  # most runs are short
            below = intrinsics.from_below(left.value, distance.value)
            left.value = tirx.Select(within >= distance.value, left.value + below, left.value)
            distance.value *= 2
            goes_on.value = intrinsics.any_in_warp(within >= distance.value)
        carried = Variable(
            "carried", tirx.Select(self.lane > 0, intrinsics.from_below(left.value, 1), self.zero)
        )

        warp_sums = Array.allocate("warp_sums", self.threads // WARP, self.dtype, "shared")
        with when(self.lane == WARP - 1):
            warp_sums[self.warp] = left.value
        intrinsics.sync_block()
        for back in range(self.threads // WARP - 1):
            with when(reach > self.lane + back * WARP):
                carried.value += warp_sums[self.warp - 1 - back]
        return carried.value

    def _store(self, outputs: Array, count: Expr, values: Array) -> None:
        own, left = (
            Array.at(pin(values[self.lane]), "own", self.dtype, "global"),
            let("left", count - self.lane),
        )
        for first in range(0, _WARP_PRODUCTS, WARP):
            with when(left > first):
                own[first] = outputs[_spread(first) + self.lane]

    def _join_pieces(self, outputs: Array, count: Expr, value: Array) -> None:
        """For a run longer than a tile: the last of its tiles to arrive adds up their sums, in order."""
        piece, pieces, place = (let("piece", self.pieces[self.tile * 3 + field]) for field in range(3))
        arrivals = self.workspace.from_(place)
        sums = after_counter(arrivals, "sums", wide_type(self.dtype))
        with when(self.lane < count):
            sums[piece] = outputs[0].astype(sums.dtype)
        with when(tirx.all(let("is_last", last_to_arrive(arrivals[0], pieces)), self.warp == 0)):
            total = Variable("total", 0, sums.dtype)
            for other in loop("other", self.lane, pieces, WARP):
                total.value += sums[other]
            _, whole = scan_warp(total.value, self.thread, WARP)
            with when(self.lane == 0):
                value[0] = whole.astype(self.dtype)


def _spread(place: Any) -> Any:
    """A gap after every 32, since threads write their outputs at a stride of up to 8."""
    return place + (place >> WARP_LOG2)
