"""The kernel of SpMV, SpMM or a user's own row-wise operator."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from sdtvm.errors import InputTypeError
from sdtvm.errors.shortage import on_host
from sdtvm.export.container import Manifest
from sdtvm.kernel.as_matrix import KernelAsMatrix
from sdtvm.kernel.base import NotExported, Side
from sdtvm.kernel.dense_result import Updatable
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.libraries import adopt
from sdtvm.runtime.signature import Shapes
from sdtvm.runtime.sparse_matrix import SparseMatrix


class Kernel(KernelAsMatrix):
    """One operator on one sparse matrix, compiled for one machine. Made by `build`, a session or `load`."""

    kind = "row_wise"
    _imag_sign = 1.0

    def __init__(self, side: Side, exported_transpose: Side | None = None) -> None:
        super().__init__(side)
        signature = self._program.entries["run"].signature
        self._operands = signature.names("broadcast")
        self._has_more_arguments = bool(self._operands) or self._is_complex
        self._exported_transpose = exported_transpose
        # Only the kernel made first holds the other: a cycle would keep GPU memory until a collection.
        self._twin: Callable[[], Kernel | None] = lambda: None
        self._twin_lock = fork_safe(threading.Lock())
        self._wide: Kernel | None = None
        self._followers: list[Updatable] = []

    def __call__(
        self,
        X: Any,
        *,
        out: Any = None,
        alpha: complex = 1.0,
        beta: complex = 0.0,
        values: Any = None,
        **operands: Any,
    ) -> Any:
        """`epilogue(alpha * A @ X + beta * out)`, written to `out` or to a fresh array of X's kind.

        `values` replaces A's values for this call only, and is given as for `update_values`.
        `operands` are the epilogue's, such as `bias=`. Each is broadcast to the result's shape.
        """
        if operands or self._has_more_arguments:
            return self._call({"X": X, **self._in_order(operands)}, out, alpha, beta, values)
        is_plain = values is None and type(alpha) is type(beta) is float and (out is not None or not beta)
        if is_plain and (result := self._native.run(X, out, alpha, beta)) is not None:
            return result
        return self._call({"X": X}, out, alpha, beta, values)

    @property
    @on_host("transposing the matrix")
    def T(self) -> Kernel:
        """The kernel of A's transpose, made on first use. The two share values, entry order and epilogue."""
        with self._twin_lock:
            if (twin := self._twin()) is None:
                twin = self._transposed()
                # One lock, or updates through the two could leave each with other values.
                self._twin, twin._twin, twin._twin_lock = (lambda: twin), weakref.ref(self), self._twin_lock
            return twin

    @property
    def H(self) -> Kernel:
        """The kernel of A's conjugate transpose. It is a view of `T`, and takes no further memory."""
        return self.T.conj()

    def conj(self) -> Kernel:
        """The kernel of A's conjugate, which is a view of this one. A real kernel is its own."""
        return ConjugateKernel(self) if self._is_complex else self

    def update_values(self, values: Any) -> None:
        with self._twin_lock:
            other = twin._side if (twin := self._twin()) else self._exported_transpose
            followers = [*self._followers, *(twin._followers if twin else ())]
            self._update(values, [*(side.executor for side in (self._side, other) if side), *followers])

    @on_host("exporting the kernel")
    def export(
        self, path: str | os.PathLike[str], *, transpose: bool = False, overwrite: bool = False
    ) -> None:
        """Write one file for `sdtvm.load`, with the current values. With `transpose` it holds `T` too.

        Without `overwrite`, only an empty file or another export is replaced.
        """
        file, kernels = self._export_file(path, overwrite), [self, self.T] if transpose else [self]
        with self._twin_lock:  # which an update holds
            values = [kernel._values() for kernel in kernels]
        self._write(file, list(map(Kernel._manifest, kernels, values)))

    def _widened(self) -> Kernel:
        if self._wide is None:
            from sdtvm.kernel.widening import Widening

            with self._twin_lock, on_host("widening the matrix"):  # so that it misses no update
                if self._wide is None:
                    wide = Kernel(self._recipe("wider kernel").widened(self._executor))
                    self._followers.append(Widening(self.dtype, wide._executor))
                    self._wide = wide
        return self._wide

    def _complex_scalars(self, alpha: complex, beta: complex, values: Any) -> tuple[float, ...]:
        return *super()._complex_scalars(alpha, beta, values), self._imag_sign if values is None else 1.0

    def _transposed(self) -> Kernel:
        if self._exported_transpose:
            return Kernel(self._exported_transpose, self._side)
        if self._side.recipe is None:
            raise NotExported("this export holds no transpose; write it with export(path, transpose=True)")
        return Kernel(self._side.recipe.transpose(self._executor))

    def _in_order(self, given: dict[str, Any]) -> dict[str, Any]:
        operands = {name: given.pop(name, None) for name in self._operands}
        if given:
            known = ", ".join(["out", "alpha", "beta", "values", *operands])
            raise InputTypeError(
                f"the kernel takes {known}, not {next(iter(given))}; an epilogue's operands are named by "
                'build, as in epilogue="bias"'
            )
        for name, array in operands.items():
            if array is None:
                raise InputTypeError(f"the epilogue needs {name}; call f(X, {name}=...)")
        return operands

    def _advise(self, name: str, shapes: Shapes) -> str | None:
        (rows, cols), shape = self.shape, shapes[name]
        if name != "X":
            return None
        if len(shape) in self._ranks:
            fits = {"pass X.T": shape[-1] == cols, "for the transposed product call f.T": shape[0] == rows}
            return ", or ".join(filter(fits.get, fits))
        if len(shape) == 1:
            return 'pass X[:, None], or build "spmv"'
        return 'build "spmm" for a matrix' if len(shape) == 2 else "reshape X"


class ConjugateKernel(Kernel):
    """It calls a complex kernel's own code on that kernel's memory. New values are the conjugate's."""

    _imag_sign = -1.0

    def __init__(self, original: Kernel) -> None:
        vars(self).update(vars(original))
        self._original = original

    @property
    def T(self) -> Kernel:
        return self._original.H

    def conj(self) -> Kernel:
        return self._original

    def update_values(self, values: Any) -> None:
        values = values.to_scipy() if isinstance(values, SparseMatrix) else values
        values = values if hasattr(values, "conj") else adopt("values", values)
        # torch's lazy conjugation fails on the values of a CSR tensor.
        self._original.update_values(getattr(values, "conj_physical", values.conj)())

    def rebind(self, A: Any) -> Any:
        return self._original.rebind(A)

    def diagonal(self, k: int = 0) -> NDArray:
        return self._original.diagonal(k).conj()

    def _widened(self) -> Kernel:
        return self._original._widened().conj()

    def _values(self) -> Manifest:
        return {name: own.view(self.dtype).conj().view(own.dtype) for name, own in super()._values().items()}
