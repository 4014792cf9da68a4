"""The report's contents, and the page that shows them."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

import sdtvm
from sdtvm.baselines.comparison import Comparison
from sdtvm.cost_model.space import Branch
from sdtvm.errors import InputError
from sdtvm.errors.text import duration, times
from sdtvm.llm.transcript import Round
from sdtvm.matrix import Pattern
from sdtvm.planning.choice import best_of
from sdtvm.planning.explain import Reasons, number
from sdtvm.planning.history import History
from sdtvm.planning.records import Record
from sdtvm.planning.space import TaskSpace
from sdtvm.report.curve import Curve, curve
from sdtvm.report.division import Division, Part, divisions
from sdtvm.report.picture import Picture, colours, picture
from sdtvm.report.pipeline import Pipeline, pipeline
from sdtvm.report.row_lengths import LengthClass, length_classes
from sdtvm.storage.cache import write_atomically


@dataclass(frozen=True)
class Figure:
    """A division, drawn and counted."""

    title: str
    picture: Picture
    reordered: Picture | None
    parts: list[tuple[Part, str, int]]
    """With its colour and its entries."""
    classes: list[LengthClass]

    @staticmethod
    def of(division: Division) -> Figure:
        classes = length_classes(division)
        entries = [sum(own.entries[part] for own in classes) for part in range(len(division.parts))]
        palette = colours(entries)
        reordered = None if division.row_order is None else picture(division, palette, is_reordered=True)
        parts = list(zip(division.parts, palette, entries, strict=True))
        return Figure(division.title, picture(division, palette), reordered, parts, classes)


@dataclass(frozen=True)
class Report:
    """Its fields are the templates' variables."""

    name: str | None
    device: str
    history: History
    record: Record
    comparison: Comparison | str
    """Or why there is none."""
    figures: list[Figure]
    median_length: float
    reasons: Reasons
    measured: dict[Branch, list[float | None]]
    """The seconds of each branch's trials."""
    curve: Curve
    pipeline: Pipeline
    rounds: Sequence[Round]

    @staticmethod
    def of(
        history: History,
        comparison: Comparison | str,
        name: str | None = None,
        rounds: Sequence[Round] = (),
        device: str | None = None,
    ) -> Report:
        task, choice = history.task, best_of(history)
        assert choice.record is not None
        measured: dict[Branch, list[float | None]] = {}
        for trial in history.trials:
            measured.setdefault(Branch.of(trial.plan), []).append(trial.seconds)
        return Report(
            name,
            device or task.limits.identity,
            history,
            choice.record,
            comparison,
            list(map(Figure.of, divisions(task, choice.plan))),
            _median_length(task.pattern),
            Reasons.of(TaskSpace(task), reordered=any(branch.reorder for branch in measured)),
            measured,
            curve(history.trials),
            pipeline(task, choice.plan),
            rounds,
        )

    def html(self) -> str:
        own = {"task": self.history.task, "branch": Branch.of(self.record.best.plan)}
        return _templates().get_template("page.html").render(vars(self) | own, version=sdtvm.__version__)

    def write(self, path: Path) -> None:
        content = self.html().encode(errors="replace")  # a name or a reply may hold half a surrogate pair
        try:
            write_atomically(path.resolve(), content)  # a link stays a link
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error


def _median_length(pattern: Pattern) -> float:
    return 0 if pattern.is_hypersparse or not pattern.rows else float(np.median(pattern.lengths))


@cache
def _templates() -> jinja2.Environment:
    """Everything that they print is escaped: none of them marks anything as safe."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sdtvm.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "duration": lambda seconds: duration(seconds).replace("us", "µs").replace(" ", "\N{NO-BREAK SPACE}"),
        "number": number,
        "counted": lambda count, one, many=None: f"{count:,} {one if count == 1 else many or one + 's'}",
        "times": lambda ratio: times(ratio) + "\N{MULTIPLICATION SIGN}",
        "percent": lambda part, whole: round(100 * part / whole, 2) if whole else 0,
        "base64": lambda content: b64encode(content).decode(),
    }
    return templates
