"""The PTX instructions of the warpgroup kernel, by name. They need sm_90a.

A warpgroup is 4 warps, from a multiple of 4 on. All its threads must reach those about products together.
A barrier is 8 bytes of shared memory. Its phase ends when the expected arrivals are in, and the next begins.
"""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr, TensorLoad

from sdtvm.codegen.tensor_core.ptx import TYPES, call, registers
from sdtvm.ir.emit import Array, do

_SHARED_ADDRESS = """unsigned {name}(const void* shared) {{ return __cvta_generic_to_shared(shared); }}"""

_INIT_BARRIER = """void {name}(void* barrier, int arrivals) {{
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"((unsigned)__cvta_generic_to_shared(barrier)), "r"(arrivals) : "memory");
}}"""

_ARRIVE = """void {name}(void* barrier) {{
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :: "r"((unsigned)__cvta_generic_to_shared(barrier)) : "memory");
}}"""

_ARRIVE_AFTER_COPIES = """void {name}(void* barrier) {{
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
               :: "r"((unsigned)__cvta_generic_to_shared(barrier)) : "memory");
}}"""

_COPY_BULK = """void {name}(void* to, const void* from, int size, void* barrier) {{
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2; "
               "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"(size),
                  "r"((unsigned)__cvta_generic_to_shared(barrier)) : "memory");
}}"""

_AWAIT_PHASE = """void {name}(void* barrier, int parity) {{
  unsigned ended;
  do asm volatile("{{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2; "
                  "selp.u32 %0, 1, 0, ended; }}"
                  : "=r"(ended) : "r"((unsigned)__cvta_generic_to_shared(barrier)), "r"(parity) : "memory");
  while (!ended);
}}"""

_PLAIN = """void {name}() {{ asm volatile("{instruction};" ::: "memory"); }}"""

_HOLD = """void {name}(float* total) {{ asm volatile("" : "+f"(*total) :: "memory"); }}"""

# After the descriptors: add to the totals, negate neither operand, and transpose only the second.
_START_PRODUCT = """void {name}(float* d, uint64_t a, uint64_t x) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{type}.{type} "
               "{names}, {inputs}, 1, 1, 1, 0, 1;"
               : {operands}
               : "l"(a), "l"(x) : "memory");
}}"""

# After the metadata: take it from the first two lanes of each four, add, negate neither, and transpose X.
_START_SPARSE = """void {name}(float* d, const unsigned* a, uint64_t x, unsigned metadata) {{
  asm volatile("wgmma.mma_async.sp.sync.aligned.m64n{width}k32.f32.{type}.{type} "
               "{names}, {inputs}, 0, 1, 1, 1, 1;"
               : {operands}
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(x), "r"(metadata) : "memory");
}}"""


def shared_address(element: TensorLoad) -> Expr:
    """In bytes, as the hardware counts them."""
    return call("shared_address", _SHARED_ADDRESS, tirx.address_of(element), returns="uint32")


def init_barrier(barrier: TensorLoad, arrivals: int) -> None:
    """Begin phase 0. Other threads may use the barrier after the block has synchronised."""
    do(call("init_barrier", _INIT_BARRIER, tirx.address_of(barrier), tirx.IntImm("int32", arrivals)))


def arrive(barrier: TensorLoad) -> None:
    """Whoever awaits this phase then sees the thread's earlier writes."""
    do(call("arrive", _ARRIVE, tirx.address_of(barrier)))


def arrive_after_copies(barrier: TensorLoad) -> None:
    """Arrive once the thread's asynchronous copies so far have landed. The thread goes on at once."""
    do(call("arrive_after_copies", _ARRIVE_AFTER_COPIES, tirx.address_of(barrier)))


def copy_bulk(to: TensorLoad, source: TensorLoad, size: int, barrier: TensorLoad) -> None:
    """Have the copy engine move `size` bytes to shared memory, and then arrive. All are multiples of 16."""
    ends = map(tirx.address_of, (to, source))
    do(call("copy_bulk", _COPY_BULK, *ends, tirx.IntImm("int32", size), tirx.address_of(barrier)))


def await_phase(barrier: TensorLoad, parity: Expr) -> None:
    """Wait while the barrier is in a phase of this parity. So on a new barrier, 1 passes at once."""
    do(call("await_phase", _AWAIT_PHASE, tirx.address_of(barrier), parity))


def fence_shared() -> None:
    """Let later products see what the thread sees of shared memory. They read it by another path."""
    do(call("fence_shared", _PLAIN, instruction="fence.proxy.async.shared::cta"))


def fence_totals() -> None:
    """Let later products see what the thread has written to their totals."""
    do(call("fence_totals", _PLAIN, instruction="wgmma.fence.sync.aligned"))


def start_product(dtype: str, width: int, totals: TensorLoad, a: Expr, x: Expr) -> None:
    """Start totals (64 x width) += a (64x16) @ x (16 x width), given descriptors of the two, both row-major.

    Each warp holds 16 rows. Totals and operands must be left alone until the product has been awaited.
    """
    _start("start_product", _START_PRODUCT, "%{}, %{}", dtype, width, tirx.address_of(totals), a, x)


def start_sparse_product(
    dtype: str, width: int, totals: TensorLoad, a: TensorLoad, x: Expr, metadata: Expr
) -> None:
    """The same for a 2:4 `a` of 64x32. Each warp holds 16 rows of it in registers, as for `sparse_mma`."""
    arguments = *map(tirx.address_of, (totals, a)), x, metadata
    _start("start_sparse", _START_SPARSE, "{{%{}, %{}, %{}, %{}}}, %{}, %{}", dtype, width, *arguments)


def _start(name: str, text: str, inputs: str, dtype: str, width: int, *arguments: Expr) -> None:
    """The `inputs` are numbered after the totals."""
    kind, count = TYPES[dtype], width // 2
    fields = registers("+f", count) | {"inputs": inputs.format(*range(count, 2 * count))}
    do(call(f"{name}_{kind}_{width}", text, *arguments, type=kind, width=width, **fields))


def commit_products() -> None:
    """Make a group of the products started since the last one."""
    do(call("commit_products", _PLAIN, instruction="wgmma.commit_group.sync.aligned"))


def await_products(pending: int) -> None:
    """Wait for all the warp's groups but the newest `pending`."""
    do(call(f"await_products_{pending}", _PLAIN, instruction=f"wgmma.wait_group.sync.aligned {pending}"))


def hold(totals: Array, count: int) -> None:
    """Keep the compiler from moving a use of the totals across this point. It makes no instruction."""
    for place in range(count):
        do(call("hold", _HOLD, tirx.address_of(totals[place])))
