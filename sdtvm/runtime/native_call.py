"""Calls whose checks and launch run in compiled code: csrc/src/native_call.c, whose structures these mirror.

A call first goes through Python. If its arrays could be used in place, it leaves a route for their type and
shapes, which later calls follow. The first of those on each stream leaves its launches there.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_int64, c_uint64, c_void_p, py_object
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from sdtvm.errors import Error
from sdtvm.matrix.dtypes import FP8
from sdtvm.runtime.device import DirectLaunch
from sdtvm.runtime.executor import Executor, Prepared
from sdtvm.runtime.forks import fork_safe
from sdtvm.runtime.libraries import DLPACK_CPU, DLPACK_CUDA, CuPy, Library, NumPy, capsule_pointer
from sdtvm.runtime.native import native_module
from sdtvm.runtime.signature import Binding

_MAX_PARAMETERS, _MAX_CELLS, _MAX_AXES = 16, 256, 2  # as in the C code
_MAX_ROUTES = 64  # bounds the search, and the memory of a caller whose shapes never repeat
_MAX_QUEUES = 256  # of one route; calls on any others launch through Python
_ROLES = ("input", "output", "broadcast", "scalar")
_DLPACK_FLOAT, _DLPACK_EXTENDED = 2, {"bfloat16": 4, FP8: 10}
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


class _Step(ctypes.Structure):
    _fields_ = (
        ("direct", POINTER(DirectLaunch)),
        ("by_python", py_object),
        ("count", c_int64),
        ("passes", c_int64 * (3 * _MAX_PARAMETERS)),
    )


class _Sequence(ctypes.Structure):
    _fields_ = (
        ("steps", POINTER(_Step)),
        *((name, c_int64) for name in ("count", "has_scratch")),
        *((name, py_object) for name in ("acquire", "release")),
    )


class _Library(ctypes.Structure):
    _fields_ = (
        *((name, py_object) for name in ("type", "numpy_dtype")),
        ("to_tensor", c_void_p),
        *((name, c_int64) for name in ("device_type", "device_id", "dtype", "itemsize")),
        *((name, py_object) for name in ("traits", "usable_traits")),
        *((name, py_object) for name in ("address", "empty", "stream", "stream_handle", "note_written")),
        *((name, py_object) for name in ("shape", "requires_grad", "is_neg")),
    )


class _Route(ctypes.Structure):
    _fields_ = (
        *((name, POINTER(_Library)) for name in ("library", "results")),
        *((name, py_object) for name in ("output_shape", "run", "sequences")),
        *((name, c_uint64) for name in ("alignment", "aligned_places")),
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

    def learn(self, library: Library, arrays: Mapping[str, Any], binding: Binding) -> None:
        """From a call that has just been made, on inputs of one type."""
        executor, entry = self._executor, self._executor.program.entries[self._name]
        kind, parameters = type(arrays[entry.signature.parameters[0].name]), entry.signature.parameters
        key = kind, [tuple(array.shape) for array in arrays.values()]
        if len(binding.output_shape) > _MAX_AXES:
            return
        if len(parameters) > _MAX_PARAMETERS or any(owner[0] == key for _, owner in list(self._routes)):
            return
        seen_by = {own.name: library if own.role == "input" else library.of_results for own in parameters}
        if any(seen_by[name].address(arrays[name]) is None for name in arrays) or not (method := _method()):
            return
        described = (ctypes.pointer(_described(own, kind)) for own in (library, library.of_results))
        route = _Route(*described, binding.output_shape)
        route.run = launcher = _Launcher(executor, self._name, binding.sizes)
        route.sequences = launcher.addresses
        for place, parameter in enumerate(parameters):
            shape = tuple(arrays[parameter.name].shape) if parameter.name in arrays else ()
            role, nbytes = (
                _ROLES.index(parameter.role),
                math.prod(shape) * seen_by[parameter.name].dtype.itemsize,
            )
            strides = binding.strides.get(parameter.name, ())
            route.parameters[place] = _Parameter(role, len(shape), (*shape, 1, 1)[:2], nbytes, strides)
        route.alignment, route.aligned_places = entry.alignment, sum(1 << place for place in entry.aligned)
        self._routes[:] = (ctypes.addressof(route), (key, route)), *self._routes[: _MAX_ROUTES - 1]
        if self.run is _no_route:
            self.run = _new_function(method[0], self._routes, None)


class _Launcher:
    """Launches what a route cannot, and teaches it to where the stream lasts."""

    def __init__(self, executor: Executor, entry: str, sizes: tuple[int, ...]) -> None:
        self._executor, self._entry, self._sizes = executor, entry, sizes
        self._sequences: dict[int, _Sequence] = {}
        self.addresses: dict[int, int] = {}
        """By a key for the queue and the alignment. None is ever removed, since a call may be using it."""

    def __call__(self, arguments: Sequence[float], stream: int, key: int) -> None:
        executor, device = self._executor, self._executor.device
        executor.run(self._entry, arguments, self._sizes, stream)
        if (
            len(self.addresses) < _MAX_QUEUES
            and device.is_lasting(stream)
            and not device.is_capturing(stream)
        ):
            with device.queue(stream) as queue:
                prepared = executor.prepare(self._entry, arguments, self._sizes, stream, queue)
            sequence = self._sequences.setdefault(key, _sequence(prepared, executor.uses_queue(self._entry)))
            self.addresses[key] = ctypes.addressof(sequence)


def _sequence(prepared: Prepared, has_scratch: bool) -> _Sequence:
    steps = (_Step * len(prepared.steps))()
    for step, (launch, passes) in zip(steps, prepared.steps, strict=True):
        step.by_python, step.count, step.passes = launch, len(passes), tuple(passes)
        if (direct := getattr(launch, "direct", None)) and direct.count <= _MAX_CELLS:
            step.direct = ctypes.pointer(direct)
    sequence = _Sequence(steps, len(steps), has_scratch and len(steps) > 0)
    if prepared.lock:
        sequence.acquire, sequence.release = prepared.lock.acquire, prepared.lock.release
    return sequence


def _no_route(*_: object) -> None:
    return None


def _described(library: Library, kind: type) -> _Library:
    dtype, ordinal = library.dtype, library.ordinal
    own = _Library(kind, itemsize=dtype.itemsize, address=library.address, empty=library.empty)
    own.shape, own.requires_grad, own.is_neg = "shape", "requires_grad", "is_neg"
    own.device_type, own.device_id = (DLPACK_CPU, -1) if ordinal is None else (DLPACK_CUDA, ordinal)
    code = _DLPACK_EXTENDED.get(dtype.name, _DLPACK_FLOAT)
    own.dtype = code | 8 * dtype.itemsize << 8 | 1 << 16  # a DLDataType of one lane
    if isinstance(library, CuPy):  # by getters that are compiled themselves
        own.traits = attrgetter("dtype", "data.device_id", "flags.c_contiguous")
        own.usable_traits, own.address = (dtype, ordinal, True), attrgetter("data.ptr")
        own.stream, own.stream_handle = library.stream_object, attrgetter("ptr")
    elif ordinal is not None:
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
