"""Building a sparse product: its options, its dtypes and its refusals."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sdtvm
from sdtvm.strategy import Hardware, Plan, Settings, Tiling
from sdtvm.testing.awkward import with_lengths
from sdtvm.testing.awkward_pairs import square, uneven_pair, with_rows, with_values
from tests.support.backends import BACKENDS, has_gpu
from tests.support.plans import three_parts
from tests.support.product_plans import LEAST_BYTES, small_plan
from tests.support.products import assert_product, product_of

CUDA = "cuda -arch=sm_90"
A, B = uneven_pair()


def on_cpu(A, **options):
    return sdtvm.build("spgemm", A, target="llvm", **options)


def test_b_defaults_to_a_and_the_callers_arrays_stay_as_they_were():
    given = square().copy()
    g = on_cpu(given)
    assert_product(g(), product_of(square(), square()))
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(given, name), getattr(square(), name))
    given.data[:], given.indices[:] = 7, 0
    assert_product(g(), product_of(square(), square()))
    assert repr(g).startswith("<sdtvm.SpgemmKernel spgemm 12x12 float32 for llvm")
    with pytest.raises(sdtvm.InputTypeError, match="cannot be copied or pickled"):
        pickle.dumps(g)


@pytest.mark.parametrize(
    ("op", "options", "error", "message"),
    [
        ("spgemm", {}, ValueError, r"shape \(12, 30\) is not square; pass B, such as B=A.T"),
        ("spgemm", {"B": B.T}, ValueError, r"B of shape \(30, n\).*got \(400, 30\); pass B.T"),
        ("spgemm", {"B": square()}, ValueError, "one row for each column of A"),
        ("spgemm", {"B": B.toarray()}, TypeError, "got a dense ndarray"),
        ("spgemm", {"B": B * 1j}, TypeError, "imaginary parts; take both as complex"),
        ("spgemm", {"B": B, "k": 8}, TypeError, 'spgemm takes no option k.*"spmm"'),
        ("spgemm", {"B": B, "mode": "reuse"}, ValueError, 'mode must be "whole" or "values", got \'reuse\''),
        ("spgemm", {"B": B, "memory_limit": -1}, ValueError, "memory_limit must be at least 0"),
        ("spmm", {"B": B}, TypeError, 'spmm takes no option B.*"spgemm"'),
        ("spmv", {"mode": "values"}, TypeError, "spmv takes no option mode"),
    ],
)
@pytest.mark.parametrize("function", [sdtvm.build, sdtvm.plans, sdtvm.tune])
def test_a_bad_option_is_named(function, op, options, error, message):
    with pytest.raises(error, match=message) as caught:
        function(op, A, target="llvm", **options)
    assert isinstance(caught.value, sdtvm.InputError)


@pytest.mark.parametrize(
    ("plan", "options", "message"),
    [
        (three_parts(), {}, "hybrid is no strategy for spgemm"),
        (small_plan(atomics=True), {"deterministic": True}, "does not repeat bit for bit"),
        (small_plan("product_map"), {"target": "llvm"}, "a product map needs a GPU"),
        (small_plan("product_map", map_threads=48), {}, "map_threads must be a power of two"),
        (small_plan(shared_bytes=LEAST_BYTES - 1), {}, f"shared_bytes must be an integer from {LEAST_BYTES}"),
        (small_plan(shared_bytes=None), {}, "shared_bytes must be an integer"),
        (small_plan(shared_bytes=1 << 20), {}, "bytes of shared memory, and a block has"),
        (small_plan(batch=3), {}, "batch must be a power of two"),
        (small_plan(ways=17), {}, "ways must be an integer from 1 to 16"),
        (small_plan(compression=0), {}, "compression must be an integer from 1"),
        (Plan("mixed_bins", Settings(), Tiling(64), Hardware(1, None, 4096)), {}, "no setting 'ways'"),
        (small_plan(), {"memory_limit": 7}, "would take 8 bytes, past memory_limit=7"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(plan, options, message):
    with pytest.raises(sdtvm.Refusal, match=message):
        sdtvm.build("spgemm", A, B=B, plan=plan, **{"target": CUDA} | options)


def test_a_plan_of_a_sparse_product_is_refused_for_a_dense_one():
    with pytest.raises(sdtvm.Refusal, match="mixed_bins is no strategy for spmm"):
        sdtvm.build("spmm", A, target="llvm", plan=small_plan())


@pytest.mark.parametrize("mode", ["whole", "values"])
def test_only_a_request_makes_the_plans_deterministic(mode):
    for deterministic, atomics in ((None, True), (True, False)):
        listed = sdtvm.plans("spgemm", A, B=B, target=CUDA, mode=mode, deterministic=deterministic)
        assert len(set(listed)) == len(listed)
        assert {plan.representation.atomics for plan in listed} == {atomics}


@pytest.mark.parametrize(
    ("of_a", "of_b", "asked", "expected"),
    [
        ("float64", "float32", None, "float64"),
        ("int64", "bool", None, "float32"),
        ("float64", "int8", None, "float64"),
        ("float32", "float64", "float32", "float32"),
        ("float32", "float64", "float64", "float64"),
    ],
)
def test_the_dtype_is_as_unless_it_is_given(of_a, of_b, asked, expected):
    left, right = with_values(A, A.data.astype(of_a)), with_values(B, B.data.astype(of_b))
    C = on_cpu(left, B=right, dtype=asked, plan=small_plan())()
    assert_product(C, product_of(left, right), expected)


def test_a_wider_b_is_not_rounded_unasked():
    with pytest.raises(
        sdtvm.InputTypeError, match=r'B is float64, which would be rounded; pass dtype="float64"'
    ):
        on_cpu(A, B=with_values(B, B.data.astype(np.float64)))


def test_integers_in_b_keep_the_precision_of_a_float64_product():
    left, right = sp.csr_array([[1.0]]), sp.csr_array([[2**24 + 1]])
    assert_product(on_cpu(left, B=right, plan=small_plan())(), product_of(left, right), np.float64)


@pytest.mark.parametrize("target", ["llvm", CUDA])
def test_a_product_sure_to_pass_32_bit_indices_is_refused_at_build(target):
    column, row = with_lengths([1] * 50_000, 1), with_rows([range(50_000)], 50_000)
    with pytest.raises(sdtvm.Refusal, match=r"at least 2,500,000,000 entries \(20.0 GB\).*slice of A's rows"):
        sdtvm.build("spgemm", column, B=row, target=target)


@pytest.mark.parametrize("name", ["cpu", "real_gpu"])
def test_a_product_that_only_its_count_shows_too_large_is_refused_at_the_call(name, monkeypatch):
    backend, rows, half = BACKENDS[name].activate(monkeypatch), 2**15, 2**15
    left = sp.csr_array(np.ones((rows, 2), np.float32))
    g = backend.build("spgemm", left, B=with_rows([range(half), range(half, 2 * half)], 2 * half))
    with pytest.raises(sdtvm.Refusal, match=r"has 2,147,483,648 entries \(17.2 GB\)"):
        g()


def test_a_product_past_the_free_memory_is_refused_before_it_is_allocated(backend, monkeypatch):
    g, expected = backend.build("spgemm", A, B=B, plan=small_plan()), product_of(A, B)
    needed, sizes, allocate = 8 * expected.nnz, [], g._device.allocate
    monkeypatch.setattr(g._device, "allocate", lambda nbytes: sizes.append(nbytes) or allocate(nbytes))
    monkeypatch.setattr(g._device, "free_bytes", lambda: needed - 1)
    with pytest.raises(
        sdtvm.DeviceError, match=f"{expected.nnz:,} entries, whose {needed:,} bytes do not fit"
    ):
        g()
    of_c = set(range(needed, needed + 32))  # its two arrays are aligned
    assert not of_c.intersection(sizes)
    monkeypatch.setattr(g._device, "free_bytes", lambda: needed)
    assert_product(g(), expected)
    assert of_c.intersection(sizes)


def test_a_diagonal_of_a_million_rows_needs_megabytes(backend):
    diagonal = sp.diags_array(np.arange(1_000_000, dtype=np.float32) % 100 + 1).tocsr()
    g = backend.build("spgemm", diagonal, plan=small_plan() if backend.is_emulated else None)
    assert 12e6 < g.nbytes < 64e6
    assert g.workspace_bytes < 1e6
    if not backend.is_emulated:
        assert_product(g(), diagonal.power(2))


def test_a_memory_limit_on_the_cpu_shrinks_the_room_and_then_refuses():
    unlimited = on_cpu(A, B=B).workspace_bytes
    g = on_cpu(A, B=B, memory_limit=unlimited // 3)
    assert 0 < g.workspace_bytes <= unlimited // 3
    assert_product(g(), product_of(A, B))
    with pytest.raises(sdtvm.Refusal, match=r"no plan fits.*past memory_limit=16"):
        on_cpu(A, B=B, memory_limit=16)


def test_a_cuda_target_compiles_without_a_gpu_and_never_falls_back():
    if has_gpu():
        pytest.skip("needs a machine with no GPU")
    g = sdtvm.build("spgemm", square(), target=CUDA, plan=small_plan())
    assert all(f"sdtvm_spgemm_{step}" in g.source for step in ("count", "columns", "values"))
    assert "__global__" in g.source
    C = on_cpu(square())()
    for use in (
        g,
        lambda: g(out=C),
        lambda: g.update_values(square().data),
        lambda: sdtvm.tune("spgemm", square(), target="cuda"),
    ):
        with pytest.raises(sdtvm.DeviceError, match=r'no GPU.*target="llvm"'):
            use()


def test_an_error_in_b_names_b():
    with pytest.raises(sdtvm.InputTypeError, match=r"^B: .*csr_array\(B\)"):
        on_cpu(A, B=np.ones(B.shape, np.float32))


def test_a_cpu_plan_shrinks_its_room_to_the_memory_limit():
    g = on_cpu(A, B=B, plan=on_cpu(A, B=B).plan, memory_limit=1000)
    assert g.workspace_bytes <= 1000
    assert_product(g(), product_of(A, B))
