"""Measuring candidates on the servers of a TVM RPC tracker, one on each at a time."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from sdtvm.errors import DeviceError, Error, InputError, TuningError
from sdtvm.errors.arguments import as_seconds
from sdtvm.machine.devices import limits_of
from sdtvm.machine.target import as_target
from sdtvm.measure.parts import Job, Runner
from sdtvm.measure.processes.client import Hung, Lost, TaskPayload, in_background
from sdtvm.measure.rpc.tracker import Address
from sdtvm.measure.rpc.worker_pool import Server, WorkerPool
from sdtvm.measure.temporary import temporary_folder
from sdtvm.planning.trials import Trial
from sdtvm.task import Task

_POLL_SECONDS = 0.1
_MOST_LOSSES = 16


@dataclass
class _Attempt:
    """A job, and what has become of it on servers that were lost."""

    job: Job
    losses: int = 0
    has_run: bool = False
    has_crashed: bool = False


class RpcRunner(Runner):
    def __init__(self, rpc: Any, timeout: float | None = None, patience: float = 30) -> None:
        """`rpc` is "host:port/key", `(host, port, key)`, or MetaSchedule's RPCConfig.

        `timeout` is the seconds that one candidate may take, and `patience` those to wait for a server.
        """
        self._timeout = None if timeout is None else as_seconds("timeout", timeout)
        patience, place = as_seconds("patience", patience), _tracker_and_key(rpc)
        self._folder = temporary_folder()
        try:
            self._pool = WorkerPool(*place, patience)
        except Error:
            self._folder.cleanup()
            raise
        self._payload: TaskPayload | None = None

    @property
    def width(self) -> int:
        return self._pool.idle_count() or 1

    def locate(self, task: Task, target: Any) -> Task:
        option = target if isinstance(target, str | None) else str(task.target)
        with self._pool.lend() as server:
            machine, limits = server.machine(option)
        if not machine.is_gpu and not machine.options and limits.arch != limits_of(machine).arch:
            machine = as_target(f"llvm -mcpu={limits.arch}")
        return replace(task, target=machine, remote=limits)

    def prepare(self, task: Task) -> None:
        self._payload_of(task)

    def run(self, task: Task, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        pool, payload, waiting = self._pool, self._payload_of(task), iter(jobs)
        busy: dict[Future[Trial], tuple[Server, _Attempt]] = {}
        returned: list[_Attempt] = []
        try:
            while True:
                for future in [future for future in busy if future.done()]:
                    server, attempt = busy.pop(future)
                    if trial := self._settle(server, attempt, future):
                        yield trial
                    else:
                        returned.append(attempt)
                has_room = pool.idle_count() or not busy
                if has_room and not returned:
                    returned += map(_Attempt, islice(waiting, 1))
                if has_room and returned:
                    server, attempt = pool.take(), returned.pop()
                    busy[in_background(_measure, server, payload, attempt)] = server, attempt
                elif busy:
                    wait(busy, _POLL_SECONDS, FIRST_COMPLETED)
                else:
                    return
        finally:
            for server, _ in busy.values():
                server.hang_up()

    def _settle(self, server: Server, attempt: _Attempt, outcome: Future[Trial]) -> Trial | None:
        """The trial, or None if the job goes to another server. A first crash may be the server's own."""
        try:
            trial = outcome.result()
        except (TuningError, DeviceError) as error:
            self._pool.set_aside(server.address, str(error))
            return None
        except Lost as lost:
            server.hang_up()
            attempt.losses += 1
            if attempt.has_run and (isinstance(lost, Hung) or attempt.has_crashed):
                return Trial(attempt.job.plan, error=str(lost))
            if attempt.losses > _MOST_LOSSES:
                raise TuningError(f"the servers keep failing to set up the operands: one {lost}") from None
            attempt.has_crashed, attempt.has_run = attempt.has_crashed or attempt.has_run, False
            return None
        self._pool.give_back(server)
        return trial

    def _payload_of(self, task: Task) -> TaskPayload:
        if self._payload is None or self._payload.task is not task:
            self._payload = None
            self._payload = TaskPayload(task, Path(self._folder.name), self._timeout, device=0)
        return self._payload

    def close(self) -> None:
        self._pool.close()
        self._folder.cleanup()


def _measure(server: Server, payload: TaskPayload, attempt: _Attempt) -> Trial:
    server.require_machine_of(payload.task)
    server.open(payload)
    attempt.has_run = True
    return server.measure(payload, attempt.job)


def servers_of(runner: Runner) -> WorkerPool | None:
    """Those on which it measures, if they are other machines."""
    return runner._pool if isinstance(runner, RpcRunner) else None


def _tracker_and_key(option: Any) -> tuple[Address, str]:
    parts = option
    if hasattr(option, "tracker_host"):
        parts = option.tracker_host, option.tracker_port, option.tracker_key
    if isinstance(parts, tuple | list) and len(parts) == 3:
        parts = "{}:{}/{}".format(*parts)
    address, _, key = parts.partition("/") if isinstance(parts, str) else ("", "", "")
    if not key:
        raise InputError(f'rpc must be "host:port/key" or (host, port, key), got {option!r}')
    return Address.parse(address), key
