"""Head-wise operators: for each row and head, a reduction over the row's entries whose state is a tuple.

    for row, head in grid(rows, heads):
        state = identity                    # init; the row's own operands are read here too
        for entry in range(indptr[row], indptr[row + 1]):
            read the entry's operands       # marked GATHER
            term = ...                      # lift: the state of this entry alone
            state = merge(state, term)      # marked MERGE
        write the results                   # finish

A component of the state is one number, or one for each of the head's columns. Loops over columns carry their
WIDTH, and those that add up a number are marked SUM. Passes know these marks, and no arithmetic.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.ir import emit
from sdtvm.ir.emit import Array, Int, Variable, let
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.ops.operator import Operator
from sdtvm.programs.heads import Footprint

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

HEAD_WISE = "sdtvm.head_wise"
"""Function attribute: the widths of its Footprint."""
GATHER = "sdtvm.gather"
"""Statement attribute: it fills registers for one entry. Its value ranks it among others that it needs."""
MERGE = "sdtvm.merge"
"""Statement attribute: it merges the term into the state, and serves to merge any two states."""
WIDTH = "sdtvm.width"
"""Loop annotation: the columns of a head. The last head's loop may end sooner."""
SUM = "sdtvm.sum"
"""Loop annotation: its one statement adds to a total."""

STATE, TERM = "state_", "term_"
"""With a component's name, those of its registers."""

Components = tuple["Expr", ...]


@dataclass(frozen=True)
class Reducer:
    """`merge` is associative and commutative. What has no columns may not depend on what has."""

    identity: Callable[[str], Sequence[float]]
    """For a working dtype."""
    merge: Callable[..., Components]
    """Of two states, and of their `factors`."""
    factors: Callable[[Components, Components], Components] = lambda _left, _right: ()
    """What all columns need of the two states' single numbers, and is worked out once."""


def sums(count: int) -> Reducer:
    return Reducer(
        lambda _: (0,) * count, lambda left, right: tuple(a + b for a, b in zip(left, right, strict=True))
    )


class HeadOperator(Operator, ABC):
    """A frozen dataclass, whose fields decide all its code."""

    ranks = (3,)

    @property
    @abstractmethod
    def footprint(self) -> Footprint: ...

    @abstractmethod
    def write(self, head: Head) -> Int:
        """Emit the work of one head of one row, and return the number of heads."""

    def prim_func(self, dtype: str = "float32") -> tirx.PrimFunc:
        """Over `(indptr, indices, places)`, and then its own parameters."""
        head, counts = Head(dtype), []
        body = emit.record(lambda: counts.append(ir.as_expr(self.write(head))))
        rows = tvm.ir.Var("rows", "int32")
        for var, count in ((head.number, counts[0]), (head.row, rows)):
            body = tirx.For(var, ir.const(0), count, tirx.ForKind.SERIAL, body)
        widths = list(map(list, vars(self.footprint).values()))
        return tirx.PrimFunc([*head.pattern, *head.parameters, rows], body).with_attr(HEAD_WISE, widths)


@dataclass(frozen=True)
class Held:
    """Registers for a head's columns of an operand. They read as numbers of the working dtype."""

    registers: Array
    working: str

    def __getitem__(self, column: Int) -> Expr:
        element = self.registers[column]
        return element.astype(self.working) if "float" in self.registers.dtype else element


