"""Calling an SDDMM kernel on the user's arrays."""

from __future__ import annotations

from typing import Any

from sdtvm.errors import InputError
from sdtvm.runtime.executable import Executable
from sdtvm.runtime.new_values import NewValues
from sdtvm.runtime.packed_kernel import Call, PackedKernel, as_scalars


class RuntimeSddmm(PackedKernel):
    """Checks operands, brings them where the executable can read them, and runs it."""

    def __init__(self, executable: Executable, new_values: NewValues) -> None:
        super().__init__("sddmm", executable, new_values)

    def __call__(
        self, U: Any, V: Any, *, out: Any = None, alpha: float = 1.0, beta: float = 0.0, values: Any = None
    ) -> Any:
        """`alpha * A.data[n] * dot(U[row], V[column]) + beta * out[n]` for each n of the caller's order.

        It is written to `out`, or to a fresh array of V's kind. `values` replaces A's for this call only.
        """
        alpha, beta = as_scalars(alpha, beta, out)
        if origin := self._new_values.origin:
            origin.require_order("the results")

        # The short path, for usable operands of a known type. It refuses only their shapes.
        library = self._libraries.get(type(V)) if type(U) is type(V) and values is None else None
        if library is not None and (u := library.address(U)) and (v := library.address(V)):
            width, itemsize = self._width(U.shape, V.shape), self.dtype.itemsize
            result = library.empty((self.nnz,), V) if out is None else out
            e = library.address(result) if type(result) is type(V) else None
            if e and result.shape == (self.nnz,):
                end, row_bytes = e + self.nnz * itemsize, width * itemsize
                if (end <= u or u + self._rows * row_bytes <= e) and (
                    end <= v or v + self._cols * row_bytes <= e
                ):
                    self._executable.run(v, e, width, alpha, beta, library.stream(), (u,))
                    if library.note_written:
                        library.note_written(result)
                    return result

        inputs = {"V": self._operand("V", V), "U": self._operand("U", U)}
        width = self._width(inputs["U"][1].shape, inputs["V"][1].shape)
        return self._run_in_full(Call(inputs, {"U": ()}, width, (self.nnz,), alpha, beta), out, values)

    def _width(self, u_shape: tuple[int, ...], v_shape: tuple[int, ...]) -> int:
        rows, cols = self.shape
        if len(u_shape) == 2 and u_shape[0] == rows and v_shape == (cols, u_shape[1]):
            return u_shape[1]
        if len(u_shape) != 2 or len(v_shape) != 2:
            remedy = "both must be matrices"
        elif v_shape == (u_shape[1], cols) and u_shape[0] == rows:
            remedy = "pass V.T"
        elif (u_shape[0], v_shape[0]) == (rows, cols):
            remedy = "both need the same k"
        else:
            remedy = "U needs one row for each row of A, and V one for each column"
        raise InputError(
            f"sddmm expects U of shape ({rows}, k) and V of shape ({cols}, k), "
            f"got {tuple(u_shape)} and {tuple(v_shape)}; {remedy}"
        )
