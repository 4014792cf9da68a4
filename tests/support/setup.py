"""The places where a matrix can be analysed and packed."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import sdtvm
from sdtvm.analysis.device_pattern import moved_beside
from sdtvm.analysis.sources import vectors_on
from sdtvm.runtime.gpu import open_gpu
from tests.support.backends import BACKENDS


@cache
def emulated_gpu(backwards):
    from tests.support.emulator import EmulatedGpu

    return EmulatedGpu(backwards)


@dataclass(frozen=True)
class Place:
    gpu: object
    target: str

    @staticmethod
    def named(name, monkeypatch):
        if name == "cpu":
            return Place(None, "llvm")
        if name == "real_gpu":
            BACKENDS[name].activate(monkeypatch)
            return Place(open_gpu(0), "cuda")
        gpu = emulated_gpu("backwards" in name)
        monkeypatch.setattr("sdtvm.task.present_gpu", lambda *_: gpu)
        monkeypatch.setattr("sdtvm.kernel.recipe.open_device", lambda *_: gpu)
        return Place(gpu, "cuda -arch=sm_90")

    @property
    def is_emulated(self):
        return self.target.endswith("sm_90")

    def vector(self, array):
        return np.ascontiguousarray(array) if self.gpu is None else vectors_on(self.gpu, np.asarray(array))[0]

    def pattern(self, pattern):
        return moved_beside(self.vector(pattern.indptr[:1]), pattern)

    def build(self, op, A, **options):
        return sdtvm.build(op, A, target=self.target, **options)

    @contextmanager
    def downloads(self):
        """A list of the bytes of each array that comes back to the host."""
        sizes = []
        with pytest.MonkeyPatch.context() as patch:
            if self.gpu:
                read = self.gpu.read_into
                patch.setitem(
                    vars(self.gpu),
                    "read_into",
                    lambda to, memory: sizes.append(to.nbytes) or read(to, memory),
                )
            yield sizes
