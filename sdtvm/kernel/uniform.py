"""Telling a kernel that all its values are equal, as an unweighted graph's are, so that it reads none."""

from __future__ import annotations

from sdtvm.ir.emit import Array, Int, when
from sdtvm.parallel import Step, Vector, kernel, zeros
from sdtvm.parallel.vectors import as_words
from sdtvm.programs.packing import UNIFORM
from sdtvm.runtime.program import Program


def note_if_uniform(values: Vector, packed: Vector, program: Program) -> None:
    """If all `values` have the same bits, store those where the program looks. A GPU is not waited for."""
    if UNIFORM in program.arguments and len(values):
        _find_another(len(values), as_words(values), differs := zeros(values, 1))
        _note(1, as_words(values), differs, as_words(packed), program.arguments[UNIFORM])


@kernel
def _find_another(step: Step, words: Array, differs: Array) -> None:
    with when(words[step.index] != words[0]):
        step.maximum(differs, 0, 1)


@kernel
def _note(step: Step, words: Array, differs: Array, packed: Array, position: Int) -> None:
    with when(differs[0] == 0):
        packed[position] = words[0]
