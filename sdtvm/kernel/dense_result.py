"""What the kernels share that compute `alpha * product + beta * out` from one matrix and dense arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

from sdtvm.errors import InputError
from sdtvm.kernel.base import BaseKernel, Side, as_complex, as_real
from sdtvm.programs.parts import entry_count
from sdtvm.runtime.signature import Shapes


class Updatable(Protocol):
    """What takes new values as an Executor does."""

    def run(self, name: str, arguments: Sequence[int], *, stream: int = 0) -> Any: ...


class DenseResultKernel(BaseKernel):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.nnz, self._new_values = entry_count(self._program), side.new_values["values"]
        self._native, self._is_complex = self._caller.native["run"], self.dtype.kind == "c"

    def update_values(self, values: Any) -> None:
        """Replace A's values. The pattern and all addresses stay.

        `values` is a sparse matrix of A's pattern in any order, or an array in the caller's entry order.
        An array on the GPU is read on the caller's stream. Anything else waits for the GPU to be idle.
        """
        self._update(values, [self._executor])

    def rebind(self, A: Any) -> Self:
        """A kernel for a matrix of any shape, with this one's plan and options. Nothing is compiled."""
        return self._rebound(A)

    def _update(self, values: Any, executors: Iterable[Updatable]) -> None:
        if (recipe := self._side.recipe) and (vector := recipe.values_in_place(values)) is not None:
            self._device.synchronize()
            for executor in executors:
                executor.run("update", [vector.memory.address])
            self._device.synchronize()
            return
        operand = self._caller.take("update", self._new_values.for_update("values", values))
        with self._caller.reading(*operand) as (address, stream):
            for executor in executors:
                executor.run("update", [address], stream=stream)

    def _call(self, arrays: Mapping[str, Any], out: Any, alpha: object, beta: object, values: Any) -> Any:
        """`arrays` are in the order of the signature, where `out` and the scalars follow the first."""
        if self._is_complex:
            scalars = self._complex_scalars(as_complex("alpha", alpha), as_complex("beta", beta), values)
        elif type(alpha) is type(beta) is float:
            scalars = alpha, beta
        else:
            scalars = as_real("alpha", alpha), as_real("beta", beta)
        if out is None and beta:
            raise InputError(f"beta={beta} scales the old contents of out, but no out was given; pass out=")
        entry, (first, *others) = "run", arrays.values()
        if values is not None:
            entry, origin = "run_with_values", self._new_values.origin
            others.append(None if origin and origin.change() else values)  # for `for_call` to judge
        if (result := self._caller.native[entry].run(first, out, *scalars, *others)) is not None:
            return result
        if values is not None:
            arrays = {**arrays, "values": self._new_values.for_call(values)}
        names = self._program.entries[entry].signature.names("scalar")
        return self._caller.call(entry, arrays, out, dict(zip(names, scalars, strict=True)), self._advise)

    def _complex_scalars(self, alpha: complex, beta: complex, values: Any) -> tuple[float, ...]:
        """As the signature has them, for a call with these `values`."""
        return alpha.real, alpha.imag, beta.real, beta.imag

    def _advise(self, name: str, shapes: Shapes) -> str | None:
        """A remedy for an input's wrong shape that is apter than its parameter's, if there is one."""
        return None
