"""What cuSPARSE is handed, on CPU tensors."""

from contextlib import ExitStack
from ctypes import CFUNCTYPE
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from schedules import bsr
from sdtvm.baselines.baseline import Baseline, Failure, Unsupported
from sdtvm.testing import generate

torch = pytest.importorskip("torch")

from sdtvm.baselines import cusparse, cusparse_library  # noqa: E402
from sdtvm.baselines.cusparse_formats import pack_blocked_ell, pack_blocks, pack_coordinates, pack_sliced_ell  # noqa: E402


def on_cpu(dense, dtype=None):
    return cusparse.DeviceMatrix(sparse.csr_array(dense, dtype=np.float32), "cpu", dtype)


def uneven_blocks():
    """Well-filled blocks, more in some rows than in others, and a shape that no block divides."""
    rng = np.random.default_rng(0)
    blocks = np.kron([[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 0]], np.ones((16, 16)))[:47, :61]
    return (blocks * rng.integers(-8, 9, blocks.shape)).astype(np.float32)


def padded(dense, size):
    return np.pad(dense, [(0, -extent % size) for extent in dense.shape])


def test_sliced_ell_stores_slices_by_column_and_pads_the_last():
    packed = pack_sliced_ell(on_cpu([[1, 0, 2, 0], [0, 3, 0, 0], [0, 0, 0, 4]]).csr, slice_rows=2)
    assert packed.sizes == (3, 4, 4, 6, 2)
    assert packed.offsets.tolist() == [0, 4, 6]
    assert packed.columns.tolist() == [0, 1, 2, -1, 3, -1]
    assert packed.values.tolist() == [1, 3, 2, 0, 4, 0]
    assert packed.offsets.dtype == packed.columns.dtype == torch.int32


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", cusparse.BLOCK_SIZES)
def test_blocks_hold_the_matrix_padded_with_zeros(size, dtype):
    packed = pack_blocks(on_cpu(uneven_blocks(), dtype).csr, size)
    arrays = (
        packed.values.float().view(-1, size, size).numpy(),
        packed.columns.numpy(),
        packed.offsets.numpy(),
    )
    unpacked = sparse.bsr_array(arrays, shape=packed.shape).toarray()
    np.testing.assert_array_equal(unpacked, padded(uneven_blocks(), size))
    assert (packed.offsets.dtype, packed.columns.dtype, packed.values.dtype) == (
        torch.int32,
        torch.int32,
        dtype,
    )


