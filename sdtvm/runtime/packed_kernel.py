"""What the kernels over one packed matrix share: its values, and the call that copies operands as need be."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sdtvm.errors import InputError, InputTypeError
from sdtvm.runtime.executable import Executable
from sdtvm.runtime.libraries import overlap
from sdtvm.runtime.new_values import NewValues
from sdtvm.runtime.operands import Operand, OperandTaker


@dataclass(frozen=True)
class Call:
    """A call whose inputs have been checked, each by itself."""

    inputs: dict[str, Operand]
    """By name. The first is the one that is gathered, and the result is of its kind."""
    strides: Mapping[str, tuple[int, ...]]
    """For each further input, the numbers that the kernel takes after its address."""
    width: int
    result_shape: tuple[int, ...]
    alpha: float
    beta: float


class PackedKernel(OperandTaker):
    __array_ufunc__ = None  # so that `X @ f` is an error, not an array of objects

    def __init__(self, name: str, executable: Executable, new_values: NewValues) -> None:
        super().__init__(name, executable.device, executable.dtype)
        self._executable, self._new_values, self.nnz = executable, new_values, executable.nnz
        self._rows, self._cols = self.shape = executable.shape

    @property
    def nbytes(self) -> int:
        """The bytes of the packed arrays, values and value map on the kernel's device."""
        return self._executable.nbytes

    def update_values(self, values: Any) -> None:
        """Replace A's values. The pattern and all addresses stay.

        `values` is a sparse matrix of A's pattern in any order, or an array in the caller's entry order.
        An array on the GPU is read on the caller's stream. Anything else waits for the GPU to be idle.
        """
        self._update(values, [self._executable])

    def _update(self, values: Any, executables: Iterable[Executable]) -> None:
        operand = self._values_operand("values", self._new_values.for_update("values", values), self.nnz)
        with self._reading(*operand) as (address, stream):
            for executable in executables:
                executable.update_values(address, stream)

    def _run_in_full(self, call: Call, out: Any, values: Any) -> Any:
        inputs = dict(call.inputs)
        if values is not None:
            inputs["values"] = self._values_operand("values", self._new_values.for_call(values), self.nnz)
        leader, (library, X) = next(iter(inputs.items()))
        if out is None:
            result = out = library.empty(call.result_shape, X)
            used = [*inputs.values()]
        else:
            result, written = out, self._out_operand(out, call.result_shape, inputs)
            out, used = written[1], [*inputs.values(), written]
        for role, other in inputs.items():
            if other[0].gpu_of(other[1]) is not None:
                _require_alike(role, other, inputs)

        # The copies must live until the work that reads them is queued, or done if sdtvm allocated them.
        on_host = self._is_elsewhere(library, X)
        stream = 0 if on_host else library.stream()
        must_wait = any(self._is_elsewhere(*operand) for operand in inputs.values())
        if must_wait:
            self._device.synchronize()
        reached = {role: self._reach(*operand) for role, operand in inputs.items()}
        y, y_copy = self._reach(library, out, keep=bool(call.beta))
        extras = [number for name, strides in call.strides.items() for number in (reached[name][0], *strides)]
        arguments = reached[leader][0], y, call.width, call.alpha, call.beta, stream, extras
        if values is None:
            self._executable.run(*arguments)
        else:
            self._executable.run_with(reached["values"][0], *arguments)
        if must_wait:
            self._device.synchronize()
        if on_host:
            library.on_host(out)[...] = self._device.download(y_copy, self.dtype).reshape(call.result_shape)
        elif y_copy is not out:
            library.assign(out, y_copy)
        if not on_host:
            self._hold_borrowed(used, stream)
        if library.note_written:
            library.note_written(out)
        return result

    def _out_operand(self, out: Any, shape: tuple[int, ...], inputs: dict[str, Operand]) -> Operand:
        library, out = operand = self._operand("out", out)
        _require_alike("out", operand, inputs)
        if tuple(out.shape) != shape:
            raise InputError(
                f"{self._name} expects out of shape {shape}, got {tuple(out.shape)}; allocate it so"
            )
        library.check_writable(out)
        for role, other in inputs.items():
            if overlap(operand, other):
                raise InputError(
                    f"out overlaps {role}, which is read while out is written; pass a separate array"
                )
        return operand


def as_scalars(alpha: object, beta: object, out: Any) -> tuple[float, float]:
    if type(alpha) is not float or type(beta) is not float:
        alpha, beta = _real("alpha", alpha), _real("beta", beta)
    if out is None and beta:
        raise InputError(f"beta={beta} scales the old contents of out, but no out was given; pass out=")
    return alpha, beta


def _require_alike(role: str, operand: Operand, inputs: dict[str, Operand]) -> None:
    """It must be of the first input's library, and lie where that does."""
    leader, first = next(iter(inputs.items()))
    if (found := _describe(operand)) != (expected := _describe(first)):
        raise InputTypeError(f"{role} is {found} and {leader} is {expected}; pass them alike")


def _describe(operand: Operand) -> str:
    gpu = operand[0].gpu_of(operand[1])
    return f"a {operand[0].name} array on {'the host' if gpu is None else f'GPU {gpu}'}"


def _real(name: str, number: object) -> float:
    if not isinstance(number, Real | np.bool_):
        raise InputTypeError(f"{name} must be a real number, not {type(number).__name__}; pass float({name})")
    try:
        return float(number)
    except OverflowError:
        raise InputError(f"{name} is too large for a float; pass a smaller number") from None
