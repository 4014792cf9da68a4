"""Krylov solvers with SciPy's signature, whose loops run on the device."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.linalg import norm

from sdtvm.eager.fused.function import fuse, is_matrix
from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count
from sdtvm.fusion.trace import break_if, is_tracing, repeat
from sdtvm.runtime.libraries import adopt

__all__ = ["bicgstab", "cg"]

_CONVERGED, _NOT_FINITE, _INDEFINITE = 0, -1, -2
_RHO_BREAKDOWN, _OMEGA_BREAKDOWN = -10, -11  # as in SciPy
_ZERO_DIAGONAL, _B_NOT_FINITE, _B_OUT_OF_RANGE = -100, -101, -102
_ERRORS = {
    _ZERO_DIAGONAL: 'M="jacobi" divides by the diagonal of A, which holds a zero; pass another M, or None',
    _B_NOT_FINITE: "b holds NaN or inf; pass finite numbers",
    _B_OUT_OF_RANGE: "the squares of b would overflow or underflow; scale its largest element to about 1",
}
_RANGE = 1e100
_DRIFTED = -1000  # less the iterations, in one scalar since each one read back waits for the device
_RESTARTS = 2  # the first removes the recurrence's drift; later ones gain little against x's own rounding


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
) -> tuple[Any, int]:
    """Solve `A @ x = b` for a Hermitian, definite A by conjugate gradients. It returns x and `info`.

    A is a sparse matrix, a kernel or an operator. So is M, unless it is None or "jacobi". `info` is 0 once
    `norm(b - A @ x)` is at most `max(rtol * norm(b), atol)`, the number of iterations if that was not
    reached, and negative after a breakdown.
    """
    return _solve("cg", A, b, x0, rtol, atol, maxiter, M, callback)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
) -> tuple[Any, int]:
    """Solve `A @ x = b` for any square A by BiCGSTAB. The arguments and results are those of `cg`."""
    return _solve("bicgstab", A, b, x0, rtol, atol, maxiter, M, callback)


class _System:
    """What the methods share, as values of a fused function: the start, and the reasons to stop."""

    def __init__(
        self, A: Any, b: Any, x0: Any, rtol: Any, atol: Any, maxiter: Any, M: Any, callback: Any
    ) -> None:
        self.A, self._b, self._M, self._maxiter, self._callback = A, b, M, maxiter, callback
        self._b_norm, largest = norm(b), abs(b).max()
        self.tolerance, self._is_zero = np.maximum(atol, rtol * self._b_norm), largest <= 0
        self._fault = np.where(
            self._is_zero | (largest > 1 / _RANGE) & (largest < _RANGE), 0, _B_OUT_OF_RANGE
        )
        self._fault = np.where(self._is_zero | np.isfinite(largest), self._fault, _B_NOT_FINITE)
        if M == "jacobi":
            self._inverse = 1 / A.diagonal()
            self._fault = np.where((A.diagonal() == 0).sum(), _ZERO_DIAGONAL, self._fault)
        self.x = 0 if x0 is None else self.precondition(b) if isinstance(x0, str) else x0
        self.r = b if x0 is None else b - A @ self.x
        self.eps = float(np.finfo(b.dtype).eps)
        # Below this x no longer changes, and the recurrence would go on until it underflows and diverges.
        self._least = np.maximum(self.tolerance, self.eps**2 * self._b_norm)

    def precondition(self, r: Any) -> Any:
        return r if self._M is None else self._inverse * r if self._M == "jacobi" else self._M @ r

    def stop_if_done(self, x: Any, residual: Any, iteration: Any) -> None:
        """In SciPy's order, in which the last iteration's residual no longer counts."""
        break_if(self._fault, x, self._fault, iteration)
        break_if(self._is_zero, 0, _CONVERGED, iteration)
        break_if(iteration == self._maxiter, x, iteration, iteration)
        break_if(
            residual <= self._least, x, np.where(residual <= self.tolerance, _CONVERGED, iteration), iteration
        )
        break_if(~np.isfinite(residual), x, _NOT_FINITE, iteration)

    def report(self, x: Any) -> None:
        if self._callback:
            self._callback(x)

    def verified(self, x: Any, info: Any, iterations: Any) -> tuple[Any, Any]:
        """Rounding lets the recurrence's residual drift from the true one, so it can converge alone."""
        is_false = (info == _CONVERGED) & ~self._is_zero & ~(norm(self._b - self.A @ x) <= self.tolerance)
        return x, np.where(is_false, _DRIFTED - iterations, info)


