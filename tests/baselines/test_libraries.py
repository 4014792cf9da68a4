import time
from importlib import metadata

import numpy as np
import pytest
from scipy import sparse

from sdtvm.baselines import cpu_baselines
from sdtvm.baselines.baseline import Baseline, Failure
from sdtvm.baselines.fixtures import GpuFixture
from sdtvm.baselines.numerics import Numerics
from sdtvm.testing import generate

try:
    import torch
except ImportError:
    torch = None
else:
    from sdtvm.baselines import cusparse, cusparse_library, cusparse_spgemm

needs_torch = pytest.mark.skipif(torch is None, reason="needs torch")
needs_gpu = pytest.mark.skipif(torch is None or not torch.cuda.is_available(), reason="needs a GPU")
needs_mkl = pytest.mark.skipif(not list(metadata.distributions(name="mkl")), reason="needs the mkl wheel")
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_width = pytest.mark.parametrize("k", [None, 5, 32])
each_spgemm = pytest.mark.parametrize("figure", ["whole", "values_only"])


def problem(dtype=np.float32, k=None):
    """A matrix with well-filled blocks, an empty row and a shape that no block divides, and an X."""
    rng = np.random.default_rng(0)
    blocks = np.kron(rng.random((5, 4)) < 0.6, np.ones((16, 16)))[:79, :61]
    dense = blocks * rng.uniform(-1, 1, blocks.shape) * (rng.random(blocks.shape) < 0.9)
    dense[3] = 0
    X = rng.uniform(-1, 1, 61 if k is None else (61, k))
    return sparse.csr_array(dense.astype(dtype)), X.astype(dtype)


def assert_product(Y, A, X):
    np.testing.assert_allclose(Y, A.toarray().astype(float) @ X, rtol=0, atol=100 * np.finfo(X.dtype).eps)


def sparse_problem(dtype=np.float32):
    """A and B of different shapes, on the GPU, and their product with positive values, so none cancels."""
    A = abs(problem(dtype)[0])
    B = sparse.random_array((61, 47), density=0.05, format="csr", dtype=dtype, random_state=0)
    return cusparse.DeviceMatrix(A), cusparse.DeviceMatrix(B), (A @ B).sorted_indices()


def assert_sparse_product(arrays, expected):
    indptr, indices, data = (array.cpu().numpy() for array in arrays)
    np.testing.assert_array_equal(indptr, expected.indptr)
    np.testing.assert_array_equal(indices, expected.indices)
    np.testing.assert_allclose(data, expected.data, rtol=100 * np.finfo(expected.dtype).eps)


@needs_mkl
@each_dtype
@each_width
def test_cpu_baselines_compute_the_product(dtype, k, monkeypatch):
    monkeypatch.setattr(cpu_baselines, "wait_until_idle", lambda: None)
    A, X = problem(dtype, k)
    Y, defaults = np.empty_like(A @ X), {}
    for baseline in cpu_baselines.baselines(A, X, Y, threads=2):
        assert isinstance(baseline, Baseline), baseline
        Y.fill(7)
        baseline.run()
        assert_product(baseline.result(), A, X)
        defaults[baseline.name] = baseline.default
    assert defaults == {"SciPy": True, "MKL": False, "MKL_optimized": False}


@needs_mkl
def test_mkl_leaves_no_thread_spinning():
    A, X = sparse.eye_array(100_000, format="csr"), np.ones((100_000, 8))
    for baseline in cpu_baselines.baselines(A, X, np.empty_like(X), threads=2):
        baseline.run()
    before = time.process_time()
    time.sleep(0.1)
    assert time.process_time() - before < 0.03


def test_missing_mkl_is_a_failure(monkeypatch):
    def files(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "files", files)
    cpu_baselines._library.cache_clear()
    A, X = problem()
    outcomes = list(cpu_baselines.baselines(A, X, A @ X, threads=1))
    assert [type(outcome) for outcome in outcomes] == [Baseline, Failure, Failure]
    assert "pip install mkl" in outcomes[1].reason


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda Y: Y[1:], "shapes"), (lambda Y: Y.astype(float), "dtype"), (np.asfortranarray, "row-major")],
)
def test_unfit_operands_are_refused(spoil, message):
    A, X = problem(k=3)
    with pytest.raises(ValueError, match=message):
        next(cpu_baselines.baselines(A, X, spoil(A @ X), threads=1))


@needs_gpu
@each_dtype
@each_width
def test_cusparse_computes_the_product_in_a_graph_on_a_real_gpu(dtype, k):
    A, host_X = problem(dtype, k)
    source = torch.from_numpy(host_X)
    X, Y = cusparse.operand(61, k, source.dtype).copy_(source), cusparse.operand(79, k, source.dtype)
    names = []
    for baseline in cusparse.DeviceMatrix(A).baselines(X, Y):
        if isinstance(baseline, Failure):
            continue
        assert baseline.default == (not names)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            baseline.run()
        Y.fill_(7)
        graph.replay()
        assert_product(baseline.result().cpu().numpy(), A, host_X)
        names.append(baseline.name)
    others = ["SELL_ALG1"] if k is None else ["CSR_ALG3", "COO_ALG4", "BSR_2x2", "BSR_4x4", "BSR_16x16"]
    if k is None and cusparse_library.version() >= (12, 8):
        others += ["SPMVOP_ALG1", "SPMVOP_ALG2"]
    assert {*names} >= {"ALG_DEFAULT", "CSR_ALG1", "CSR_ALG2", "COO_ALG1", "COO_ALG2", *others}


