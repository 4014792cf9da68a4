"""TVM imports torch if it can, which takes seconds. Only the baselines on a GPU need it."""

import sys


def keep_torch_out() -> None:
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]


def let_torch_in() -> None:
    """Call it before TVM is imported, so that the two load in their usual order."""
    if sys.modules.get("torch") is None:
        sys.modules.pop("torch", None)
