"""Recovering the algebra from a row-wise operator that a user wrote in TensorIR."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import tvm_ffi
from tvm import s_tir, tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.sym import Analyzer

from sdtvm import ir
from sdtvm.errors import InputError, InputTypeError
from sdtvm.ops.algebra import REDUCER, Algebra, Formula
from sdtvm.ops.spmm import spmm
from sdtvm.ops.spmv import spmv

_FORM = (
    "write it over (indptr, indices, values, X, Y), set Y[i] to the identity, and for each entry p of "
    "row i set Y[i] = combine(Y[i], term(values[p], X[indices[p]]))"
)


@dataclass(frozen=True)
class _Assignment:
    """A store in terms of loop variables alone, with the loops round it."""

    store: tirx.BufferStore
    loops: tuple[tirx.For, ...]
    is_init: bool
    """Whether it is a block's `T.init()`, which runs before the reduction wherever it is written."""

    @property
    def target(self) -> TensorLoad:
        return self.store.buffer[tuple(self.store.indices)]

    @property
    def loop_vars(self) -> set[Var]:
        return {loop.loop_var for loop in self.loops}


def extract_algebra(func: tirx.PrimFunc) -> tuple[Formula, Formula, float]:
    """The term, the combiner and the identity. Refuses a function whose meaning they would not capture."""
    if not isinstance(func, tirx.PrimFunc):
        raise InputTypeError(f"from_prim_func expects a tvm.tirx.PrimFunc, got {type(func).__name__}")
    _require(len(func.params) >= 5 and all(map(tirx.is_buffer_var, func.params[:5])), "it lacks a buffer")
    values, X, Y = func.params[2:5]
    is_sdtvms = REDUCER in func.attrs  # sdtvm's own functions go on to scale by alpha and beta
    body = ir.rewrite(func.body, tirx.IfThenElse, lambda _: ir.seq()) if is_sdtvms else func.body
    assignments = _inline_locals(list(_assignments(body, (), {}, False)), Y)
    _require(len(assignments) >= 2, "it does not both set and update a running total")
    start, update, *rest = assignments
    running = update.store.buffer
    _require(
        running.dtype == values.dtype == X.dtype == Y.dtype,
        "the total, values, X and Y differ in dtype (write float32, and build with a half dtype=)",
    )
    if not is_sdtvms:
        _require_nest(func, start, update, rest)

    value, operand, total, term = (Var(name, running.dtype) for name in ("a", "x", "total", "term"))
    folded = ir.replace_loads(update.store.value, {values: value, X: operand, running: total})
    term_expr, combine_expr = _separate(folded, total, term)
    _require(set(ir.find(term_expr, Var)) <= {value, operand}, "the term reads more than the entry and its X")
    algebra = (
        _formula(term_expr, value, operand),
        _formula(combine_expr, total, term),
        _constant(start.store.value),
    )
    if is_sdtvms:
        again = (spmv if len(Y.shape) == 1 else spmm)(Algebra(*algebra), str(Y.dtype))
        _require(
            tvm_ffi.structural_equal(again, func), "it is one of sdtvm's, with its loops or store altered"
        )
    return algebra


def _require(holds: bool, cause: str) -> None:
    if not holds:
        raise InputError(f"the PrimFunc is not a row-wise operator: {cause}; {_FORM}")


def _assignments(
    node: tirx.Stmt, loops: tuple[tirx.For, ...], names: dict[Var, Expr], is_init: bool
) -> Iterator[_Assignment]:
    """The stores in program order. `names` gathers what block axes and bound values stand for."""
    for statement in ir.statements_of(node):
        if isinstance(statement, tirx.BufferStore):
            yield _Assignment(ir.substitute(statement, names), loops, is_init)
        elif isinstance(statement, tirx.For):
            _require(statement.step is None or ir.constant_of(statement.step) == 1, "a loop has a step")
            header = ir.substitute(ir.with_body(statement, ir.seq()), names)
            yield from _assignments(statement.body, (*loops, header), names, is_init)
        elif isinstance(statement, s_tir.SBlockRealize):
            block = statement.block
            _require(ir.is_true(statement.predicate), "a block has a predicate")
            for axis, bound in zip(block.iter_vars, statement.iter_values, strict=True):
                names[axis.var] = ir.substitute(bound, names)
            reduces = any(axis.iter_type == tirx.IterVar.CommReduce for axis in block.iter_vars)
            yield from _assignments(ir.seq(block.init), loops, names, reduces)
            yield from _assignments(block.body, loops, names, is_init)
        elif isinstance(statement, tirx.Bind):
            names[statement.var] = ir.substitute(statement.value, names)
        else:
            _require(
                isinstance(statement, tirx.AllocBuffer), f"it has a {type(statement).__name__} statement"
            )


