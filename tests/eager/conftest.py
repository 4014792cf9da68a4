"""The libraries and devices on which `matmul` runs."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.eager import in_place
from tests.support.backends import BACKENDS


@dataclass(frozen=True)
class Library:
    name: str
    module: object = np

    @property
    def is_torch(self):
        return self.name.startswith("torch")

    def dense(self, array):
        if self.is_torch:
            return self.module.tensor(array, device="cuda" if "cuda" in self.name else "cpu")
        return self.module.array(array)

    def host(self, array):
        return array.cpu().numpy() if self.is_torch else array.get() if self.name == "cupy" else array

    def csr(self, A, index=np.int32, **replaced):
        """With exactly A's arrays, or those given in their place. Nothing checks them."""
        arrays = {"indptr": A.indptr, "indices": A.indices} | replaced
        indptr, indices = (self.dense(np.array(own, index)) for own in arrays.values())
        data = self.dense(A.data)
        if self.is_torch:
            return self.module.sparse_csr_tensor(indptr, indices, data, A.shape, check_invariants=False)
        sparse = pytest.importorskip("cupyx.scipy.sparse") if self.name == "cupy" else sp
        matrix = sparse.csr_matrix(A.shape, dtype=A.dtype)
        matrix.indptr, matrix.indices, matrix.data = indptr, indices, data
        return matrix


@pytest.fixture(params=["scipy", "torch", "emulated", "emulated backwards", "torch cuda", "cupy"])
def library(request, monkeypatch):
    name = request.param
    if name in ("torch cuda", "cupy"):
        BACKENDS["real_gpu"].activate(monkeypatch)
    if name.startswith("emulated"):
        gpu = emulated_gpu("backwards" in name)
        for module in ("in_place", "dense"):
            monkeypatch.setattr(f"sdtvm.eager.{module}.device_at", lambda _: gpu)
    in_place._route.cache_clear()
    yield Library(name, pytest.importorskip(name.split()[0]) if name.startswith(("torch", "cupy")) else np)
    in_place._route.cache_clear()


@cache
def emulated_gpu(backwards):
    from tests.support.emulator import EmulatedGpu

    return EmulatedGpu(backwards, ordinal=None)
