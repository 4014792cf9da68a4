"""The binaries that need no build: a check and a product for CSR in place, and operators on edges."""

from __future__ import annotations

from functools import partial

import numpy as np

from sdtvm import ir
from sdtvm.analysis.intake import is_misplaced
from sdtvm.compiler.binaries import keyed_binary, plan_key
from sdtvm.formats.balanced_csr import find_share
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.machine.target import Target
from sdtvm.parallel import Step, kernel
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary, Variant
from sdtvm.strategy.loader import find
from sdtvm.task import Computation

_INDEX = np.dtype(np.int32)
_AT_ONCE = 4  # indices that a GPU's lane loads before it waits for any


def check_binary(pointer_bytes: int, index_bytes: int, target: Target) -> Binary:
    """It takes the parameters of `_check`, and a step for each share."""
    given = (np.dtype(f"i{size}") for size in (pointer_bytes, index_bytes))
    return _check.binary(target, [*given, *[_INDEX] * 6, *["int32"] * 8], {})


def product_binary(computation: Computation, plan: Plan, target: Target, variant: Variant) -> Binary:
    """As the plan's own. A GPU's is skipped if the check before it has failed."""
    key = [computation.key, *plan_key(find(plan.strategy), plan)]
    make = partial(_compile_product, computation, plan, target, variant)
    return keyed_binary(f"in_place_{variant.name}", key, target, make)


def _compile_product(computation: Computation, plan: Plan, target: Target, variant: Variant) -> Binary:
    from sdtvm.codegen.backend import compile_module
    from sdtvm.compiler.lowering import lower
    from sdtvm.passes import skip_if_refused

    mod = lower(computation.prim_func(), find(plan.strategy), plan, target, variant)
    mod = skip_if_refused()(mod) if target.is_gpu else mod
    return compile_module(mod, "sdtvm_matmul", target, plan.hardware.max_registers)


def head_wise_binary(computation: Computation, plan: Plan, target: Target) -> Binary:
    """For a list of edges. Its results are NaN if those had a fault."""

    def make() -> Binary:
        from sdtvm.compiler.lowering import compile_plan
        from sdtvm.passes import poison_if_refused

        func = poison_if_refused()(tvm.IRModule({"main": computation.prim_func()}))["main"]
        return compile_plan(func, find(plan.strategy), plan, target, Variant(None, plan.schedule.vector))

    return keyed_binary("on_edges", [computation.key, *plan_key(find(plan.strategy), plan)], target, make)


@kernel(in_warps=True)
def _check(
    step: Step,
    indptr: Array,
    indices: Array,
    starts: Array,
    columns: Array,
    shares: Array,
    arrivals: Array,
    verdict: Array,
    host_verdict: Array,
    ticket: Int,
    rows: Int,
    cols: Int,
    nnz: Int,
    stretch: Int,
    per_lane: Int,
    slots: Int,
    tiles: Int,
) -> None:
    """Step b packs block b, and checks the b-th `slots` of the pointers and `stretch` of the indices.

    It narrows 64-bit ones into `starts` and `columns`. A fault makes both verdicts the ticket.
    """
    find_share(step, indptr, rows, per_lane, slots, shares)
    for tile in loop("tile", step.lane, tiles, step.lanes):
        arrivals[step.index.astype("int64") * tiles + tile] = 0

    is_amiss = Variable("is_amiss", 0)
    first, count = _own_stretch(step, slots, rows + 1)
    for turn in loop("turn", step.lane, count, step.lanes):
        row = let("row", first + turn)
        start, end = let("start", indptr[row]), indptr[tirx.min(row + 1, rows)]
        is_amiss.value |= is_misplaced(row, start, end, rows, nnz).astype("int32")
        if indptr.dtype != starts.dtype:
            starts[row] = start.astype("int32")

    first, count = _own_stretch(step, stretch, nnz)
    at_once, unsigned = _AT_ONCE if step.on_gpu else 1, f"u{indices.dtype}"
    for turn in loop("turn", step.lane, count, step.lanes * at_once):
        places = [first + tirx.min(turn + later * step.lanes, count - 1) for later in range(1, at_once)]
        places = [let("place", place) for place in (first + turn, *places)]
        for place, index in zip(places, [let("index", indices[place]) for place in places], strict=True):
            is_amiss.value |= (index.astype(unsigned) >= ir.as_expr(cols).astype(unsigned)).astype("int32")
            if indices.dtype != columns.dtype:
                columns[place] = index.astype("int32")

    with when(tirx.NE(is_amiss.value, 0)):
        verdict[0], host_verdict[0] = ticket, ticket


def _own_stretch(step: Step, stretch: Int, length: Int) -> tuple[Int, Int]:
    first = let("first", tirx.min(step.index.astype("int64") * stretch, length).astype("int32"))
    return first, let("count", tirx.min(stretch, length - first))
