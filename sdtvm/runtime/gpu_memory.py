"""A GPU's memory, from a stream-ordered pool. Asking the driver for each array would be most of a build."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from sys import is_finalizing
from typing import TYPE_CHECKING, Any

from sdtvm.errors import DeviceError, OutOfMemory
from sdtvm.runtime.device import Memory
from sdtvm.runtime.driver import checked
from sdtvm.runtime.library_state import current_stream, release_caches

if TYPE_CHECKING:
    from sdtvm.runtime.gpu import Gpu
    from sdtvm.runtime.streams import Streams

# Unused, for the next build: in the pool, and as spares. Other libraries cannot have them.
_KEPT_BYTES, _SPARE_BYTES = 96 << 20, 32 << 20
_LARGEST_SPARE = 2 << 20  # beyond this, the work on an array hides the pool's microseconds
_CELL_BYTES, _MOST_CELLS = 8, 8  # for counts that the host reads; pinning one takes over a millisecond

Free = Callable[[int], object]


class Allocation:
    """The owner of a Memory. It is freed in the order of the set-up stream, unless others may be using it."""

    __slots__ = ("_address", "_free", "_memory", "_size", "is_shared")

    def __init__(self, memory: GpuMemory, free: Free, address: int, size: int, is_shared: bool) -> None:
        self._memory, self._free, self._address, self._size = memory, free, address, size
        self.is_shared = is_shared

    def __del__(self, is_exiting: Callable[[], bool] = is_finalizing) -> None:
        """At exit, Python may have cleared the module's names already."""
        if not is_exiting() and (self.is_shared or not self._memory.keep(self._address, self._size)):
            self._memory.free(partial(self._free, self._address), self.is_shared)


class GpuMemory:
    def __init__(self, gpu: Gpu, streams: Streams) -> None:
        self._gpu, self._driver, self._streams = gpu, gpu.driver, streams
        self._unfreed: list[Callable[[], object]] = []
        """What could not be freed yet, for a capture."""
        self._cells: list[int] = []
        self._freed_bytes = self._spare_bytes = 0
        self._spares: defaultdict[int, list[int]] = defaultdict(list)
        """By their size, the addresses of small blocks that only the set-up stream has used."""

    @cached_property
    def _pool(self) -> Any:
        """None on a GPU that has none, as some virtual ones."""
        if not self._gpu.attribute("MEMORY_POOLS_SUPPORTED"):
            return None
        driver, properties = self._driver, self._driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._gpu.ordinal
        pool = checked(driver.cuMemPoolCreate(properties))
        driver.cuMemAlloc(1)  # for good, so that the page of the tokens below is not mapped for each
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(_KEPT_BYTES)))
        return pool

    def allocate(self, nbytes: int) -> Memory:
        """For work on the set-up stream."""
        driver, size = self._driver, _size_class(int(nbytes))
        try:
            address = self._spares.get(size, []).pop()
            self._spare_bytes -= size
        except IndexError:
            with self._gpu.current():
                if self._pool is None:
                    return self._take(nbytes, driver.cuMemAlloc, driver.cuMemFree)
                allocate = partial(driver.cuMemAllocFromPoolAsync, size, self._pool, self._gpu.setup_stream)
                address = int(self.with_room(f"{nbytes:,} are needed", allocate))
        return Memory(address, nbytes, Allocation(self, partial(self._give_back, size), address, size, False))

    def allocate_for_host(self, nbytes: int) -> Memory:
        if nbytes <= _CELL_BYTES:
            with suppress(IndexError):
                address = self._cells.pop()
                return Memory(address, nbytes, Allocation(self, self._keep_cell, address, nbytes, True))
        free = self._keep_cell if nbytes <= _CELL_BYTES else self._driver.cuMemFreeHost
        with self._gpu.current():
            return self._take(nbytes, lambda size: self._driver.cuMemAllocHost(max(size, _CELL_BYTES)), free)

    def _keep_cell(self, address: int) -> None:
        if len(self._cells) < _MOST_CELLS:
            self._cells.append(address)
        else:
            self._driver.cuMemFreeHost(address)

    def keep(self, address: int, size: int) -> bool:
        """Whether the block has become a spare."""
        if size > _LARGEST_SPARE or self._spare_bytes + size > _SPARE_BYTES:
            return False
        self._spare_bytes += size
        self._spares[size].append(address)
        return True

    def with_room(self, need: str, call: Callable[[], tuple[Any, ...]]) -> Any:
        """The result of a driver call that takes memory, which torch or CuPy may have cached."""
        is_full = self._driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        if (result := call())[0] == is_full:
            self.reclaim()
            if (result := call())[0] == is_full:
                self._trim()
                free = f"it has {self._gpu.free_bytes():,} bytes free, and " if self._gpu.context else ""
                raise OutOfMemory(f"{self._gpu.name} is out of memory: {free}{need}; free some")
        return checked(result)

    def reclaim(self) -> None:
        release_caches(self._gpu.ordinal)
        if self._unfreed:
            self.free(lambda: None, is_shared=True)
        self._trim()

    def free(self, free: Callable[[], object], is_shared: bool) -> None:
        """The driver does not promise to wait for the work of other streams."""
        due = [free]
        with suppress(IndexError):  # a finalizer can take no lock
            while is_shared:
                due.append(self._unfreed.pop())
        with suppress(DeviceError), self._gpu.current():  # a finalizer has no one to tell
            if not is_shared or self._streams.finish(current_stream(self._gpu.ordinal)):
                if is_shared:
                    self._wait_as_the_driver_does()
                while due:
                    due.pop()()
        self._unfreed += due

    def _wait_as_the_driver_does(self) -> None:
        """For streams that sdtvm has never seen, such as one that replays a graph or reads a result.

        The pool's free waits for nothing, and waiting for the whole GPU would spoil any thread's capture.
        A plain free does wait, and spoils none.
        """
        if self._pool is not None and not (token := self._driver.cuMemAlloc(1))[0]:
            self._driver.cuMemFree(token[1])

    def _take(self, nbytes: int, allocate: Callable[[int], Any], free: Free) -> Memory:
        """Straight from the driver."""
        address = int(self.with_room(f"{nbytes:,} are needed", partial(allocate, max(nbytes, 1))))
        return Memory(address, nbytes, Allocation(self, free, address, nbytes, True))

    def _give_back(self, nbytes: int, address: int) -> None:
        self._driver.cuMemFreeAsync(address, self._gpu.setup_stream)
        self._freed_bytes += nbytes
        if self._freed_bytes > _KEPT_BYTES:  # the pool shrinks only when its stream is waited for
            self._freed_bytes = 0
            self._driver.cuStreamSynchronize(self._gpu.setup_stream)

    def _trim(self) -> None:
        if (pool := vars(self).get("_pool")) is not None:
            with self._gpu.current():
                for size, addresses in list(self._spares.items()):
                    with suppress(IndexError):  # another thread may take the last
                        while True:
                            self._give_back(size, addresses.pop())
                            self._spare_bytes -= size
                self._driver.cuStreamSynchronize(self._gpu.setup_stream)
                self._driver.cuMemPoolTrimTo(pool, 0)


def _size_class(nbytes: int) -> int:
    """Small blocks come in four sizes for each power of two, so that they can be used again."""
    if nbytes > _LARGEST_SPARE:
        return nbytes
    step = max(1 << nbytes.bit_length() >> 3, 512)
    return max(-(-nbytes // step), 1) * step
