"""All that a measuring process knows of a task, and the file in which it gets that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from tvm.ir import IRModule

from sdtvm.analysis.device_pattern import moved_beside
from sdtvm.analysis.sources import vectors_on
from sdtvm.codegen.backend import compile_elementwise, compile_module
from sdtvm.compiler.lowering import ROW_WISE_HELPERS, compile_spgemm_helper, spgemm_helpers
from sdtvm.export import container
from sdtvm.export.container import Manifest
from sdtvm.machine.target import Target, as_target
from sdtvm.matrix import Pattern
from sdtvm.matrix.dtypes import numpy_dtype, part_dtype, wide_dtype
from sdtvm.measure.checks import kernels
from sdtvm.measure.checks.attention import bound_attention
from sdtvm.measure.checks.dense import CheckSpec
from sdtvm.ops import SDDMM, SPGEMM, reducing
from sdtvm.ops.attention import Attention, Heads
from sdtvm.ops.operator import SPMM
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Device
from sdtvm.task import AttentionTask, SddmmTask, SpgemmTask, Task

_ANY_CPU = Target("llvm", (("mcpu", "generic"),))
_OPTIONS = ("k", "device", "memory_limit", "assume_finite", "deterministic", "allows_tf32")


@dataclass(frozen=True, eq=False)
class _RowWiseTask(Task):
    """Stands for any row-wise operator and epilogue. They are the user's Python, and stay in its process."""

    operand_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Description:
    task: Task
    """Once loaded, it serves only to pack. The arithmetic is in the helpers and a candidate's binaries."""
    spec: CheckSpec
    helpers: Mapping[str, Binary]
    """The kernels of the checker, and those that all plans share. They serve any pattern and width."""
    samples: Mapping[str, Task] = field(default_factory=dict)
    """The same task on other matrices."""

    @staticmethod
    def of(task: Task) -> Description:
        helpers = _sparse_helpers(task) if isinstance(task, SpgemmTask) else _dense_helpers(task)
        return Description(task, CheckSpec.of(task), helpers)

    def on(self, gpu: Device | None) -> Description:
        """With its pattern on this GPU, which then packs each candidate as a build would."""
        task = self.task
        if gpu is None or isinstance(task, SpgemmTask) or task.pattern.is_hypersparse:
            return self
        (there,) = vectors_on(gpu, task.pattern.indptr[:1])
        return replace(self, task=replace(task, pattern=moved_beside(there, task.pattern)))

    def save(self, path: Path) -> None:
        task, reduction = self.task, self.task.operator.reduction
        manifest = {
            **{name: getattr(task, name, None) for name in ("kind", "mode", *_OPTIONS)},
            "dtype": task.dtype.name,
            "target": str(task.target),
            "reduce": reduction and reduction.name,
            "heads": task.operator.heads if isinstance(task, AttentionTask) else None,
            "operand_names": task.operand_names,
            "spec": asdict(self.spec),
            "helpers": binaries_as_arrays(self.helpers),
            "patterns": _patterns(task),
            "samples": {name: _patterns(sample) for name, sample in self.samples.items()},
        }
        save_manifest(path, manifest)

    @staticmethod
    def load(path: Path) -> Description:
        stored = container.read(path).manifest
        task = _task(stored, stored["patterns"])
        samples = {name: _task(stored, patterns) for name, patterns in stored["samples"].items()}
        return Description(task, CheckSpec(**stored["spec"]), read_binaries(stored["helpers"]), samples)


def save_manifest(path: Path, manifest: Manifest) -> None:
    """In an export's container. A temporary file need be neither atomic nor durable."""
    with path.open("wb") as file:
        file.writelines(container.encode(manifest))


def binaries_as_arrays(binaries: Mapping[str, Binary]) -> Manifest:
    return {name: np.frombuffer(binary.to_bytes(), np.uint8) for name, binary in binaries.items()}


def read_binaries(stored: Manifest) -> dict[str, Binary]:
    return {name: Binary.from_bytes(array.tobytes()) for name, array in stored.items()}


def _patterns(task: Task) -> list[Any]:
    """A's, then any other B's."""
    patterns = dict.fromkeys([task.pattern, getattr(task, "B", task.pattern)])
    return [(own.shape, own.indptr, own.indices, own.order) for own in patterns]


def _task(stored: Manifest, patterns: list[Any]) -> Task:
    A, *others = (Pattern(tuple(shape), *arrays) for shape, *arrays in patterns)
    fields = {name: stored[name] for name in _OPTIONS}
    fields |= {"pattern": A, "dtype": numpy_dtype(stored["dtype"]), "target": as_target(stored["target"])}
    if stored["kind"] == SpgemmTask.kind:
        return SpgemmTask(SPGEMM, **fields, B=others[0] if others else A, mode=stored["mode"])
    if stored["kind"] == SddmmTask.kind:
        return SddmmTask(SDDMM, **fields)
    if stored["kind"] == AttentionTask.kind:
        return AttentionTask(Attention._of(Heads(*stored["heads"])), **fields)
    operator = reducing(SPMM, stored["reduce"])
    return _RowWiseTask(operator, **fields, operand_names=tuple(stored["operand_names"]))


def _dense_helpers(task: Task) -> dict[str, Binary]:
    operator, dtype = task.operator, task.dtype.name
    if isinstance(task, SddmmTask):
        bound = kernels.bound_samples(dtype)
    elif isinstance(task, AttentionTask):
        bound = bound_attention(task.operator.heads, dtype)
    else:
        bound = kernels.bound(operator.algebra, operator.reduction, task.epilogue, dtype)
    helpers = {
        **{name: helper(dtype) for name, helper in ROW_WISE_HELPERS.items()},
        "draw": kernels.draw(part_dtype(task.dtype).name),
        "bound": bound,
        "compare": kernels.compare(part_dtype(task.result_dtype).name),
    }
    if task.operand_names:
        helpers["draw_operands"] = kernels.draw(part_dtype(task.result_dtype).name)
    return {name: compile_elementwise(func, task.target) for name, func in helpers.items()}


def _sparse_helpers(task: SpgemmTask) -> dict[str, Binary]:
    target, dtype = task.target, task.dtype.name
    operator = IRModule({"main": task.operator.prim_func(wide_dtype(task.dtype).name)})
    return {name: compile_spgemm_helper(target, dtype, name) for name in spgemm_helpers(target)} | {
        "reference": compile_module(operator, "sdtvm_reference", _ANY_CPU if task.remote else Target("llvm")),
        "compare_sparse": compile_elementwise(kernels.compare_sparse(dtype), target),
    }
