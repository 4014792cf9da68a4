"""Lowering complex numbers to pairs of reals, so that a vector of n becomes one of 2n, as it is in memory.

Before:
    total[0] = total[0] + values[i] * X[j]

After:
    a, x = values[2 * i : 2 * i + 2], X[2 * j : 2 * j + 2]
    total[0:2] = total[0:2] + (a[0], a[0]) * x + (-a[1], a[1]) * (x[1], x[0])

A GPU thus loads a number in one instruction, and multiplies and adds it in four.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tvm import tirx
from tvm.ir import Call, Expr, PointerType, PrimType, TensorLoad, Var

from sdtvm import ir
from sdtvm.codegen.flatten import vectorized
from sdtvm.errors import CompileError
from sdtvm.ir.complex_numbers import IMAG, OF_PARTS, PARTS, SCALE_IMAG, is_stand_in
from sdtvm.machine.target import Target
from sdtvm.programs.parts import IMAGINARY

_REAL_PART, _IMAGINARY_PART = 0, 1
_MOST_CUDA_LANES = 4


def lower_complex(func: tirx.PrimFunc, target: Target) -> tirx.PrimFunc:
    """A complex parameter becomes two real ones."""
    if not any(map(_is_complex_array, func.params)):
        return func
    func = func.with_body(vectorized(func))
    arrays = filter(_is_complex_array, set(ir.find(func, Var)))
    lowering = _Lowering(arrays, filter(_is_complex, func.params), target.is_gpu)
    parameters = [new for old in func.params for new in lowering.parameters(old)]
    kinds = tirx.BufferStore, tirx.AllocBuffer, tirx.DeclBuffer, tirx.Bind, tirx.Evaluate
    body = ir.rewrite(func.body, (*kinds, tirx.Let, tirx.Cast, tirx.EQ, tirx.NE, Call), lowering.user)
    return tirx.PrimFunc(parameters, body, attrs=func.attrs)


class _Lowering:
    def __init__(self, arrays: Iterable[Var], scalars: Iterable[Var], is_gpu: bool) -> None:
        self._is_gpu = is_gpu
        self._arrays = {
            old: ir.buffer(old.name, _doubled(old, old.shape), PARTS[str(old.dtype)], old.scope())
            for old in arrays
        }
        self._scalars = {
            old: [Var(old.name + suffix, _part_type(old)) for suffix in ("", IMAGINARY)] for old in scalars
        }
        self._variables: dict[Var, Var] = {}

    def parameters(self, old: Var) -> list[Var]:
        return self._scalars.get(old) or [self._arrays.get(old, old)]

    def user(self, node: Expr | tirx.Stmt) -> Expr | tirx.Stmt:
        """A node that is not complex itself, but may take what is."""
        match node:
            case _ if _is_complex(node):
                return node
            case tirx.BufferStore() if node.buffer in self._arrays:
                return tirx.BufferStore(self._arrays[node.buffer], self._pairs(node.value), _both_parts(node))
            case tirx.AllocBuffer() if node.buffer in self._arrays:
                return tirx.AllocBuffer(self._arrays[node.buffer], node.annotations)
            case tirx.DeclBuffer() if node.buffer in self._arrays:
                return tirx.DeclBuffer(self._arrays[node.buffer], data=node.data)
            case tirx.Bind() if _is_complex(node.var):
                return tirx.Bind(self._pairs(node.var), self._pairs(node.value))
            case tirx.Let() if _is_complex(node.var):
                return tirx.Let(self._pairs(node.var), self._pairs(node.value), node.body)
            case tirx.Evaluate() if _is_complex(node.value):
                return tirx.Evaluate(self._pairs(node.value))
            case tirx.Cast() if _is_complex(node.value):
                return _part(self._pairs(node.value), _REAL_PART).astype(node.ty.dtype)
            case tirx.EQ() | tirx.NE() if _is_complex(node.a):
                return _held(self._pairs(node.a), self._pairs(node.b), then=partial(_compared, type(node)))
            case Call():
                return self._real_call(node)
        return node

    def _real_call(self, call: Call) -> Expr:
        if call.op.name == IMAG:
            return _part(self._pairs(call.args[0]), _IMAGINARY_PART)
        if call.op.name == "tirx.address_of" and _is_complex(element := call.args[0]):
            first = _doubled(element.source, element.indices)
            return tirx.address_of(self._arrays[element.source][tuple(first)])
        if isinstance(call.ty, PointerType) and is_stand_in(getattr(call.ty.element_type, "dtype", "")):
            part = PrimType(PARTS[str(call.ty.element_type.dtype)])
            return tirx.reinterpret(PointerType(part, call.ty.storage_scope), call.args[0])
        if any(map(_is_complex, call.args)):
            raise _meaningless(call)
        return call

    def _pairs(self, node: Expr) -> Expr:
        """A complex expression, whose real operands have been lowered already."""
        pairs = self._pairs
        match node:
            case TensorLoad():
                return self._arrays[node.source][tuple(_both_parts(node))]
            case Var() if node in self._scalars:
                return _interleaved(*self._scalars[node])
            case Var():
                return self._variables.setdefault(node, Var(node.name, _pairs_type(node)))
            case tirx.Let():
                bound = (pairs(own) if _is_complex(own) else own for own in (node.var, node.value))
                return tirx.Let(*bound, pairs(node.body))
            case _ if (real := _as_real(node)) is not None:
                return _interleaved(real, _constant(0, real))
            case tirx.Cast():
                return pairs(node.value).astype(_pairs_type(node))
            case tirx.Broadcast():
                return _held(pairs(node.value), then=lambda one: _shuffled([one], [0, 1] * int(node.lanes)))
            case tirx.Add(a=other, b=tirx.Mul() as product) | tirx.Add(a=tirx.Mul() as product, b=other):
                return self._product(product.a, product.b, pairs(other))
            case tirx.Add() | tirx.Sub():
                return type(node)(pairs(node.a), pairs(node.b))
            case tirx.Mul():
                return self._product(node.a, node.b, None)
            case tirx.Div() if (real := _as_real(node.b)) is not None:
                return pairs(node.a) / _for_both_parts(real)
            case tirx.Div():
                return _held(pairs(node.a), pairs(node.b), then=_quotient)
            case tirx.Select():
                return self._chosen(node.condition, pairs(node.true_value), pairs(node.false_value))
            case Call():
                return self._complex_call(node)
        raise _meaningless(node)

    def _product(self, a: Expr, b: Expr, addend: Expr | None) -> Expr:
        """A real factor scales each part, since `0j * inf` would make NaN. So does a scalar that is real."""
        for factor, other in ((a, b), (b, a)):
            if (real := _as_real(factor)) is not None:
                return _plus(addend, _for_both_parts(real) * self._pairs(other))
        scalar = self._scalars.get(a.value if isinstance(a, tirx.Broadcast) else a)

        def multiply(left: Expr, right: Expr) -> Expr:
            along, across = _terms(left, right)
            if scalar is not None:
                across = self._chosen(tirx.EQ(scalar[1], _constant(0, scalar[1])), _constant(0, left), across)
            return _plus(addend, along) + across

        return _held(self._pairs(a), self._pairs(b), then=multiply)

    def _chosen(self, holds: Expr, first: Expr, second: Expr) -> Expr:
        """TVM's CUDA for a selection of vectors does not compile, so a GPU selects each lane."""
        if not self._is_gpu:
            return tirx.Select(_for_both_parts(holds) if _lanes(holds) > 1 else holds, first, second)
        lanes = range(_lanes(first))

        def select(*both: Expr) -> Expr:
            return _shuffled(
                [tirx.Select(holds, *(_shuffled([own], [i]) for own in both)) for i in lanes], lanes
            )

        return _held(first, second, then=select)

    def _complex_call(self, call: Call) -> Expr:
        given = [self._pairs(own) if _is_complex(own) else own for own in call.args]
        if call.op.name == OF_PARTS:
            return _interleaved(*given)
        if call.op.name == SCALE_IMAG:
            return given[0] * _interleaved(_constant(1, given[1]), given[1])
        if call.op.name.endswith(".if_then_else"):
            return tirx.if_then_else(*given)
        if call.op.name not in ("tirx.call_extern", "tirx.tvm_warp_shuffle_xor"):
            raise _meaningless(call)

        def on_part(which: int) -> Expr:
            """A shuffle or an atomic sum takes each part by itself."""
            parts = (
                _part(new, which) if _is_complex(old) else _moved_on(new, which)
                for old, new in zip(call.args, given, strict=True)
            )
            return Call(call.op, list(parts), ret_ty=_part_type(call))

        return _interleaved(on_part(_REAL_PART), on_part(_IMAGINARY_PART))


