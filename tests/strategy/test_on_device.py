"""Strategies that plan and pack where the matrix lies."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.analysis.device_pattern import DevicePattern
from sdtvm.formats import Binned
from sdtvm.strategy import Structured, load, strategies, unload
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import even, mixed, with_lengths
from tests.support.compare import assert_same, reference
from tests.support.matrices import operand
from tests.support.plans import STRATEGIES, three_parts
from tests.support.tensor_plans import TENSOR_STRATEGIES

ON_DEVICE = [own.name for own in strategies() if own.name in STRATEGIES and own.packs_on_device]
ROWS = 3000  # so that one number for each would pass the limit below


def suiting(name):
    if name == "column_ranges":
        return with_lengths([9000] * 2 + [1] * ROWS, 50)
    if name == "diagonals":
        return sp.diags_array([1, 2, 3], offsets=[-7, 0, 1], shape=(ROWS, ROWS), dtype=np.float32).tocsr()
    if isinstance(find(name), Structured):
        return sp.kron(sp.eye_array(ROWS // 2), np.float32([[1, 2], [3, 4]]), format="csr").astype(np.float32)
    return with_lengths([2, 3, 3] * (ROWS // 3) + [6000] * (name in ("hybrid", "merge_path")), 50)


def test_all_but_two_of_the_ordinary_strategies_pack_on_the_device():
    assert set(STRATEGIES) - set(ON_DEVICE) == {"adaptive_blocks", "hypersparse"}


@pytest.fixture
def gpu_place(place):
    if not place.gpu or getattr(place.gpu, "backwards", False):
        pytest.skip("nothing more is downloaded here")
    return place


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("padded_bins", "hybrid")))
        for name in ON_DEVICE
    ],
)
def test_a_build_downloads_a_few_kilobytes(gpu_place, name):
    X = operand(A := suiting(name), 32)
    with gpu_place.downloads() as sizes:
        kernel = gpu_place.build("spmm", A, k=32, strategy=name)
    assert sum(sizes) < 11_000
    assert_same(kernel(X), reference(A, X))


def test_no_promise_downloads_the_pattern(gpu_place, monkeypatch):
    monkeypatch.setattr("sdtvm.runtime.limits.Limits.cache_share_bytes", 1000)  # so that A is streamed
    task = make_task("spmv", with_lengths([20] * 300, 50), target=gpu_place.target)[0]
    assert isinstance(task.pattern, DevicePattern)
    for strategy in map(find, [*STRATEGIES, *TENSOR_STRATEGIES]):
        with gpu_place.downloads() as sizes:
            strategy.promise(task if strategy.packs_on_device else task.on_host)
        assert sum(sizes) < task.pattern.nnz, strategy.name


def test_packing_goes_on_from_the_counts_of_sizing_and_keeps_none(place, monkeypatch):
    labels, count = [], Binned._count

    def noting(*arguments):
        labels.append(weakref.ref(counts := count(*arguments)))
        return counts

    monkeypatch.setattr(Binned, "_count", noting)
    kernel = place.build("spmm", mixed(), k=8, plan=three_parts())
    gc.collect()
    assert [own() for own in labels] == [None]
    assert kernel.nbytes


NUMPY_PACKER = """
from dataclasses import replace
import numpy as np
from sdtvm.strategy import Csr, refinement_of

class Listed(Csr):
    def pack(self, pattern, rows):
        return replace(super().pack(pattern, rows), entries=np.arange(pattern.nnz, dtype=np.int64))

class Own(refinement_of("row_split")):
    name = "own_entries"

    def formats(self, plan):
        return [Listed(plan.schedule.slots, **plan.representation)]
"""


def test_a_numpy_packer_may_list_its_entries_in_64_bits(place, tmp_path, request):
    (file := tmp_path / "own.py").write_text(NUMPY_PACKER)
    name, X = load(file).name, operand(A := even(), 8)
    request.addfinalizer(lambda: unload(name))
    kernel = place.build("spmm", A, k=8, strategy=name)
    assert_same(kernel(X), reference(A, X))
    assert_same(kernel(X, values=2 * A.data), 2 * reference(A, X))
