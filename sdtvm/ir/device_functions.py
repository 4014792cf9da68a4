"""The CUDA functions that only sdtvm's own passes and kernels call. `intrinsics` has the published ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.intrinsics import Intrinsic
from sdtvm.plan import WARP

if TYPE_CHECKING:
    from tvm.ir import Expr, TensorLoad

_LAST_TO_ARRIVE = Intrinsic(
    "last_to_arrive",
    """__forceinline__ __device__ bool last_to_arrive(int* arrivals, int expected) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    unsigned before;
#ifdef __CUDA_ARCH__
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before) : "l"(arrivals), "r"(expected - 1) : "memory");
#else
    before = atomicInc((unsigned*)arrivals, expected - 1);
#endif
    last = before == expected - 1;
  }
  return __syncthreads_or(last);
}""",
)

_AWAIT_EARLIER_KERNELS = Intrinsic(
    "await_earlier_kernels",
    """__forceinline__ __device__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}""",
)

_RELEASE_NEXT_KERNEL = Intrinsic(
    "release_next_kernel",
    """__forceinline__ __device__ void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}""",
)

_PIN = Intrinsic(
    "pin",
    """__forceinline__ __device__ void* pin(void* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}""",
)

_PIN_SHARED = Intrinsic(
    "pin_shared",
    """__forceinline__ __device__ void* pin_shared(void* pointer) {
#ifdef __CUDA_ARCH__
  unsigned address = __cvta_generic_to_shared(pointer);
  pointer = __cvta_shared_to_generic(__shfl_sync(0xffffffff, address, threadIdx.x));
#endif
  return pointer;
}""",
)


def await_earlier_kernels() -> tirx.Stmt:
    """Wait until earlier kernels have ended and their writes are visible."""
    return tirx.Evaluate(_AWAIT_EARLIER_KERNELS("void"))


def release_next_kernel() -> tirx.Stmt:
    """Once every block has got here, the next kernel may start, if it waits for this one by itself."""
    return tirx.Evaluate(_RELEASE_NEXT_KERNEL("void"))


def pin(element: TensorLoad) -> Expr:
    """The address of an element of global memory, which the compiler must keep and cannot derive again."""
    address = tirx.address_of(element)
    return tirx.reinterpret(address.ty, _PIN("handle", address))


def pin_shared(element: TensorLoad) -> Expr:
    """The address of an element of shared memory, kept in a register.

    Left alone, ptxas derives it again at every use, in four instructions. It cannot see through a shuffle.
    The whole warp must get here, and the element may differ only by threadIdx.x.
    """
    return _PIN_SHARED("handle", tirx.address_of(element))


def shuffle_xor(value: Expr, distance: int) -> Expr:
    """The value held by the thread of this warp whose number differs by the bit `distance`."""
    return tirx.op.tvm_warp_shuffle_xor(ir.const(0xFFFFFFFF, "uint32"), value, distance, WARP, WARP)


def last_to_arrive(arrivals: TensorLoad, expected: Expr) -> Expr:
    """True throughout the last of `expected` blocks to get here, which then sees what they all wrote.

    The counter `arrivals` must start at 0, and is back at 0 for the next launch.
    """
    return _LAST_TO_ARRIVE("bool", tirx.address_of(arrivals), expected)
