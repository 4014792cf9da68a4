"""What sdtvm requires fits beside what its users have."""

import sys
import tomllib

import pytest
from packaging.requirements import Requirement

import sdtvm
from tests.support.command import invoke
from tests.support.processes import ROOT, script
from tests.test_layers import FILES, imported

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TORCH_PINS = {
    "2.10 for CUDA 12": {"cuda-bindings": "12.9.4"},
    "2.11": {"cuda-bindings": "13.0.3", "cuda-toolkit": "13.0.2", "nvidia-cuda-nvrtc": "13.0.88"},
    "2.16": {"cuda-bindings": "13.5.1", "cuda-toolkit": "13.2.2", "nvidia-cuda-nvrtc": "13.2.86"},
}
DISTRIBUTIONS = {
    "cuda": "cuda-bindings",
    "torch_geometric": "torch-geometric",
    "tvm": "apache-tvm",
    "tvm_ffi": "apache-tvm-ffi",
}
"""Those that are not named as their module is."""
TUNE_WITHOUT_XGBOOST = """
sys.modules["xgboost"] = None
import numpy as np, sdtvm
from sdtvm.testing.awkward import even

A = even()
x = np.ones(A.shape[1], A.dtype)
print(np.array_equal(sdtvm.tune("spmv", A, target="llvm", max_trials=3).build()(x), A @ x))
"""


def required(*extras):
    lines = PROJECT["dependencies"] + [
        line for name in extras for line in PROJECT["optional-dependencies"][name]
    ]
    return {requirement.name: requirement.specifier for requirement in map(Requirement, lines)}


def test_all_that_the_package_imports_is_declared():
    modules = {name.partition(".")[0] for path in FILES for name in imported((ROOT / path).read_text())}
    others = {DISTRIBUTIONS.get(name, name) for name in modules - sys.stdlib_module_names - {"sdtvm"}}
    assert others - set(required("cuda", "llm", "pyg")) == {"xgboost"}


@pytest.mark.parametrize("torch", TORCH_PINS)
def test_the_cuda_extra_admits_what_torch_pins(torch):
    own = required("cuda")
    assert [
        name for name, version in TORCH_PINS[torch].items() if name in own and version not in own[name]
    ] == []


def test_torch_has_a_floor():
    assert list(required("torch")["torch"].filter(["2.7.1", "2.8.0", "2.16.0"])) == ["2.8.0", "2.16.0"]


def test_no_install_for_users_replaces_their_xgboost():
    assert not {"xgboost", "xgboost-cpu"} & set(required(*PROJECT["optional-dependencies"].keys() - {"dev"}))


@pytest.mark.slow
def test_tuning_needs_no_xgboost():
    with script(TUNE_WITHOUT_XGBOOST) as process:
        assert process.stdout.read().strip() == "True"


def test_training_says_how_to_get_xgboost(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(sdtvm.Error, match="pip install xgboost-cpu"):
        invoke("train", ROOT / "measurements" / "cpu.jsonl.xz", "--out", tmp_path / "weights.npz")
