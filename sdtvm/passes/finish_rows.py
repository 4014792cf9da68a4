"""The last step of a mean, a maximum or a minimum, which needs the row's length."""

from __future__ import annotations

import tvm
from tvm import tirx

from sdtvm import ir
from sdtvm.ops import Reduction
from sdtvm.ops.row_wise import rewrite_store, row_block
from sdtvm.passes import nest
from sdtvm.programs.packing import ROW_LENGTHS


def finish_rows(reduction: Reduction) -> tvm.transform.Pass:
    """Finish the total in the store of the operator `main`.

    Before:
        Y[row, column] = alpha * total

    After, for the mean:
        Y[row, column] = alpha * (total / max(row_lengths[row], 1))

    The lengths are an array of their own, since a format may pad a row or cut it into pieces.
    """
    return nest.main_pass("finish_rows", lambda func: _finish(func, reduction))


def _finish(func: tirx.PrimFunc, reduction: Reduction) -> tirx.PrimFunc:
    block, lengths = row_block(func), ir.buffer(ROW_LENGTHS, (func.params[4].shape[0],), "int32")
    (total,), length = block.alloc_buffers, lengths[block.iter_vars[0].var]

    finished = {total: reduction.finish(total[0], length)}
    return rewrite_store(func, lambda store: ir.replace_loads(store, finished), [lengths])
