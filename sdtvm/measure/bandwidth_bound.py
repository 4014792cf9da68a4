"""The bound that a kernel is held against: the time it takes only to stream its bytes."""

from __future__ import annotations

import math
from functools import cache, reduce
from operator import xor

from tvm import tirx
from tvm.ir import Var

from sdtvm import ir
from sdtvm.codegen.backend import compile_elementwise
from sdtvm.machine.target import Target
from sdtvm.measure.timer import seconds_per_call
from sdtvm.runtime.device import Device
from sdtvm.task import SddmmTask, SpgemmTask, Task

_READS = 8  # words for each one written: enough loads in flight to fill a GPU's bus


def least_bytes(task: Task, product_entries: int = 0) -> int:
    """The inputs and the output once each, with sparse ones as CSR. SpGEMM needs its product's entries."""
    itemsize = task.dtype.itemsize
    if isinstance(task, SpgemmTask):
        entries = task.B.nnz + product_entries
        return task.csr_bytes + entries * (4 + itemsize) + 4 * (task.B.rows + task.pattern.rows)
    samples = task.pattern.nnz if isinstance(task, SddmmTask) else 0
    rows, cols = task.pattern.shape
    return task.csr_bytes + (cols * task.k + samples) * itemsize + rows * task.k * task.result_dtype.itemsize


def streaming_seconds(device: Device, target: Target, nbytes: int) -> float:
    """Timed as a candidate is, so it includes the launch, and gains from any cache that holds the bytes."""
    words, count = ir.buffer("words", (1,), "int64"), Var("count", "int64")
    step = Var("step", "int64")
    folded = reduce(xor, (words[step + count * stream] for stream in range(1, _READS + 1)))
    body = tirx.For(
        step, ir.const(0, "int64"), count, tirx.ForKind.SERIAL, tirx.BufferStore(words, folded, [step])
    )
    binary = compile_elementwise(
        tirx.PrimFunc([words, count], body).with_attr("global_symbol", "stream"), target
    )

    steps = math.ceil(nbytes / 8 / (_READS + 1))
    memory = device.allocate(steps * 8 * (_READS + 1))
    device.fill(memory, 1)
    launches = cache(lambda stream: device.bind_elementwise(binary, {}, steps, stream))
    return min(seconds_per_call(device, lambda stream: launches(stream)(memory.address)) for _ in range(3))
