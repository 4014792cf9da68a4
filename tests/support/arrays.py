"""The kinds of arrays that a kernel takes, on each backend."""

import numpy as np
import pytest

KINDS = [
    ("cpu", "numpy"),
    ("cpu", "torch"),
    ("emulated", "numpy"),
    ("emulated", "torch"),
    ("emulated", "in place"),
    ("real_gpu", "numpy"),
    ("real_gpu", "torch"),
    ("real_gpu", "torch cuda"),
    ("real_gpu", "cupy"),
]


class Kind:
    """A kernel, and the conversions to and from one kind of array."""

    def __init__(self, kernel, library):
        self.f = kernel
        if library.startswith("torch"):
            torch = pytest.importorskip("torch")
            self.new = lambda array: torch.tensor(array, device="cuda" if "cuda" in library else "cpu")
            self.host = lambda tensor: tensor.cpu().numpy()
        elif library == "cupy":
            cupy = pytest.importorskip("cupy")
            self.new, self.host = cupy.array, cupy.asnumpy
        else:
            self.new, self.host = np.array, np.asarray

    def misaligned(self, array):
        """Contiguous, but one element past an aligned address."""
        return self.new(np.concatenate([array.ravel()[:1], array.ravel()]))[1:].reshape(array.shape)

    def strided(self, array):
        return self.new(np.repeat(array, 2, axis=-1))[..., ::2]