def _inline_locals(assignments: list[_Assignment], Y: Var) -> list[_Assignment]:
    """TVMScript makes `j = indices[p]` a store to a scalar. Put such values where they are read."""
    written = [assignment.store.buffer for assignment in assignments]
    known: dict[Var, Expr] = {}
    kept = []
    for assignment in assignments:
        store, *loops = ir.replace_loads([assignment.store, *assignment.loops], known)
        is_scalar = not store.buffer.same_as(Y) and all(ir.constant_of(index) == 0 for index in store.indices)
        if is_scalar and sum(map(store.buffer.same_as, written)) == 1 and not ir.uses(store.value, written):
            known[store.buffer] = store.value
        else:
            kept.append(replace(assignment, store=store, loops=tuple(loops)))
    return kept


def _require_nest(
    func: tirx.PrimFunc, start: _Assignment, update: _Assignment, rest: list[_Assignment]
) -> None:
    """Check that each element of Y starts afresh and meets each entry of its row once, and no more."""
    indptr, indices, values, X, Y = func.params[:5]
    same, equal = tvm_ffi.structural_equal, Analyzer().can_prove_equal
    result = rest[-1] if rest else update
    copies_total = len(rest) == 1 and same(result.store.value, update.target)
    _require(
        result.store.buffer.same_as(Y) and (copies_total or not rest), "it does more than reduce each row"
    )

    element, loops = list(result.store.indices), {loop.loop_var: loop for loop in update.loops}
    _require(
        len(X.shape) == len(element) == len(set(element)) <= 2, "X and Y are not both vectors or matrices"
    )
    for index, extent in zip(element, Y.shape, strict=True):
        covers = index in loops and equal(loops[index].min, 0) and equal(loops[index].extent, extent)
        _require(covers, "its loops do not cover Y")
    row, others = element[0], [loop for var, loop in loops.items() if var not in set(element)]
    walks_row = len(others) == 1 and equal(others[0].extent, indptr[row + 1] - indptr[row])
    _require(walks_row, "no single loop walks the row")
    starts_each = start.loop_vars == (update.loop_vars if start.is_init else set(element))
    _require(starts_each and same(start.target, update.target), "the total is not set once before each row")
    _require(not rest or result.loop_vars == set(element), "Y is not written once after each row")

    entry = indptr[row] + others[0].loop_var - others[0].min
    expected = {values: [entry], indices: [entry], update.store.buffer: update.store.indices}
    for load in ir.find(update.store.value, TensorLoad):
        if load.source.same_as(X):
            first, *column = load.indices
            gathers = isinstance(first, TensorLoad) and first.source.same_as(indices)
            _require(gathers and all(map(equal, column, element[1:])), "X is not read at the entry's column")
        elif load.source in expected:
            _require(all(map(equal, load.indices, expected[load.source])), f"{load} is not the entry's own")


def _separate(folded: Expr, total: Var, term: Var) -> tuple[Expr, Expr]:
    """Split `combine(total, term)`: the term is the largest expression that does not read the total."""
    terms: list[Expr] = []

    def abstract(node: Expr, mutator: tvm_ffi.StructuralMutator) -> Expr:
        if ir.uses(node, [total]) or not ir.find(node, Var):
            return mutator.default_mutate(node)
        terms.append(node)
        return term

    combined = tvm_ffi.structural_mutate(folded, (Expr, abstract))
    _require(ir.uses(folded, [total]), "the update does not read the running total")
    _require(
        bool(terms) and all(tvm_ffi.structural_equal(terms[0], other) for other in terms),
        "the update does not combine the total with one term (put the term in parentheses)",
    )
    return terms[0], combined


def _constant(expr: Expr) -> float:
    expr = Analyzer().simplify(expr)
    _require(isinstance(expr, tirx.FloatImm) and not math.isnan(expr.value), "the identity is not a constant")
    return float(expr.value)


def _formula(expr: Expr, first: Var, second: Var) -> Formula:
    dtype = first.ty.dtype

    def apply(left: Expr, right: Expr) -> Expr:
        if left.ty.dtype != dtype:
            raise InputTypeError(f'this operator is written for {dtype}; build it with dtype="{dtype}"')
        return ir.substitute(expr, {first: left, second: right})

    return apply
