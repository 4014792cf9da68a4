"""The reference to `sdtvm.strategy` that a model is given: the code's own definitions, less their bodies."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

from sdtvm import strategy
from sdtvm.codegen.spgemm.kernel import PhaseKernel
from sdtvm.codegen.spgemm.replay import ReplayKernel

# Each kind of task is spared the other kind's names, by a word in them or in their module's.
_OF_SPGEMM = ("spgemm", "accumulators", "product", "sizing", "canonical")
_OF_ROW_WISE = (
    "formats",
    "passes",
    "row_wise",
    "direct",
    "structured",
    "blocked",
    "guesses",
    "choices",
    "mapping",
)
_OF_TENSOR_CORES = ("tensor", "tiles", "windows", "two_four", "sparse_groups")
_OF_GPU = ("intrinsics.sync", "intrinsics.ballot", "intrinsics.any", "intrinsics.from", "intrinsics.atomic")
_OF_NO_USE = ("loader", "ops", "errors.input", "features", "computation")
_IMPORTED_ON_USE = {"PhaseKernel": PhaseKernel, "ReplayKernel": ReplayKernel}


@cache
def reference(is_spgemm: bool, is_gpu: bool) -> str:
    """It goes on to the classes that the public names mention."""

    def is_wanted(value: Any) -> bool:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        name = f"{module}.{value.__name__}".lower()
        of_spgemm, of_row_wise = (any(word in name for word in words) for words in (_OF_SPGEMM, _OF_ROW_WISE))
        unwanted = [*_OF_NO_USE, *_OF_GPU * (not is_gpu), *_OF_TENSOR_CORES * (is_spgemm or not is_gpu)]
        is_others = of_row_wise and not of_spgemm if is_spgemm else of_spgemm
        return module.startswith("sdtvm") and not is_others and not any(word in name for word in unwanted)

    constants, sections, seen = [], dict[str, list[str]](), set[Any]()

    def add(section: str, value: Any) -> None:
        if value not in seen and is_wanted(value):
            seen.add(value)
            sections.setdefault(section, []).append(_compact(ast.unparse(_stub(value))))

    for name in strategy.__all__:
        if isinstance(value := getattr(strategy, name), int | float):
            constants.append(f"{name} = {value}")
        elif not isinstance(value, ModuleType):
            add("from sdtvm.strategy import ...", value)
    for name in strategy.__all__:
        if isinstance(module := getattr(strategy, name), ModuleType) and is_wanted(module):
            for value in _members(module):
                add(f"from sdtvm.strategy import {name}  # then {name}.<name>", value)
    for value in sorted(
        {found for own in seen for found in _mentioned(own)}, key=lambda found: found.__name__
    ):
        add("Classes that the above hand you, or derive from", value)
    parts = (f"# ---- {title}\n\n" + "\n\n".join(stubs) for title, stubs in sections.items())
    return "\n".join(constants) + "\n\n" + "\n\n".join(parts)


def _compact(stub: str) -> str:
    return re.sub(r":\n +\.\.\.$", ": ...", re.sub(r"\n\n(?= +(def |@))", "\n", stub), flags=re.MULTILINE)


def _members(module: ModuleType) -> Iterator[Any]:
    for name, value in vars(module).items():
        is_own = name in getattr(module, "__all__", ()) or getattr(value, "__module__", "") == module.__name__
        if is_own and not name.startswith("_") and (inspect.isclass(value) or inspect.isfunction(value)):
            yield value


def _mentioned(value: Any) -> Iterator[type]:
    names = _IMPORTED_ON_USE | vars(sys.modules[value.__module__])
    found = (names.get(node.id) for node in ast.walk(_stub(value)) if isinstance(node, ast.Name))
    return filter(inspect.isclass, found)


def _stub(value: Any) -> ast.stmt:
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    return _without_bodies(node)


def _without_bodies(node: ast.stmt) -> ast.stmt:
    if isinstance(node, ast.FunctionDef):
        node.body = node.body[:1] if ast.get_docstring(node) else [ast.Expr(ast.Constant(...))]
    elif isinstance(node, ast.ClassDef):
        names = (getattr(member, "name", "") for member in node.body)
        shown = (
            not name.startswith("_") or name in ("__call__", "__getitem__", "__setitem__") for name in names
        )
        members = [
            _without_bodies(member) for member, is_shown in zip(node.body, shown, strict=True) if is_shown
        ]
        node.body = members or [ast.Expr(ast.Constant(...))]
    return node
