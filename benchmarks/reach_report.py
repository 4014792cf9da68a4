"""The replayed searches as Markdown tables."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.reach import TRIALS, Score
from benchmarks.report import table

_WORST = 5
_NEAR = 0.98


def reach_report(scores: Sequence[Score]) -> str:
    kinds = {"with every plan timed": True, "with a sample of their plans timed": False}
    groups = {
        f"{kind}, on {device}": [s for s in scores if (s.device, s.is_exhaustive) == (device, is_exhaustive)]
        for device in sorted({score.device for score in scores})
        for kind, is_exhaustive in kinds.items()
    }
    return "\n".join(_section(kind, group) for kind, group in groups.items() if group)


def _section(kind: str, scores: Sequence[Score]) -> str:
    methods = [
        [method, *(_spread([score.speeds[method][at] for score in scores]) for at in range(len(TRIALS)))]
        for method in scores[0].speeds
    ]
    operators = sorted({score.operator for score in scores})
    groups = {name: [score for score in scores if score.operator == name] for name in operators}
    worst = sorted(scores, key=lambda score: score.speeds["both"][0])[:_WORST]
    sections = [
        f"{len(scores)} tasks {kind}. The mean speed over the best plan's, and the worst task's:",
        table(["Method", *(f"{trials} trial{'s' * (trials > 1)}" for trials in TRIALS)], methods),
        table(
            [
                "Operator",
                "Tasks",
                "Untuned",
                "16 trials",
                "Best strategy in the top three",
                "or one within 2%",
            ],
            ([name, *_summary(group)] for name, group in (groups | {"all": scores}).items()),
        ),
        "The worst untuned tasks:",
        table(
            ["Matrix", "Options", "Speed"],
            ([s.matrix, str(s.options), f"{s.speeds['both'][0]:.0%}"] for s in worst),
        ),
    ]
    return "\n\n".join(sections) + "\n"


def _summary(scores: Sequence[Score]) -> list[str]:
    speeds = (_spread([score.speeds["both"][TRIALS.index(trials)] for score in scores]) for trials in (1, 16))
    counts = sum(s.best_is_leader for s in scores), sum(s.leaders_speed >= _NEAR for s in scores)
    return [str(len(scores)), *speeds, *(f"{count / len(scores):.1%}" for count in counts)]


def _spread(speeds: Sequence[float]) -> str:
    return f"{geometric_mean(speeds):.1%} ({min(speeds):.0%})"
