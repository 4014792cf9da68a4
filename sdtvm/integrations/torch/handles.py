"""A handle is a small CPU tensor that stands for a matrix's kernels.

To torch it is an input like any other. So a compiled graph holds no trace of the matrix and serves any
other, and a backward pass that saves the handle keeps the kernels alive. An exported program must outlive
the process, so there the handle goes on with the matrix itself.
"""

from __future__ import annotations

import secrets
import weakref

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from sdtvm.errors import InputError
from sdtvm.integrations.torch import snapshots
from sdtvm.integrations.torch.kernels import Kernels

_alive: weakref.WeakValueDictionary[int, Kernels] = weakref.WeakValueDictionary()


class _Owner(np.ndarray):
    """A tensor's storage holds the array that it was made from, for as long as any alias lives."""

    kernels: Kernels


def handle_for(kernels: Kernels, number: int | None = None) -> Tensor:
    """With the `number` of an earlier handle, it is a copy of that one."""
    number = _new_number() if number is None else number
    owner = np.array([number], np.int64).view(_Owner)
    owner.kernels = _alive[number] = kernels
    with torch.inference_mode(False):  # or it could never be saved for a backward pass
        return torch.from_numpy(owner)


def standalone_handle(kernels: Kernels) -> Tensor:
    """For the matrix as it is now. A tracer does not see it made, and takes it for a constant."""
    with _disable_current_modes(), torch.inference_mode(False):
        if (handle := kernels.snapshot()) is None:
            handle = torch.from_numpy(np.append(np.int64(_new_number()), snapshots.encoded(kernels)))
            kernels.snapshot = weakref.ref(handle)
        return handle


def renewed(handle: Tensor) -> Tensor:
    """A handle for the same kernels, once their values have changed. The old one and its copies then fail."""
    return handle_for(_alive.pop(handle.item()))


def is_handle(tensor: Tensor) -> bool:
    """And not a graph's grouped edges."""
    return tensor.dtype is torch.int64


def kernels_of(handle: Tensor) -> Kernels:
    is_standalone = handle.shape[0] > 1
    number = (handle[0] if is_standalone else handle).item()
    if (kernels := _alive.get(number)) is not None:
        return kernels
    if not is_standalone:
        raise InputError(
            "the SparseMM that this graph was made with is gone, or its values have been modified in place "
            "since; keep it alive, and update it after the backward pass"
        )
    kernels = _alive[number] = snapshots.decoded(handle[1:].cpu().numpy())
    weakref.finalize(handle.untyped_storage(), lambda _: None, kernels)  # which holds them until then
    return kernels


def _new_number() -> int:
    return secrets.randbits(63)  # so that a handle saved by another process names nothing here
