"""CUDA source to machine code, by NVRTC. It needs neither a toolkit nor a GPU."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

from sdtvm.cache import cached
from sdtvm.errors import CompileError


@cache
def _library() -> tuple[Any, str]:
    """NVRTC's bindings and its version."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise CompileError(
            f"a CUDA target needs NVRTC, which did not load ({error}); "
            'install sdtvm with its cuda extra: pip install ".[cuda]"'
        ) from error
    return nvrtc, f"nvrtc {major}.{minor}"


def version() -> str:
    """A CompileError says what is missing."""
    return _library()[1]


def compile_cubin(source: str, arch: str) -> tuple[bytes, str]:
    """The cubin and the compiler's log, from the disk cache where possible."""
    return _translate(source, arch, "CUBIN")


def compile_ptx(source: str, arch: str) -> bytes:
    """What a later GPU's driver can compile for itself. It ends in a NUL, as the driver expects."""
    return _translate(source, arch, "PTX")[0]


def _translate(source: str, arch: str, product: Literal["CUBIN", "PTX"]) -> tuple[bytes, str]:
    # No fast math: it would flush denormals and loosen a user's exp or division.
    # No cache of the driver's: a hit there loses the log.
    flags = [
        f"--gpu-architecture={arch.replace('sm', 'compute') if product == 'PTX' else arch}",
        "--std=c++17",
        "--ptxas-options=-v",
        "--no-cache",
        "--disable-warnings",
    ]
    nvrtc, version = _library()
    supported = [f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1]]
    if arch.rstrip("af") not in supported:
        raise CompileError(f"{version} cannot compile for {arch}; choose among {', '.join(supported)}")
    content = cached([source, version, *flags], lambda: _compile(nvrtc, source, flags, product))
    log, _, image = content.partition(b"\0")
    return image, log.decode(errors="replace")


def _compile(nvrtc: Any, source: str, flags: list[str], product: str) -> bytes:
    """The log, a NUL and the product."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _fetch(nvrtc, program, "ProgramLog").replace(b"\0", b"")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"NVRTC failed with {flags[0]}: {log.decode(errors='replace').strip()}")
        return log + b"\0" + _fetch(nvrtc, program, product)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(nvrtc: Any, program: Any, what: str) -> bytes:
    content = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{what}")(program, content)
    return bytes(content)
