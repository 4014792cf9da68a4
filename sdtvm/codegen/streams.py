"""Lowering the accesses to marked arrays to CUDA's streaming loads and stores. See `mark_streams`."""

from __future__ import annotations

from tvm import tirx
from tvm.backend.cuda.op import cuda_func_call
from tvm.ir import Call, Expr, TensorLoad, Var

from sdtvm import ir
from sdtvm.passes.mark_streams import STREAMS
from sdtvm.plan import LOAD_BYTES

_LOAD_ONCE = """
template <typename T> __forceinline__ __device__ T load_once(const void* from, T /* names the type */) {
  return __ldcs((const T*)from);
}
"""

_STORE_ONCE = """
template <typename T> __forceinline__ __device__ void store_once(void* to, T value) { __stcs((T*)to, value); }
"""


def lower_streams(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """`func` must be vectorised and flat. An array is left alone if an intrinsic takes its address."""
    calls = (call for call in ir.find(func.body, Call) if call.op.name == "tirx.address_of")
    names = set(map(str, func.attrs.get(STREAMS, ()))) - {call.args[0].source.name for call in calls}

    def lower(access: ir.Access) -> Expr | tirx.Stmt:
        array, (index,) = ir.accessed(access), access.indices
        if array.name not in names or (first := _first_of_one_load(array, index)) is None:
            return access
        address = tirx.address_of(array[first])
        if isinstance(access, tirx.BufferStore):
            return tirx.Evaluate(cuda_func_call("store_once", address, access.value, source_code=_STORE_ONCE))
        example = ir.const(0, array.dtype)
        if isinstance(index, tirx.Ramp):
            example = tirx.Broadcast(example, index.lanes)
        return cuda_func_call(
            "load_once", address, example, source_code=_LOAD_ONCE, return_type=access.ty.dtype
        )

    return func.with_body(ir.rewrite(func.body, (TensorLoad, tirx.BufferStore), lower))


def _first_of_one_load(array: Var, index: Expr) -> Expr | None:
    """The access's first element, if a single instruction makes the whole access."""
    if str(index.ty.dtype) in ("int32", "int64"):
        return index
    is_adjacent = isinstance(index, tirx.Ramp) and ir.constant_of(index.stride) == 1
    return index.base if is_adjacent and int(index.lanes) * ir.itemsize(array) <= LOAD_BYTES else None
