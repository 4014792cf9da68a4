"""Why a kernel has its plan, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sdtvm.cost_model.energy import EnergyModel
from sdtvm.cost_model.space import Branch
from sdtvm.matrix.features import Features
from sdtvm.strategy.loader import file_of
from sdtvm.task import Task
from sdtvm.tuning.choice import Choice
from sdtvm.tuning.planner import Planner
from sdtvm.tuning.progress import duration
from sdtvm.tuning.records import Record
from sdtvm.tuning.space import TaskSpace

_DECIDING_FEATURES = 5


def explain(task: Task, choice: Choice) -> str:
    planner = Planner(space := TaskSpace(task))
    own = Branch.of(choice.plan)
    energies = planner.energies(reordered=own.reorder)
    ranked = list(filter(space.has_plans, energies))
    sections = [
        [
            f"Plan: {choice.plan}",
            *(_tuning(choice.record) if choice.record else [f"It was {choice.origin}."]),
        ],
        [
            "Strategies by energy, the lowest first. XGBoost ranks the plans of the leading ones.",
            *(
                f"  {energies[branch]:6.2f}  {branch}{'  <- this kernel' * (branch == own)}"
                for branch in ranked
            ),
        ],
        list(_deciding(planner.energy_model, space.features(ranked[0].reorder), ranked)) if ranked else [],
    ]
    if refused := [branch for branch in energies if branch not in ranked]:
        reasons = (f"  {branch}: {space.reason(branch)}" for branch in refused)
        sections.append(["Refused:", *reasons])
    sections.append([f"The models were trained on {planner.weights.trained_on}."])
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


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


def _deciding(model: EnergyModel | None, features: Features, ranked: Sequence[Branch]) -> Iterator[str]:
    """The largest terms of the gap between the first two strategies."""
    rivals = list(dict.fromkeys(branch.strategy for branch in ranked))[:2]
    if len(rivals) < 2:
        return
    if unseen := [name for name in rivals if model is None or name not in model.strategies]:
        yield f"The model was not trained on {unseen[0]}, which is ranked by its own promise."
        return
    assert model is not None
    first, second = rivals
    leads = {name: terms[second] - terms[first] for name, terms in model.terms(features).items()}
    largest = sorted(leads, key=lambda name: -abs(leads[name]))[:_DECIDING_FEATURES]
    energies = model.energies(features)
    yield f"The features that decided between {first} (+) and {second} (-):"
    yield from (f"  {leads[name]:+6.2f}  {name} = {features[name]:,.7g}" for name in largest)
    rest = energies[second] - energies[first] - sum(map(leads.__getitem__, largest))
    yield f"  {rest:+6.2f}  the other features and the bias"
