"""The few GPU operations that plain TensorIR cannot say."""

from __future__ import annotations

from tvm import tirx
from tvm.backend.cuda.op import cuda_func_call
from tvm.ir import Expr, TensorLoad

from sdtvm import ir
from sdtvm.ir.intrinsics import barrier as barrier
from sdtvm.plan import WARP

_LAST_TO_ARRIVE = """
__forceinline__ __device__ bool last_to_arrive(int* arrivals, int expected) {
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
}
"""

_AWAIT_EARLIER_KERNELS = """
__forceinline__ __device__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
"""

_RELEASE_NEXT_KERNEL = """
__forceinline__ __device__ void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
"""

_PIN = """
__forceinline__ __device__ void* pin(void* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}
"""

_PIN_SHARED = """
__forceinline__ __device__ void* pin_shared(void* pointer) {
#ifdef __CUDA_ARCH__
  unsigned address = __cvta_generic_to_shared(pointer);
  pointer = __cvta_shared_to_generic(__shfl_sync(0xffffffff, address, threadIdx.x));
#endif
  return pointer;
}
"""


def await_earlier_kernels() -> tirx.Stmt:
    """Wait until earlier kernels have ended and their writes are visible."""
    return tirx.Evaluate(cuda_func_call("await_earlier_kernels", source_code=_AWAIT_EARLIER_KERNELS))


def release_next_kernel() -> tirx.Stmt:
    """Once every block has got here, the next kernel may start, if it waits for this one by itself."""
    return tirx.Evaluate(cuda_func_call("release_next_kernel", source_code=_RELEASE_NEXT_KERNEL))


def pin(element: TensorLoad) -> Expr:
    """The address of an element of global memory, which the compiler must keep and cannot derive again."""
    address = tirx.address_of(element)
    return tirx.reinterpret(
        address.ty, cuda_func_call("pin", address, source_code=_PIN, return_type="handle")
    )


def pin_shared(element: TensorLoad) -> Expr:
    """The address of an element of shared memory, kept in a register.

    Left alone, ptxas derives it again at every use, in four instructions. It cannot see through a shuffle.
    The whole warp must get here, and the element may differ only by threadIdx.x.
    """
    address = tirx.address_of(element)
    return cuda_func_call("pin_shared", address, source_code=_PIN_SHARED, return_type="handle")


def shuffle_xor(value: Expr, distance: int) -> Expr:
    """The value held by the thread of this warp whose number differs by the bit `distance`."""
    return tirx.op.tvm_warp_shuffle_xor(ir.const(0xFFFFFFFF, "uint32"), value, distance, WARP, WARP)


def last_to_arrive(arrivals: TensorLoad, expected: Expr) -> Expr:
    """True throughout the last of `expected` blocks to get here, which then sees what they all wrote.

    The counter `arrivals` must start at 0, and is back at 0 for the next launch.
    """
    counter = tirx.address_of(arrivals)
    return cuda_func_call(
        "last_to_arrive", counter, expected, source_code=_LAST_TO_ARRIVE, return_type="bool"
    )
