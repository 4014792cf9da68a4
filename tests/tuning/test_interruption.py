"""A tuning script, with no __main__ guard, that is ended from outside."""

import os
import signal
import sys

import psutil
import pytest

from tests.support.processes import ROOT, is_gone, wait_for

SCRIPT = """
import sys, time, scipy.sparse as sp, sdtvm
sdtvm.strategy.load(sys.argv[1])
sdtvm.tune("spmv", sp.eye_array(9), target="llvm")
"""
HANGING = """
import pathlib, time
from sdtvm.strategy import *

class Hanging(Strategy):
    name = "hanging"
    promise = lambda self, task: 1000
    plans = lambda self, task: [Plan(self.name, Settings(), Tiling(32))]
    formats = lambda self, plan: [Csr(32)]

    def pack(self, pattern, plan):
        pathlib.Path(__file__).with_name("hanging").touch()
        time.sleep(3600)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "ending"),
    [("starting", signal.SIGINT), ("hanging", signal.SIGINT), ("hanging", signal.SIGKILL)],
)
def test_it_ends_and_leaves_no_process_or_folder(ctrl_c, tmp_path, moment, ending):
    (tmp_path / "strategy.py").write_text(HANGING)
    command = [sys.executable, "-c", SCRIPT, tmp_path / "strategy.py"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    script = psutil.Popen(command, cwd=ROOT, env=environment, start_new_session=True)
    try:
        if moment == "hanging":
            wait_for((tmp_path / "hanging").exists)
        else:
            wait_for(lambda: list(tmp_path.glob("sdtvm-*")) and len(script.children()) > 1)
        children = script.children()
        if ending == signal.SIGINT:
            os.killpg(script.pid, ending)  # as a terminal does
        else:
            script.send_signal(ending)
        assert script.wait(25) == -ending
        wait_for(lambda: all(map(is_gone, children)))
        assert not list(tmp_path.glob("sdtvm-*"))
    finally:
        if not is_gone(script):
            script.kill()
