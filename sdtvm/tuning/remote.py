"""Measuring candidates on the servers of a TVM RPC tracker, one on each at a time."""

from __future__ import annotations

import tempfile
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from sdtvm.errors import DeviceError, InputError, TuningError
from sdtvm.machine import limits_of
from sdtvm.runtime.limits import Limits
from sdtvm.target import Target, as_target
from sdtvm.task import Task
from sdtvm.tuning.fleet import Address, Fleet, Server
from sdtvm.tuning.parts import Job, Runner, Trial
from sdtvm.tuning.station import START_SECONDS, Hung, Lost, Parcel, in_background

_GLANCE_SECONDS = 0.1


class _OtherDevice(TuningError):
    """A server's times could not be compared with the others'."""


class RpcRunner(Runner):
    def __init__(self, rpc: Any, timeout: float | None = None, patience: float = 30) -> None:
        """`rpc` is "host:port/key", `(host, port, key)`, or MetaSchedule's RPCConfig.

        `timeout` is the seconds that one candidate may take, and `patience` those to wait for a server.
        """
        self._timeout, self._patience = timeout, patience
        self._fleet = Fleet(*_tracker_and_key(rpc))
        self._folder = tempfile.TemporaryDirectory(prefix="sdtvm-")
        self._parcel: tuple[Task, Parcel] | None = None

    @property
    def width(self) -> int:
        return len(self._fleet.idle()) or 1

    def locate(self, task: Task, target: Any) -> Task:
        option = target if isinstance(target, str | None) else str(task.target)
        server = self._fleet.wait_for_one(self._patience)
        try:
            machine, limits = _machine_of(server, option)
        except Lost as lost:
            raise TuningError(f"a server under {self._fleet.name} {lost}") from None
        if not machine.is_gpu and not machine.options and limits.arch != limits_of(machine).arch:
            machine = as_target(f"llvm -mcpu={limits.arch}")
        return replace(task, target=machine, remote=limits)

    def prepare(self, task: Task) -> None:
        self._parcel_of(task)

    def run(self, task: Task, jobs: Iterable[Job]) -> Generator[Trial, None, None]:
        """A job whose server is lost is tried once more, since it may have been the server's own fault."""
        fleet, parcel, waiting = self._fleet, self._parcel_of(task), iter(jobs)
        busy: dict[Future[Trial], tuple[Server, Job]] = {}
        returned, suspects = list[Job](), list[Job]()
        job: Job | None = None
        while True:
            while (fleet.idle() or not busy) and (job := returned.pop() if returned else next(waiting, None)):
                server = fleet.wait_for_one(self._patience)
                fleet.idle().remove(server)
                busy[in_background(_measure, server, parcel, job)] = server, job
            if not busy:
                return
            for future in wait(busy, _GLANCE_SECONDS, FIRST_COMPLETED).done:
                server, job = busy.pop(future)
                try:
                    trial = future.result()
                except _OtherDevice as error:
                    fleet.set_aside(server, str(error))
                    returned.append(job)
                except Lost as lost:
                    in_background(server.hang_up)
                    if isinstance(lost, Hung) or job in suspects:
                        yield Trial(job.plan, error=str(lost))
                    else:
                        suspects.append(job)
                        returned.append(job)
                else:
                    if server.is_spent:
                        in_background(server.hang_up)
                    else:
                        fleet.idle().append(server)
                    yield trial

    def _parcel_of(self, task: Task) -> Parcel:
        if self._parcel is None or self._parcel[0] is not task:
            folder, self._parcel = Path(self._folder.name), None
            for stale in folder.iterdir():
                stale.unlink()
            self._parcel = task, Parcel(replace(task, device=0), folder, self._timeout)
        return self._parcel[1]

    def close(self) -> None:
        self._fleet.close()
        self._folder.cleanup()


def _measure(server: Server, parcel: Parcel, job: Job) -> Trial:
    try:
        theirs, wanted = _machine_of(server, parcel.task.target.kind)[1].identity, parcel.task.limits.identity
    except DeviceError as error:
        raise _OtherDevice(error) from None
    if theirs != wanted:
        raise _OtherDevice(f"a server has {theirs}, and the session measures on {wanted}")
    return server.measure(parcel, job)


def _machine_of(server: Server, target: str | None) -> tuple[Target, Limits]:
    reply = server.ask("machine", START_SECONDS, target)
    if "error" in reply:
        raise DeviceError(f"on a server, {reply['error']}")
    return as_target(reply["target"]), Limits(**reply["limits"])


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
