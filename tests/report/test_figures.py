"""The division of the entries, and what is drawn of it and of the trials."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import sdtvm
from sdtvm.matrix import as_matrix
from sdtvm.report.curve import curve
from sdtvm.report.division import Division, Part, divisions
from sdtvm.report.picture import picture
from sdtvm.report.row_lengths import length_classes
from sdtvm.strategy.loader import find
from sdtvm.strategy.reordering import as_ordered
from sdtvm.task import make_task
from sdtvm.testing.awkward import mixed, shuffled, with_lengths
from tests.support.plans import SPGEMM_STRATEGIES, STRATEGIES, samples, three_parts
from tests.support.tensor_plans import TENSOR_STRATEGIES, allowances, sample

GPU, RED, BLUE = "cuda -arch=sm_90", "#ff0000", "#0000ff"


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    """So that chunks end inside rows."""
    monkeypatch.setattr("sdtvm.report.division._CHUNK", 97)


def assert_divided_as_the_strategy_says(task, plan):
    (division,) = divisions(task, plan)
    of_rows = np.zeros(task.pattern.rows)
    for number, rows in enumerate(find(plan.strategy).divide(as_ordered(task, plan.reorder).pattern, plan)):
        of_rows[division.row_order[rows] if plan.reorder else rows] = number
    assert np.array_equal(division.owners, np.repeat(of_rows, task.pattern.lengths))
    assert all(part.about for part in division.parts)
    return division


@pytest.mark.parametrize("name", [*STRATEGIES, *TENSOR_STRATEGIES])
def test_every_strategy_s_packing_gives_each_entry_its_part(name, any_padding):
    is_tensor = name in TENSOR_STRATEGIES
    options = {"dtype": "float16", **allowances("float16")} if is_tensor else {}
    task = make_task("spmm", sample(name) if is_tensor else samples(name)[0], target=GPU, k=64, **options)[0]
    assert_divided_as_the_strategy_says(task, next(iter(find(name).plans(task))))


@pytest.mark.parametrize("reorder", [False, True])
@pytest.mark.parametrize("op", ["spmm", "sddmm"])
def test_parts_follow_the_caller_s_rows_whatever_the_order_of_entries(op, reorder):
    task = make_task(op, shuffled(mixed()), target=GPU)[0]
    division = assert_divided_as_the_strategy_says(task, replace(three_parts(), reorder=reorder))
    assert set(division.owners) == {0, 1, 2}


@pytest.mark.parametrize("name", SPGEMM_STRATEGIES)
def test_a_product_s_rows_have_the_accumulators_of_their_blocks(name):
    task = make_task("spgemm", mixed(), B=mixed().T, target=GPU, mode="values")[0]
    plan = next(iter(find(name).plans(task)))
    packing = find(name).pack(task, plan)
    for division, phase in zip(divisions(task, plan), ("values", "count"), strict=True):
        bins, accumulators = packing.bins[phase], find(name).accumulators(phase, plan, task.target)
        expected = np.full(task.pattern.rows, "ProductMap", object)
        for block in bins.blocks:
            rows = bins.rows[block["first_job"] :][: block["jobs"]]
            expected[rows] = type(accumulators[block["accumulator"]]).__name__
        names = np.array([part.name for part in division.parts])[division.owners]
        assert list(names) == list(np.repeat(expected, task.pattern.lengths))


def divided(A, owners=None, row_order=None):
    pattern = as_matrix(A, "float32").pattern
    owners = np.zeros(pattern.nnz) if owners is None else np.array(owners)
    return Division("", pattern, [Part("a", "", ""), Part("b", "", "")], owners.astype(np.uint8), row_order)


def pixels(png):
    width, height = struct.unpack_from(">II", png, 16)
    lines = np.frombuffer(zlib.decompressobj().decompress(png.partition(b"IDAT")[2]), np.uint8)
    return lines.reshape(height, -1)[:, 1:].reshape(height, width, 3)


def letters(png):
    names = {"ff0000": "r", "0000ff": "b", "ffffff": "."}
    return ["".join(names[pixel.tobytes().hex()] for pixel in line) for line in pixels(png)]


def test_a_small_matrix_has_a_pixel_for_each_entry():
    A = sparse.csr_array(np.array([[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]]))
    division = divided(A, [0, 1, 1], row_order=np.array([2, 0, 1]))
    assert letters(picture(division, [RED, BLUE]).png) == ["r..b", "....", ".b.."]
    assert letters(picture(division, [RED, BLUE], is_reordered=True).png) == [".b..", "r..b", "...."]
    division = replace(division, column_order=np.array([3, 0, 2, 1]))
    assert letters(picture(division, [RED, BLUE], is_reordered=True).png) == ["...b", "br..", "...."]


def test_a_cell_has_its_largest_part_s_colour_and_a_lone_entry_still_shows():
    A = sparse.coo_array((np.ones(4), ([0, 0, 1, 99_999], [0, 1, 1, 99_999]))).tocsr()
    found = pixels(picture(divided(A, [0, 1, 1, 0]), [RED, BLUE]).png)
    assert found[0, 0].tolist() == [0, 0, 255]
    assert found[-1, -1, 0] == 255
    assert 0 < found[-1, -1, 1] < 160
    assert np.count_nonzero((found != 255).any(axis=2)) == 2


@pytest.mark.parametrize("shape", [(1, 2**31 - 1), (1_000_000, 1), (0, 0), (3, 0), (481, 481)])
def test_a_picture_is_small_and_never_a_line(shape):
    corner = [[extent - 1] * all(shape) for extent in shape]
    found = picture(divided(sparse.csr_array((np.ones(len(corner[0])), corner), shape=shape)), [RED, BLUE])
    assert 1 <= min(found.cells) <= max(found.cells) <= 480
    assert 0.2 <= found.aspect <= 5
    assert letters(found.png)[-1][-1] == ("r" if all(shape) else ".")


def test_rows_are_counted_by_length_and_their_entries_by_part():
    lengths = [0, 1, 2, 0, 3, 4, 129]
    division = divided(with_lengths(lengths, 200), np.repeat([0, 0, 0, 0, 0, 1, 1], lengths))
    found = [(own.shortest, own.longest, own.rows, own.entries) for own in length_classes(division)]
    assert found[:4] == [(0, 0, 2, [0, 0]), (1, 1, 1, [1, 0]), (2, 2, 1, [2, 0]), (3, 4, 2, [3, 4])]
    assert (found[4], found[-1]) == ((5, 8, 0, [0, 0]), (129, 256, 1, [0, 129]))


def test_the_best_so_far_falls_only_at_a_faster_trial_that_can_win():
    plan = three_parts()
    trials = [sdtvm.Trial(plan, error="no"), *(sdtvm.Trial(plan, seconds) for seconds in (4e-6, 8e-6, 2e-6))]
    found = curve([*trials, sdtvm.Trial(plan, 1e-6, proposal="not accepted")])
    (_, failed), first, (_, slowest), best, (_, fastest) = found.points
    assert failed is None
    assert np.diff([slowest, first[1], best[1], fastest]) == pytest.approx(
        [(fastest - slowest) / 3] * 3, abs=0.02
    )
    assert found.best_so_far == [first, (best[0], first[1]), best, (100, best[1])]
    assert (best[1], 2e-6) in found.time_ticks


@pytest.mark.parametrize("times", [[6.9e-6], [9.3e-4, 9.4e-4], [1e-6, 30]])
def test_any_spread_of_times_has_a_scale(times):
    assert 1 <= len(curve([sdtvm.Trial(three_parts(), seconds) for seconds in times]).time_ticks) <= 8
