"""Vectorisation for a CPU, with masks in place of branches."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import tvm
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from sdtvm import ir
from sdtvm.ir import emit
from sdtvm.ir.strides import stride_along
from sdtvm.passes import nest
from sdtvm.programs.packing import COLUMN_COUNT

_WORD_BITS = 64
_AVX2_GATHERS = {
    "float32": ("llvm.x86.avx2.gather.d.ps.256", 8),
    "float64": ("llvm.x86.avx2.gather.d.pd.256", 4),
}


def vectorize_simd(*, avx2_gathers: bool = False) -> tvm.transform.Pass:
    """Give each turn of the loops that `interleave_rows` and `interleave_totals` make an element of a vector.

    Before:
        for v in simd(8):
            if columns[first + v] >= 0:
                totals[v] += values[first + v] * X[columns[first + v]]

    After:
        mask = columns[first : first + 8] >= 0
        rows = select(mask, columns[first : first + 8], 0)
        gathered = X[rows[0]], ..., X[rows[7]]
        totals[:] = select(mask, totals[:] + values[first : first + 8] * gathered, totals[:])

    What padding computes is discarded, so inf and NaN do not spread. Its value is loaded, so its position
    must exist. Adjacent rows of X, as on a diagonal, take one load wherever they all lie within X.

    The vectors are LLVM's, which fits them to any processor's registers. Only `avx2_gathers` names an
    instruction. The pass comes after `jam_columns`, in a plan whose tile is one column wide.
    """
    x_rows = Var(COLUMN_COUNT, "int32")

    def transform(func: tirx.PrimFunc) -> tirx.Stmt:
        def vectorize(loop: tirx.For) -> tirx.Stmt:
            vectorizer = _Vectorizer(loop.loop_var, int(loop.extent), func.params[0], x_rows, avx2_gathers)
            return vectorizer.rewritten(loop.body)

        return nest.rewrite_role(func, nest.Role.SIMD, vectorize)

    return nest.part_pass("vectorize_simd", transform)


@dataclass(frozen=True, eq=False)
class _Vectorizer:
    """Rewrites one loop. An expression in `turn` stands for a vector, and TVM vectorises its arithmetic."""

    turn: Var
    width: int
    X: Var
    x_rows: Var
    avx2_gathers: bool

    def rewritten(self, node: tirx.Stmt) -> tirx.Stmt:
        return emit.record(lambda: self._emit(node))

    def _emit(self, node: tirx.Stmt) -> None:
        match node:
            case tirx.BufferStore():
                self._store(node, self._loaded(node.value))
            case tirx.IfThenElse() if not ir.uses(node.condition, [self.turn]):
                otherwise = None if node.else_case is None else self.rewritten(node.else_case)
                emit.do(ir.when(node.condition, self.rewritten(node.then_case), otherwise))
            case tirx.IfThenElse(else_case=None) if _updates_total(update := node.then_case):
                mask, old = self._loaded(node.condition), self._loaded(update.buffer[tuple(update.indices)])
                self._store(update, tirx.Select(mask, self._loaded(update.value, mask), old))
            case tirx.IfThenElse():  # on whether a member is a row, which few are not
                holds = self._for_all(self._loaded(node.condition))
                emit.do(ir.when(holds, self.rewritten(node.then_case), self._each(ir.unrolled, node)))
            case _:
                emit.do(self._each(ir.unrolled, node))

    def _store(self, store: tirx.BufferStore, value: Expr) -> None:
        indices = list(map(self._loaded, store.indices))
        if adjacent := self._adjacent(store.buffer, indices):
            emit.do(self._each(ir.vectorized, tirx.BufferStore(store.buffer, value, adjacent)))
            return
        results = self._held("results", value)
        for turn, own in enumerate(self._addresses(indices)):
            emit.do(tirx.BufferStore(store.buffer, results[turn], own))

    def _loaded(self, expr: Expr, mask: Expr | None = None) -> Expr:
        """The expression, loading only single numbers and whole vectors. The mask guards X."""
        return ir.rewrite(expr, TensorLoad, lambda load: self._load(load, mask))

    def _load(self, load: TensorLoad, mask: Expr | None) -> Expr:
        array, indices = load.source, list(load.indices)
        if all(self._stride(index) == 0 for index in indices):
            return self._first(load)
        adjacent, mask = self._adjacent(array, indices), mask if array.same_as(self.X) else None
        if adjacent and mask is None:
            return array[tuple(adjacent)]
        gathered = emit.Array.allocate("gathered", self.width, str(array.dtype)).buffer
        fill = emit.record(lambda: self._gather(gathered, array, indices, mask))
        if adjacent:
            is_inside = tirx.all(adjacent[0] >= 0, adjacent[0] <= self.x_rows - self.width)
            copy = tirx.BufferStore(gathered, array[tuple(adjacent)], [self.turn])
            fill = ir.when(is_inside, self._each(ir.vectorized, copy), fill)
        emit.do(fill)
        return gathered[self.turn]

    def _gather(self, gathered: Var, array: Var, indices: list[Expr], mask: Expr | None) -> None:
        name, lanes = _AVX2_GATHERS.get(str(array.dtype), (None, 1))
        is_vector = array.same_as(self.X) and ir.constant_of(array.shape[1]) == 1
        if not (self.avx2_gathers and name and is_vector and self.width % lanes == 0):
            for turn, own in enumerate(self._addresses(indices, mask)):
                emit.do(tirx.BufferStore(gathered, array[own], [turn]))
            return
        base, offset = self._from_base(indices[0])
        offsets, start = self._held("offsets", offset.astype("int32")), tirx.address_of(array[base, 0])
        bits = f"int{8 * ir.itemsize(array)}"
        signs = self._held("signs", ir.const(-1, bits) if mask is None else -mask.astype(bits))
        zeros, scale = tirx.Broadcast(ir.const(0, array.dtype), lanes), ir.const(ir.itemsize(array), "int8")
        for first in range(0, self.width, lanes):
            part = tirx.Ramp(ir.const(first), ir.const(1), lanes)
            wanted = tirx.reinterpret(zeros.ty.dtype, signs[part])
            loaded = tirx.call_llvm_intrin(zeros.ty.dtype, name, zeros, start, offsets[part], wanted, scale)
            emit.do(tirx.BufferStore(gathered, loaded, [part]))

    def _adjacent(self, array: Var, indices: list[Expr]) -> list[Expr] | None:
        """If the turns' elements lie side by side, their indices. TVM wants the turn in the last."""
        axis = next((axis for axis, index in enumerate(indices) if self._stride(index) != 0), -1)
        if self._stride(indices[axis]) != 1 or any(ir.constant_of(n) != 1 for n in array.shape[axis + 1 :]):
            return None
        *outer, last = map(self._first, indices)
        return [*outer, last + self.turn.astype(last.ty.dtype)]

    def _addresses(self, indices: list[Expr], mask: Expr | None = None) -> list[tuple[Expr, ...]]:
        """The indices of each turn."""
        return list(zip(*(self._elements(index, mask) for index in indices), strict=True))

    def _elements(self, index: Expr, mask: Expr | None) -> list[Expr]:
        """The index of each turn. Where the mask is false its offset is 0."""
        if self._stride(index) == 0:
            return [self._first(index)] * self.width
        base, offset = self._from_base(index)
        offset = offset if mask is None else tirx.Select(mask, offset, ir.const(0, offset.ty.dtype))
        return [base.astype("int64") + own for own in _unpacked(self._held("offsets", offset))]

    def _from_base(self, index: Expr) -> tuple[Expr, Expr]:
        """What all turns share, and each one's offset from it. Only 16-bit offsets are worth parting."""
        match index:
            case tirx.Add(a=base, b=tirx.Cast(value=offset)) if offset.ty.dtype == "uint16":
                if self._stride(base) == 0:
                    return self._first(base), offset
        return ir.const(0), index

    def _for_all(self, condition: Expr) -> Expr:
        flags = _slice(self._held("flags", condition.astype("int32")), 0, self.width)
        return tirx.NE(tirx.call_llvm_pure_intrin("int32", "llvm.vector.reduce.and", flags), 0)

    def _held(self, name: str, value: Expr) -> Var:
        """A buffer with the value of each turn. LLVM keeps it in registers."""
        vector = emit.Array.allocate(name, self.width, str(value.ty.dtype)).buffer
        emit.do(self._each(ir.vectorized, tirx.BufferStore(vector, value, [self.turn])))
        return vector

    def _each(self, loop: Callable[..., tirx.Stmt], statement: tirx.Stmt) -> tirx.Stmt:
        return loop("v", self.width, lambda turn: ir.substitute(statement, {self.turn: turn}))

    def _stride(self, index: Expr) -> int | None:
        return stride_along(index, self.turn, self.width)

    def _first(self, expr: Expr) -> Expr:
        return ir.substitute(expr, {self.turn: 0})


def _updates_total(statement: tirx.Stmt) -> bool:
    return isinstance(statement, tirx.BufferStore) and statement.buffer.scope() == "local"


def _slice(vector: Var, first: int, count: int) -> Expr:
    return vector[tirx.Ramp(ir.const(first), ir.const(1), count)]


def _unpacked(indices: Var) -> list[Expr]:
    """The elements, in 64 bits. They leave the vector a word at a time, since each such move is slow."""
    width, bits = int(indices.shape[0]), 8 * ir.itemsize(indices)
    per_word = math.gcd(width, _WORD_BITS // bits)
    if per_word == 1:
        return [indices[turn].astype("int64") for turn in range(width)]
    elements = []
    for first in range(0, width, per_word):
        word = tirx.reinterpret(f"uint{per_word * bits}", _slice(indices, first, per_word))
        word, low = emit.let("word", word.astype("uint64")), ir.const((1 << bits) - 1, "uint64")
        elements += [(word >> ir.const(place * bits, "uint64")) & low for place in range(per_word)]
    return [element.astype("int64") for element in elements]
