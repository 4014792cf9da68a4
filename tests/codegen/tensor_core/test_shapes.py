"""Block shapes beyond the first guess, and their machine code."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.compiler.lowering import compile_plan
from sdtvm.runtime.binary import Variant
from sdtvm.strategy import Hardware, Plan, Settings, Tiling
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from tests.support.backends import stand_in
from tests.support.compare import assert_same, reference
from tests.support.emulator import EmulatedGpu
from tests.support.matrices import operand
from tests.support.tensor_plans import allowances, offered, sample


def written_out(name, tiling, **settings):
    usual = {"least_fill": 0, "exact": False, "blocks": 5, "least_piece": 1}
    rest = {"long_rows": 0, "rest_per_lane": 8, "rest_run": 1}
    return Plan(
        name, Settings(**usual, **rest, **settings, width=tiling.tile_width), tiling, Hardware(1, 255)
    )


# Between them: narrow copies, warps both ways, more rows than lanes, deep steps, short and long rings.
SHAPES = [
    (
        "float16",
        100,
        written_out("tensor_windows", Tiling(2, 32, 2, 2), height=8, depth=16, warps_down=1, stages=5),
    ),
    (
        "bfloat16",
        16,
        written_out("tensor_tiles", Tiling(32, 2, 8), height=128, depth=32, warps_down=2, stages=2),
    ),
    (
        "float32",
        70,
        written_out("tensor_tiles", Tiling(4, 32, 2), height=32, depth=32, warps_down=2, stages=4),
    ),
    ("float16", 136, written_out("two_four", Tiling(16, 16, 8), height=64, depth=64, warps_down=2, stages=3)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "k", "plan"), SHAPES, ids=lambda value: getattr(value, "strategy", None))
def test_any_shape_means_what_csr_means(backend, monkeypatch, dtype, k, plan):
    monkeypatch.setattr("sdtvm.strategy.row_wise.MAX_GROWTH", 1000)
    A = sample(plan.strategy)
    X, kernel = operand(A, k), backend.build("spmm", A, k=k, plan=plan, **allowances(dtype))
    for result in backend.results(kernel, X.astype(dtype)):
        assert_same(result, reference(A, X).astype(dtype).astype(np.float64), dtype)


@pytest.fixture
def in_place(emulated, monkeypatch):
    """The emulator, reading operands where they lie."""
    stand_in(monkeypatch, lambda *_: EmulatedGpu(ordinal=None))
    return emulated


def test_offsets_into_x_pass_32_bits(in_place):
    near, plan = sample("tensor_windows"), offered("tensor_windows", "float32", 32)[0]
    far = 2**31 // 32
    A = sp.csr_array((near.data, near.indices + far, near.indptr), (near.shape[0], near.shape[1] + far))
    X = np.zeros((A.shape[1], 32), np.float16)  # 4 GB, of which only the end is ever touched
    X[far:] = operand(near, 32)
    kernel = in_place.build("spmm", A, k=32, plan=plan, **allowances("float16"))
    assert_same(kernel(X), reference(near, X[far:]).astype(np.float16).astype(np.float64), "float16")


def test_a_plan_for_float32_is_right_in_half_precision_and_misaligned(in_place):
    A, plan = sample("tensor_windows"), offered("tensor_windows", "float32", 32)[0]
    kernel = in_place.build("spmm", A, k=32, plan=plan, **allowances("float16"))
    for skipped in (0, 1):
        X = np.empty(A.shape[1] * 32 + skipped, np.float16)[skipped:].reshape(-1, 32)
        X[:] = operand(A, 32)
        assert_same(kernel(X), reference(A, X).astype(np.float16).astype(np.float64), "float16")


@pytest.mark.parametrize(
    ("name", "dtype", "arch", "instructions"),
    [
        ("tensor_windows", "float32", "sm_80", ["HMMA.1688.F32.TF32"]),
        ("tensor_tiles", "float16", "sm_90", ["HMMA.16816.F32", "LDSM.16.MT88.4"]),
        ("two_four", "bfloat16", "sm_90", ["HMMA.SP.16832.F32.BF16", "LDSM.16.MT88.4"]),
    ],
)
def test_the_first_guess_compiles_to_tensor_instructions_and_hardly_spills(
    name, dtype, arch, instructions, tmp_path
):
    plan = offered(name, dtype, 128)[0]
    task, _ = make_task("spmm", sample(name), target=f"cuda -arch={arch}", k=128, **allowances(dtype))
    binary = compile_plan(task.prim_func(), find(name), plan, task.target, Variant(128, plan.schedule.vector))
    # At 80 registers one word spills, and a multiprocessor holds a block more.
    frame, spilled = (8, 4) if (name, dtype, arch) == ("tensor_tiles", "float16", "sm_90") else (0, 0)
    found = re.search(r"(\d+) bytes stack frame, (\d+) bytes spill stores", binary.log)
    assert int(found[1]) <= frame, binary.log
    assert int(found[2]) <= spilled, binary.log
    if shutil.which("cuobjdump") is None:
        pytest.skip("needs cuobjdump")
    (tmp_path / "kernel.cubin").write_bytes(binary.image)
    code = subprocess.check_output(["cuobjdump", "-sass", tmp_path / "kernel.cubin"], text=True)
    assert all(instruction in code for instruction in [*instructions, "LDGSTS", "STG.E.128"])
