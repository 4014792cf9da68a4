"""An edit to the sources never meets a stale binary. Each process runs a copy of the package."""

import shutil

import pytest

from tests.support.processes import ROOT, printed

START = """
import json, sys
from pathlib import Path
from sdtvm.imports.fingerprint import fingerprint
def edit(name, old="\\n", new="\\n\\n"):
    (path := Path(name)).write_text(path.read_text().replace(old, new, 1))
"""
GATHER = """
from scipy.sparse import eye_array
from sdtvm.compiler.binaries import PlanBinaries
from sdtvm.plan import Plan, Settings, Tiling
from sdtvm.task import make_task
task, _ = make_task("spmv", eye_array(4), target="cuda -arch=sm_90")
def block():
    return PlanBinaries(task, Plan("row_split", Settings(lanes=1), Tiling(32)))["gather"].block[0]
"""
PASS = '"sdtvm/passes/spread_loop.py"'


@pytest.fixture
def run(tmp_path, own_keys):
    for name in ("sdtvm", "schedules"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return lambda text, shown: printed(f"{START}{text}\nprint(json.dumps({shown}))", cwd=tmp_path)


@pytest.mark.slow
def test_a_pass_edited_under_a_running_process_spoils_no_key(run):
    """The process takes its digest, and only then imports the pass."""
    halve = f'edit({PASS}, "_THREADS = 256", "_THREADS = 0x80")'
    assert run(f"{GATHER}assert fingerprint()\n{halve}", "block()") == 128
    restore = f'edit({PASS}, "_THREADS = 0x80", "_THREADS = 256")'
    assert run(f"{restore}{GATHER}", "[block(), 'tvm' in sys.modules]") == [256, True]
    assert run(GATHER, "[block(), 'tvm' in sys.modules]") == [256, False]
    assert run(f"{halve}{GATHER}", "block()") == 128


def test_it_follows_the_text_and_not_the_place(run):
    assert (first := run("", "fingerprint()")) == printed(f"{START}print(json.dumps(fingerprint()))")
    assert run(f"edit({PASS})", "fingerprint()") not in (None, first)


@pytest.mark.parametrize(
    "steps",
    [
        "import sdtvm.plan; edit('sdtvm/plan.py')",
        "import importlib, sdtvm.plan; fingerprint(); edit('sdtvm/plan.py'); importlib.reload(sdtvm.plan)",
        "import sdtvm.plan as p; p.WARP = 16; import sdtvm.formats.spgemm.product_map; p.WARP = 32",
        "del sys.meta_path[0]; import sdtvm.plan",
    ],
    ids=["edited after its import", "reloaded", "a patch was copied", "not seen by the hook"],
)
def test_a_process_that_departs_from_the_files_has_none(run, steps):
    assert run(steps, "fingerprint()") is None
