"""A block's rows and lanes as threads, where no lane needs another's total."""

from __future__ import annotations

from collections.abc import Sequence

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Var

from sdtvm import ir
from sdtvm.passes import nest
from sdtvm.plan import floor_log2


def spread_slots(column_lanes: int) -> tvm.transform.Pass:
    """Put each of SDDMM's parts on the four axes that `fuse_parts` takes, with one tile for any width.

    Before:
        for block in parallel(blocks):
            for member in range(slots >> shift):
                for lane in range(1 << shift):
                    entries

    After:
        for block, _, slot, column_lane in thread_binding(blocks, 1, slots, column_lanes):
            member, lane = slot >> shift, slot & ((1 << shift) - 1)
            entries
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        slot, tile, column_lane = (Var(name, "int32") for name in ("slot", "tile", "column_lane"))

        def spread(rows: tirx.For) -> tirx.Stmt:
            *before, lanes = ir.statements_of(rows.body)
            return on_slot(slot, rows, before, lanes)

        blocks = nest.rewrite_role(func, nest.Role.ROWS, spread)
        extents = blocks.extent, 1, int(func.attrs[nest.SLOTS]), column_lanes
        return nest.on_grid((blocks.loop_var, tile, slot, column_lane), extents, blocks.body)

    return nest.part_pass("spread_slots", transform)


def on_slot(slot: Var, rows: tirx.For, before: Sequence[tirx.Stmt], lanes: tirx.For) -> tirx.Stmt:
    """One turn of the loops over rows and lanes. `before` are the row's statements ahead of its lanes."""
    lane, count = lanes.loop_var, lanes.extent
    fixed = ir.constant_of(count)
    shift = count.b if fixed is None else floor_log2(fixed)
    # An address that needs only the slot must not wait for the shift.
    joined = (rows.loop_var << shift) + lane
    entries = ir.rewrite(
        lanes.body, tirx.Add, lambda old: slot if tvm_ffi.structural_equal(old, joined) else old
    )
    return ir.seq(
        tirx.Bind(rows.loop_var, slot >> shift), tirx.Bind(lane, slot & (count - 1)), *before, entries
    )
