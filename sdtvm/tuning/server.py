"""The measuring process. It keeps a task's operands resident, and packs, checks and times candidates."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path

import tvm.rpc  # noqa: F401 (registers the server loop)
import tvm_ffi

from sdtvm.errors import Error
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.strategy.loader import StrategyFile
from sdtvm.tuning import child
from sdtvm.tuning.benches import Bench, open_bench
from sdtvm.tuning.parts import Job


def main() -> None:
    """Serve one TVM RPC session. The command line ends with the task's folder and the two pipes."""
    folder = Path(sys.argv[-3])
    child.exit_with_parent(lambda: shutil.rmtree(folder, ignore_errors=True))
    benches: list[Bench] = []

    def open_task(description: str) -> str:
        benches.clear()
        try:
            benches.append(open_bench(description, folder))
        except (Error, MemoryError) as error:
            return str(error) or "the machine is out of memory"
        return ""

    def measure(path: str, text: str, plan: str, cutoff: float | None, *binaries: bytes) -> str:
        job = Job(Plan.from_json(plan), list(map(Binary.from_bytes, binaries)), cutoff)
        return json.dumps(benches[0].measure(StrategyFile(str(path), str(text)), job))

    for name, function in (("pid", os.getpid), ("open_task", open_task), ("measure", measure)):
        tvm_ffi.register_global_func(f"sdtvm.runner.{name}", function)
    read, write = map(int, sys.argv[-2:])
    send, receive = (lambda data: os.write(write, data)), (lambda count: os.read(read, count))
    tvm_ffi.get_global_func("rpc.ServerLoop")(send, receive)
