"""Scans, sorts and the other steps, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sdtvm import parallel
from sdtvm.errors import InputError
from sdtvm.ir.emit import Variable, let, loop
from sdtvm.matrix.hashing import scramble
from sdtvm.parallel import Wide, kernel
from sdtvm.parallel.hash_table import _WIDE_GOLDEN

SIZES = [0, 1, 31, 256, 257, 3000]


def numbers(size, bound, dtype=np.int32):
    return np.random.default_rng(size).integers(0, bound, size).astype(dtype)


def sizes(place):
    return SIZES + [1_000_003] * ("sm_90" not in place.target)


def test_scan(place):
    for size in sizes(place):
        offsets = parallel.scan(place.vector(counts := numbers(size, 9)))
        assert_array_equal(np.asarray(offsets.starts), np.cumsum([0, *counts]))
        assert offsets.total == counts.sum()
    assert parallel.scan(place.vector(np.full(600, 2**31 - 1, np.int32))).total == 600 * (2**31 - 1)


@pytest.mark.parametrize(
    ("bound", "dtype"), [(1, np.int32), (5, np.int32), (70_000, np.int32), (2**41, np.int64)]
)
def test_sorting_is_stable(place, bound, dtype):
    for size in sizes(place):
        keys = numbers(size, min(bound, 50), dtype) * max(bound // 50, 1)
        order, result = np.argsort(keys, kind="stable"), parallel.sort_by(place.vector(keys), bound)
        assert_array_equal(np.asarray(result.items), order)
        assert_array_equal(np.asarray(result.keys), keys[order])


def test_groups(place):
    for size in sizes(place):
        labels, given = numbers(size, 11) | 1, numbers(size, 1000)
        items, starts = parallel.group_by(place.vector(labels), 13, place.vector(given))
        assert_array_equal(np.asarray(items), given[np.argsort(labels, kind="stable")])
        assert_array_equal(np.diff(starts), np.bincount(labels, minlength=13))


@pytest.mark.parametrize("dtype", [np.float16, np.int32, np.float64])
def test_gathering_and_scattering(place, dtype):
    table, places = (
        numbers(300, 99, dtype),
        np.random.default_rng(0).permutation(np.arange(-40, 300, dtype=np.int32)),
    )
    gathered = parallel.gather(place.vector(table), place.vector(places))
    assert_array_equal(np.asarray(gathered), np.where(places < 0, 0, table[places]))
    assert_array_equal(np.asarray(parallel.scatter(gathered, place.vector(places), 300)), table)
    joined = parallel.concatenate([gathered[5:9], gathered[:0], gathered[-3:]])
    assert_array_equal(np.asarray(joined), np.asarray(gathered)[[5, 6, 7, 8, -3, -2, -1]])


def test_a_place_beyond_the_end_is_neither_read_nor_written(place):
    table, places = (place.vector(np.int32(own)) for own in ([7, 8], [1, 2, 2**31 - 1, 0]))
    gathered = parallel.gather(table, places, padding=-1)
    assert_array_equal(np.asarray(gathered), [8, -1, -1, 7])
    assert_array_equal(np.asarray(parallel.scatter(gathered, places, 2)), [7, 8])


@kernel(tallies=("distinct",))
def count_keys(step, starts, segments, table, bits, factor, distinct, total, owners):
    owners[step.index] = owner = step.owner(starts, segments)
    _, is_new = parallel.insert(step, table, bits, owner * factor)
    step.add(distinct, owner % 3, is_new)
    step.add(total, 0, owner * factor)


def test_owners_tallies_and_a_hash_table(place):
    lengths = numbers(700, 4) * numbers(700, 3) ** 3
    starts, bits = place.vector(np.cumsum([0, *lengths], dtype=np.int32)), parallel.slot_bits(700)
    table, total = (parallel.zeros(starts, size, np.int64) for size in (1 << bits, 1))
    distinct, owners = parallel.zeros(starts, 3), parallel.empty(starts, lengths.sum())
    count_keys(len(owners), starts, 700, table, bits, Wide(2**40), distinct, total, owners)
    assert_array_equal(np.asarray(owners), expected := np.repeat(np.arange(700), lengths))
    assert_array_equal(np.asarray(distinct), np.bincount(np.flatnonzero(lengths) % 3))
    assert np.asarray(total)[0] == expected.sum() * 2**40


def test_a_strided_array_is_refused():
    with pytest.raises(TypeError, match="contiguous"):
        parallel.scan(np.ones(8, np.int32)[::2])


@kernel
def insert_pairs(step, highs, lows, table, bits, slots):
    key = (highs[step.index].astype("int64") << 33) | (lows[step.index].astype("int64") << 2)
    slots[step.index], _ = parallel.insert(step, table, bits, key)


def test_keys_of_two_fields_spread_over_the_table():
    highs, lows, bits = *np.indices((50, 50), np.int32).reshape(2, -1), 14
    insert_pairs(2500, highs, lows, np.zeros(1 << bits, np.int64), bits, slots := np.empty(2500, np.int32))
    assert np.bincount(slots >> 10, minlength=16).min() > 2500 / 16 / 2


@kernel
def count_twice(step, limits, counts):
    held, count = Variable("held", limits[step.index]), Variable("count", 0)
    limit = let("limit", held.value)
    held.value = 0
    for start in (0, 1):
        for _ in loop("turn", start, limit):
            count.value += 1
    counts[step.index] = count.value


def test_a_loops_bound_keeps_the_value_that_it_was_given(place):
    limits = place.vector(np.int32([1, 5]))
    count_twice(2, limits, counts := parallel.empty(limits, 2))
    assert np.asarray(counts).tolist() == [1, 9]


@pytest.mark.parametrize(
    ("keys", "others", "starts"),
    [([], [], [0]), ([7], [0], [0, 1]), ([1, 1, 1, 4, 4, 1], [0, 0, 2, 2, 2, 2], [0, 2, 3, 5, 6])],
)
def test_a_run_ends_where_either_key_changes(place, keys, others, starts):
    runs = parallel.find_runs(keys := place.vector(np.int32(keys)), place.vector(np.int32(others)))
    assert (np.asarray(runs.starts).tolist(), runs.total) == (starts, len(starts) - 1)
    assert np.array_equal(runs.numbers, np.repeat(np.arange(runs.total), np.diff(starts)))
    assert np.array_equal(runs.firsts(keys), np.asarray(keys)[starts[:-1]])


@kernel
def _hash_negatives(step, numbers, wide, narrow):
    """The compiler can prove that the top bit is set, and so that the products wrap round."""
    number = numbers[step.index] & 0xFFFF
    wide[step.index] = parallel.mix(~number.astype("int64")).astype("int64")
    narrow[step.index] = parallel.scramble(number)


def test_unsigned_products_wrap_round(place):
    given = np.arange(50, dtype=np.int32)
    wide, narrow = (parallel.empty(vector := place.vector(given), 50, np.int64) for _ in range(2))
    _hash_negatives(50, vector, wide, narrow)
    mixed = (~given.astype(np.int64)).view(np.uint64)
    for _ in range(2):
        mixed = (mixed ^ mixed >> 32) * np.uint64(_WIDE_GOLDEN)
    assert_array_equal(np.asarray(wide).view(np.uint64), mixed)
    assert_array_equal(np.asarray(narrow), scramble(given))


def test_too_many_labels_are_refused():
    with pytest.raises(InputError, match="up to 256 labels, not 257"):
        parallel.group_by(numbers(600, 257), 257)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_zeros_of_any_width(place, dtype):
    found = np.asarray(parallel.zeros(place.vector(numbers(1, 9)), 5, dtype))
    assert_array_equal(found, np.zeros(5, dtype), strict=True)
