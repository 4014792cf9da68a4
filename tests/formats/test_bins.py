"""The table of blocks: whatever the settings, each row is in it once and has what it needs."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from sdtvm.codegen.spgemm import HashTable, TieredMasks
from sdtvm.formats.spgemm.sizing import table_log2
from sdtvm.strategy.loader import find
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed, with_lengths
from tests.support.product_plans import LEAST_BYTES, THREADS, jobs, pack, small_plan

CUDA = "cuda -arch=sm_90"
A = mixed()
B = with_lengths(np.random.default_rng(0).choice([0, 1, 3, 9, 40, 200], 97), 60_000)

SETTINGS = {
    "plain": {},
    "roomy": {"shared_bytes": 10 * LEAST_BYTES, "atomics": True, "slack": 4, "sweep": 0},
    "shared": {"share_products": 100},
    "shared by atomics": {"share_products": 100, "atomics": True, "wide_from": 32},
}

pytestmark = pytest.mark.parametrize("settings", SETTINGS)
both_phases = pytest.mark.parametrize("phase", ["columns", "values"])
both_targets = pytest.mark.parametrize("target", ["llvm", CUDA])


@both_targets
@both_phases
@pytest.mark.parametrize("strategy", ["mixed_bins", "dense_band", "hash_sort"])
def test_each_row_is_there_once_with_all_its_shares(target, phase, strategy, settings):
    plan, shares = small_plan(strategy, **SETTINGS[settings]), defaultdict(list)
    for job in jobs(target, A, B, plan, phase):
        shares[job.row].append((job.share, job.shares))
        assert 1 <= job.jobs <= THREADS >> job.team_log2
        assert job.lanes_log2 <= min(job.team_log2, job.step_log2)
        assert job.copies <= 1 << job.team_log2 - job.lanes_log2
        assert job.room % 2 == 0
        assert job.room * job.jobs * 4 <= plan.hardware.shared_bytes or target == "llvm"
        assert job.shares == 1 or (target == CUDA and 1 << job.team_log2 == THREADS)
    assert sorted(shares) == list(range(A.shape[0]))
    for own in shares.values():
        assert own == [(share, len(own)) for share in range(len(own))]


@both_targets
def test_finders_that_take_one_pass_get_all_the_room_that_they_ask_for(target, settings):
    plan, (task, _) = small_plan(**SETTINGS[settings]), make_task("spgemm", A, B=B, target=target)
    rows, sizing = task.product.rows, find(plan.strategy).sizing(task, plan)
    found = [job for job in jobs(target, A, B, plan, "columns") if job.kind in (HashTable, TieredMasks)]
    assert found
    for job in found:
        assert job.kind().room(rows, sizing)[job.row] <= job.room
        if job.kind is HashTable:
            assert rows.word_bound[job.row] < 1 << table_log2(rows)[job.row] <= 1 << job.table_log2
            assert 2 << job.table_log2 <= job.room


@both_phases
@pytest.mark.parametrize("limit", [None, 100_000, 20_000])
def test_the_shared_rows_of_one_launch_lie_apart_in_the_workspace(phase, limit, settings):
    plan = small_plan(**SETTINGS[settings] | {"share_products": 100})
    packing = pack(CUDA, A, with_lengths([40] * 97, 2000), plan, memory_limit=limit)
    bins = packing.placing if phase == "values" else packing.finding
    assert (bins.cuts[0], bins.cuts[-1]) == (0, len(bins.blocks))
    assert 0 < 4 * bins.workspace_words <= (limit or 64 << 20)
    windows = packing.arrays["highs"] // 32 - packing.arrays["lows"] // 32 + 1
    for launch in np.split(bins.blocks, bins.cuts[1:-1]):
        shared = launch[launch["shares"] > 1]
        assert Counter(shared["first_job"]) == dict(zip(shared["first_job"], shared["shares"], strict=True))
        leaders = shared[shared["share"] == 0]
        gaps = np.diff(leaders["workspace"], append=bins.workspace_words)
        assert np.all(leaders["workspace"] % 2 == 0)  # float64 totals are aligned
        assert np.all(
            gaps > windows[bins.rows[leaders["first_job"]]] * np.maximum(leaders["total_copies"], 1)
        )
