"""MATLAB's .mat files of versions 5 to 7.

`scipy.io.loadmat` can crash the interpreter on a damaged file, and expands compressed variables
without limit. A file is a header and then elements, each a type, a length and a body; the body of a
variable is more elements.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io.archive import BLOCK_BYTES, check_expansion
from sdtvm.io.selection import Candidate, choose_variable
from sdtvm.io.totals import WholeNumbers
from sdtvm.matrix.checks import checked_shape, integer_vector
from sdtvm.matrix.layouts import Entries, from_coo, from_csc

REMEDY = "write it again with save('A.mat', 'A', '-v7')"
USUAL_NAMES = ("Problem.A",)  # SuiteSparse's

# The types of elements, the classes of variables, and the flags beside a class.
VARIABLE, COMPRESSED = 14, 15
NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
STRUCT, SPARSE = 2, 5
DENSE = {6: "f8", 7: "f4", 8: "i1", 9: "u1", 10: "i2", 11: "u2", 12: "i4", 13: "u4", 14: "i8", 15: "u8"}
LOGICAL, COMPLEX = 0x200, 0x800


@dataclass(frozen=True)
class Element:
    type: int
    body: memoryview
    byte_order: str

    def numbers(self) -> NDArray:
        if self.type not in NUMBERS:
            raise ValueError(f"an element of type {self.type} stands where numbers belong")
        return np.frombuffer(self.body, self.byte_order + NUMBERS[self.type])

    def children(self) -> Iterator[Element]:
        rest = self.body
        while rest:
            kind, size = struct.unpack_from(self.byte_order + "II", rest)
            if kind >> 16:  # a body of up to four bytes shares eight with its type and length
                kind, size, start, end = kind & 0xFFFF, kind >> 16, 4, 8
            else:
                start, end = 8, 8 + size + (0 if kind == COMPRESSED else -size % 8)
            if not kind or start + size > min(end, len(rest)):
                raise ValueError("an element is cut short")
            yield Element(kind, rest[start : start + size], self.byte_order)
            rest = rest[end:]


@dataclass(frozen=True)
class Variable:
    name: str
    kind: int
    flags: int
    shape: list[int]
    contents: list[Element]


def read(stream: BinaryIO, byte_order: str, variable: str | None) -> Entries:
    """`stream` stands after the header."""
    try:
        matrices = dict(_matrices(Element(0, memoryview(stream.read()), byte_order)))
        candidates = {name: Candidate(each.kind == SPARSE, each.shape) for name, each in matrices.items()}
        matrix = matrices[choose_variable(candidates, variable, USUAL_NAMES)]
        return _from_sparse(matrix) if matrix.kind == SPARSE else _from_dense(matrix)
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, struct.error, zlib.error) as error:
        raise InputError(f"it is not a valid MATLAB file ({error}); {REMEDY}") from error


def nonzeros(dense: NDArray) -> Entries:
    row, col = np.nonzero(dense)
    return from_coo(checked_shape(dense.shape), row, col, dense[row, col])


def _matrices(file: Element) -> Iterator[tuple[str, Variable]]:
    """The numeric variables, and the numeric fields of structs, by names such as "Problem.A"."""
    for variable in filter(None, map(_variable, _decompressed(file))):
        if variable.kind != STRUCT:
            yield variable.name, variable
        elif variable.shape == [1, 1]:
            width, names, *fields = variable.contents
            labels = np.frombuffer(names.body, f"S{integer_vector(width.numbers(), 'a length')[0]}")
            for label, field in zip(labels, map(_variable, fields), strict=True):
                if field and field.kind != STRUCT:
                    yield f"{variable.name}.{label.decode('latin-1')}", field


def _decompressed(file: Element) -> Iterator[Element]:
    packed = unpacked = 0
    for element in file.children():
        if element.type != COMPRESSED:
            yield element
            continue
        inflater, body = zlib.decompressobj(), bytearray()
        step = BLOCK_BYTES // 64  # deflate expands up to a thousandfold
        for start in range(0, len(element.body), step):
            piece = element.body[start : start + step]
            body += inflater.decompress(piece)
            packed += len(piece)
            check_expansion(packed, unpacked + len(body))
        if not inflater.eof:
            raise ValueError("a compressed variable is cut short")
        unpacked += len(body)
        yield from islice(Element(0, memoryview(body), file.byte_order).children(), 1)


def _variable(element: Element) -> Variable | None:
    """None stands for what can hold no matrix: text, cells, objects, or an unset field."""
    if element.type != VARIABLE:
        raise ValueError(f"an element of type {element.type} stands where a variable belongs")
    if not element.body:
        return None
    head, *parts = element.children()
    flags = int(integer_vector(head.numbers(), "flags")[0])
    if (kind := flags & 0xFF) not in (STRUCT, SPARSE, *DENSE):
        return None
    shape, name, *contents = parts
    if flags & LOGICAL and len(contents) == 3:  # Octave gives a sparse one the class of a dense one
        kind = SPARSE
    sizes = integer_vector(shape.numbers(), "shape").tolist()
    return Variable(str(name.body, "latin-1"), kind, flags, sizes, contents)


def _from_sparse(matrix: Variable) -> Entries:
    rows, pointers, *parts = matrix.contents
    indptr = integer_vector(pointers.numbers(), "indptr")
    indices = rows.numbers()[: indptr[-1]]
    stored = parts[0]
    if matrix.flags & LOGICAL:
        # MATLAB labels the one-byte values of a logical matrix as doubles.
        are_bytes = len(stored.body) < 8 * len(indices)
        values = (np.frombuffer(stored.body, np.uint8) if are_bytes else stored.numbers()) != 0
    else:
        is_whole = stored.numbers().dtype.kind in "iu" and not matrix.flags & COMPLEX
        values = _values(parts, matrix.flags, NUMBERS[stored.type] if is_whole else "f8")
    entries = from_csc(checked_shape(matrix.shape), indptr, indices, values[: len(indices)])
    return WholeNumbers(*entries) if values.dtype.kind in "iu" else entries


def _from_dense(matrix: Variable) -> Entries:
    values = _values(matrix.contents, matrix.flags, DENSE[matrix.kind])
    return nonzeros(values.reshape(checked_shape(matrix.shape), order="F"))


def _values(parts: list[Element], flags: int, dtype: str) -> NDArray:
    """MATLAB stores whole numbers in the narrowest type that holds them, whatever their class."""
    real = parts[0].numbers()
    if not flags & COMPLEX:
        return real.astype(dtype)
    values = real.astype(np.result_type(dtype, np.complex64))
    values.imag = parts[1].numbers().reshape(real.shape)
    return values
