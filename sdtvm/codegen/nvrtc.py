"""CUDA source to machine code, by NVRTC. It needs neither a toolkit nor a GPU.

It is called through ctypes, since cuda-bindings takes whichever copy the process happened to load first.
"""

from __future__ import annotations

import ctypes
import re
from functools import cache
from typing import Literal

from sdtvm.errors import CompileError
from sdtvm.errors.remedies import argument
from sdtvm.machine.toolkit import OLDEST_CAPABILITY, Nvrtc, chosen_nvrtc
from sdtvm.storage.cache import cached

_INSTALL = 'install sdtvm with its cuda extra: pip install ".[cuda]"'
_SETTLED_ARCH = re.compile(r"sm_[789]\d")  # those before Blackwell, to which CUDA 13 adds no instruction


def compiler() -> Nvrtc:
    """The one in use, loaded. A CompileError says what is missing."""
    if (nvrtc := chosen_nvrtc()) is None:
        raise CompileError(f"a CUDA target needs NVRTC, which is not installed; {_INSTALL}")
    _load(nvrtc)
    return nvrtc


def compile_cubin(source: str, arch: str) -> tuple[bytes, str]:
    """The cubin and the compiler's log, from the disk cache where possible."""
    return _translate(source, arch, "CUBIN")


def compile_ptx(source: str, arch: str) -> bytes:
    """What a later GPU's driver can compile for itself. It ends in a NUL, as the driver expects.

    NVRTC heads it with its own version, and a driver refuses any that is newer than itself, whatever the code
    holds. So where CUDA 13.0's instructions are all there is, the heading says so.
    """
    ptx, _ = _translate(source, arch, "PTX")
    if not _SETTLED_ARCH.fullmatch(arch):
        return ptx
    return re.sub(rb"(?m)^\.version 9\.\d+$", b".version 9.0", ptx, count=1)


def _translate(source: str, arch: str, product: Literal["CUBIN", "PTX"]) -> tuple[bytes, str]:
    nvrtc = compiler()
    _require_arch(nvrtc, arch)
    # No fast math: it would flush denormals and loosen a user's exp or division.
    flags = [
        f"--gpu-architecture={arch.replace('sm', 'compute') if product == 'PTX' else arch}",
        "--std=c++17",
        "--ptxas-options=-v",
        "--disable-warnings",
    ]
    if nvrtc.version >= (12, 9):  # from which on it uses the driver's cache, where a hit loses the log
        flags.append("--no-cache")
    content = cached([source, str(nvrtc), *flags], lambda: _compile(_load(nvrtc), source, flags, product))
    log, _, image = content.partition(b"\0")
    return image, log.decode(errors="replace")


@cache
def _load(nvrtc: Nvrtc) -> ctypes.CDLL:
    try:
        ctypes.CDLL(str(nvrtc.builtins))  # which NVRTC opens by name, and need not look for beside itself
        return ctypes.CDLL(str(nvrtc.library))
    except OSError as error:
        raise CompileError(f"{nvrtc} did not load ({error}); remove it, and {_INSTALL}") from error


def _require_arch(nvrtc: Nvrtc, arch: str) -> None:
    library, count = _load(nvrtc), ctypes.c_int()
    library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    library.nvrtcGetSupportedArchs(known := (ctypes.c_int * count.value)())
    capability = int(arch[3:].rstrip("af"))
    if capability < OLDEST_CAPABILITY:
        raise CompileError(
            f"{arch} is too old: sdtvm needs a GPU of sm_{OLDEST_CAPABILITY} or later; "
            "use a newer card, or build with " + argument("target", "llvm") + " to run on the CPU"
        )
    if capability not in known:
        choices = ", ".join(f"sm_{number}" for number in known if number >= OLDEST_CAPABILITY)
        raise CompileError(f"{nvrtc} cannot compile for {arch}; choose among {choices}, or get a newer NVRTC")


def _compile(library: ctypes.CDLL, source: str, flags: list[str], product: str) -> bytes:
    """The log, a NUL and the product."""
    program, options = ctypes.c_void_p(), (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        has_failed = library.nvrtcCompileProgram(program, len(options), options)
        log = _fetch(library, program, "ProgramLog").replace(b"\0", b"")
        if has_failed:
            raise CompileError(f"NVRTC failed with {flags[0]}: {log.decode(errors='replace').strip()}")
        return log + b"\0" + _fetch(library, program, product)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def _fetch(library: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    library[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    library[f"nvrtcGet{what}"](program, content := ctypes.create_string_buffer(size.value))
    return content.raw
