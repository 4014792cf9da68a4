"""How a fused kernel's blocks run and meet. Each owns consecutive rows, and those elements of every vector.

On a CPU each phase is a parallel loop over the blocks. On a GPU all blocks are resident for the whole launch.
Either way, sums are added in an order that depends only on the number of blocks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from sdtvm import ir
from sdtvm.fusion.workspace import CONTROL, END_ROW, FIRST_ROW, MAILBOX_WORDS, ROUND, Workspace
from sdtvm.imports.lazy_tvm import tirx, tvm
from sdtvm.ir import intrinsics
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, do, kept, let, loop, nested, on_grid, when
from sdtvm.ir.intrinsics import Intrinsic
from sdtvm.plan import WARP

if TYPE_CHECKING:
    from tvm.ir import Expr

WARPS = 32
"""Of a GPU's block, which has its multiprocessor to itself. Fewer meet sooner, but gather more slowly."""
THREADS = WARPS * WARP

_ROUNDS = 1 << 30  # after which their numbers start again

# Only 8 bytes are sure to arrive together, so each half of a number travels with its round.
_post = Intrinsic(
    "post",
    """#ifdef __CUDA_ARCH__
__forceinline__ __device__ void post(double* mailbox, double number, int round) {
  long tag = long(round) << 32, a = tag | unsigned(__double2loint(number));
  long b = tag | unsigned(__double2hiint(number));
  asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" :: "l"(mailbox), "l"(a), "l"(b) : "memory");
}
#endif""",
)
_peek = Intrinsic(
    "peek",
    """#ifdef __CUDA_ARCH__
__forceinline__ __device__ double peek(double* mailbox, int round, int* is_late) {
  long a, b;
  asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];" : "=l"(a), "=l"(b) : "l"(mailbox) : "memory");
  *is_late |= (int(a >> 32) ^ round) | (int(b >> 32) ^ round);
  return __hiloint2double(b, a);
}
#endif""",
)
_release, _acquire = (
    Intrinsic(
        f"{side}_memory",
        f"""__forceinline__ __device__ void {side}_memory() {{
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.{side}.gpu;" ::: "memory");
#elif defined __CUDA_ARCH__
  __threadfence();
#endif
}}""",
    )
    for side in ("release", "acquire")
)


class Monoid(NamedTuple):
    """How one real word of a reduction is found."""

    combine: Callable[[Expr, Expr], Expr]
    identity: Expr


class Blocks(ABC):
    most: int
    """Blocks in a launch."""
    unrolling: int
    """The elements that a thread loads before it waits for any."""
    index_dtype = "int32"
    thread: Int = 0
    threads = lanes = 1

    def __init__(
        self, count: Expr, layout: Workspace, mailboxes: Array, control: Array, words: Array
    ) -> None:
        self.count, self._layout, self._mailboxes = count, layout, mailboxes
        self.control, self.words = control, words

    def control_of(self, block: Int) -> Array:
        """Where its rows are found."""
        return self.control.from_(block * len(CONTROL))

    def rows(self, block: Int) -> tuple[Expr, Expr]:
        return let("first", self.control_of(block)[FIRST_ROW]), let("end", self.control_of(block)[END_ROW])

    def _mailbox(self, round_: Int, number: int, block: Int) -> Array:
        place = ((round_ & 1) * self._layout.mailboxes + number) * self.count + block
        return self._mailboxes.from_(place * MAILBOX_WORDS)

    @abstractmethod
    def launch(self, is_resumed: Expr) -> AbstractContextManager[Expr | bool]:
        """Around the whole. It gives whether this is the one thread that reports to the host."""

    @abstractmethod
    def scalar_part(self, monoids: Sequence[Monoid], gathers: bool) -> AbstractContextManager[list[Expr]]:
        """Around the writes to `words`, once all blocks have ended the last phase. It gives their totals.

        If the phase `gathers`, it sees what other blocks have stored.
        """

    @abstractmethod
    def each(self) -> AbstractContextManager[Expr]:
        """Around a block's work. It gives the block's number."""

    @abstractmethod
    def post(self, block: Expr, monoids: Sequence[Monoid], values: Sequence[Expr], is_gathered: Expr) -> None:
        """End a block's work, with each thread's values. The next phase's `gathers` must be `is_gathered`."""

    def sync(self) -> None:  # noqa: B027 (a CPU's block is one thread)
        """Among a block's threads."""


class CpuBlocks(Blocks):
    most, unrolling = 240, 4  # most numbers of threads divide the first
    index_dtype = "int64"  # or LLVM cannot tell that elements are adjacent

    def launch(self, is_resumed: Expr) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def scalar_part(self, monoids: Sequence[Monoid], gathers: bool) -> AbstractContextManager[list[Expr]]:
        totals = [Variable("total", own.identity) for own in monoids]
        for block in loop("block", 0, self.count):
            for number, (total, own) in enumerate(zip(totals, monoids, strict=True)):
                total.value = own.combine(total.value, self._mailbox(0, number, block)[0])
        return nullcontext([own.value for own in totals])

    @contextmanager
    def each(self) -> Iterator[Expr]:
        block = tvm.ir.Var("block", "int32")
        with nested(lambda body: tirx.For(block, ir.const(0), self.count, tirx.ForKind.PARALLEL, body)):
            yield block

    def post(self, block: Expr, monoids: Sequence[Monoid], values: Sequence[Expr], is_gathered: Expr) -> None:
        for number, value in enumerate(values):
            self._mailbox(0, number, block)[0] = value


