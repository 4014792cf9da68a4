"""Each packer alone: the layout that its docstring draws, and every entry exactly once."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdtvm import Refusal
from sdtvm.formats import Binned, Csr, EmptyRows, MergePath, PaddedBins, SlicedEll, pack
from sdtvm.matrix import Pattern, as_matrix
from sdtvm.testing.awkward import AWKWARD, mixed

EXAMPLE = as_matrix(
    sp.csr_array(np.float32([[1, 0, 1, 0], [0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 0]]))
).pattern
FORMATS = [
    Csr(8, lanes=2),
    Binned(8, 3),
    Binned(4, 4, run=4),
    SlicedEll(8, height=4),
    SlicedEll(8, height=2, lanes=2, window=16, run=2, index_bits=16),
    PaddedBins(4, 3),
    PaddedBins(8, 4, run=2),
    MergePath(4, 3),
    MergePath(8, 4, run=4),
]


def all_rows(pattern):
    return np.arange(pattern.rows, dtype=np.int32)


def drawn(layout):
    part = layout.pack(EXAMPLE, all_rows(EXAMPLE))
    letters = "".join("abcdefg-"[entry] for entry in part.entries)
    return letters, {name: array.tolist() for name, array in part.arrays.items()}, part


def test_empty_rows_are_a_bit_each():
    part = EmptyRows(2).pack(EXAMPLE, EXAMPLE.empty_rows)
    assert (part.arrays["bits"].tolist(), len(part.entries)) == ([0b1000], 0)
    with pytest.raises(Refusal, match="3 of these have some"):
        EmptyRows(2).pack(EXAMPLE, all_rows(EXAMPLE))


def test_binned_example():
    letters, arrays, part = drawn(Binned(2, 2))
    assert (letters, arrays["rows"], arrays["starts"]) == ("defgabc", [2, 0, 1, 3, -1], [0, 4, 6, 7, 7, 7])
    assert (part.sizes, len(part.work)) == ({"begin1": 0, "begin0": 1}, 3)


def test_padded_bins_example():
    letters, arrays, part = drawn(PaddedBins(2, 1))
    assert (letters, arrays["rows"]) == ("defgabc-", [2, 2, 0, 1, 3])
    assert (arrays["columns"], arrays["pieces"]) == ([0, 1, 2, 3, 0, 2, 1, -1], [[0, 2], [0, 2], [0, 1]])
    assert part.carry_rows == 2


def test_padded_bins_need_whole_runs():
    with pytest.raises(Refusal, match="6 entries a lane do not make whole runs of 4"):
        PaddedBins(8, 6, run=4)


def test_sliced_ell_example():
    letters, arrays, _ = drawn(SlicedEll(2, height=2, window=4))
    assert (letters, arrays["rows"]) == ("daebf-g-c-", [2, 0, 1, 3])
    assert arrays["columns"] == [0, 0, 1, 2, 2, -1, 3, -1, 1, -1]
    assert arrays["slices"] == [[0, 0], [4, 0], [5, 0]]


def test_short_offsets_count_from_the_slices_lowest_column():
    _, arrays, part = drawn(SlicedEll(2, height=2, window=4, index_bits=16))
    assert part.arrays["columns"].dtype == np.uint16
    assert (arrays["slices"][1], arrays["columns"][-2:]) == ([4, 1], [0, 0xFFFF])


def test_short_offsets_fit_up_to_the_padding_mark():
    def spanning(last):
        return Pattern((1, 10**6), np.int32([0, 2]), np.int32([500, 500 + last]))

    layout = SlicedEll(1, height=1, index_bits=16)
    assert layout.pack(spanning(65_534), np.int32([0])).arrays["columns"].tolist() == [0, 65_534]
    with pytest.raises(Refusal, match="spans 65,536 columns"):
        layout.nbytes(spanning(65_535), np.int32([0]), 4)


def test_merge_path_example():
    letters, arrays, part = drawn(MergePath(2, 1))
    assert (letters, arrays["rows"], arrays["starts"]) == ("defgabc", [2, 2, 0, 1, 3, -1], [0, 2, 4, 6, 7, 7])
    assert arrays["shares"][:-1] == [[0, 1, 0, 2], [1, 1, 0, 2], [2, 1, 0, 1], [3, 0, 0, 1]]
    assert part.carry_rows == 2


def test_merge_path_shares_are_near_equal():
    pattern, layout = as_matrix(mixed()).pattern, MergePath(16, 4)
    part = layout.pack(pattern, all_rows(pattern))
    entries = np.diff(part.arrays["starts"][part.arrays["shares"][:, 0]])
    assert entries.max() < 2 * layout.share
    assert entries[: part.carry_rows].min() >= layout.share // 2


@pytest.mark.parametrize("layout", FORMATS, ids=str)
@pytest.mark.parametrize("name", AWKWARD)
def test_every_entry_lies_in_exactly_one_place(layout, name):
    pattern = as_matrix(AWKWARD[name]()).pattern
    packing = pack(pattern, [layout], [all_rows(pattern)])
    places = np.arange(pattern.nnz) if packing.value_map is None else packing.value_map
    assert sorted(places[places >= 0]) == list(range(pattern.nnz))
    assert len(packing.parts[0].arrays["columns"]) == packing.positions


def test_a_decomposition_covers_each_entry_once_and_aligns_its_parts():
    pattern = as_matrix(mixed()).pattern
    rows = [all_rows(pattern)[start::3] for start in range(3)]
    packing = pack(pattern, [Binned(8, 3), MergePath(8, 3), Binned(8, 5)], rows)
    assert sorted(packing.value_map[packing.value_map >= 0]) == list(range(pattern.nnz))
    assert [part.name for part in packing.parts] == ["binned0", "merge", "binned2"]
    assert all(part.value_offset % 4 == 0 for part in packing.parts)


@pytest.mark.parametrize(
    ("rows", "message"), [([[0, 1], [3]], "row 2 is in 0"), ([[0, 1, 2], [2, 3]], "row 2 is in 2")]
)
def test_a_decomposition_that_drops_or_repeats_a_row_is_refused(rows, message):
    with pytest.raises(Refusal, match=message):
        pack(EXAMPLE, [Binned(2, 2), MergePath(2, 2)], list(map(np.int32, rows)))


def test_positions_past_32_bits_are_refused_before_packing():
    nnz = 2**26
    one_long_row = Pattern((1, 1), np.int32([0, nnz]), np.broadcast_to(np.int32(0), nnz))
    with pytest.raises(Refusal, match="ell would need 2,147,483,648 positions"):
        SlicedEll(32, height=32).nbytes(one_long_row, np.int32([0]), 4)
