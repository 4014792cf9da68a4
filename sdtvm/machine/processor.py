"""What LLVM knows of a target's processor."""

from __future__ import annotations

import platform
import re
from typing import Any

import tvm
import tvm_ffi

from sdtvm.errors import InputError
from sdtvm.errors.remedies import argument
from sdtvm.machine.target import Target

# LLVM's features also hold tuning hints, which any processor may ignore.
_INSTRUCTION_SETS = re.compile(r"avx[\w.]*|s?sse\d[\w.]*|fma4?|bmi2?|f16c|xop|gfni|sve2?")
_X86_64, _NOT_X86_64 = {"64bit", "64bit-mode", "sse2"}, {"16bit-mode", "32bit-mode", "soft-float"}


def tvm_target(target: Target) -> tvm.target.Target:
    """TVM's form of a CPU target. With no processor named, it is this one."""
    options = {"kind": "llvm", **dict(target.options)}
    if "mcpu" not in options:
        options["mcpu"] = str(tvm_ffi.get_global_func("target.llvm_get_system_cpu")())
    elif options["mcpu"] not in tvm_ffi.get_global_func("target.llvm_get_cpu_archlist")(
        tvm.target.Target("llvm")
    ):
        raise InputError(
            f"LLVM knows no processor {options['mcpu']!r}; pass "
            + argument("target", "llvm")
            + " for this one"
        )
    if target.options:
        _require_usable(target, options)
    return tvm.target.Target(options, host=options)


def _require_usable(target: Target, options: dict[str, Any]) -> None:
    """LLVM would ignore a misspelt feature, and end the whole process over one that it cannot do without."""
    named = [feature[1:] for feature in options.get("mattr", ())]
    known = _features(tvm.target.Target(options | {"mattr": [f"+{name}" for name in named]}))
    if unknown := [name for name in named if name not in known]:
        raise InputError(f"LLVM knows no feature {unknown[0]!r} of this kind of processor; correct mattr")
    features = _features(tvm.target.Target(options))
    if platform.machine() == "x86_64" and (_X86_64 - features or _NOT_X86_64 & features):
        raise InputError(f'{target} is no 64-bit processor with SSE2; the plainest is "llvm -mcpu=x86-64"')


def _features(machine: tvm.target.Target) -> set[str]:
    return set(map(str, tvm_ffi.get_global_func("target.llvm_get_cpu_features")(machine)))


def vector_bytes(target: Target) -> int:
    """The width of the processor's vector registers."""
    has_feature, machine = tvm_ffi.get_global_func("target.llvm_cpu_has_feature"), tvm_target(target)
    return 64 if has_feature("avx512f", machine) else 32 if has_feature("avx", machine) else 16


def instruction_sets(target: Target) -> list[str]:
    """The vector instructions that the target's code may use."""
    return sorted(filter(_INSTRUCTION_SETS.fullmatch, _features(tvm_target(target))))


def missing_features(target: Target) -> list[str]:
    """Those of its instruction sets that this processor lacks."""
    if not target.options:
        return []
    has_feature = tvm_ffi.get_global_func("target.llvm_cpu_has_feature")
    here = tvm_target(Target("llvm"))
    return [feature for feature in instruction_sets(target) if not has_feature(feature, here)]
