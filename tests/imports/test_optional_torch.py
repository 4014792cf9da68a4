"""sdtvm keeps torch from TVM, and from nobody else."""

import pytest
from scipy.sparse import save_npz

from sdtvm.testing.awkward import even
from tests.support.processes import printed, python

pytest.importorskip("torch")

IN_THREADS = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, sdtvm
from scipy.sparse import eye_array
A, build = eye_array(8, dtype=np.float32), sdtvm.build
with ThreadPoolExecutor(4) as pool:
    kernels = list(pool.map(lambda op: build(op, A, target="llvm"), ("spmv", "spmm", "sddmm", "spgemm")))
loaded = ["tvm" in sys.modules, "torch" in sys.modules]
import torch
print(json.dumps([*loaded, kernels[0](torch.arange(8.0)).tolist()]))
"""


@pytest.mark.slow
def test_threads_compile_without_torch_and_the_user_imports_it_later(own_keys):
    assert printed(IN_THREADS) == [True, False, list(range(8))]


@pytest.mark.slow
def test_the_users_own_import_of_tvm_is_left_alone():
    assert printed("import json, sys, sdtvm, tvm_ffi; print(json.dumps('torch' in sys.modules))")


@pytest.mark.slow
def test_neither_the_command_nor_its_children_import_it(tmp_path, monkeypatch):
    mark = tmp_path / "imported"
    (tmp_path / "torch.py").write_text(f"open({str(mark)!r}, 'w')\nraise ImportError\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    save_npz(tmp_path / "A.npz", even())
    with python("-m", "sdtvm", "tune", tmp_path / "A.npz", "--target=llvm", "--max-trials=2") as command:
        assert command.wait() == 0
    assert not mark.exists()
    printed("import tvm_ffi; print(0)")
    assert mark.exists()
