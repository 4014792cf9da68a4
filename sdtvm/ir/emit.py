"""Writing TIRx from plain Python, one statement after another.

    total = Variable("total", 0)
    for entry in loop("entry", indptr[row], indptr[row + 1]):
        with when(indices[entry] > row):
            total.value += 1

TVMScript's macros cannot return a value or take a loop's body. Here a function can do the first and a
generator the second, which is what lets the SpGEMM accumulators share their loops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, Union

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx, tvm

if TYPE_CHECKING:
    from tvm.ir import Expr, Var

Int: TypeAlias = Union["Expr", int]

_open_blocks: ContextVar[list[list[tirx.Stmt]]] = ContextVar("open_blocks")


def record(write: Callable[[], object]) -> tirx.Stmt:
    """The statements that `write` emits."""
    token = _open_blocks.set([[]])
    try:
        write()
        (statements,) = _open_blocks.get()
    finally:
        _open_blocks.reset(token)
    return ir.seq(*statements)


def do(statement: tirx.Stmt | Expr) -> None:
    """Emit a statement, or a call for its effect."""
    _open_blocks.get()[-1].append(statement if isinstance(statement, tirx.Stmt) else tirx.Evaluate(statement))


@contextmanager
def nested(wrap: Callable[[tirx.Stmt], tirx.Stmt]) -> Iterator[None]:
    """Emit `wrap(body)`, where the body is what the `with` block emits."""
    blocks = _open_blocks.get()
    blocks.append([])
    yield
    do(wrap(ir.seq(*blocks.pop())))


@contextmanager
def when(condition: Expr | bool) -> Iterator[None]:
    with nested(lambda body: ir.when(condition, body)):
        yield


@contextmanager
def otherwise() -> Iterator[None]:
    """The other branch of the `when` just before, whose condition must not be a constant."""
    branch = _open_blocks.get()[-1].pop()
    with nested(lambda body: tirx.IfThenElse(branch.condition, branch.then_case, body)):
        yield


@contextmanager
def as_long_as(condition: Expr) -> Iterator[None]:
    with nested(lambda body: tirx.While(condition, body)):
        yield


def loop(name: str, start: Int, stop: Int, step: Int = 1) -> Iterator[Expr]:
    """`for name in range(start, stop, step)`. It is never unrolled: most run once or twice."""
    start, stop = ir.as_expr(start), let("stop", stop)
    var = tvm.ir.Var(name, start.ty)
    stride = None if ir.constant_of(step) == 1 else ir.as_expr(step)
    with nested(
        lambda body: ir.rolled(tirx.For(var, start, stop - start, tirx.ForKind.SERIAL, body, step=stride))
    ):
        yield var


@contextmanager
def on_grid(blocks: Expr, threads: int) -> Iterator[tuple[Expr, Expr]]:
    """The body of a GPU kernel. It gets the numbers of its block and its thread."""
    block, thread = tvm.ir.Var("block", "int32"), tvm.ir.Var("thread", "int32")
    with (
        nested(lambda body: ir.bound_loop(block, blocks, "blockIdx.x", body)),
        nested(lambda body: ir.bound_loop(thread, threads, "threadIdx.x", body)),
    ):
        yield block, thread


def let(name: str, value: Int) -> Expr:
    """The value as it is now. A load or a call in it happens once, here."""
    value = ir.as_expr(value)
    if isinstance(value, tvm.ir.Var | tirx.IntImm):
        return value
    var = tvm.ir.Var(name, value.ty)
    do(tirx.Bind(var, value))
    return var


def kept(name: str, value: Expr) -> Expr:
    """As `let`, for a long chain. TVM would substitute each link into the next, in exponential time."""
    return value if isinstance(value, tirx.FloatImm) else Variable(name, value).value


@dataclass(frozen=True, eq=False)
class Array:
    """A buffer from an offset on. Indexing loads an element, and assigning to an index emits a store."""

    buffer: Var
    offset: Int = 0

    @staticmethod
    def argument(name: str, dtype: str = "int32") -> Array:
        """An array that is passed by its address. List its `buffer` among the function's parameters."""
        return Array(ir.buffer(name, (1,), dtype))

    @staticmethod
    def allocate(name: str, size: int, dtype: str = "int32", scope: str = "local") -> Array:
        buffer = ir.buffer(name, (size,), dtype, scope)
        do(tirx.AllocBuffer(buffer))
        return Array(buffer)

    @staticmethod
    def at(address: Expr, name: str, dtype: str, scope: str) -> Array:
        buffer = ir.buffer(name, (1,), dtype, scope)
        pointer = tvm.ir.PointerType(tvm.ir.PrimType(buffer.dtype), scope)
        do(tirx.DeclBuffer(buffer, data=tirx.reinterpret(pointer, address)))
        return Array(buffer)

    @property
    def dtype(self) -> str:
        return str(self.buffer.dtype)

    @property
    def itemsize(self) -> int:
        return ir.itemsize(self.buffer)

    def __getitem__(self, index: Int) -> Expr:
        return tirx.BufferLoad(self.buffer, [ir.as_expr(self.offset + index)])

    def __setitem__(self, index: Int, value: Expr | float) -> None:
        value = value if isinstance(value, tvm.ir.Expr) else ir.const(value, self.dtype)
        do(tirx.BufferStore(self.buffer, value, [ir.as_expr(self.offset + index)]))

    def load_vector(self, name: str, index: Int, lanes: int) -> list[Expr]:
        """The `index`-th run of `lanes` elements, in one load. The array must be aligned for it."""
        held, index = Array.allocate(name, lanes, self.dtype), let("index", index)
        do(
            ir.vectorized(
                "lane", lanes, lambda lane: tirx.BufferStore(held.buffer, self[index * lanes + lane], [lane])
            )
        )
        return [held[lane] for lane in range(lanes)]

    def store_vector(self, index: Int, values: Sequence[Expr]) -> None:
        """Write the `index`-th run of as many elements, in one store. The array must be aligned for it."""
        held, lanes = Array.allocate("held", len(values), self.dtype), len(values)
        for lane, value in enumerate(values):
            held[lane] = value
        first = self.offset + let("index", index) * lanes
        do(
            ir.vectorized(
                "lane", lanes, lambda lane: tirx.BufferStore(self.buffer, held[lane], [first + lane])
            )
        )

    def from_(self, index: Int) -> Array:
        return Array(self.buffer, self.offset + index)

    def view(self, name: str, dtype: str) -> Array:
        """The same memory, as elements of another type."""
        return Array.at(tirx.address_of(self[0]), name, dtype, self.buffer.scope())


class Variable:
    """A register. Reading `value` loads it, and assigning to `value` emits a store."""

    def __init__(self, name: str, first: Expr | float, dtype: str = "int32") -> None:
        self._cell = Array.allocate(name, 1, str(first.ty.dtype) if isinstance(first, tvm.ir.Expr) else dtype)
        self._cell[0] = first

    @property
    def value(self) -> Expr:
        return self._cell[0]

    @value.setter
    def value(self, value: Expr | float) -> None:
        self._cell[0] = value
