"""The formats that look for a structure: the layouts that their docstrings draw, and what they hold."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm import Refusal
from sdtvm.formats import (
    AdaptiveBlocks,
    Blocked,
    Diagonals,
    MergePath,
    SlicedBlocks,
    adaptive,
    blocks,
    diagonals,
)
from sdtvm.matrix import Pattern, as_matrix
from sdtvm.testing.awkward import AWKWARD, structured, with_lengths
from tests.formats.test_formats import EXAMPLE, all_rows, drawn

STRUCTURED = as_matrix(structured()).pattern
FORMATS = [
    Blocked(8, 3, run=4, height=4),
    Blocked(4, 2, height=3, width=3),
    Blocked(4, 2, height=8, width=8, masked=False),
    SlicedBlocks(8, 2, 2, height=3, width=3),
    SlicedBlocks(4, 4, 1, height=2, width=2, masked=False),
    AdaptiveBlocks(8, 16, run=2),
    Diagonals(8, run=4),
    MergePath(4, 3, by_column=True),
]


def pattern_of(dense):
    return as_matrix(sp.csr_array(np.float32(dense))).pattern


def test_panels_example():
    letters, arrays, _ = drawn(Blocked(2, 4, height=2))
    assert (letters, arrays["rows"], arrays["starts"]) == ("a--cb-d-e-f-g-", [[0, 1], [2, 3]], [0, 3, 7])
    assert (arrays["columns"], arrays["masks"]) == ([0, 1, 2, 0, 1, 2, 3], [1, 2, 1, 1, 1, 1, 1])


def test_wide_blocks_keep_each_column_in_a_plane():
    letters, arrays, _ = drawn(Blocked(2, 4, height=2, width=2))
    assert (letters, arrays["columns"]) == ("a-b-d-f-" + "-c--e-g-", [0, 2, 0, 2])
    assert arrays["masks"] == [0b1001, 0b0001, 0b0101, 0b0101]


def test_the_last_block_moves_back_to_stay_within_x():
    assert blocks.blocks_of(EXAMPLE, np.int32([2]), 1, 3).pattern.indices.tolist() == [0, 1]


def test_each_repeat_gets_a_block_of_its_own():
    pattern = Pattern((2, 9), np.int32([0, 4, 6]), np.int32([7, 2, 7, 7, 7, 7]))
    condensed = blocks.blocks_of(pattern, all_rows(pattern), 2)
    assert condensed.pattern.indices.tolist() == [2, 7, 7, 7]
    assert condensed.cells()[:, 0].tolist() == [[1, -1], [0, 4], [2, 5], [3, -1]]


def test_equal_rows_are_grouped_wherever_they_lie():
    pattern = pattern_of(np.eye(3)[[2, 0, 1, 0, 2, 0, 2, 2]])
    assert blocks.equal_groups(pattern, 2).tolist() == [0, 4, 1, 3, 6, 7]
    assert blocks.equal_groups(pattern, 3).tolist() == [0, 4, 6, 1, 3, 5]
    assert [blocks.equal_share(pattern, height) for height in (2, 3, 4, 5)] == [6 / 8, 6 / 8, 4 / 8, 0]


def test_diagonals_example(monkeypatch):
    monkeypatch.setattr(diagonals, "_LEAST_FILL", 0.5)
    pattern = pattern_of([[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]])
    part = Diagonals(4).pack(pattern, np.int32([0, 1, 2]))
    assert "".join("abcdefg-"[entry] for entry in part.entries) == "-cf-adg-be--"
    assert (part.arrays["offsets"].tolist(), part.arrays["masks"].tolist()) == ([-1, 0, 1], [6, 7, 3, -1])
    with pytest.raises(Refusal, match="1 rows have repeats, or entries off"):
        Diagonals(4).nbytes(pattern, all_rows(pattern), 4)


def test_a_row_with_a_repeat_fits_no_diagonal():
    pattern = Pattern((3, 3), np.int32([0, 1, 3, 4]), np.int32([0, 1, 1, 2]))
    assert diagonals.row_masks(pattern).tolist() == [1, -1, 1]


def test_adaptive_example():
    letters, arrays, _ = drawn(AdaptiveBlocks(1, 16))
    assert (letters, arrays["csr_columns"], arrays["dense_columns"], arrays["coo_columns"]) == (
        "abcdefg-",
        [0],
        [],
        [],
    )
    assert (arrays["csr_nibbles"], arrays["csr_pointers"]) == ([0x03210120], [0x77320])


def test_each_block_takes_the_kind_that_suits_its_fill():
    dense = np.zeros((4, 64))
    dense[:, 4:8], dense[0, 4], dense[1:3, 16:21], dense[3, 40] = 1, 0, 1, 1
    pattern = pattern_of(dense)
    assert [counts.tolist() for counts in adaptive.kind_counts(pattern, all_rows(pattern))] == [[1], [1], [3]]
    assert all(counts.sum() > 20 for counts in adaptive.kind_counts(STRUCTURED, all_rows(STRUCTURED)))


def test_pieces_by_column_remember_their_place_in_the_row():
    part = MergePath(2, 1, by_column=True).pack(pattern_of(np.ones((2, 4))), np.int32([0, 1]))
    assert part.arrays["columns"].tolist() == [0, 1, 0, 1, 2, 3, 2, 3]
    assert part.arrays["piece_numbers"].tolist() == [0, 2, 1, 3]
    assert part.arrays["shares"][:-1, 2].tolist() == [0, 2, 0, 2]


@pytest.mark.parametrize("layout", FORMATS, ids=str)
@pytest.mark.parametrize("name", AWKWARD)
def test_every_entry_lies_in_one_place_and_the_size_is_known_beforehand(layout, name):
    pattern = as_matrix(AWKWARD[name]()).pattern
    rows = all_rows(pattern)
    if isinstance(layout, Diagonals):
        rows = rows[diagonals.row_masks(pattern) >= 0]
    elif pattern.cols < getattr(layout, "width", 0):
        rows = rows[pattern.lengths == 0]
    part = layout.pack(pattern, rows)
    assert sorted(part.entries[part.entries >= 0]) == pattern.entries_of(rows).tolist()
    held = 8 * len(part.entries) + sum(array.nbytes for array in part.arrays.values())
    assert held <= layout.nbytes(pattern, rows, 4) <= 1.1 * held + 1000


def test_a_sample_takes_whole_groups_from_everywhere():
    rows = blocks.sample_rows(as_matrix(with_lengths([10] * 100_000, 5)).pattern, 4).reshape(-1, 4)
    assert (rows % 4 == np.arange(4)).all()
    assert (np.histogram(rows, bins=4, range=(0, 100_000))[0] > rows.size / 6).all()
    assert rows.size <= 2000


@pytest.mark.parametrize("shape", [(4, 1), (3, 3)])
def test_condensing_in_stretches_changes_nothing(monkeypatch, shape):
    whole = blocks.blocks_of(STRUCTURED, all_rows(STRUCTURED), *shape)
    monkeypatch.setattr(blocks, "_STRETCH_ENTRIES", 100)
    pieced = blocks.blocks_of(replace(STRUCTURED), all_rows(STRUCTURED), *shape)
    assert np.array_equal(pieced.cells(), whole.cells())
    assert np.array_equal(pieced.pattern.indptr, whole.pattern.indptr)
    assert np.array_equal(pieced.pattern.indices, whole.pattern.indices)


def test_sliced_blocks_example():
    letters, arrays, _ = drawn(SlicedBlocks(2, 2, 1, height=2, width=2))
    assert (letters, arrays["columns"]) == ("a-d-b-f-" + "-ce---g-", [0, 0, 2, 2])
    assert (arrays["rows"], arrays["members"]) == ([0, 1], [0, 1, 2, 3])
