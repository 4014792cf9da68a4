"""Sparse matrices: checking them, and the one form that the compiler sees."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdtvm.matrix.csr import MAX_INDEX, Indices, Matrix, Pattern

if TYPE_CHECKING:
    from sdtvm.matrix.convert import as_matrix
    from sdtvm.matrix.grouping import transpose

__all__ = ["MAX_INDEX", "Indices", "Matrix", "Pattern", "as_matrix", "transpose"]

# Imported on first use: they need SciPy, and a loaded export does not.
_MODULES = {"as_matrix": "convert", "transpose": "grouping"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
