"""Unroll-and-jam over dense columns: one walk over a row's entries serves all of a thread's columns."""

from __future__ import annotations

from collections.abc import Callable

import tvm
from tvm import s_tir, tirx
from tvm.ir import Call, Expr, Var
from tvm.sym import Analyzer

from sdtvm import ir
from sdtvm.passes import nest
from sdtvm.plan import LOAD_BYTES


def jam_columns(*, vector_arithmetic: bool) -> tvm.transform.Pass:
    """Sink the unrolled and the vectorised column loop round a part's block down to its statements.

    Before:
        for repeat in unroll(R):
            for v in vectorized(V):
                for step in range(steps):
                    value = values[step]
                    total += value * X[columns[step], c(repeat, v)]

    After:
        for step in range(steps):
            value = values[step]
            for repeat in unroll(R):
                for v in vectorized(V):
                    total[repeat, v] += value * X[columns[step], c(repeat, v)]

    What does not depend on the column is done once, and what does gets a register for each column.
    Past the last column a thread recomputes the last vector and stores nothing. So the inner loop has
    no test on the column, and every thread still reaches every shuffle and barrier.

    Without `vector_arithmetic`, as on a GPU, only accesses to memory stay vectorised.
    """

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        def jam(loop: tirx.For) -> tirx.Stmt:
            is_column_loop = loop.kind == tirx.ForKind.UNROLLED and isinstance(loop.body, tirx.For)
            if is_column_loop and isinstance(loop.body.body, s_tir.SBlockRealize):
                return _Jammer(loop, vector_arithmetic).build()
            return loop

        return ir.rewrite(func.body.block.body, tirx.For, jam)

    return nest.part_pass("jam_columns", transform)


class _Jammer:
    """Rewrites one part. The column stays a variable until each statement gets its loops."""

    def __init__(self, repeats: tirx.For, vector_arithmetic: bool) -> None:
        vector, realize = repeats.body, repeats.body.body
        self.repeat, self.repeats = repeats.loop_var, int(repeats.extent)
        self.element, self.vector = vector.loop_var, int(vector.extent)
        self.vector_arithmetic = vector_arithmetic

        (block_axis, column_axis), (block, column) = realize.block.iter_vars, realize.iter_values
        self.column, self.width = column_axis.var, column_axis.dom.extent
        analyzer = Analyzer()
        self.start = analyzer.simplify(ir.substitute(column, {self.element: 0}))
        self.overhangs = not ir.is_true(realize.predicate)
        self.whole_vectors = analyzer.can_prove_equal(self.width % self.vector, 0)

        allocations = map(tirx.AllocBuffer, realize.block.alloc_buffers)
        self.body = ir.seq(*allocations, ir.substitute(realize.block.body, {block_axis.var: block}))
        self.widened = self._widen_dependents()
        self.varying = {self.column, *self.widened}

    def _widen_dependents(self) -> dict[Var, Var]:
        """For each private buffer whose contents depend on the column, one with a copy for each column."""
        stores = [store for store in ir.find(self.body, tirx.BufferStore) if store.buffer.scope() != "global"]
        reads = [(store.buffer, set(ir.find(store.value, Var))) for store in stores]
        varying = {self.column}
        while grown := {written for written, read in reads if written not in varying and read & varying}:
            varying |= grown
        return {
            old: ir.buffer(old.name, (self.repeats, *old.shape, self.vector), old.dtype, old.scope())
            for old in varying - {self.column}
        }

    def build(self) -> tirx.Stmt:
        return self._jam(self.body)

    def _jam(self, node: tirx.Stmt) -> tirx.Stmt:
        if isinstance(node, tirx.SeqStmt):
            return ir.seq(*map(self._jam, node.seq))
        if isinstance(node, tirx.AllocBuffer):
            return tirx.AllocBuffer(self.widened.get(node.buffer, node.buffer))
        if isinstance(node, tirx.AttrStmt):
            return tirx.AttrStmt(node.node, node.attr_key, node.value, self._jam(node.body))
        if isinstance(node, tirx.For) and not ir.uses(node.extent, self.varying):
            return ir.with_body(node, self._jam(node.body))
        if isinstance(node, tirx.IfThenElse) and not ir.uses(node.condition, self.varying):
            otherwise = None if node.else_case is None else self._jam(node.else_case)
            return tirx.IfThenElse(node.condition, self._jam(node.then_case), otherwise)
        if not ir.uses(node, self.varying):
            return node
        return ir.unrolled("repeat", self.repeats, lambda repeat: self._one_vector(node, repeat))

    def _one_vector(self, node: tirx.Stmt, repeat: Expr) -> tirx.Stmt:
        start = ir.substitute(self.start, {self.repeat: repeat})
        first = tirx.min(start, self.width - self.vector) if self.overhangs else start

        def at(element: Expr) -> tirx.Stmt:
            own = ir.replace_buffers(node, self.widened, lambda *indices: [repeat, *indices, element])
            return ir.substitute(own, {self.column: first + element})

        whole = self._whole_vector(node, at)
        if not self.overhangs or not any(
            s.buffer.scope() == "global" for s in ir.find(node, tirx.BufferStore)
        ):
            return whole
        if self.whole_vectors:
            return ir.when(start < self.width, whole)
        owned = ir.unrolled("v", self.vector, lambda element: ir.when(first + element >= start, at(element)))
        return ir.when(start + self.vector <= self.width, whole, owned)

    def _whole_vector(self, node: tirx.Stmt, at: Callable[[Expr], tirx.Stmt]) -> tirx.Stmt:
        """The statement for every element of the vector. `at` gives it for one."""
        if self.vector_arithmetic:
            return ir.vectorized("v", self.vector, at)
        memory = [array for array in map(ir.accessed, ir.accesses(node)) if array.scope() != "local"]
        casts = ir.find(node, tirx.Cast)  # that of a 16-bit index, the same for every column, does no harm
        converts = any("float" in str(cast.ty.dtype) or ir.uses(cast, self.varying) for cast in casts)
        is_plain = not converts and not ir.find(node, (Call, tirx.Select))
        if memory and is_plain:
            return ir.in_loads("v", self.vector, LOAD_BYTES // max(map(ir.itemsize, memory)), at)
        if self.vector == 1 or not isinstance(node, tirx.BufferStore) or node.buffer.scope() != "global":
            return ir.unrolled("v", self.vector, at)
        return ir.stored_together(self.vector, at)
