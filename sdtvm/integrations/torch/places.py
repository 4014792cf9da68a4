"""Where a tensor lies, as sdtvm's device and torch's current stream on it."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from torch import Tensor

from sdtvm.eager.product import device_at
from sdtvm.integrations.torch.vectors import target_options
from sdtvm.runtime.libraries import Torch


class Place:
    def __init__(self, device: torch.device) -> None:
        gpu = target_options(device).get("device")
        self.device, self.stream = device_at(gpu), Torch(np.dtype(np.int32), gpu).stream
        self._device, self._counters = device, dict[int, Tensor]()

    def counters(self, stream: int, count: int) -> Tensor:
        """Zeros for launches on this stream, which must leave them so. A CUDA graph gets its own."""
        if self.device.is_capturing(stream):
            return torch.zeros(count, dtype=torch.int32, device=self._device)
        counters = self._counters.get(stream)
        if counters is None or counters.shape[0] < count:
            counters = self._counters[stream] = torch.zeros(2 * count, dtype=torch.int32, device=self._device)
        return counters


_place_at = cache(Place)


def place_of(tensor: Tensor) -> Place:
    return _place_at(tensor.device)
