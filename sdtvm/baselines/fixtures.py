"""One matrix on the GPU or on the CPU: its operands, its baselines, and the clock that times them all."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sdtvm.baselines import cpu_baselines, timing
from sdtvm.baselines.baseline import Baseline, Failure
from sdtvm.baselines.numerics import Numerics, differing_rows, differing_samples
from sdtvm.machine.target import Target
from sdtvm.matrix.dtypes import FP8, result_dtype, working_dtype
from sdtvm.runtime.cpu import Cpu
from sdtvm.testing.awkward import fractions

Operands = tuple[Any, Any, Iterator[Baseline | Failure]]
"""X and Y for sdtvm, and the baselines that multiply by the same numbers."""


class GpuFixture:
    """torch is imported late, since the CPU's fixture runs without it."""

    time = staticmethod(timing.graph_us)

    def __init__(self, A: csr_array, numerics: Numerics, is_weights: bool, device: str = "cuda") -> None:
        import torch

        from sdtvm.baselines import cusparse

        self._allows_tf32, self._is_weights, self._eps = numerics.allows_tf32, is_weights, numerics.eps
        self._dtype = getattr(torch, numerics.dtype)
        if numerics.dtype == FP8:
            A = csr_array((A.data.astype(FP8).astype(A.dtype), A.indices, A.indptr), shape=A.shape)
        self._matrix = cusparse.DeviceMatrix(
            numerics.matrix(A), device, getattr(torch, numerics.baseline_dtype)
        )
        self._row_slack = torch.as_tensor(numerics.row_slack(A), device=device)
        # A capture that fails leaves torch's own generator unusable.
        self._generator = torch.Generator(device)

    def operands(self, k: int) -> Operands:
        from sdtvm.baselines import cusparse
        from sdtvm.baselines.references import references

        csr, width = self._matrix.csr, None if k == 1 else k
        Y, X = (cusparse.operand(rows, width, csr.values.dtype, csr.values.device) for rows in csr.shape)
        X.uniform_(-1, 1, generator=self._generator)
        own_x, own_y = X, Y
        if self._dtype != X.dtype:  # FP8
            own_x, own_y = X.to(self._dtype), Y.float()
            X.copy_(own_x)
        baselines = self._matrix.baselines(X, Y, self._allows_tf32, self._is_weights)
        others = references(csr, own_x, own_y, self._allows_tf32) if self._is_weights else ()
        return own_x, own_y, chain(baselines, others)

    def differing_rows(self, theirs: Any, ours: Any) -> int:
        return differing_rows(theirs, _no_half(ours), self._row_slack)

    def differing_own_rows(self, one: Any, other: Any) -> int:
        """Between two results of sdtvm."""
        return self.differing_rows(one, other)


class SddmmFixture(GpuFixture):
    """Its X is the pair of U and V."""

    def operands(self, k: int) -> Operands:
        values = self._matrix.csr.values
        U, V = (
            values.new_empty(rows, k).uniform_(-1, 1, generator=self._generator)
            for rows in self._matrix.csr.shape
        )
        E = values.new_zeros(len(values))
        return (U, V), E, self._matrix.sddmm_baselines(U, V, E)

    def differing_rows(self, theirs: Any, ours: Any) -> int:
        """Each entry counts as a row."""
        return differing_samples(_no_half(theirs) * self._matrix.csr.values, _no_half(ours), self._eps)

    def differing_own_rows(self, one: Any, other: Any) -> int:
        """Unlike cuSPARSE's, both hold A's values already."""
        return differing_samples(_no_half(one), _no_half(other), self._eps)


def _no_half(tensor: Any) -> Any:
    return tensor if tensor.is_complex() else tensor.float()


class CpuFixture:
    """SciPy and MKL have no 8-bit or 16-bit sparse product, so they get the rounded numbers as float32."""

    def __init__(self, A: csr_array, numerics: Numerics) -> None:
        self._dtype, self._row_slack = numerics.dtype, numerics.row_slack(A)
        self._wide, self._eps = working_dtype(np.dtype(self._dtype)), numerics.eps
        rounded = self._widened(numerics.matrix(A).data.astype(self._dtype, copy=False))
        self._matrix = csr_array((rounded, A.indices, A.indptr), shape=A.shape)

    @staticmethod
    def time(run: timing.Run, poison: timing.Run | None = None) -> float:
        if poison:
            poison()
        cpu_baselines.wait_until_idle()
        return timing.cpu_us(run)

    def operands(self, k: int) -> Operands:
        shapes = [(rows,) if k == 1 else (rows, k) for rows in self._matrix.shape]
        Y, X = np.zeros(shapes[0], result_dtype(self._dtype)), np.zeros(shapes[1], self._dtype)
        X[...] = fractions(X.shape, X.dtype, 0)
        widened = self._widened(X), self._widened(Y)
        return X, Y, cpu_baselines.baselines(self._matrix, *widened, Cpu().threads)

    def differing_rows(self, theirs: Any, ours: Any) -> int:
        return differing_rows(theirs, self._widened(ours), self._row_slack)

    def differing_own_rows(self, one: Any, other: Any) -> int:
        """Between two results of sdtvm."""
        return self.differing_rows(self._widened(one), other)

    def _widened(self, array: NDArray) -> NDArray:
        return array.astype(self._wide, copy=False)


class CpuSddmmFixture(CpuFixture):
    """Its X is the pair of U and V."""

    def operands(self, k: int) -> Operands:
        generator = np.random.default_rng(0)
        U, V = (fractions((rows, k), self._dtype, generator) for rows in self._matrix.shape)
        baseline = cpu_baselines.sampled_product(self._matrix, self._widened(U), self._widened(V))
        return (U, V), np.zeros(self._matrix.nnz, self._dtype), iter([baseline])

    def differing_rows(self, theirs: Any, ours: Any) -> int:
        """Each entry counts as a row."""
        return differing_samples(theirs, self._widened(ours), self._eps)


Fixture = GpuFixture | CpuFixture


def fixture_for(A: csr_array, numerics: Numerics, target: Target, is_weights: bool = False) -> Fixture:
    return GpuFixture(A, numerics, is_weights) if target.is_gpu else CpuFixture(A, numerics)
