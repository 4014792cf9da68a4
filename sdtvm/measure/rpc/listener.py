"""A server's port, which lets through only those who have the secret."""

from __future__ import annotations

import logging
import socket
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from sdtvm.errors import InputError
from sdtvm.measure.processes.client import in_background
from sdtvm.measure.rpc.channel import Channel
from sdtvm.measure.rpc.tracker import Address

log = logging.getLogger("sdtvm.serve")

_MOST_HANDSHAKES = 64


class Listener:
    """Each handshake has a thread, and the oldest makes room for a new one, so silence delays no one."""

    def __init__(self, host: str, port: int, secret: bytes) -> None:
        try:
            self._socket = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        self.address, self._secret = Address(*self._socket.getsockname()[:2]), secret
        self._handshakes: list[Channel] = []
        self._lock = threading.Lock()
        self._admitted: SimpleQueue[tuple[Channel, str]] = SimpleQueue()
        in_background(self._accept)

    def next_session(self, seconds: float) -> tuple[Channel, str] | None:
        """Its channel and its host, if one comes in that time."""
        with suppress(Empty):
            return self._admitted.get(timeout=seconds)
        return None

    def _accept(self) -> None:
        while True:
            try:
                connection, (host, *_) = self._socket.accept()
                channel = Channel(connection)
                with self._lock:
                    self._handshakes.append(channel)
                    if len(self._handshakes) > _MOST_HANDSHAKES:
                        self._handshakes.pop(0).close()
                in_background(self._admit, channel, host)
            except (OSError, RuntimeError) as error:  # out of descriptors or of threads
                log.warning("cannot accept a connection: %s", error)
                time.sleep(1)

    def _admit(self, channel: Channel, host: str) -> None:
        try:
            try:
                channel.open_as_server(self._secret)
            finally:
                with self._lock, suppress(ValueError):
                    self._handshakes.remove(channel)
        except OSError as error:
            log.warning("refused a connection from %s: %s", host, error.strerror or error)
            channel.close()
        else:
            self._admitted.put((channel, host))
