"""The packers in TensorIR, wherever they run, against those in NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm import Refusal
from sdtvm.formats import Binned, Blocked, Csr, Diagonals, MergePath, PaddedBins, SlicedEll, diagonals, pack
from sdtvm.formats.blocks import block_counts, entry_counts, rows_of_groups
from sdtvm.matrix import Pattern, as_matrix
from sdtvm.strategy import Shape
from sdtvm.testing.awkward import AWKWARD, mixed, shuffled, structured, with_lengths
from tests.support import numpy_packers

LAYOUTS = [
    Csr(8, lanes=2),
    Binned(8, 3),
    Binned(64, 4, run=4),
    PaddedBins(4, 3),
    PaddedBins(32, 8, run=4),
    MergePath(4, 3),
    MergePath(16, 5, run=4, by_column=True),
    SlicedEll(8, height=4),
    SlicedEll(16, height=2, lanes=2, window=64, run=2, index_bits=16),
    Blocked(8, 3, run=4, height=4),
    Blocked(4, 2, height=4, width=8),
    Blocked(4, 2, height=6, width=6, masked=False),
]
QUICK = ["no rows", "no columns", "empty rows at both ends", "one column, repeated", "mixed rows"]


def assert_same_array(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def assert_packs_as_numpy(place, layout, pattern, rows, already_placed=None):
    reference = numpy_packers.reference_of(layout)
    placed, placed_rows = already_placed or (place.pattern(pattern), place.vector(rows))
    try:
        nbytes = reference.nbytes(pattern, rows, 4)
    except Refusal as refusal:
        with pytest.raises(Refusal, match=str(refusal)):
            layout.nbytes(placed, placed_rows, 4)
        return
    assert layout.nbytes(placed, placed_rows, 4) == nbytes
    found, expected = layout.pack(placed, placed_rows), reference.pack(pattern, rows)
    assert (found.sizes, found.carry_rows) == (expected.sizes, expected.carry_rows)
    assert list(found.arrays) == list(expected.arrays)
    for name, array in expected.arrays.items():
        assert_same_array(found.arrays[name], array)
    if found.entries is not expected.entries:
        assert_same_array(found.entries, expected.entries)
    assert len(found.work) == len(expected.work)
    assert place.gpu or np.array_equal(found.work, expected.work)


def assert_packs_all_rows(place, layout, A):
    pattern = as_matrix(A).pattern
    if pattern.cols >= getattr(layout, "width", 0):
        assert_packs_as_numpy(place, layout, pattern, np.arange(pattern.rows, dtype=np.int32))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_awkward_matrices(place, layout):
    for name in QUICK if place.is_emulated else AWKWARD:
        assert_packs_all_rows(place, layout, AWKWARD[name]())


def random_layout(rng, kind):
    slots, per_lane, run = (
        int(own) for own in (1 << rng.integers(9), rng.integers(1, 9), 1 << rng.integers(3))
    )
    if kind is SlicedEll:
        lanes = 1 << int(rng.integers(slots.bit_length()))
        height, window = (1 << int(rng.integers(most)) for most in ((slots // lanes).bit_length(), 12))
        return SlicedEll(slots, height, lanes, window, run, int(rng.choice([16, 32])))
    if kind is Blocked:
        height, width = (int(own) for own in rng.integers(1, 9, 2))
        return Blocked(slots, per_lane, run if width == 1 else 1, height, width, masked=height * width <= 32)
    if kind is MergePath:
        return MergePath(slots, per_lane, run, by_column=bool(rng.integers(2)))
    return kind(slots, per_lane * run if kind is PaddedBins else per_lane, run)


def random_matrix(rng, most_rows):
    lengths = np.minimum(rng.pareto(1.2, rng.integers(1, most_rows)) * rng.integers(1, 9), 3000).astype(int)
    return with_lengths(lengths, int(rng.choice([9, 300, 70_000])), int(rng.integers(1000)))


@pytest.mark.parametrize("kind", [Binned, PaddedBins, MergePath, SlicedEll, Blocked])
def test_random_layouts_of_some_rows_in_any_order(place, kind):
    rng = np.random.default_rng(0)
    for _ in range(2 if place.is_emulated else 40):
        pattern = as_matrix(random_matrix(rng, 400 if place.is_emulated else 5000)).pattern
        rows = rng.permutation(pattern.rows)[: rng.integers(1, 2 * pattern.rows)].astype(np.int32)
        assert_packs_as_numpy(place, random_layout(rng, kind), pattern, rows)


@pytest.mark.parametrize("layout", [Diagonals(8, run=4), Diagonals(32)], ids=str)
def test_diagonals(place, layout):
    crowded = sp.random_array((300, 60), density=0.1, rng=0) + sp.eye_array(300, 60)
    wide = sp.diags_array([1.0] * 40, offsets=range(-20, 20), shape=(200, 200)).multiply(
        np.random.default_rng(0).random((200, 200)) < 0.6
    )
    names = ["no rows", "one entry", "structured, shuffled"] if place.is_emulated else AWKWARD
    for A in [crowded, wide, *(AWKWARD[name]() for name in names)]:
        pattern = as_matrix(A).pattern
        placed, masks = place.pattern(pattern), numpy_packers.row_masks(pattern)
        assert_same_array(diagonals.fullest_diagonals(placed), numpy_packers.fullest_diagonals(pattern))
        assert_same_array(diagonals.row_masks(placed), masks)
        assert_same_array(diagonals.fitting_rows(placed), rows := np.flatnonzero(masks >= 0).astype(np.int32))
        assert_packs_as_numpy(place, layout, pattern, rows[::2])
        assert_packs_all_rows(place, layout, A)


@pytest.mark.parametrize("shape", [Shape(4, 1, "masked", 38), Shape(3, 3)], ids=str)
def test_the_groups_that_suit_a_shape(place, shape):
    A = structured().copy()
    A.sum_duplicates()  # so that rows are searched as they are stored
    pattern, height = as_matrix(A).pattern, shape.height
    rows, placed = np.arange(pattern.rows, dtype=np.int32), place.pattern(pattern)
    columns = block_counts(pattern, rows, height, shape.width) * shape.width
    is_full = entry_counts(pattern, rows, height) * 100 >= columns * height * shape.least_fill
    for longest in (0, 30):
        expected = rows_of_groups(rows, height, is_full & (columns <= (longest or pattern.nnz)))
        assert 0 < len(expected) < len(rows)
        assert_same_array(found := shape.suited(placed, place.vector(rows), longest), expected)
        assert_packs_as_numpy(
            place, Blocked(8, 3, 1, height, shape.width), pattern, expected, (placed, found)
        )


def test_the_merge_path_may_be_longer_than_32_bits(place):
    assert_packs_all_rows(place, MergePath(2, 1_000_003), with_lengths([1, 0, 2] * 1500, 9))


def test_the_value_map_joins_the_parts_in_the_callers_order(place):
    pattern, layouts = as_matrix(shuffled(mixed())).pattern, [MergePath(8, 3), Binned(8, 3), Binned(8, 5)]
    rows = [np.arange(start, pattern.rows, 3) for start in range(3)]
    packing = pack(place.pattern(pattern), layouts, rows)
    expected = np.full(packing.positions, -1, np.int32)
    for layout, own, part in zip(layouts, rows, packing.parts, strict=True):
        entries = numpy_packers.reference_of(layout).pack(pattern, own).entries
        expected[part.value_offset :][: len(entries)] = pattern.order[entries]
    assert_same_array(packing.value_map, expected)


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_that_the_matrix_lacks_is_refused_before_a_kernel_reads_it(place, row):
    pattern = place.pattern(Pattern((3, 3), np.int32([0, 1, 2, 3]), np.int32([0, 1, 2])))
    with pytest.raises(Refusal, match=f"rows are {row} to {row}, and the matrix has 3"):
        Binned(2, 2).nbytes(pattern, np.array([row]), 4)


def test_the_fill_of_padded_bins_comes_from_the_histogram():
    pattern = as_matrix(mixed()).pattern
    for layout in (PaddedBins(1, 2), PaddedBins(16, 6), PaddedBins(256, 12)):
        lengths = np.clip(pattern.lengths, 1, layout.share)
        positions = (layout.entries_per_lane << layout._bin_of(lengths)).sum()
        assert layout.fill(pattern) == pytest.approx((lengths.sum() + 1) / (positions + 1))
