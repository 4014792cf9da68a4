"""What this machine has of all that sdtvm can use, and how to get the rest."""

from __future__ import annotations

import platform
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import metadata

import typer

import sdtvm
from sdtvm.cli.options import JsonOption
from sdtvm.cli.output import aligned, show
from sdtvm.errors import Error
from sdtvm.storage.cache import cache_dir

_PACKAGES = ("apache-tvm", "apache-tvm-ffi", "numpy", "scipy", "cuda-bindings", "torch", "openai")
_EXTRAS = {"cuda-bindings": "cuda", "torch": "torch", "openai": "llm"}


def doctor(as_json: JsonOption = False) -> None:
    """Try the driver, NVRTC and a small kernel, and say what to install. It fails if no kernel runs."""
    probes: dict[str, Callable[[], str]] = {
        "sdtvm": lambda: f"{sdtvm.__version__} on Python {platform.python_version()}",
        **{name: partial(_version, name) for name in _PACKAGES},
        "GPU": _gpu,
        "NVRTC": _nvrtc,
        "linker": _linker,
        "cache": _cache,
        "kernel": _kernel,
    }
    findings = {name: _finding(probe) for name, probe in probes.items()}
    rows = {name: f"{'ok    ' if own['ok'] else 'not ok'}  {own['detail']}" for name, own in findings.items()}
    show(as_json, findings, aligned(rows))
    if not findings["kernel"]["ok"]:
        raise typer.Exit(1)


def _finding(probe: Callable[[], str]) -> dict[str, bool | str]:
    try:
        return {"ok": True, "detail": probe()}
    except Exception as error:  # a broken installation raises anything, and this is the place to say so
        return {"ok": False, "detail": (str(error) or type(error).__name__).partition("\n")[0]}


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        extra = f"[{_EXTRAS[package]}]" if package in _EXTRAS else ""
        raise Error(f'in a clone, run pip install ".{extra}"') from None


def _gpu() -> str:
    from sdtvm.machine.toolkit import why_too_old
    from sdtvm.runtime.gpu import open_gpu

    gpu = open_gpu(0)
    if cause := why_too_old(gpu):
        raise Error(cause)
    major, minor = gpu.cuda_version
    return f"{gpu.model} ({gpu.arch}), with a driver for CUDA {major}.{minor}"


def _nvrtc() -> str:
    from sdtvm.codegen.nvrtc import compiler

    nvrtc = compiler()
    return f"{nvrtc} in {nvrtc.folder}"


def _linker() -> str:
    if not (path := shutil.which("cc")):
        raise Error("to export CPU kernels, install a C compiler as `cc`")
    return path


def _cache() -> str:
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_dir()):
            return str(cache_dir())
    except OSError as error:
        raise Error(f"cannot write to {cache_dir()} ({error.strerror}); set SDTVM_CACHE_DIR") from error


def _kernel() -> str:
    import numpy as np
    from scipy.sparse import csr_array

    from sdtvm.machine.target import as_target

    A, x, target = csr_array(np.array([[1.0, 2.0], [0.0, 3.0]])), np.array([4.0, 5.0]), as_target(None)
    if not np.array_equal(y := sdtvm.build("spmv", A, target=target)(x), A @ x):
        raise Error(f"a small product on {target} gave {y}, not {A @ x}")
    return f"a small product on {target} is right"
