"""A TVM RPC server whose sessions can use the GPU, and may crash.

TVM's own server forks for each session, which CUDA does not survive, and stops when one crashes.
This one keeps TVM's dealings with the tracker, and gives each session a fresh measuring process.
"""

from __future__ import annotations

import ipaddress
import logging
import select
import socket
import subprocess
import tempfile
import time
from typing import Any, NoReturn

from tvm.rpc import server as tvm_server

from sdtvm.errors import InputError
from sdtvm.tuning import child
from sdtvm.tuning.fleet import Address

log = logging.getLogger("sdtvm.serve")

_HANDSHAKE_SECONDS = 10


def serve(tracker: Address, key: str, host: str = "127.0.0.1", port: int = 0) -> NoReturn:
    """Offer this machine to the tracker until the process is ended. Port 0 takes any free one."""
    if not key or key.split() != [key] or ":" in key:
        raise InputError(f"a key is one word without a colon, got {key!r}")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    bound = Address(*listener.getsockname()[:2])
    address = ipaddress.ip_address(bound.host)
    if not address.is_loopback:
        log.warning("TVM's RPC has no authentication: whoever reaches %s can run code as this user", bound)
    log.info("serving on %s under the key %r of the tracker at %s", bound, key, tracker)
    socket.setdefaulttimeout(_HANDSHAKE_SECONDS)  # or a client that says nothing would block all others
    tvm_server._serving = _serve_session
    advertised = None if address.is_unspecified else bound.host
    while True:
        try:
            tvm_server._listen_loop(listener, bound.port, key, tuple(tracker), None, advertised)
        except (RuntimeError, IndexError, ValueError) as error:  # no tracker yet, or a garbled greeting
            log.warning("%s; trying again", error)
            time.sleep(1)


def _serve_session(connection: socket.socket, client: Any, *_: object) -> None:
    connection.setblocking(True)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    hang_ups, descriptor = select.poll(), connection.fileno()
    hang_ups.register(connection, select.POLLRDHUP)
    with connection, tempfile.TemporaryDirectory(prefix="sdtvm-") as folder:
        command = [*child.command("sdtvm.tuning.server"), folder, str(descriptor), str(descriptor)]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[descriptor])
        log.info("a session from %s has begun", client[0])
        try:
            while (status := process.poll()) is None and not hang_ups.poll(50):
                pass
        finally:
            process.kill()
            process.wait()
    log.info("the session has %s", f"crashed with signal {-status}" if status and status < 0 else "ended")
