"""Finding equal rows, and measuring reuse and the fullness of blocks."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm.analysis.block_samples import Groups, count_blocks, reuse
from sdtvm.analysis.equal_rows import equal_groups, equal_rows, equal_share
from sdtvm.formats.blocks import block_counts, entry_counts
from sdtvm.testing.awkward import with_lengths
from tests.support.orders import CASES, band, blocks, exact_reuse, pattern_of, shuffle_rows

ON_THE_EMULATOR = ["no rows", "one column, repeated", "many equal rows", "the last column"]


def patterns(place):
    return [pattern_of(CASES[name]()) for name in (ON_THE_EMULATOR if place.is_emulated else CASES)]


def lowest_equals(pattern):
    rows = [tuple(row.tolist()) for row in np.split(pattern.indices, pattern.indptr[1:])[:-1]]
    return np.array([rows.index(row) for row in rows], np.int32)


@pytest.mark.parametrize("colliding", [False, True])
def test_a_label_is_the_lowest_equal_row(place, colliding, monkeypatch):
    if colliding:
        monkeypatch.setattr("sdtvm.analysis.equal_rows._HASH_BITS", 0)
    for pattern in patterns(place):
        labels = equal_rows(place.pattern(pattern)).labels
        np.testing.assert_array_equal(np.asarray(labels), lowest_equals(pattern), strict=True)


@pytest.mark.parametrize("height", [3, 11])
def test_equal_rows_make_as_many_groups_as_they_can(place, height):
    for pattern in patterns(place):
        labels, placed = lowest_equals(pattern), place.pattern(pattern)
        classes = (np.flatnonzero(labels == label).tolist() for label in set(labels.tolist()))
        groups = [own[end - height : end] for own in classes for end in range(height, len(own) + 1, height)]
        expected = [row for group in sorted(groups) for row in group]
        assert np.asarray(equal_groups(placed, height)).tolist() == expected
        assert equal_share(placed, height) == pattern.lengths[expected].sum() / max(pattern.nnz, 1)


def test_samples_of_many_shapes_are_counted_together(place):
    for pattern in patterns(place):
        rows = np.arange(pattern.rows, dtype=np.int32)
        samples = [Groups(rows, 4), Groups(rows[1::2], 3, min(3, pattern.cols) or 1), Groups(rows[:0], 2)]
        for own, found in zip(samples, count_blocks(place.pattern(pattern), samples), strict=True):
            counts, entries = block_counts(pattern, *own), entry_counts(pattern, own.rows, own.height)
            assert found.blocks == counts.sum()
            for least in (0, 33, 70, 100):
                is_full = entries * 100 >= counts * own.height * own.width * least
                assert found.entries(least) == entries[is_full].sum()


def test_a_sample_of_very_long_rows_reads_their_starts(monkeypatch):
    monkeypatch.setattr("sdtvm.analysis.block_samples._MOST_ENTRIES", 100)
    (found,) = count_blocks(pattern_of(blocks(1, 4, 1000)), [Groups(np.arange(4), 2)])
    assert (found.blocks, found.entries(100)) == (50, 100)


def test_a_host_strategy_measures_reuse_without_a_download(place):
    pattern = pattern_of(with_lengths([40] * 100, 50))
    on_host = place.pattern(pattern).on_host
    with place.downloads() as sizes:
        assert reuse(on_host, 4) == exact_reuse(pattern, 4)
    assert sum(sizes) < 1000


@pytest.mark.parametrize("height", [1, 3, 8, 4096])
def test_reuse_is_exact_on_a_small_matrix(place, height):
    for pattern in patterns(place):
        assert reuse(place.pattern(pattern), height) == exact_reuse(pattern, height)


@pytest.mark.parametrize("height", [4, 8, 64])
def test_reuse_is_estimated_from_all_over_a_large_matrix(height):
    A = band(30_000, 9)
    pattern = pattern_of(sp.vstack([A, shuffle_rows(A)], format="csr"))
    assert reuse(pattern, height) == pytest.approx(exact_reuse(pattern, height), rel=0.05)


def test_a_short_last_group_does_not_stand_for_the_matrix():
    pattern = pattern_of(blocks(1, 1025, 200))
    assert reuse(pattern, 1024) == 1024
