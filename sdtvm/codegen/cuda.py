"""The CUDA back end: TVM writes the source, and NVRTC compiles it."""

from __future__ import annotations

import math
import re
import struct
import threading

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import CallingConv, Expr, IRModule, Range

from sdtvm import ir
from sdtvm.codegen import nvrtc
from sdtvm.codegen.flatten import flatten, parameters_of, pointer_to
from sdtvm.codegen.streams import lower_streams
from sdtvm.machine.target import Target
from sdtvm.passes.await_operands import WAITS
from sdtvm.runtime.binary import MAILBOXES, Binary

# TVM's preamble includes libcu++, which takes nine tenths of a compile and is needed only for these.
_PREAMBLE = re.compile(r"\A\s*#ifdef __CUDACC_RTC__.*?#define ushort unsigned short\n#endif\n", re.DOTALL)
_DEFINITIONS = """\
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef long int64_t;
typedef unsigned long uint64_t;
#define CUDART_INF_F __int_as_float(0x7f800000)
#define CUDART_NAN_F __int_as_float(0x7fffffff)
#define CUDART_INF ((double)CUDART_INF_F)
#define CUDART_NAN ((double)CUDART_NAN_F)
"""
_DEPENDENT_LAUNCH = 90  # the first compute capability that has it
_COMPILE_HOOK = "tvm_callback_cuda_compile"
_hook_lock = threading.Lock()


def compile_cuda(
    func: tirx.PrimFunc, symbol: str, target: Target, max_registers: int | None = None
) -> Binary:
    """Compile a function whose outer loops are bound to the axes of a grid."""
    extents = {ir.axis_of(loop): loop.extent for loop in ir.find(func.body, tirx.For)}
    block = int(extents["threadIdx.x"]), int(extents.get("threadIdx.y", 1))
    source = _PREAMBLE.sub(_DEFINITIONS, _generate(_device_function(func, symbol, target)), count=1)
    if max_registers is not None:  # ptxas ignores its register cap in a kernel with launch bounds
        source = re.sub(r"__launch_bounds__\([^)]*\)", f"__maxnreg__({max_registers})", source)
    image, log = nvrtc.compile_cubin(source, target.arch)
    starts_early = WAITS in func.attrs and target.capability >= _DEPENDENT_LAUNCH
    shared_bytes = _dynamic_shared_bytes(func)
    return Binary("cubin", image, symbol, parameters_of(func), source, block, log, shared_bytes, starts_early)


def _dynamic_shared_bytes(func: tirx.PrimFunc) -> int:
    arrays = (allocation.buffer for allocation in ir.find(func.body, tirx.AllocBuffer))
    return sum(
        math.prod(map(int, array.shape)) * ir.itemsize(array)
        for array in arrays
        if array.scope() == "shared.dyn"
    )


def _device_function(func: tirx.PrimFunc, symbol: str, target: Target) -> tirx.PrimFunc:
    """The kernel alone: sdtvm launches it through the driver, so it needs no host code."""
    pointers = {param: pointer_to(param) for param in func.params if tirx.is_buffer_var(param)}

    def launch_thread(loop: tirx.For) -> tirx.Stmt:
        axis = ir.axis_of(loop)
        if axis is None:
            return loop
        thread = tirx.IterVar(Range(0, loop.extent), loop.loop_var, tirx.IterVar.ThreadIndex, axis)
        return tirx.AttrStmt(thread, "thread_extent", loop.extent, loop.body)

    body = ir.rewrite(lower_streams(flatten(func, pointers.__getitem__)).body, tirx.For, launch_thread)
    attrs = {
        "global_symbol": symbol,
        "calling_conv": CallingConv.DEVICE_KERNEL_LAUNCH.value,
        "target": tvm.target.Target({"kind": "cuda", "arch": target.arch}),
        # Or loads would take the read-only path, and cross the wait.
        "tirx.noalias": WAITS not in func.attrs and all(param.name != MAILBOXES for param in func.params),
    }
    return tirx.PrimFunc([pointers.get(param, param) for param in func.params], body).with_attr(attrs)


def _keep_digits(number: tirx.FloatImm) -> Expr:
    """TVM prints a float64 with 15 decimals, which makes 1e-20 zero. Such a number goes by its bits."""
    value = number.value
    if number.ty.dtype != "float64" or not math.isfinite(value) or float(f"{value:.15f}") == value:
        return number
    (bits,) = struct.unpack("q", struct.pack("d", value))
    return tirx.call_pure_extern("float64", "__longlong_as_double", ir.const(bits, "int64"))


def _generate(func: tirx.PrimFunc) -> str:
    """The CUDA source. Where there is a driver, TVM goes on to compile it; a stand-in hook stops that."""
    symbol = str(func.attrs["global_symbol"])
    func = tirx.transform.LowerIntrin()(IRModule({symbol: func}))[symbol]
    mod = IRModule({symbol: func.with_body(ir.rewrite(func.body, tirx.FloatImm, _keep_digits))})
    sources: list[str] = []

    def intercept(source: str, *_: object) -> None:
        sources.append(str(source))
        raise InterruptedError

    with _hook_lock:
        original = tvm_ffi.get_global_func(_COMPILE_HOOK)
        tvm_ffi.register_global_func(_COMPILE_HOOK, intercept, override=True)
        try:
            return str(
                tvm_ffi.get_global_func("target.build.cuda")(mod, func.attrs["target"]).inspect_source("cuda")
            )
        except Exception:
            if not sources:
                raise
            return sources[0]
        finally:
            tvm_ffi.register_global_func(_COMPILE_HOOK, original, override=True)
