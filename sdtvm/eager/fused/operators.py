"""A matrix of a fused function that Python multiplies by. Whatever it gives is checked."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtvm.errors import InputTypeError
from sdtvm.kernel.promotion import converted
from sdtvm.matrix.dtypes import dtype_name, is_complex
from sdtvm.runtime.libraries import adopt, library_class


class PythonOperator:
    def __init__(self, name: str, A: Any) -> None:
        self._name, self._A, self._dense = name, A, dict[Any, Any]()

    def multiply(self, x: Any) -> Any:
        if hasattr(self._A, "matvec"):
            return self._checked("product", self._A.matvec(x), x, type(x))
        if (library := library_class(self._A)) and library is not library_class(x):
            raise InputTypeError(
                f"{self._name} is a {library.name} array, unlike the vectors; pass them alike"
            )
        if x.dtype not in self._dense:  # torch does not promote
            self._dense[x.dtype] = converted(self._A, np.dtype(dtype_name(x.dtype))) if library else self._A
        return self._checked("product", self._dense[x.dtype] @ x, x, type(x))

    def diagonal(self, like: Any) -> Any:
        """Of the kind of `like`, or NumPy's."""
        if not hasattr(self._A, "diagonal"):
            raise InputTypeError(f"{self._name} has no diagonal(); pass a matrix or a kernel instead")
        return self._checked("diagonal", self._A.diagonal(), like, type(like), np.ndarray)

    def _checked(self, what: str, given: Any, like: Any, *kinds: type) -> Any:
        vector, (length,) = adopt(name := f"the {what} of {self._name}", given), like.shape
        if not issubclass(type(vector), kinds) or tuple(vector.shape) not in ((length,), (length, 1)):
            raise InputTypeError(
                f"{name} is a {type(vector).__module__} array of shape {tuple(vector.shape)}; "
                f"return a {type(like).__module__} array of shape ({length},)"
            )
        if is_complex(vector.dtype) and not is_complex(like.dtype):
            raise InputTypeError(f"{name} is complex, but its dtype is not; give it a complex dtype")
        return vector.reshape(-1)
