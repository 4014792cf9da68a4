"""The samples of stored data. When a format changes, keep the old folder and write a new one beside it:

python -m tests.stored.samples tests/stored/format_2

The exports of all formats lie in one archive, where their common code takes room only once.
"""

import io
import lzma
import math
import os
import shutil
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
from tvm.script import tirx as T

import sdtvm
from sdtvm.runtime.limits import Limits

TARGETS = {"cpu": "llvm -mcpu=x86-64", "gpu": "cuda -arch=sm_90"}
TRIALS = 3

TASKS = {
    "spmv": ("spmv", {"dtype": "float64"}),
    "mean": ("spmm", {"k": 8, "reduce": "mean", "epilogue": "bias"}),
    "min_plus": (sdtvm.Operator("min_plus", term=lambda a, x: a + x, combine=T.min, identity=math.inf), {}),
    "sddmm": ("sddmm", {"k": 8}),
    "spgemm": ("spgemm", {}),
}
EXPORTED = ("spmv", "mean", "sddmm", "spgemm")
FOLDERS = sorted(Path(__file__).parent.glob("format_*"))
ARCHIVE = Path(__file__).with_name("exports.tar.xz")


@cache
def archived():
    with tarfile.open(ARCHIVE) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def archive(exports):
    with tarfile.open(ARCHIVE, "w:xz", preset=6 | lzma.PRESET_EXTREME) as file:
        for name in sorted(exports, key=lambda name: name.split("/")[::-1]):
            member = tarfile.TarInfo(name)
            member.size = len(exports[name])
            file.addfile(member, io.BytesIO(exports[name]))


def unpacked(folder, backend, name, into):
    """The path of a sample export."""
    place = "cpu" if backend.target == "llvm" else "gpu"
    (into / name).write_bytes(archived()[f"{folder.name}/{place}_{name}.sdtvm"])
    return into / name


def matrix():
    """By a formula, which no release of NumPy can change. Its entries are in no order, and some repeat."""
    n = np.arange(400)
    return sp.coo_array((np.float32(n % 5 - 2), (n * n % 61, n * 7 % 60 + n % 2)), (61, 61))


def on_one_processor():
    """Records are keyed by the device, so the samples are of one that every machine can pretend to be."""
    return patch("sdtvm.task.limits_of", lambda *_: Limits("a processor", "x86-64", 2, 1 << 25, 1 << 34))


def write(folder):
    folder.mkdir()
    exports = dict(archived())
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, SDTVM_CACHE_DIR=scratch):
        for place, target in TARGETS.items():
            for name in EXPORTED:
                (op, options), export = TASKS[name], Path(scratch, "export")
                kernel = sdtvm.build(op, matrix(), target=target, **options)
                kernel.export(export, **({"transpose": True} if name == "spmv" else {}))
                exports[f"{folder.name}/{place}_{name}.sdtvm"] = export.read_bytes()
        with on_one_processor():
            sdtvm.tune_all(workloads(), max_trials=TRIALS * len(TASKS), work_dir=folder / "work")
        shutil.copytree(Path(scratch, "records"), folder / "records")
    archive(exports)


def workloads():
    return [sdtvm.Workload(op, matrix(), target=TARGETS["cpu"], **options) for op, options in TASKS.values()]


if __name__ == "__main__":
    write(Path(sys.argv[1]))