@pytest.mark.parametrize("size", [2, 4, 8, 16])
def test_blocked_ell_multiplies_like_the_matrix(size):
    packed = pack_blocked_ell(on_cpu(uneven_blocks(), torch.float16).csr, size)
    rows, cols, block, ell_cols = packed.sizes
    X = np.random.default_rng(1).integers(-8, 9, (cols, 3))
    # Row-major values, each beside the row of X that its block's column names.
    values = packed.values.float().view(rows // block, block, ell_cols).numpy()
    gathered = X.reshape(-1, block, 3)[packed.columns.numpy()].reshape(rows // block, ell_cols, 3)
    np.testing.assert_array_equal((values @ gathered).reshape(rows, 3), padded(uneven_blocks(), size) @ X)
    assert (packed.columns.dtype, packed.values.dtype) == (torch.int32, torch.float16)
    assert packed.columns.min() == 0


def test_wasteful_formats_are_left_out():
    assert pack_blocks(on_cpu(np.eye(64)).csr, 2) is not None
    assert pack_blocks(on_cpu(np.eye(64)).csr, 4) is None
    long_rows = np.eye(64)
    long_rows[:2] = 1
    assert pack_sliced_ell(on_cpu(long_rows).csr) is None
    assert pack_blocks(on_cpu(long_rows).csr, 2) is not None
    assert pack_blocked_ell(on_cpu(long_rows).csr, 2) is None


@pytest.mark.parametrize(
    ("dtype", "ndim", "allows_tf32", "is_weights", "expected"),
    [
        (torch.float32, 1, True, False, {"BSR_16x16"}),
        (torch.float32, 2, False, False, {"BSR_16x16"}),
        (torch.float32, 2, True, False, {"BSR_16x16", "BLOCKED_ELL_16x16"}),
        (torch.float32, 2, False, True, {"BSR_16x16", "BSR_64x64"}),
        (torch.float16, 1, False, True, {"BSR_16x16", "BSR_64x64"}),
        (
            torch.bfloat16,
            2,
            False,
            True,
            {"BSR_16x16", "BSR_64x64", "BLOCKED_ELL_16x16", "BLOCKED_ELL_64x64"},
        ),
    ],
)
def test_which_blocked_formats_are_tried(dtype, ndim, allows_tf32, is_weights, expected):
    matrix = on_cpu(generate.block_sparse((128, 256), 64, 25), dtype)
    names = {own.name for own in matrix.candidates(ndim, allows_tf32, is_weights) if own.pack()}
    assert {name for name in names if name.endswith(("x16", "x64"))} == expected


def test_blocked_ell_is_described_in_the_order_of_the_header(monkeypatch):
    calls = []
    typed = CFUNCTYPE(None, *cusparse_library._SIGNATURES["CreateBlockedEll"])
    library = SimpleNamespace(
        cusparseCreateBlockedEll=typed(lambda _, *rest: calls.append(rest)), cusparseDestroySpMat=id
    )
    monkeypatch.setattr(cusparse_library, "load_library", lambda: library)
    packed = pack_blocked_ell(on_cpu(uneven_blocks(), torch.bfloat16).csr, 16)
    with ExitStack() as cleanup:
        cusparse_library.describe_sparse(packed, cleanup)
    assert calls == [(48, 64, 16, 48, packed.columns.data_ptr(), packed.values.data_ptr(), 2, 0, 14)]


@pytest.mark.parametrize(
    ("ndim", "expected"),
    [
        (1, {"SPMVOP_ALG1": 1, "SPMVOP_ALG2": 2, "COO_ALG1": 1, "COO_ALG2": 4}),
        (2, {"COO_ALG1": 1, "COO_ALG2": 2, "COO_ALG3": 3, "COO_ALG4": 5}),
    ],
)
def test_spmv_op_coo_and_every_side_of_sdtvm_s_bsr_are_tried(ndim, expected):
    """The numbers are those of cusparse.h."""
    candidates = on_cpu(np.ones((48, 48))).candidates(ndim, allows_tf32=False, is_weights=False)
    algorithms = {own.name: own.algorithm for own in candidates if own.pack()}
    assert algorithms.items() >= expected.items()
    assert algorithms.keys() >= {f"BSR_{side}x{side}" for side in bsr._SIDES}


def test_coo_is_described_in_the_order_of_the_header(monkeypatch):
    calls = []
    typed = CFUNCTYPE(None, *cusparse_library._SIGNATURES["CreateCoo"])
    library = SimpleNamespace(
        cusparseCreateCoo=typed(lambda _, *rest: calls.append(rest)), cusparseDestroySpMat=id
    )
    monkeypatch.setattr(cusparse_library, "load_library", lambda: library)
    packed = pack_coordinates(on_cpu([[1, 0, 2, 0], [0, 0, 0, 0], [0, 3, 0, 0]]).csr)
    assert (packed.offsets.tolist(), packed.offsets.dtype) == ([0, 0, 2], torch.int32)
    with ExitStack() as cleanup:
        cusparse_library.describe_sparse(packed, cleanup)
    arrays = packed.offsets, packed.columns, packed.values
    assert calls == [(3, 4, 3, *(array.data_ptr() for array in arrays), 2, 0, 0)]


def test_an_older_library_refuses_what_it_lacks(monkeypatch):
    """12.7 has an SpMVOp too, which would take the algorithm for a pointer."""

    def get_property(which, pointer):
        pointer._obj.value = (12, 7, 10)[which]

    old = SimpleNamespace(cusparseGetErrorString=lambda _: b"", cusparseGetProperty=get_property)
    monkeypatch.setattr(cusparse_library.ctypes, "CDLL", lambda name: old)
    monkeypatch.setattr(cusparse_library, "load_library", cache(cusparse_library.load_library.__wrapped__))
    assert cusparse.version() == "12.7.10"
    with pytest.raises(Unsupported, match="has no cusparseCreateBsr"):
        cusparse_library.load_library().cusparseCreateBsr()
    with pytest.raises(Unsupported, match=r"need cuSPARSE 12\.8"):
        cusparse_library.prepared_spmv_op(None, None, None, 1, on_cpu(np.eye(2)).csr, ExitStack())


def test_half_precision_is_computed_in_float32():
    dtypes = torch.float16, torch.bfloat16, torch.float32, torch.float64
    assert list(map(cusparse_library.compute_type, dtypes)) == [0, 0, 0, 1]


@pytest.mark.parametrize("k", [None, 3])
def test_an_operand_extends_over_its_spare_rows(k):
    X = cusparse.operand(5, k, torch.float16, "cpu").fill_(1)
    extended = cusparse._extend(X, 64)
    assert (extended.data_ptr(), extended.shape) == (X.data_ptr(), (64, *X.shape[1:]))
    assert extended.sum() == X.numel()


@pytest.mark.parametrize("is_sddmm", [False, True])
def test_each_algorithm_is_freed_before_the_next_is_set_up(monkeypatch, is_sddmm):
    held, prepared = [], []

    def prepare(*arguments):
        assert not held
        held.append(cleanup := arguments[-1])
        cleanup.callback(held.pop)
        prepared.append(cleanup)
        if len(prepared) == 1:
            raise Unsupported("not this one")
        return list

    monkeypatch.setattr(cusparse, "_prepare_sddmm" if is_sddmm else "_prepare", prepare)
    monkeypatch.setattr(torch.cuda, "synchronize", list)
    A = on_cpu(np.eye(8))
    X = A.csr.values.new_ones(8, 2)
    first, *others = A.sddmm_baselines(X, X, A.csr.values) if is_sddmm else A.baselines(X, X.clone())
    assert first == Failure("ALG_DEFAULT", "not this one")
    assert {type(other) for other in others} == {Baseline}
    assert others[-1].name == ("column-major" if is_sddmm else "BSR_2x2")  # larger blocks are mostly zeros
    assert not held
