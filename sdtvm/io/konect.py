"""The reader of the KONECT collection's out.* files: an edge list that counts from 1, under a header.

% sym posweighted    undirected (sym), directed (asym) or bipartite (bip), and the kind of weights
% 2 3 3              if present: edges, rows, columns
1 2 4 1100000000     source, target, perhaps a weight or a multiplicity, and then perhaps a time
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import BinaryIO

from sdtvm.io.edges import Edges
from sdtvm.io.headings import ROLES, roles_as_asked
from sdtvm.io.number_lines import read_chunks
from sdtvm.io.selection import Selection, pass_columns
from sdtvm.io.table import Parser, Row, rows_of
from sdtvm.io.text import Line, decode, open_text
from sdtvm.matrix.layouts import Entries, Shape

NAME = "KONECT"
SUFFIXES: tuple[str, ...] = ()
OPTIONS: tuple[str, ...] = ("columns",)

BANNER = re.compile(r"[ \t\r\n]*%[ \t]*(sym|asym|bip)(?:[ \t]+(\w+))?[ \t]*(?:[\r\n]|$)", re.IGNORECASE)
SIZES = re.compile(r"\s*%\s*[0-9]{1,30}(\s+[0-9]{1,30}){0,2}")
PARALLEL = ("positive", "multisigned", "multiweighted", "multiposweighted", "dynamic")
"""The kinds in which two nodes may be joined by several edges."""


@dataclass(frozen=True)
class Sizes:
    line: Line
    count: int
    shape: Shape | None


def recognises(head: bytes) -> bool:
    return BANNER.match(decode(head)) is not None


def read(stream: BinaryIO, selection: Selection) -> Entries:
    comments: list[Line] = []
    with open_text(stream) as text:
        first = next(rows_of(text, comments), None)
        form, kind = [*comments[0].text.lower().replace("%", " ").split(), "unweighted"][:2]
        if kind == "dynamic" and not selection.columns:
            raise comments[0].error(
                "its edges are added (1) and removed (-1) over time",
                "for the sum of the changes, " + pass_columns(0, 1, 2),
            )
        sizes = _sizes(comments[1], form) if comments[1:] and SIZES.fullmatch(comments[1].text) else None
        shape, edges = sizes.shape if sizes else None, Edges.of([])
        if first:
            parser = _parser(Row.of(first), selection)
            edges = Edges.of(read_chunks(text, first.number, parser, parser.expected), base=1, shape=shape)
    if sizes and sizes.count != len(edges.row) and (kind != "positive" or sizes.count != edges.weights.sum()):
        remedy = "fetch the file again, or correct the line"
        raise sizes.line.error(f"it declares {sizes.count} edges, and the file has {len(edges.row)}", remedy)
    shape = shape or _shape(edges.least_shape, form)
    if form == "sym":
        edges = edges.mirrored() if kind in PARALLEL else edges.undirected(base=1)
    return edges.entries(shape)


def _parser(first: Row, selection: Selection) -> Parser:
    columns = selection.columns or tuple(range(len(ROLES) if first.width > 2 else 2))
    return Parser(first, roles_as_asked(first.line, columns, [], first.width))


def _sizes(line: Line, form: str) -> Sizes:
    count, *nodes = map(int, line.text.replace("%", " ").split())
    if len(nodes) < (2 if form == "bip" else 1):
        return Sizes(line, count, None)
    return Sizes(line, count, _shape(line.declared_shape(nodes[0], nodes[-1], count), form))


def _shape(shape: Shape, form: str) -> Shape:
    """Only a bipartite graph numbers its sources and its targets apart."""
    return shape if form == "bip" else (max(shape), max(shape))
