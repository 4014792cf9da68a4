"""Making and moving vectors. Each result lies where the first argument does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, let, when
from sdtvm.parallel.kernel import kernel
from sdtvm.parallel.step import Step
from sdtvm.runtime.device import Device, Memory
from sdtvm.runtime.vector import DeviceVector, Vector

_WORDS = {size: np.dtype(name) for size, name in ((1, "int8"), (2, "uint16"), (4, "int32"), (8, "int64"))}
_INT32 = np.dtype(np.int32)
_ALIGNMENT = 16  # bytes, as of the widest load


class _Arena:
    """Zeros, of which each stretch is handed out once."""

    def __init__(self, whole: DeviceVector) -> None:
        self._device, self._whole = whole.device, whole.memory
        self._next, self._end = whole.memory.address, whole.memory.address + whole.nbytes

    def take(self, like: DeviceVector, length: int, dtype: DTypeLike) -> DeviceVector | None:
        dtype, start = _INT32 if dtype is np.int32 else np.dtype(dtype), self._next
        nbytes = int(length) * dtype.itemsize
        if start + nbytes > self._end or like.device is not self._device:
            return None
        self._next += nbytes + -nbytes % _ALIGNMENT
        return DeviceVector(self._device, Memory(start, nbytes, self._whole), dtype)


_open_arena: ContextVar[_Arena | None] = ContextVar("open_arena", default=None)


@contextmanager
def arena(like: Vector, nbytes: int) -> Iterator[None]:
    """On a GPU, new vectors share one allocation for as long as they fit. Each keeps all of it alive."""
    token = _open_arena.set(_Arena(zeros(like, nbytes // 4)) if isinstance(like, DeviceVector) else None)
    try:
        yield
    finally:
        _open_arena.reset(token)


def empty(like: Vector, length: int, dtype: DTypeLike = np.int32) -> Any:
    if not isinstance(like, DeviceVector):
        return np.empty(length, dtype)
    if (own := _open_arena.get()) and (vector := own.take(like, length, dtype)) is not None:
        return vector
    dtype = np.dtype(dtype)
    return DeviceVector(like.device, like.device.allocate_for_setup(int(length) * dtype.itemsize), dtype)


def zeros(like: Vector, length: int, dtype: DTypeLike = np.int32) -> Any:
    if not isinstance(like, DeviceVector):
        return np.zeros(length, dtype)
    if (own := _open_arena.get()) and (vector := own.take(like, length, dtype)) is not None:
        return vector
    return full(like, -(-length * np.dtype(dtype).itemsize // 4), 0).view(dtype)[:length]


def zeros_for(like: Vector, *lengths: int) -> list[Any]:
    """Several int32 vectors, for the price of one."""
    whole = zeros(like, sum(lengths))
    return [whole[first:end] for first, end in pairwise(accumulate(lengths, initial=0))]


def full(like: Vector, length: int, number: int) -> Any:
    _count_from(length, numbers := empty(like, length), number, 0)
    return numbers


def sequence(like: Vector, length: int) -> Any:
    """0, 1, 2 and so on."""
    _count_from(length, numbers := empty(like, length), 0, 1)
    return numbers


def beside(like: Vector, array: ArrayLike | DeviceVector) -> Any:
    """The array, where `like` is. If it is there already, it may not be a copy."""
    if isinstance(array, DeviceVector) and array.device is like.device:
        return array
    host = np.ascontiguousarray(array)
    if not isinstance(like, DeviceVector):
        return host
    vector = empty(like, host.size, host.dtype)
    like.device.write(vector.memory, host)
    return vector.reshape(*host.shape)


def as_words(vector: Vector) -> Any:
    """A view as integers, so that one binary serves all dtypes of a size."""
    return vector.view(_words_of(vector.dtype))


def _words_of(dtype: np.dtype) -> np.dtype:
    """No integer is as wide as complex128."""
    return _WORDS.get(dtype.itemsize, dtype)


def gather(table: Vector, places: Vector | None, padding: int = 0, out: Vector | None = None) -> Any:
    """`table[places]`, with the bits of `padding` wherever a place is outside it. None copies the table."""
    count = len(table if places is None else places)
    out = empty(table, count, table.dtype) if out is None else out
    _gather(count, as_words(table), len(table), places, as_words(out), padding)
    return out


@cache
def gatherer(device: Device, dtype: np.dtype) -> Callable[..., None]:
    """`gather` on a caller's stream, as `Kernel.on` gives it: of the table, its length, places, out and 0."""
    words = _words_of(dtype)
    return _gather.on(device, [words, "int32", _INT32, words, "int32"])


def scatter(vector: Vector, places: Vector, length: int) -> Any:
    """The way back from `gather`, if each place up to `length` is named once. Any others are skipped."""
    out = empty(vector, length, vector.dtype)
    _scatter(len(places), as_words(vector), places, as_words(out), length)
    return out


def concatenate(vectors: Sequence[Vector]) -> Any:
    joined, start = empty(vectors[0], sum(map(len, vectors)), vectors[0].dtype), 0
    for vector in vectors:
        gather(vector, None, out=joined[start : (start := start + len(vector))])
    return joined


@kernel
def _count_from(step: Step, numbers: Array, first: Int, stride: Int) -> None:
    numbers[step.index] = first + step.index * stride


@kernel
def _gather(step: Step, table: Array, length: Int, places: Array | None, out: Array, padding: Any) -> None:
    if places is None:
        out[step.index] = table[step.index]
    else:
        place = let("place", places[step.index])
        is_inside = tirx.all(place >= 0, place < length)
        out[step.index] = tirx.if_then_else(is_inside, table[place], padding.astype(table.dtype))


@kernel
def _scatter(step: Step, vector: Array, places: Array, out: Array, length: Int) -> None:
    place = let("place", places[step.index])
    with when(tirx.all(place >= 0, place < length)):
        out[place] = vector[step.index]
