"""Programmatic dependent launch: reading A while the kernel before this one runs."""

from __future__ import annotations

import re
from collections.abc import Collection

import tvm
from tvm import tirx
from tvm.ir import StringImm, Var

from sdtvm import ir
from sdtvm.ir.device_functions import await_earlier_kernels, release_next_kernel
from sdtvm.passes import nest

WAITS = "sdtvm.waits"
"""Function attribute: whether it waits for earlier kernels by itself."""

_SCRATCH = ("_carry", "_arrivals")
_READ_ONLY_LOAD = re.compile(r"\.nc\b|__ldg|__restrict")


def await_operands(operands: Collection[str]) -> tvm.transform.Pass:
    """Wait for earlier kernels at the first use of the caller's `operands` or of scratch memory.

    Before:
        first, end = starts[row], starts[row + 1]
        for round in range(first, end):
            value, column = values[round], columns[round]
            total = combine(total, term(value, X[column]))
        Y[row] = total

    After:
        release_next_kernel()
        first, end = starts[row], starts[row + 1]
        for round in range(first, end):
            value, column = values[round], columns[round]
            if round == first:
                await_earlier_kernels()
            total = combine(total, term(value, X[column]))
        if not first < end:
            await_earlier_kernels()
        Y[row] = total

    The kernel may then be launched before its predecessor has ended, which hides the launch and the first
    loads. Every thread waits on every path, so that the end of this kernel implies the end of that one.
    The release comes first, in all threads. Later, or in one thread, it slows a small product by up to a
    twentieth where an ordinary kernel follows.

    ptxas moves loads through the read-only path across the wait, so a kernel whose intrinsics may have
    any is left as it is.
    """

    def transform(func: tirx.PrimFunc) -> tirx.PrimFunc:
        if any(_READ_ONLY_LOAD.search(text.value) for text in ir.find(func.body, StringImm)):
            return func
        of_matrix = {own for own in func.params if not (own.name in operands or own.name.endswith(_SCRATCH))}
        body = _Placer(of_matrix).place(func.body, await_earlier_kernels())
        return func.with_body(_released(body)).with_attr(WAITS, True)

    return nest.main_pass("await_operands", transform)


def _released(body: tirx.Stmt) -> tirx.Stmt:
    if ir.axis_of(body):
        return ir.with_body(body, _released(body.body))
    return ir.seq(release_next_kernel(), body)


class _Placer:
    def __init__(self, of_matrix: set[Var]) -> None:
        self._of_matrix = of_matrix

    def place(self, node: tirx.Stmt, wait: tirx.Stmt) -> tirx.Stmt:
        """`node` with one `wait` on each path through it, as late as helps."""
        if isinstance(node, tirx.SeqStmt):
            return self._in_sequence(list(node.seq), wait)
        if ir.axis_of(node):
            return ir.with_body(node, self.place(node.body, wait))
        if isinstance(node, tirx.IfThenElse) and self._can_enter(node.condition, _branches(node)):
            then, otherwise = (self.place(branch, wait) for branch in _branches(node))
            return tirx.IfThenElse(node.condition, then, otherwise)
        if _is_counted_loop(node) and self._can_enter([node.min, node.extent], [node.body]):
            in_first_turn = self.place(node.body, ir.when(tirx.EQ(node.loop_var, node.min), wait))
            return ir.seq(ir.with_body(node, in_first_turn), ir.when(node.extent <= 0, wait))
        return ir.seq(wait, node)

    def _in_sequence(self, statements: list[tirx.Stmt], wait: tirx.Stmt) -> tirx.Stmt:
        for at, statement in enumerate(statements):
            if self._must_wait(statement):
                return ir.seq(*statements[:at], self.place(statement, wait), *statements[at + 1 :])
        return ir.seq(*statements, wait)

    def _can_enter(self, header: object, bodies: list[tirx.Stmt]) -> bool:
        """Whether the wait may sink past a statement's header, and would then follow a load of A."""
        firsts = (array for body in bodies for array in _global_arrays(body)[:1])
        return not self._must_wait(header) and any(array in self._of_matrix for array in firsts)

    def _must_wait(self, node: object) -> bool:
        """A declaration only takes an address. The uses of what it declares must wait."""
        is_access = not isinstance(node, tirx.DeclBuffer)
        return is_access and not self._of_matrix.issuperset(_global_arrays(node))


def _global_arrays(node: object) -> list[Var]:
    """In order of appearance."""
    return [var for var in ir.find(node, Var) if tirx.is_buffer_var(var) and var.scope() == "global"]


def _branches(node: tirx.IfThenElse) -> list[tirx.Stmt]:
    return [node.then_case, ir.seq(node.else_case)]


def _is_counted_loop(node: tirx.Stmt) -> bool:
    return isinstance(node, tirx.For) and node.kind != tirx.ForKind.VECTORIZED
