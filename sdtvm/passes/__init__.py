"""Passes from IRModule to IRModule. None of them knows an operator's arithmetic."""

import tvm  # noqa: F401 (first, so that threads wait for the whole of it, and not for each other)

from sdtvm.formats.walk import Cut, Leg, Scope, Walk, walk_of
from sdtvm.passes.anchor_gathers import anchor_gathers
from sdtvm.passes.await_operands import await_operands
from sdtvm.passes.balance_threads import balance_threads
from sdtvm.passes.batch_dots import batch_dots
from sdtvm.passes.batch_gathers import batch_gathers
from sdtvm.passes.batch_loads import batch_loads
from sdtvm.passes.conjugate_values import conjugate_values
from sdtvm.passes.decompose_format import decompose_format
from sdtvm.passes.decompose_heads import decompose_heads
from sdtvm.passes.decompose_samples import decompose_samples
from sdtvm.passes.finish_rows import finish_rows
from sdtvm.passes.fuse_epilogue import fuse_epilogue
from sdtvm.passes.fuse_parts import fuse_parts
from sdtvm.passes.insert_part import insert_part
from sdtvm.passes.interleave_rows import interleave_rows
from sdtvm.passes.interleave_totals import interleave_totals
from sdtvm.passes.jam_columns import jam_columns
from sdtvm.passes.mark_streams import mark_streams
from sdtvm.passes.merge_lanes import merge_lanes
from sdtvm.passes.poison_if_refused import poison_if_refused
from sdtvm.passes.reduce_lanes import reduce_lanes
from sdtvm.passes.reduce_teams import reduce_teams
from sdtvm.passes.restore_rows import restore_rows
from sdtvm.passes.skip_if_refused import skip_if_refused
from sdtvm.passes.spread_heads import spread_heads
from sdtvm.passes.spread_loop import spread_loop
from sdtvm.passes.spread_slots import spread_slots
from sdtvm.passes.stage_tiles import stage_tiles
from sdtvm.passes.take_x_last import take_x_last
from sdtvm.passes.vectorize_dots import vectorize_dots
from sdtvm.passes.vectorize_simd import vectorize_simd

__all__ = [
    "Cut",
    "Leg",
    "Scope",
    "Walk",
    "anchor_gathers",
    "await_operands",
    "balance_threads",
    "batch_dots",
    "batch_gathers",
    "batch_loads",
    "conjugate_values",
    "decompose_format",
    "decompose_heads",
    "decompose_samples",
    "finish_rows",
    "fuse_epilogue",
    "fuse_parts",
    "insert_part",
    "interleave_rows",
    "interleave_totals",
    "jam_columns",
    "mark_streams",
    "merge_lanes",
    "poison_if_refused",
    "reduce_lanes",
    "reduce_teams",
    "restore_rows",
    "skip_if_refused",
    "spread_heads",
    "spread_loop",
    "spread_slots",
    "stage_tiles",
    "take_x_last",
    "vectorize_dots",
    "vectorize_simd",
    "walk_of",
]
