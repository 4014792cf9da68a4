"""Nsight Compute's view of the library's best kernel, where that profiler is installed and may count."""

from __future__ import annotations

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from sdtvm.measure.processes import child
from sdtvm.measure.sandbox.measure_worker import MeasureWorker
from sdtvm.runtime.binary import Binary

_SECTIONS = ("SpeedOfLight", "Occupancy", "MemoryWorkloadAnalysis", "SchedulerStats", "WarpStateStats")
_COLUMNS = ("Kernel Name", "Metric Name", "Metric Value", "Metric Unit")


def ncu_figures(binaries: Sequence[Binary], files: Sequence[Path], seconds: float) -> list[str]:
    """A line for each metric, or none. It changes no clock, and leaves the caches warm as in tuning."""
    if (program := shutil.which("ncu")) is None or seconds <= 0:
        return []
    kernels = "|".join(re.escape(binary.symbol) for binary in binaries)
    command = [program, "--csv", "--clock-control", "none", "--cache-control", "none"]
    command += ["--kernel-name", f"regex:^({kernels})$", "--launch-count", str(len(binaries))]
    command += [word for section in _SECTIONS for word in ("--section", section)]
    command += [*child.command(__name__), *map(str, files)]
    with suppress(OSError, subprocess.TimeoutExpired):
        return _figures(_output_of(command, seconds))
    return []


def _output_of(command: Sequence[str], seconds: float) -> str:
    with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, start_new_session=True) as ncu:
        try:
            return ncu.communicate(timeout=seconds)[0].decode(errors="replace")
        finally:
            if ncu.returncode is None:  # with the process that it profiles
                os.killpg(ncu.pid, signal.SIGKILL)


def _figures(output: str) -> list[str]:
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    cells = ([row.get(column) or "" for column in _COLUMNS] for row in rows)
    return [f"{kernel}: {metric} = {value} {unit}".strip() for kernel, metric, value, unit in cells if metric]


def main() -> None:
    """What ncu runs. It holds nothing of a proposal, and so needs no sandbox."""
    worker = MeasureWorker(lambda *_: None)
    worker.open(*sys.argv[-2:])
    worker.check_baseline()
