"""All that a model is told. It is made of the task, which holds none of the matrix's values."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from sdtvm import ir
from sdtvm.compiler.jobs import Operands
from sdtvm.compiler.lowering import lower
from sdtvm.compiler.machine_code import resources
from sdtvm.errors.text import duration, printable
from sdtvm.llm.client import Message
from sdtvm.llm.evaluation import Evaluation
from sdtvm.llm.reference import reference
from sdtvm.plan import Plan
from sdtvm.planning.trials import Trial
from sdtvm.runtime.binary import Binary
from sdtvm.strategy.loader import file_of, find
from sdtvm.strategy.reordering import as_ordered
from sdtvm.task import SpgemmTask, Task

_BEST_PLANS = 6  # and beyond those, the best of each other strategy
_MOST_LISTING = 14_000  # characters
_PERCENTILES = (0, 10, 50, 90, 99, 100)


def opening_prompt(
    task: Task,
    ranked: Sequence[Trial],
    binaries: Sequence[Binary],
    profile: Mapping[str, float],
    ncu: Sequence[str],
    notes: str,
) -> list[Message]:
    """`ranked` are the library's correct trials, the fastest first, and the rest is about that one."""
    plan, is_spgemm = ranked[0].plan, isinstance(task, SpgemmTask)
    pages = ["instructions.md", "instructions_spgemm.md" if is_spgemm else "instructions_row_wise.md"]
    instructions = [Path(__file__).with_name(page).read_text(encoding="utf-8") for page in pages]
    instructions.append(f"# Reference\n\n```python\n{reference(is_spgemm, task.target.is_gpu)}\n```")
    seen = as_ordered(task, plan.reorder)
    sections = {
        "The task": _options(task, plan.reorder),
        "The operator": _listing(ir.script(task.prim_func())),
        "The matrix's features": _features(seen),
        "The device": _fields({name: value for name, value in asdict(task.limits).items() if value}),
        "The fastest plans so far": "\n".join(_leaders(ranked)),
        "The best plan's profile": "\n".join([_profile(profile, binaries, task), *ncu]),
        "Its strategy": "\n".join(map(_listing, _sources(task, plan))),
        "Its scheduled function, as `rewrite` would get it": _listing(_scheduled(task, plan)),
        "Notes": notes,
    }
    described = "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items() if text)
    return [
        {"role": "system", "content": "\n".join(instructions)},
        {"role": "user", "content": f"{described}\n\nPropose something faster."},
    ]


def feedback(evaluation: Evaluation, is_accepted: bool, margin: float) -> str:
    """What came of a proposal."""
    timings = evaluation.timings if evaluation.error else evaluation.timings[:-1]
    lines = [
        f"- {Plan.from_json(timing.plan)}: {duration(timing.seconds)}, speedup {timing.speedup:.2f}x"
        + f", {timing.registers} registers, {timing.spill_bytes} bytes spilled" * bool(timing.registers)
        for timing in timings
    ]
    timed = ["On the task's matrix:", *lines] if lines else []
    if evaluation.error:
        return "\n".join(
            [f"It failed at the stage {evaluation.error}", *timed, "Send it mended, or another idea."]
        )
    final, (checked, offered) = evaluation.timings[-1], evaluation.matrices
    outcome = (
        "It is accepted. Now try to beat it."
        if is_accepted
        else f"It won {final.won:.0%} of its turns. It must win nearly all, and be {margin:.0%} faster than "
        "the best so far. Improve it, or try another idea."
    )
    summary = (
        f"It is correct on {checked} matrices, and refused {offered - checked} others. Timed again, "
        f"its fastest plan takes {duration(final.seconds)} and the library's best "
        f"{duration(final.library_seconds)}, a speedup of {final.speedup:.2f}x."
    )
    return "\n".join([summary, *timed, outcome])


def _options(task: Task, reorder: bool) -> str:
    shape = {"A": f"{task.pattern.rows} x {task.pattern.cols}, {task.pattern.nnz} entries"}
    if isinstance(task, SpgemmTask):
        shape |= {
            "B": f"{task.B.rows} x {task.B.cols}, {task.B.nnz} entries",
            "call that is timed": task.mode,
        }
    else:
        shape |= {"k": str(task.k), "rows reordered by similarity, for your strategy too": str(reorder)}
    names = ("target", "dtype", "assume_finite", "deterministic", "allows_tf32", "memory_limit")
    return _fields({"operator": task.operator.name, **shape, **{name: getattr(task, name) for name in names}})


def _features(task: Task) -> str:
    lengths = np.percentile(task.pattern.lengths if task.pattern.rows else [0], _PERCENTILES, method="lower")
    spread = {f"row lengths at the percentiles {_PERCENTILES}": tuple(map(int, lengths))}
    return _fields({name: f"{value:.6g}" for name, value in task.features.items()} | spread)


def _leaders(ranked: Sequence[Trial]) -> Iterator[str]:
    shown: set[str] = set()
    for place, trial in enumerate(ranked):
        if place < _BEST_PLANS or trial.plan.strategy not in shown:
            shown.add(trial.plan.strategy)
            yield f"- {duration(trial.seconds or 0)}: {trial.plan}"


def _profile(profile: Mapping[str, float], binaries: Sequence[Binary], task: Task) -> str:
    needs, seconds, bound = resources(binaries), profile["seconds"], profile["bound"]
    return (
        f"It takes {duration(seconds)}, which is {seconds / bound:.2f} times the bound: merely streaming the "
        f"{profile['bytes']:,} bytes of the operands, as CSR, and of the result takes {duration(bound)}."
        + f" It uses {needs.registers} registers and spills {needs.spill_bytes} bytes."
        * task.target.is_gpu
    )


def _sources(task: Task, plan: Plan) -> Iterator[str]:
    """The strategy's file, and the classes that it is made of."""
    yield file_of(plan.strategy).text
    strategy = find(plan.strategy)
    is_spgemm = isinstance(task, SpgemmTask)
    parts = [*strategy.finders(plan), *strategy.placers(plan)] if is_spgemm else strategy.formats(plan)
    for part in dict.fromkeys(map(type, parts)):
        if not part.__module__.startswith("sdtvm_strategy"):  # which the file has shown
            with suppress(OSError, TypeError):
                yield inspect.getsource(part)


def _scheduled(task: Task, plan: Plan) -> str:
    strategy = find(plan.strategy)
    if isinstance(task, SpgemmTask):
        return ir.script(strategy.lower("values", plan, task.target, task.dtype.name).prim_func())
    variant = Operands(task.k).variant(plan, task.k, task.target)
    return ir.script(lower(task.prim_func(), strategy, plan, task.target, variant)["main"])


def _listing(code: str) -> str:
    return f"```python\n{printable(code, _MOST_LISTING)}\n```"


def _fields(values: Mapping[str, object]) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in values.items())
