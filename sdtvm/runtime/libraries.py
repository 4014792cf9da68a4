"""The array libraries whose operands a kernel takes: NumPy, torch and CuPy."""

from __future__ import annotations

import ctypes
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import InputError, InputTypeError
from sdtvm.errors.shortage import no_room
from sdtvm.matrix.dtypes import COMPLEX, EXTENDED, STORED, dtype_name, numpy_dtype, result_dtype
from sdtvm.runtime.library_state import release_caches, require_no_gradient, torch_stream

DLPACK_CPU, DLPACK_CUDA = 1, 2
Shape = tuple[int, ...]
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Library(ABC):
    """One library's arrays, as seen by a kernel of this dtype on this GPU (None: in host memory)."""

    name: str
    note_written: Callable[[Any], None] | None = None
    """Tells the library that an array has been written behind its back, if it needs telling."""
    is_borrowed = False
    """Whether the arrays are views of another library's, which knows nothing of this one's streams."""

    def __init__(self, dtype: np.dtype, ordinal: int | None) -> None:
        self.dtype, self.ordinal = dtype, ordinal
        self._words = f"int{8 * dtype.itemsize}" if dtype.name in EXTENDED else None
        self.stream: Callable[[], int] = lambda: 0
        """The caller's current stream."""

    @cached_property
    def of_results(self) -> Library:
        """The same arrays, in the dtype of that kernel's results."""
        dtype = result_dtype(self.dtype)
        return self if dtype == self.dtype else type(self)(dtype, self.ordinal)

    @abstractmethod
    def address(self, array: Any) -> int | None:
        """The array's address if the kernel can use it in place."""

    @abstractmethod
    def gpu_of(self, array: Any) -> int | None:
        """The GPU that holds the array, or None for host memory."""

    @abstractmethod
    def layout(self, array: Any) -> tuple[int, tuple[int, ...]]:
        """The address of the first element, and the strides in bytes."""

    @abstractmethod
    def _empty(self, shape: Shape, like: Any) -> Any: ...

    @abstractmethod
    def _compact(self, array: Any) -> Any: ...

    def empty(self, shape: Shape, like: Any) -> Any:
        try:
            return self._empty(shape, like)
        except (MemoryError, RuntimeError) as error:
            return self._once_more(error, "a result", shape, like, partial(self._empty, shape, like))

    def fresh(self, shape: Shape, like: Any) -> tuple[Any, int]:
        """`empty`, and its address."""
        return (array := self.empty(shape, like)), self.address(array) or 0

    def compact(self, array: Any) -> Any:
        """A contiguous, aligned copy in the same place."""
        try:
            return self._compact(array)
        except (MemoryError, RuntimeError) as error:
            return self._once_more(
                error, "a contiguous copy", array.shape, array, partial(self._compact, array)
            )

    def assign(self, array: Any, source: Any) -> None:
        array[...] = source

    def assign_on_host(self, array: Any, source: NDArray) -> None:
        self.on_host(array)[...] = source

    def is_as_stored(self, array: Any) -> bool:
        """Whether its memory holds its elements as this machine reads them."""
        return array.dtype == self.dtype

    @classmethod
    def described(cls, gpu: int | None) -> str:
        return f"a {cls.name} array on {'the host' if gpu is None else f'GPU {gpu}'}"

    def exchange(self, kind: type) -> object:
        """The capsule of DLPack's C interface, if compiled code may look at this type's arrays through it."""
        return None

    def _is_shortage(self, error: Exception) -> bool:
        return isinstance(error, MemoryError)

    def _once_more(
        self, error: Exception, what: str, shape: Shape, like: Any, make: Callable[[], Any]
    ) -> Any:
        """After `make` failed. Each library frees its own cache when it runs out, but not the other's."""
        if (gpu := self.gpu_of(like)) is not None and self._is_shortage(error):
            release_caches(gpu)
            try:
                return make()
            except (MemoryError, RuntimeError) as again:
                error = again
        if not self._is_shortage(error):
            raise error
        raise no_room(what, math.prod(shape) * self.dtype.itemsize, gpu) from error

    def on_host(self, array: Any) -> NDArray:
        """A NumPy view of an array in host memory."""
        return np.from_dlpack(array)

    def check(self, role: str, array: Any) -> None:
        """Refuse what no copy can mend."""
        found, is_real = dtype_name(array.dtype), self.dtype.kind != "c"
        if is_real and found.startswith("complex"):
            raise InputTypeError(
                f"{role} is {found}, and the kernel is real; "
                f"pass {role}.real and {role}.imag in calls of their own, as {self.dtype.name}"
                + (f', or build with dtype="{found}"' if found in COMPLEX else "")
            )
        if found != self.dtype.name:
            raise InputTypeError(
                f"{role} is {found}, and the kernel is {self.dtype.name}; convert {role} to {self.dtype.name}"
                + (f', or build with dtype="{found}"' if found in (STORED if is_real else COMPLEX) else "")
            )

    def check_writable(self, array: Any) -> None:
        reach = self.dtype.itemsize
        for stride, extent in sorted(zip(map(abs, self.layout(array)[1]), array.shape, strict=True)):
            if extent > 1 and stride < reach and 0 not in array.shape:
                raise InputError("out repeats its elements, as a broadcast does; pass an array of its own")
            reach += stride * (extent - 1)


