"""The Program of `out = epilogue(alpha * A @ X + beta * out)`, under any row-wise operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdtvm.matrix.dtypes import working_dtype
from sdtvm.plan import WARP, widest_vector
from sdtvm.programs.packing import COLUMN_COUNT, DENSE_OPERAND
from sdtvm.programs.parts import PackedMatrix, scalar_parameters
from sdtvm.runtime.expression import Expression
from sdtvm.runtime.program import ELEMENT_TRAFFIC, Launch, Program, Scratch
from sdtvm.runtime.signature import Parameter, Signature

GATHER_ROWS = "gather_rows"
"""The binary that copies the rows of X into the order of the matrix's columns."""
IMAGINARY_SIGN = "imag_sign"
"""A complex product's last scalar: 1 for the matrix, and -1 for its conjugate."""
_ORDERED_X = "ordered_x"


def row_wise_program(
    A: PackedMatrix,
    name: str,
    ranks: Sequence[int],
    operands: Sequence[str] = (),
    is_linear: bool = False,
    takes_x_last: bool = False,
) -> Program:
    """X may have any of the `ranks`. The `operands` are the epilogue's.

    Columns in another order need binaries that `takes_x_last`, after the call's other arguments.
    """
    (rows, cols), tiling = A.packing.shape, A.tiling
    X = Parameter(
        "X", "input", [(cols, "k")[:rank] for rank in ranks], "X needs one row for each column of A"
    )
    out = Parameter("out", "output", [(rows, "k")[:rank] for rank in ranks])
    scalars = scalar_parameters(A.dtype) + [Parameter(IMAGINARY_SIGN, "scalar")] * (A.dtype.kind == "c")
    signature = Signature([X, out, *scalars, *(Parameter(own, "broadcast") for own in operands)], ["k"])

    def tiles(vector: Expression) -> Expression:
        return "ceil_div", "k", ("*", tiling.column_lanes * tiling.repeats, vector)

    # Tensor cores save whole tiles.
    tile_bytes = tiling.tile_width * np.dtype(working_dtype(A.dtype)).itemsize
    row_bytes = {"carry": ("*", tiles(tiling.vector), tile_bytes), "arrivals": ("*", tiles(A.vector), 4)}
    scratch, arguments = A.carries(row_bytes)
    arguments[COLUMN_COUNT] = cols

    copies, passes = [], list(range(signature.argument_count))
    if A.packing.column_order is not None:
        scratch[_ORDERED_X] = Scratch(("*", "k", cols * A.dtype.itemsize))
        copies, passes, arguments[DENSE_OPERAND] = [_copy_in_order(A)], passes[1:], _ORDERED_X
    elif takes_x_last:
        passes = [*passes[1:], 0]
    products = A.launches(signature, tiles, arguments, takes_any_width=2 in ranks)
    launches = [*copies, *(replace(launch, passes=passes) for launch in products)]
    run = A.entry(signature, launches, in_vectors=[0, 1])
    return replace(A.program(name, run, scratch, {}), is_linear=is_linear)


def _copy_in_order(A: PackedMatrix) -> Launch:
    """A CPU's thread copies a row of X, or up to a warp does, in whole loads if the product's are."""
    most, cols, load = WARP if A.is_gpu else 1, A.packing.shape[1], widest_vector(A.dtype.itemsize)
    in_loads = ("==", A.vector, load) if A.is_gpu else 0
    runs = "ceil_div", "k", ("+", 1, ("*", in_loads, load - 1))
    lanes = "+", ("*", (">=", runs, most), most), ("*", (">=", most - 1, runs), runs)
    count, traffic = ("*", cols, lanes), ("*", cols, ("+", ELEMENT_TRAFFIC, ("*", "k", 2 * A.dtype.itemsize)))
    arguments: dict[str, Expression] = {"copy": _ORDERED_X, "in_loads": in_loads, "runs": runs}
    arguments |= {"lanes": lanes, "count": count}
    return Launch(GATHER_ROWS, [0], (("ceil_div", count, "block_threads"), 1), arguments, traffic=traffic)
