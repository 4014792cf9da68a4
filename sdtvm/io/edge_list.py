"""The reader of edge lists: SNAP's text files, CSV and TSV.

A row has a source, a target, perhaps a weight, and perhaps other columns. Node numbers are used as they
stand, as row and column from 0.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io.edges import NO_EDGE, Edges, joined
from sdtvm.io.headings import ROLES, TIME, Roles, are_headings, roles_as_asked, roles_by_heading
from sdtvm.io.number_lines import Chunk, read_chunks, read_texts
from sdtvm.io.selection import Columns, Selection, pass_columns
from sdtvm.io.symmetry import Triangle
from sdtvm.io.table import Parser, Row, rows_of
from sdtvm.io.text import NUMBER, Line, open_text
from sdtvm.io.totals import holds_exactly
from sdtvm.io.truncation import require_whole_last_line, unfinished_tail
from sdtvm.matrix.coordinates import Coordinates
from sdtvm.matrix.layouts import Entries

NAME = "edge list"
SUFFIXES: tuple[str, ...] = (".txt", ".csv", ".tsv", ".el", ".edges", ".edgelist")
OPTIONS: tuple[str, ...] = ("columns",)

WORD = r'[^\s#%",;|]+'

# What SNAP's comments declare.
UNDIRECTED = re.compile(r"\W*undirected graph\b", re.IGNORECASE)
NODES = re.compile(r"\W*nodes:\s*([0-9]{1,30})(\s|$)", re.IGNORECASE)
EDGES = re.compile(r"\W*nodes:\s*[0-9]+\s+edges:\s*([0-9]{1,30})(\s|$)", re.IGNORECASE)

UNIX_SECONDS = (3 * 10**8, 4 * 10**9)  # the years 1979 to 2096


def recognises(head: bytes) -> bool:
    return False  # any table of numbers would pass, so only the suffix tells


def read(stream: BinaryIO, selection: Selection) -> Entries:
    with open_text(stream) as text:
        table = _Table(text, selection.columns)
        edges = Edges.of(table.chunks())
        require_whole_last_line(stream)
        ends_in_a_line = bool(unfinished_tail(stream))
    size, listed = max(*edges.least_shape, table.declared_nodes), len(edges.row)
    if table.is_guessed:
        _require_no_sizes(table.comments, table.first, edges, listed)
        _require_no_times(table.comments, table.first, edges.weights)
    if table.is_undirected:
        edges = edges.undirected()
    _check_count(table.comments, listed, len(edges.row), ends_in_a_line)
    return edges.entries((size, size))


def read_pieces(stream: BinaryIO, selection: Selection) -> Iterator[Coordinates]:
    """Each is just large enough. There are none if the edges state their own directions."""
    with open_text(stream) as text:
        table, listed, mirrored = _Table(text, selection.columns), 0, 0
        if "direction" in table.roles:
            return
        triangle, outline = Triangle("symmetric" if table.is_undirected else "general"), list[Edges]()
        for edges in (Edges.of([chunk]) for chunk in table.chunks() if len(chunk.records)):
            row, col, weights = triangle.mirrored(edges.row, edges.col, edges.weights)
            if weights.dtype.kind == "i" and not holds_exactly(np.dtype(float), weights):
                raise InputError("float64 would round its weights; write them as floats, or scale them")
            outline.append(edges.outline())
            listed, mirrored = listed + len(edges.row), mirrored + len(row)
            size = max(*edges.least_shape, table.declared_nodes)
            yield Coordinates((size, size), row, col, weights.astype(float))
        require_whole_last_line(stream)
        if table.is_guessed and outline:
            _require_no_sizes(table.comments, table.first, edges := joined(outline), listed)
            _require_no_times(table.comments, table.first, edges.weights)
        _check_count(table.comments, listed, mirrored, bool(unfinished_tail(stream)))


def convention(stream: BinaryIO, selection: Selection) -> str:
    """What the head of one of several files says of its edges. Parts that `split` made have no head."""
    with open_text(stream) as text:
        table = _Table(text, selection.columns)
    if table.is_undirected or "direction" in table.roles:
        raise InputError("an undirected edge list cannot be one of several parts; pass the file that has all")
    return ", ".join(f"the {role} in column {table.roles[role]}" for role in ROLES if role in table.roles)


class _Table:
    """What the lines above the edges say."""

    def __init__(self, text: TextIO, columns: Columns | None) -> None:
        comments, heading, first = _head(text, columns)
        is_short = heading is not None and first.width == len(heading.cells) + 1
        if heading and is_short:  # R and pandas give a row index no heading
            heading = replace(heading, cells=["", *heading.cells])
        names = heading or _commented_headings(comments, first, columns)
        roles = _roles(text, names, first, columns)
        if is_short and 0 not in roles.values() and not (columns and all(type(c) is int for c in columns)):
            roles["index"] = 0
        self.comments, self.first, self.roles = comments, first, roles
        self._text, self._heading, self.is_guessed = text, heading, not names and not columns
        self.is_undirected = any(UNDIRECTED.match(comment.text) for comment in comments)

    @property
    def declared_nodes(self) -> int:
        """Too few where the numbering has gaps."""
        found = ((comment, NODES.match(comment.text)) for comment in self.comments)
        return max((line.declared_shape(int(nodes[1]), 0, 0)[0] for line, nodes in found if nodes), default=0)

    def chunks(self) -> Iterator[Chunk]:
        parser = Parser(self._heading or self.first, self.roles)
        start = next(filter(parser.is_row, self.comments), self.first.line)
        chunks = read_chunks(self._text, start.number, parser, parser.expected)
        if self._heading and "index" in self.roles:
            return _counting_up(chunks, self._heading, self.roles)
        return chunks


def _head(text: TextIO, columns: Columns | None) -> tuple[list[Line], Row | None, Row]:
    """The comments above the table, its row of headings if it has one, and its first edge."""
    comments: list[Line] = []
    lines = rows_of(text, comments)
    if (line := next(lines, None)) is None:
        raise InputError(NO_EDGE)
    row = Row.of(line)
    if row.width < 2:
        raise row.line.error("an edge has a source and a target", "begin other lines with #")
    is_from_pandas = row.cells == ["", *map(str, range(len(row.cells) - 1))]  # an index, and no names
    if is_from_pandas or are_headings(row.cells, columns) or not any(map(NUMBER.match, row.cells)):
        # If only comments follow, they may yet be rows that begin with text such as #news.
        if (first := next(lines, None) or max([line, *comments])) is line:
            raise InputError(NO_EDGE)
        return comments, row, Row.of(first, row.separator)
    return comments, None, row


def _commented_headings(comments: list[Line], first: Row, columns: Columns | None) -> Row | None:
    """SNAP and numpy.savetxt put the headings in a comment. Any other comment says nothing of the columns."""
    for comment in reversed(comments):
        words = re.findall(WORD, comment.text.rpartition(":")[2])  # as in "# Columns: source target"
        cells = Row.of(Line(comment.number, comment.text.lstrip('#% "') or "#"), first.separator).cells
        for headings in (words, cells):
            if len(headings) == first.width and are_headings(headings, columns):
                return Row(comment, first.separator, headings)
    return None


def _roles(text: TextIO, names: Row | None, first: Row, columns: Columns | None) -> Roles:
    def has_numbers(roles: Roles) -> bool:
        return any(map(Parser(first, roles).has_numbers, read_texts(text, first.line.number)))

    headings = names.cells[: names.width] if names else []
    if columns:
        roles = roles_as_asked((names or first).line, columns, headings, (names or first).width)
    elif names:
        roles = roles_by_heading(names.line, headings, has_numbers)
    elif first.width <= len(ROLES):
        roles = dict(zip(ROLES, range(first.width), strict=False))
    else:
        raise first.line.error(
            f"it has {first.width} columns and no headings",
            "name the source, the target and any weight: for the first three, " + pass_columns(0, 1, 2),
        )
    for column, (heading, cell) in enumerate(zip(headings, first.cells, strict=False)):
        is_gephi_type = heading.lower() == "type" and cell.lower() in ("directed", "undirected")
        if is_gephi_type and column not in roles.values():
            roles["direction"] = column
    return roles


def _counting_up(chunks: Iterable[Chunk], heading: Row, roles: Roles) -> Iterator[Chunk]:
    """The first column is a row index only if it counts the rows. Else the unheaded one may be the last."""
    count = 0 if heading.line.text.startswith(" ") else 1  # pandas leaves a space, and R counts from 1
    for chunk in chunks:
        index = chunk.records["index"]
        if (index != np.arange(count, count + len(index)).astype(str)).any():
            as_index = pass_columns(*(roles[role] for role in ROLES if role in roles))
            raise heading.line.error(
                "the rows have one cell more than there are headings",
                "if the first is a row index, " + as_index + ", and if not, add the missing heading",
            )
        count += len(index)
        yield chunk


def _check_count(comments: list[Line], listed: int, mirrored: int, ends_in_a_line: bool) -> None:
    """SNAP counts an undirected edge once or twice. A broken download stops inside a line, unlike `head`."""
    for comment in comments:
        if (declared := EDGES.match(comment.text)) and listed < (count := int(declared[1])) != mirrored:
            cause = f"declares {count:,} edges, and has {listed:,}"
            if ends_in_a_line:
                raise comment.error("it " + cause, "fetch the file again, or correct the line")
            warnings.warn(f"the edge list {cause}; reading it as an excerpt", stacklevel=2)


def _require_no_sizes(comments: list[Line], first: Row, edges: Edges, listed: int) -> None:
    """Such a line does not say whether nodes count from 0 or from 1, so it cannot be obeyed."""
    as_edge = pass_columns(*range(first.width))
    as_sizes = "put a Matrix Market banner above it, and count from 1"
    numbers = [edges.row[0], edges.col[0], edges.weights[0]][: first.width]
    if _are_sizes(numbers, edges.row[1:], edges.col[1:], listed - 1):
        remedy = f"if it gives sizes, {as_sizes}; if it is an edge, " + as_edge
        raise first.line.error("it could be an edge, or the sizes of the matrix", remedy)
    for comment in comments:
        sizes = re.fullmatch(r"\W+(\d{1,10})\W+(\d{1,10})\W+(\d{1,10})", comment.text)
        if sizes and _are_sizes(list(map(int, sizes.groups())), edges.row, edges.col, listed):
            remedy = f"if it does, {as_sizes}; if not, " + as_edge
            raise comment.error("it may give the numbers of rows, columns and entries", remedy)


def _are_sizes(numbers: Sequence[float], row: NDArray, col: NDArray, count: int) -> bool:
    """Of rows, columns and entries; of nodes and edges; or of a square's rows and columns."""
    if not count:
        return False
    if len(numbers) == 3:
        base = min(row.min(), col.min(), 1)
        return numbers[2] == count and row.max() - base < numbers[0] and col.max() - base < numbers[1]
    last, base = max(row.max(), col.max()), min(row.min(), col.min(), 1)
    is_square = count > 1 and numbers[0] == numbers[1] == last + 1
    return is_square or (numbers[1] == count and last - base < numbers[0])


