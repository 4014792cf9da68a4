"""The samples of stored data. A release keeps the earlier ones, and adds its own under the next number:

python -m tests.stored.samples format_3

They lie in two archives, where what the releases have in common takes room only once.
"""

import io
import lzma
import math
import os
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
from sdtvm.cli.kernels import convert
from sdtvm.runtime.limits import Limits
from sdtvm.strategy import Plan, Settings, Tiling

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
LATER_EXPORTS = {
    "min_plus": TASKS["min_plus"],
    "complex": ("spmv", {"dtype": "complex64"}),
    "attention": (sdtvm.Attention(heads=2, width=4), {}),
}
"""Format 1 has no sample of these."""
SMALL = Plan("row_split", Settings(lanes=1), Tiling(32))
"""Its code takes a third of the room of an untuned plan's."""
EXPORTS, USER_FILES = (Path(__file__).with_name(f"{name}.tar.xz") for name in ("exports", "user_files"))


@cache
def archived(path=EXPORTS):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


FOLDERS = sorted({Path(name).parent for name in archived()})
"""In the archives, one for each release."""


def archive(path, folder, files):
    """As the folder's, beside those of the other folders."""
    kept = {name: content for name, content in archived(path).items() if Path(name).parts[0] != folder.name}
    files = kept | {f"{folder.name}/{name}": content for name, content in files.items()}
    with tarfile.open(path, "w:xz", preset=6 | lzma.PRESET_EXTREME) as file:
        for name in sorted(files, key=lambda name: name.split("/")[::-1]):
            member = tarfile.TarInfo(name)
            member.size = len(files[name])
            file.addfile(member, io.BytesIO(files[name]))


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


def exported(place, name, path):
    if (place, name) == ("gpu", "spgemm"):  # new code for it would take as much room as all the others'
        path.write_bytes(archived()["format_1/gpu_spgemm.sdtvm"])
        convert(path, path)
    else:
        op, options = (TASKS | LATER_EXPORTS)[name]
        is_small = name in LATER_EXPORTS or (place == "gpu" and name != "spmv")
        A = matrix() * (1 + 2j) if name == "complex" else matrix()
        kernel = sdtvm.build(op, A, target=TARGETS[place], plan=SMALL if is_small else None, **options)
        kernel.export(path, **({"transpose": True} if name == "spmv" else {}))
    return path.read_bytes()


def exports():
    """Their bytes, by name."""
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, SDTVM_CACHE_DIR=scratch):
        return {
            f"{place}_{name}.sdtvm": exported(place, name, Path(scratch, "export"))
            for place in TARGETS
            for name in (*EXPORTED, *LATER_EXPORTS)
        }


def workloads():
    return [sdtvm.Workload(op, matrix(), target=TARGETS["cpu"], **options) for op, options in TASKS.values()]


if __name__ == "__main__":
    from tests.stored.user_files import user_files

    archive(EXPORTS, Path(sys.argv[1]), exports())
    archive(USER_FILES, Path(sys.argv[1]), user_files())
