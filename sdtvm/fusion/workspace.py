"""Where a fused kernel keeps all but its vectors.

A block ends each phase by posting its part of the reductions, each real word in a mailbox of its own. Even
and odd rounds have their own. On a GPU every block then works out all scalars for itself, so none waits for
another to publish them, and its words here only carry them from one launch to the next.
"""

from __future__ import annotations

from collections.abc import Iterable

from sdtvm.fusion.schedule import Schedule
from sdtvm.runtime.binary import MAILBOXES

MAILBOX_WORDS = 2

PHASE, BREAK, FIRST_ROW, END_ROW, ROUND = CONTROL = range(5)
"""A block's integers: the phase that is due, the break taken, its rows, and how many phases it has run."""


class Workspace:
    def __init__(self, schedule: Schedule) -> None:
        self._nodes, phases = schedule.graph.nodes, schedule.phases
        scalars = [own for phase in phases for own in phase.scalars]
        stored = (own for own in scalars if own in schedule.stored or self._nodes[own].op == "result")
        self.words_of, end = self._number(stored, 0)
        """A complex scalar has two."""
        states = (own for own in scalars if self._nodes[own].op == "state")
        self.next_words_of, end = self._number(states, end)
        """Of a state's value in the next iteration."""
        self.words = max(end, 1)
        self.mailboxes = max(1, *(self._number(phase.reductions, 0)[1] for phase in phases))
        """That a block has in a round."""
        self.arrays = {
            MAILBOXES: ("float64", 2 * self.mailboxes * MAILBOX_WORDS),
            "control": ("int32", len(CONTROL)),
            "words": ("float64", self.words),
        }
        """Each one's dtype, and its elements for a block. The mailboxes must start as zeros."""

    def _number(self, places: Iterable[int], first: int) -> tuple[dict[int, range], int]:
        numbers = {}
        for place in places:
            numbers[place] = range(first, first := first + 1 + self._nodes[place].is_complex)
        return numbers, first
