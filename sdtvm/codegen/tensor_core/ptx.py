"""The PTX instructions of the tensor-core kernels, by name. They need sm_80 or later.

An operand is given as its first element: a fragment's registers follow it in a local array.
All 32 threads of a warp must reach `load_transposed` and the two products together.
"""

from __future__ import annotations

from tvm import tirx
from tvm.backend.cuda.op import cuda_func_call
from tvm.ir import Expr, TensorLoad

from sdtvm import ir
from sdtvm.ir.emit import do
from sdtvm.matrix.dtypes import FP8

LEAST_ASYNC_BYTES = 4
TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32", FP8: "f16"}
"""What an instruction multiplies. FP8 is widened, since Hopper's products in it keep too few bits."""

_COPY_ASYNC = """void {name}(void* to, const void* from, bool is_real) {{
  asm volatile("{{ .reg .pred ignore; setp.eq.u32 ignore, %2, 0; "
               "cp.async.{cache}.shared.global [%0], [%1], {size}, ignore; }}"
               :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"((unsigned)is_real) : "memory");
}}"""

_COPY = """void {name}(void* to, const void* from, bool is_real) {{
  *({word}*)to = is_real ? *(const {word}*)from : 0;
}}"""

_LOAD_EIGHT = """void {name}(unsigned* d, const void* from, int count) {{
  d[0] = d[1] = 0;
  if (count > 0)
    asm volatile("ld.global.L1::no_allocate.v2.u32 {{%0, %1}}, [%2];" : "=r"(d[0]), "=r"(d[1]) : "l"(from));
}}"""

_LOAD_BYTES = """void {name}(unsigned* d, const void* from, int count) {{
  d[0] = d[1] = 0;
  for (int i = 0; i < 8; ++i)
    if (i < count) d[i / 4] |= unsigned(((const volatile uchar*)from)[i]) << i % 4 * 8;
}}"""

_COMMIT_COPIES = """void {name}() {{ asm volatile("cp.async.commit_group;" ::: "memory"); }}"""

_AWAIT_COPIES = """void {name}() {{ asm volatile("cp.async.wait_group {pending};" ::: "memory"); }}"""

_OPAQUE = """void* {name}(void* shared) {{
  unsigned address = __cvta_generic_to_shared(shared);
  asm("" : "+r"(address));
  return __cvta_shared_to_generic(address);
}}"""

_LOAD_TRANSPOSED = """void {name}(unsigned* d, const void* row) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x{count}.trans.shared.b16 {names}, [%{count}];"
               : {operands} : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");
}}"""

_TRANSPOSE_BYTES = """unsigned {name}(unsigned word) {{ return __byte_perm(word, 0, 0x3120); }}"""

_WIDEN_FP8 = """unsigned {name}(unsigned word) {{
  asm("{{ .reg .b16 low, high; mov.b32 {{low, high}}, %0; cvt.rn.f16x2.e4m3x2 %0, {half}; }}" : "+r"(word));
  return word;
}}"""

# They differ only in ties. Ties to even is one machine instruction, and ties away from zero three.
_ROUND_TO_TF32 = """unsigned {name}(unsigned bits) {{
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}}"""

_MMA = """void {name}(float* d, const unsigned* a, const unsigned* b) {{
  asm volatile("mma.sync.aligned.m16n8k{depth}.row.col.f32.{type}.{type}.f32 "
               "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}}"""

_SPARSE_MMA = """void {name}(float* d, const unsigned* a, const unsigned* b, unsigned metadata) {{
  asm volatile("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.{type}.{type}.f32 "
               "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9, %10, %11}}, {{%0, %1, %2, %3}}, %12, 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]),
                 "r"(metadata));
}}"""


def copy(to: TensorLoad, source: TensorLoad, size: int, is_real: Expr | bool) -> None:
    """Start to copy `size` bytes to shared memory. Unless `is_real`, it reads nothing and writes zeros.

    Both addresses must be multiples of `size`. 16 bytes pass L1 by, and 1 or 2 are copied at once.
    """
    arguments = *map(tirx.address_of, (to, source)), ir.as_expr(is_real)
    if size < LEAST_ASYNC_BYTES:
        do(call(f"copy_{size}", _COPY, *arguments, word="ushort" if size == 2 else "uchar"))
    else:
        cache = "ca" if size < 16 else "cg"
        do(call(f"copy_async_{cache}_{size}", _COPY_ASYNC, *arguments, cache=cache, size=size))


