"""A pattern that lies on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from sdtvm.analysis.lengths import row_lengths
from sdtvm.matrix import Indices, Pattern
from sdtvm.matrix.csr import Vectors
from sdtvm.parallel import Vector, beside


class _Downloading(Pattern):
    """Each NumPy array comes to the host when it is first asked for."""

    _stored: Vectors

    def __init__(
        self, shape: tuple[int, int], indptr: Vector, indices: Vector, order: Vector | None = None
    ) -> None:
        vars(self).update(shape=shape, _stored=Vectors(indptr, indices, order))

    @cached_property
    def indptr(self) -> Indices:
        return np.asarray(self._stored.indptr)

    @cached_property
    def indices(self) -> Indices:
        return np.asarray(self._stored.indices)

    @cached_property
    def order(self) -> Indices | None:
        return None if self._stored.order is None else np.asarray(self._stored.order)

    @property
    def nnz(self) -> int:
        return len(self._stored.indices)

    @property
    def is_in_order(self) -> bool:
        return self._stored.order is None

    def bare(self) -> Pattern:
        return type(self)(self.shape, *self._stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.shape, *self._stored)

    def __repr__(self) -> str:
        return f"<pattern of {self.nnz:,} entries in {self.shape}>"


class DevicePattern(_Downloading):
    @property
    def vectors(self) -> Vectors:
        return self._stored

    @cached_property
    def on_host(self) -> Pattern:
        vars(twin := _Downloading(self.shape, *self._stored)).update(max_length=self.max_length)
        return twin

    @cached_property
    def max_length(self) -> int:
        return row_lengths(self).longest


class Derived(DevicePattern):
    """One that is quickly made again from another, so that a `bare` copy holds none of its arrays."""

    _make: Callable[[], Pattern]
    _sizes: tuple[int, bool]

    @staticmethod
    def by(make: Callable[[], Pattern]) -> Derived:
        made = make()
        pattern = Derived(made.shape, *made.vectors)
        vars(pattern).update(_make=make, _sizes=(made.nnz, made.is_in_order))
        return pattern

    @cached_property
    def _stored(self) -> Vectors:  # type: ignore[override]
        return self._make().vectors

    @property
    def nnz(self) -> int:
        return self._sizes[0]

    @property
    def is_in_order(self) -> bool:
        return self._sizes[1]

    def bare(self) -> Pattern:
        vars(copy := object.__new__(Derived)).update(shape=self.shape, _make=self._make, _sizes=self._sizes)
        return copy


def pattern_of(shape: tuple[int, int], indptr: Any, indices: Any, order: Any = None) -> Pattern:
    """Where these vectors are."""
    return (Pattern if isinstance(indptr, np.ndarray) else DevicePattern)(shape, indptr, indices, order)


def stored_vectors(pattern: Pattern) -> Vectors:
    """Those on the GPU even for a pattern's `on_host`, so that a small result costs no download."""
    return pattern._stored if isinstance(pattern, _Downloading) else pattern.vectors


def moved_beside(like: Vector, pattern: Pattern) -> Pattern:
    return pattern_of(pattern.shape, *(None if own is None else beside(like, own) for own in pattern.vectors))
