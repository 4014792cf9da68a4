"""CUDA's votes, shuffles and atomics, by name, and a strategy's own functions in CUDA or C.

All 32 threads of a warp must reach a vote or a shuffle.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, do, let
from sdtvm.plan import WARP

if TYPE_CHECKING:
    from tvm.ir import Expr, TensorLoad


@dataclass(frozen=True)
class Intrinsic:
    """A small function that TensorIR cannot say. `source` defines `name`, and may define helpers.

    For a GPU it is CUDA with inline PTX and no headers, as `__forceinline__ __device__ float name(...)`.
    For a CPU it is C, which may include <immintrin.h>. There it must not be static, and is never inlined.
    """

    name: str
    source: str

    def __call__(self, dtype: str, *arguments: Expr | Array | int) -> Expr:
        """A call that returns `dtype`, or "void". An Array is passed as a pointer, and an int as an int32.

        `tirx.address_of(buffer[index])` gives any other pointer.
        """
        from tvm.backend.cuda.op import cuda_func_call

        passed = (tirx.address_of(a[0]) if isinstance(a, Array) else ir.as_expr(a) for a in arguments)
        return cuda_func_call(self.name, *passed, source_code=f"\n{self.source}\n", return_type=dtype)


# CUDA has these only for unsigned long long.
_WIDE_ATOMICS = {
    operation: Intrinsic(
        f"wide{operation}",
        f"template <class... Values> __forceinline__ __device__ long wide{operation}("
        f"long* at, Values... values) {{\n"
        f"  return atomic{operation}((unsigned long long*)at, (unsigned long long)values...);\n}}",
    )
    for operation in ("Add", "Or", "Max", "CAS")
}


def barrier() -> tirx.Stmt:
    """Wait for all threads of the block."""
    return tirx.Evaluate(tirx.op.tvm_storage_sync("shared"))


def sync_block() -> None:
    do(barrier())


def sync_warp() -> None:
    do(tirx.call_extern("int32", "__syncwarp"))


def _whole_warp() -> Expr:
    return ir.const(0xFFFFFFFF, "uint32")


def ballot(condition: Expr) -> Expr:
    """A bit for each thread of the warp in which the condition holds."""
    return let("ballot", tirx.call_extern("uint32", "__ballot_sync", _whole_warp(), ir.as_expr(condition)))


def any_in_warp(condition: Expr) -> Expr:
    return let("any", tirx.call_extern("bool", "__any_sync", _whole_warp(), condition))


def any_in_block(condition: Expr) -> Expr:
    """Also a barrier."""
    return let("any", tirx.call_extern("bool", "__syncthreads_or", condition))


def from_lane(value: Expr, lane: Int, width: Int = WARP) -> Expr:
    """The value held by this lane of the thread's own run of `width` threads."""
    return let("taken", tirx.call_extern(value.ty.dtype, "__shfl_sync", _whole_warp(), value, lane, width))


def from_below(value: Expr, distance: Int) -> Expr:
    """The value held by the thread `distance` before this one in the warp, if there is one."""
    return let("below", tirx.call_extern(value.ty.dtype, "__shfl_up_sync", _whole_warp(), value, distance))


def atomic(operation: str, element: TensorLoad, *operands: Int) -> Expr:
    """Apply "Add", "Or", "Max" or "CAS" to the element, and return what it held before."""
    if element.ty.dtype == "int64":
        return let("held", _WIDE_ATOMICS[operation]("int64", tirx.address_of(element), *operands))
    call = tirx.call_extern(element.ty.dtype, f"atomic{operation}", tirx.address_of(element), *operands)
    return let("held", call)