def load_eight(words: TensorLoad, source: TensorLoad, count: Expr, is_aligned: bool) -> None:
    """Load 8 bytes to two words, with zeros from byte `count` on. If `is_aligned`, that is none or all."""
    name, text = ("load_eight", _LOAD_EIGHT) if is_aligned else ("load_bytes", _LOAD_BYTES)
    do(call(name, text, *map(tirx.address_of, (words, source)), count))


def commit_copies() -> None:
    """Make a group of the copies that the thread has started since the last one. It may be empty."""
    do(call("commit_copies", _COMMIT_COPIES))


def await_copies(pending: int) -> None:
    """Wait for all the thread's groups but the newest `pending`. Other threads' data needs a barrier too."""
    do(call(f"await_copies_{pending}", _AWAIT_COPIES, pending=pending))


def opaque(shared: TensorLoad) -> Expr:
    """The address of an element of shared memory, which the compiler cannot take apart.

    Otherwise it adds each later offset to the index, and scales the sum again.
    """
    return call("opaque", _OPAQUE, tirx.address_of(shared), returns="handle")


def load_transposed(fragment: TensorLoad, row: TensorLoad, count: int = 4) -> None:
    """Load two or four 8x8 matrices of 16-bit elements. Lane `8 * m + r` names row r of matrix m.

    Register m of lane `4 * g + t` gets column g of that matrix, from rows `2 * t` and `2 * t + 1`.
    """
    arguments, fields = map(tirx.address_of, (fragment, row)), registers("=r", count)
    do(call(f"load_transposed_{count}", _LOAD_TRANSPOSED, *arguments, count=count, **fields))


def transpose_bytes(word: Expr) -> Expr:
    """Of the 2x2 matrix that its four bytes form."""
    return call("transpose_bytes", _TRANSPOSE_BYTES, word, returns="uint32")


def widen_fp8(word: Expr) -> list[Expr]:
    """Four numbers in FP8, as two words of two in float16, which holds them exactly. It needs sm_89."""
    return [call(f"widen_{half}", _WIDEN_FP8, word, returns="uint32", half=half) for half in ("low", "high")]


def round_to_tf32(bits: Expr) -> Expr:
    """The nearest TF32 to the float32 with these bits. The product itself would cut the low bits off."""
    return call("round_to_tf32", _ROUND_TO_TF32, bits, returns="uint32")


def mma(dtype: str, totals: TensorLoad, a: TensorLoad, b: TensorLoad) -> None:
    """totals (16x8) += a (16x16) @ b (16x8). For float32, which is taken as TF32, a is 16x8 and b 8x8."""
    kind, depth = TYPES[dtype], 8 if dtype == "float32" else 16
    do(call(f"mma_{kind}", _MMA, *map(tirx.address_of, (totals, a, b)), type=kind, depth=depth))


def sparse_mma(dtype: str, totals: TensorLoad, a: TensorLoad, b: TensorLoad, metadata: Expr) -> None:
    """totals (16x8) += a (16x32, two in each four) @ b (32x8). Lanes `4 * g` and `4 * g + 1` say which."""
    kind = TYPES[dtype]
    do(call(f"sparse_mma_{kind}", _SPARSE_MMA, *map(tirx.address_of, (totals, a, b)), metadata, type=kind))


def registers(constraint: str, count: int) -> dict[str, str]:
    """The `names` and `operands` of an instruction's first registers, which lie in its array `d`."""
    return {
        "names": "{" + ", ".join(f"%{place}" for place in range(count)) + "}",
        "operands": ", ".join(f'"{constraint}"(d[{place}])' for place in range(count)),
    }


def call(name: str, text: str, *arguments: Expr, returns: str = "void", **fields: object) -> Expr:
    """Only NVIDIA's compiler sees the definition, so that the tests' emulator can give its own."""
    source = (
        f"\n#ifdef __CUDA_ARCH__\n__forceinline__ __device__ {text.format(name=name, **fields)}\n#endif\n"
    )
    return cuda_func_call(name, *arguments, source_code=source, return_type=returns)
