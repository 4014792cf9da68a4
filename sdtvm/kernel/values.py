"""Moving a kernel's values between the caller's order and their packed positions, when it is built."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sdtvm.analysis.canonical import canonical_values
from sdtvm.analysis.clustering.ordering import Ordering
from sdtvm.kernel.uniform import note_if_uniform
from sdtvm.parallel import Vector, beside, gather, scatter, sequence
from sdtvm.plan import Plan
from sdtvm.programs.packing import COLUMN_ORDER, ROW_ORDER
from sdtvm.programs.parts import entry_count
from sdtvm.runtime.executor import Executor
from sdtvm.runtime.program import Constant, Deferred, Program
from sdtvm.runtime.vector import DeviceVector
from sdtvm.strategy.reordering import permuted
from sdtvm.task import AttentionTask, SddmmTask, SpgemmTask, Task


def with_deferred_map(program: Program, task: Task, strategy: Any, plan: Plan) -> Program:
    """Only new values need the value map, so it is packed again for them, if that is quick and repeatable."""
    arrays = {name: own.array for name, own in program.buffers.items() if isinstance(own, Constant)}
    if "value_map" not in arrays or arrays["value_map"] is task.pattern.vectors.order:
        return program
    if isinstance(task, SddmmTask | AttentionTask) or not strategy.packs_on_device:
        return program
    bare, ordering = task.pattern.bare(), Ordering(arrays.get(ROW_ORDER), arrays.get(COLUMN_ORDER))

    def pack_again() -> Any:
        pattern = permuted(bare.bare(), ordering) if ordering.rows is not None else bare.bare()
        return strategy.pack(pattern, plan).value_map

    return replace(program, buffers={**program.buffers, "value_map": Deferred(pack_again)})


def write_values(executor: Executor, task: Task, program: Program, values: Any) -> None:
    """Those that `make_task` gave, by the maps of the program as it was packed."""
    if isinstance(task, SpgemmTask):
        a, b = values
        _write(executor, "a_values", canonical_values(task.product.A, a))
        _write(executor, "b_values", canonical_values(task.product.B, a if b is None else b))
        executor.device.wait(executor.device.setup_stream)
        return
    held = program.buffers.get("value_map")
    places = held.array if isinstance(held, Constant) else None
    if not isinstance(values, DeviceVector):
        packed = values if places is None else gather(values, np.ascontiguousarray(places, np.int32))
        note_if_uniform(values, packed, program)
        executor.write("values", packed)
        return
    if places is not None and not isinstance(places, DeviceVector):
        places = (
            executor.vector("value_map", np.int32)
            if "value_map" in executor.memory
            else beside(values, places)
        )
    note_if_uniform(values, gather(values, places, out=executor.vector("values", values.dtype)), program)
    executor.device.wait(executor.device.setup_stream)


def _write(executor: Executor, buffer: str, values: Any) -> None:
    if isinstance(values, DeviceVector):
        gather(values, None, out=executor.vector(buffer, values.dtype))
    else:
        executor.write(buffer, values)


def read_values(executor: Executor, on_gpu: bool = False) -> Any:
    """A copy of the current ones in the caller's order."""
    executor.device.synchronize()
    packed = (executor.vector if on_gpu else executor.read)("values", executor.program.dtype)
    if (places := _value_map(executor, packed)) is None:
        return gather(packed, None)
    return scatter(packed, places, entry_count(executor.program))


def packed_positions(executor: Executor, like: Vector, order: Vector | None) -> Any:
    """Beside `like`, where each entry's value lies. They are taken in the caller's order, or in this."""
    entries, places = entry_count(executor.program), _value_map(executor, like)
    positions = (
        sequence(like, entries) if places is None else scatter(sequence(like, len(places)), places, entries)
    )
    return positions if order is None else gather(positions, order)


def _value_map(executor: Executor, like: Vector) -> Any:
    """None if the values lie in the caller's order."""
    if (held := executor.program.buffers.get("value_map")) is None:
        return None
    if isinstance(held, Deferred) and "value_map" not in executor.memory:
        return beside(like, held.make())
    return (executor.vector if isinstance(like, DeviceVector) else executor.read)("value_map", np.int32)
