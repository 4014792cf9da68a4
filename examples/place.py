"""Where an example keeps its vectors: on the GPU with CuPy, or on the CPU with NumPy."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Place:
    target: str

    @staticmethod
    def best() -> Place:
        with suppress(ImportError, RuntimeError):  # no CuPy, or no driver
            if import_module("cupy").cuda.runtime.getDeviceCount():
                return Place("cuda")
        return Place("llvm")

    @property
    def is_gpu(self) -> bool:
        return self.target == "cuda"

    def array(self, host: NDArray) -> Any:
        """A copy in this place."""
        return (import_module("cupy") if self.is_gpu else np).array(host)

    def to_host(self, array: Any) -> NDArray:
        return array.get() if self.is_gpu else array
