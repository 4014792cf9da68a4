"""The reader of the sparse matrices in Octave's text files, which its `save` writes by default.

# name: A
# type: sparse matrix
# nnz: 2
# rows: 2
# columns: 4
1 1 5                    row and column from 1, and the value; a complex one is (5,2)
2 3 7
"""

from __future__ import annotations

import re
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io.edges import Edges
from sdtvm.io.number_lines import parse_chunk, parse_lines
from sdtvm.io.selection import Candidate, Selection, choose_variable
from sdtvm.io.text import Line, decode, open_text
from sdtvm.matrix.layouts import Entries

NAME = "Octave text"
SUFFIXES: tuple[str, ...] = ()
OPTIONS: tuple[str, ...] = ("variable",)

_KEY = r"\s*[#%]\s*"
_TYPE = (
    r"(?:(?:global|sparse|float|complex|bool|diagonal|permutation|scalar|inline"
    r"|u?int\d+|null|sq|double)[ _])*"
    r"(?:matrix|scalar|bool|string|range|cell|struct|class|object|function(?: handle)?)"
)
VARIABLE = re.compile(rf"{_KEY}name:.*\s{_KEY}type: *{_TYPE}[ \t]*(?:[\r\n]|$)", re.IGNORECASE)
SPARSE = re.compile(
    rf"[#%] *name: *(?P<name>\S+){_KEY}type: *(?:global )?sparse (?P<field>bool |complex )?matrix"
    rf"{_KEY}nnz: *(?P<count>\d{{1,30}}){_KEY}rows: *(?P<rows>\d{{1,30}}){_KEY}columns: *(?P<cols>\d{{1,30}})"
    r"(?P<body>[^#%]*)",
    re.IGNORECASE,
)
TYPES = {"": "float64", "bool": "bool", "complex": "complex128"}


def recognises(head: bytes) -> bool:
    comments = re.match(r"(?:\s*+[#%][^\r\n]*+)*+", decode(head))
    return comments is not None and VARIABLE.search(comments[0]) is not None


def read(stream: BinaryIO, selection: Selection) -> Entries:
    with open_text(stream) as text:
        content = text.read()
    matrices: dict[str, re.Match[str]] = {}
    for number, match in enumerate(SPARSE.finditer(content), 1):  # the fields of two structs may share a name
        matrices[f"{match['name']}.{number}" if match["name"] in matrices else match["name"]] = match
    if not matrices:
        raise InputError("it is Octave's text, with no sparse matrix; write it again with save -v7")
    shapes = {name: (int(match["rows"]), int(match["cols"])) for name, match in matrices.items()}
    name = choose_variable({name: Candidate(True, shapes[name]) for name in shapes}, selection.variable)
    match, count = matrices[name], int(matrices[name]["count"])
    line = Line(content.count("\n", 0, match.start()) + 1, match[0].partition("\n")[0])
    shape = line.declared_shape(*shapes[name], count)
    dtype = TYPES[(match["field"] or "").strip().lower()]
    fields = np.dtype([("source", "int64"), ("target", "int64"), ("weight", dtype)])

    def parse(lines: str) -> NDArray:
        if dtype == "complex128":  # NumPy reads (5+2j), and (5+-2j) too
            lines = lines.replace(",", "+").replace(")", "j)")
        return parse_lines(lines.split("\n"), fields)

    first_line = content.count("\n", 0, match.start("body")) + 1
    chunk = parse_chunk(match["body"], first_line, parse, "expected a row, a column and a value")
    if len(chunk.records) != count:
        cause = f"it declares {count} entries, and has {len(chunk.records)}"
        raise line.error(cause, "fetch or write the file again")
    return Edges.of([chunk], base=1, shape=shape).entries(shape)
