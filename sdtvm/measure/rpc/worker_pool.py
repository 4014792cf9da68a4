"""The servers that a TVM RPC tracker lends under one key."""

from __future__ import annotations

import errno
import marshal
import os
import stat
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

import sdtvm
from sdtvm.errors import DeviceError, TuningError
from sdtvm.machine.target import Target, as_target
from sdtvm.measure.processes.client import START_SECONDS, Lost, WorkerClient, in_background
from sdtvm.measure.rpc.channel import Channel, WrongSecret
from sdtvm.measure.rpc.secret import load_secret, secret_path
from sdtvm.measure.rpc.tracker import Address, Tracker
from sdtvm.runtime.limits import Limits
from sdtvm.task import Task

_POLL_SECONDS, _RETRY_SECONDS = 0.2, 1
_PIECE_BYTES = 4 << 20
_MARSHAL_VERSION = 4  # which every supported Python reads


class Server(WorkerClient):
    """A session on one of them."""

    def __init__(self, address: Address) -> None:
        self.address, self._channel = address, Channel(address.connect())
        super().__init__(partial(_call, self._channel))

    def greet(self, secret: bytes) -> None:
        """Raises TuningError if it is of no use."""
        try:
            self._channel.open_as_session(secret)
        except WrongSecret:
            self.hang_up()
            raise TuningError(
                f"the server at {self.address} has another secret; copy the file that `sdtvm serve` names "
                f"when it starts to {secret_path()} on this machine"
            ) from None
        if (version := self.require("greet", START_SECONDS)["version"]) != sdtvm.__version__:
            raise TuningError(
                f"the server at {self.address} runs sdtvm {version}, and this is {sdtvm.__version__}"
            )

    def require(self, name: str, timeout: float, *arguments: Any) -> dict[str, Any]:
        """As `ask`, but an error in the reply is raised."""
        if "error" in (reply := self.ask(name, timeout, *arguments)):
            raise TuningError(f"on the server at {self.address}, {reply['error']}")
        return reply

    def machine(self, target: str | None) -> tuple[Target, Limits]:
        if "error" in (reply := self.ask("machine", START_SECONDS, target)):
            raise DeviceError(f"on a server, {reply['error']}")
        return as_target(reply["target"]), Limits(**reply["limits"])

    def require_machine_of(self, task: Task) -> None:
        theirs, wanted = self.machine(task.target.kind)[1].identity, task.limits.identity
        if theirs != wanted:
            raise TuningError(f"a server has {theirs}, and the session measures on {wanted}")

    def share(self, path: Path, timeout: float) -> str:
        with _open_regular(path) as file:
            for offset in count(0, _PIECE_BYTES):
                reply = self.require("write", timeout, path.name, offset, piece := file.read(_PIECE_BYTES))
                if len(piece) < _PIECE_BYTES:
                    break
        return reply["path"]

    def hang_up(self) -> None:
        """The server ends its measuring process, also in the middle of a call."""
        self._channel.close()


def _open_regular(path: Path) -> BinaryIO:
    """A proposal may leave a pipe in place of its build, or a link to a file that it cannot read itself."""
    if not stat.S_ISREG(path.lstat().st_mode):
        raise OSError(errno.EINVAL, "it is no ordinary file")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))


def _call(channel: Channel, *arguments: str | float | bytes | None) -> str:
    channel.send(marshal.dumps(arguments, _MARSHAL_VERSION))
    return channel.receive().decode()


