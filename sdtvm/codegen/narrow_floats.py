"""Lowering float16, bfloat16 and FP8, which kernels only load, convert and store, to unsigned words.

Before:
    Y[i] = float16(total + float32(X[j]))

After, where X and Y are arrays of uint16:
    Y[i] = to_float16(total + from_float16(X[j]))

CUDA's types for them would need the toolkit's headers, which NVRTC alone does not have.
"""

from __future__ import annotations

import numpy as np
from tvm import tirx
from tvm.backend.cuda.op import cuda_func_call
from tvm.ir import Call, Expr, PointerType, PrimType, TensorLoad, Var

from sdtvm import ir
from sdtvm.errors import CompileError
from sdtvm.machine.target import FIRST_FP8_ARCH, Target
from sdtvm.matrix.dtypes import FP8, NARROW, numpy_dtype

_CONVERSION = """
#ifdef __CUDA_ARCH__
__forceinline__ __device__ {result} {name}({argument} from) {{
  {result} to;
  asm("{instruction};" : "={to}"(to) : "{source}"(from));
  return to;
}}
#endif
"""
_TWO_BYTES = """
__forceinline__ __device__ ushort two_bytes(const void* first) { return *(const ushort*)first; }
"""
_REGISTERS = {"float32": ("float", "f"), "uint16": ("unsigned short", "h"), "uint32": ("unsigned", "r")}
# Written as a shift, the widening of every second bfloat16 takes two instructions.
_WIDENINGS = {"float16": "cvt.f32.f16 %0, %1", "bfloat16": "mov.b32 %0, {0, %1}"}

# FP8 is a sign, 4 bits of exponent with a bias of 7, and 3 of mantissa. Only all ones are NaN.
_FP8_NAN, _FP8_FIRST_NORMAL, _FP8_DENORMAL_STEP = 0x7F, 8, 2.0**-9
_DROPPED_BITS, _REBIAS = 20, 127 - 7 << 23  # against float32


def lower_narrow_floats(func: tirx.PrimFunc, target: Target) -> tirx.PrimFunc:
    """Give each of their buffers an unsigned dtype, and spell out each conversion."""
    narrow = {var for var in ir.find(func, Var) if tirx.is_buffer_var(var) and _is_narrow(var.dtype)}
    if not narrow:
        return func
    words = {old: ir.buffer(old.name, old.shape, _word_type(old.dtype), old.scope()) for old in narrow}

    # On the way up the tree, a narrow float is a reinterpreted word, which its consumer unwraps.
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
            case tirx.Cast() if _is_narrow(node.ty.dtype):
                word = _narrow(node.value.astype("float32"), str(node.ty.dtype), target)
                return tirx.reinterpret(node.ty.dtype, word)
            case tirx.Cast() if _is_narrow(node.value.ty.dtype):
                return _widen(_word(node.value), str(node.value.ty.dtype), target).astype(node.ty.dtype)
            case Call() if isinstance(node.ty, PointerType) and _is_narrow(node.ty.element_type):
                if node.op.name == "tirx.address_of":
                    return tirx.address_of(_word(node.args[0]))
                word_type = PrimType(_word_type(node.ty.element_type))
                return tirx.reinterpret(PointerType(word_type, node.ty.storage_scope), node.args[0])
        return node

    kinds = TensorLoad, tirx.BufferStore, tirx.AllocBuffer, tirx.DeclBuffer, tirx.Cast, Call
    parameters = [words.get(parameter, parameter) for parameter in func.params]
    return tirx.PrimFunc(parameters, ir.rewrite(func.body, kinds, lower), attrs=func.attrs)


def _is_narrow(dtype: object) -> bool:
    return str(getattr(dtype, "dtype", dtype)) in NARROW


def _word_type(dtype: object) -> str:
    return "uint8" if str(getattr(dtype, "dtype", dtype)) == FP8 else "uint16"


def _word(number: Expr) -> Expr:
    if isinstance(number, tirx.FloatImm):
        stored, word_type = np.array(number.value, numpy_dtype(str(number.ty.dtype))), _word_type(number.ty)
        return ir.const(int(stored.view(word_type)), word_type)
    if not (isinstance(number, Call) and number.op.name == "tirx.reinterpret"):
        raise CompileError(
            f"a kernel only loads, converts and stores {number.ty.dtype}, so it cannot compute {number}"
        )
    return number.args[0]


