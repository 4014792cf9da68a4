import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from sdtvm.errors import InputError, InputTypeError
from sdtvm.matrix import as_matrix

FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
DENSE = np.array([[1, 0, 2, 0, 0, 3], [0, 0, 0, 0, 0, 0], [4, 5, 0, 0, 6, 0], [0, 7, 0, 8, 0, 9]], np.float64)

# Unsorted, with a repeat, a stored zero and an empty group.
INDPTR, INDICES, DATA = [0, 3, 3, 5], [2, 0, 2, 1, 0], [1.0, 2.0, 3.0, 0.0, 5.0]
GROUPS = [0, 0, 0, 2, 2]


def assert_entries(matrix, shape, row, col, data):
    """Require exactly these entries, grouped by a stable sort, with the values in the given order."""
    pattern, order = matrix.pattern, np.argsort(row, kind="stable")
    assert pattern.shape == shape
    assert_array_equal(matrix.values, data)
    assert_array_equal(pattern.indices, np.asarray(col)[order])
    assert_array_equal(pattern.indptr, np.searchsorted(np.sort(row), np.arange(shape[0] + 1)))
    arrays = [pattern.indptr, pattern.indices]
    if np.array_equal(order, np.arange(len(order))):
        assert pattern.order is None
    else:
        assert_array_equal(pattern.order, order)
        arrays.append(pattern.order)
    assert all(array.dtype == np.int32 for array in arrays)
    assert all(array.flags.c_contiguous for array in [*arrays, matrix.values])


def awkward(layout):
    if layout == "coo":
        return sp.coo_array((DATA, (INDICES, GROUPS)), shape=(3, 3))
    if layout == "bsr":
        return sp.bsr_array((np.arange(30.0).reshape(5, 2, 3), INDICES, INDPTR), shape=(6, 9))
    return getattr(sp, f"{layout}_array")((DATA, INDICES, INDPTR), shape=(3, 3))


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("layout", FORMATS)
def test_every_scipy_format(layout, family):
    for dense in (DENSE, np.zeros((2, 3)), np.zeros((0, 3)), np.zeros((3, 0)), np.zeros((0, 0))):
        A = getattr(sp, f"{layout}_{family}")(dense)
        coo = A.tocoo()
        assert_entries(as_matrix(A), dense.shape, coo.row, coo.col, coo.data)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
def test_awkward_entries_stay_and_the_caller_is_untouched(layout):
    A, coo = awkward(layout), awkward(layout).tocoo()
    A.has_canonical_format = True
    before = pickle.dumps(vars(A))
    matrix = as_matrix(A)
    assert pickle.dumps(vars(A)) == before
    for array in (A.data, *(A.coords if layout == "coo" else (A.indices, A.indptr))):
        assert array.flags.writeable
        array[...] = -1
    assert_entries(matrix, A.shape, coo.row, coo.col, coo.data)


def test_strided_arrays_and_spare_room():
    A = awkward("csr")
    A.indices = np.repeat([*INDICES, 99], 2).astype(np.uint64)[::2]
    A.data = np.repeat([*DATA, 99], 2).astype(">f8")[::2]
    assert_entries(as_matrix(A), (3, 3), GROUPS, INDICES, DATA)


def test_dia_padding_and_distant_diagonals_are_not_entries():
    A = sp.dia_array(([[np.nan, 1, 2, np.nan], [7, 7, 7, 7]], [1, 0]), shape=(3, 3))
    A.offsets = np.array([1, 2**32])
    assert_entries(as_matrix(A), (3, 3), [0, 1], [1, 2], [1, 2])


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("indices", [2, 0, 3, 1, 0], r"indices\[2\] is 3"),
        ("indices", [2, -1, 2, 1, 0], r"indices\[1\] is -1"),
        ("indices", [2, 0, 2, 1, 2**32], r"indices\[4\] is 4294967296"),
        ("indices", [2, 0, 2, 1], "length 5 but indices has length 4"),
        ("indices", [2.0, 0, 2, 1, 0], "indices must hold integers, got float64"),
        ("indices", [INDICES], "indices must be 1-D"),
        ("indptr", np.array([0, 4, 3, 5], np.uint32), r"indptr\[2\] is 3, after 4"),
        ("indptr", [0, 3, 5], "indptr has length 3"),
        ("indptr", [1, 3, 3, 5], "start at 0"),
        ("indptr", [0, 3, 3, 6], r"indptr\[3\] is 6, past the 5"),
        ("indptr", [0.0, 3, 3, 5], "indptr must hold integers"),
        ("data", np.ones((5, 2)), "data must"),
    ],
)
def test_edited_compressed_arrays(layout, name, array, message):
    A = awkward(layout)
    setattr(A, name, np.asarray(array))
    with pytest.raises(InputError, match=message):
        as_matrix(A)


