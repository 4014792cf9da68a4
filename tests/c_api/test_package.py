"""The installed package, as an outside project meets it."""

import os
import re
import runpy
import shutil
import subprocess

import pytest

from tests.c_api.building import build, run
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "csrc" / "example"


@pytest.mark.parametrize("backend", ["cpu", "real_gpu"], indirect=True)
def test_the_example_solves_a_system(backend, prefix, path, tmp_path, monkeypatch):
    on_gpu = backend.target != "llvm"
    if on_gpu and shutil.which("nvcc") is None:
        pytest.skip("needs nvcc")
    build(EXAMPLE, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWITH_GPU={on_gpu}")
    monkeypatch.setattr("sys.argv", ["", str(path), backend.target])
    runpy.run_path(str(EXAMPLE / "export_poisson.py"))
    solver = tmp_path / "build" / ("cg_gpu" if on_gpu else "cg_cpu")
    for threads in ("", "1", "3"):
        report = run(solver, path, env=os.environ | {"TVM_NUM_THREADS": threads})
        steps, error = re.fullmatch(r"(\d+) steps, error (\S+)\n", report).groups()
        assert 100 < int(steps) < 400
        assert float(error) < 1e-8
    failed = subprocess.run([solver, EXAMPLE / "CMakeLists.txt"], capture_output=True, text=True)
    assert (failed.returncode, "is not an sdtvm export" in failed.stderr) == (1, True)


def test_it_exports_what_the_header_declares_and_needs_only_the_system(prefix):
    library, header = prefix / "lib" / "libsdtvm.so", (prefix / "include" / "sdtvm.h").read_text()
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()}
    assert exported == set(re.findall(r"(sdtvm_\w+)\(", header))
    needed = set(re.findall(r"NEEDED.*\[lib([^.]+)", run("readelf", "-d", library)))
    assert {"c", "z"} <= needed <= {"c", "z", "m", "dl", "pthread", "stdc++", "gcc_s"}


@pytest.mark.usefixtures("prefix")
def test_a_missing_package_is_named(tmp_path):
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_dlpack=ON"
    with pytest.raises(pytest.skip.Exception, match=r"needs the package dlpack. Install it \(libdlpack-dev"):
        build(ROOT, tmp_path, hidden)