def _terms(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """What the real and the imaginary part of `a` add to the product."""
    reals, imaginaries = (_shuffled([a], [i & -2 | which for i in range(_lanes(a))]) for which in range(2))
    return reals * b, imaginaries * _signs(-1, 1, a) * _swapped(b)


def _quotient(a: Expr, b: Expr) -> Expr:
    """The divisor is scaled to about 1 first, so that its square neither overflows nor vanishes."""

    def divide(size: Expr) -> Expr:
        def by_unit(unit: Expr) -> Expr:
            along, across = _terms(unit * _signs(1, -1, unit), a)
            return (along + across) / (unit * unit + _swapped(unit) * _swapped(unit)) / size

        return _held(b / size, then=by_unit)

    return _held(tirx.max(tirx.max(b, -b), tirx.max(_swapped(b), -_swapped(b))), then=divide)


def _compared(kind: type, a: Expr, b: Expr) -> Expr:
    reals, imaginaries = (kind(_part(a, which), _part(b, which)) for which in range(2))
    return tirx.And(reals, imaginaries) if kind is tirx.EQ else tirx.Or(reals, imaginaries)


def _as_real(node: Expr) -> Expr | None:
    """The real number of which a complex one was made, if it was."""
    match node:
        case tirx.FloatImm():
            return ir.const(node.value, _part_type(node))
        case tirx.Cast() if not _is_complex(node.value):
            return node.value.astype(_vector_type(_part_type(node), _lanes(node)))
        case tirx.Broadcast() if (real := _as_real(node.value)) is not None:
            return tirx.Broadcast(real, node.lanes)
    return None


def _doubled(array: Var, indices: Sequence[Expr]) -> list[Expr]:
    """A shape or a place, counted in parts. In memory these may pass 2**31."""
    *outer, last = indices
    return [
        *outer,
        (last.astype(_vector_type("int64", _lanes(last))) if array.scope() == "global" else last) * 2,
    ]


def _both_parts(access: ir.Access) -> list[Expr]:
    *outer, last = access.indices
    is_adjacent = isinstance(last, tirx.Ramp) and ir.constant_of(last.stride) == 1
    (first,) = _doubled(ir.accessed(access), [last.base if is_adjacent else last])
    if _lanes(first) > 1:
        return [*outer, _interleaved(first, first + 1)]
    return [*outer, tirx.Ramp(first, ir.const(1, first.ty.dtype), 2 * _lanes(last))]


def _moved_on(argument: Expr, parts: int) -> Expr:
    """An address, so many parts later. Any other argument stays."""
    if not (isinstance(argument, Call) and argument.op.name == "tirx.address_of"):
        return argument
    *outer, last = (element := argument.args[0]).indices
    return tirx.address_of(element.source[(*outer, last + parts)])


def _held(*values: Expr, then: Callable[..., Expr]) -> Expr:
    """`then` of the values, each of which is loaded or worked out once."""
    names = [own if isinstance(own, Var) else Var("pair", own.ty) for own in values]
    body = then(*names)
    for name, value in reversed(list(zip(names, values, strict=True))):
        body = tirx.Let(name, value, body) if name is not value else body
    return body


def _plus(addend: Expr | None, term: Expr) -> Expr:
    return term if addend is None else addend + term


def _shuffled(vectors: list[Expr], places: Iterable[int]) -> Expr:
    """TVM wants at least as many lanes as it gives, and in CUDA it joins only single numbers."""
    chosen = list(map(ir.const, places))
    vectors = vectors * -(-len(chosen) // sum(map(_lanes, vectors)))
    if len(vectors) > 1 and 1 < _lanes(vectors[0]) < len(chosen) <= _MOST_CUDA_LANES:
        vectors = [_shuffled([own], [i]) for own in vectors for i in range(_lanes(own))]
    return tirx.Shuffle(vectors, chosen)


def _interleaved(reals: Expr, imaginaries: Expr) -> Expr:
    count = _lanes(reals)
    return _shuffled([reals, imaginaries], (i // 2 + i % 2 * count for i in range(2 * count)))


def _for_both_parts(real: Expr) -> Expr:
    return tirx.Broadcast(real, 2) if _lanes(real) == 1 else _interleaved(real, real)


def _part(pairs: Expr, which: int) -> Expr:
    return _held(pairs, then=lambda own: _shuffled([own], range(which, _lanes(own), 2)))


def _swapped(pairs: Expr) -> Expr:
    return _shuffled([pairs], (i ^ 1 for i in range(_lanes(pairs))))


def _signs(real: int, imaginary: int, like: Expr) -> Expr:
    both = [ir.const(sign, _element(like)) for sign in (real, imaginary)]
    return _shuffled(both, [0, 1] * (_lanes(like) // 2))


def _constant(number: float, like: Expr) -> Expr:
    one = ir.const(number, _element(like))
    return one if _lanes(like) == 1 else tirx.Broadcast(one, _lanes(like))


def _is_complex(node: object) -> bool:
    return isinstance(ty := getattr(node, "ty", None), PrimType) and is_stand_in(ty.dtype)


def _is_complex_array(var: Var) -> bool:
    return tirx.is_buffer_var(var) and is_stand_in(var.dtype)


def _lanes(node: Expr) -> int:
    return int(node.ty.dtype.lanes)


def _element(node: Expr) -> str:
    return str(node.ty.dtype).partition("x")[0]


def _part_type(node: Expr) -> str:
    return PARTS[_element(node)]


def _pairs_type(node: Expr) -> str:
    return _vector_type(_part_type(node), 2 * _lanes(node))


def _vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"{element}x{lanes}"


def _meaningless(node: Expr) -> CompileError:
    return CompileError(
        f"a kernel only adds, multiplies and divides complex numbers, so it cannot compute {node}"
    )
