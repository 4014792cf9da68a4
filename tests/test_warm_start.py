"""A process whose plans and binaries are cached loads no compiler."""

import numpy as np
import pytest

import sdtvm
from sdtvm.testing.awkward import even
from tests.support.processes import printed

SHOW = """
modules = [name for name in ("tvm", "tvm_ffi", "torch") if name in sys.modules]
print(json.dumps([results, modules, "libtvm_compiler" in open("/proc/self/maps").read()]))
"""
BUILDS = """
import json, sys
import numpy as np, sdtvm
from scipy.sparse import csr_array, random_array
A = random_array((60, 60), density=0.1, rng=0, dtype=np.float32, format="csr")
X, dense = np.ones((60, 32), np.float32), csr_array(np.ones((128, 128), np.float32))
fused = {"reduce": "max", "epilogue": ["bias", "relu"]}
calls = [
    ("spmv", {}, lambda f: f.T(f(X[:, 0]))),
    ("spmm", fused, lambda f: f(X[:, :5], bias=X[0, :5])),
    ("sddmm", {}, lambda f: f(X, X)),
    ("spgemm", {}, lambda f: f().to_scipy().data),
]
results = [call(sdtvm.build(op, A, target="llvm", **options)).tolist() for op, options, call in calls]
gpu = {"target": "cuda -arch=sm_90"}
results += [sdtvm.build(op, A, **gpu, **options).source for op, options, _ in calls]
results += [sdtvm.build("spmm", dense, **gpu, k=128, dtype="float16", strategy="tensor_groups").source]
"""


@pytest.mark.slow
def test_a_second_process_builds_every_operator_without_tvm(own_keys):
    results, *cold = printed(BUILDS + SHOW)
    assert cold == [["tvm", "tvm_ffi"], True]
    assert printed(BUILDS + SHOW) == [results, [], False]
    for pick in (own_keys / "plans").iterdir():  # as for a new matrix that gets a known plan
        pick.unlink()
    assert printed(BUILDS + SHOW) == [results, [], False]


@pytest.mark.slow
def test_a_repeated_build_imports_only_what_it_runs(own_keys):
    text = (
        "import json, sys, scipy.sparse, sdtvm\n"
        "sdtvm.build('spmv', scipy.sparse.eye_array(8), target='llvm')\n"
        "print(json.dumps(list(sys.modules)))"
    )
    first, second = set(printed(text)), set(printed(text))
    assert {"tvm", "sdtvm.planning.planner", "sdtvm.cost_model.ranking"} <= first - second
    assert not {"sdtvm.export.manifest", "sdtvm.planning.work_folder", "scipy.sparse.csgraph"} & second


def test_a_loaded_export_maps_no_compiler(tmp_path):
    kernel = sdtvm.build("spmv", even(), target="llvm")
    kernel.export(tmp_path / "export")
    loading = (
        "import json, sys, numpy as np, sdtvm\nf = sdtvm.load(sys.argv[1])\n"
        "results = f(np.ones(f.shape[1], f.dtype)).tolist()"
    )
    printed(loading + SHOW, tmp_path / "export")  # which may have to link the runtime's own code
    expected = kernel(np.ones(kernel.shape[1], kernel.dtype)).tolist()
    assert printed(loading + SHOW, tmp_path / "export") == [expected, [], False]
