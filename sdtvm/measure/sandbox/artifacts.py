"""The files by which the tuner and its sandboxes pass things on. They last no longer than the session.

The tuner only writes them. What a proposal's process wrote is read, as data alone, by another sandbox.
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import tvm_ffi

from sdtvm.compiler.jobs import Operands
from sdtvm.ops import SPGEMM
from sdtvm.ops.algebra import SUM_PRODUCT
from sdtvm.ops.operator import SPMM, SPMV
from sdtvm.runtime.binary import Binary
from sdtvm.strategy.loader import StrategyFile
from sdtvm.task import Task

OWN = "the task's matrix"

_SINGLETONS = (SUM_PRODUCT, SPMV, SPMM, SPGEMM)
_OF_NUMPY = {"ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar"}


@dataclass(frozen=True)
class Setting:
    """What both sandboxes know. It holds none of the matrix's values."""

    tasks: Mapping[str, Task]
    """The session's own, under OWN, and the same on other matrices."""
    helpers: dict[str, Binary]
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

    binaries: Mapping[Operands, list[Binary]]
    packings: Mapping[str, Any]
    """For each of the setting's tasks that the plan fits."""
    is_deterministic: bool
    needs_finite: bool

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            pickle.dump(self, file, pickle.HIGHEST_PROTOCOL)

    @staticmethod
    def load(path: Path) -> Build:
        with path.open("rb") as file:
            return _DataReader(file).load()


class _DataReader(pickle.Unpickler):
    _MODULES = ("sdtvm.runtime.", "sdtvm.matrix.", __name__, Operands.__module__)

    def find_class(self, module: str, name: str) -> Any:
        if (module.partition(".")[0] == "numpy" and name in _OF_NUMPY) or (module, name) == (
            "builtins",
            "str",
        ):
            return super().find_class(module, name)
        if module.startswith(self._MODULES) and name.isidentifier():
            found = super().find_class(module, name)
            if found is Operands or (isinstance(found, type) and is_dataclass(found)):
                return found
        raise pickle.UnpicklingError(f"a packing holds only NumPy arrays and numbers, not {module}.{name}")
