"""The memory that a kernel keeps apart for each queue, so that concurrent calls are safe."""

from __future__ import annotations

import threading

from sdtvm.runtime.device import Device, Memory
from sdtvm.runtime.forks import fork_safe


class QueueMemory:
    def __init__(self, device: Device) -> None:
        self._device, self.lock = device, fork_safe(threading.Lock())
        self._current: dict[str, Memory] = {}
        self._outgrown: list[Memory] = []

    def address(self, name: str, nbytes: int) -> int:
        """The address of at least `nbytes`. They are zero when first handed out."""
        held = self._current.get(name)
        if held is None or held.nbytes < nbytes:
            if held is not None:
                # Queued launches may still use it. Doubling keeps all that is outgrown under the newest size.
                self._outgrown.append(held)
                nbytes = max(nbytes, 2 * held.nbytes)
            held = self._device.allocate(nbytes)
            self._device.fill(held, 0)
            self._current[name] = held
        return held.address

    def count(self, name: str) -> Memory:
        if name not in self._current:
            self._current[name] = self._device.allocate_for_host(8)
        return self._current[name]
