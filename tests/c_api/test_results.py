"""The library's results, beside those of `sdtvm.load` on the same file."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tvm.script import tirx as T

import sdtvm
from sdtvm.formats.spgemm.product_tiles import STEPS
from sdtvm.matrix.dtypes import numpy_dtype
from sdtvm.programs.spgemm_packing import TILE_ROWS
from sdtvm.testing.awkward import AWKWARD, even, mixed, shuffled, whole_numbers, with_lengths
from sdtvm.testing.awkward_pairs import AWKWARD_PAIRS, square, uneven_pair, with_rows, with_values
from tests.c_api.binding import CPU, CUDA, Failure, Kind, dtype_of
from tests.support.attention import operands as attention_operands
from tests.support.compare import assert_same, reference, sampled
from tests.support.matrices import operand
from tests.support.orders import scattered_blocks
from tests.support.plans import STRATEGIES, samples, simd_parts, three_parts
from tests.support.product_plans import MAP_THREADS, skip_unless_gpu, small_plan
from tests.support.products import product_of
from tests.support.tensor_plans import allowances, sample

pytestmark = pytest.mark.slow

# The emulator compiles each binary with g++, so it takes only the tests of what a GPU's launch adds.
on_hardware = pytest.mark.parametrize("backend", ["cpu", "real_gpu"], indirect=True)


def reals(shape, dtype="float32", seed=0):
    """Their sums show any change of order."""
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(numpy_dtype(dtype))


def assert_same_bits(got, expected):
    expected = np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes()


def assert_multiplies_alike(place, kernel, python, width, alpha=1.0, beta=0.0, **operands):
    (rows, cols), columns = python.shape, () if width is None else (width,)
    X, old = (
        reals((cols, *columns), python.dtype.name),
        reals((rows, *columns), python.result_dtype.name, seed=1),
    )
    x, out, placed = place.put(X), place.put(old), {name: place.put(own) for name, own in operands.items()}
    if beta == 0:
        place.poison(out)
    kernel.multiply(x, out, alpha, beta, **placed)
    assert_same_bits(place.get(out), python(X, out=old, alpha=alpha, beta=beta, **operands))


def assert_is_product(place, C, expected):
    assert (C.rows, C.cols, C.nnz) == (*expected.shape, expected.nnz)
    for name in ("indptr", "indices"):
        assert_same(place.get(getattr(C, name)), getattr(expected, name), np.int32)
    assert_same(place.get(C.data), expected.data, dtype_of(C.data.dtype))


def assert_sparse_products_alike(place, kernel, python):
    C, expected = kernel.spgemm(), python().to_scipy()
    assert_is_product(place, C, expected)
    place.poison(C.data)
    kernel.spgemm_values(C)
    assert_is_product(place, C, expected)
    return C


def test_a_kernel_of_three_parts_at_every_width_and_alignment(place, both):
    A = shuffled(mixed())
    kernel, python = both("spmm", A, k=8, plan=three_parts())
    for width in (8, 0, 1, 3, 44, 8):
        assert_multiplies_alike(place, kernel, python, width, alpha=0.3, beta=-1.7 * (width != 8))
    for width, x_off, out_off in ((8, 1, 0), (8, 0, 2), (12, 3, 1)):
        X = operand(A, width)
        x, out = place.put(X, x_off), place.put(np.full((A.shape[0], width), np.nan, np.float32), out_off)
        kernel.multiply(x, out)
        assert_same(place.get(out), reference(A, X))
    values = reals(A.nnz)
    kernel.update_values(given := place.put(values))
    python.update_values(values)
    assert_multiplies_alike(place, kernel, python, 8)
    assert_same_bits(place.get(given), values)


@on_hardware
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy(place, both, monkeypatch, strategy):
    monkeypatch.setattr("sdtvm.strategy.structured.LEAST_SHARE", 0)
    kernel, python = both("spmv", samples(strategy)[0], strategy=strategy)
    assert_multiplies_alike(place, kernel, python, None)
    assert_multiplies_alike(place, kernel, python, None, alpha=-2.1, beta=0.7)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_a_cpus_vectors(place, both, any_padding):
    kernel, python = both("spmv", samples("simd_rows")[0], plan=simd_parts())
    assert_multiplies_alike(place, kernel, python, None, alpha=-2.1, beta=0.7)


@pytest.mark.parametrize("backend", ["real_gpu"], indirect=True)
@pytest.mark.parametrize("name", ["tensor_tiles", "tensor_groups"])
def test_tensor_cores(place, both, name):
    kernel, python = both("spmm", sample(name), k=64, strategy=name, **allowances("float16"))
    for width in (64, 5, 200):
        assert_multiplies_alike(place, kernel, python, width)


@on_hardware
@pytest.mark.parametrize("name", ["no entries", "no rows", "no columns", "nothing at all"])
def test_empty_matrices(place, both, name):
    kernel, python = both("spmv", AWKWARD[name]())
    kernel.update_values(place.put(np.zeros(0, np.float32)))
    assert_multiplies_alike(place, kernel, python, None)


@on_hardware
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "float8_e4m3fn"])
def test_dtypes(place, both, dtype):
    kernel, python = both("spmv", mixed(), dtype=dtype, strategy="merge_path")
    assert_multiplies_alike(place, kernel, python, None, alpha=0.1, beta=0.3)


@on_hardware
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_reductions_that_need_the_rows_lengths(place, both, reduce):
    assert_multiplies_alike(place, *both("spmv", mixed(), reduce=reduce, reorder=True), None)


@on_hardware
def test_operands_are_matched_by_name_and_broadcast(place, both):
    epilogue = ["row_scale", lambda y, skip: T.max(y, skip)]
    kernel, python = both("spmm", even(), k=4, epilogue=epilogue, strategy="row_split")
    for width in (4, 150):  # with as many columns as rows, only its name says which way a vector runs
        for shape in ((), (1,), (width,), (1, width), (150, 1), (150, width)):
            operands = {"skip": reals(shape, seed=2), "row_scale": reals(150, seed=3)}
            assert_multiplies_alike(place, kernel, python, width, **operands)


@on_hardware
def test_the_transpose_shares_the_values(place, both):
    A = shuffled(mixed())
    kernel, python = both("spmv", A, transpose=True, epilogue="bias", reorder=True)
    transpose, values = kernel.transpose(), reals(A.nnz)
    transpose.update_values(given := place.put(values))
    python.update_values(values)
    assert_multiplies_alike(place, kernel, python, None, bias=reals(A.shape[0]))
    assert_multiplies_alike(place, transpose, python.T, None, bias=reals(A.shape[1]))
    assert_multiplies_alike(place, transpose.transpose(), python, None, bias=reals(1))
    assert_same_bits(place.get(given), values)


def test_columns_that_reordering_has_moved(place, both, all_are_large):
    A = scattered_blocks()
    kernel, python = both("spmm", A, k=8, strategy="row_split", reorder=True)
    assert "column_order" in python._program.buffers
    for width, x_off in ((8, 0), (0, 0), (44, 0), (8, 1)):
        X = operand(A, width)
        out = place.put(np.full((A.shape[0], width), np.nan, np.float32))
        kernel.multiply(place.put(X, x_off), out)
        assert_same(place.get(out), reference(A, X))


@on_hardware
def test_the_description(place, both):
    kernel, python = both("spmv", A := shuffled(mixed()), transpose=True, epilogue="bias", reorder=True)
    info, twin = kernel.info, kernel.transpose().info
    assert (info.kind, info.name, info.k, info.has_transpose) == (Kind.ROW_WISE, b"spmv", 1, 1)
    assert (info.rows, info.cols, info.nnz) == (twin.cols, twin.rows, twin.nnz) == (*A.shape, A.nnz)
    assert (info.device.type, info.device.id) == (CUDA if place.device.is_gpu else CPU, 0)
    assert (dtype_of(info.dtype), info.operand_names[: info.operand_count]) == (np.float32, [b"bias"])
    assert [sdtvm.Plan.from_json(side.plan) for side in (info, twin)] == [python.plan, python.T.plan]


def test_sddmm(place, both):
    A = shuffled(mixed())
    kernel, python = both("sddmm", A, k=8, plan=three_parts())
    assert (kernel.info.kind, kernel.info.nnz, kernel.info.k) == (Kind.SDDMM, A.nnz, 8)
    values = whole_numbers(A.nnz, seed=4)
    kernel.update_values(given := place.put(values))
    python.update_values(values)
    for width in (8, 0, 3, 44):
        U, V, old = reals((A.shape[0], width)), reals((A.shape[1], width), seed=1), reals(A.nnz, seed=2)
        u, v, out = place.put(U), place.put(V), place.put(old, 1)
        kernel.sddmm(u, v, out, 0.3, -1.7)
        assert_same_bits(place.get(out), python(U, V, out=old, alpha=0.3, beta=-1.7))
    U, V = operand(A.T, 8), operand(A, 8)
    for u, v in ((place.put(U, 1), place.put(V)), (place.put(U), place.put(V, 1))):
        place.poison(out)
        kernel.sddmm(u, v, out)
        assert_same(place.get(out), sampled(with_values(A, place.get(given)), U, V))


@on_hardware
def test_sddmm_with_values_in_the_callers_order(place, both):
    kernel, _ = both("sddmm", A := even(), k=8, strategy="row_split", reorder=False)
    U, V = operand(A.T, 8), operand(A, 8)
    u, v, out = place.put(U), place.put(V), place.put(np.full(A.nnz, np.nan, np.float32))
    kernel.sddmm(u, v, out)
    assert_same(place.get(out), sampled(A, U, V))


@pytest.mark.parametrize("score", [sdtvm.Score.dot(), sdtvm.Score.gatv2()], ids=["dot", "gatv2"])
def test_attention(place, both, score):
    A = shuffled(mixed())
    kernel, python = both(sdtvm.Attention(2, 8, score=score), A, plan=three_parts())
    assert (kernel.info.kind, kernel.info.nnz) == (Kind.ATTENTION, A.nnz)
    *dense, bias = attention_operands(A, 2, 8)
    weight = {"weight": dense[0][0]} if "gatv2" in score.text else {}
    for misalignment, given in enumerate((weight, weight | {"bias": bias})):
        tensors = [place.put(own, misalignment) for own in (*dense, dense[0])]
        kernel.attention(*tensors, 0.3, **{name: place.put(own) for name, own in given.items()})
        assert_same_bits(place.get(tensors[-1]), python(*dense, scale=0.3, **given))
    with pytest.raises(Failure, match=r"ARGUMENT: .*weight"):
        kernel.attention(*tensors, 1, weight=None if weight else tensors[0])
    with pytest.raises(Failure, match="holds no values"):
        kernel.update_values(tensors[0])


def test_a_sparse_product_and_its_updates(place, both):
    A, B = uneven_pair()
    kernel, python = both("spgemm", A, B=B, plan=small_plan())
    assert (kernel.info.kind, kernel.info.nnz, kernel.info.b_nnz) == (Kind.SPGEMM, A.nnz, B.nnz)
    C, a, b = assert_sparse_products_alike(place, kernel, python), place.put(2 * A.data), place.put(-B.data)
    for change, scale in (({"a": a}, 2), ({"b": b}, -2), ({"a": place.put(A.data), "b": b}, -1)):
        kernel.spgemm_update_values(**change)
        kernel.spgemm_values(C)
        assert_is_product(place, C, scale * product_of(A, B))


def test_a_defaulted_b_follows_a(place, both):
    kernel, _ = both("spgemm", A := shuffled(square()), plan=small_plan())
    kernel.update_values(doubled := place.put(2 * A.data))
    assert_is_product(place, kernel.spgemm(), product_of(*[with_values(A, place.get(doubled))] * 2))


@pytest.mark.parametrize("name", ["no entries", "nothing at all"])
def test_an_empty_product(place, both, name):
    A, B = AWKWARD_PAIRS[name]()
    assert_sparse_products_alike(place, *both("spgemm", A, B=B, plan=small_plan()))


def test_a_product_whose_rows_fill_several_tiles(place, both):
    A = with_lengths([1] + [0] * TILE_ROWS + [2, 3], 12)
    assert_sparse_products_alike(place, *both("spgemm", A, B=square(), plan=small_plan()))


def test_a_product_whose_shared_rows_take_several_launches(backend, place, both):
    skip_unless_gpu(backend)
    A, B = with_lengths([60] * 30, 97), with_lengths([40] * 97, 2000)
    kernel, python = both("spgemm", A, B=B, plan=small_plan(share_products=100), memory_limit=4000)
    phases = (python._program.entries[name].launches for name in ("columns", "values"))
    assert any(len(slices) > 1 and slices[0].arguments["workspace"] for slices in phases)
    assert_sparse_products_alike(place, kernel, python)


def test_a_mapped_product_with_a_run_longer_than_a_tile(backend, place, both, monkeypatch):
    skip_unless_gpu(backend)
    monkeypatch.setattr("sdtvm.formats.spgemm.product_map._MOST_GROWTH", 10_000)
    run = MAP_THREADS * STEPS + 1
    A, B = with_rows([range(run), [0]], run), with_rows([[0, 1]] + [[0]] * (run - 1), 2)
    kernel, python = both("spgemm", A, B=B, plan=small_plan("product_map"))
    assert "map_workspace" in python._program.buffers
    assert_sparse_products_alike(place, kernel, python)


@on_hardware
def test_threads_share_a_kernel(place, both):
    kernel, _ = both("spmm", A := mixed(), k=8, plan=three_parts())
    per_thread_stream = 2

    def work(width):
        X = operand(A, width)
        x, total = place.put(X), place.put(np.zeros((A.shape[0], width), np.float32))
        for _ in range(50):
            kernel.multiply(x, total, beta=1, stream=per_thread_stream)
        assert_same(place.get(total), 50 * reference(A, X))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, (8, 8, 5, 44)))


@on_hardware
def test_threads_share_a_sparse_product(place, both):
    A, B = uneven_pair()
    kernel, _ = both("spgemm", A, B=B, plan=small_plan())
    with ThreadPoolExecutor(4) as threads:
        for C in list(threads.map(lambda _: kernel.spgemm(), range(40))):
            assert_is_product(place, C, product_of(A, B))


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_does_without_the_pools_threads(place, both):
    kernel, _ = both("spmm", A := mixed(), k=8, plan=three_parts())
    x, out = place.put(operand(A, 8)), place.put(np.zeros((A.shape[0], 8), np.float32))
    kernel.multiply(x, out)
    if (child := os.fork()) == 0:
        is_right = False
        try:
            kernel.multiply(x, out, beta=1)
            is_right = np.array_equal(place.get(out), 2 * reference(A, operand(A, 8)))
        finally:
            os._exit(not is_right)
    assert os.waitpid(child, 0)[1] == 0
