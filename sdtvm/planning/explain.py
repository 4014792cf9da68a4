"""Why a kernel has its plan, in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdtvm.analysis.features import Features
from sdtvm.cost_model.energy import EnergyModel
from sdtvm.cost_model.space import Branch
from sdtvm.errors.text import duration
from sdtvm.planning.choice import Choice
from sdtvm.planning.planner import Planner
from sdtvm.planning.records import Record
from sdtvm.planning.space import TaskSpace
from sdtvm.strategy.loader import file_of
from sdtvm.task import Task

_DECIDING_FEATURES = 5


@dataclass(frozen=True)
class Margin:
    """The largest terms of the gap between the first two strategies. A positive one favours the first."""

    first: str
    second: str
    terms: list[tuple[str, float, float]]
    """A feature's name, its value and its term."""
    rest: float
    """The other features and the bias."""


@dataclass(frozen=True)
class Reasons:
    """What the planner makes of a task."""

    energies: dict[Branch, float]
    """Of the branches that have plans, the lowest first."""
    refusals: dict[Branch, str]
    margin: Margin | None
    unseen: str | None
    """One of the first two strategies, if the model was not trained on it. There is then no margin."""
    override: tuple[Branch, float] | None
    """The branch whose promise overrules the energies, and that promise. There is then no margin either."""
    trained_on: str

    @staticmethod
    def of(space: TaskSpace, reordered: bool) -> Reasons:
        planner = Planner(space)
        ranking, model = planner.energies(reordered), planner.energy_model
        energies = {branch: energy for branch, energy in ranking.items() if space.has_plans(branch)}
        refusals = {branch: space.reason(branch) for branch in ranking if branch not in energies}
        leaders, margin, unseen = list(dict.fromkeys(branch.strategy for branch in energies))[:2], None, None
        override = (planner.override, space.promise(planner.override)) if planner.override else None
        if len(leaders) == 2 and not override:
            unseen = next((name for name in leaders if model is None or name not in model.strategies), None)
            if model and not unseen:
                reorder = next(iter(energies)).reorder
                margin = _margin(model, planner.inputs(reorder), space.features(reorder), *leaders)
        return Reasons(energies, refusals, margin, unseen, override, planner.weights.trained_on)


def explain(task: Task, choice: Choice) -> str:
    own = Branch.of(choice.plan)
    reasons = Reasons.of(TaskSpace(task), own.reorder)
    sections = [
        [
            f"Plan: {choice.plan}",
            *(_tuning(choice.record) if choice.record else [f"It was {choice.origin}."]),
        ],
        [
            "Strategies by energy, the lowest first. XGBoost ranks the plans of the leading ones.",
            *(
                f"  {energy:6.2f}  {branch}{'  <- this kernel' * (branch == own)}"
                for branch, energy in reasons.energies.items()
            ),
        ],
        list(_deciding(reasons)),
    ]
    if reasons.refusals:
        sections.append(["Refused:", *(f"  {branch}: {why}" for branch, why in reasons.refusals.items())])
    sections.append([f"The models were trained on {reasons.trained_on}."])
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def number(value: float, digits: int = 7) -> str:
    """With so many significant digits, but a large one in full."""
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:,.{digits}g}"


def _tuning(record: Record) -> Iterator[str]:
    spent, call = duration(record.tuning_seconds), duration(record.best.seconds or 0)
    yield f"It was tuned: the best of {record.trials} trials in {spent}, at {call} a call."
    if record.best.proposal:
        yield f"Its strategy is model-written: {file_of(record.best.plan.strategy).path}"
    if record.untuned_seconds is None:
        yield "The untuned plan has no time, so the calls that repay the tuning are unknown."
    elif (calls := record.repaying_calls) is None:
        yield "The untuned plan was the fastest, so no number of calls repays the tuning."
    else:
        yield f"The untuned plan took {duration(record.untuned_seconds)}, so {calls:,} calls repay tuning."


def _deciding(reasons: Reasons) -> Iterator[str]:
    if reasons.override:
        branch, promise = reasons.override
        yield f"{branch} has a promise of {promise:.1f}, which overrules the energies in an untuned build."
    if reasons.unseen:
        yield f"The model was not trained on {reasons.unseen}, which is ranked by its own promise."
    if margin := reasons.margin:
        yield f"The features that decided between {margin.first} (+) and {margin.second} (-):"
        yield from (f"  {term:+6.2f}  {name} = {number(value)}" for name, value, term in margin.terms)
        yield f"  {margin.rest:+6.2f}  the other features and the bias"


def _margin(model: EnergyModel, inputs: Features, features: Features, first: str, second: str) -> Margin:
    leads = {name: terms[second] - terms[first] for name, terms in model.terms(inputs).items()}
    largest = sorted(leads, key=lambda name: -abs(leads[name]))[:_DECIDING_FEATURES]
    energies = model.energies(inputs)
    rest = energies[second] - energies[first] - sum(map(leads.__getitem__, largest))
    return Margin(first, second, [(name, features[name], leads[name]) for name in largest], rest)
