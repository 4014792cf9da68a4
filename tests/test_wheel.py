"""The wheel holds every file of the package, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.processes import ROOT, WITHOUT_TORCH

FOLDERS = {"sdtvm": "sdtvm", "schedules": "sdtvm/schedules"}
"""In the checkout, and in the wheel."""
JOB = """
import numpy as np, scipy.sparse as sp, sdtvm

A, x = sp.random_array((300, 300), density=0.1, rng=0), np.ones(300)
assert np.allclose(sdtvm.build("spmv", A, target="llvm")(x), A @ x)
print(sdtvm.strategy.loader.LIBRARY)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since setuptools leaves files beside the source and trusts those that it finds."""
    pytest.importorskip("setuptools", minversion="70.1")
    copy = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True)
    (path,) = copy.glob("dist/sdtvm-*-py3-none-any.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_it_holds_the_package_and_the_strategies_and_nothing_else(wheel):
    expected = {
        f"{inside}/{path.relative_to(ROOT / folder)}"
        for folder, inside in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.slow
def test_it_builds_a_kernel_with_its_own_strategies(wheel, tmp_path):
    wheel.extractall(tmp_path)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "text": True}
    library = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH + JOB], **options)
    assert library.strip() == str(tmp_path / FOLDERS["schedules"])
