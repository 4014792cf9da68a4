"""Dividing a graph into phases, within each of which a block needs no other block's work.

Two things end a phase: a reduction, whose result needs every block's part, and a product, which reads its
operand's elements from anywhere. Each node goes into the first phase that can compute it. For conjugate
gradients that gives

    q = A @ p; p . q    |    x += alpha * p; r -= alpha * q; r . r    |    p = r + beta * p

A vector is stored only if a later phase reads it, and a loop's state is updated in place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from sdtvm.fusion.graph import GIVEN, REDUCTIONS, Graph, Loop, Role


@dataclass
class Phase:
    """Its work, in this order. All numbers but `following` and `after_loop` are places of nodes."""

    following: int
    after_loop: int | None = None
    """The phase that follows a break. None outside a loop."""
    calls: list[int] = field(default_factory=list)
    """Products and callbacks that the host makes before it, so that a launch must begin here."""
    scalars: list[int] = field(default_factory=list)
    carried: list[tuple[int, int]] = field(default_factory=list)
    """Scalar states, each with the value that it has in the next iteration."""
    breaks: list[tuple[int, list[tuple[int, int]]]] = field(default_factory=list)
    """Each condition, and the loop's results with their values. A break skips the rest of the phase."""
    products: list[int] = field(default_factory=list)
    stores: list[tuple[int, int]] = field(default_factory=list)
    """Each array, named by the node that owns it, and the value that it gets."""
    reductions: list[int] = field(default_factory=list)


class Schedule:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.phases = graph, list[Phase]()
        self.phase_of: dict[int, int] = {}
        """For each node that matters, the phase that computes it. A GIVEN vector's is before its section."""
        self.array_of: dict[int, int] = {}
        """For each vector that is stored, the node that owns its array."""
        self._last_read: dict[int, int] = defaultdict(lambda: -1)
        """For a vector, the first phase that may overwrite it."""
        self.stored: set[int] = set(graph.returned)
        """The nodes that are read from memory, and not only where they are computed."""
        self._live = _live_nodes(graph)
        bounds = [0, *(end for loop in graph.loops for end in (loop.body.start, loop.body.stop))]
        for count, (start, stop) in enumerate(pairwise([*bounds, len(graph.nodes)])):
            first, loop = len(self.phases), graph.loops[count // 2] if count < len(bounds) - 1 else None
            self._add_section(range(start, stop), loop if count % 2 else None)
            if loop:
                (self._close if count % 2 else self._enter)(loop, first)
        for place in self._live:
            if graph.nodes[place].is_vector and place not in self.array_of:
                self._give_array(place)

    @property
    def arrays(self) -> list[int]:
        """The nodes that own one. A scalar does if it is an argument in memory, or is returned."""
        nodes, arguments = self.graph.nodes, self.graph.arguments
        given = (own for own in self._live if nodes[own].op == "argument")
        scalars = (own for own in given if arguments[nodes[own].argument].role is Role.SCALAR)
        return sorted({*self.array_of.values(), *scalars, *self.graph.returned})

    def _phase(self, number: int) -> Phase:
        self.phases += map(Phase, range(len(self.phases) + 1, number + 2))
        return self.phases[number]

    def _add_section(self, places: range, loop: Loop | None) -> None:
        first = effect = len(self.phases)
        self._phase(first)
        last_break = first - 1
        for place in filter(self._live.__contains__, places):
            node, role = self.graph.nodes[place], self.graph.role_of(place)
            if node.op in GIVEN and node.is_vector:
                self.phase_of[place] = first - 1
                continue
            is_call, operands = role not in (None, Role.CSR), () if node.op == "state" else node.operands
            # These read vectors from memory, and the others as they are computed.
            reads_memory = role is not None or node.op == "break"
            number = max([first, *(self._ready(own, reads_memory) for own in operands)])
            if node.op == "break":
                number = effect = last_break = max(number, effect)
            elif role in (Role.OPERATOR, Role.CALLBACK):  # Python must not run after a break
                number = effect = max(number, effect, last_break + 1)
            for operand in operands:
                self._read(operand, number, is_gathered=role is Role.CSR)
            if node.is_vector or node.op in (*REDUCTIONS, "break"):
                read = operands[1:] if node.op == "break" else operands  # a condition serves no vector
                self.stored.update(own for own in read if not self.graph.nodes[own].is_vector)
            phase, self.phase_of[place] = self._phase(number), number
            if is_call:
                phase.calls.append(place)
            elif role:
                phase.products.append(place)
            elif node.op == "break" and loop:
                phase.breaks.append((operands[0], list(enumerate(operands[1:], loop.body.stop))))
            elif node.op in REDUCTIONS:
                phase.reductions.append(place)
                self._phase(number + 1).scalars.append(place)
                self.phase_of[place] += 1
            elif not node.is_vector:
                phase.scalars.append(place)

    def _ready(self, place: int, reads_memory: bool) -> int:
        return self.phase_of[place] + (reads_memory and self.graph.nodes[place].is_vector)

    def _read(self, place: int, number: int, is_gathered: bool = False) -> None:
        self._last_read[place] = max(self._last_read[place], number + is_gathered)
        if number > self.phase_of[place]:
            self.stored.add(place)

    def _enter(self, loop: Loop, first: int) -> None:
        """Give the states their first values, in the section that starts at this phase."""
        nodes = self.graph.nodes
        later = {own for node in nodes[loop.body.start + len(loop.updates) :] for own in node.operands}
        later |= {*self.graph.returned, *(value for own in self.graph.loops for _, value in own.updates)}
        for state, _ in loop.updates:
            (value,) = nodes[state].operands
            self._assign(state, value, max(first, self.phase_of[value]), may_share=value not in later)

    def _close(self, loop: Loop, first: int) -> None:
        for state, value in loop.updates:
            if value != state:
                self._assign(state, value, max(first, self.phase_of[value], self._last_read[state]), True)
        for phase in self.phases[first:]:
            phase.after_loop = len(self.phases)
        self.phases[-1].following = first

    def _assign(self, state: int, value: int, number: int, may_share: bool) -> None:
        """In this phase. A value that is computed there needs no array but the state's."""
        self._read(value, number)
        node, kind = self.graph.nodes[value], self.graph.nodes[state]
        if not kind.is_vector:
            self._phase(number).carried.append((state, value))
            return
        self._phase(number).stores.append((state, value))
        if not node.is_vector:
            self.stored.add(value)
        is_alike = node.is_vector and node.is_complex == kind.is_complex and node.op != "product"
        if may_share and is_alike and number == self.phase_of[value]:
            self.array_of.setdefault(value, state)

    def _give_array(self, place: int) -> None:
        if self.graph.nodes[place].op in (*GIVEN, "product"):
            self.array_of[place] = place
        elif place in self.stored:
            self.array_of[place] = place
            self.phases[self.phase_of[place]].stores.append((place, place))


def _live_nodes(graph: Graph) -> dict[int, None]:
    """In order, those on which a result, a break or a callback depends."""
    live = {*graph.returned, *_roots(graph)}
    for place in reversed(range(len(graph.nodes))):
        if place in live:
            live.update(graph.nodes[place].operands)
    return dict.fromkeys(sorted(live))


def _roots(graph: Graph) -> Iterator[int]:
    yield from (place for place, node in enumerate(graph.nodes) if node.op in ("break", "callback", "result"))
    yield from (place for loop in graph.loops for update in loop.updates for place in update)
