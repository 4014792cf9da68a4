"""The words by which a kernel reports to the host, such as that a matrix has a fault."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from typing import Any, Self

from sdtvm.matrix import MAX_INDEX
from sdtvm.runtime.device import Device

_idle: dict[tuple[type, Device], list[Any]] = defaultdict(list)


class StatusWord:
    """An int32 that kernels write, and the host reads as `cell`. `wait` awaits the work before a `mark`."""

    def __init__(self, device: Device) -> None:
        self._memory, self._idle = device.allocate_for_host(4), _idle[type(self), device]
        self.address, self.cell = self._memory.address, ctypes.c_int32.from_address(self._memory.address)
        self.cell.value = 0
        self.mark, self.wait = device.marker()

    @classmethod
    def take(cls, device: Device) -> Self:
        """For one call, which gives it back. Pinning memory for a new one takes over a millisecond."""
        try:
            return _idle[cls, device].pop()
        except IndexError:
            return cls(device)

    def give_back(self) -> None:
        self._idle.append(self)


class Verdict(StatusWord):
    """Of a matrix's check. A fault writes the call's `ticket`, so nothing is cleared between calls."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.on_device, self.ticket = device.allocate(4), 1
        """The copy that the product behind the check reads."""
        device.fill(self.on_device, 0)

    def is_refusal(self) -> bool:
        self.wait()
        return self.cell.value == self.ticket

    def give_back(self) -> None:
        self.ticket = self.ticket % MAX_INDEX + 1
        self._idle.append(self)