def _widen(word: Expr, dtype: str, target: Target) -> Expr:
    if dtype == FP8:
        has_instruction = target.is_gpu and target.capability >= FIRST_FP8_ARCH
        return _widen(_fp8_to_float16(word), "float16", target) if has_instruction else _widen_fp8(word)
    if target.is_gpu:
        return _convert(f"from_{dtype}", _WIDENINGS[dtype], word, "float32")
    if dtype == "bfloat16":
        return tirx.reinterpret("float32", word.astype("uint32") << 16)
    return tirx.reinterpret("float16", word).astype("float32")


def _narrow(number: Expr, dtype: str, target: Target) -> Expr:
    """To the nearest, and a tie to the even one."""
    if dtype == FP8:
        return _narrow_to_fp8(number)
    if dtype == "bfloat16":
        named = Var("number", "float32")
        bits = tirx.reinterpret("uint32", named)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16  # which would turn some NaNs into numbers
        word = tirx.Select(tirx.isnan(named), ir.const(0x7FFF, "uint32"), rounded).astype("uint16")
        return tirx.Let(named, number, word)
    if target.is_gpu:
        return _convert("to_float16", "cvt.rn.f16.f32 %0, %1", number, "uint16")
    return tirx.reinterpret("uint16", number.astype("float16"))


def _fp8_to_float16(word: Expr) -> Expr:
    """The instruction takes two. So an element of a vector in registers shares it with its neighbour."""
    pair, shift = word.astype("uint16"), ir.const(0)
    if isinstance(word, TensorLoad) and word.source.scope() == "local" and len(word.indices) > 1:
        (*outer, place), vector = word.indices, int(word.source.shape[-1])
        if vector % 2 == 0:
            even, shift = tirx.address_of(word.source[(*outer, place & -2)]), (place & 1) * 16
            pair = cuda_func_call("two_bytes", even, source_code=_TWO_BYTES, return_type="uint16")
    halves = _convert("from_fp8_pair", "cvt.rn.f16x2.e4m3x2 %0, %1", pair, "uint32")
    return (halves >> shift.astype("uint32")).astype("uint16")


def _widen_fp8(word: Expr) -> Expr:
    """Without float32's denormals, which are slow on a CPU."""
    bits = word.astype("int32")
    size = bits & _FP8_NAN
    normal = tirx.Select(tirx.EQ(size, ir.const(_FP8_NAN)), 0x7FC00000, (size << _DROPPED_BITS) + _REBIAS)
    denormal = tirx.reinterpret("int32", size.astype("float32") * _FP8_DENORMAL_STEP)
    unsigned = tirx.Select(size < _FP8_FIRST_NORMAL, denormal, normal).astype("uint32")
    return tirx.reinterpret("float32", unsigned | word.astype("uint32") >> 7 << 31)


def _narrow_to_fp8(number: Expr) -> Expr:
    """What is too large becomes NaN, as in ml_dtypes. The GPU's instruction would hide it as 448."""
    bits = Var("bits", "int32")
    size = tirx.min(bits & 0x7FFFFFFF, _REBIAS + (_FP8_NAN << _DROPPED_BITS))
    below_half, is_odd = (1 << _DROPPED_BITS - 1) - 1, (size >> _DROPPED_BITS) & 1
    normal = (size - _REBIAS + below_half + is_odd) >> _DROPPED_BITS
    # The last bit of this sum is worth one step, so the addition does the rounding.
    denormal = tirx.reinterpret("int32", tirx.reinterpret("float32", size) + _FP8_DENORMAL_STEP * 2**23) & 15
    word = tirx.Select(normal < _FP8_FIRST_NORMAL, denormal, normal) | (bits >> 24) & 0x80
    return tirx.Let(bits, tirx.reinterpret("int32", number), word.astype("uint8"))


def _convert(name: str, instruction: str, value: Expr, dtype: str) -> Expr:
    (argument, source), (result, to) = _REGISTERS[str(value.ty.dtype)], _REGISTERS[dtype]
    text = _CONVERSION.format(
        name=name, instruction=instruction, argument=argument, source=source, result=result, to=to
    )
    return cuda_func_call(name, value, source_code=text, return_type=dtype)
