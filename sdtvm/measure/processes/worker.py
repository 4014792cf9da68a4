"""The measuring process. It keeps a task's operands resident, and packs, checks and times candidates."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tvm.rpc  # noqa: F401 (registers the server loop)
import tvm_ffi

import sdtvm
from sdtvm.errors import Error, InputError, TuningError
from sdtvm.machine.devices import limits_of, open_device, present_gpu, require_device
from sdtvm.machine.target import as_target
from sdtvm.measure.description import Description
from sdtvm.measure.loop import Measurer
from sdtvm.measure.parts import Job
from sdtvm.measure.processes import child
from sdtvm.measure.processes.client import ENTRY_POINT
from sdtvm.measure.sandbox import isolation
from sdtvm.measure.sandbox.measure_worker import MeasureWorker
from sdtvm.measure.sandbox.process import Allowance, Failure, Sandbox
from sdtvm.measure.temporary import temporary_folder
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.gpu import Gpu
from sdtvm.storage.temporary import writing
from sdtvm.strategy.loader import StrategyFile, install

Reply = dict[str, Any]

_GRACE_SECONDS = 2  # after the caller has given up


class _Service:
    def __init__(self, folder: Path) -> None:
        self._folder, self._cleanup = folder.resolve(), ExitStack()
        self._measurer: Measurer | None = None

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

    def open_gpu(self, target: str, ordinal: int) -> Reply:
        if isinstance(gpu := open_device(as_target(str(target)), ordinal), Gpu):
            with gpu.current():  # which creates the context
                pass
        return {}

    def write(self, name: str, offset: int, content: bytes) -> Reply:
        path = self._folder / Path(str(name)).name
        with writing("the matrix", TuningError), path.open("ab") as file:
            file.truncate(offset)
            file.write(bytes(content))
        return {"path": str(path)}

    def open_task(self, path: str) -> Reply:
        self._measurer = None  # the device may lack room for both
        description = Description.load(Path(str(path)))
        gpu = present_gpu(description.task.target, description.task.device)
        self._measurer = Measurer.open(description.on(gpu))
        return {}

    def measure(self, path: str, text: str, plan: str, cutoff: float | None, *binaries: bytes) -> Reply:
        assert self._measurer is not None
        try:
            install(StrategyFile(str(path), str(text)))
        except InputError as error:
            return {"error": f"pack: {error}"}
        job = Job(Plan.from_json(plan), list(map(Binary.from_bytes, binaries)), cutoff)
        return self._measurer.measure(job)._asdict()

    def require_sandbox(self, allow_unsandboxed: bool) -> Reply:
        isolation.require_sandbox(allow_unsandboxed)
        return {}

    def open_sandbox(
        self, allow_unsandboxed: bool, seconds: float, memory_bytes: int | None, has_gpu: bool
    ) -> Reply:
        """A proposal's machine code runs there, and never in this process."""
        isolation.require_sandbox(allow_unsandboxed)
        scratch = Path(self._cleanup.enter_context(temporary_folder(self._folder))) / MeasureWorker.__name__
        sandbox = Sandbox(MeasureWorker, self._folder, scratch, Allowance(seconds, memory_bytes), has_gpu)
        self._sandbox = self._cleanup.enter_context(closing(sandbox))
        return {}

    def ask_sandbox(self, request: str, seconds: float) -> Reply:
        try:
            return {"result": self._sandbox.ask(*json.loads(request), seconds=seconds)}
        except Failure as failure:
            return {"failure": str(failure)}

    def close_sandbox(self) -> Reply:
        self._cleanup.close()
        return {}


def main() -> None:
    """Serve one TVM RPC session. The command line ends with a folder and the two file descriptors."""
    folder = Path(sys.argv[-3])
    child.exit_with_parent(lambda: shutil.rmtree(folder, ignore_errors=True))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    tvm_ffi.register_global_func(ENTRY_POINT, _Service(folder).__call__)
    read, write = map(int, sys.argv[-2:])
    send, receive = (lambda data: os.write(write, data)), (lambda count: os.read(read, count))
    tvm_ffi.get_global_func("rpc.ServerLoop")(send, receive)
