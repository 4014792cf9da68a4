"""From the rows' counts to row pointers, alone."""

import numpy as np
import pytest

from sdtvm.compiler.lowering import compile_spgemm_helper
from sdtvm.kernel import recipe
from sdtvm.machine.target import as_target
from sdtvm.programs.spgemm_packing import TILE_ROWS, tile_count


def scan(backend, counts):
    """The row pointers and the total."""
    target, tiles = as_target(backend.target), tile_count(len(counts))
    device = recipe.open_device(target, 0)
    indptr = device.upload(np.hstack([-1, counts]).astype(np.int32))
    tile_sums, total = device.allocate(8 * tiles), device.allocate(8)
    arguments = {"tile_sums": tile_sums.address, "total": total.address, "rows": len(counts), "tiles": tiles}
    for step in ["sum_tiles", "scan"] if target.is_gpu else ["scan"]:
        device.bind(compile_spgemm_helper(target, "float32", step), arguments, (tiles, 1), 0)(indptr.address)
    device.synchronize()
    return device.download(indptr, np.int32), int(device.download(total, np.int64)[0])


@pytest.mark.parametrize("rows", [0, 1, 9, TILE_ROWS - 1, TILE_ROWS, TILE_ROWS + 1, 3 * TILE_ROWS + 5])
def test_row_pointers_are_the_running_sums(backend, rows):
    counts = np.random.default_rng(rows).integers(0, 100, rows)
    indptr, total = scan(backend, counts)
    np.testing.assert_array_equal(indptr, np.hstack([0, np.cumsum(counts)]))
    assert total == counts.sum()


def test_the_total_is_kept_in_64_bits(backend):
    assert scan(backend, np.full(TILE_ROWS + 9, 2**31 - 1))[1] == (TILE_ROWS + 9) * (2**31 - 1)
