"""The Program of `out = epilogue(alpha * A @ X + beta * out)`, under any row-wise operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdtvm.matrix.dtypes import working_dtype
from sdtvm.programs.parts import SCALARS, PackedMatrix
from sdtvm.runtime.expression import Expression
from sdtvm.runtime.program import Program, Scratch
from sdtvm.runtime.signature import Parameter, Signature


def row_wise_program(
    A: PackedMatrix, name: str, ranks: Sequence[int], operands: Sequence[str] = (), is_linear: bool = False
) -> Program:
    """X may have any of the `ranks`. The `operands` are the epilogue's."""
    (rows, cols), tiling = A.packing.shape, A.tiling
    X = Parameter(
        "X", "input", [(cols, "k")[:rank] for rank in ranks], "X needs one row for each column of A"
    )
    out = Parameter("out", "output", [(rows, "k")[:rank] for rank in ranks])
    signature = Signature([X, out, *SCALARS, *(Parameter(own, "broadcast") for own in operands)], ["k"])

    def tiles(vector: Expression) -> Expression:
        return "ceil_div", "k", ("*", tiling.column_lanes * tiling.repeats, vector)

    # The pieces of a cut row meet in `carry`, and are counted in `arrivals`. Tensor cores save whole tiles.
    tile_bytes = tiling.tile_width * np.dtype(working_dtype(A.dtype)).itemsize
    row_bytes = {"carry": ("*", tiles(tiling.vector), tile_bytes), "arrivals": ("*", tiles(A.vector), 4)}
    scratch, arguments = {}, dict[str, Expression]()
    for part in A.packing.parts:
        for use, nbytes in row_bytes.items():
            buffer = f"{part.name}_{use}"
            arguments[buffer] = buffer if part.carry_rows else 0
            if part.carry_rows:
                scratch[buffer] = Scratch(("*", part.carry_rows, nbytes))

    launches = A.launches(signature, tiles, arguments, takes_any_width=2 in ranks)
    run = A.entry(signature, launches, in_vectors=[0, 1])
    return replace(A.program(name, run, scratch, {}), is_linear=is_linear)
