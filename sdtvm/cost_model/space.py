"""A task's plans, as the models and the search see them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from sdtvm.analysis.features import Features
from sdtvm.errors import Refusal
from sdtvm.plan import Plan
from sdtvm.runtime.limits import Limits

FIRST_PLANS = 4
"""Of a strategy, among which an untuned build chooses. The trees pick no better from all of them."""


class Branch(NamedTuple):
    """A strategy, on the rows as given or reordered."""

    strategy: str
    reorder: bool = False

    @staticmethod
    def of(plan: Plan) -> Branch:
        return Branch(plan.strategy, plan.reorder)

    def __str__(self) -> str:
        return self.strategy + ", reordered" * self.reorder


class Space(ABC):
    """That of a live task works everything out when first asked. A measured one looks it up."""

    operator: str
    """Which of the energy model's tables applies: "spmv", "spmm", "spgemm" or "spgemm values"."""
    limits: Limits

    @abstractmethod
    def branches(self, reorder: bool) -> Sequence[Branch]:
        """Those that may have plans."""

    def candidates(self, reorder: bool) -> Sequence[Branch]:
        """The `branches`, and perhaps some that will turn out not to be wanted."""
        return self.branches(reorder)

    def is_wanted(self, branch: Branch) -> bool:
        return True

    def may_override(self, branch: Branch) -> bool:
        """Whether a high promise overrules the models, as that of a user's strategy does."""
        return False

    @abstractmethod
    def features(self, reorder: bool) -> Features:
        """Of the matrix as the strategy sees it."""

    @abstractmethod
    def promise(self, branch: Branch) -> float:
        """The strategy's own estimate of its chance."""

    @abstractmethod
    def offered(self, branch: Branch) -> Mapping[Plan, int]:
        """The strategy's plans, each with its place in the strategy's own order. Empty if it refuses."""

    def first_offered(self, branch: Branch) -> Mapping[Plan, int]:
        """The FIRST_PLANS of those."""
        return dict(islice(self.offered(branch).items(), FIRST_PLANS))

    @abstractmethod
    def fits(self, plan: Plan) -> bool:
        """Whether the plan suits the options, the device and the memory. This may read the whole matrix."""

    def repays_clustering(self) -> bool:
        """Whether enough calls are expected."""
        return True

    def is_costly(self, branch: Branch) -> bool:
        """Whether asking if its plans fit sorts the entries, in several times the memory of the matrix."""
        return branch.reorder

    def is_unproven(self, branch: Branch) -> bool:
        """Whether its plans are to be checked on a matrix before they are used on it."""
        return False

    def has_plans(self, branch: Branch) -> bool:
        return any(map(self.fits, self.offered(branch)))

    def refusal(self) -> Refusal:
        """For a task that no plan fits."""
        return Refusal("no plan fits")
