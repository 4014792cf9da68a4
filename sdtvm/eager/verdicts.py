"""Where the check of a matrix tells the product behind it, and the host, that it has found a fault."""

from __future__ import annotations

import ctypes
from collections import defaultdict

from sdtvm.matrix import MAX_INDEX
from sdtvm.runtime.device import Device

_idle: dict[Device, list[Verdict]] = defaultdict(list)


class Verdict:
    """It serves one call at a time. Each has a new ticket, so nothing is cleared between calls."""

    def __init__(self, device: Device) -> None:
        self._idle = _idle[device]
        self._memory = device.allocate(4), device.allocate_for_host(4)
        self.on_device, self.on_host = (memory.address for memory in self._memory)
        self._word, self.ticket = ctypes.c_int32.from_address(self.on_host), 0
        self._word.value = 0
        device.fill(self._memory[0], 0)
        self.mark, self._wait = device.marker()

    def is_refusal(self) -> bool:
        """It waits for the work before the last `mark`."""
        self._wait()
        return self._word.value == self.ticket

    def give_back(self) -> None:
        self._idle.append(self)


def take_verdict(device: Device) -> Verdict:
    try:
        verdict = _idle[device].pop()
    except IndexError:
        verdict = Verdict(device)
    verdict.ticket = verdict.ticket % MAX_INDEX + 1
    return verdict
