"""What the benchmark knows of another library's product."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from sdtvm.errors import Error

WEIGHT_BLOCKS = (16, 32, 64)
"""The blocks that networks are pruned by, which the baselines of such weights try too."""


@dataclass(frozen=True)
class Baseline:
    """One algorithm, set up for one A, X and Y. It is valid until the generator that gave it resumes."""

    name: str
    run: Callable[[], None]
    """Computes A @ X and nothing else: this is what to time."""
    result: Callable[[], Any]
    """The last run's product: Y itself, unless the library can only return an array of its own."""
    default: bool = False
    """Whether this is what a user gets without choosing."""
    is_reference: bool = False
    """Whether it is only reported beside the result, and never counts as the best baseline."""
    preprocessing_seconds: float = 0
    """What the library spent on A before the first run. Converting A to another format is not counted."""


@dataclass(frozen=True)
class Failure:
    """An algorithm that could not be set up: it is missing, refused the input or ran out of memory."""

    name: str
    reason: str

    @classmethod
    def of(cls, name: str, error: Exception) -> Self:
        """With the error's first line: torch goes on with advice."""
        return cls(name, str(error).partition("\n")[0] or type(error).__name__)


@dataclass(kw_only=True)
class Timings:
    """The baselines' results on one task, in microseconds. The fields are keys of the benchmark's JSON."""

    opponents: dict[str, float] = field(default_factory=dict)
    references: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    default: str = ""
    preprocessing_seconds: dict[str, float] = field(default_factory=dict)
    interleaved: float | None = None
    """sdtvm's time with a small kernel between calls, if that is measured."""
    opponents_interleaved: dict[str, float] = field(default_factory=dict)
    opponents_peak_bytes: dict[str, int] = field(default_factory=dict)

    @property
    def best(self) -> float:
        return min(self.opponents.values())

    @property
    def best_name(self) -> str:
        return min(self.opponents, key=self.opponents.__getitem__)


class Unsupported(RuntimeError):
    """A library cannot compute this product. Raised during set-up, it is reported as a `Failure`."""


class Disagreement(Error, RuntimeError):
    """sdtvm's product is not that of its baselines."""


def attempt(name: str, set_up: Callable[[ExitStack], Baseline | None]) -> Iterator[Baseline | Failure]:
    """Set up one algorithm, unless it does not apply, and free it when resumed."""
    with ExitStack() as cleanup:
        try:
            outcome: Baseline | Failure | None = set_up(cleanup)
        except RuntimeError as error:  # Unsupported, or torch out of memory
            outcome = Failure.of(name, error)
        if outcome:
            yield outcome


def check_operands(shape: tuple[int, int], dtype: Any, X: Any, Y: Any) -> None:
    """Refuse arrays or tensors that a C library, which sees only pointers, would overrun."""
    rows, cols = shape
    if X.ndim not in (1, 2) or X.shape[0] != cols or tuple(Y.shape) != (rows, *X.shape[1:]):
        raise ValueError(
            f"expected X and Y of shapes ({cols},) and ({rows},), or ({cols}, k) and ({rows}, k), "
            f"got {tuple(X.shape)} and {tuple(Y.shape)}"
        )
    if X.dtype != dtype or Y.dtype != dtype:
        raise ValueError(f"expected X and Y of A's dtype, {dtype}, got {X.dtype} and {Y.dtype}")