class NumPy(Library):
    name = "NumPy"

    def address(self, array: Any) -> int | None:
        if self.ordinal is not None or array.dtype != self.dtype:
            return None
        if self._words:  # the buffer protocol has no name for its dtype
            array = array.view(self._words)
        try:  # three times as fast as array.ctypes.data, and it refuses what is strided or read-only
            address = ctypes.addressof(ctypes.c_char.from_buffer(array))
        except (TypeError, ValueError, BufferError):
            return None
        return None if address % self.dtype.alignment else address

    def gpu_of(self, array: NDArray) -> None:
        return None

    def layout(self, array: NDArray) -> tuple[int, tuple[int, ...]]:
        return array.ctypes.data, array.strides

    def _empty(self, shape: Shape, like: NDArray) -> NDArray:
        return np.empty(shape, self.dtype)

    def _compact(self, array: NDArray) -> NDArray:
        return np.array(array, self.dtype, order="C")

    def on_host(self, array: NDArray) -> NDArray:
        return np.asarray(array)

    def check(self, role: str, array: NDArray) -> None:
        if isinstance(array, np.ma.MaskedArray):
            raise InputTypeError(f"{role} is a masked array, whose mask would be lost; pass {role}.filled(0)")
        super().check(role, array)

    def check_writable(self, array: NDArray) -> None:
        if not array.flags.writeable:
            raise InputError("out is read-only; pass a writable array")
        super().check_writable(array)


class Torch(Library):
    name = "torch"

    def __init__(self, dtype: np.dtype, ordinal: int | None) -> None:
        super().__init__(dtype, ordinal)
        self._torch = sys.modules["torch"]
        self._dtype, self._itemsize = getattr(self._torch, dtype.name), dtype.itemsize
        self._is_complex = dtype.kind == "c"
        self.note_written = self._torch.autograd.graph.increment_version  # or backward would not notice
        if ordinal is not None and self._torch.backends.cuda.is_built():
            self.stream = torch_stream(ordinal)

    def address(self, array: Any) -> int | None:
        if array.dtype is not self._dtype or array.requires_grad or array.is_neg():
            return None
        if self._is_complex and array.is_conj():
            return None
        if not (
            array.is_cpu if self.ordinal is None else array.is_cuda and array.get_device() == self.ordinal
        ):
            return None
        try:
            address = array.data_ptr()
        except RuntimeError:  # a sparse tensor has no storage
            return None
        return address if address and array.is_contiguous() and not address % self._itemsize else None

    def gpu_of(self, array: Any) -> int | None:
        return array.device.index if array.is_cuda else None

    def layout(self, array: Any) -> tuple[int, tuple[int, ...]]:
        return array.data_ptr(), tuple(stride * self._itemsize for stride in array.stride())

    def _empty(self, shape: Shape, like: Any) -> Any:
        return like.new_empty(shape, dtype=self._dtype)

    def fresh(self, shape: Shape, like: Any) -> tuple[Any, int]:
        return (array := self.empty(shape, like)), array.data_ptr()

    def is_as_stored(self, array: Any) -> bool:
        return not (array.is_neg() or array.is_conj())

    def exchange(self, kind: type) -> object:
        """A subclass may give its methods other meanings, and DLPack does not show a lazy conjugation."""
        is_plain = kind is self._torch.Tensor and not self._is_complex
        return getattr(kind, "__dlpack_c_exchange_api__", None) if is_plain else None

    def assign_on_host(self, array: Any, source: NDArray) -> None:
        if not self.is_as_stored(array):  # `on_host` then gives a copy
            array.detach().copy_(self._torch.from_numpy(source))
        else:
            super().assign_on_host(array, source)

    def _compact(self, array: Any) -> Any:
        return array.detach().resolve_conj().resolve_neg().clone(memory_format=self._torch.contiguous_format)

    def _is_shortage(self, error: Exception) -> bool:
        """Only the GPU's allocator has an error of its own."""
        return isinstance(error, self._torch.cuda.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)

    def on_host(self, array: Any) -> NDArray:
        array = array.detach().resolve_conj().resolve_neg()
        if self._words:
            return array.view(getattr(self._torch, self._words)).numpy().view(self.dtype)
        return array.numpy()

    def check(self, role: str, array: Any) -> None:
        if array.layout != self._torch.strided or array.device.type not in ("cpu", "cuda"):
            raise InputTypeError(
                f"{role} is a {array.layout} tensor on {array.device}; pass a dense CPU or CUDA one"
            )
        try:
            has_memory = not array.is_nested and (array.data_ptr() != 0 or array.numel() == 0)
        except RuntimeError:
            has_memory = False
        if not has_memory:
            raise InputTypeError(
                f"{role} is nested, batched by vmap or without storage; pass an ordinary tensor"
            )
        require_no_gradient(role, array)
        super().check(role, array)


