"""sdtvm.h through ctypes, with no checks of its own."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_void_p
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sdtvm.matrix.dtypes import FP8, numpy_dtype
from sdtvm.runtime.device import Device, Memory

CPU, CUDA = 1, 2
FAMILIES = {0: "int", 2: "float", 4: "bfloat", 5: "complex"}
FP8_CODE = 10
DEFAULT_DEVICE = -1

Status = IntEnum("Status", "OK ARGUMENT FILE DEVICE MEMORY INTERNAL", start=0)
Kind = IntEnum("Kind", "ROW_WISE SPGEMM SDDMM ATTENTION", start=0)


def _struct(title, **fields):
    return type(title, (ctypes.Structure,), {"_fields_": list(fields.items())})


DLDevice = _struct("DLDevice", type=c_int, id=c_int)
DLDataType = _struct("DLDataType", code=c_uint8, bits=c_uint8, lanes=c_uint16)
DLTensor = _struct(
    "DLTensor",
    data=c_void_p,
    device=DLDevice,
    ndim=c_int,
    dtype=DLDataType,
    shape=POINTER(c_int64),
    strides=POINTER(c_int64),
    byte_offset=ctypes.c_uint64,
)
Complex = _struct("Complex", real=c_double, imag=c_double)
Operand = _struct("Operand", name=c_char_p, tensor=POINTER(DLTensor))
Csr = _struct(
    "Csr", rows=c_int64, cols=c_int64, nnz=c_int64, indptr=DLTensor, indices=DLTensor, data=DLTensor
)
Info = _struct(
    "Info",
    kind=c_int,
    name=c_char_p,
    **dict.fromkeys(("rows", "cols", "nnz", "b_nnz", "k"), c_int64),
    dtype=DLDataType,
    device=DLDevice,
    plan=c_char_p,
    operand_names=POINTER(c_char_p),
    operand_count=c_size_t,
    has_transpose=c_int,
    result_dtype=DLDataType,
)


def dtype_of(described):
    return numpy_dtype(FP8 if described.code == FP8_CODE else f"{FAMILIES[described.code]}{described.bits}")


def extents(numbers):
    return (c_int64 * len(numbers))(*numbers)


class Failure(Exception):
    """Its text starts with the status, as in "FILE: ..."."""


@dataclass(frozen=True)
class Place:
    """The library, and a device of Python's through which tests fill and read tensors."""

    library: ctypes.CDLL
    device: Device

    def put(self, array, misalignment=0):
        """A copy on the device, so many elements past an aligned address."""
        array, offset = np.array(array, order="C"), misalignment * array.itemsize
        memory = self.device.allocate(offset + array.nbytes + -(offset + array.nbytes) % 64)
        self.device.write(Memory(memory.address + offset, array.nbytes), array)
        (code,) = (code for code, family in FAMILIES.items() if array.dtype.name.startswith(family))
        code = FP8_CODE if array.dtype.name == FP8 else code
        device, dtype = (CUDA if self.device.is_gpu else CPU, 0), (code, 8 * array.itemsize, 1)
        tensor = DLTensor(memory.address, device, array.ndim, dtype, extents(array.shape), None, offset)
        tensor.memory = memory
        return tensor

    def get(self, tensor):
        self.device.synchronize()
        array = np.empty(tensor.shape[: tensor.ndim], dtype_of(tensor.dtype))
        self.device.read_into(array, Memory(tensor.data + tensor.byte_offset, array.nbytes))
        return array

    def poison(self, tensor):
        self.device.synchronize()
        nbytes = int(np.prod(tensor.shape[: tensor.ndim])) * tensor.dtype.bits // 8
        if nbytes:
            self.device.fill(Memory(tensor.data + tensor.byte_offset, nbytes), 0xFF)


class Kernel:
    """The methods take tensors, and a stream as a number."""

    def __init__(self, library, handle):
        self.library, self.handle, self._products, self._twins = library, handle, [], []
        library.sdtvm_describe.restype = POINTER(Info)
        self.info = library.sdtvm_describe(handle).contents

    @classmethod
    def load(cls, library, path, device=DEFAULT_DEVICE):
        handle = c_void_p()
        _check(library, library.sdtvm_load(bytes(path), device, byref(handle)))
        return cls(library, handle)

    def free(self):
        """With the transposes and products that came from it."""
        self.library.sdtvm_free(self.handle)
        for twin in self._twins:
            twin.free()
        for product in self._products:
            self.library.sdtvm_csr_free(product)

    def transpose(self):
        self._call("transpose", byref(handle := c_void_p()))
        self._twins.append(Kernel(self.library, handle))
        return self._twins[-1]

    def update_values(self, values, stream=0):
        self._call("update_values", byref(values), c_void_p(stream))

    def multiply(self, X, out, alpha=1, beta=0, stream=0, **operands):
        named = [Operand(name.encode(), ctypes.pointer(tensor)) for name, tensor in operands.items()]
        listed = (Operand * len(named))(*named), c_size_t(len(named))
        self._call(
            "multiply", byref(X), byref(out), c_double(alpha), c_double(beta), *listed, c_void_p(stream)
        )

    def sddmm(self, U, V, out, alpha=1, beta=0, stream=0):
        self._call("sddmm", byref(U), byref(V), byref(out), c_double(alpha), c_double(beta), c_void_p(stream))

    def multiply_complex(self, X, out, alpha, beta, conjugate=False):
        scalars = (Complex(own.real, own.imag) for own in (alpha, beta))
        self._call("multiply_complex", int(conjugate), byref(X), byref(out), *scalars, None, c_size_t(), None)

    def sddmm_complex(self, U, V, out, alpha, beta):
        scalars = (Complex(own.real, own.imag) for own in (alpha, beta))
        self._call("sddmm_complex", byref(U), byref(V), byref(out), *scalars, None)

    def attention(self, Q, K, V, out, scale, bias=None, weight=None, stream=0):
        tensors = (own and byref(own) for own in (Q, K, V, bias, weight))
        self._call("attention", *tensors, c_double(scale), byref(out), c_void_p(stream))

    def spgemm(self, stream=0):
        self._call("spgemm", byref(product := POINTER(Csr)()), c_void_p(stream))
        self._products.append(product)
        return product.contents

    def spgemm_values(self, product, stream=0):
        self._call("spgemm_values", byref(product), c_void_p(stream))

    def spgemm_update_values(self, a=None, b=None, stream=0):
        self._call("spgemm_update_values", a and byref(a), b and byref(b), c_void_p(stream))

    def _call(self, name, *arguments):
        _check(self.library, self.library[f"sdtvm_{name}"](self.handle, *arguments))


def _check(library, status):
    if status:
        library.sdtvm_last_error.restype = c_char_p
        raise Failure(f"{Status(status).name}: {library.sdtvm_last_error().decode()}")
