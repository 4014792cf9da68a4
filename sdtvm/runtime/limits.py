"""What a device can hold and run, as plans must respect it."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Limits:
    """A GPU's figures are read from its driver. A CPU has the first five."""

    model: str
    arch: str
    """As a target names it: "sm_90" or "znver3"."""
    multiprocessors: int
    """For a CPU, the threads of a kernel."""
    cache_bytes: int
    """Of the last level."""
    memory_bytes: int
    block_threads: int = 0
    block_registers: int = 0
    block_shared_bytes: int = 0
    multiprocessor_threads: int = 0
    multiprocessor_registers: int = 0
    multiprocessor_shared_bytes: int = 0

    @property
    def is_gpu(self) -> bool:
        return self.block_threads > 0

    @property
    def identity(self) -> str:
        """Equal for devices on which a plan takes the same time."""
        return f"{self.model} ({self.arch}, {self.multiprocessors} processors)"

    @property
    def relative_size(self) -> float:
        """The threads that a GPU holds, over those of the H200 on which the heuristics' sizes were set."""
        held = self.multiprocessors * self.multiprocessor_threads
        return held / (HOPPER.multiprocessors * HOPPER.multiprocessor_threads) if self.is_gpu else 1.0

    @property
    def cache_share_bytes(self) -> int:
        """What one array may take of the cache and still stay there: the power of two below its size."""
        return 1 << max(self.cache_bytes - 1, 1).bit_length() - 1


ABSENT = "an absent GPU"
HOPPER = Limits("", "sm_90", 132, 50 << 20, 141 << 30, 1024, 1 << 16, 227 << 10, 2048, 1 << 16, 228 << 10)


def capability_of(arch: str) -> int:
    """90 for sm_90 and for sm_90a."""
    return int(arch[3:].rstrip("af"))


def assumed_limits(arch: str) -> Limits:
    """Of a GPU that is not there to ask. A block gets what every GPU of the architecture allows."""
    capability = capability_of(arch)
    shared = HOPPER.block_shared_bytes if capability == 90 else 99 << 10 if capability >= 80 else 48 << 10
    return replace(
        HOPPER,
        model=ABSENT,
        arch=arch,
        block_shared_bytes=shared,
        multiprocessor_shared_bytes=shared + 1024,
    )