class WorkerPool:
    """Takes every server that is free, or comes to be, and keeps it until `close`."""

    def __init__(self, address: Address, key: str, patience: float) -> None:
        """`patience` is the seconds to wait for a server."""
        self._patience = patience
        self.name = f"the key {key!r} of the tracker at {address}"
        self._problem = "none is free; start one with `sdtvm serve`"
        self._outage: str | None = None
        try:
            Tracker(address, key).close()
        except OSError as error:
            raise TuningError(
                f"no tracker answers at {address} ({error.strerror or error}); check rpc= and any tunnel"
            ) from error
        self._secret = load_secret()
        self._listed: frozenset[Address] = frozenset()
        self._unfit: dict[Address, str] = {}
        """Why each is of no use. One that has let us in is held, or it would be offered again at once."""
        self._members: list[Server] = []
        self._idle: list[Server] = []
        self._arrivals: SimpleQueue[tuple[Address, Future[Server]]] = SimpleQueue()
        self._closed = threading.Event()
        in_background(self._watch_tracker, address, key)

    def idle_count(self) -> int:
        while not self._arrivals.empty():
            address, arrival = self._arrivals.get()
            try:
                self._idle.append(arrival.result())
                self._unfit.pop(address, None)
            except TuningError as error:
                self.set_aside(address, str(error))
            except Lost as lost:
                self._problem = f"the measuring process of the server at {address} {lost}"
            except OSError as error:
                self._problem = (
                    f"the server at {address} gave no session ({error.strerror or error}); check any tunnel, "
                    "and that it is this version's `sdtvm serve`"
                )
        return len(self._idle)

    def take(self, task: Task | None = None) -> Server:
        """With a `task`, one that has its device."""
        deadline = time.monotonic() + self._patience
        while True:
            if self.idle_count() and self._suits(server := self._idle.pop(0), task):
                return server
            if self._are_all_unfit:
                raise TuningError(f"no server under {self.name} is of use: {self._problem}")
            if time.monotonic() > deadline and not self.idle_count():
                problem = self._outage or self._problem
                raise TuningError(f"no server came in {self._patience:.0f} s under {self.name}: {problem}")
            time.sleep(_POLL_SECONDS / 4)

    @contextmanager
    def lend(self, task: Task | None = None) -> Iterator[Server]:
        """One server, for a few calls."""
        server = self.take(task)
        try:
            yield server
        except Lost as lost:
            raise TuningError(f"a server under {self.name} {lost}") from None
        finally:
            self.give_back(server)

    def _suits(self, server: Server, task: Task | None) -> bool:
        try:
            if task:
                server.require_machine_of(task)
            return True
        except (TuningError, DeviceError) as error:
            self.set_aside(server.address, str(error))
        except Lost:
            server.hang_up()
        return False

    def give_back(self, server: Server) -> None:
        if server.is_spent:  # it will join again with a fresh process
            server.hang_up()
        else:
            self._idle.append(server)

    def set_aside(self, address: Address, problem: str) -> None:
        is_news = self._unfit.get(address) != problem
        self._unfit[address] = self._problem = problem
        if is_news and not self._are_all_unfit:
            warnings.warn(f"under {self.name}, {problem}; it is left out", stacklevel=2)

    def close(self) -> None:
        self._closed.set()
        for server in self._members:
            server.hang_up()

    @property
    def _are_all_unfit(self) -> bool:
        return bool(self._listed) and self._listed <= self._unfit.keys()

    def _watch_tracker(self, address: Address, key: str) -> None:
        while not self._closed.is_set():
            try:
                with closing(Tracker(address, key)) as tracker:
                    self._borrow_from(tracker)
            except OSError as error:
                self._outage = f"the tracker has gone ({error.strerror or error})"
                self._closed.wait(_RETRY_SECONDS)

    def _borrow_from(self, tracker: Tracker) -> None:
        while not self._closed.is_set():
            (self._listed, free), self._outage = tracker.listing(), None
            for _ in range(min(free, len(self._listed))):
                self._await(tracker.borrow())
            self._closed.wait(_POLL_SECONDS)

    def _await(self, address: Address) -> None:
        in_background(self._connect, address).add_done_callback(
            lambda done: self._arrivals.put((address, done))
        )

    def _connect(self, address: Address) -> Server:
        server = Server(address)
        self._members.append(server)
        try:
            if self._closed.is_set():
                raise Lost("was given back")
            server.greet(self._secret)
        except (Lost, OSError):
            server.hang_up()
            raise
        return server
