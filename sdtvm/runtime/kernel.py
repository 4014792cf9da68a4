"""Calling a kernel on the user's arrays."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from sdtvm.errors import InputError, InputTypeError
from sdtvm.runtime.broadcast import broadcast_strides, require_broadcast
from sdtvm.runtime.device import Launch
from sdtvm.runtime.executable import Executable
from sdtvm.runtime.libraries import Library
from sdtvm.runtime.new_values import NewValues
from sdtvm.runtime.operands import Operand
from sdtvm.runtime.packed_kernel import Call, PackedKernel, as_scalars

if TYPE_CHECKING:
    from sdtvm.integrations.solvers import KernelOperator

_RECENT_SHAPES = 64


class RuntimeKernel(PackedKernel):
    """Checks operands, brings them where the executable can read them, and runs it."""

    def __init__(
        self,
        name: str,
        ranks: tuple[int, ...],
        executable: Executable,
        new_values: NewValues,
        operand_names: tuple[str, ...] = (),
        *,
        is_linear: bool = False,
    ) -> None:
        super().__init__(name, executable, new_values)
        self._operand_names, self._is_linear = operand_names, is_linear
        self._ranks = ranks
        self._shapes: dict[tuple[int, ...], tuple[int, tuple[int, ...], int, int]] = {}
        """For recent shapes of X: the width, the result's shape, and the bytes of X and of the result."""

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

        `values` replaces A's values for this call only, and is given as for `update_values`.
        `operands` are the epilogue's, such as `bias=`. Each is broadcast to the result's shape.
        """
        alpha, beta = as_scalars(alpha, beta, out)

        # The short path, for usable operands of a known type and shape. It never refuses.
        library = self._libraries.get(type(X))
        x = None if library is None else library.address(X)
        if library is not None and x is not None and (known := self._shapes.get(X.shape)):
            width, shape, x_bytes, y_bytes = known
            result = library.empty(shape, X) if out is None else out
            y = library.address(result) if type(result) is type(X) else None
            if y is not None and result.shape == shape and (x + x_bytes <= y or y + y_bytes <= x):
                has_operands, y_end = operands or self._operand_names, y + y_bytes
                extras = self._extras_in_place(library, operands, result, y, y_end) if has_operands else ()
                run = (
                    self._executable.run
                    if values is None
                    else self._lending(library, values, result, y, y_end)
                )
                if run is not None and extras is not None:
                    run(x, y, width, alpha, beta, library.stream(), extras)
                    if library.note_written:
                        library.note_written(result)
                    return result
        return self._call_in_full(X, out, alpha, beta, values, operands)

    def __matmul__(self, X: Any) -> Any:
        return self(X)

    def as_linear_operator(self) -> KernelOperator:
        """A for the solvers of SciPy and CuPy. It calls this kernel, so it sees `update_values`."""
        from sdtvm.integrations.solvers import KernelOperator

        if not self._is_linear:
            raise InputError(
                f"a solver needs the plain product A @ X, and this {self._name} kernel has an operator of "
                'your own, an epilogue, or a reduce other than "sum"; build "spmv" or "spmm" without them'
            )
        return KernelOperator(self, takes_vectors=1 in self._ranks)

    def _lending(self, library: Library, values: Any, result: Any, y: int, y_end: int) -> Launch | None:
        """The run with these values, if they are usable as they are."""
        address = _address_apart(library, values, result, y, y_end)
        origin = self._new_values.origin
        if not address or values.shape != (self.nnz,) or (origin and origin.change()):
            return None
        return partial(self._executable.run_with, address)

    def _extras_in_place(
        self, library: Library, operands: dict[str, Any], result: Any, y: int, y_end: int
    ) -> list[int] | None:
        """The epilogue's arguments, if all its operands are usable as they are."""
        if len(operands) != len(self._operand_names):
            return None
        extras: list[int] = []
        for name in self._operand_names:
            array: Any = operands.get(name)
            address = _address_apart(library, array, result, y, y_end)
            strides = address and broadcast_strides(name, array.shape, result.shape)
            if not (address and strides):
                return None
            extras += address, *strides
        return extras

    def _call_in_full(
        self, X: Any, out: Any, alpha: float, beta: float, values: Any, operands: dict[str, Any]
    ) -> Any:
        operand = self._operand("X", X)
        width, shape = self._result_shape(operand[1].shape)
        others = self._epilogue_operands(operands)
        strides = {name: require_broadcast(name, array.shape, shape) for name, (_, array) in others.items()}
        return self._run_in_full(
            Call({"X": operand, **others}, strides, width, shape, alpha, beta), out, values
        )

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


def _address_apart(library: Library, array: Any, result: Any, y: int, y_end: int) -> int | None:
    """The address of a further input, if it is usable as it is and lies clear of the result."""
    address = library.address(array) if type(array) is type(result) else None
    return address if address and not (y < address + array.nbytes and address < y_end) else None
