"""Where a tensor lies, as sdtvm's device and torch's current stream on it."""

from __future__ import annotations

from collections.abc import Hashable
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
        self.counters: dict[Hashable, Tensor] = {}
        """Zeros for the launches on each stream, which leave them so."""
        with torch.inference_mode(False):
            self.empty = torch.empty(0, dtype=torch.int32, device=device).new_empty


class Scratch:
    """Memory for a launch on the current stream. It must live until that is queued."""

    def __init__(self, place: Place) -> None:
        self._place, self.stream = place, place.stream()

    def words(self, count: int) -> int:
        self._words = self._place.empty(count)
        return self._words.data_ptr()

    def counters(self, count: int) -> int:
        """A CUDA graph gets its own."""
        place, stream = self._place, self.stream
        key = stream and place.device.stream_identity(stream)
        if stream and place.device.is_capturing(stream):
            self._counters = place.empty(count).zero_()
        elif (known := place.counters.get(key)) is not None and known.shape[0] >= count:
            self._counters = known
        else:
            self._counters = place.counters[key] = place.empty(2 * count).zero_()
        return self._counters.data_ptr()


_place_at = cache(Place)


def place_of(tensor: Tensor) -> Place:
    return _place_at(tensor.device)
