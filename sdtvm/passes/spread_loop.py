"""The schedule of helper kernels, which are one loop of independent steps."""

from __future__ import annotations

import tvm
from tvm import tirx
from tvm.ir import Var

from sdtvm import ir
from sdtvm.passes import nest

_THREADS = 256


def spread_loop(*, on_gpu: bool) -> tvm.transform.Pass:
    """Run the steps of `main`'s outer loop in parallel: on a GPU, one a thread.

    Before:
        for i in range(count): body(i)

    After, on a GPU:
        for block, thread in thread_binding(ceildiv(count, 256), 256):
            if block * 256 + thread < count: body(block * 256 + thread)
    """

    def transform(func: tirx.PrimFunc) -> tirx.PrimFunc:
        loop = func.body
        if not on_gpu:
            body = tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.PARALLEL, loop.body)
        else:
            block, thread = Var("block", "int32"), Var("thread", "int32")
            step = tirx.Bind(loop.loop_var, block.astype(loop.extent.ty.dtype) * _THREADS + thread)
            body = ir.bound_loop(
                thread, _THREADS, "threadIdx.x", ir.seq(step, ir.when(loop.loop_var < loop.extent, loop.body))
            )
            body = ir.bound_loop(
                block, tirx.ceildiv(loop.extent, _THREADS).astype("int32"), "blockIdx.x", body
            )
        return tirx.PrimFunc(list(func.params), body)

    return nest.main_pass("spread_loop", transform)
