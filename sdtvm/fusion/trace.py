"""Running a fused function once, on stand-ins for its arguments, to record its graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from numbers import Complex, Real
from typing import Any

import numpy as np

from sdtvm.errors import InputError, InputTypeError
from sdtvm.fusion.graph import Argument, Graph, Loop, Node, Role
from sdtvm.fusion.values import TracedMatrix, Value

_current: ContextVar[Tracer] = ContextVar("tracer")


def repeat(step: Callable[..., Any], *state: Any) -> Any:
    """In a fused function, the loop `while True: state = step(*state)`. It returns what `break_if` gave."""
    return _tracer("repeat").repeat(step, state)


def break_if(condition: Any, *results: Any) -> None:
    """In the step of `repeat`: if the scalar `condition` holds, end the loop here with these results."""
    _tracer("break_if").break_if(condition, results)


def trace(function: Callable[..., Any], arguments: tuple[Argument, ...]) -> tuple[Graph, bool]:
    """The graph, and whether the function returns a tuple."""
    token = _current.set(tracer := Tracer(Graph(arguments)))
    try:
        returned = function(*map(tracer.stand_in, range(len(arguments))))
    finally:
        _current.reset(token)
    tracer.give_back(_as_tuple(returned))
    return tracer.graph, isinstance(returned, tuple)


def is_tracing() -> bool:
    return _current.get(None) is not None


class Tracer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._known: dict[Node, int] = {}
        """The nodes that may be used again, so that an expression which is written twice is computed once."""
        self._breaks: list[int] | None = None
        """Of the loop that is being traced."""

    def add(self, node: Node) -> Value:
        if node not in self._known:
            self._known[node] = self._append(node)
        return Value(self, self._known[node])

    def take(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        if not isinstance(given, Complex | np.bool_):
            raise InputTypeError(
                f"a fused function computes with vectors, scalars and numbers, not {type(given).__name__}; "
                "pass each array as an argument"
            )
        is_real = isinstance(given, Real | np.bool_)
        return self.add(Node("constant", is_complex=not is_real, number=repr(complex(given))))

    def places(self, values: Iterable[Value]) -> tuple[int, ...]:
        return tuple(map(self._place, values))

    def in_own_array(self, value: Value, is_complex: bool) -> Value:
        """The value, as a node that sdtvm stores in an array of the working dtype."""
        if value.node.op not in ("argument", "diagonal") and value.node.is_complex == is_complex:
            return value
        return self.add(Node("copy", self.places([value]), value.node.is_vector, is_complex))

    def give_back(self, results: Sequence[Any]) -> None:
        """Each in an array of its own, even if two are equal."""
        for value in map(self.take, results):
            (place,) = self.places([value := self.in_own_array(value, value.node.is_complex)])
            if place in self.graph.returned:
                place = self._append(Node("copy", (place,), value.node.is_vector, value.node.is_complex))
            self.graph.returned += (place,)

    def stand_in(self, place: int) -> Any:
        argument = self.graph.arguments[place]
        if (role := argument.role) is Role.CONSTANT:
            return argument.constant
        if role is Role.CALLBACK:
            return partial(self._call_back, place)
        if role in (Role.CSR, Role.KERNEL, Role.OPERATOR):
            return TracedMatrix(self, place)
        return self.add(Node("argument", (), role is Role.VECTOR, argument.is_complex, place))

    def repeat(self, step: Callable[..., Any], given: Sequence[Any]) -> Any:
        """A state may start as a scalar or a real, and become more. The step is then traced again."""
        if self._breaks is not None:
            raise InputError("loops of a fused function cannot be nested; call it from a Python loop")
        nodes, firsts = self.graph.nodes, list(map(self.take, given))
        start, known = len(nodes), dict(self._known)
        states = [_widest("state", [first.node])._replace(operands=self.places([first])) for first in firsts]
        while True:
            self._breaks = breaks = list[int]()
            nexts = self._step(step, states)
            self._breaks, self._known = None, dict(known)
            wider = [
                _widest("state", [state, own.node])._replace(operands=state.operands)
                for state, own in zip(states, nexts, strict=True)
            ]
            if wider == states:
                break
            del nodes[start:]
            states = wider
        if len({len(nodes[own].operands) for own in breaks}) != 1:
            raise InputError("a step needs a break_if, and all of them must give equally many results")
        updates = tuple(enumerate(self.places(nexts), start))
        self.graph.loops.append(Loop(range(start, len(nodes)), updates))
        columns = zip(*(nodes[own].operands[1:] for own in breaks), strict=True)
        results = [Value(self, self._append(_widest("result", [nodes[own] for own in c]))) for c in columns]
        return results[0] if len(results) == 1 else tuple(results)

    def break_if(self, condition: Any, results: Sequence[Any]) -> None:
        if self._breaks is None:
            raise InputError("break_if ends a loop; call it in the step of sdtvm.repeat")
        if (condition := self.take(condition)).node.is_vector or condition.node.is_complex:
            raise InputTypeError("break_if takes a real scalar; reduce a vector first, as in (x < 0).max()")
        self._breaks.append(self._append(Node("break", self.places([condition, *map(self.take, results)]))))

    def _step(self, step: Callable[..., Any], states: Sequence[Node]) -> list[Value]:
        before = [Value(self, self._append(state)) for state in states]
        after = list(map(self.take, _as_tuple(step(*before))))
        if len(after) != len(before):
            raise InputError(f"the step takes {len(before)} values and returns {len(after)}; return them all")
        # One state may take over another's value, which is then overwritten.
        return [
            self.add(Node("copy", (new.place,), new.node.is_vector, new.node.is_complex))
            if new.node.op == "state" and new is not old
            else new
            for old, new in zip(before, after, strict=True)
        ]

    def _call_back(self, argument: int, *given: Any) -> None:
        values = [self.in_own_array(own, own.node.is_complex) for own in map(self.take, given)]
        if not all(own.node.is_vector for own in values):
            raise InputTypeError("a callback takes vectors; compute its scalars from them")
        self._append(Node("callback", self.places(values), argument=argument))

    def _append(self, node: Node) -> int:
        self.graph.nodes.append(node)
        return len(self.graph.nodes) - 1

    def _place(self, value: Value) -> int:
        nodes = self.graph.nodes
        is_current = value.tracer is self and value.place < len(nodes) and nodes[value.place] is value.node
        if not is_current or any(value.place in loop.body for loop in self.graph.loops):
            raise InputError("a value has outlived its step or its call; pass it out by break_if or return")
        return value.place


def _tracer(name: str) -> Tracer:
    if (tracer := _current.get(None)) is None:
        raise InputError(f"{name} works only in a fused function; decorate the function with sdtvm.fuse")
    return tracer


def _as_tuple(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _widest(op: str, nodes: Sequence[Node]) -> Node:
    return Node(op, (), any(own.is_vector for own in nodes), any(own.is_complex for own in nodes))
