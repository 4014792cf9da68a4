"""A connection to TVM's RPC tracker. Anyone may write to a tracker, so it is told nothing secret.

TVM's own client has no time-outs, and connects to a lent server before it could be asked for the secret.
"""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tvm.rpc.base import RPC_TRACKER_MAGIC, TrackerCode, random_key, recvall, recvjson, sendjson

from sdtvm.errors import MALFORMED, InputError
from sdtvm.errors.text import escaped

_ANSWER_SECONDS = 5
_MAGIC = struct.pack("<i", RPC_TRACKER_MAGIC)


class Address(NamedTuple):
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> Address:
        host, _, port = text.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
            raise InputError(f"a tracker's address is host:port, as in 127.0.0.1:9190; got {text!r}")
        return Address(host.strip("[]"), int(port))

    def connect(self) -> socket.socket:
        try:
            return socket.create_connection(self, _ANSWER_SECONDS)
        except UnicodeError as error:
            raise ConnectionError("that is no host's name") from error

    def __str__(self) -> str:
        return f"{escaped(self.host)}:{self.port}"


class Listing(NamedTuple):
    """What a tracker has under one key."""

    servers: frozenset[Address]
    free: int


class Tracker:
    """For the servers under `key`. Every failure is an OSError, after which it is only to be closed."""

    def __init__(self, address: Address, key: str) -> None:
        self._key, self._socket = key, address.connect()
        try:
            self._socket.sendall(_MAGIC)
            if recvall(self._socket, len(_MAGIC)) != _MAGIC:
                raise ConnectionError("it is no TVM RPC tracker")
        except OSError:
            self.close()
            raise

    def listing(self) -> Listing:
        with self._asking(TrackerCode.SUMMARY) as answer:
            servers = (info for info in answer[1]["server_info"] if info["key"] == f"server:{self._key}")
            free = answer[1]["queue_info"].get(self._key, {}).get("free", 0)
            return Listing(frozenset(_address(*info["addr"]) for info in servers), int(free))

    def borrow(self) -> Address:
        """A free server, which is then offered to no one else."""
        with self._asking(TrackerCode.REQUEST, self._key, "", 1) as answer:
            return _address(*answer[1][:2])

    def register(self, host: str | None, port: int) -> None:
        """List a server for as long as this connection lasts. With no host, the tracker takes its peer's."""
        self._tell(TrackerCode.UPDATE_INFO, {"key": f"server:{self._key}", "addr": (host, port)})

    def offer(self, host: str | None, port: int) -> None:
        self._tell(TrackerCode.PUT, self._key, (port, random_key(self._key)), host)

    def has_offer(self) -> bool:
        """Whether one that was made on this connection is yet to be taken."""
        with self._asking(TrackerCode.GET_PENDING_MATCHKEYS) as answer:
            return bool(answer)

    def close(self) -> None:
        self._socket.close()

    def _tell(self, *request: object) -> None:
        with self._asking(*request) as answer:
            if answer != TrackerCode.SUCCESS:
                raise ConnectionError("it refused a request")

    @contextmanager
    def _asking(self, *request: object) -> Iterator[Any]:
        try:
            sendjson(self._socket, request)
            yield recvjson(self._socket)
        except (*MALFORMED, AttributeError) as error:
            raise ConnectionError("it garbled an answer") from error


def _address(host: object, port: object) -> Address:
    return Address.parse(f"{host}:{port}")
