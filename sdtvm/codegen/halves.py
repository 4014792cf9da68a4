"""Lowering float16 and bfloat16, which kernels only load, convert and store, to 16-bit words.

CUDA's half types would need the toolkit's headers, which NVRTC alone does not have.
"""

from __future__ import annotations

import numpy as np
from tvm import tirx
from tvm.backend.cuda.op import cuda_func_call
from tvm.ir import Call, Expr, PointerType, PrimType, TensorLoad, Var

from sdtvm import ir
from sdtvm.errors import CompileError
from sdtvm.matrix.dtypes import HALF

_CONVERSION = """
#ifdef __CUDA_ARCH__
__forceinline__ __device__ {result} {name}({argument} from) {{
  {result} to;
  asm("{instruction};" : "={to}"(to) : "{source}"(from));
  return to;
}}
#endif
"""
_REGISTERS = {"float32": ("float", "f"), "uint16": ("unsigned short", "h")}
# Written as a shift, the widening of every second bfloat16 takes two instructions.
_WIDENINGS = {"float16": "cvt.f32.f16 %0, %1", "bfloat16": "mov.b32 %0, {0, %1}"}


def lower_halves(func: tirx.PrimFunc, *, on_gpu: bool) -> tirx.PrimFunc:
    """Give every half buffer the dtype uint16, and spell out each conversion."""
    halves = {var for var in ir.find(func, Var) if tirx.is_buffer_var(var) and _is_half(var.dtype)}
    if not halves:
        return func
    words = {old: ir.buffer(old.name, old.shape, "uint16", old.scope()) for old in halves}

    # On the way up the tree, a half is a reinterpreted word, which its consumer unwraps.
    def lower(node: Expr | tirx.Stmt) -> Expr | tirx.Stmt:
        match node:
            case TensorLoad() if node.source in words:
                return tirx.reinterpret(node.source.dtype, words[node.source][tuple(node.indices)])
            case tirx.BufferStore() if node.buffer in words:
                return tirx.BufferStore(words[node.buffer], _word(node.value), node.indices)
            case tirx.AllocBuffer() if node.buffer in words:
                return tirx.AllocBuffer(words[node.buffer], node.annotations)
            case tirx.DeclBuffer() if node.buffer in words:
                return tirx.DeclBuffer(words[node.buffer], data=node.data)
            case tirx.Cast() if _is_half(node.ty.dtype):
                word = _narrow(node.value.astype("float32"), str(node.ty.dtype), on_gpu)
                return tirx.reinterpret(node.ty.dtype, word)
            case tirx.Cast() if _is_half(node.value.ty.dtype):
                return _widen(_word(node.value), str(node.value.ty.dtype), on_gpu).astype(node.ty.dtype)
            case Call() if isinstance(node.ty, PointerType) and _is_half(node.ty.element_type):
                if node.op.name == "tirx.address_of":
                    return tirx.address_of(_word(node.args[0]))
                return tirx.reinterpret(PointerType(PrimType("uint16"), node.ty.storage_scope), node.args[0])
        return node

    kinds = TensorLoad, tirx.BufferStore, tirx.AllocBuffer, tirx.DeclBuffer, tirx.Cast, Call
    parameters = [words.get(parameter, parameter) for parameter in func.params]
    return tirx.PrimFunc(parameters, ir.rewrite(func.body, kinds, lower), attrs=func.attrs)


def _is_half(dtype: object) -> bool:
    return str(getattr(dtype, "dtype", dtype)) in HALF


def _word(half: Expr) -> Expr:
    if isinstance(half, tirx.FloatImm):
        return ir.const(int(np.array(half.value, str(half.ty.dtype)).view(np.uint16)), "uint16")
    if not (isinstance(half, Call) and half.op.name == "tirx.reinterpret"):
        raise CompileError(
            f"a kernel only loads, converts and stores {half.ty.dtype}, so it cannot compute {half}"
        )
    return half.args[0]


def _widen(word: Expr, dtype: str, on_gpu: bool) -> Expr:
    if on_gpu:
        return _convert(f"from_{dtype}", _WIDENINGS[dtype], word, "float32")
    if dtype == "bfloat16":
        return tirx.reinterpret("float32", word.astype("uint32") << 16)
    return tirx.reinterpret("float16", word).astype("float32")


def _narrow(number: Expr, dtype: str, on_gpu: bool) -> Expr:
    """To the nearest, and a tie to the even one."""
    if dtype == "bfloat16":
        named = Var("number", "float32")
        bits = tirx.reinterpret("uint32", named)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # which would turn some NaNs into numbers
        word = tirx.Select(tirx.isnan(named), ir.const(0x7FFF, "uint32"), rounded).astype("uint16")
        return tirx.Let(named, number, word)
    if on_gpu:
        return _convert("to_float16", "cvt.rn.f16.f32 %0, %1", number, "uint16")
    return tirx.reinterpret("uint16", number.astype("float16"))


def _convert(name: str, instruction: str, value: Expr, dtype: str) -> Expr:
    (argument, source), (result, to) = _REGISTERS[str(value.ty.dtype)], _REGISTERS[dtype]
    text = _CONVERSION.format(
        name=name, instruction=instruction, argument=argument, source=source, result=result, to=to
    )
    return cuda_func_call(name, value, source_code=text, return_type=dtype)
