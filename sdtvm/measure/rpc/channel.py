"""The connection between a tuning session and `sdtvm serve`, on which every message proves the secret.

TVM's RPC obeys whoever holds its socket, so a challenge at the start would not do: anyone who reaches the
tracker can be listed as a server, pass the challenge on to a real one, and keep the connection.

    session -> server    greeting, nonce
    server -> session    greeting, nonce
    session -> server    an empty message
    server -> session    an empty message, whose tag fails if the secrets differ

A message is its length, its bytes, and an HMAC of those, of its sender and of its number. The key is an
HMAC of both nonces under the secret, so nothing that was overheard can be used again.
"""

from __future__ import annotations

import hmac
import secrets
import select
import socket
import struct
from contextlib import suppress
from itertools import count

_GREETING = b"sdtvm/1\n"
_NONCE_BYTES = _TAG_BYTES = 32
_MOST_BYTES = 1 << 28  # of a message, which is read before its tag can be checked
_HANDSHAKE_SECONDS = 10
_NUMBER = struct.Struct("<Q")
_SESSION, _SERVER = b"session", b"server"


class WrongSecret(ConnectionError):
    """A message's tag does not hold."""


class Channel:
    """Every failure is an OSError, after which it is only to be closed."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._key = connection, b""
        self._own, self._peer = _SESSION, _SERVER
        self._sent, self._received = count(), count()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.settimeout(_HANDSHAKE_SECONDS)

    def open_as_session(self, secret: bytes) -> None:
        ours = self._greet()
        self._key = hmac.digest(secret, ours + self._read_greeting(), "sha256")
        self.send(b"")
        self.receive(most_bytes=0)
        self._socket.settimeout(None)

    def open_as_server(self, secret: bytes) -> None:
        self._own, self._peer = _SERVER, _SESSION
        theirs = self._read_greeting()
        self._key = hmac.digest(secret, theirs + self._greet(), "sha256")
        try:
            self.receive(most_bytes=0)
        except WrongSecret:
            self._socket.sendall(_NUMBER.pack(0) + bytes(_TAG_BYTES))  # a stranger gets no true tag
            raise
        self.send(b"")
        self._socket.settimeout(None)

    def send(self, message: bytes) -> None:
        tag = self._tag(self._own, next(self._sent), message)
        self._socket.sendall(_NUMBER.pack(len(message)) + message + tag, socket.MSG_NOSIGNAL)

    def receive(self, most_bytes: int = _MOST_BYTES) -> bytes:
        (size,) = _NUMBER.unpack(self._read(_NUMBER.size))
        if size > most_bytes:
            raise ConnectionError(f"it announced a message of {size:,} bytes")
        message = self._read(size)
        if not hmac.compare_digest(
            self._read(_TAG_BYTES), self._tag(self._peer, next(self._received), message)
        ):
            raise WrongSecret("it does not have the secret")
        return message

    def has_hung_up(self, seconds: float = 0) -> bool:
        """Whether the peer has, or does within that time."""
        hang_ups = select.poll()
        hang_ups.register(self._socket, select.POLLRDHUP)
        return bool(hang_ups.poll(1000 * seconds))

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # which wakes a thread that reads
        self._socket.close()

    def _greet(self) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        self._socket.sendall(_GREETING + nonce, socket.MSG_NOSIGNAL)
        return nonce

    def _read_greeting(self) -> bytes:
        if self._read(len(_GREETING)) != _GREETING:
            raise ConnectionError("it is not this version of sdtvm")
        return self._read(_NONCE_BYTES)

    def _tag(self, sender: bytes, number: int, message: bytes) -> bytes:
        return hmac.digest(self._key, sender + _NUMBER.pack(number) + message, "sha256")

    def _read(self, size: int) -> bytes:
        content = bytearray()
        while len(content) < size:
            if not (piece := self._socket.recv(min(size - len(content), 1 << 20))):
                raise ConnectionError("it closed the connection")
            content += piece
        return bytes(content)
