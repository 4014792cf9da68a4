"""Remembering analyses of a pattern, which many plans ask for in turn."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from sdtvm.matrix.csr import Pattern

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_KEPT = 8  # results for one pattern: enough for the shapes that a strategy alternates between

_large_results: list[WeakKeyDictionary[Pattern, Any]] = []
"""Of each function under `last_per_pattern`."""


def per_pattern(
    analyse: Callable[Concatenate[Pattern, Arguments], Result],
) -> Callable[Concatenate[Pattern, Arguments], Result]:
    """Keep recent results for as long as their pattern lives. A result must not refer to the pattern."""
    results: WeakKeyDictionary[Pattern, dict[Any, Result]] = WeakKeyDictionary()

    @wraps(analyse)
    def remembering(pattern: Pattern, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        known, key = results.setdefault(pattern, {}), key_of(*arguments, **named)
        if (result := known.get(key)) is None:
            if len(known) >= _KEPT:
                known.clear()
            result = known[key] = analyse(pattern, *arguments, **named)
        return result

    return remembering


def last_per_pattern(
    analyse: Callable[Concatenate[Pattern, Arguments], Result], kept: int = 1
) -> Callable[Concatenate[Pattern, Arguments], Result]:
    """For a result as large as the matrix, which a plan needs once to be sized and again to be packed.

    Only the last are kept, of all patterns: tuning goes back and forth between two orders of the rows.
    """
    last: WeakKeyDictionary[Pattern, dict[Any, Result]] = WeakKeyDictionary()
    _large_results.append(last)

    @wraps(analyse)
    def remembering(pattern: Pattern, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        key, known = key_of(*arguments, **named), last.get(pattern, {})
        if (result := known.get(key)) is None:
            known = dict(list(known.items())[max(len(known) + 1 - kept, 0) :])
            last.clear()
            result = analyse(pattern, *arguments, **named)
            last[pattern] = known | {key: result}
        return result

    return remembering


def forget_large_results() -> None:
    """Make room for other work. They are worked out again if a plan needs them."""
    for last in _large_results:
        last.clear()


def key_of(*arguments: Any, **named: Any) -> tuple[Any, ...]:
    """A NumPy array stands for its contents, and a vector on a GPU for itself."""
    return *(a.tobytes() if isinstance(a, np.ndarray) else a for a in arguments), *named.items()
