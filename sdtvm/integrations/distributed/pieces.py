"""A matrix that is seen a piece at a time, so that no process need hold all of it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from sdtvm.errors import InputError, InputTypeError
from sdtvm.io.read import read_pieces
from sdtvm.matrix.checks import checked_shape
from sdtvm.matrix.coordinates import Coordinates, coordinates_of

_PIECE_ENTRIES = 1 << 22  # more save calls, and fewer keep the temporary arrays small


def pieces_of(source: Any) -> Iterator[Coordinates]:
    """They add up to the matrix. Square ones may be smaller than it, as are the parts of an edge list."""
    shapes: set[tuple[int, int]] = set()
    for shape, *arrays in _parts(source):
        shapes.add(checked_shape(shape))
        if len(shapes) > 1 and any(rows != cols for rows, cols in shapes):
            raise InputError(
                f"the pieces have the shapes {sorted(shapes)[:2]}; they are added up and not stacked, so "
                "give each the shape and the row numbers of the whole"
            )
        for first in range(0, len(arrays[0]) or 1, _PIECE_ENTRIES):
            yield Coordinates(shape, *(array[first : first + _PIECE_ENTRIES] for array in arrays))
    if not shapes:
        raise InputError("there is no piece of a matrix; a function must give all of them at every call")


def _parts(source: Any) -> Iterator[Coordinates]:
    if isinstance(source, Iterator):
        raise InputTypeError("the pieces are read several times; pass a list, or a function that yields them")
    if isinstance(source, str | os.PathLike):
        yield from read_pieces(source)
    elif callable(source) or isinstance(source, list | tuple):
        for part in source() if callable(source) else source:
            yield from _parts(part)
    else:
        yield coordinates_of(source)