class Head:
    """What an operator names and emits with."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self.working = dtype, working_dtype(dtype)
        self.row, self.number, entry = (tvm.ir.Var(name, "int32") for name in ("row", "head", "entry"))
        self.pattern = [ir.buffer(name, (1,), "int32") for name in ("indptr", "indices", "places")]
        self.parameters: list[Var] = []
        self.column, self.place = (array[entry] for array in self.pattern[1:])
        """Of the entry. Its place is that in the caller's order."""
        self.columns_left: Expr | None = None
        """Set it if the last head may be narrower than the others."""
        self._entry = entry

    def array(self, name: str, *inner: Int, dtype: str | None = None) -> Var:
        """The next parameter, with these axes after its first."""
        self.parameters.append(ir.buffer(name, (1, *inner), dtype or self.dtype))
        return self.parameters[-1]

    def scalar(self, name: str, dtype: str | None = None) -> Var:
        self.parameters.append(tvm.ir.Var(name, dtype or self.working))
        return self.parameters[-1]

    def const(self, value: float) -> Expr:
        return ir.const(value, self.working)

    def columns(self, width: int, **marks: Any) -> Iterator[Expr]:
        if width == 1:
            yield ir.const(0)
            return
        column = tvm.ir.Var("column", "int32")
        extent = ir.const(width) if self.columns_left is None else tirx.min(self.columns_left, width)
        marks = {WIDTH: width, **marks}
        with emit.nested(partial(_annotated_loop, column, extent, marks)):
            yield column

    def sum(self, width: int, term: Callable[[Expr], Expr]) -> Expr:
        """Over the head's columns. All of a head's threads must get here, so no finish may call it."""
        total = Variable("total", self.const(0))
        for column in self.columns(width, **{SUM: True}):
            total.value += term(column)
        return total.value

    def read(self, name: str, width: int, element: Callable[[Expr], Expr]) -> Held:
        """Into registers. In the loop over entries these come first, and passes issue them ahead."""
        loaded = element(ir.const(0))
        registers = Array.allocate(name, width, str(loaded.ty.dtype))
        with emit.nested(partial(_marked_gather, ir.uses(loaded, [self._entry]))):
            for column in self.columns(width):
                registers[column] = element(column)
        return Held(registers, self.working)

    def read_one(self, name: str, element: Expr) -> Expr:
        return self.read(name, 1, lambda _: element)[0]

    def write(
        self, width: int, array: Var, indices: Callable[[Expr], Sequence[Int]], value: Callable[[Expr], Expr]
    ) -> None:
        for column in self.columns(width):
            emit.do(
                tirx.BufferStore(
                    array, value(column).astype(array.dtype), list(map(ir.as_expr, indices(column)))
                )
            )

    def store(self, array: Var, indices: Sequence[Int], value: Expr) -> None:
        self.write(1, array, lambda _: indices, lambda _: value)

    @contextmanager
    def reduce(
        self, reducer: Reducer, integers: str = "", **widths: int
    ) -> Iterator[tuple[list[Array], list[Array]]]:
        """The loop over entries, with the state and the term. The body must set all of the term.

        The component that `integers` names is an int32.
        """

        def allocate(prefix: str) -> list[Array]:
            dtypes = {name: "int32" if name == integers else self.working for name in widths}
            return [Array.allocate(prefix + name, width, dtypes[name]) for name, width in widths.items()]

        state, term, indptr = allocate(STATE), allocate(TERM), self.pattern[0]
        for component, width, start in zip(
            state, widths.values(), reducer.identity(self.working), strict=True
        ):
            for column in self.columns(width):
                component[column] = start
        first, end = indptr[self.row], indptr[self.row + 1]
        with emit.nested(lambda body: tirx.For(self._entry, first, end - first, tirx.ForKind.SERIAL, body)):
            yield state, term
            with emit.nested(partial(tirx.AttrStmt, 0, MERGE, 0)):
                self._merge(reducer, state, term, list(widths.values()))

    def _merge(self, reducer: Reducer, state: list[Array], term: list[Array], widths: list[int]) -> None:
        """The single numbers go last, since the columns need what they were."""

        def both(column: Int, width: int) -> list[Components]:
            places = [column if own == width else 0 for own in widths]
            return [
                tuple(own[place] for own, place in zip(side, places, strict=True)) for side in (state, term)
            ]

        factors = [let("factor", own) for own in reducer.factors(*both(0, 1))]
        for width in sorted(set(widths), reverse=True):
            for column in self.columns(width):
                merged = zip(state, widths, reducer.merge(*both(column, width), *factors), strict=True)
                for component, value in [
                    (own, let("merged", new)) for own, size, new in merged if size == width
                ]:
                    component[column] = value


def is_head_wise(func: tirx.PrimFunc) -> bool:
    return HEAD_WISE in func.attrs


def footprint_of(func: tirx.PrimFunc) -> Footprint:
    return Footprint(*(tuple(map(int, widths)) for widths in func.attrs[HEAD_WISE]))


def is_marked(node: tirx.Stmt, mark: str) -> bool:
    return isinstance(node, tirx.AttrStmt) and node.attr_key == mark


def merge_in(node: tirx.Stmt) -> tirx.AttrStmt:
    return next(own for own in ir.find(node, tirx.AttrStmt) if is_marked(own, MERGE))


def components(merge: tirx.Stmt) -> list[tuple[Var, Var]]:
    """The registers of the state, each beside those of the term."""
    named = {array.name: array for array in map(ir.accessed, ir.accesses(merge))}
    return [
        (named[name], named[TERM + name.removeprefix(STATE)])
        for name in sorted(named)
        if name.startswith(STATE)
    ]


def _annotated_loop(column: Var, extent: Expr, marks: dict[str, Any], body: tirx.Stmt) -> tirx.For:
    return tirx.For(column, ir.const(0), extent, tirx.ForKind.SERIAL, body, None, marks)


def _marked_gather(is_of_entry: bool, body: tirx.Stmt) -> tirx.Stmt:
    return tirx.AttrStmt(0, GATHER, 1, body) if is_of_entry else body
