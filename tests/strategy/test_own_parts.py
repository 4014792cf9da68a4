"""A user's own choice of built-in formats and of their rows gives the right product, or is refused."""

import numpy as np
import pytest

import sdtvm
from sdtvm import strategy
from sdtvm.strategy import Plan, Settings, Tiling
from sdtvm.testing.awkward import mixed
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand

SOURCE = """
import numpy as np
from sdtvm.strategy import *

class OwnParts(Strategy):
    name = "own_parts"

    def plans(self, task):
        return []

    def formats(self, plan):
        return [{formats}]

    def divide(self, pattern, plan):
        return np.array_split(np.argsort(pattern.lengths), len(self.formats(plan)))
"""
A = mixed()
X = operand(A, 2)


@pytest.fixture
def build(backend, tmp_path, any_padding):
    def with_formats(formats):
        (path := tmp_path / "own_parts.py").write_text(SOURCE.format(formats=formats))
        strategy.load(path)
        return backend.build("spmm", A, k=2, plan=Plan("own_parts", Settings(), Tiling(32)))

    yield with_formats
    strategy.unload("own_parts")


@pytest.mark.parametrize("formats", ["SlicedEll(32, 8)", "BalancedPanels(32, 2, 4, 3)", "Csr(32)"])
def test_a_format_without_a_table_of_rows_takes_them_in_any_order(build, formats):
    assert_same(build(formats)(X), reference(A, X))


@pytest.mark.parametrize("whole", ["BalancedCsr(32, 4, 100)", "BalancedPanels(32, 2, 4, 3)", "Csr(32)"])
def test_a_format_of_whole_matrices_takes_no_part(build, whole):
    with pytest.raises(sdtvm.Refusal, match="holds a whole matrix, not"):
        build(f"Binned(32, 4), {whole}")


def test_the_parts_of_a_gpu_launch_have_equal_blocks(build, backend):
    if backend.target == "llvm":
        assert_same(build("Binned(32, 4), Binned(64, 4)")(X), reference(A, X))
    else:
        with pytest.raises(sdtvm.CompileError, match="binned1 has 64 slots, and binned0 has 32"):
            build("Binned(32, 4), Binned(64, 4)")


@pytest.mark.parametrize("formats", ["Binned(48, 4)", "SlicedEll(48, 8)", "BalancedCsr(48, 4, 100)"])
def test_slots_are_a_power_of_two(build, formats):
    with pytest.raises(sdtvm.Refusal, match="slots must be a power of two"):
        build(formats)


def test_blocks_are_no_wider_than_the_matrix():
    pattern = strategy.Pattern((1, 3), np.int32([0, 1]), np.int32([2]))
    with pytest.raises(sdtvm.Refusal, match="4 columns wide, and the matrix has 3"):
        strategy.Blocked(32, 4, height=2, width=4).nbytes(pattern, np.int32([0]), 4)