class CuPy(Library):
    name = "CuPy"

    def __init__(self, dtype: np.dtype, ordinal: int | None) -> None:
        super().__init__(dtype, ordinal)
        self._cupy = sys.modules["cupy"]
        self.stream_object = find = partial(self._cupy.cuda.get_current_stream, ordinal)
        self.stream = lambda: find().ptr

    def address(self, array: Any) -> int | None:
        pointer = array.data
        if array.dtype != self.dtype or pointer.device_id != self.ordinal or not array.flags.c_contiguous:
            return None
        return None if pointer.ptr % self.dtype.itemsize else pointer.ptr

    def gpu_of(self, array: Any) -> int | None:
        return array.device.id

    def layout(self, array: Any) -> tuple[int, tuple[int, ...]]:
        return array.data.ptr, array.strides

    def _empty(self, shape: Shape, like: Any) -> Any:
        with like.device:
            return self._cupy.empty(shape, self.dtype)

    def _compact(self, array: Any) -> Any:
        with array.device:
            return array.copy(order="C")

    def assign(self, array: Any, source: Any) -> None:
        with array.device:
            array[...] = source


def library_class(array: object) -> type[Library] | None:
    """The library that owns this array. A library that is not imported cannot have made it."""
    if isinstance(array, np.ndarray):
        return NumPy
    for module, array_type, library in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy)):
        if isinstance(array, getattr(sys.modules.get(module), array_type, ())):
            return library
    return None


@cache
def library_for(owner: type[Library], dtype: Any, gpu: int | None) -> Library:
    """The one that all callers share. The dtype may be any library's."""
    return owner(numpy_dtype(dtype_name(dtype)), gpu)


def adopt(role: str, array: Any) -> Any:
    """The array itself if its library is known, else a view of it by DLPack in one that is."""
    if library_class(array) is not None:
        return array
    place, ordinal = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (None, None)
    is_extended = dtype_name(getattr(array, "dtype", "")) in EXTENDED  # which only torch takes by DLPack
    try:
        if place == DLPACK_CPU:
            return np.asarray(array) if is_extended else np.from_dlpack(array)
        if place == DLPACK_CUDA and not is_extended and find_spec("cupy"):
            with (cupy := import_module("cupy")).cuda.Device(ordinal):
                return cupy.from_dlpack(array)
        if place == DLPACK_CUDA and find_spec("torch"):
            return import_module("torch").from_dlpack(array)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputTypeError(
            f"{role} cannot be shared by DLPack ({error}); pass a NumPy, torch or CuPy array"
        ) from error
    remedy = f"{role}.toarray()" if hasattr(array, "toarray") else f"numpy.asarray({role})"
    remedy = f"{role}.to_scipy().toarray()" if hasattr(array, "to_scipy") else remedy
    raise InputTypeError(
        f"{role} must be a dense NumPy, torch or CuPy array, not {type(array).__name__}; pass {remedy}"
    )
