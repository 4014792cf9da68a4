"""Which part of a file to read: the `columns` of a table, or one `variable` of several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.arguments import as_count
from sdtvm.errors.remedies import argument

Columns = tuple[str | int, ...]
"""The source, the target and perhaps the weight, each by its heading or by its number from 0."""

MOST_NAMES = 12  # in a message


@dataclass(frozen=True)
class Selection:
    columns: Columns | None = None
    variable: str | None = None

    @staticmethod
    def of(columns: Any, variable: Any) -> Selection:
        if not isinstance(variable, str | None):
            raise InputTypeError(f"variable must be a name, got {variable!r}")
        return Selection(None if columns is None else _checked_columns(columns), variable)


@dataclass(frozen=True)
class Candidate:
    """A variable that could be the matrix."""

    is_sparse: bool
    shape: Sequence[int]


def choose_variable(
    candidates: Mapping[str, Candidate], variable: str | None, usual: Sequence[str] = ()
) -> str:
    """The one that was asked for, or else the first of the `usual` names, or else the only matrix."""
    if variable is not None and variable in candidates:
        return variable
    sparse = [name for name, each in candidates.items() if each.is_sparse]
    # Scalars and vectors go with a matrix. One is taken for it only if it is sparse and there is no other.
    wide = [name for name, each in candidates.items() if min(each.shape, default=0) > 1]
    names = [name for name in usual if name in candidates][:1]
    names = names or [name for name in wide if name in sparse] or wide or sparse
    if variable is None and len(names) == 1:
        return names[0]
    if not names:
        raise InputError("it holds 0 matrices; save a sparse matrix in it, outside any cell or inner struct")
    if variable is None:
        cause = f"it holds {len(names)} matrices {names[:MOST_NAMES]}"
    else:
        cause = f"it holds no matrix named {variable!r}, only {list(candidates)[:MOST_NAMES]}"
    raise InputError(f"{cause}; to read {names[0]!r}, pass " + argument("variable", names[0]))


def pass_columns(*columns: str | int) -> str:
    """The words of a remedy."""
    return "pass " + argument("columns", columns)


def _checked_columns(columns: Any) -> Columns:
    remedy = "for the first three, " + pass_columns(0, 1, 2)
    # A set has no order, and a string would fall into its letters.
    if isinstance(columns, str | bytes | Mapping) or not hasattr(columns, "__getitem__"):
        raise InputTypeError(f"columns must be a sequence of headings or numbers, got {columns!r}; " + remedy)
    chosen = tuple(str(each) if isinstance(each, str) else as_count("a column", each, 0) for each in columns)
    if len(chosen) not in (2, 3):
        raise InputError(f"columns names a source, a target and perhaps a weight, got {chosen}; " + remedy)
    return chosen
