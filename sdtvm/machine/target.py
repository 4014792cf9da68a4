"""Targets: the kind of machine that a kernel is compiled for."""

from __future__ import annotations

import platform
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sdtvm.errors import DeviceError, InputError, InputTypeError
from sdtvm.errors.remedies import message_of
from sdtvm.machine.toolkit import why_too_old
from sdtvm.runtime.gpu import Gpu, open_gpu
from sdtvm.runtime.limits import capability_of

DEFAULT_ARCH = "sm_90"
"""What "cuda" means on a machine with no GPU."""

_FORMS = 'pass "llvm", "cuda" or "cuda -arch=sm_90"'
_NAME = "[a-zA-Z0-9][a-zA-Z0-9_.-]{0,63}"  # of a processor, or of one of its features
_OPTIONS = {"cuda": ("arch",), "llvm": ("mcpu", "mattr")}
# What TVM adds to its own targets. None of it changes the code that sdtvm generates.
_IGNORED = {"tag", "keys", "mtriple", "host", "model", "num-cores", "thread_warp_size", "registers_per_block"}
_IGNORED |= {"max_num_threads", "max_threads_per_block", "max_shared_memory_per_block", "l2_cache_size_bytes"}
FIRST_FP8_ARCH = 89
"""From which on a GPU has instructions that convert FP8."""


@dataclass(frozen=True)
class Target:
    kind: Literal["cuda", "llvm"]
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def is_gpu(self) -> bool:
        return self.kind == "cuda"

    @property
    def arch(self) -> str:
        """Of a GPU only. A task's `limits.arch` names a CPU's too."""
        return str(dict(self.options)["arch"])

    @property
    def capability(self) -> int:
        return capability_of(self.arch)

    def __str__(self) -> str:
        shown = (
            (name, ",".join(value) if isinstance(value, tuple) else value) for name, value in self.options
        )
        return " ".join([self.kind, *(f"-{name}={value}" for name, value in shown)])


def as_target(target: object, device: int = 0) -> Target:
    """Read a string, a dict or a TVM Target. None means the GPU `device` if it is usable, else this CPU."""
    if isinstance(target, Target):
        return target
    if target is None:
        return _default_target(device)

    options = _fields(target)
    kind = options.pop("kind", None)
    if not isinstance(kind, str) or kind not in _OPTIONS:
        raise InputError(f"unknown target {kind!r}; {_FORMS}")
    triple = str(options.get("mtriple", platform.machine()))
    if triple.partition("-")[0].replace("arm64", "aarch64") != platform.machine().replace("arm64", "aarch64"):
        raise InputError(
            f"sdtvm compiles for this kind of processor only, not for {triple}; leave mtriple out"
        )
    options = {name: value for name, value in options.items() if name not in _IGNORED}
    for name in options:
        if name not in _OPTIONS[kind] and not name.startswith("feature."):
            raise InputError(
                f"the {kind} target has no option {name!r}; it takes {', '.join(_OPTIONS[kind])}"
            )
    if kind == "cuda":
        arch = options.get("arch") or (gpu.arch if (gpu := _installed_gpu(device)) else DEFAULT_ARCH)
        if not re.fullmatch(r"sm_[1-9][0-9]{1,2}[af]?", str(arch)):
            raise InputError(f"unknown CUDA architecture {arch!r}; name it as in -arch=sm_90")
        return Target("cuda", (("arch", str(arch)),))
    if features := options.pop("mattr", None):
        is_list = isinstance(features, Iterable) and not isinstance(features, str)
        options["mattr"] = tuple(map(str, features) if is_list else str(features).split(","))
        if not all(re.fullmatch(f"[+-]{_NAME}", feature) for feature in options["mattr"]):
            raise InputError(f"cannot read mattr={features!r}; list features as in -mattr=+avx2,+fma")
    if not (isinstance(processor := options.get("mcpu", "native"), str) and re.fullmatch(_NAME, processor)):
        raise InputError(f"cannot read mcpu={processor!r}; name a processor, as in -mcpu=haswell")
    if options.get("mcpu") == "native":
        del options["mcpu"]
    return Target("llvm", tuple((name, options[name]) for name in _OPTIONS[kind] if name in options))


def _fields(target: object) -> dict[str, Any]:
    if isinstance(target, str):
        kind, *words = target.split() or [""]
        fields = {"kind": kind}
        for word in words:
            option = re.fullmatch(r"--?([\w-]+)=(\S+)", word)
            if option is None or option[1] in fields:
                raise InputError(f"cannot read {word!r} in the target {target!r}; {_FORMS}")
            fields[option[1]] = option[2]
        return fields
    if type(target).__module__.startswith("tvm.target") and hasattr(target, "export"):
        target = target.export()
    if not isinstance(target, Mapping):
        raise InputTypeError(
            f"a target is a string, a dict or a TVM Target, not {type(target).__name__}; {_FORMS}"
        )
    return {str(name): value for name, value in target.items()}


def _default_target(device: int) -> Target:
    if (gpu := _installed_gpu(device)) is None:
        return Target("llvm")
    if cause := why_too_old(gpu):
        warnings.warn(f"not using the GPU: {cause}", stacklevel=2)
        return Target("llvm")
    return Target("cuda", (("arch", gpu.arch),))


def _installed_gpu(device: int) -> Gpu | None:
    try:
        return open_gpu(device)
    except DeviceError as error:
        if isinstance(error.__cause__, ImportError | RuntimeError):  # with a driver, one expects the GPU
            warnings.warn("not using the GPU: " + message_of(error), stacklevel=2)
        return None
