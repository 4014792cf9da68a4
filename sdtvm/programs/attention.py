"""The Program of attention's forward pass. It holds no values."""

from __future__ import annotations

import numpy as np

from sdtvm.matrix.dtypes import working_dtype
from sdtvm.programs.heads import Footprint, HeadLayout
from sdtvm.programs.packing import MAPPED
from sdtvm.programs.parts import PackedMatrix
from sdtvm.runtime.expression import Expression
from sdtvm.runtime.program import Entry, Launch, Program
from sdtvm.runtime.signature import Parameter, Signature

TRAINING = ("bias", "has_bias", "seed", "dropout", "statistics", "keeps_statistics", MAPPED)
"""What the binary takes after the operands. Only the entry `train` is given them all, and checks none."""

SCALE_DIVISOR = "scale_divisor"
"""The argument whose root divides the scores, unless a call gives a scale."""

_ADVICE = (
    "Q needs one row for each row of A, K and V one for each column, and all the heads that were built for"
)


def attention_program(
    A: PackedMatrix, sizes: tuple[int, int, int], footprint: Footprint, takes_weight: bool, scale_divisor: int
) -> Program:
    """The sizes are heads, width and key width. Its entries are `run`, `run_with_bias` and `train`."""
    (rows, cols), nnz, (heads, width, key_width) = A.packing.shape, A.packing.nnz, sizes
    operands = [
        Parameter("Q", "input", [(rows, heads, key_width)], _ADVICE),
        Parameter("out", "output", [(rows, heads, width)]),
        Parameter("K", "input", [(cols, heads, key_width)], _ADVICE),
        Parameter("V", "input", [(cols, heads, width)], _ADVICE),
        Parameter("scale", "scalar"),
        *[Parameter("weight", "input", [(heads, key_width)], "pass a row for each head")] * takes_weight,
    ]
    bias = Parameter(
        "bias", "input", [(nnz, heads)], "pass a row for each stored entry, in the order of A.data"
    )

    tiles = -(-heads // HeadLayout(A.tiling, footprint).heads)
    state_bytes = heads * sum(footprint.state) * np.dtype(working_dtype(A.dtype)).itemsize
    scratch, carries = A.carries({"carry": state_bytes, "arrivals": 4 * tiles})
    grid = sum(len(part.work) for part in A.packing.parts), tiles
    traffic = (nnz + rows) * heads * sum(footprint.gathered) * A.dtype.itemsize
    variants = {A.variant(A.tuned_width, aligned).name: int(aligned) for aligned in (False, True)}

    def entry(more: list[Parameter], arguments: dict[str, Expression]) -> Entry:
        signature = Signature([*operands, *more])
        passes, named = range(signature.argument_count), carries | arguments
        launches = []
        for name, aligned in variants.items():
            condition: Expression = ("==", "is_aligned", aligned) if len(variants) > 1 else 1
            launches.append(Launch(name, passes, grid, named, 0, traffic, condition))
        return A.entry(signature, launches, [place for place, own in enumerate(operands) if own.shapes])

    buffers, arguments = A.structure()
    arguments[SCALE_DIVISOR] = scale_divisor
    entries = {
        "run": entry([], dict.fromkeys(TRAINING, 0)),
        "run_with_bias": entry([bias], {**dict.fromkeys(TRAINING[2:-1], 0), "has_bias": 1}),
        "train": entry([Parameter(name, "scalar") for name in TRAINING], {}),
    }
    return Program(
        "attention", A.dtype, (rows, cols), buffers | scratch, arguments | A.places(), entries, A.tuned_width
    )
