"""What LLVM knows of a target's processor. Asking it takes TVM's compiler, so the answers are cached."""

from __future__ import annotations

import json
import platform
import re
from functools import cache
from typing import Any, NamedTuple

from sdtvm.errors import InputError
from sdtvm.errors.remedies import argument
from sdtvm.imports.lazy_tvm import tvm, tvm_ffi
from sdtvm.machine.target import Target
from sdtvm.runtime.cpu import cpu_info
from sdtvm.storage.cache import Folder
from sdtvm.storage.derived import derived

# LLVM's features also hold tuning hints, which any processor may ignore.
_INSTRUCTION_SETS = re.compile(r"avx[\w.]*|s?sse\d[\w.]*|fma4?|bmi2?|f16c|xop|gfni|sve2?")
_X86_64, _NOT_X86_64 = {"64bit", "64bit-mode", "sse2"}, {"16bit-mode", "32bit-mode", "soft-float"}
# The fields of /proc/cpuinfo, on x86 and on Arm, from which LLVM names a processor.
_IDENTIFYING = re.compile(r"vendor_id|cpu family|model|stepping|flags|Features|CPU \w+")


class _Processor(NamedTuple):
    name: str
    features: list[str]


def processor_name(target: Target) -> str:
    """As in -mcpu. With no processor named, it is this one."""
    return _processor(target).name


def tvm_target(target: Target) -> tvm.target.Target:
    """TVM's form of a CPU target."""
    options = {"kind": "llvm", **dict(target.options), "mcpu": processor_name(target)}
    return tvm.target.Target(options, host=options)


def vector_bytes(target: Target) -> int:
    """The width of the processor's vector registers."""
    features = _processor(target).features
    return 64 if "avx512f" in features else 32 if "avx" in features else 16


def has_fast_gathers(target: Target) -> bool:
    """Whether its gather instruction beats single loads, as from Intel's Sapphire Rapids and Alder Lake on.

    LLVM says so of their forerunners too, but the microcode against Downfall has slowed those.
    """
    return {"avx2", "fast-gather", "avxvnni"} <= set(_processor(target).features)


def instruction_sets(target: Target) -> list[str]:
    """The vector instructions that the target's code may use."""
    return list(filter(_INSTRUCTION_SETS.fullmatch, _processor(target).features))


def missing_features(target: Target) -> list[str]:
    """Those of its instruction sets that this processor lacks."""
    if not target.options:
        return []
    return [name for name in instruction_sets(target) if name not in _processor(Target("llvm")).features]


@cache
def host_identity() -> str | None:
    """Equal on machines with the same kind of processor, which may share a cache. None if it is unknown."""
    return ", ".join(value for name, value in cpu_info().items() if _IDENTIFYING.fullmatch(name)) or None


@cache
def _processor(target: Target) -> _Processor:
    key = ["processor", str(target), host_identity()]
    content = derived(key, lambda: json.dumps(_ask_llvm(target)).encode(), Folder.KEYED)
    return _Processor(*json.loads(content))


def _ask_llvm(target: Target) -> _Processor:
    options = {"kind": "llvm", **dict(target.options)}
    if "mcpu" not in options:
        options["mcpu"] = str(_llvm("get_system_cpu"))
    elif options["mcpu"] not in _llvm("get_cpu_archlist", tvm.target.Target("llvm")):
        remedy = "pass " + argument("target", "llvm") + " for this one"
        raise InputError(f"LLVM knows no processor {options['mcpu']!r}; " + remedy)
    if target.options:
        _require_usable(target, options)
    return _Processor(options["mcpu"], sorted(_features(options)))


def _require_usable(target: Target, options: dict[str, Any]) -> None:
    """LLVM would ignore a misspelt feature, and end the whole process over one that it cannot do without."""
    named = [feature[1:] for feature in options.get("mattr", ())]
    known = _features(options | {"mattr": [f"+{name}" for name in named]})
    if unknown := [name for name in named if name not in known]:
        raise InputError(f"LLVM knows no feature {unknown[0]!r} of this kind of processor; correct mattr")
    features = _features(options)
    if platform.machine() == "x86_64" and (_X86_64 - features or _NOT_X86_64 & features):
        raise InputError(f'{target} is no 64-bit processor with SSE2; the plainest is "llvm -mcpu=x86-64"')


def _features(options: dict[str, Any]) -> set[str]:
    return set(map(str, _llvm("get_cpu_features", tvm.target.Target(options))))


def _llvm(function: str, *arguments: object) -> Any:
    return tvm_ffi.get_global_func(f"target.llvm_{function}")(*arguments)
