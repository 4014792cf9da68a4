"""Transposing a dense array: `target[place * target_pitch + line] = source[line * source_pitch + place]`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, let, loop, nested, on_grid, otherwise, record, when
from sdtvm.programs.transposing import TILE_BITS

_THREADS, _TILE = 256, 1 << TILE_BITS
_SHORT = 8  # a CPU's inner loop of fewer steps would spend its time starting


class _Span(NamedTuple):
    """A tile along one axis. It has room for 2**bits."""

    first: Expr
    count: Expr
    bits: Expr


def transposition(itemsize: int, on_gpu: bool) -> tirx.PrimFunc:
    word, parts = f"uint{8 * min(itemsize, 8)}", -(-itemsize // 8)
    source, target = Array.argument("source", word), Array.argument("target", word)
    sizes = [Var(name, "int64") for name in ("lines", "length", "source_pitch", "target_pitch")]
    (lines, length, source_pitch, target_pitch), blocks = sizes, Var("blocks", "int32")

    def copy(to: Array, to_element: Expr, given: Array, element: Expr) -> None:
        for part in range(parts):
            to[to_element * parts + part] = given[element * parts + part]

    def in_source(down: _Span, across: _Span, line: Expr, place: Expr) -> Expr:
        return (down.first + line) * source_pitch + across.first + place

    def in_target(down: _Span, across: _Span, line: Expr, place: Expr) -> Expr:
        return (across.first + place) * target_pitch + down.first + line

    def through_shared_memory() -> None:
        """A block reads along the source's lines, and writes along the target's."""

        def in_tile(across: _Span, line: Expr, place: Expr) -> Expr:
            number = (line << across.bits) + place
            return number + (number >> 5)  # the gaps keep a warp on distinct banks in both directions

        with on_grid(blocks, _THREADS) as (block, thread):
            tile = Array.allocate("tile", (_TILE + _TILE // 32) * parts, word, "shared")
            for down, across in _tiles(lines, length, block, blocks):
                for line, place in _shared_out(down, across, thread):
                    copy(tile, in_tile(across, line, place), source, in_source(down, across, line, place))
                for place, line in _shared_out(across, down, thread):
                    copy(target, in_target(down, across, line, place), tile, in_tile(across, line, place))

    def through_the_cache() -> None:
        block = Var("block", "int32")
        with nested(lambda body: tirx.For(block, ir.const(0), blocks, tirx.ForKind.PARALLEL, body)):
            for tile in _tiles(lines, length, block, blocks):
                for cell in _in_turn(*tile):
                    copy(target, in_target(*tile, *cell), source, in_source(*tile, *cell))

    body = record(through_shared_memory if on_gpu else through_the_cache)
    return tirx.PrimFunc([source.buffer, target.buffer, *sizes, blocks], body)


def _tiles(lines: Expr, length: Expr, block: Expr, blocks: Expr) -> Iterator[tuple[_Span, _Span]]:
    """The block's own. They are square unless the array is thin, and then as long as it leaves room for."""
    is_flat, short = let("is_flat", lines < length), let("short", tirx.min(lines, length))
    bits = let("bits", sum((short > 1 << power).astype("int32") for power in range(TILE_BITS // 2)))
    line_bits = let("line_bits", tirx.Select(is_flat, bits, TILE_BITS - bits))
    thick = let("thick", ((short - 1) >> bits) + 1)
    tiles = thick * (((tirx.max(lines, length) - 1) >> (TILE_BITS - bits)) + 1)
    for number in loop("number", block.astype("int64"), tiles, blocks.astype("int64")):
        # The row-major side is gone through in order.
        slow, fast = let("slow", tirx.truncdiv(number, thick)), let("fast", tirx.truncmod(number, thick))
        yield (
            _span(tirx.Select(is_flat, fast, slow), line_bits, lines),
            _span(tirx.Select(is_flat, slow, fast), TILE_BITS - line_bits, length),
        )


def _span(number: Expr, bits: Expr, extent: Expr) -> _Span:
    first = let("first", number << bits)
    return _Span(first, let("count", tirx.min(extent - first, 1 << bits).astype("int32")), bits)


def _shared_out(outer: _Span, inner: _Span, thread: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The thread's cells of a tile. Its block then meets at a barrier."""
    for first in range(0, _TILE, _THREADS):
        slow, fast = (thread + first) >> inner.bits, (thread + first) & ((1 << inner.bits) - 1)
        with when(tirx.all(slow < outer.count, fast < inner.count)):
            yield slow, fast
    intrinsics.sync_block()


def _in_turn(down: _Span, across: _Span) -> Iterator[tuple[Expr, Expr]]:
    """All cells of a tile, in the target's order if its lines are long enough."""
    lines, places = down.count.astype("int64"), across.count.astype("int64")
    with when(lines >= _SHORT):
        for place in loop("place", ir.const(0, "int64"), places):
            for line in loop("line", ir.const(0, "int64"), lines):
                yield line, place
    with otherwise():
        for line in loop("line", ir.const(0, "int64"), lines):
            for place in loop("place", ir.const(0, "int64"), places):
                yield line, place
