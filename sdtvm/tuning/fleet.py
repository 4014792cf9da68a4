"""The servers that a TVM RPC tracker lends under one key."""

from __future__ import annotations

import socket
import threading
import time
import warnings
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from tvm import rpc

import sdtvm
from sdtvm.errors import InputError, TuningError
from sdtvm.tuning.station import START_SECONDS, Lost, Parcel, Station, in_background

_POLL_SECONDS, _CONNECT_SECONDS, _CLOSE_SECONDS = 0.2, 5, 1
_PIECE_BYTES = 4 << 20


class Address(NamedTuple):
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> Address:
        host, _, port = text.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
            raise InputError(f"a tracker's address is host:port, as in 127.0.0.1:9190; got {text!r}")
        return Address(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Server(Station):
    """A session on one of them."""

    def __init__(self, session: rpc.RPCSession) -> None:
        try:
            super().__init__(session)
        except AttributeError:
            raise TuningError("a server was not started by `sdtvm serve`") from None
        if (version := self.ask("greet", START_SECONDS)["version"]) != sdtvm.__version__:
            raise TuningError(f"a server runs sdtvm {version}, and this is {sdtvm.__version__}")

    def deliver(self, parcel: Parcel) -> None:
        for path in parcel.folder.iterdir():
            with path.open("rb") as file:
                for offset in range(0, path.stat().st_size, _PIECE_BYTES):
                    reply = self.ask("write", parcel.timeout, path.name, offset, file.read(_PIECE_BYTES))
                    if "error" in reply:
                        raise TuningError(f"a server cannot store the matrix: {reply['error']}")


class Fleet:
    """Takes every server that is free, or comes to be, and keeps it until `close`."""

    def __init__(self, tracker: Address, key: str) -> None:
        self.name = f"the key {key!r} of the tracker at {tracker}"
        self.problem = "none is free; start one with `sdtvm serve`"
        try:  # TVM would try again for a minute
            socket.create_connection(tracker, _CONNECT_SECONDS).close()
        except OSError as error:
            raise TuningError(
                f"no tracker answers at {tracker} ({error.strerror or error}); check rpc= and any tunnel"
            ) from error
        self._members: list[Server] = []
        self._idle: list[Server] = []
        self._joining: list[Future[Server]] = []
        self._set_aside: list[Any] = []
        """Servers of no use. They are held, or the tracker would offer them again at once."""
        self._closed = threading.Event()
        in_background(self._recruit, tracker, key)

    def idle_count(self) -> int:
        for future in [future for future in self._joining if future.done()]:
            self._joining.remove(future)
            try:
                self._idle.append(future.result())
            except TuningError as error:
                self.set_aside(future, str(error))  # its traceback holds the session
            except (Lost, OSError, RuntimeError):
                self.problem = "a server's measuring process did not start"
        return len(self._idle)

    def take(self, seconds: float) -> Server:
        deadline = time.monotonic() + seconds
        while not self.idle_count():
            if time.monotonic() > deadline:
                raise TuningError(f"no server came in {seconds:.0f} s under {self.name}: {self.problem}")
            time.sleep(_POLL_SECONDS / 4)
        return self._idle.pop(0)

    def give_back(self, server: Server) -> None:
        if server.is_spent:  # it will join again with a fresh process
            in_background(server.hang_up)
        else:
            self._idle.append(server)

    def set_aside(self, server: Any, problem: str) -> None:
        warnings.warn(f"under {self.name}, {problem}; it is left out", stacklevel=2)
        self.problem = problem
        self._set_aside.append(server)

    def close(self) -> None:
        """A server that is still busy is given back when it has finished."""
        self._closed.set()
        self._set_aside.clear()
        self._joining.clear()
        wait([in_background(server.hang_up) for server in self._members], _CLOSE_SECONDS)

    def _recruit(self, tracker: Address, key: str) -> None:
        client = None
        while not self._closed.is_set():
            try:
                client = client or rpc.connect_tracker(*tracker)
                for _ in range(client.summary()["queue_info"].get(key, {}).get("free", 0)):
                    self._joining.append(in_background(self._enlist, tracker, key))
            except (OSError, RuntimeError) as error:
                self.problem, client = f"the tracker has gone ({error})", None
            self._closed.wait(_POLL_SECONDS)

    def _enlist(self, tracker: Address, key: str) -> Server:
        server = Server(rpc.connect_tracker(*tracker).request(key, max_retry=1))
        self._members.append(server)
        if self._closed.is_set():
            server.hang_up()
        return server
