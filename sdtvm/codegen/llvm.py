"""The CPU back end, through TVM's LLVM code generator."""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
from pathlib import Path

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Call, Expr, IRModule, Var
from tvm.tirx.build import codegen_build

from sdtvm import ir
from sdtvm.codegen.flatten import flatten, parameters_of, pointer_to
from sdtvm.errors import CompileError
from sdtvm.machine.processor import host_identity, tvm_target
from sdtvm.machine.target import Target
from sdtvm.runtime.binary import Binary
from sdtvm.storage.cache import cached
from sdtvm.storage.temporary import REMEDY, folder_for_code

_OWN_TEXT = Path(__file__).read_text()
"""What is done to a source here decides its binary too."""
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


def compile_llvm(func: tirx.PrimFunc, symbol: str, target: Target) -> Binary:
    """Compile to a shared library, or, on a machine with no linker, to LLVM IR for TVM's JIT."""
    machine, linker = tvm_target(target), shutil.which("cc")
    addresses = {param: Var(param.name, "int64") for param in func.params if tirx.is_buffer_var(param)}
    func = func.with_body(ir.rewrite(ir.rewrite(func.body, Call, _from_libm), tirx.Mul, _wrapping))
    body = flatten(func, lambda array: tirx.reinterpret(pointer_to(array).ty, addresses[array])).body
    body, c_source = _take_intrinsics(body)
    if c_source and linker is None:
        raise CompileError("an intrinsic for the CPU needs a C compiler; install one as `cc`")
    lowered = tirx.PrimFunc([addresses.get(param, param) for param in func.params], body)
    source = lowered.script() + c_source
    lowered = lowered.with_attr({"global_symbol": symbol, "target": machine})
    processor = dict(target.options).get("mcpu", "native")
    key = [source, symbol, str(machine), f"tvm {tvm.__version__}", _OWN_TEXT, "so" if linker else "jit"]
    key += [str(host_identity())] if c_source and processor == "native" else []
    image = cached(key, lambda: _emit(_generate(lowered, symbol, machine), linker, c_source, processor))
    return Binary("so" if linker else "ll", image, symbol, parameters_of(func), source)


def _from_libm(call: Call) -> Expr:
    name, dtype = call.op.name.removeprefix("tirx."), str(getattr(call.ty, "dtype", ""))
    if name not in _LIBM_FUNCTIONS:
        return call
    return tirx.call_pure_extern(dtype, name + "f" * (dtype == "float32"), *call.args)


def _wrapping(product: tirx.Mul) -> Expr:
    """TVM promises LLVM that not even an unsigned product wraps round, and LLVM then deletes a hash.

    So it is put together from products of 32 bits by 32, which do not.
    """
    dtype = str(product.ty.dtype)
    if dtype == "uint32":
        return (product.a.astype("uint64") * product.b.astype("uint64")).astype(dtype)
    if dtype != "uint64":
        return product
    a, b, low, half = Var("a", dtype), Var("b", dtype), ir.const(0xFFFFFFFF, dtype), ir.const(32, dtype)
    of_lows = (a & low) * (b & low)
    high = (of_lows >> half) + ((a >> half) * (b & low) & low) + ((a & low) * (b >> half) & low)
    return tirx.Let(a, product.a, tirx.Let(b, product.b, (high & low) << half | of_lows & low))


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
    func = func.with_body(ir.rewrite(func.body, tirx.For, _with_opaque_bounds))
    return codegen_build(lowering(IRModule({symbol: func})), machine)


def _with_opaque_bounds(loop: tirx.For) -> tirx.Stmt:
    """TVM simplifies `min + extent` by putting each variable's definition in its place.

    A load in that would be made again, and give what has been stored since. LLVM removes the detour.
    """
    if loop.kind != tirx.ForKind.SERIAL or ir.constant_of(loop.min) == 0:
        return loop
    bounds = ir.buffer("bounds", (2,), loop.extent.ty.dtype, "local")
    return ir.seq(
        tirx.AllocBuffer(bounds, {"disable_lower_builtin": ir.const(1)}),
        tirx.BufferStore(bounds, loop.min, [0]),
        tirx.BufferStore(bounds, loop.extent, [1]),
        tirx.For(
            loop.loop_var, bounds[0], bounds[1], loop.kind, loop.body, None, loop.annotations, loop.step
        ),
    )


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
