"""The measuring process. It keeps a task's operands resident, and packs, checks and times candidates."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tvm.rpc  # noqa: F401 (registers the server loop)
import tvm_ffi

import sdtvm
from sdtvm.errors import Error, TuningError
from sdtvm.machine.devices import limits_of, require_device
from sdtvm.machine.target import as_target
from sdtvm.measure.loop import Bench, open_bench
from sdtvm.measure.parts import Job
from sdtvm.measure.processes import child
from sdtvm.measure.processes.client import ENTRY_POINT
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.storage.temporary import writing
from sdtvm.strategy.loader import StrategyFile

Reply = dict[str, Any]

_GRACE_SECONDS = 2  # after the caller has given up


class _Service:
    def __init__(self, folder: Path) -> None:
        self._folder, self._benches = folder, list[Bench]()

    def __call__(self, method: str, timeout: float, *arguments: Any) -> str:
        """The alarm ends a process that hangs, where the caller is too far away to do so."""
        signal.setitimer(signal.ITIMER_REAL, timeout + _GRACE_SECONDS)
        try:
            reply = getattr(self, str(method))(*arguments)
        except (Error, MemoryError, OSError) as error:
            reply = {"error": str(error) or "the machine is out of memory"}
        signal.setitimer(signal.ITIMER_REAL, 0)
        return json.dumps(reply)

    def greet(self) -> Reply:
        return {"pid": os.getpid(), "version": sdtvm.__version__}

    def machine(self, option: str | None) -> Reply:
        target = as_target(option and str(option))
        require_device(target)
        return {"target": str(target), "limits": asdict(limits_of(target))}

    def write(self, name: str, offset: int, content: bytes) -> Reply:
        with writing("the matrix", TuningError), (self._folder / Path(str(name)).name).open("ab") as file:
            file.truncate(offset)
            file.write(bytes(content))
        return {}

    def open_task(self, description: str) -> Reply:
        self._benches.clear()
        self._benches.append(open_bench(description, self._folder))
        return {}

    def measure(self, path: str, text: str, plan: str, cutoff: float | None, *binaries: bytes) -> Reply:
        job = Job(Plan.from_json(plan), list(map(Binary.from_bytes, binaries)), cutoff)
        return self._benches[0].measure(StrategyFile(str(path), str(text)), job)


def main() -> None:
    """Serve one TVM RPC session. The command line ends with a folder and the two file descriptors."""
    folder = Path(sys.argv[-3])
    child.exit_with_parent(lambda: shutil.rmtree(folder, ignore_errors=True))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    tvm_ffi.register_global_func(ENTRY_POINT, _Service(folder).__call__)
    read, write = map(int, sys.argv[-2:])
    send, receive = (lambda data: os.write(write, data)), (lambda count: os.read(read, count))
    tvm_ffi.get_global_func("rpc.ServerLoop")(send, receive)
