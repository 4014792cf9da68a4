"""An export replaces no file of the user's, and a full disk ends no process."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sdtvm
from tests.support.processes import script

A = sp.eye_array(3, format="csr")


@pytest.mark.parametrize("op", ["spmv", "sddmm", "spgemm"])
def test_an_export_replaces_only_an_empty_file_or_another_export(op, tmp_path):
    kernel, path, link = sdtvm.build(op, A, target="llvm"), tmp_path / "b.dat", tmp_path / "link"
    path.touch()
    for _ in range(2):
        kernel.export(path)
    with path.open("wb") as file:
        scipy.io.mmwrite(file, A)
    link.symlink_to(path)
    for name in (path, link):
        with pytest.raises(sdtvm.InputError, match=r"is not an sdtvm export; .* overwrite=True"):
            kernel.export(name)
    assert np.array_equal(scipy.io.mmread(path).toarray(), np.eye(3))
    kernel.export(path, overwrite=True)
    assert sdtvm.load(path).shape == (3, 3)


ON_A_FULL_DISK = """
import os, pathlib, subprocess, tempfile, numpy as np, pytest, scipy.sparse as sp, sdtvm

A, folder = sp.eye_array(3), os.environ["TMPDIR"]
sdtvm.build("spmv", 2 * A, target="llvm", dtype="float32").export(sys.argv[1])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "none", folder], check=True)
sdtvm.runtime.cpu_launch._load.cache_clear()
for call in (lambda: sdtvm.build("spmv", A, target="llvm"), lambda: sdtvm.load(sys.argv[1])(np.ones(3, "f"))):
    with pytest.raises(sdtvm.Error, match="No space left.*set TMPDIR"):
        call()
"""


@pytest.mark.slow
def test_a_full_temporary_folder_is_an_error(tmp_path, monkeypatch):
    apart = [shutil.which("unshare") or "false", "--map-root-user", "--mount"]
    if subprocess.run([*apart, "mount", "-t", "tmpfs", "none", tmp_path], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    (tmp_path / "small").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "small"), "SDTVM_CACHE_DIR": str(tmp_path / "cache")}
    popen = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda command, **named: popen([*apart, *command], **named))
    with script(ON_A_FULL_DISK, tmp_path / "kernel", env=environment) as process:
        assert process.wait() == 0
