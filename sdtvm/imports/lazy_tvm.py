"""TVM, imported when one of its names is first used. A build whose binary is cached uses none.

Modules that such a build needs take `tvm` and `tirx` from here. The others import them as usual.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any


class _OnUse:
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(_module(self._name), attribute)


@cache
def _module(name: str) -> ModuleType:
    import_module("tvm")  # first, so that threads wait for the whole of it, and not for each other
    return import_module(name)


tvm: Any = _OnUse("tvm")
tirx: Any = _OnUse("tvm.tirx")
tvm_ffi: Any = _OnUse("tvm_ffi")