@pytest.mark.parametrize(
    ("layout", "edit", "message"),
    [
        ("coo", lambda A: A.row.put(1, 4), r"row\[1\] is 4, out of range for 4 rows"),
        ("coo", lambda A: A.col.put(2, -1), r"col\[2\] is -1"),
        ("coo", lambda A: setattr(A, "data", A.data[1:]), "length 8 but row has length 9"),
        ("bsr", lambda A: setattr(A, "data", np.ones((9, 3, 1))), "3x1 do not tile"),
        ("dia", lambda A: A.offsets.fill(1), "offsets holds 1 more than once"),
        ("dia", lambda A: setattr(A, "offsets", A.offsets[1:]), "but offsets has length"),
        ("lil", lambda A: A.rows[1].append(0), "row 1 has 1 indices but 0 values"),
        ("lil", lambda A: A.rows[0].__setitem__(0, 6), r"indices\[0\] is 6"),
        ("lil", lambda A: A.rows[0].__setitem__(0, 0.5), "must hold integers"),
    ],
)
def test_edited_arrays_of_other_formats(layout, edit, message):
    A = sp.coo_array(DENSE).asformat(layout)
    edit(A)
    with pytest.raises(InputError, match=message):
        as_matrix(A)


@pytest.mark.parametrize(("shape", "what"), [((2**31, 1), "rows"), ((1, 2**31), "columns")])
def test_too_large_a_shape(shape, what):
    with pytest.raises(InputError, match=f"2147483648 {what}"):
        as_matrix(sp.coo_array(shape))


def test_too_many_entries_are_refused_without_allocating():
    zeros, ones = np.broadcast_to(0, 2**31), np.broadcast_to(1.0, 2**31)
    csr, coo, bsr = sp.csr_array((1, 1)), sp.coo_array((1, 1)), sp.bsr_array((2**16, 2**15))
    csr.indptr, csr.indices, csr.data = np.array([0, 2**31]), zeros, ones
    coo.coords, coo.data = (zeros, zeros), ones
    bsr.data = np.broadcast_to(1.0, (1, 2**16, 2**15))
    for A in (csr, coo, bsr):
        with pytest.raises(InputError, match="2147483648 entries"):
            as_matrix(A)


def test_the_largest_column_fits():
    A = sp.coo_array(([1.0], ([0], [2**31 - 2])), shape=(1, 2**31 - 1))
    assert_entries(as_matrix(A), A.shape, [0], [2**31 - 2], [1])


def test_one_dimension():
    with pytest.raises(InputError, match="1-D"):
        as_matrix(sp.coo_array(np.ones(3)))


@pytest.mark.parametrize("A", [DENSE, [[1.0]], None, "graph.mtx"])
def test_other_objects(A):
    with pytest.raises(InputTypeError, match=r"scipy\.sparse\.csr_array\(A\)"):
        as_matrix(A)


@pytest.mark.parametrize(
    ("stored", "requested", "expected"),
    [
        ("float32", None, "float32"),
        ("float64", None, "float64"),
        ("int64", None, "float32"),
        ("uint8", None, "float32"),
        ("bool", None, "float32"),
        ("int32", np.float64, "float64"),
        ("float64", "float32", "float32"),
        ("longdouble", np.dtype("float64"), "float64"),
    ],
)
def test_dtypes(stored, requested, expected):
    assert as_matrix(sp.csr_array(DENSE.astype(stored)), requested).values.dtype == expected


@pytest.mark.parametrize("dtype", ["float8_e5m2", "int32", "nonsense"])
def test_unsupported_dtypes(dtype):
    with pytest.raises(InputTypeError, match=f'{dtype}.*dtype="float32"'):
        as_matrix(awkward("csr"), dtype)


def test_narrowing_keeps_infinities_but_makes_none():
    assert as_matrix(sp.csr_array([[np.inf, 1e-300]]), "float32").values.tolist() == [np.inf, 0]
    with pytest.raises(InputError, match=r"value 1 is 1e\+300"):
        as_matrix(sp.csr_array([[np.inf, 1e300]]), "float32")


