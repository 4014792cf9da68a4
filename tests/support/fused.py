"""Where a test runs a fused function, and the same function in plain NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.eager.fused import function, matrices, run
from tests.support.places import Host, TorchGpu
from tests.support.setup import Place

SITES = ["cpu", "emulated", "real_gpu"]


@dataclass(frozen=True)
class Site:
    place: Place
    arrays: Any
    monkeypatch: pytest.MonkeyPatch

    @staticmethod
    def named(name, monkeypatch):
        """Even a small matrix gets several blocks."""
        place = Place.named(name, monkeypatch)
        set_block_work(monkeypatch, 64)
        if place.is_emulated:
            monkeypatch.setattr(function, "device_at", lambda _: place.gpu)
        return Site(place, TorchGpu() if name == "real_gpu" else Host(), monkeypatch)

    def call(self, fused, *arguments, **named):
        """With NumPy's arrays, and for NumPy's."""
        results = fused(*map(self._put, arguments), **{name: self._put(own) for name, own in named.items()})
        return tuple(map(self.get, results)) if isinstance(results, tuple) else self.get(results)

    def get(self, result):
        return result if isinstance(result, int) else self.arrays.get(result)

    def all_are_large(self):
        """Kernels then multiply by their own launches."""
        for name in ("_MOST_ON_GPU", "_MOST_ON_CPU"):
            self.monkeypatch.setattr(matrices, name, 0)

    def _put(self, given):
        return self.arrays.put(given) if isinstance(given, np.ndarray) else given


def set_block_work(monkeypatch, work):
    for name in ("_GPU_BLOCK_WORK", "_CPU_BLOCK_WORK"):
        monkeypatch.setattr(run, name, work)


class _Break(Exception):
    pass


class Eager:
    """`repeat` and `break_if` as their docs define them."""

    @staticmethod
    def repeat(step, *state):
        try:
            while True:
                state = after if isinstance(after := step(*state), tuple) else (after,)
        except _Break as stop:
            return stop.args if len(stop.args) != 1 else stop.args[0]

    @staticmethod
    def break_if(condition, *results):
        if condition:
            raise _Break(*results)


def numbers(shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, *np.atleast_1d(shape)))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def dominant(size=150, dtype=np.float64, is_hermitian=True):
    """A matrix whose diagonal outweighs the rest, so that few iterations solve it."""
    A = sp.random_array((size, size), density=min(4 / size, 1), format="csr", rng=np.random.default_rng(1))
    A = sp.csr_array((numbers(A.nnz, dtype), A.indices, A.indptr), A.shape)
    A = A + A.conj().T if is_hermitian else A
    return sp.csr_array(A + sp.diags_array(8 + 2 * abs(A).sum(axis=1))).astype(dtype)
