"""Conjugate gradients from cuSPARSE and cuBLAS in a CUDA graph, with the scalars on the device.

It is told how many iterations to make, so it never tests for convergence or waits for the host.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from ctypes import c_size_t, c_void_p
from functools import cache, partial

import torch
from cuda.pathfinder import load_nvidia_dynamic_lib
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sdtvm.baselines.baseline import Baseline
from sdtvm.baselines.cusparse import DeviceMatrix, operand
from sdtvm.baselines.timing import graph_us

_SCALARS_ON_DEVICE = 1  # a cublasPointerMode_t


class _Blas:
    def __init__(self) -> None:
        self._library, self._handle = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path), c_void_p()
        self._workspace = torch.empty(32 << 20, dtype=torch.uint8, device="cuda")  # or a capture allocates
        self._library.cublasCreate_v2(ctypes.byref(self._handle))
        self("SetPointerMode", _SCALARS_ON_DEVICE)

    def __call__(self, name: str, *arguments: object) -> None:
        passed = (c_void_p(own.data_ptr()) if isinstance(own, torch.Tensor) else own for own in arguments)
        if status := getattr(self._library, f"cublas{name}_v2")(self._handle, *passed):
            raise RuntimeError(f"cublas{name} gave the status {status}")

    def follow_stream(self) -> None:
        self("SetStream", c_void_p(torch.cuda.current_stream().cuda_stream))
        self("SetWorkspace", self._workspace, c_size_t(len(self._workspace)))


_blas = cache(_Blas)


def fastest_iteration(A: csr_array, b: NDArray, iterations: int) -> tuple[str, float, NDArray]:
    """cuSPARSE's best algorithm, the microseconds of an iteration with it, and x after so many."""
    blas, n, given = _blas(), len(b), torch.as_tensor(b, device="cuda")
    p, q, r, minus_x = (operand(n, None, torch.float64) for _ in range(4))
    zero, curvature, ratio, *rho = torch.zeros(5, dtype=torch.float64, device="cuda")

    def start() -> None:
        p.copy_(given), r.copy_(given), minus_x.zero_(), rho[0].copy_(given @ given)

    def iterate(multiply: Callable[[], None]) -> None:
        blas.follow_stream()
        multiply()
        blas("Ddot", n, p, 1, q, 1, curvature)
        torch.addcdiv(zero, rho[0], curvature, value=-1, out=ratio)
        blas("Daxpy", n, ratio, p, 1, minus_x, 1)
        blas("Daxpy", n, ratio, q, 1, r, 1)
        blas("Ddot", n, r, 1, r, 1, rho[1])
        torch.div(rho[1], rho[0], out=ratio)
        torch.addcmul(r, ratio, p, out=p)  # one launch, where cuBLAS has two
        rho.reverse()

    def baselines() -> Iterator[Baseline]:
        return (own for own in matrix.baselines(p, q) if isinstance(own, Baseline))

    matrix, times = DeviceMatrix(A), {}
    for own in baselines():
        start()
        iterate(own.run)  # which loads its kernels
        times[own.name] = graph_us(partial(iterate, own.run))
    best = min(times, key=times.__getitem__)
    for own in baselines():
        if own.name == best:
            start()
            for _ in range(iterations):
                iterate(own.run)
            break
    return best, times[best], -minus_x.cpu().numpy()
