"""Memory for a kernel's results, used again when the caller lets go of one.

Fresh pages take longer than most products, and so does freeing on a GPU, which waits for every stream.
One kernel's results all have the same size, and a loop holds two at most, so one spare a stream is enough.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import NamedTuple

from sdtvm.runtime.device import Device, Memory

_MOST_STREAMS = 4  # that have a spare; bounds the memory of a caller whose streams never repeat


class CsrMemory(NamedTuple):
    indptr: Memory
    indices: Memory
    values: Memory

    @property
    def addresses(self) -> tuple[int, int, int]:
        return self.indptr.address, self.indices.address, self.values.address


class Pool:
    def __init__(self) -> None:
        self._spares: dict[Hashable, CsrMemory] = {}

    def take(self, stream: Hashable) -> CsrMemory | None:
        """A spare on which all work was queued on the stream of this identity, ahead of any new work."""
        return self._spares.pop(stream, None)

    def give(self, memory: CsrMemory, last_stream: Hashable) -> None:
        if len(self._spares) >= _MOST_STREAMS:
            self.empty()
        self._spares[last_stream] = memory

    def empty(self) -> None:
        self._spares.clear()


class Lease:
    """A result's memory. Every view of it holds the lease, and the last to go returns it to the pool."""

    __slots__ = ("_has_structure", "_is_shared", "_pool", "_writer", "device", "memory")

    def __init__(self, device: Device, memory: CsrMemory, stream: int, pool: Pool | None) -> None:
        self.device, self.memory, self._writer = device, memory, device.stream_identity(stream)
        self._pool = None if pool is None else weakref.ref(pool)
        self._has_structure = False
        """Whether the columns are known to have been written."""
        self._is_shared = False
        """Whether a second stream has used it. Freeing waits for every stream, and a pool would not."""

    def use_on(self, stream: int) -> None:
        """Note a use. As with any array, ordering it after work on other streams is up to the caller."""
        if self._is_other(stream):
            self._is_shared = True

    def write_on(self, stream: int) -> None:
        """Note a write of the values. Columns that are still being written would send it out of bounds."""
        if self._is_other(stream):
            (self.use_on if self._has_structure else self.hand_to)(stream)
            self._writer = self.device.stream_identity(stream)

    def hand_to(self, stream: int) -> None:
        """Make the contents safe to read on this stream."""
        self.use_on(stream)
        if self._is_other(stream) and not self.device.is_capturing(stream):
            self.device.synchronize()
            self._has_structure = True

    def _is_other(self, stream: int) -> bool:
        return self.device.stream_identity(stream) != self._writer

    def __del__(self) -> None:
        if self._is_shared:
            self.device.retire(self.memory.values)
        elif self._pool is not None and (pool := self._pool()) is not None:
            pool.give(self.memory, self._writer)
