"""A child process that may run a proposal: isolated, limited, and frozen except while it is being asked."""

from __future__ import annotations

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from sdtvm.errors import TuningError
from sdtvm.errors.text import one_line, printable
from sdtvm.measure.processes import child
from sdtvm.measure.sandbox import isolation
from sdtvm.storage.temporary import writing

Announce = Callable[..., None]
"""By which a service names the stage that it begins, and optionally the place."""

STAGES = ("load", "lower", "compile", "pack", "check", "measure")

_POLL_SECONDS = 0.02  # in which a process can fill some tens of megabytes
_MOST_PROCESSES, _MOST_ANSWER_BYTES, _MOST_MESSAGE = 16, 1 << 20, 4000


class Failure(Exception):
    """A step did not end well. The message begins with its stage."""


@dataclass(frozen=True)
class Allowance:
    seconds: float
    """For each request."""
    memory_bytes: int | None
    """For all of its processes together, and for any one file. None is a third of what is free."""


class Sandbox:
    """It serves an instance of the class `service`, and may read `folder` and write only in `scratch`."""

    def __init__(
        self, service: type, folder: Path, scratch: Path, allowance: Allowance, has_gpu: bool
    ) -> None:
        self._folder, self._seconds = folder, allowance.seconds
        self._memory_bytes = allowance.memory_bytes or psutil.virtual_memory().available // 3
        self._stage, self._place, self._pending = "load", "", b""
        with writing("the sandbox's files", TuningError):
            scratch.mkdir()
            if not (link := folder / "sdtvm").exists():  # beside a checkout's package lie the user's files
                link.symlink_to(isolation.PACKAGE)
            self._log = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (no name, so no link can replace it)
        visible = [*isolation.software(), str(folder)]
        readable, writable = isolation.landlock_paths(visible, scratch, has_gpu)
        self._channel, theirs = socket.socketpair()
        terms = {"service": f"{service.__module__}.{service.__name__}", "channel": theirs.fileno()}
        terms |= {"readable": readable, "writable": writable, "file_bytes": self._memory_bytes}
        python = child.command("sdtvm.measure.sandbox.sandbox_main", [folder, *isolation.import_path()])
        with theirs:
            self._process = psutil.Popen(
                [*isolation.bubblewrap(visible, scratch, has_gpu), *python, json.dumps(terms)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                cwd=scratch,
                env=isolation.environment(scratch),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def share(self, path: Path) -> str:
        """The name by which it reads a file in its folder."""
        return str(path)

    def ask(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        """What the method returned, as JSON. It is a proposal's word if one has run here."""
        self._signal(signal.SIGCONT)
        try:
            with suppress(ConnectionError):  # it has ended, and the answer says how
                self._channel.sendall(json.dumps([method, *arguments]).encode() + b"\n", socket.MSG_NOSIGNAL)
            return self._await_result(seconds or self._seconds)
        finally:
            self._signal(signal.SIGSTOP)  # so that it cannot disturb another's timing

    def _await_result(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while True:
            while b"\n" in self._pending:
                line, _, self._pending = self._pending.partition(b"\n")
                if "result" in (answer := self._parse(line)):
                    return answer["result"]
            if time.monotonic() > deadline:
                raise self._failure(f"it did not end in {seconds:.3g} s")
            self._require_within_limits()
            if select.select([self._channel], [], [], _POLL_SECONDS)[0]:
                self._pending += self._receive()

    def _receive(self) -> bytes:
        with suppress(ConnectionError):
            if received := self._channel.recv(1 << 16):
                return received
        raise self._failure(self._last_words())

    def _parse(self, line: bytes) -> dict[str, Any]:
        try:
            answer = dict(json.loads(line))
        except (TypeError, ValueError, RecursionError):
            raise self._failure("its process garbled an answer") from None
        if "error" in answer:
            raise self._failure(answer["error"])
        if answer.get("stage") in STAGES:
            self._stage, self._place = answer["stage"], one_line(answer.get("place", ""), 400)
        return answer

    def _require_within_limits(self) -> None:
        processes, used = self._processes(), 0
        for process in processes:
            with suppress(psutil.Error):
                used += process.memory_info().rss
        if used > self._memory_bytes:
            raise self._failure(f"it took more than {self._memory_bytes:,} bytes of memory")
        if len(processes) > _MOST_PROCESSES:
            raise self._failure(f"it started more than {_MOST_PROCESSES} processes")
        if len(self._pending) > _MOST_ANSWER_BYTES:
            raise self._failure("its process garbled an answer")

    def _last_words(self) -> str:
        try:
            status = self._process.wait(2)
        except psutil.TimeoutExpired:
            return "it closed its connection"
        number = -status if status < 0 else status - 128  # as bubblewrap passes a signal on
        fate = (
            f"crashed ({signal.Signals(number).name})" if 0 < number < 32 else f"exited with status {status}"
        )
        size = os.fstat(self._log.fileno()).st_size
        said = os.pread(self._log.fileno(), 1000, max(size - 1000, 0)).decode(errors="replace")
        return f"its process {fate}\n{said}"

    def _failure(self, message: object) -> Failure:
        """It goes to the model, so it loses the folders that would name the user."""
        text = str(message)
        for folder in (
            self._folder / "given",
            self._folder,
            isolation.PACKAGE.parent,
            sys.prefix,
            Path.home(),
        ):
            text = text.replace(f"{folder}/", "") if len(str(folder)) > 1 else text
        text = re.sub(r"/?sdtvm-\w{8}/?", "", text)  # temporary folders, whose names tell the model nothing
        place = f"{self._place}: " if self._place else ""
        return Failure(f"{self._stage}: {place}{printable(text, _MOST_MESSAGE)}")

    def _processes(self) -> list[psutil.Process]:
        try:
            return [self._process, *self._process.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    def _signal(self, number: int) -> None:
        for process in self._processes():
            with suppress(psutil.Error):
                process.send_signal(number)

    def close(self) -> None:
        self._signal(signal.SIGSTOP)  # or one might start another in between
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._channel.close()
        self._log.close()
