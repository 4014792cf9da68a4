"""The reader of what `networkx.write_edgelist` writes by default: two nodes, then the edge's attributes.

0 1 {}
1 2 {'color': 'red', 'weight': 2.5}
"""

from __future__ import annotations

import re
from typing import BinaryIO, TextIO

from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io.edges import Edges
from sdtvm.io.headings import is_no_weight
from sdtvm.io.number_lines import read_chunks, read_texts
from sdtvm.io.selection import Columns, Selection, pass_columns
from sdtvm.io.table import Parser, Row
from sdtvm.io.text import Line, decode, open_text
from sdtvm.matrix.layouts import Entries

NAME = "networkx edge list"
SUFFIXES: tuple[str, ...] = ()
OPTIONS: tuple[str, ...] = ("columns",)

FIRST_EDGE = re.compile(r"(?:\s*+#[^\r\n]*+)*+\s*[^\s,;|{]+([ \t,;|])[^\s,;|{]+\1\{(?:\}|['\"])")

# `ast.literal_eval` would take a call for each line, and refuses NumPy's np.float64(2.5).
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_PLAIN = r"""[^'"{}\n]++"""
_PIECE = rf"(?:{_PLAIN}|{_STRING}|\{{(?:{_PLAIN}|{_STRING})*+\}})"
NUMERIC_ATTRIBUTE = re.compile(r"""['"]([^'"\n]*)['"] *: *(?:np\.\w+\()?['"]?[-+]?\.?\d""")


def recognises(head: bytes) -> bool:
    return FIRST_EDGE.match(decode(head)) is not None


def read(stream: BinaryIO, selection: Selection) -> Entries:
    source, target, *attribute = selection.columns or (0, 1, "weight")
    if {source, target} != {0, 1} or not all(isinstance(name, str) for name in attribute):
        example = pass_columns(0, 1, "weight")
        raise InputError("its columns are 0, 1 and the attributes' names; for example, " + example)
    with open_text(stream) as text:
        separator = match[1] if (match := FIRST_EDGE.match(text.read(1024))) else " "
        roles = {"source": int(source), "target": int(target), "weight": 2}
        parser = Parser(Row(Line(0, ""), separator, list(roles)), roles)
        name = str(attribute[0]) if attribute else None

        def parse(lines: str) -> NDArray:
            if name is not None:
                key = "|".join(re.escape(quote + repr(name)[1:-1] + quote) for quote in "'\"")
                # Letter case counts only where it tells two attributes apart.
                lines = _with_values(_with_values(lines, f"(?:{key})"), f"(?i:{key})")
            if name in (None, "weight"):  # networkx takes a missing weight for 1. Another name may be a typo.
                lines = re.sub(rf"\{{{_PIECE}*+\}}", "1", lines.replace("{}\n", "1\n"))
            return parser(lines)

        number = f", with a number for {name!r}" if name else ""
        edges = Edges.of(
            read_chunks(text, 1, parse, f"expected two node numbers and their attributes{number}")
        )
        if name == "weight" and (edges.weights == 1).all():
            _require_no_other_weight(text, (source, target))
    size = max(edges.least_shape)
    return edges.entries((size, size))


def _require_no_other_weight(text: TextIO, ends: Columns) -> None:
    """To pass over the costs or counts of a graph with no `weight` would put ones in their place."""
    names = sorted({name for lines in read_texts(text, 1) for name in NUMERIC_ATTRIBUTE.findall(lines)})
    doubtful = [name for name in names if not is_no_weight(name)]
    if doubtful and "weight" not in map(str.lower, names):
        raise InputError(
            f"no edge has a 'weight', and {doubtful[0]!r} may be it; if it is, "
            + pass_columns(*ends, doubtful[0])
            + ", and for weights of 1, "
            + pass_columns(*ends)
        )


def _with_values(lines: str, key: str) -> str:
    """Each dictionary that has a key of that pattern gives way to its value."""
    if "{" not in lines:
        return lines
    value = r"(?:np\.\w+\()?([^,(){}\n]+)\)?"
    entry = rf"{_PIECE}*?{key} *: *{value}(?:,{_PIECE}*+)?"
    # Only from a line's first brace, or the attribute could be one of an inner dictionary.
    return "".join(re.split(rf"(?m)^([^{{\n]*+)\{{{entry}\}}", lines))
