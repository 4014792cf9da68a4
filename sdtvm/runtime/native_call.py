"""Calls whose checks and launch run in compiled code: csrc/src/native_call.c, whose structures these mirror.

A call first goes through Python. If its arrays could be used in place, it leaves a route for their type and
shapes, which later calls follow.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_int64, c_uint64, c_void_p, py_object
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sdtvm.errors import Error
from sdtvm.runtime.device import DirectLaunch
from sdtvm.runtime.executor import Executor
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.libraries import DLPACK_CPU, DLPACK_CUDA, Library, NumPy, capsule_pointer
from sdtvm.runtime.native import native_module
from sdtvm.runtime.signature import Binding

_MAX_PARAMETERS, _MAX_CELLS = 16, 256  # as in the C code
_MAX_ROUTES = 64  # bounds the search, and the memory of a caller whose shapes never repeat
_ROLES = ("input", "output", "broadcast", "scalar")
_DLPACK_FLOAT, _DLPACK_BFLOAT = 2, 4
_EXCHANGE = b"dlpack_exchange_api"

_loading = fork_safe(threading.Lock())
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_new_function = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _Parameter(ctypes.Structure):
    _fields_ = (
        ("role", c_int64),
        ("rank", c_int64),
        ("shape", c_int64 * 2),
        ("bytes", c_int64),
        ("strides", c_int64 * 2),
    )


class _Library(ctypes.Structure):
    _fields_ = (
        *((name, py_object) for name in ("type", "numpy_dtype")),
        ("to_tensor", c_void_p),
        *((name, c_int64) for name in ("device_type", "device_id", "dtype", "itemsize")),
        *((name, py_object) for name in ("address", "empty", "stream", "note_written")),
        *((name, py_object) for name in ("shape", "requires_grad", "is_neg")),
    )


class _Route(ctypes.Structure):
    _fields_ = (
        ("library", POINTER(_Library)),
        *((name, py_object) for name in ("output_shape", "sizes", "run")),
        ("direct", POINTER(DirectLaunch)),
        *((name, c_uint64) for name in ("thread", "alignment", "aligned_places", "is_aligned")),
        ("parameters", _Parameter * _MAX_PARAMETERS),
    )


class _Exchange(ctypes.Structure):
    """The start of a DLPackExchangeAPI."""

    _fields_ = (("major", ctypes.c_uint32), ("others", c_void_p * 4), ("to_tensor", c_void_p))


class NativeCall:
    """Of one entry point."""

    def __init__(self, executor: Executor, entry: str) -> None:
        self._executor, self._name = executor, entry
        self._routes: list[tuple[int, tuple[Any, ...]]] = []
        self.run: Callable[..., Any] = _no_route
        """Takes an argument for each parameter, with floats for the scalars. On None it has done nothing."""

    def learn(
        self, library: Library, arrays: Mapping[str, Any], binding: Binding, arguments: Sequence[float]
    ) -> None:
        """From a call that has just been made with these `arguments`, on inputs of one type."""
        executor, entry = self._executor, self._executor.program.entries[self._name]
        kind, parameters = type(arrays[entry.signature.parameters[0].name]), entry.signature.parameters
        key = kind, [tuple(array.shape) for array in arrays.values()]
        if len(parameters) > _MAX_PARAMETERS or any(owner[0] == key for _, owner in list(self._routes)):
            return
        if None in map(library.address, arrays.values()) or (method := _method()) is None:
            return
        route = _Route(ctypes.pointer(_described(library, kind)), binding.output_shape, binding.sizes)
        route.run = partial(executor.run, self._name)
        for place, parameter in enumerate(parameters):
            shape = tuple(arrays[parameter.name].shape) if parameter.name in arrays else ()
            role, nbytes = _ROLES.index(parameter.role), math.prod(shape) * library.dtype.itemsize
            strides = binding.strides.get(parameter.name, ())
            route.parameters[place] = _Parameter(role, len(shape), (*shape, 1, 1)[:2], nbytes, strides)
        route.alignment, route.aligned_places = entry.alignment, sum(1 << place for place in entry.aligned)
        route.is_aligned = not any(arguments[place] % entry.alignment for place in entry.aligned)
        uses_queue = executor.uses_queue(self._name)  # whose memory the default stream may never need
        launch = None if uses_queue and library.stream() else self._launch(arguments, binding.sizes)
        if (direct := getattr(launch, "direct", None)) and direct.count <= _MAX_CELLS:
            route.direct = ctypes.pointer(direct)
            if library.ordinal is None and uses_queue:  # a CPU's queue is a thread
                route.thread = threading.get_ident()
        self._routes[:] = (ctypes.addressof(route), (key, route, launch)), *self._routes[: _MAX_ROUTES - 1]
        if self.run is _no_route:
            self.run = _new_function(method[0], self._routes, None)

    def _launch(self, arguments: Sequence[float], sizes: tuple[int, ...]) -> object:
        with self._executor.device.queue(0) as queue:
            return self._executor.prepare(self._name, arguments, sizes, 0, queue)


def _no_route(*_: object) -> None:
    return None


def _described(library: Library, kind: type) -> _Library:
    dtype, ordinal = library.dtype, library.ordinal
    own = _Library(kind, itemsize=dtype.itemsize, address=library.address, empty=library.empty)
    own.shape, own.requires_grad, own.is_neg = "shape", "requires_grad", "is_neg"
    own.device_type, own.device_id = (DLPACK_CPU, -1) if ordinal is None else (DLPACK_CUDA, ordinal)
    code = _DLPACK_BFLOAT if dtype.name == "bfloat16" else _DLPACK_FLOAT
    own.dtype = code | 8 * dtype.itemsize << 8 | 1 << 16  # a DLDataType of one lane
    if ordinal is not None:
        own.stream = library.stream
    if library.note_written:
        own.note_written = library.note_written
    if kind is np.ndarray and isinstance(library, NumPy):
        own.numpy_dtype = dtype
    elif _is_capsule(capsule := library.exchange(kind), _EXCHANGE):
        exchange = _Exchange.from_address(capsule_pointer(capsule, _EXCHANGE))
        own.to_tensor = exchange.to_tensor if exchange.major == 1 else None
    return own


def _method() -> tuple[int, object] | None:
    with _loading:  # a second copy would be unloaded under the calls that use it
        return _load()


@cache
def _load() -> tuple[int, object] | None:
    """Its PyMethodDef, and what keeps that loaded. Where it cannot be had, every call goes through Python."""
    if object.__basicsize__ != 16:  # as in a build without the GIL
        return None
    try:
        module = native_module(Path(__file__).with_suffix(".ll"), "call_functions")
    except (Error, OSError):  # a GPU's kernel needs neither TVM's libraries nor a folder where code may run
        return None
    module.call(table := (ctypes.c_size_t * 1)())
    return table[0], module
