"""The arrays of one call of a fused function, which are of its first vector's kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sdtvm.errors import InputTypeError
from sdtvm.runtime.device import Device
from sdtvm.runtime.libraries import Library, Shape, library_class, library_for
from sdtvm.runtime.vector import DeviceVector


class Held(NamedTuple):
    array: Any
    address: int


class Vectors:
    """On the device, in the caller's library, whose allocator and stream then keep them in order."""

    is_staged = False

    def __init__(self, device: Device, owner: type[Library], like: Any) -> None:
        self.device, self._owner, self._like = device, owner, like
        self.stream = 0 if self.is_staged else self._library(like.dtype).stream()

    def empty(self, shape: Shape, dtype: np.dtype) -> Held:
        return Held(*self._library(dtype).fresh(shape, self._like))

    def take(self, name: str, array: Any) -> Held:
        (library := self._library(array.dtype)).check(name, array)
        if (address := library.address(array)) is None:
            address = library.layout(array := library.compact(array))[0]
        return Held(array, address)

    def blank(self, shape: Shape, dtype: np.dtype) -> Any:
        """An array as the caller's are, and where those are."""
        return self._library(dtype).empty(shape, self._like)

    def result(self, held: Held) -> Any:
        return held.array

    def copy_of(self, held: Held) -> Any:
        """For Python code, which may keep or change it."""
        return self._library(held.array.dtype).compact(held.array)

    def assign(self, held: Held, array: Any) -> None:
        self._library(held.array.dtype).assign(held.array, array)

    def _library(self, dtype: Any) -> Library:
        return library_for(self._owner, dtype, None if self.is_staged else self.device.ordinal)


class StagedVectors(Vectors):
    """The caller's are on the host, so a GPU works on copies, which must outlive its work."""

    is_staged = True

    def empty(self, shape: Shape, dtype: np.dtype) -> Held:
        memory = self.device.allocate_for_setup((shape[0] if shape else 1) * dtype.itemsize)
        return Held((DeviceVector(self.device, memory, dtype), shape), memory.address)

    def take(self, name: str, array: Any) -> Held:
        (library := self._library(array.dtype)).check(name, array)
        self.assign(held := self.empty(tuple(array.shape), library.dtype), array)
        return held

    def result(self, held: Held) -> Any:
        vector, shape = held.array
        array, library = self.blank(shape, vector.dtype), self._library(vector.dtype)
        self.device.wait(self.stream)
        self.device.read_into(library.on_host(array), vector.memory)
        return array

    copy_of = result

    def assign(self, held: Held, array: Any) -> None:
        vector, _ = held.array
        host = self._library(array.dtype).on_host(array)
        self.device.write(vector.memory, np.ascontiguousarray(host, vector.dtype))


def vectors_like(first: str, arrays: Mapping[str, Any], device: Device) -> Vectors:
    owner, gpu = place = place_of(arrays[first])
    for name, array in arrays.items():
        if name != first and (found := place_of(array)) != place:
            own, wanted = found[0].described(found[1]), owner.described(gpu)
            raise InputTypeError(f"{name} is {own}, and {first} {wanted}; pass them alike")
    return (Vectors if gpu == device.ordinal else StagedVectors)(device, owner, arrays[first])


def place_of(array: Any) -> tuple[Any, int | None]:
    """Its library's class, and its GPU."""
    return (owner := library_class(array)), library_for(owner, array.dtype, None).gpu_of(array)
