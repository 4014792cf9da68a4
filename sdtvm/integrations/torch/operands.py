"""Checking a caller's tensors, and casting them under autocast. torch.compile traces all of this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sdtvm.errors import InputError, InputTypeError

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
SUMMED_DTYPES = (*DTYPES, torch.complex64, torch.complex128)
"""Those of the products that compare no numbers."""


def taken(
    role: str,
    tensor: Any,
    device: torch.device,
    dtype: torch.dtype | None,
    source: str,
    allowed: tuple[torch.dtype, ...] = DTYPES,
) -> Tensor:
    """The tensor as autocast leaves it, if it is dense, on the device, and of the dtype that `source` has."""
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        kind = f"a {tensor.layout} tensor" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise InputTypeError(f"expected {role} to be a dense torch tensor, got {kind}; convert it")
    if tensor.device != device:
        raise InputError(
            f"expected {role} on {device}, where the matrix is, got it on {tensor.device}; "
            "move one of them with .to"
        )
    found, given = tensor.dtype, tensor.dtype
    device_type = "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device_type):
        found, dtype = _autocast(found, device_type), _autocast(dtype, device_type)
    if dtype is not None and found != dtype:
        raise InputTypeError(
            f"expected {role} of dtype {dtype}, that of {source}, got {given}; convert one of them with .to"
        )
    if found not in allowed:
        cause = ", which has no order for a maximum or a softmax" if found in SUMMED_DTYPES else ""
        raise InputTypeError(
            f"expected {role} of one of the dtypes {allowed}, got {given}{cause}; convert it with .to"
        )
    return tensor if found == given else tensor.to(found)


def require_shape(role: str, tensor: Tensor, *expected: int | str) -> None:
    """Of the last dimensions. A name stands for any size."""
    shape, rank = tensor.shape, len(expected)
    if len(shape) < rank or any(
        not isinstance(size, str) and size != shape[place - rank] for place, size in enumerate(expected)
    ):
        raise InputError(
            f"expected {role} of shape (..., {', '.join(map(str, expected))}), got {tuple(shape)}"
        )


def require_broadcast(roles: str, first: Sequence[int], second: Sequence[int]) -> None:
    pairs = zip(first[::-1], second[::-1])  # noqa: B905 (torch 2.8 traces strict=False as if it were True)
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise InputError(
            f"expected {roles} to have leading dimensions that broadcast, "
            f"got {tuple(first)} and {tuple(second)}"
        )


@torch.compiler.disable
def exactly_as(integers: Tensor, dtype: torch.dtype) -> Tensor:
    """It waits for the device."""
    converted = integers.to(dtype)
    if (is_changed := converted.real.to(integers.dtype) != integers).any() or converted.isinf().any():
        value = integers[is_changed | converted.isinf()][0].item()
        raise InputError(
            f"the matrix holds the integer {value}, which {dtype} would round; "
            + "work in torch.float64, or " * (float(value) == value)
            + f"to allow rounding convert the matrix with .to({dtype})"
        )
    return converted


def conjugated(tensor: Any) -> Any:
    """In memory. None and real tensors stay.

    By torch's convention, a complex product's gradients are the conjugates of the real formulas on conj(G).
    """
    return tensor.conj_physical() if tensor is not None and tensor.is_complex() else tensor


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which numbers of this one are added up."""
    return dtype if dtype == torch.float64 or dtype.is_complex else torch.float32


def _autocast(dtype: torch.dtype | None, device_type: str) -> torch.dtype | None:
    """As for torch.mm, which leaves float64 alone."""
    is_cast = dtype is not None and dtype.is_floating_point and dtype != torch.float64
    return torch.get_autocast_dtype(device_type) if is_cast else dtype
