"""Small plans for sparse products, and a view of the path that a plan gives each row.

The plans share their threads, batch and ways, and so their binaries. Settings and memory cost no compiling.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from sdtvm.formats.spgemm.bins import LEAST_ROOM
from sdtvm.strategy import Hardware, Plan, Settings, Tiling
from sdtvm.strategy.loader import find
from sdtvm.task import make_task

THREADS = 128
"""The fewest that hold several teams of several warps."""
LEAST_BYTES = 4 * LEAST_ROOM * THREADS
MAP_THREADS = 64


def small_plan(strategy="mixed_bins", shared_bytes=LEAST_BYTES, batch=2, **settings):
    usual = {"atomics": False, "ways": 4, "merged_products": 16, "sweep": 2}
    usual |= {"map_threads": MAP_THREADS} if strategy == "product_map" else {}
    return Plan(strategy, Settings(**usual | settings), Tiling(THREADS), Hardware(batch, None, shared_bytes))


def skip_unless_gpu(backend):
    if backend.target == "llvm":
        pytest.skip("only GPU plans have this path")


def pack(target, A, B, plan, **options):
    task, _ = make_task("spgemm", A, B=B, target=target, **options)
    return find(plan.strategy).pack(task, plan)


def jobs(target, A, B, plan, phase, **options):
    """For each row, or share of one: its block's fields, `row`, its accumulator's `kind`, and `room`."""
    task, _ = make_task("spgemm", A, B=B, target=target, **options)
    strategy = find(plan.strategy)
    packing, accumulators = strategy.pack(task, plan), strategy.accumulators(phase, plan, task.target)
    bins, found = packing.placing if phase == "values" else packing.finding, []
    for fields in np.asarray(bins.blocks).tolist():
        block = dict(zip(bins.blocks.dtype.names, fields, strict=True))
        room = bins.room_words << (block["team_log2"] if task.target.is_gpu else 0)
        kind = type(accumulators[block["accumulator"]])
        rows = np.asarray(bins.rows)[block["first_job"] :][: block["jobs"]]
        found += [SimpleNamespace(**block, row=int(row), kind=kind, room=room) for row in rows]
    return found