@needs_gpu
@pytest.mark.parametrize(
    "numerics", [Numerics("float16"), Numerics("bfloat16"), Numerics(precision="tf32")], ids=str
)
@pytest.mark.parametrize("k", [1, 32])
def test_what_weights_meet_agrees_with_the_product(numerics, k):
    A = generate.two_four((256, 256))
    fixture = GpuFixture(A, numerics, is_weights=True)
    X, _, baselines = fixture.operands(k)
    product = torch.as_tensor(A.toarray(), device="cuda").to(X.dtype).double() @ X.double()
    agreed = set()
    for baseline in baselines:
        if isinstance(baseline, Baseline):
            fixture.time(baseline.run)
            assert fixture.differing_rows(baseline.result(), product) == 0, baseline.name
            agreed.add(baseline.name)
    assert agreed >= {"ALG_DEFAULT", "dense"} | ({"BSR_32x32", "BLOCKED_ELL_32x32"} if k > 1 else set())


@needs_gpu
def test_bsr_without_spare_rows_is_a_failure_on_a_real_gpu():
    A, host_X = problem(k=8)
    X, Y = torch.as_tensor(host_X, device="cuda"), cusparse.operand(79, 8, torch.float32)
    failures = [found for found in cusparse.DeviceMatrix(A).baselines(X, Y) if isinstance(found, Failure)]
    failures = [failure for failure in failures if failure.name.startswith("BSR")]
    assert len(failures) == len(cusparse.BLOCK_SIZES)
    assert all("operand()" in failure.reason for failure in failures)


@needs_gpu
@each_dtype
def test_whole_spgemm_computes_the_product_and_holds_only_that(dtype):
    A, B, expected = sparse_problem(dtype)
    before, defaults = torch.cuda.memory_allocated(), {}
    for baseline in cusparse_spgemm.whole(A, B):
        assert isinstance(baseline, Baseline), baseline
        held = torch.cuda.memory_allocated()
        baseline.result()[2].fill_(torch.nan)
        baseline.run()
        assert_sparse_product(baseline.result(), expected)
        assert torch.cuda.memory_allocated() == held
        defaults[baseline.name] = baseline.default
    assert defaults == {"ALG_DEFAULT": True, "ALG2": False, "ALG3": False}
    assert torch.cuda.memory_allocated() == before


@needs_gpu
@each_dtype
def test_values_only_spgemm_follows_new_values_in_a_graph_on_a_real_gpu(dtype):
    A, B, expected = sparse_problem(dtype)
    defaults = {}
    for baseline in cusparse_spgemm.values_only(A, B):
        assert isinstance(baseline, Baseline), baseline
        assert_sparse_product(baseline.result(), expected)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            baseline.run()
        A.csr.values.mul_(2)
        expected *= 2
        graph.replay()
        assert_sparse_product(baseline.result(), expected)
        defaults[baseline.name] = baseline.default
    assert defaults == {"ALG_DEFAULT": True, "ALG_DETERMINISTIC": False}


@needs_gpu
@each_spgemm
def test_spgemm_past_the_free_memory_is_a_failure_that_holds_none(figure, monkeypatch):
    A, B, _ = sparse_problem()
    monkeypatch.setattr(cusparse_spgemm, "_free_bytes", lambda device: 1000)
    before = torch.cuda.memory_allocated()
    for failure in getattr(cusparse_spgemm, figure)(A, B):
        assert "1,000 are free" in failure.reason
        assert torch.cuda.memory_allocated() == before


@needs_torch
@each_spgemm
def test_spgemm_past_32_bit_indices_never_reaches_the_library(figure):
    column = sparse.csr_array(np.ones((50_000, 1), np.float32))
    A, B = cusparse.DeviceMatrix(column, "cpu"), cusparse.DeviceMatrix(column.T.tocsr(), "cpu")
    (reason,) = {failure.reason for failure in getattr(cusparse_spgemm, figure)(A, B)}
    assert "at least 2,500,000,000 entries" in reason


@needs_torch
@each_spgemm
@pytest.mark.parametrize(
    ("spoil", "message"), [(lambda B: B[1:], "rows"), (lambda B: B.astype(float), "dtype")]
)
def test_unfit_spgemm_operands_are_refused(figure, spoil, message):
    A = problem()[0]
    operands = cusparse.DeviceMatrix(A, "cpu"), cusparse.DeviceMatrix(spoil(A.T.tocsr()), "cpu")
    with pytest.raises(ValueError, match=message):
        next(getattr(cusparse_spgemm, figure)(*operands))
