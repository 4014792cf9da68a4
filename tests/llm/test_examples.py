"""The model-written examples. Those for the CPU need AVX2, and the primitive refuses all but AMD's Zen."""

import ast
import json
import re
import tarfile
from pathlib import Path

import pytest

import sdtvm
from sdtvm.compiler.jobs import compilations
from sdtvm.llm.proposal import KINDS, Proposal
from sdtvm.planning.planner import first_plan
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed, structured
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "proposals"


@pytest.mark.parametrize("name", [*KINDS, "cuda_strategy"])
def test_an_example_is_a_kept_reply_and_differs_only_in_layout(name):
    with tarfile.open(ROOT / "measurements" / "replies.tar.xz") as archive:
        lines = [json.loads(line) for file in archive if file.isfile() for line in archive.extractfile(file)]
    proposals = (Proposal.parse(line["reply"], line["model"]) for line in lines)
    written = [ast.dump(ast.parse(one.file_text)) for one in proposals if name.endswith(one.kind)]
    assert ast.dump(ast.parse((EXAMPLES / f"{name}.py").read_text())) in written


@pytest.mark.parametrize("matrix", [mixed, structured])
@pytest.mark.parametrize(("kind", "k"), [("primitive", 32), ("intrinsic", None), ("strategy", None)])
def test_an_example_is_right_on_other_matrices(kind, k, matrix):
    A, strategy = matrix(), sdtvm.strategy.load(EXAMPLES / f"{kind}.py")
    try:
        kernel = sdtvm.build("spmm" if k else "spmv", A, target="llvm", k=k, strategy=strategy.name)
    except sdtvm.Error as error:
        if not re.search("AVX2|Zen", str(error)):
            raise
        pytest.skip(str(error))
    assert kernel.plan.strategy == strategy.name
    assert_same(kernel(operand(A, k)), reference(A, operand(A, k)))


def test_the_cuda_example_compiles_without_a_gpu():
    name = sdtvm.strategy.load(EXAMPLES / "cuda_strategy.py").name
    task = make_task("spmm", even(), target="cuda -arch=sm_90", strategy=name)[0]
    (binary,) = compilations(task, [first_plan(task)])[0]()
    assert "cp.async" in binary.source


@pytest.mark.parametrize("k", [32, 7])
def test_the_cuda_example_is_right_on_a_real_gpu(gpu, k):
    A, name = even(), sdtvm.strategy.load(EXAMPLES / "cuda_strategy.py").name
    assert_same(gpu.build("spmm", A, strategy=name)(operand(A, k)), reference(A, operand(A, k)))
