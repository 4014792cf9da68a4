"""Which of a table's columns hold the source, the target and the weight."""

from __future__ import annotations

import re
from collections.abc import Sequence

from sdtvm.matrix.selection import MOST_NAMES, Columns, spelled
from sdtvm.matrix.text import NUMBER, Line

Roles = dict[str, int]
"""The number of the column that has each role."""

ROLES = ("source", "target", "weight")

# These match a heading in lower case, with nothing between its words. Earlier ones take precedence.
_NODE = "s?(node|vertex)?(ids?|idx|ind|index|indices)?"
ENDS = (
    (f"i|(source|src|from|row){_NODE}", f"j|(target|tgt|dst|dest|destination|to|col|column){_NODE}"),
    ("u", "v"),
    ("(node|vertex|id)(id)?1", "(node|vertex|id)(id)?2"),
    (f"user{_NODE}", f"(item|movie){_NODE}"),
)
WEIGHTS = ("(edge)?weights?", "values?|vals?|data|ratings?|sign|w")
LONE_WEIGHT = "v|x"  # as in MATLAB's and R's triplets. Beside other columns, they may be anything.
TIME = ".*(time|date).*|(unix)?ts|year"
NO_WEIGHT = f"|(edge)?(id|index|key|label|type)|{TIME}|unnamed.*|rel|relation|note|name"
MISSING = re.compile(r"|n/?a|-?nan|null|none|-?inf|#\S*[!?A]", re.IGNORECASE)
"""What stands for a number in a column's first cell."""


def are_headings(words: Sequence[str], columns: Columns | None) -> bool:
    """Whether the words name the source and the target."""
    names = [column for column in columns or () if isinstance(column, str)]
    return any(_named(name, words) for name in names) or _ends(words) is not None


def roles_by_heading(line: Line, headings: Sequence[str], first_row: Sequence[str]) -> Roles:
    if (ends := _ends(headings)) is None:
        example = _spelled(headings, range(min(len(headings), len(ROLES))))
        raise line.error(
            "the headings do not tell which column is the source and which the target",
            f"name the source, the target and any weight, in that order: for example, pass {example}",
        )
    others = [column for column in range(len(headings)) if column not in ends]
    patterns = (*WEIGHTS, LONE_WEIGHT) if len(others) == 1 else WEIGHTS
    matches = ([column for column in _matching(each, headings) if column in others] for each in patterns)
    weights = next(filter(None, matches), [])
    if len(weights) == 1:
        return dict(zip(ROLES, (*ends, *weights), strict=True))
    # To pass over a column of costs or counts would put ones in their place, and say nothing.
    numeric = {
        column for column, cell in enumerate(first_row) if NUMBER.match(cell) or MISSING.fullmatch(cell)
    }
    if doubtful := weights or sorted(numeric.intersection(others).difference(_matching(NO_WEIGHT, headings))):
        raise line.error(
            f"the headings do not tell whether {headings[doubtful[0]]!r} is the weight",
            f"if it is, pass {_spelled(headings, (*ends, doubtful[0]))}, "
            f"and for weights of 1, pass {_spelled(headings, ends)}",
        )
    return dict(zip(ROLES, ends, strict=False))


def roles_as_asked(line: Line, columns: Columns, headings: Sequence[str], width: int) -> Roles:
    """`headings` is empty if the table has none."""
    example = _spelled(headings, range(min(width, len(ROLES))))
    remedy = f"name the columns by their headings or their numbers from 0: for example, pass {example}"
    numbers = []
    for column in columns:
        found = _named(column, headings) if isinstance(column, str) else range(width)[column : column + 1]
        if len(found) != 1:
            among = f"the headings {list(headings[:MOST_NAMES])}" if headings else f"{width} without headings"
            raise line.error(f"there are {len(found)} columns {column!r} among {among}", remedy)
        if found[0] in numbers:
            raise line.error(f"column {column!r} is named twice", remedy)
        numbers.append(found[0])
    return dict(zip(ROLES, numbers, strict=False))


def _ends(headings: Sequence[str]) -> tuple[int, int] | None:
    for patterns in ENDS:
        sources, targets = (_matching(pattern, headings) for pattern in patterns)
        if sources and targets:
            return (sources[0], targets[0]) if len(sources) == len(targets) == 1 else None
    return None


def _matching(pattern: str, headings: Sequence[str]) -> list[int]:
    plain = (re.sub("[-_. ]", "", heading.lower()) for heading in headings)
    return [column for column, heading in enumerate(plain) if re.fullmatch(pattern, heading)]


def _named(name: str, headings: Sequence[str]) -> list[int]:
    """Letter case counts only where it tells two headings apart."""
    alike = [column for column, heading in enumerate(headings) if heading.lower() == name.lower()]
    return [column for column in alike if headings[column] == name] or alike


def _spelled(headings: Sequence[str], numbers: Sequence[int]) -> str:
    """By heading, where that is a plain word that names one column."""
    names = [headings[number] for number in numbers] if headings else []
    are_plain = all(re.fullmatch(r"[^\W\d][\w .-]*", name) and headings.count(name) == 1 for name in names)
    return spelled(names if names and are_plain else numbers)
