"""A matrix that is seen a piece at a time, so that no process need hold all of it."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_path
from sdtvm.io import edge_list, market
from sdtvm.io.read import naming, opened, read_matrix
from sdtvm.io.selection import Selection
from sdtvm.matrix.checks import checked_shape
from sdtvm.matrix.coordinates import Coordinates, coordinates_of
from sdtvm.matrix.layouts import Shape

WHOLE_BYTES = 1 << 28  # a smaller file is read at once, which is three times as fast
_PIECE_ENTRIES = 1 << 22  # more save calls, and fewer keep the temporary arrays small
_PIECE_READERS: dict[Any, Any] = {market: market.read_pieces, edge_list: edge_list.read_pieces}


class Pieces:
    """Of a sparse matrix or a file, of a list of those, or of what a function yields. They add up."""

    shape: Shape
    """Of the pieces so far, unless it was given. Those of an edge list are square, and just large enough."""

    def __init__(self, source: Any, shape: Shape | None, selection: Selection) -> None:
        self._source, self._selection, self._is_shape_given = source, selection, shape is not None
        self.shape, self.has_files = shape or (0, 0), False
        self._convention = cache(partial(_convention, selection))  # each asking unpacks the file

    def __iter__(self) -> Iterator[Coordinates]:
        files, count = list[Path](), 0
        for count, part in enumerate(_parts(self._source), 1):
            if is_file := isinstance(part, str | os.PathLike):
                files.append(as_path("the matrix file", part))
                self.has_files = True
                self._require_one_convention(files[0], files[-1])
            for shape, *arrays in self._read(files[-1]) if is_file else [coordinates_of(part)]:
                self._admit(checked_shape(shape), count > 1)
                for first in range(0, len(arrays[0]) or 1, _PIECE_ENTRIES):
                    yield Coordinates(shape, *(array[first : first + _PIECE_ENTRIES] for array in arrays))
        if not count:
            raise InputError("there is no piece of a matrix; a function must give all of them at every call")

    def _read(self, file: Path) -> Iterator[Coordinates]:
        has_pieces = False
        with naming(file), opened(file, self._selection) as (reader, stream):
            if reader in _PIECE_READERS and stream.seek(0, io.SEEK_END) > WHOLE_BYTES:
                stream.seek(0)
                for piece in _PIECE_READERS[reader](stream, self._selection):
                    has_pieces = True
                    yield piece
        if not has_pieces:
            yield coordinates_of(read_matrix(file, **vars(self._selection)))

    def _require_one_convention(self, *files: Path) -> None:
        if files[0] is files[1]:
            return
        first, last = map(self._convention, files)
        if first != last:
            raise InputError(
                f"{files[0]} has {first}, but {files[1]} has {last}; give every part the same kind and "
                "headings, or pass the file that has all"
            )

    def _admit(self, shape: Shape, has_others: bool) -> None:
        """Blocks of rows, each numbered from 0, must not be added up as if they were the whole."""
        (rows, cols), (known_rows, known_cols) = shape, self.shape
        are_square = rows == cols and known_rows == known_cols
        if self._is_shape_given:
            if shape != self.shape and not (are_square and rows < known_rows):
                raise InputError(f"expected a matrix of shape {self.shape}, got one of shape {shape}")
        elif are_square:
            self.shape = max(self.shape, shape)
        elif not has_others:
            self.shape = shape
        else:
            raise InputError(
                "the pieces are added up and not stacked, so each needs the shape and the row numbers of the "
                f"whole; if those are {shape if rows != cols else self.shape}, confirm it by shape="
            )


def _convention(selection: Selection, file: Path) -> str:
    with naming(file), opened(file, selection) as (reader, stream):
        return edge_list.convention(stream, selection) if reader is edge_list else f"the kind {reader.NAME}"


def _parts(source: Any) -> Iterator[Any]:
    if isinstance(source, Iterator):
        raise InputTypeError("the pieces are read several times; pass a list, or a function that yields them")
    if callable(source) or isinstance(source, list | tuple):
        for part in source() if callable(source) else source:
            yield from _parts(part)
    else:
        yield source
