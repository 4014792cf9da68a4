"""What every kernel is: a Program on a device, with its plan and, if it was built here, its recipe."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Complex, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_path
from sdtvm.errors.shortage import on_host
from sdtvm.export import container
from sdtvm.kernel.new_values import NewValues
from sdtvm.matrix.dtypes import result_dtype
from sdtvm.plan import Plan
from sdtvm.runtime.caller import Caller
from sdtvm.runtime.executor import Executor
from sdtvm.runtime.program import Mutable
from sdtvm.storage.outputs import EXPORT, require_replaceable

if TYPE_CHECKING:
    from sdtvm.kernel.recipe import Recipe


@dataclass(frozen=True)
class Side:
    """A kernel's own matrix, or its transpose."""

    plan: Plan
    executor: Executor
    new_values: Mapping[str, NewValues]
    """By the name of the parameter that takes them."""
    recipe: Recipe | None = None


class NotExported(InputError, AttributeError):
    """So that `hasattr` can tell."""


class BaseKernel:
    kind: ClassVar[str]
    """As an export names the class."""

    __array_ufunc__ = None  # so that NumPy and CuPy leave `X @ f` to the kernel

    def __init__(self, side: Side) -> None:
        self._side, self._executor, self._caller = side, side.executor, Caller(side.executor)
        self._device, self._program = side.executor.device, side.executor.program
        self.plan, self.shape, self.dtype = side.plan, self._program.shape, self._program.dtype
        self.result_dtype = result_dtype(self.dtype)

    @property
    def nbytes(self) -> int:
        """The bytes that the packed matrices, their values and their maps take on the kernel's device."""
        return self._executor.nbytes

    @property
    def source(self) -> str:
        """The code for the tuned call: CUDA for a GPU, scheduled TensorIR for the CPU."""
        return self._recipe("source").source

    def explain(self) -> str:
        """Where the plan came from, how the strategies rank, what decided that, and which ones refused."""
        return self._recipe("explain").explain()

    @on_host("exporting the kernel")
    def export(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file for `sdtvm.load`, with the current values.

        Without `overwrite`, only an empty file or another export is replaced.
        """
        file = self._export_file(path, overwrite)
        self._write(file, [self._manifest(self._values())])

    def __reduce__(self) -> NoReturn:
        raise InputTypeError(
            "a kernel cannot be copied or pickled; export and load it, or build another with plan=f.plan"
        )

    def __repr__(self) -> str:
        (rows, cols), recipe = self.shape, self._side.recipe
        operator = recipe.task.operator if recipe else self._program.name
        origin = f"for {recipe.task.target}" if recipe else "from an export"
        return f"<sdtvm.{type(self).__name__} {operator} {rows}x{cols} {self.dtype} {origin}: {self.plan}>"

    def _recipe(self, use: str) -> Recipe:
        if self._side.recipe is None:
            raise NotExported(f"a loaded kernel has no {use}; use one from sdtvm.build, with plan=f.plan")
        return self._side.recipe

    @on_host("packing the matrix")
    def _rebound(self, *matrices: Any) -> Self:
        return type(self)(self._recipe("rebind").rebind(*matrices))

    def _export_file(self, path: str | os.PathLike[str], overwrite: bool) -> Path:
        self._recipe("export")
        require_replaceable(file := as_path("path", path), EXPORT, overwrite)
        return file

    def _values(self) -> container.Manifest:
        buffers = self._program.buffers
        return {name: self._executor.read(name) for name in buffers if isinstance(buffers[name], Mutable)}

    def _manifest(self, values: container.Manifest) -> container.Manifest:
        from sdtvm.export.manifest import side_manifest

        orders = {name: own.manifest() for name, own in self._side.new_values.items()}
        program = self._executor.read_program()
        return side_manifest(self.plan, program, self._recipe("export").code(program), values, orders)

    def _write(self, file: Path, sides: Sequence[container.Manifest]) -> None:
        container.write(file, {"kind": self.kind, "sides": sides})


def as_real(name: str, number: object) -> float:
    if not isinstance(number, Real | np.bool_):
        remedy = "build with a complex dtype" if isinstance(number, Complex) else f"pass float({name})"
        raise InputTypeError(f"{name} must be a real number, not {type(number).__name__}; {remedy}")
    try:
        return float(number)
    except OverflowError:
        raise _too_large(name) from None


def as_complex(name: str, number: Any) -> complex:
    if type(number) not in (float, complex) and not isinstance(number, Complex | np.bool_):
        raise InputTypeError(f"{name} must be a number, not {type(number).__name__}; pass complex({name})")
    try:
        return complex(number)
    except OverflowError:
        raise _too_large(name) from None


def _too_large(name: str) -> InputError:
    return InputError(f"{name} is too large for a float; pass a smaller number")
