"""What a fused function computes with while it is traced. NumPy's spellings work on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sdtvm.errors import InputTypeError
from sdtvm.fusion.arithmetic import COMPLEX_OPS, REAL_OPS, TO_REAL
from sdtvm.fusion.graph import Node, Role

if TYPE_CHECKING:
    from sdtvm.fusion.trace import Tracer

# There is no type for truth: a comparison gives 0 or 1.
_SYNONYMS = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}


class Value(NDArrayOperatorsMixin):
    """A vector or a scalar. It never changes: `x += y` only gives the name a new one."""

    def __init__(self, tracer: Tracer, place: int) -> None:
        self.tracer, self.place, self.node = tracer, place, tracer.graph.nodes[place]

    @property
    def real(self) -> Value:
        return self._map("real") if self.node.is_complex else self

    @property
    def imag(self) -> Value:
        return self._map("imag")

    @property
    def size(self) -> Value:
        return self.tracer.add(Node("length")) if self.node.is_vector else self.tracer.take(1)

    @property
    def dtype(self) -> np.dtype:
        return self.tracer.graph.working_dtype(self.node)

    def conj(self) -> Value:
        return self._map("conjugate") if self.node.is_complex else self

    conjugate = conj

    def copy(self) -> Value:
        return self

    def mean(self) -> Value:
        return self.sum() / self.size

    def sum(self) -> Value:
        return self._reduce("dot", 1)

    def max(self) -> Value:
        return self._reduce("largest")

    def min(self) -> Value:
        return -(-self).max()

    def dot(self, other: Value) -> Value:
        if not (self.node.is_vector and self.tracer.take(other).node.is_vector):
            raise InputTypeError("a dot product takes two vectors; multiply by a scalar with *")
        return self._reduce("dot", other)

    def __bool__(self) -> NoReturn:
        raise InputTypeError(
            "a fused function's values are known only on the device; choose by numpy.where, join "
            "conditions by & and |, and loop by sdtvm.repeat and sdtvm.break_if"
        )

    __float__ = __index__ = __bool__

    def __getitem__(self, *_: object) -> NoReturn:
        raise InputTypeError("a fused function's vectors have no indices; select by a mask of 0 and 1")

    __setitem__ = __getitem__

    def __len__(self) -> NoReturn:
        raise InputTypeError("a fused function serves vectors of any length; take x.size")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a fused function's values have no {name}; they have size, dtype, real, imag, conj, copy, "
            "dot, sum, mean, max and min"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Value:
        name = _SYNONYMS.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or options or name not in (*REAL_OPS, "matmul"):
            _refuse(ufunc.__name__ if method == "__call__" else f"{name}.{method}", options)
        first, *others = map(self.tracer.take, inputs)
        if name == "power" and isinstance(inputs[1], int | float) and inputs[1] == 2:
            return first * first
        if ufunc.__name__ in _SYNONYMS and any(own._is_integer() for own in (first, *others)):
            raise InputTypeError("&, | and ~ join truths in a fused function, not bits; compare the integers")
        return first.dot(*others) if name == "matmul" else first._map(name, *others)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Value:
        if (own := _FUNCTIONS.get(function)) is None or options or len(arguments) != own.__code__.co_argcount:
            _refuse(function.__name__, options or own)
        return own(*map(self.tracer.take, arguments))

    def _is_integer(self) -> bool:
        return self.node.op == "argument" and self.tracer.graph.dtype_of(self.place).kind in "iu"

    def _filled(self, number: int) -> Value:
        constant = self.tracer.places([self.tracer.take(number)])
        return self.tracer.add(Node("copy", constant, self.node.is_vector, self.node.is_complex))

    def _map(self, op: str, *others: Any) -> Value:
        operands = [self, *map(self.tracer.take, others)]
        if (is_complex := any(own.node.is_complex for own in operands)) and op not in COMPLEX_OPS:
            raise InputTypeError(f"a fused {op} takes only real numbers; write it with x.real and x.imag")
        is_vector, places = any(own.node.is_vector for own in operands), self.tracer.places(operands)
        return self.tracer.add(Node(op, places, is_vector, is_complex and op not in TO_REAL))

    def _reduce(self, op: str, *others: Any) -> Value:
        operands = [self, *map(self.tracer.take, others)]
        if (is_complex := any(own.node.is_complex for own in operands)) and op == "largest":
            raise InputTypeError("complex numbers have no order; take abs(x).max()")
        if not self.node.is_vector:
            return self
        return self.tracer.add(Node(op, self.tracer.places(operands), False, is_complex))


for _name in ("add", "sub", "mul", "truediv", "pow", "and", "or"):
    setattr(Value, f"__i{_name}__", getattr(Value, f"__{_name}__"))

_FUNCTIONS: dict[Any, Callable[..., Value]] = {
    np.sum: Value.sum,
    np.mean: Value.mean,
    np.max: Value.max,
    np.min: Value.min,
    np.dot: Value.dot,
    np.vdot: lambda a, b: a.conj().dot(b),
    np.linalg.norm: lambda a: np.sqrt(a.conj().dot(a).real),
    np.where: lambda condition, a, b: condition._map("where", a, b),
    np.zeros_like: lambda a: a._filled(0),
    np.ones_like: lambda a: a._filled(1),
    np.real: lambda a: a.real,
    np.imag: lambda a: a.imag,
}


def _refuse(name: str, has_options: object) -> NoReturn:
    raise InputTypeError(
        f"a fused function cannot call numpy.{name}{' with options' if has_options else ''}; it has "
        + ", ".join(sorted({*REAL_OPS, *(own.__name__ for own in _FUNCTIONS)} - {"copy"}))
    )


class TracedMatrix:
    """A matrix, a kernel or an operator among the arguments."""

    __array_ufunc__ = None

    def __init__(self, tracer: Tracer, argument: int) -> None:
        self._tracer, self._argument, self._kind = tracer, argument, tracer.graph.arguments[argument]

    def __matmul__(self, x: Any) -> Value:
        tracer, x = self._tracer, self._tracer.take(x)
        if not x.node.is_vector:
            raise InputTypeError("a matrix's product takes a vector; multiply that product by a scalar")
        is_complex = self._kind.is_complex or x.node.is_complex
        if self._kind.role is Role.KERNEL and x.node.is_complex and not self._kind.is_complex:
            return self @ x.real + 1j * (self @ x.imag)
        if self._kind.role is not Role.CSR:  # others read it as an array of the product's dtype
            x = tracer.in_own_array(x, is_complex)
        return tracer.add(Node("product", tracer.places([x]), True, is_complex, self._argument))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a fused function's matrices have no {name}, only A @ x and A.diagonal(); "
            "pass a transpose as another argument"
        )

    def __rmatmul__(self, x: Any) -> NoReturn:
        raise InputTypeError("a fused function has only A @ x; pass A.T as another argument")

    def diagonal(self) -> Value:
        op = "product" if self._kind.role is Role.CSR else "diagonal"
        return self._tracer.add(Node(op, (), True, self._kind.is_complex, self._argument))
