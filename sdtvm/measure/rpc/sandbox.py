"""A sandbox on a server, which checks and times what a sandbox on this machine has compiled."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdtvm.measure.processes.client import START_SECONDS
from sdtvm.measure.rpc.worker_pool import Server, WorkerPool
from sdtvm.measure.sandbox.process import Allowance, Failure
from sdtvm.task import Task


@dataclass(frozen=True)
class RemoteSandbox:
    """It is used as a Sandbox is."""

    server: Server
    allowance: Allowance

    def share(self, path: Path) -> str:
        try:
            return self.server.share(path, START_SECONDS)
        except OSError as error:
            raise Failure(f"pack: its {path.name} cannot be read: {error.strerror}") from None

    def ask(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        """The server keeps the deadline, and is given time to say so."""
        seconds, request = float(seconds or self.allowance.seconds), json.dumps([method, *arguments])
        reply = self.server.require("ask_sandbox", seconds + START_SECONDS, request, seconds)
        if "failure" in reply:
            raise Failure(reply["failure"])
        return reply["result"]


def require_remote_sandbox(servers: WorkerPool, task: Task, allow_unsandboxed: bool) -> None:
    with servers.lend(task) as server:
        server.require("require_sandbox", START_SECONDS, bool(allow_unsandboxed))


@contextmanager
def remote_sandbox(
    servers: WorkerPool, task: Task, allowance: Allowance, allow_unsandboxed: bool
) -> Iterator[RemoteSandbox]:
    with servers.lend(task) as server:
        try:
            terms = (
                bool(allow_unsandboxed),
                float(allowance.seconds),
                allowance.memory_bytes,
                task.target.is_gpu,
            )
            server.require("open_sandbox", START_SECONDS, *terms)
            yield RemoteSandbox(server, allowance)
        finally:
            if not server.is_spent:  # or else it ends with the measuring process
                server.require("close_sandbox", START_SECONDS)
