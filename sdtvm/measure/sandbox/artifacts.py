"""The files by which the tuner and its sandboxes pass things on. They last no longer than the session.

Only the tuner writes a pickle. What a proposal's process wrote is data, which only another sandbox parses.
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi

from sdtvm.compiler.jobs import Operands
from sdtvm.export import container, schema
from sdtvm.export.manifest import PROGRAM, plain, read_program
from sdtvm.export.schema import Named
from sdtvm.measure.checks.strict import Claims
from sdtvm.measure.description import binaries_as_arrays, read_binaries, save_manifest
from sdtvm.ops import SPGEMM
from sdtvm.ops.algebra import SUM_PRODUCT
from sdtvm.ops.operator import SPMM, SPMV
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.program import Program
from sdtvm.strategy.loader import StrategyFile
from sdtvm.task import Task

OWN = "the task's matrix"

_SINGLETONS = (SUM_PRODUCT, SPMV, SPMM, SPGEMM)
_BUILD = {
    "programs": Named(PROGRAM),
    "binaries": [((schema.COUNT, bool), Named(np.ndarray))],
    "claims": (bool, bool),
}


@dataclass(frozen=True)
class Setting:
    """What the compile worker knows. It holds none of the matrix's values."""

    tasks: Mapping[str, Task]
    """The session's own, under OWN, and the same on other matrices."""
    library: list[StrategyFile]

    def save(self, path: Path) -> None:
        """TVM's objects go in one list, since expressions that were saved apart would share no variable."""
        of_tvm: list[Any] = []

        class Writer(pickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                if isinstance(value, tvm_ffi.Object):
                    of_tvm.append(value)
                    return len(_SINGLETONS) + len(of_tvm) - 1
                return next((place for place, one in enumerate(_SINGLETONS) if value is one), None)

            def reducer_override(self, value: Any) -> Any:  # an operator keeps the error of a dtype it lacks
                return (Exception, (str(value),)) if isinstance(value, Exception) else NotImplemented

        with path.open("wb") as file:
            Writer(file, pickle.HIGHEST_PROTOCOL).dump(self)
        path.with_suffix(".tvm").write_bytes(pickle.dumps(tvm_ffi.Array(of_tvm)))

    @staticmethod
    def load(path: Path) -> Setting:
        shared = [*_SINGLETONS, *pickle.loads(path.with_suffix(".tvm").read_bytes())]

        class Reader(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return shared[place]

        with path.open("rb") as file:
            return Reader(file).load()


@dataclass(frozen=True)
class Build:
    """All that a strategy made of one plan, with which it can be run without the strategy."""

    programs: Mapping[str, Program]
    """For each of the setting's tasks that the plan fits."""
    binaries: Mapping[Operands, Mapping[str, Binary]]
    claims: Claims

    def save(self, path: Path) -> None:
        binaries = [(operands, binaries_as_arrays(own)) for operands, own in self.binaries.items()]
        save_manifest(path, {"programs": plain(self.programs), "binaries": binaries, "claims": self.claims})

    @staticmethod
    def load(path: Path) -> Build:
        stored = container.read(path).manifest
        schema.require(stored, _BUILD, "build")
        programs = {name: read_program(own) for name, own in stored["programs"].items()}
        binaries = {Operands(*operands): read_binaries(own) for operands, own in stored["binaries"]}
        return Build(programs, binaries, Claims(*stored["claims"]))