def _require_no_times(comments: list[Line], first: Row, weights: NDArray) -> None:
    """Temporal graphs keep a time in the third column."""
    words = re.findall(WORD, comments[-1].text) if comments else []
    is_said = len(words) == first.width == 3 and re.fullmatch(rf"(\w*_)?({TIME})", words[2].lower())
    if is_said or _are_unix_times(weights) or _are_dates(weights):
        raise first.line.error(
            "the third column seems to hold times, and no heading names it the weight",
            "for weights of 1, " + pass_columns(0, 1) + ", and if they are weights, " + pass_columns(0, 1, 2),
        )


def _are_unix_times(numbers: NDArray) -> bool:
    """In seconds, or down to nanoseconds. Round floats, such as 2e9, are not."""
    least, most = numbers.min(), numbers.max()
    return any(
        UNIX_SECONDS[0] * unit <= least
        and most <= UNIX_SECONDS[1] * unit
        and (numbers.dtype.kind == "i" or (numbers % (10**6 * unit)).any())
        for unit in (1, 10**3, 10**6, 10**9)
    )


def _are_dates(numbers: NDArray) -> bool:
    """Such as 20041109."""
    if numbers.dtype.kind != "i" or not 1900_01_01 <= numbers.min() <= numbers.max() <= 2099_12_31:
        return False
    return bool(
        np.isin(numbers // 100 % 100, range(1, 13)).all() and np.isin(numbers % 100, range(1, 32)).all()
    )
