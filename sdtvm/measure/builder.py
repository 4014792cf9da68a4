"""Compiling candidates in a pool of processes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from functools import partial

from sdtvm.compiler.jobs import Compilation, compilations
from sdtvm.errors.arguments import as_count
from sdtvm.machine.devices import target_of
from sdtvm.machine.target import Target
from sdtvm.measure.parts import Builder
from sdtvm.measure.processes.pool import Pool
from sdtvm.parallel.catalog import precompile
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.cpu import usable_cores
from sdtvm.runtime.vector import DeviceVector
from sdtvm.task import SpgemmTask, Task

_MAX_WORKERS = 8  # a worker takes seconds to import TVM and a fifth of a second a plan, so more do not pay
_SPARE_WORKERS = 4  # with fewer, candidates would wait for set-up kernels that the search may never need
_COMPILE_SECONDS = 120
_REMEMBERED = 4096  # compiled plans, of about 50 kB each: tasks that share a pool share many of them


class LocalBuilder(Builder):
    """Its processes start when first needed, and a compiler's crash costs only its candidate."""

    def __init__(self, workers: int | None = None) -> None:
        self._workers = as_count("workers", workers or min(usable_cores(), _MAX_WORKERS), least=1)
        self._pool = Pool(self._workers, "the compiler's process")
        self._started: dict[Hashable, Future[list[Binary]]] = {}

    @property
    def width(self) -> int:
        return self._workers

    def start(self, task: Task) -> None:
        """On a CPU, processes that are still starting might disturb a timing."""
        if not task.target.is_gpu or self._started:
            return
        target = _setup_target(task) if self._workers >= _SPARE_WORKERS else None
        for part in range(self._workers):
            self._pool.submit(partial(_warm_up, target, part, self._workers), _COMPILE_SECONDS)

    def submit(self, task: Task, plans: Sequence[Plan]) -> list[Future[list[Binary]]]:
        return list(map(self._compile, compilations(task, plans)))

    def _compile(self, compilation: Compilation) -> Future[list[Binary]]:
        """Each runs once. One that failed is tried again, since its process may have been killed."""
        started = self._started.get(compilation.args)
        if started is None or (started.done() and (started.cancelled() or started.exception())):
            if len(self._started) >= _REMEMBERED:
                self._started.clear()
            started = self._started[compilation.args] = self._pool.submit(compilation, _COMPILE_SECONDS)
        return started

    def close(self) -> None:
        self._pool.close()


def _setup_target(task: Task) -> Target | None:
    """The GPU on which the catalog's kernels will analyse and pack the matrix, if they will."""
    if isinstance(task, SpgemmTask) or not isinstance(indptr := task.pattern.vectors.indptr, DeviceVector):
        return None
    return target_of(indptr.device)


def _warm_up(target: Target | None, part: int, parts: int) -> None:
    """To call it, a worker imports this module, and so the compiler."""
    if target:
        precompile(target, part, parts)
