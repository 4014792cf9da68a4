"""The wheel, built from the sdist, holds every file of the package, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import sdtvm
from tests.support.processes import ROOT, WITHOUT_TORCH

FOLDERS = {"sdtvm": "sdtvm", "schedules": "sdtvm/schedules"}
"""In the checkout, and in the wheel."""
BESIDE = "csrc", "docs", "examples"
"""In the sdist only."""
JOB = """
import numpy as np, scipy.sparse as sp, sdtvm

A, x = sp.random_array((300, 300), density=0.1, rng=0), np.ones(300)
assert np.allclose(sdtvm.build("spmv", A, target="llvm")(x), A @ x)
print(sdtvm.strategy.loader.LIBRARY)
"""


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)) for path in paths}


def built(kind, source):
    build = f"from setuptools.build_meta import build_{kind}; build_{kind}('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True)
    (path,) = source.glob("dist/*")
    return path


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """Unpacked. It is made from a copy, since setuptools leaves files beside the source and trusts them."""
    pytest.importorskip("setuptools", minversion="70.1")
    copy = tmp_path_factory.mktemp("source")
    for name in (*FOLDERS, *BESIDE):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(path, copy)
    subprocess.run(["tar", "xf", built("sdist", copy)], cwd=copy, check=True)
    return copy / f"sdtvm-{sdtvm.__version__}"


@pytest.fixture(scope="module")
def wheel(sdist):
    with zipfile.ZipFile(built("wheel", sdist)) as archive:
        yield archive


def test_the_sdist_holds_the_c_library_and_the_manual(sdist):
    assert all(files_in(sdist / name) == files_in(ROOT / name) for name in BESIDE)
    assert (sdist / "CMakeLists.txt").exists()


def test_it_holds_the_package_and_the_strategies_and_nothing_else(wheel):
    expected = {f"{inside}/{name}" for folder, inside in FOLDERS.items() for name in files_in(ROOT / folder)}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.slow
def test_it_builds_a_kernel_with_its_own_strategies(wheel, tmp_path):
    wheel.extractall(tmp_path)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "text": True}
    library = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH + JOB], **options)
    assert library.strip() == str(tmp_path / FOLDERS["schedules"])
