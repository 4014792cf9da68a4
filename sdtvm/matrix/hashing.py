"""Spreading integers evenly, for samples that are the same on every run."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

GOLDEN = 0x9E3779B1  # A prime close to 2**32 over the golden ratio, so its multiples spread evenly.


def scramble(keys: NDArray[np.integer]) -> NDArray[np.uint32]:
    """A hash of each."""
    mixed = ~keys.astype(np.uint32)  # Otherwise 0 would hash to 0.
    for _ in range(2):
        mixed *= np.uint32(GOLDEN)
        mixed ^= mixed >> 15
    return mixed
