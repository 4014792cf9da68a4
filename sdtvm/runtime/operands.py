"""Taking a caller's arrays: checking them, and bringing them where the device can read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from sdtvm.errors import DeviceError, InputError, InputTypeError
from sdtvm.runtime.cpu import Absent
from sdtvm.runtime.device import Device
from sdtvm.runtime.libraries import Library, adopt, library_class

Operand = tuple[Library, Any]


class OperandTaker:
    """What every kind of kernel does with its operands."""

    def __init__(self, name: str, device: Device, dtype: np.dtype) -> None:
        self._name, self._device, self.dtype = name, device, dtype
        self._libraries: dict[type, Library] = {}

    def __reduce__(self) -> NoReturn:
        raise InputTypeError(
            "a kernel cannot be copied or pickled; export and load it, or build another with plan=f.plan"
        )

    def _require_device(self) -> None:
        if isinstance(self._device, Absent):
            raise DeviceError(self._device.reason)

    def _operand(self, role: str, array: Any) -> Operand:
        self._require_device()
        given, array = array, adopt(role, array)
        library = self._libraries.get(type(given))
        if library is None:
            owner = library_class(array)
            assert owner is not None
            library = owner(self.dtype, self._device.ordinal)
        library.check(role, array)
        if array is given:
            self._libraries[type(array)] = library
        else:
            library.is_borrowed = True
        if (gpu := library.gpu_of(array)) not in (None, self._device.ordinal):
            raise InputError(
                f"{role} is on GPU {gpu}, and the kernel runs on {self._device.name}; "
                f'move {role} there, or build with target="cuda", device={gpu}'
            )
        return library, array

    def _values_operand(self, role: str, values: Any, entries: int, matrix: str = "A") -> Operand:
        library, values = self._operand(role, values)
        if tuple(values.shape) != (entries,):
            raise InputError(
                f"{self._name} expects {role} of shape ({entries},), got {tuple(values.shape)}; "
                f"pass one value for each stored entry, in the order of {matrix}.data"
            )
        return library, values

    def _reach(self, library: Library, array: Any, keep: bool = True) -> tuple[int, Any]:
        """An address at which the device finds the array's elements, and what holds them there."""
        if not self._is_elsewhere(library, array):
            array = array if library.address(array) is not None else library.compact(array)
            return library.layout(array)[0], array
        host = np.asarray(library.on_host(array), self.dtype)  # in this machine's byte order
        memory = self._device.upload(host) if keep else self._device.allocate(host.nbytes)
        return memory.address, memory

    @contextmanager
    def _reading(self, library: Library, array: Any) -> Iterator[tuple[int, int]]:
        """An address and a stream for work that reads the array. A host array waits for the GPU."""
        address, _copy = self._reach(library, array)
        if self._is_elsewhere(library, array):
            self._device.synchronize()
            yield address, 0
            self._device.synchronize()
        else:
            yield address, (stream := library.stream())
            self._hold_borrowed([(library, array)], stream)

    def _hold_borrowed(self, operands: Iterable[Operand], stream: int) -> None:
        """After queueing work on them. Their owner would reuse their memory as soon as they are dropped."""
        if borrowed := [array for library, array in operands if library.is_borrowed]:
            self._device.hold(borrowed, stream)

    def _is_elsewhere(self, library: Library, array: Any) -> bool:
        return library.gpu_of(array) != self._device.ordinal