class GpuBlocks(Blocks):
    """A block's first warp polls all mailboxes until they bear this round's number, and adds them up.

    That is the barrier too, at the price of one store and one load. Only a product needs fences.
    """

    most, unrolling, threads, lanes = 5 * WARP, 2, THREADS, WARP

    @contextmanager
    def launch(self, is_resumed: Expr) -> Iterator[Expr]:
        with on_grid(self.count, THREADS) as (self._block, self.thread):
            self._of_warps = Array.allocate("of_warps", self._layout.mailboxes * WARPS, "float64", "shared")
            with (
                self._in_shared(self.control, len(CONTROL), is_resumed) as self.control,
                self._in_shared(self.words, self._layout.words, is_resumed) as self.words,
            ):
                self.sync()
                yield tirx.all(self._block == 0, self.thread == 0)
                self.sync()

    @contextmanager
    def _in_shared(self, array: Array, size: int, is_resumed: Expr) -> Iterator[Array]:
        """A copy of the block's part, which is written back at the end."""
        saved, shared = array.from_(self._block * size), Array.allocate("own", size, array.dtype, "shared")
        for word in loop("word", self.thread, size, THREADS):
            shared[word] = tirx.if_then_else(is_resumed, saved[word], ir.const(0, array.dtype))
        yield shared
        for word in loop("word", self.thread, size, THREADS):
            saved[word] = shared[word]

    def control_of(self, block: Int) -> Array:
        return self.control

    @contextmanager
    def scalar_part(self, monoids: Sequence[Monoid], gathers: bool) -> Iterator[list[Expr]]:
        with when(self.thread < WARP):
            senders = [self.thread + first for first in range(0, self.most, WARP)]
            received = self._receive(max(len(monoids), 1), senders)
            if gathers:
                do(_acquire("void"))
            totals = [self._total(own, senders, parts) for own, parts in zip(monoids, received, strict=False)]
            with when(self.thread == 0):
                yield totals
        self.sync()

    def _total(self, monoid: Monoid, senders: Sequence[Expr], parts: Sequence[Expr]) -> Expr:
        real = (
            tirx.Select(own < self.count, part, monoid.identity)
            for own, part in zip(senders, parts, strict=True)
        )
        total = reduce(lambda a, b: kept("total", monoid.combine(a, b)), real)
        return all_reduce(total, self.thread, monoid.combine)

    def _receive(self, mailboxes: int, senders: Sequence[Expr]) -> list[list[Expr]]:
        received = [[Variable("received", 0, "float64") for _ in senders] for _ in range(mailboxes)]
        is_late, round_ = Array.allocate("is_late", 1), let("round", self.control[ROUND])
        is_late[0] = 1
        with as_long_as(is_late[0] > 0):
            is_late[0] = 0
            for number, parts in enumerate(received):
                for part, sender in zip(parts, senders, strict=True):
                    mailbox = self._mailbox(round_, number, tirx.min(sender, self.count - 1))
                    part.value = _peek("float64", mailbox, round_, is_late)
            is_late[0] = intrinsics.any_in_warp(tirx.NE(is_late[0], 0)).astype("int32")
        return [[part.value for part in parts] for parts in received]

    def each(self) -> AbstractContextManager[Expr]:
        return nullcontext(self._block)

    def post(self, block: Expr, monoids: Sequence[Monoid], values: Sequence[Expr], is_gathered: Expr) -> None:
        first, end = self.rows(block)
        for number, (own, value) in enumerate(zip(monoids, values, strict=True)):
            total = Variable("total", value)
            with when(first + (self.thread & -WARP) < end):  # in a small system, most warps have no element
                total.value = all_reduce(value, self.thread, own.combine)
            with when(self.thread % WARP == 0):
                self._of_warps[number * WARPS + self.thread // WARP] = total.value
        self.sync()
        with when(self.thread < WARP):
            parts = (
                let("total", self._of_warps[own * WARPS + self.thread % WARPS]) for own in range(len(monoids))
            )
            totals = [
                all_reduce(part, self.thread, own.combine, WARPS)
                for part, own in zip(parts, monoids, strict=True)
            ]
            with when(self.thread == 0):
                with when(is_gathered):
                    do(_release("void"))
                self.control[ROUND] = round_ = let("round", (self.control[ROUND] + 1) % _ROUNDS)
                for number, total in enumerate(totals or [ir.const(0, "float64")]):
                    do(_post("void", self._mailbox(round_, number, block), total, round_))
            intrinsics.sync_warp()

    def sync(self) -> None:
        intrinsics.sync_block()


def all_reduce(value: Expr, thread: Int, combine: Callable[[Expr, Expr], Expr], lanes: int = WARP) -> Expr:
    """The total of so many adjacent threads, in each of them."""
    for distance in (lanes >> step for step in range(1, lanes.bit_length())):
        value = kept("total", combine(value, intrinsics.from_lane(value, thread ^ distance)))
    return value
