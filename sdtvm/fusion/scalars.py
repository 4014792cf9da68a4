"""The scalars of a phase, which one thread works out before the vectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.fusion.arithmetic import Number, apply, holds, with_parts
from sdtvm.fusion.blocks import Blocks
from sdtvm.fusion.csr import Numbers
from sdtvm.fusion.graph import REDUCTIONS
from sdtvm.fusion.schedule import Phase, Schedule
from sdtvm.fusion.workspace import BREAK, PHASE, Workspace
from sdtvm.ir.emit import let, when

if TYPE_CHECKING:
    from tvm.ir import Expr


class Scalars:
    def __init__(
        self,
        schedule: Schedule,
        layout: Workspace,
        blocks: Blocks,
        arrays: Mapping[int, Numbers],
        numbers: Mapping[int, Number],
        length: Expr,
    ) -> None:
        self._graph, self._layout, self._blocks = schedule.graph, layout, blocks
        self._arrays, self._numbers, self._length = arrays, numbers, length

    def read(self, place: int) -> Number:
        """A constant, or one that is stored."""
        if (node := self._graph.nodes[place]).op == "constant":
            parts = complex(node.number).real, complex(node.number).imag
            return tuple(ir.const(part, "float64") for part in parts[: 1 + node.is_complex])
        return self._load(self._layout.words_of[place])

    def emit(self, phase: Phase, totals: Sequence[Expr], choices: Sequence[int]) -> None:
        """`totals` are the last phase's, and `choices` say what BREAK becomes for each of the breaks."""
        nodes, layout, control = self._graph.nodes, self._layout, self._blocks.control
        known, remaining = dict[int, Number](), iter(totals)

        def value_of(place: int) -> Number:
            return known.get(place) or self.read(place)

        for place in phase.scalars:
            if (node := nodes[place]).op in REDUCTIONS:
                known[place] = tuple(next(remaining) for _ in range(1 + node.is_complex))
            elif node.op == "state":
                known[place] = self._load(layout.next_words_of[place])
            elif node.op == "argument":
                known[place] = self._numbers.get(node.argument) or self._arrays[place].load(0, "float64")
            elif node.op == "length":
                known[place] = (self._length.astype("float64"),)
            elif node.op not in ("constant", "result"):
                known[place] = apply(node.op, list(map(value_of, node.operands)), node.is_complex)
        for place, value in known.items():
            self._store(layout.words_of.get(place, range(0)), value)
        for place in set(self._graph.returned).intersection(phase.scalars):
            self._arrays[place][0] = value_of(place)
        for state, source in phase.carried:
            self._store(layout.next_words_of[state], value_of(source))
        control[PHASE], control[BREAK] = phase.following, 0
        # Backwards, so that the first which holds has the last word.
        for (condition, results), choice in zip(phase.breaks[::-1], choices[::-1], strict=True):
            with when(holds(value_of(condition)[0])):
                control[PHASE], control[BREAK] = phase.after_loop, choice
                for result, source in results:
                    if not nodes[result].is_vector:
                        self._store(layout.words_of[result], value_of(source))

    def _load(self, words: range) -> Number:
        return tuple(let("scalar", self._blocks.words[own]) for own in words)

    def _store(self, words: range, value: Number) -> None:
        for word, part in zip(words, with_parts(value, len(words)), strict=True):
            self._blocks.words[word] = part
