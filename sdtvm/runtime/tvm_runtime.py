"""TVM's libraries, through their stable C interface.

The Python package is left alone: importing it maps the compiler, which a shared library does not need.
"""

from __future__ import annotations

import _ctypes
import ctypes
import os
import weakref
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from sdtvm.errors import DeviceError
from sdtvm.storage.temporary import folder_for_code

# An argument is a TVMFFIAny: one of these kinds, 4 bytes of zeros, and a value of 8 bytes.
INTEGER, _BOOLEAN, REAL, _TEXT = 1, 2, 3, 8

_LAUNCHER, _OWN_LAUNCHER = b"__TVMBackendParallelLaunch", b"__sdtvm_parallel_launch"


class _Any(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int32), ("zero", ctypes.c_uint32), ("value", ctypes.c_void_p))


class _Bytes(ctypes.Structure):
    """TVMFFIByteArray."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


class _Text(ctypes.Structure):
    """A TVMFFIObject that is a string."""

    _fields_ = (("header", ctypes.c_uint64 * 3), ("text", _Bytes))


class _Error(ctypes.Structure):
    """A TVMFFIObject, and the start of the TVMFFIErrorCell that follows it."""

    _fields_ = (("header", ctypes.c_uint64 * 3), ("kind", _Bytes), ("message", _Bytes))


class Module:
    """A shared library ("so") or LLVM IR ("ll"), loaded for as long as this object lives, and one function.

    Its parallel loops call `launcher`. Other modules in the process keep TVM's own.
    """

    def __init__(self, kind: str, image: bytes, symbol: str, launcher: int | None = None) -> None:
        library = _library()
        if kind == "ll":
            _open_compiler()
        if kind == "ll" and launcher:  # the JIT fills in pointers by name, from one table for all modules
            library.TVMFFIEnvModRegisterContextSymbol(_OWN_LAUNCHER, ctypes.c_void_p(launcher))
            image = image.replace(_LAUNCHER, _OWN_LAUNCHER)
        with folder_for_code(DeviceError) as folder:
            (path := folder / f"kernel.{kind}").write_bytes(image)
            module = self._own(_call_global(b"ffi.ModuleLoadFromFile", os.fsencode(path)))
            if kind == "so" and launcher:
                _redirect(path, launcher)
        function = self._own(_call_global(b"ffi.ModuleGetFunction", module, symbol.encode(), _Any(_BOOLEAN)))
        if not function.value:
            raise DeviceError(f"the kernel's code has no function {symbol}; build or export it again")
        self.function: int = function.value
        self.caller = ctypes.cast(library.TVMFFIFunctionCall, ctypes.c_void_p)
        """A packed function that runs `function`, if it is given that as its `self`."""

    def call(self, array: ctypes.Array) -> None:
        """With the array's address as the only argument."""
        _call(ctypes.c_void_p(self.function), _Any(INTEGER, 0, ctypes.addressof(array)))

    def _own(self, handle: _Any) -> _Any:
        # Not at exit, when another thread may still be running the code.
        weakref.finalize(self, _release, handle).atexit = False
        return handle


def _redirect(path: Path, launcher: int) -> None:
    """For a library that is loaded."""
    library = ctypes.CDLL(str(path), os.RTLD_NOLOAD)
    if hasattr(library, _LAUNCHER.decode()):  # code without a parallel loop has no such pointer
        ctypes.c_void_p.in_dll(library, _LAUNCHER.decode()).value = launcher
    _ctypes.dlclose(library._handle)


def ir_header() -> bytes:
    """An empty module of LLVM IR for this machine, to which IR that names none can be appended."""
    _open_compiler()
    module = _call_global(b"codegen.LLVMModuleCreate", b"llvm", b"sdtvm")
    source = _call_global(b"ffi.ModuleInspectSource", module, b"ll")
    text = ctypes.cast(source.value, ctypes.POINTER(_Text)).contents.text
    header = ctypes.string_at(text.data, text.size)
    _release(source)
    _release(module)
    return header


def object_code(ir: bytes) -> bytes:
    """Of a module of LLVM IR. It goes by a file in memory: LLVM ends the whole process if a disk is full."""
    _open_compiler()
    with folder_for_code(DeviceError) as folder, open(os.memfd_create("module.o"), "rb") as file:
        (path := folder / "module.ll").write_bytes(ir)
        module = _call_global(b"ffi.ModuleLoadFromFile", os.fsencode(path))
        _call_global(b"ffi.ModuleWriteToFile", module, b"/proc/self/fd/%d" % file.fileno(), b"o")
        _release(module)
        return file.read()


def _release(handle: _Any) -> None:
    _library().TVMFFIObjectDecRef(ctypes.c_void_p(handle.value))


def _call_global(name: bytes, *arguments: _Any | bytes) -> _Any:
    function = ctypes.c_void_p()
    if _library().TVMFFIFunctionGetGlobal(ctypes.byref(_Bytes(name, len(name))), ctypes.byref(function)):
        raise failure()
    return _call(function, *arguments)


def _call(function: ctypes.c_void_p, *arguments: _Any | bytes) -> _Any:
    cells, result = (_Any * len(arguments))(*map(_cell, arguments)), _Any()
    if _library().TVMFFIFunctionCall(function, cells, len(cells), ctypes.byref(result)):
        raise failure()
    return result


def _cell(argument: _Any | bytes) -> _Any:
    """A text's cell only points to it."""
    if isinstance(argument, _Any):
        return argument
    return _Any(_TEXT, 0, ctypes.cast(ctypes.c_char_p(argument), ctypes.c_void_p))


def failure() -> DeviceError:
    """The error that this thread's last call left."""
    library, error = _library(), ctypes.POINTER(_Error)()
    library.TVMFFIErrorMoveFromRaised(ctypes.byref(error))
    message = error.contents.message.data.decode(errors="replace") if error else "it gave no reason"
    library.TVMFFIObjectDecRef(error)
    return DeviceError(f"TVM's runtime failed on a CPU kernel: {message}")


@cache
def _library() -> ctypes.CDLL:
    """Kernels call into the runtime library."""
    interface = _open("tvm_ffi", "libtvm_ffi", ctypes.RTLD_GLOBAL)
    _open("tvm", "libtvm_runtime", ctypes.RTLD_GLOBAL)
    return interface


@cache
def _open_compiler() -> None:
    """It holds LLVM and the JIT, and is a hundred times as large as the others."""
    _library()
    _open("tvm", "libtvm_compiler", ctypes.RTLD_LOCAL)  # its LLVM must not meet another library's


def _open(package: str, name: str, mode: int) -> ctypes.CDLL:
    """The library that the package itself would load."""
    spec = find_spec(package)
    paths = list(Path(spec.origin).parent.glob(f"lib/{name}.*")) if spec and spec.origin else []
    if not paths:
        raise DeviceError(f"a CPU kernel needs TVM's {name}; install apache-tvm")
    return ctypes.CDLL(str(paths[0]), mode)
