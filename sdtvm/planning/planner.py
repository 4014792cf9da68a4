"""Choosing plans without measuring: the energy model ranks the branches, and the trees their plans."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse

from sdtvm.analysis.features import Features
from sdtvm.cost_model.ranking import CostModel, TreeModel
from sdtvm.cost_model.scale import rescaled
from sdtvm.cost_model.space import Branch, Space
from sdtvm.cost_model.weights import Weights, weights_for
from sdtvm.errors import OutOfMemory
from sdtvm.matrix.memo import forget_large_results
from sdtvm.plan import Plan
from sdtvm.planning.space import TaskSpace
from sdtvm.task import Task

LEADERS = 3
"""The most strategies that an untuned build weighs, and those with which a search begins."""

_MOST_GAP = 1.5  # energy above the leader's, beyond which a build does not analyse the matrix for a strategy
_OVERRIDE = 10.0
# An untuned build clusters only a matrix whose calls are long beside clustering's few hundred launches,
# and whose neighbouring rows do not share their columns already.
_CLUSTERED_ENTRIES, _LOCAL_REUSE = 1 << 23, 1.5


class Planner:
    def __init__(
        self, space: Space, weights: Weights | None = None, cost_model: CostModel | None = None
    ) -> None:
        self.space, self.weights = space, weights or weights_for(space.limits)
        self.energy_model = self.weights.energy.get(space.operator)
        self.cost_model = TreeModel(self.weights) if cost_model is None else cost_model
        self._rankings: dict[bool, dict[Branch, float]] = {}

    def inputs(self, reorder: bool) -> Features:
        """The features as the energy model reads them."""
        return rescaled(self.space.features(reorder), self.space.limits, self.weights.scale)

    def energies(self, reordered: bool) -> dict[Branch, float]:
        """Lowest first. Reordering takes longer than the rest of a build, so it is left out if it may be."""
        if reordered not in self._rankings:
            energies = self._energies(False)
            if reordered or not energies:
                energies |= self._energies(True)
            self._rankings[reordered] = dict(sorted(energies.items(), key=lambda item: item[1]))
        return self._rankings[reordered]

    @cached_property
    def override(self) -> Branch | None:
        """The branch that promises most, if that is enough to overrule the energy model."""
        space = self.space
        claimed = (
            own
            for own in filter(space.may_override, self._candidates(False))
            if space.promise(own) >= _OVERRIDE
        )
        return max(filter(space.has_plans, claimed), key=space.promise, default=None)

    @cached_property
    def first_plan(self) -> Plan:
        """What an untuned build takes. If no plan fits, a Refusal gives each strategy's reason.

        A GPU that has no room for the costly plans gets the best of the others.
        """
        if self.override:
            return next(self._ranked([self.override]))
        with suppress(OutOfMemory):
            return self._best_of(self._leaders(False) + (self._leaders(True) if self.clusters else []))
        forget_large_results()
        return self._best_of(self._leaders(False, is_frugal=True))

    def _best_of(self, leaders: list[Branch]) -> Plan:
        space = self.space
        offered = space.first_offered if isinstance(self.cost_model, TreeModel) else space.offered
        plans = [plan for branch in leaders for plan in offered(branch)]
        return next(filter(space.fits, self.cost_model.ranked(space, plans)), None) or self._any_plan()

    @cached_property
    def clusters(self) -> bool:
        """Whether an untuned build weighs reordered plans too."""
        space, features = self.space, self.space.features(False)
        is_large = space.limits.is_gpu and features["entries"] >= _CLUSTERED_ENTRIES
        return is_large and features["near_reuse"] < _LOCAL_REUSE and space.repays_clustering()

    def _candidates(self, reorder: bool) -> list[Branch]:
        return list(filterfalse(self.space.is_unproven, self.space.candidates(reorder)))

    def _leaders(self, reorder: bool, is_frugal: bool = False) -> list[Branch]:
        """Of those that offer plans. No other is asked anything, unless the model has not seen one."""
        space, model, candidates = self.space, self.energy_model, self._candidates(reorder)
        candidates = [own for own in candidates if not (is_frugal and space.is_costly(own))]
        learned = model.energies(self.inputs(reorder)) if model and candidates else {}
        energies = {own: learned[own.strategy] for own in candidates if own.strategy in learned}
        if any(own not in energies and space.is_wanted(own) for own in candidates):
            energies = {own: energy for own, energy in self._energies(reorder).items() if own in candidates}
        leaders: list[Branch] = []
        for branch in sorted(energies, key=energies.__getitem__):
            if leaders and (len(leaders) == LEADERS or energies[branch] > energies[leaders[0]] + _MOST_GAP):
                break
            if space.is_wanted(branch) and space.first_offered(branch):
                leaders.append(branch)
        return leaders

    def _any_plan(self) -> Plan:
        """The best of the first strategy that has one which fits."""
        for reordered in (False, True):
            proven = filterfalse(self.space.is_unproven, self.energies(reordered))
            for branch in sorted(proven, key=self.space.is_costly):
                if self.space.has_plans(branch):
                    return next(self._ranked([branch]))
        raise self.space.refusal()

    def all_plans(self) -> list[Plan]:
        return list(dict.fromkeys([self.first_plan, *self._ranked(self.energies(reordered=True))]))

    def _ranked(self, branches: Iterable[Branch]) -> Iterator[Plan]:
        plans = [plan for branch in branches for plan in self.space.offered(branch)]
        return filter(self.space.fits, self.cost_model.ranked(self.space, plans))

    def _energies(self, reorder: bool) -> dict[Branch, float]:
        """A strategy that the model has not seen is set beside the others by its own promise."""
        space, model = self.space, self.energy_model
        branches = space.branches(reorder)
        learned = model.energies(self.inputs(reorder)) if model and branches else {}
        known = {branch: learned[branch.strategy] for branch in branches if branch.strategy in learned}
        claims = {branch: -math.log(max(space.promise(branch), 1e-9)) for branch in branches}
        shift = min(known.values()) - min(map(claims.__getitem__, known)) if known else 0
        return {branch: known.get(branch, claims[branch] + shift) for branch in branches}


def first_plan(task: Task) -> Plan:
    return Planner(TaskSpace(task)).first_plan


def valid_plans(task: Task) -> list[Plan]:
    """Every plan that fits, best guess first."""
    return Planner(TaskSpace(task)).all_plans()
