"""The warpgroup kernel: its packing, its rings, its refusals and its machine code."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import sdtvm
from sdtvm.codegen.tensor_core import hopper
from sdtvm.compiler.lowering import compile_plan
from sdtvm.formats.swizzled import SwizzledWindows
from sdtvm.matrix import as_matrix
from sdtvm.planning.fit import require_fit
from sdtvm.runtime.binary import Variant
from sdtvm.strategy import Hardware, Tiling
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.tensor_plans import SM_90, allowances, from_mask, offered, sample, with_settings

NAME = "tensor_groups"


def task_for(k, dtype="float16"):
    return make_task("spmm", sample(NAME), target=SM_90, k=k, **allowances(dtype))[0]


def shaped(width, stages, **changes):
    plan = next(plan for plan in offered(NAME, "float16", 128) if plan.representation.width == width)
    return with_settings(plan, stages=stages, **{"blocks": 1} | changes)


def test_a_rows_vectors_change_places_by_its_number():
    pattern = as_matrix(from_mask(np.ones((64, 64)))).pattern
    entries = SwizzledWindows(1, 64, 64, 1).pack(pattern, np.arange(64, dtype=np.int32)).entries
    address = 2 * np.arange(64 * 64)
    np.testing.assert_array_equal(entries[(address ^ (address >> 7 & 7) << 4) // 2], np.arange(64 * 64))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "k", "plan"),
    [
        ("float16", 256, shaped(128, 8)),
        ("bfloat16", 200, shaped(128, 3, blocks=3)),
        ("float16", 131, shaped(128, 4)),
        ("float16", 66, replace(shaped(64, 2), schedule=Tiling(8, 32, 2))),
    ],
    ids=["deep", "ragged", "odd", "shortest"],
)
def test_a_ring_runs_on_across_windows(backend, dtype, k, plan):
    A = sample(NAME)
    X, kernel = operand(A, k), backend.build("spmm", A, k=k, plan=plan, **allowances(dtype))
    for result in backend.results(kernel, X.astype(dtype)):
        assert_same(result, reference(A, X).astype(dtype).astype(np.float64), dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left_out", "fault"),
    [
        ("fence_shared", "no proxy fence"),
        ("await_products", "in flight"),
        ("init_barrier", "not initialised"),
    ],
)
def test_the_emulator_stops_a_broken_ring(monkeypatch, left_out, fault):
    backend, A = BACKENDS["emulated"].activate(monkeypatch), sample(NAME)
    monkeypatch.setattr(hopper, left_out, lambda *_: None)
    kernel = backend.build("spmm", A, k=64, plan=shaped(64, 2), **allowances("float16"))
    with pytest.raises(AssertionError, match=fault):
        kernel(operand(A, 64, np.float16))


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        (shaped(128, 4, height=128), "step is 64x64, not 128x64"),
        (with_settings(shaped(128, 4), width=16), r"\(32, 64, 128\), not 16"),
        (shaped(128, 9), "stages must be an integer from 2 to 8"),
        (replace(shaped(128, 4), schedule=Tiling(8, 16, 8)), "256 threads, and the plan has 128"),
        (replace(shaped(128, 4), hardware=Hardware(1, 64)), "need 96 registers, and the plan has 64"),
    ],
)
def test_a_given_plan_that_does_not_fit_is_refused(plan, reason):
    with pytest.raises(sdtvm.Refusal, match=reason):
        require_fit(task_for(128), plan)


@pytest.mark.parametrize(("width", "dtype"), [(128, "float16"), (64, "bfloat16")])
def test_the_products_overlap_and_nothing_spills(width, dtype, tmp_path):
    task, plan = task_for(128, dtype), replace(shaped(width, 4), hardware=Hardware(1, 128))
    binary = compile_plan(task.prim_func(), find(NAME), plan, task.target, Variant(128, 8))
    assert "sm_90a" in binary.log
    assert re.search(r"\b0 bytes stack frame, 0 bytes spill stores", binary.log), binary.log
    assert "wgmma" not in binary.log, binary.log  # ptxas says so when it serialises them
    if shutil.which("cuobjdump") is None:
        pytest.skip("needs cuobjdump")
    (tmp_path / "kernel.cubin").write_bytes(binary.image)
    code = subprocess.check_output(["cuobjdump", "-sass", tmp_path / "kernel.cubin"], text=True)
    assert code.count(f"HGMMA.64x{width}x16.F32") == 4
    assert re.findall(r"WARPGROUP.DEPBAR.LE gsb0, (\w+)", code) == ["0x1", "0x0"]
