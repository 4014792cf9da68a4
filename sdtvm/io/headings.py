"""Which of a table's columns hold the source, the target and the weight."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from sdtvm.io.selection import MOST_NAMES, Columns, pass_columns
from sdtvm.io.text import Line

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
LONE_WEIGHT = "v|x"  # as the last of MATLAB's and R's triplets. Elsewhere they may be anything.
TIME = "(unix|start|end)?(date|time|datetime|timestamp|ts)|year"
NO_WEIGHT = f"(edge)?(id|idx|index|key|type)|{TIME}|rel|relation"
UNNAMED = "|unnamed.*"


def are_headings(words: Sequence[str], columns: Columns | None) -> bool:
    """Whether the words name the source and the target."""
    names = [column for column in columns or () if isinstance(column, str)]
    return any(_named(name, words) for name in names) or _ends(words) is not None


def is_no_weight(heading: str) -> bool:
    return bool(_matching(NO_WEIGHT, [heading]))


def roles_by_heading(line: Line, headings: Sequence[str], has_numbers: Callable[[Roles], bool]) -> Roles:
    """`has_numbers` tells whether a column that is tried as the weight has any."""
    if (ends := _ends(headings)) is None:
        example = _example(headings)
        raise line.error(
            "the headings do not tell which column is the source and which the target",
            "name the source, the target and any weight, in that order: for example, " + example,
        )
    others = [column for column in range(len(headings)) if column not in ends]
    patterns = (*WEIGHTS, LONE_WEIGHT) if others == [2] else WEIGHTS
    matches = ([column for column in _matching(each, headings) if column in others] for each in patterns)
    weights = next(filter(None, matches), [])
    if len(weights) == 1:
        return dict(zip(ROLES, (*ends, *weights), strict=True))
    # To pass over a column of costs or counts would put ones in their place, and say nothing.
    indices = _matching(UNNAMED, headings[: min(ends)])
    unknown = (column for column in others if column not in indices and not is_no_weight(headings[column]))
    numeric = (column for column in unknown if has_numbers(dict(zip(ROLES, (*ends, column), strict=True))))
    if doubtful := weights or list(numeric):
        raise line.error(
            f"the headings do not tell whether {headings[doubtful[0]]!r} is the weight",
            "if it is, "
            + _pass_headings(headings, (*ends, doubtful[0]))
            + ", and for weights of 1, "
            + _pass_headings(headings, ends),
        )
    return dict(zip(ROLES, ends, strict=False))


def roles_as_asked(line: Line, columns: Columns, headings: Sequence[str], width: int) -> Roles:
    """`headings` is empty if the table has none."""
    example = _example(headings) if headings else pass_columns(*range(min(width, len(ROLES))))
    remedy = "name the columns by their headings or their numbers from 0: for example, " + example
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


def _example(headings: Sequence[str]) -> str:
    """A likely `columns`. Users paste it, so it must not take a row index for a node."""
    ends, skipped = _ends(headings) or (), _matching(f"{UNNAMED}|{NO_WEIGHT}", headings)
    likely = [*ends, *(column for column in range(len(headings)) if column not in (*ends, *skipped))]
    return _pass_headings(headings, (likely if len(likely) > 1 else range(len(headings)))[: len(ROLES)])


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


def _pass_headings(headings: Sequence[str], numbers: Sequence[int]) -> str:
    """By heading, where that is a plain word that names one column."""
    names = [headings[number] for number in numbers] if headings else []
    are_plain = all(re.fullmatch(r"[^\W\d][\w .-]*", name) and headings.count(name) == 1 for name in names)
    return pass_columns(*(names if names and are_plain else numbers))
