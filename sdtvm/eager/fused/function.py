"""`sdtvm.fuse`: checking a call's arguments, and finding the kernel for their kinds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache, update_wrapper
from numbers import Complex, Real
from typing import Any

import numpy as np

from sdtvm.eager.fused.compiled import Compiled
from sdtvm.eager.fused.matrices import is_operator, take_matrix
from sdtvm.eager.fused.run import Run
from sdtvm.eager.fused.vectors import place_of, vectors_like
from sdtvm.eager.product import device_at
from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.shortage import on_host
from sdtvm.fusion.graph import Argument, Role, precision_of
from sdtvm.fusion.trace import is_tracing, trace
from sdtvm.kernel import Kernel
from sdtvm.machine.devices import target_of
from sdtvm.matrix.dtypes import COMPLEX, FULL, dtype_name, is_whole
from sdtvm.runtime.device import Device
from sdtvm.runtime.libraries import adopt
from sdtvm.runtime.signature import MAX_SIZE

_REAL, _COMPLEX = Argument(Role.NUMBER, "float64"), Argument(Role.NUMBER, "complex128")
_CALLBACK = Argument(Role.CALLBACK)


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of square matrices, vectors and scalars into one kernel, with its loops.

    It is traced once for each combination of its arguments' kinds and dtypes, so pass whatever may change.
    """
    return _Fused(function)


class _Fused:
    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._signature = function, inspect.signature(function)
        self._names = tuple(self._signature.parameters)
        for own in self._signature.parameters.values():
            if own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD):
                raise InputTypeError(f"a fused function cannot take {own}; name each of its parameters")
        self._compiled: dict[tuple[str, tuple[Argument, ...]], Compiled] = {}

    @on_host("running the fused function")
    def __call__(self, *positional: Any, **named: Any) -> Any:
        if is_tracing():  # it becomes part of its caller
            return self._function(*positional, **named)
        if named or len(positional) != len(self._names):
            (bound := self._signature.bind(*positional, **named)).apply_defaults()
            positional = tuple(bound.arguments.values())
        operands, kinds = dict(zip(self._names, positional, strict=True)), dict[str, Argument]()
        arrays, matrices = dict[str, Any](), dict[str, Any]()
        for name, own in operands.items():
            if kind := _plain_kind(own):
                kinds[name], operands[name] = kind, complex(own) if kind.role is Role.NUMBER else own
            elif is_matrix(own):
                matrices[name] = _unwrapped(own)
            elif callable(own):
                kinds[name] = _CALLBACK
            else:
                arrays[name] = adopt(name, own)
        first, length = _first_vector(arrays, matrices)
        dtypes = {
            name: _dtype(name, getattr(own, "dtype", None)) for name, own in (arrays | matrices).items()
        }
        real = precision_of(*(own for name, own in dtypes.items() if name in matrices or arrays[name].ndim))
        vectors = vectors_like(first, arrays, _device(matrices, first, arrays[first]))
        runs_python = _CALLBACK in kinds.values() or any(map(is_operator, matrices.values()))
        is_borrowed = any(own is not operands[name] for name, own in arrays.items())
        for name, array in arrays.items():
            kinds[name] = Argument(Role.VECTOR if array.ndim else Role.SCALAR, dtypes[name])
            operands[name] = vectors.take(name, array)
        for name, matrix in matrices.items():
            dtype = np.result_type(real, np.complex64) if dtypes[name] in COMPLEX else real
            operands[name] = operand = take_matrix(
                name, matrix, dtype, vectors.device, may_borrow=not runs_python
            )
            kinds[name] = operand.kind(vectors.device)
        compiled = self._compile(vectors.device, tuple(map(kinds.__getitem__, self._names)))
        return Run(compiled, vectors, length, list(operands.values())).results(is_borrowed)

    def _compile(self, device: Device, arguments: tuple[Argument, ...]) -> Compiled:
        if (key := (device.arch, arguments)) not in self._compiled:
            self._compiled[key] = Compiled(*trace(self._on_values, arguments), target_of(device))
        return self._compiled[key]

    def _on_values(self, *values: Sequence[Any]) -> Any:
        bound = self._signature.bind_partial()
        bound.arguments.update(zip(self._names, values, strict=True))
        return self._function(*bound.args, **bound.kwargs)


def is_matrix(given: Any) -> bool:
    return hasattr(given, "matvec") or len(getattr(given, "shape", ())) == 2


def _plain_kind(given: Any) -> Argument | None:
    if given is None or isinstance(given, str):
        return Argument(Role.CONSTANT, constant=given)
    if isinstance(given, float | int | np.bool_ | Real):
        return _REAL
    return _COMPLEX if isinstance(given, Complex) else None


def _unwrapped(matrix: Any) -> Any:
    if "_adds_nothing_to_its_kernel" in vars(type(matrix)):  # as a subclass might
        return matrix.kernel
    return np.asarray(matrix) if isinstance(matrix, np.matrix) else matrix


def _first_vector(arrays: dict[str, Any], matrices: dict[str, Any]) -> tuple[str, int]:
    """Its name and its length, which all vectors and matrices must share."""
    if (first := next((name for name, own in arrays.items() if own.ndim == 1), None)) is None:
        raise InputError("a fused function needs a vector among its arguments; pass an array with one axis")
    if (length := arrays[first].shape[0]) > MAX_SIZE:
        raise InputError(f"{first} has {length:,} elements, and at most {MAX_SIZE:,} fit; pass fewer")
    for name, own in (arrays | matrices).items():
        fitting = [(length, length)] if name in matrices else [(length,), ()]
        if (shape := tuple(getattr(own, "shape", fitting[0]))) not in fitting:
            raise InputError(
                f"{name} has the shape {shape} and {first} has {length} elements; pass square matrices and "
                "vectors of one size"
            )
    return first, length


def _device(matrices: dict[str, Any], first: str, vector: Any) -> Device:
    """A kernel's, or else the first vector's."""
    kernels = {name: own for name, own in matrices.items() if isinstance(own, Kernel)}
    gpu = place_of(vector)[1]
    if not kernels:
        return device_at(gpu)
    for kernel in kernels.values():
        kernel._caller.require_device()
        kernel._require_solvable()
    (leader, device), *others = ((name, own._device) for name, own in kernels.items())
    places = {name: own.name for name, own in others} | ({} if gpu is None else {first: f"GPU {gpu}"})
    for name, place in places.items():
        if place != device.name:
            raise InputError(f"{name} is on {place}, and {leader} on {device.name}; put both in one place")
    return device if device.is_gpu else device_at(None)


@cache
def _dtype(name: str, dtype: Any) -> str:
    """An operator that states none is taken to follow its operand."""
    found = "float32" if dtype is None else dtype_name(dtype)
    if found not in FULL + COMPLEX and not is_whole(found):
        raise InputTypeError(f"{name} is {found}, not a float32, float64 or complex; convert it to one")
    return found