def test_neither_torch_nor_cupy_is_imported():
    script = (
        "import sys, scipy.sparse, sdtvm.matrix; sdtvm.matrix.as_matrix(scipy.sparse.eye(2));"
        "print('torch' in sys.modules, 'cupy' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    assert output.split() == ["False", "False"]


@pytest.mark.filterwarnings("ignore:Sparse .*:UserWarning")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
class TestTorch:
    @pytest.fixture
    def torch(self, device):
        torch = pytest.importorskip("torch")
        if device == "cuda" and not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        return torch

    @pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "bsc"])
    def test_compressed(self, torch, device, layout):
        coo = awkward("bsr" if layout.startswith("b") else "csr").tocoo()
        values = coo.data.reshape(5, 2, 3) if layout.startswith("b") else coo.data
        if layout == "csc":
            coo = coo.T
        elif layout == "bsc":
            block, row, col = np.indices(values.shape).reshape(3, -1)
            row, col = 2 * np.array(INDICES)[block] + row, 3 * np.array(GROUPS)[block] + col
            coo = sp.coo_array((coo.data, (row, col)), shape=coo.shape)
        arrays = (torch.tensor(array, device=device) for array in (INDPTR, INDICES, values))
        make = getattr(torch, f"sparse_{layout}_tensor")
        A = make(*arrays, size=coo.shape, device=device, requires_grad=True, check_invariants=False)
        matrix = as_matrix(A)
        assert A.requires_grad
        A.detach().values().zero_()
        assert_entries(matrix, coo.shape, coo.row, coo.col, coo.data)

    def test_coo(self, torch, device):
        A = torch.sparse_coo_tensor([INDICES, GROUPS], DATA, (3, 3), device=device, requires_grad=True)
        assert_entries(as_matrix(A), (3, 3), INDICES, GROUPS, DATA)
        assert not A.is_coalesced()
        assert_entries(as_matrix(A.coalesce()), (3, 3), [0, 0, 1, 2], [0, 2, 2, 0], [2, 5, 0, 4])

    def test_no_entries(self, torch, device):
        A = torch.zeros(2, 3, device=device)
        for sparse in (A.to_sparse(), A.to_sparse_csr(), A.to_sparse_csc()):
            assert_entries(as_matrix(sparse), (2, 3), [], [], [])

    @pytest.mark.parametrize("name", ["float16", "bfloat16"])
    def test_half_precision_stays_unless_widened(self, torch, device, name):
        A = torch.tensor(DENSE, device=device).to_sparse().to(getattr(torch, name))
        assert_array_equal(as_matrix(A).values, np.arange(1, 10).astype(name), strict=True)
        assert_array_equal(as_matrix(A, torch.float32).values, np.arange(1, 10, dtype="float32"), strict=True)

    def test_refusals(self, torch, device):
        cube = torch.ones(2, 2, 2)
        outside = torch.sparse_csr_tensor([0, 1], [5], [1.0], (1, 2), check_invariants=False)
        for A, message in [
            (cube[0], "dense Tensor"),
            (cube[0, 0].to_sparse(), "1-D"),
            (cube.to_sparse(), "batched"),
            (cube.to_sparse_csr(), "batched"),
            (cube[0].to_sparse(1), "hybrid"),
            (outside, r"indices\[0\] is 5"),
        ]:
            with pytest.raises(InputError, match=message):
                as_matrix(A.to(device))


class TestCupy:
    @pytest.fixture
    def cupy(self):
        cupy = pytest.importorskip("cupy")
        if not cupy.is_available():
            pytest.skip("needs a GPU")
        return cupy

    @pytest.fixture
    def sparse(self, cupy):
        return pytest.importorskip("cupyx.scipy.sparse")

    @pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
    def test_awkward_entries_stay(self, cupy, sparse, layout):
        data = cupy.array(DATA)
        indptr, indices, groups = (cupy.array(array, "int32") for array in (INDPTR, INDICES, GROUPS))
        arrays = (data, (indices, groups)) if layout == "coo" else (data, indices, indptr)
        A = getattr(sparse, f"{layout}_matrix")(arrays, shape=(3, 3))
        row, col = (GROUPS, INDICES) if layout == "csr" else (INDICES, GROUPS)
        assert_entries(as_matrix(A), (3, 3), row, col, DATA)
        assert A.data.tolist() == DATA

    def test_dia(self, cupy, sparse):
        data, offsets = cupy.array([[9.0, 1, 2], [3, 4, 5]]), cupy.array([1, 0], "int32")
        A = sparse.dia_matrix((data, offsets), shape=(3, 3))
        coo = A.tocoo()
        assert_entries(as_matrix(A), (3, 3), coo.row.get(), coo.col.get(), coo.data.get())

    def test_refusals(self, cupy, sparse):
        with pytest.raises(InputTypeError, match="dense"):
            as_matrix(cupy.eye(2))
        A = sparse.csr_matrix(sp.csr_matrix(DENSE))
        A.indices[1] = 6
        with pytest.raises(InputError, match=r"indices\[1\] is 6"):
            as_matrix(A)
