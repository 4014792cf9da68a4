"""Broadcasting an operand to the result's shape."""

from __future__ import annotations

from sdtvm.errors import InputError

Shape = tuple[int, ...]


def runs_down(name: str) -> bool:
    """Whether a vector of this name holds one number for each row. NumPy would lay it along the columns."""
    return name.startswith("row_")


def broadcast_strides(name: str, shape: Shape, result: Shape) -> tuple[int, int]:
    """The steps, in elements, from row to row and from column to column."""
    is_by_row = len(result) == 1 or runs_down(name)
    rows, columns = (shape[0], 1) if is_by_row and len(shape) == 1 else (1, 1, *shape)[-2:]
    height, width = (*result, 1)[:2]
    if len(shape) <= len(result) and rows in (1, height) and columns in (1, width):
        return columns if rows > 1 else 0, int(columns > 1)
    if is_by_row:
        remedy = f"pass one number for each row, of shape ({height},)"
    else:
        remedy = f"pass shape ({width},) for one number a column, or ({height}, 1) for one a row"
    raise InputError(f"{name} of shape {shape} does not broadcast to the result's {result}; {remedy}")