def _conjugate_gradients(system: _System) -> Any:
    def step(x: Any, r: Any, p: Any, rho: Any, sign: Any, residual: Any, iteration: Any) -> Any:
        system.stop_if_done(x, residual, iteration)
        q = system.A @ p
        curvature = np.vdot(p, q).real
        break_if(~np.isfinite(rho / curvature) & (curvature != 0), x, _NOT_FINITE, iteration)
        break_if((rho == 0) | (curvature == 0) | (sign * curvature < 0), x, _INDEFINITE, iteration)
        alpha = rho / curvature
        x = x + alpha * p
        r = r - alpha * q
        system.report(x)
        z = system.precondition(r)
        next_rho = np.vdot(r, z).real
        p = z + next_rho / rho * p
        return x, r, p, next_rho, np.sign(curvature), norm(r), iteration + 1

    r, z = system.r, system.precondition(system.r)
    return repeat(step, system.x, r, z, np.vdot(r, z).real, 0, norm(r), 0)


def _bicgstab(system: _System) -> Any:
    def step(x: Any, r: Any, p: Any, rho: Any, omega: Any, residual: Any, iteration: Any) -> Any:
        system.stop_if_done(x, residual, iteration)
        break_if(omega == 0, x, _OMEGA_BREAKDOWN, iteration)
        break_if(abs(rho) <= tiny * residual * first_residual, x, _RHO_BREAKDOWN, iteration)
        p_hat = system.precondition(p)
        v = system.A @ p_hat
        break_if(np.vdot(shadow, v) == 0, x, _OMEGA_BREAKDOWN, iteration)
        alpha = rho / np.vdot(shadow, v)
        break_if(~np.isfinite(alpha), x, _NOT_FINITE, iteration)
        x = x + alpha * p_hat
        s = r - alpha * v
        break_if(norm(s) <= system.tolerance, x, _CONVERGED, iteration + 1)
        s_hat = system.precondition(s)
        t = system.A @ s_hat
        omega = np.where(norm(t) == 0, 0, np.vdot(t, s) / np.vdot(t, t).real)
        x = x + omega * s_hat
        r = s - omega * t
        system.report(x)
        next_rho = np.vdot(shadow, r)
        p = r + next_rho / rho * (alpha / omega) * (p - omega * v)
        return x, r, p, next_rho, omega, norm(r), iteration + 1

    shadow, first_residual, tiny = system.r, norm(system.r), system.eps**2
    return repeat(step, system.x, shadow, shadow, np.vdot(shadow, shadow), 1, first_residual, 0)


@fuse
def _run(
    method: str, A: Any, b: Any, x0: Any, rtol: Any, atol: Any, maxiter: Any, M: Any, callback: Any
) -> Any:
    system = _System(A, b, x0, rtol, atol, maxiter, M, callback)
    return system.verified(*(_conjugate_gradients if method == "cg" else _bicgstab)(system))


def _solve(
    method: str, A: Any, b: Any, x0: Any, rtol: Any, atol: Any, maxiter: Any, M: Any, callback: Any
) -> tuple[Any, int]:
    if is_tracing():
        raise InputError(f"a fused function cannot call {method}; call it before or after that function")
    if not is_matrix(A):
        raise InputTypeError(
            f"A must be a matrix, a kernel or an operator, not {type(A).__name__}; convert it"
        )
    if not (M is None or is_matrix(M) or (isinstance(M, str) and M == "jacobi")):
        raise InputTypeError(
            f'M must be None, "jacobi", a matrix, a kernel or an operator, not {M!r:.60}; '
            "wrap a function in a LinearOperator"
        )
    if callback is not None and not callable(callback):
        raise InputTypeError(f"callback must be a function of x, not {type(callback).__name__}; pass one")
    rtol, atol = _tolerance("rtol", rtol), _tolerance("atol", atol)
    b, x0 = _vector("b", b), x0 if x0 is None or (isinstance(x0, str) and x0 == "Mb") else _vector("x0", x0)
    maxiter = max(10 * b.shape[0], 1) if maxiter is None else as_count("maxiter", maxiter, least=1)
    x, done, report = x0, 0, callback and (lambda x: callback(x))
    for _ in range(1 + _RESTARTS):
        x, code = _run(method, A, b, x, rtol, atol, maxiter - done, M, report)
        if (info := int(code)) in _ERRORS:
            raise InputError(_ERRORS[info])
        if info > _DRIFTED:
            return x, info + done if info > 0 else info
        if (done := done + max(_DRIFTED - info, 1)) == maxiter:
            break
    return x, done


def _tolerance(name: str, given: Any) -> float:
    number = given.item() if getattr(given, "ndim", None) == 0 else given
    if not (isinstance(number, Real) and float(number) >= 0):
        raise InputError(f"{name} must be a real number that is not negative, got {given!r}")
    return float(number)


def _vector(name: str, given: Any) -> Any:
    array = adopt(name, np.asarray(given) if isinstance(given, list | tuple | np.matrix) else given)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise InputError(
            f"{name} must have the shape (n,) or (n, 1), got {tuple(array.shape)}; solve for each column"
        )
    return array
