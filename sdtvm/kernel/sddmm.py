"""The kernel of a dense product at a sparse matrix's entries."""

from __future__ import annotations

from typing import Any

from sdtvm.kernel.dense_result import DenseResultKernel
from sdtvm.runtime.signature import Shapes


class SddmmKernel(DenseResultKernel):
    """A dense product at one sparse matrix's entries, compiled for one machine. Made as a Kernel is."""

    kind = "sddmm"

    def __call__(
        self,
        U: Any,
        V: Any,
        *,
        out: Any = None,
        alpha: complex = 1.0,
        beta: complex = 0.0,
        values: Any = None,
    ) -> Any:
        """`alpha * A.data[n] * dot(U[row], V[column]) + beta * out[n]` for each n of the caller's order.

        The dot product conjugates neither factor.
        It is written to `out`, or to a fresh array of V's kind. `values` replaces A's for this call only.
        """
        if origin := self._new_values.origin:
            origin.require_order("the results")
        return self._call({"V": V, "U": U}, out, alpha, beta, values)

    def _advise(self, name: str, shapes: Shapes) -> str | None:
        (rows, cols), u_shape, v_shape = self.shape, shapes["U"], shapes["V"]
        if len(u_shape) != 2 or len(v_shape) != 2:
            return "both must be matrices"
        return "pass V.T" if name != "values" and (u_shape[0], *v_shape) == (rows, u_shape[1], cols) else None
