"""Tables of delimited text, as scripts and spreadsheets write them. NumPy's `loadtxt` is the parser."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product, repeat
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError
from sdtvm.io.number_lines import parse_lines, with_plain_exponents
from sdtvm.io.text import Line, filled_lines

SEPARATORS = ("\t", ";", "|", "::", ",")  # the comma comes last, because beside another it is a decimal comma

# A spreadsheet writes #N/A or #DIV/0! in a cell that it could not compute, and translates them.
_FAILED_CELL = r"""
    (?: (?i:N/[ABD]|N[AV]) | [^\sa-z,;|"]+[!?] )
    (?= ["\t,;|] | [ ][-+.\d\#] | [ ]*$ )
"""
_MARK = rf"(?:#(?!(?mx:{_FAILED_CELL}))|%)"
COMMENT_LINE = rf'^[ \t"]*{_MARK}'
NO_ROW = re.compile(rf'{COMMENT_LINE}|(?i:sep)=.$|[\s,;|"]*$')
COMMENT = re.compile(rf"[#%](?<={_MARK})(?<![\d.]%)(?!(?<=\d %) *$).*", re.MULTILINE)  # not 50% or 50 %
TEXT_TYPES = {"direction": "U1", "index": "U11"}
INTEGER = r"[-+]?\d+"
THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+"


@dataclass(frozen=True)
class Row:
    line: Line
    separator: str
    """A space stands for any run of white space."""
    cells: list[str]

    @staticmethod
    def of(line: Line, separator: str | None = None) -> Row:
        text = re.split(rf"\s{_MARK} |(?<=[\d.])(?:\s|(?=#))\s*{_MARK}", line.text)[0]
        text = re.sub(r'^"([^"]*)"$', r"\1", text)  # a spreadsheet took the whole line for one cell
        if separator is None:
            unquoted = re.sub(r'"[^"]*"', "", text)
            separator = next((mark for mark in SEPARATORS if mark in unquoted), " ")
            if re.fullmatch(r" *[-+.\deE]+(\s *[-+.\d][-+.,\deE]*)+", text):
                separator = " "  # tabs and spaces may be mixed, where they part nothing but numbers
        text = " ".join(text.split()) if separator == " " else text.replace(separator, separator[0])
        try:
            cells = next(csv.reader([text], delimiter=separator[0], skipinitialspace=True))
        except csv.Error as error:
            raise line.error(str(error), "correct the line") from None
        return Row(line, separator, [cell.strip() for cell in cells])

    @property
    def width(self) -> int:
        """Without the empty cells at its end."""
        return max((column + 1 for column, cell in enumerate(self.cells) if cell), default=0)


def rows_of(text: TextIO, comments: list[Line]) -> Iterator[Line]:
    """The lines that have cells. Those that are passed on the way are added to `comments`."""
    for line in filled_lines(text):
        if NO_ROW.match(line.text):
            comments.append(line)
        else:
            yield line


class Parser:
    """From lines of a table to records of the chosen columns. Every row must have all the columns.

    Nodes and weights are each parsed as integers, which is quick and exact, until one is written otherwise:
    `numpy.savetxt` writes 1 as 1.000000000000000000e+00.
    """

    def __init__(self, model: Row, roles: Mapping[str, int]) -> None:
        self._separator, self._roles = model.separator, roles
        self._delimiter = "\t" if model.separator == "::" else model.separator
        self._ends_in_number = max(roles.values()) + 1 >= model.width
        self._width = max(roles.values()) + 1 if self._ends_in_number else len(model.cells)
        self._has_text = len(roles.keys() - TEXT_TYPES) < self._width
        self._types = list(product(("int64", "float64"), repeat=2))
        """Those that the nodes and the weights may still have."""
        self._is_tidy = True

    def is_row(self, comment: Line) -> bool:
        """Whether a line only seemed a comment, while the columns were unknown."""
        return bool(re.match(COMMENT_LINE, comment.text) and not re.match(self._comment_line(), comment.text))

    @property
    def expected(self) -> str:
        roles = {column: role for role, column in self._roles.items() if role != "direction"}
        cells = ", ".join(roles.get(column, "anything") for column in range(self._width))
        return f"expected {self._width} cells ({cells}), with plain numbers and no percentages"

    def has_numbers(self, text: str) -> bool:
        """Whether any weight looks like a number, even one that would be refused, such as $4.50 or USD 4."""
        text = text.replace(self._separator, self._delimiter)
        if "#" in text or "%" in text:
            text = re.sub(self._comment_line(), "", text, flags=re.MULTILINE)
        symbol = rf"[^\w\n\t{re.escape(self._delimiter)}]"
        number = rf"(?:[A-Z]{{1,3}}{symbol})?{symbol}*\d|-?(?i:inf|nan)@|#(?x:{_FAILED_CELL})"
        return self._has(text, "weight", number)

    def __call__(self, text: str) -> NDArray:
        text = text.replace(self._separator, self._delimiter)
        if self._has_text and ("#" in text or "%" in text):
            text = re.sub(self._comment_line(), "", text, flags=re.MULTILINE)
        if self._delimiter == ";" and "." in text:
            self._require_decimal_points(text)
        if self._is_tidy:  # as most tables are
            with suppress(ValueError):
                return self._records(text.split("\n"), *self._types[0])
        lines = self._tidied(text)
        records, types = self._narrowest_records(lines)
        if types[1] != self._types[0][1] and "weight" in self._roles:
            self._require_no_wide_integers(text, records["weight"])
        self._is_tidy = types != self._types[0]  # which may have been all that was amiss
        self._types = self._types[self._types.index(types) :]
        return records

    def _narrowest_records(self, lines: list[str]) -> tuple[NDArray, tuple[str, ...]]:
        *narrower, widest = self._types
        for types in narrower:
            with suppress(ValueError):
                return self._records(lines, *types), types
        return self._records(lines, *widest), widest

    def _records(self, lines: list[str], node_type: str, weight_type: str) -> NDArray:
        types = {"source": node_type, "target": node_type, "weight": weight_type} | TEXT_TYPES
        fields = {column: (role, types[role]) for role, column in self._roles.items()}
        # Not `usecols`, which would let a row with a cell too many shift the others unnoticed.
        dtype = np.dtype([fields.get(column, (str(column), "U0")) for column in range(self._width)])
        delimiter = None if self._delimiter == " " else self._delimiter
        # An open quote takes in the lines after it. A last row of zeros makes sure that there is one.
        lines = [*lines, self._delimiter.join("0" * self._width)]
        records = parse_lines(lines, dtype, delimiter=delimiter, quotechar='"', comments=None)
        if len(records) != len(lines) - lines.count(""):
            raise InputError("a quote is not closed on its line; keep each row on one line")
        return records[:-1]

    def _comment_line(self) -> str:
        """Where the first column is text, "#news,0,1" is a row."""
        if 0 in self._roles.values():
            return COMMENT_LINE + ".*"
        row = rf'(?="?[#%][^\W\d]){self._cell("source", "[0-9][-+.,0-9e]*@")}'
        return f"(?!{row}){COMMENT_LINE}.*"

    def _tidied(self, text: str) -> list[str]:
        delimiter = self._delimiter
        if "#" in text or "%" in text:
            if not self._has_text:
                text = COMMENT.sub("", text)
            elif delimiter == " ":  # a word of the text may begin with either mark
                text = re.sub(r"[ \t][#%] .*", "", text)
        if '"' in text:
            text = (
                text.replace(f'{delimiter} "', f'{delimiter}"') if self._has_text else text.replace('"', " ")
            )
        if "," in text and delimiter != ",":
            self._require_decimal_commas(text)
            text = text.replace(",", ".")
        text, padding = with_plain_exponents(text), f" \t\f\xa0{delimiter}"
        if self._ends_in_number:
            return list(map(str.rstrip, text.split("\n"), repeat(padding)))
        return re.sub(f"(?m)^[{padding}]+$", "", text).split("\n")

    def _require_no_wide_integers(self, text: str, weights: NDArray) -> None:
        if (abs(weights) >= 2**63).any() and not self._has(text, "weight", rf"(?!{INTEGER}@)\S"):
            raise InputError("an integer weight does not fit in 64 bits; to round it, write it with a point")

    def _require_decimal_commas(self, text: str) -> None:
        """Among semicolons, the comma is decimal by custom. Elsewhere 1,234 may be over a thousand."""
        remedy = "write numbers with a decimal point, and without marks for thousands"
        if any(self._has(text, end, rf"{THOUSANDS}@|,|\d+,@") for end in ("source", "target")):
            raise InputError(f"a node's number has a comma; {remedy}")
        if not self._has(text, "weight", r"[-+]?\d*,"):
            return
        if self._has(text, "weight", r"[-+]?[\d,]*\."):
            raise InputError(f"the weights have both commas and points; {remedy}")
        if self._delimiter != ";" and not self._has(text, "weight", rf"(?!{THOUSANDS}@)[-+]?\d*,"):
            raise InputError(f"the weight's comma could mark decimals or thousands; {remedy}")

    def _require_decimal_points(self, text: str) -> None:
        """Those who part cells by semicolons may write 950 and 1.200 for whole numbers."""
        grouped = THOUSANDS.replace(":,", r":\.")
        if self._has(text, "weight", rf"(?!{grouped}@)(?:[-+]?\d*[.,]|[-+]?\d{{4}})"):
            return
        if self._has(text, "weight", f"{grouped}@") and self._has(text, "weight", f"{INTEGER}@"):
            raise InputError(
                "the weights' points could mark decimals or thousands; "
                "write decimals with a comma, and no marks for thousands"
            )

    def _has(self, text: str, role: str, start: str) -> bool:
        return role in self._roles and re.search(self._cell(role, start), text, re.MULTILINE) is not None

    def _cell(self, role: str, start: str) -> str:
        """A pattern for a row whose cell begins so. In `start`, @ stands for the end of a number."""
        gap = r"[ \t]+" if self._delimiter == " " else re.escape(self._delimiter)
        other = r"\s" if self._delimiter == " " else rf"\n{gap}"
        before = rf'(?:(?:"[^"\n]*")*+[^{other}]*+{gap}){{{self._roles[role]}}}'
        return rf'^ *+{before}[ "]*+' + f"(?:{start})".replace("@", rf'(?![^\s"{other}])')
