"""Which of the installed CUDA compilers to use, and whether a GPU is too old for its code.

A process may well hold two: the `cuda` extra brings NVRTC 13, and a torch built for CUDA 12 brings NVRTC 12.
Machine code runs on any driver of its compiler's major version, or of a later one.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from glob import glob
from pathlib import Path

from sdtvm.runtime.gpu import Gpu

OLDEST_CAPABILITY = 75
"""Turing, the oldest that CUDA 13 compiles for."""

_OLDEST_NVRTC = (12, 6)  # the oldest that a torch from 2.8 on brings
_FIRST_DRIVERS = {12: 525, 13: 580}
_BUILTINS = re.compile(r"libnvrtc-builtins\.so\.(\d+)\.(\d+)")


@dataclass(frozen=True)
class Nvrtc:
    """An installed copy. Its file names tell its version, so only the chosen one is ever loaded."""

    version: tuple[int, int]
    folder: Path

    @property
    def library(self) -> Path:
        return self.folder / f"libnvrtc.so.{self.version[0]}"

    @property
    def builtins(self) -> Path:
        return self.folder / "libnvrtc-builtins.so.{}.{}".format(*self.version)

    def __str__(self) -> str:
        return "NVRTC {}.{}".format(*self.version)


def chosen_nvrtc() -> Nvrtc | None:
    """The newest whose code this machine's driver runs, or else the newest, which still serves exports.

    The newest, because those from 12.8 to 13.2 can miscompile nested divergent branches.
    """
    copies = installed_nvrtcs()
    runnable = [copy for copy in copies if copy.version[0] <= driver_major()]
    return max(runnable or copies, key=lambda copy: copy.version, default=None)


def why_too_old(gpu: Gpu) -> str | None:
    """The cause and its remedy, if this GPU cannot run what is compiled here."""
    if gpu.capability < divmod(OLDEST_CAPABILITY, 10):
        return (
            f"{gpu.name} ({gpu.model}) is too old: it is {gpu.arch}, "
            f"and sdtvm needs sm_{OLDEST_CAPABILITY} or later; use a newer card"
        )
    nvrtc = chosen_nvrtc()
    if nvrtc is None or nvrtc.version[0] <= gpu.cuda_version[0]:
        return None
    major, minor = gpu.cuda_version
    remedy = f"install driver {_FIRST_DRIVERS[nvrtc.version[0]]} or later"
    if major == 12:
        remedy += ", or the compiler for this one: pip install --upgrade nvidia-cuda-nvrtc-cu12"
    return (
        f"the NVIDIA driver is too old: it is for CUDA {major}.{minor}, "
        f"and code from {nvrtc} needs CUDA {nvrtc.version[0]}; {remedy}"
    )


@cache
def installed_nvrtcs() -> tuple[Nvrtc, ...]:
    """Those of wheels, then of conda, of a toolkit and of the library path."""
    wheels = [Path(entry, name) for entry in sys.path for name in glob("nvidia/*/lib", root_dir=entry)]
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    searched = filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    folders = [*wheels, Path(sys.prefix, "lib"), Path(toolkit, "lib64"), *map(Path, searched)]
    copies = (
        Nvrtc((int(match[1]), int(match[2])), folder.absolute())
        for folder in folders
        for name in glob("libnvrtc-builtins.so.*", root_dir=folder)
        if (match := _BUILTINS.fullmatch(name))
    )
    return tuple(
        copy
        for copy in copies
        if copy.version >= _OLDEST_NVRTC and copy.version[0] in _FIRST_DRIVERS and copy.library.exists()
    )


@cache
def driver_major() -> int:
    """0 without a driver. Asking does not start CUDA, so a process that only compiles may still fork."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000
