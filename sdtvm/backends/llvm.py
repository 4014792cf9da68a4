"""The CPU back end, through TVM's LLVM code generator."""

from __future__ import annotations

import errno
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, IRModule, Var
from tvm.tirx.build import codegen_build

from sdtvm import ir
from sdtvm.backends.flatten import flatten, parameters_of, pointer_to
from sdtvm.cache import cached
from sdtvm.errors import CompileError, InputError
from sdtvm.runtime.binary import Binary
from sdtvm.target import Target
from sdtvm.temporary import REMEDY, folder_for_code

# LLVM's features also hold tuning hints, which any processor may ignore.
_INSTRUCTION_SETS = re.compile(r"avx[\w.]*|s?sse\d[\w.]*|fma4?|bmi2?|f16c|xop|gfni|sve2?")
_X86_64, _NOT_X86_64 = {"64bit", "64bit-mode", "sse2"}, {"16bit-mode", "32bit-mode", "soft-float"}
# TVM lacks some of these, and builds others from formulas that lose all digits near 0.
_LIBM_FUNCTIONS = {"sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"}
# The code imports one function from TVM. The linker sends its calls here, so that the C API needs no TVM.
_RAISE = "TVMFFIErrorSetRaisedFromCStrParts"
_WRAPPER = f"""
typedef void sdtvm_raise(const char* kind, const char** parts, int count);
sdtvm_raise __attribute__((weak)) __real_{_RAISE};
sdtvm_raise* __sdtvm_on_error = __real_{_RAISE};
void __wrap_{_RAISE}(const char* kind, const char** parts, int count) {{
  __sdtvm_on_error(kind, parts, count);
}}
"""


def tvm_target(target: Target) -> tvm.target.Target:
    """TVM's form of a CPU target. With no processor named, it is this one."""
    options = {"kind": "llvm", **dict(target.options)}
    if "mcpu" not in options:
        options["mcpu"] = str(tvm_ffi.get_global_func("target.llvm_get_system_cpu")())
    elif options["mcpu"] not in tvm_ffi.get_global_func("target.llvm_get_cpu_archlist")(
        tvm.target.Target("llvm")
    ):
        raise InputError(f'LLVM knows no processor {options["mcpu"]!r}; pass target="llvm" for this one')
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


def compile_llvm(func: tirx.PrimFunc, symbol: str, target: Target) -> Binary:
    """Compile to a shared library, or, on a machine with no linker, to LLVM IR for TVM's JIT."""
    machine, linker = tvm_target(target), shutil.which("cc")
    addresses = {param: Var(param.name, "int64") for param in func.params if tirx.is_buffer_var(param)}
    func = func.with_body(ir.rewrite(func.body, Call, _from_libm))
    body = flatten(func, lambda array: tirx.reinterpret(pointer_to(array).ty, addresses[array])).body
    body, c_source = _take_intrinsics(body)
    if c_source and linker is None:
        raise CompileError("an intrinsic for the CPU needs a C compiler; install one as `cc`")
    lowered = tirx.PrimFunc([addresses.get(param, param) for param in func.params], body)
    source = lowered.script() + c_source
    lowered = lowered.with_attr({"global_symbol": symbol, "target": machine})
    key = [source, symbol, str(machine), f"tvm {tvm.__version__}", _WRAPPER if linker else "jit"]
    processor = dict(target.options).get("mcpu", "native")
    image = cached(key, lambda: _emit(_generate(lowered, symbol, machine), linker, c_source, processor))
    return Binary("so" if linker else "ll", image, symbol, parameters_of(func), source)


def _from_libm(call: Call) -> Expr:
    name, dtype = call.op.name.removeprefix("tirx."), str(getattr(call.ty, "dtype", ""))
    if name not in _LIBM_FUNCTIONS:
        return call
    return tirx.call_pure_extern(dtype, name + "f" * (dtype == "float32"), *call.args)


def _take_intrinsics(body: tirx.Stmt) -> tuple[tirx.Stmt, str]:
    """The body, with a plain call for each Intrinsic, and the C source of them all."""
    sources: dict[str, None] = {}

    def call_by_name(call: Call) -> Expr:
        if call.op.name != "tirx.cuda.func_call":
            return call
        name, *arguments, source = call.args
        sources[source.value] = None
        return tirx.call_extern(call.ty, name.value, *arguments)

    return ir.rewrite(body, Call, call_by_name), "".join(sources)


def _generate(func: tirx.PrimFunc, symbol: str, machine: tvm.target.Target) -> tvm_ffi.Module:
    lowering = tvm.transform.Sequential(
        [
            tirx.transform.UnrollLoop(),
            tirx.transform.ConvertSSA(),
            tirx.transform.MakePackedAPI(),
            tirx.transform.LowerTVMBuiltin(),
            tirx.transform.LowerIntrin(),
        ]
    )
    return codegen_build(lowering(IRModule({symbol: func})), machine)


def _emit(module: tvm_ffi.Module, linker: str | None, c_source: str, processor: str) -> bytes:
    if linker is None:
        return module.inspect_source("ll").encode()
    with folder_for_code() as folder:
        code, library = folder / "kernel.o", folder / "kernel.so"
        code.write_bytes(_object_code(module))
        from_c = [*(["-O3", f"-march={processor}"] if c_source else []), "-fPIC", "-xc", "-"]
        command: list[str | Path] = [
            linker,
            "-shared",
            f"-Wl,--wrap={_RAISE}",
            "-o",
            library,
            code,
            *from_c,
            "-lm",
        ]
        link = subprocess.run(command, input=c_source + _WRAPPER, capture_output=True, text=True)
        if link.returncode:
            remedy = f"; {REMEDY}" if os.strerror(errno.ENOSPC) in link.stderr else ""
            raise CompileError(
                f"{linker} could not build the kernel in {folder}: {link.stderr.strip()}{remedy}"
            )
        return library.read_bytes()


def _object_code(module: tvm_ffi.Module) -> bytes:
    """By a file in memory: LLVM ends the whole process if a disk is full."""
    with open(os.memfd_create("kernel.o"), "rb") as file:
        module.write_to_file(f"/proc/self/fd/{file.fileno()}", "o")
        return file.read()
