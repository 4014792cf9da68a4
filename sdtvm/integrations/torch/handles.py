"""A handle is a small CPU tensor that stands for a matrix's kernels.

To torch it is an input like any other. So a compiled graph holds no trace of the matrix and serves any
other, and a backward pass that saves the handle keeps the kernels alive.
"""

from __future__ import annotations

import secrets
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from sdtvm.errors import InputError
from sdtvm.integrations.torch.kernels import Kernels

_alive: WeakValueDictionary[int, Kernels] = WeakValueDictionary()


class _Owner(np.ndarray):
    """A tensor's storage holds the array that it was made from, for as long as any alias lives."""

    kernels: Kernels


def handle_for(kernels: Kernels) -> Tensor:
    number = secrets.randbits(63)  # so that a handle saved by another process names nothing here
    owner = np.array([number], np.int64).view(_Owner)
    owner.kernels = _alive[number] = kernels
    with torch.inference_mode(False):  # or it could never be saved for a backward pass
        return torch.from_numpy(owner)


def renewed(handle: Tensor) -> Tensor:
    """A handle for the same kernels, once their values have changed. The old one and its copies then fail."""
    return handle_for(_alive.pop(handle.item()))


def kernels_of(handle: Tensor) -> Kernels:
    try:
        return _alive[handle.item()]
    except KeyError:
        raise InputError(
            "the SparseMM that this graph was made with is gone, or its values have been modified in place "
            "since; keep it alive, and update it after the backward pass"
        ) from None
