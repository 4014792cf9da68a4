"""Describing a kernel in full, so that `sdtvm.load` can run it with no compiler."""

from __future__ import annotations

import json
import platform
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.codegen.nvrtc import compile_ptx
from sdtvm.compiler.lowering import PlanCode, spgemm_helpers
from sdtvm.errors import CompileError
from sdtvm.machine.processor import instruction_sets
from sdtvm.machine.target import Target
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.container import Manifest, as_bytes
from sdtvm.runtime.executable import Executable
from sdtvm.runtime.loaded import GATHER, name_of
from sdtvm.runtime.needs import Needs, missing_here
from sdtvm.runtime.packing import Packing
from sdtvm.strategy import SpgemmStrategy
from sdtvm.task import SpgemmTask, Task


def row_wise_manifest(task: Task, sides: list[Manifest]) -> Manifest:
    """`sides` describe the matrix, and then its transpose if that is wanted."""
    operator = {"operator": task.operator.name, "ranks": task.operator.ranks, "operands": task.operand_names}
    return {"kind": "row_wise", **operator, "linear": task.is_linear, "sides": sides}


def sddmm_manifest(side: Manifest) -> Manifest:
    return {"kind": "sddmm", "sides": [side]}


def side_manifest(
    task: Task, code: PlanCode, executable: Executable, packing: Packing, values: NDArray
) -> Manifest:
    # Whatever the tuned width, these hold another that the vector fits, and one that it does not.
    others = (1, 3, (task.k + 1) * code.plan.schedule.vector) if 2 in task.operator.ranks else ()
    variants = (
        executable.variant(width, aligned) for width in (task.k, *others) for aligned in (True, False)
    )
    binaries = {name_of(variant): code.product(variant) for variant in variants} | {GATHER: code.gather()}
    compiled = _compiled(code.plan, code.strategy.compiled_for(task.target), binaries, rooms={})
    return compiled | {
        "dtype": task.dtype.name,
        "k": task.k,
        "packing": _plain(packing),
        "values": as_bytes(values),
    }


def spgemm_manifest(
    task: SpgemmTask, strategy: SpgemmStrategy, plan: Plan, code: Callable[[str], Binary]
) -> Manifest:
    """All but what a kernel holds of the caller's values."""
    packing = strategy.pack(task, plan)
    binaries = {name: code(name) for name in (*strategy.steps(plan), *spgemm_helpers(task.target))}
    rooms = {phase: bins.room_bytes(binaries[phase].block[0]) for phase, bins in packing.bins.items()}
    compiled = _compiled(plan, task.target, binaries, rooms)
    return {"kind": "spgemm", **compiled, "dtype": task.dtype.name, "packing": _plain(packing)}


def _compiled(
    plan: Plan, target: Target, binaries: Mapping[str, Binary], rooms: Mapping[str, int]
) -> Manifest:
    """`rooms` is the shared memory that some binaries are launched with, beside what they declare."""
    if any(binary.kind == "ll" for binary in binaries.values()):
        raise CompileError(
            "exporting a CPU kernel needs a linker; install a C compiler as `cc`, and build again"
        )
    shared_bytes = max(_declared_shared_bytes(own) + rooms.get(name, 0) for name, own in binaries.items())
    needs = Needs(target.arch, shared_bytes=shared_bytes) if target.is_gpu else _processor_needs(target)
    portable = binaries if needs.is_portable else {}
    return {
        "plan": json.loads(plan.to_json()),
        "needs": asdict(needs),
        "code": {name: binary.header for name, binary in binaries.items()},
        "images": {name: np.frombuffer(binary.image, np.uint8) for name, binary in binaries.items()},
        "ptx": {
            name: np.frombuffer(compile_ptx(own.source, target.arch), np.uint8)
            for name, own in portable.items()
        },
    }


def _declared_shared_bytes(binary: Binary) -> int:
    return binary.shared_bytes + max(map(int, re.findall(r"(\d+) bytes smem", binary.log)), default=0)


def _processor_needs(target: Target) -> Needs:
    """An intrinsic is compiled for the whole processor, whatever `mattr` takes away.

    LLVM knows this processor by its model, some of whose features a virtual machine may hide.
    """
    processor = replace(target, options=tuple(option for option in target.options if option[0] == "mcpu"))
    features = set(instruction_sets(processor))
    hidden = set() if processor.options else set(missing_here(sorted(features)))
    return Needs(platform.machine(), sorted((features | set(instruction_sets(target))) - hidden))


def _plain(value: Any) -> Any:
    """As `asdict`, which would copy the arrays."""
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple | list) else value
