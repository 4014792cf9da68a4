"""Calling a kernel on the user's arrays."""

from __future__ import annotations

from numbers import Real
from typing import Any, NoReturn

import numpy as np

from sdtvm.errors import InputError, InputTypeError
from sdtvm.runtime.broadcast import broadcast_strides, require_broadcast
from sdtvm.runtime.executable import Executable
from sdtvm.runtime.libraries import Library, overlap
from sdtvm.runtime.operands import Operand, OperandTaker

_RECENT_SHAPES = 64


class RuntimeKernel(OperandTaker):
    """Checks operands, brings them where the executable can read them, and runs it."""

    __array_ufunc__ = None  # so that `X @ f` is an error, not an array of objects

    def __init__(
        self, name: str, ranks: tuple[int, ...], executable: Executable, operand_names: tuple[str, ...] = ()
    ) -> None:
        super().__init__(name, executable.device, executable.dtype)
        self._operand_names = operand_names
        self._ranks, self._executable, self.nnz = ranks, executable, executable.nnz
        self._rows, self._cols = self.shape = executable.shape
        self._shapes: dict[tuple[int, ...], tuple[int, tuple[int, ...], int, int]] = {}
        """For recent shapes of X: the width, the result's shape, and the bytes of X and of the result."""

    @property
    def nbytes(self) -> int:
        """The bytes of the packed arrays, values and value map on the kernel's device."""
        return self._executable.nbytes

    def __call__(
        self,
        X: Any,
        *,
        out: Any = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        values: Any = None,
        **operands: Any,
    ) -> Any:
        """`epilogue(alpha * A @ X + beta * out)`, written to `out` or to a fresh array of X's kind.

        `values` replaces A's values for this call only, in the caller's entry order.
        `operands` are the epilogue's, such as `bias=`. Each is broadcast to the result's shape.
        """
        if type(alpha) is not float or type(beta) is not float:
            alpha, beta = _real("alpha", alpha), _real("beta", beta)
        if out is None and beta:
            raise InputError(f"beta={beta} scales the old contents of out, but no out was given; pass out=")

        # The short path, for usable operands of a known type and shape. It never refuses.
        library = self._libraries.get(type(X))
        x = None if library is None or values is not None else library.address(X)
        if library is not None and x is not None and (known := self._shapes.get(X.shape)):
            width, shape, x_bytes, y_bytes = known
            result = library.empty(shape, X) if out is None else out
            y = library.address(result) if type(result) is type(X) else None
            if y is not None and result.shape == shape and (x + x_bytes <= y or y + y_bytes <= x):
                has_operands = operands or self._operand_names
                extras = (
                    self._extras_in_place(library, operands, result, y, y + y_bytes) if has_operands else ()
                )
                if extras is not None:
                    self._executable.run(x, y, width, alpha, beta, library.stream(), extras)
                    if library.note_written:
                        library.note_written(result)
                    return result
        return self._call_in_full(X, out, alpha, beta, values, operands)

    def __matmul__(self, X: Any) -> Any:
        return self(X)

    def update_values(self, values: Any) -> None:
        """Replace A's values, given in the caller's entry order. The pattern and all addresses stay.

        Values on the GPU are read on the caller's stream. Values on the host wait for the GPU to be idle.
        """
        with self._reading(*self._values_operand("values", values, self.nnz)) as (address, stream):
            self._executable.update_values(address, stream)

    def _extras_in_place(
        self, library: Library, operands: dict[str, Any], result: Any, y: int, y_end: int
    ) -> list[int] | None:
        """The epilogue's arguments, if all its operands are usable as they are."""
        if len(operands) != len(self._operand_names):
            return None
        extras: list[int] = []
        for name in self._operand_names:
            array: Any = operands.get(name)
            address = library.address(array) if type(array) is type(result) else None
            strides = address and broadcast_strides(name, array.shape, result.shape)
            if not (address and strides) or (y < address + array.nbytes and address < y_end):
                return None
            extras += address, *strides
        return extras

    def _call_in_full(
        self, X: Any, out: Any, alpha: float, beta: float, values: Any, operands: dict[str, Any]
    ) -> Any:
        library, X = operand = self._operand("X", X)
        width, shape = self._result_shape(X.shape)
        others = self._epilogue_operands(operands)
        strides = {name: require_broadcast(name, array.shape, shape) for name, (_, array) in others.items()}
        if values is not None:
            others["values"] = self._values_operand("values", values, self.nnz)
        if out is None:
            result = out = library.empty(shape, X)
        else:
            result, out = out, self._out_operand(out, shape, operand, others)
        for role, other in others.items():
            if other[0].gpu_of(other[1]) is not None and not _alike(other, operand):
                raise InputTypeError(
                    f"{role} is {_describe(other)} and X is {_describe(operand)}; pass them alike"
                )

        # The copies must live until the work that reads them is queued, or done if sdtvm allocated them.
        on_host = self._is_elsewhere(library, X)
        stream = 0 if on_host else library.stream()
        must_wait = on_host or any(self._is_elsewhere(*other) for other in others.values())
        if must_wait:
            self._device.synchronize()
        (x, _x_copy), (y, y_copy) = self._reach(library, X), self._reach(library, out, keep=bool(beta))
        reached = {role: self._reach(*other) for role, other in others.items()}
        extras = [number for name in strides for number in (reached[name][0], *strides[name])]
        if values is None:
            self._executable.run(x, y, width, alpha, beta, stream, extras)
        else:
            self._executable.run_with(reached["values"][0], x, y, width, alpha, beta, stream, extras)
        if must_wait:
            self._device.synchronize()
        if on_host:
            library.on_host(out)[...] = self._device.download(y_copy, self.dtype).reshape(shape)
        elif y_copy is not out:
            out[...] = y_copy
        if library.note_written:
            library.note_written(out)
        return result

    def _epilogue_operands(self, given: dict[str, Any]) -> dict[str, Operand]:
        names = self._operand_names
        if unknown := [name for name in given if name not in names]:
            known = ", ".join(["out", "alpha", "beta", "values", *names])
            raise InputTypeError(
                f"the kernel takes {known}, not {unknown[0]}; an epilogue's operands are named by "
                'build, as in epilogue="bias"'
            )
        if missing := [name for name in names if given.get(name) is None]:
            raise InputTypeError(f"the epilogue needs {missing[0]}; call f(X, {missing[0]}=...)")
        return {name: self._operand(name, given[name]) for name in names}

    def _out_operand(self, out: Any, shape: tuple[int, ...], X: Operand, others: dict[str, Operand]) -> Any:
        library, out = operand = self._operand("out", out)
        if not _alike(operand, X):
            raise InputTypeError(f"out is {_describe(operand)} and X is {_describe(X)}; pass them alike")
        if tuple(out.shape) != shape:
            raise InputError(
                f"{self._name} expects out of shape {shape}, got {tuple(out.shape)}; allocate it so"
            )
        library.check_writable(out)
        for role, other in {"X": X, **others}.items():
            if overlap(operand, other):
                raise InputError(
                    f"out overlaps {role}, which is read while out is written; pass a separate array"
                )
        return out

    def _result_shape(self, shape: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """The width of an X of this shape, and the shape of its result. The short path remembers them."""
        if len(shape) not in self._ranks or shape[0] != self._cols:
            self._refuse_shape(tuple(shape))
        width, result = (1, (self._rows,)) if len(shape) == 1 else (shape[1], (self._rows, shape[1]))
        if len(self._shapes) >= _RECENT_SHAPES:
            self._shapes.clear()
        row_bytes = width * self.dtype.itemsize
        self._shapes[tuple(shape)] = width, result, self._cols * row_bytes, self._rows * row_bytes
        return width, result

    def _refuse_shape(self, shape: tuple[int, ...]) -> NoReturn:
        expected = " or ".join(
            f"({self._cols},)" if rank == 1 else f"({self._cols}, k)" for rank in self._ranks
        )
        if len(shape) in self._ranks:
            fits = {
                "pass X.T": shape[-1] == self._cols,
                "for the transposed product call f.T": shape[0] == self._rows,
            }
            remedy = ", or ".join(filter(fits.get, fits)) or "X needs one row for each column of A"
        elif len(shape) == 1:
            remedy = 'pass X[:, None], or build "spmv"'
        else:
            remedy = 'build "spmm" for a matrix' if len(shape) == 2 else "reshape X"
        raise InputError(f"{self._name} expects X of shape {expected}, got {shape}; {remedy}")


def _alike(first: Operand, second: Operand) -> bool:
    return first[0].name == second[0].name and first[0].gpu_of(first[1]) == second[0].gpu_of(second[1])


def _describe(operand: Operand) -> str:
    gpu = operand[0].gpu_of(operand[1])
    return f"a {operand[0].name} array on {'the host' if gpu is None else f'GPU {gpu}'}"


def _real(name: str, number: object) -> float:
    if not isinstance(number, Real | np.bool_):
        raise InputTypeError(f"{name} must be a real number, not {type(number).__name__}; pass float({name})")
    return float(number)
