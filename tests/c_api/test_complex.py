"""Complex kernels in the C library."""

import numpy as np
import pytest

from sdtvm.testing.awkward import even, whole_numbers
from tests.c_api.binding import Failure, dtype_of
from tests.support.compare import assert_same, reference, sampled
from tests.support.matrices import factors, operand, with_numbers
from tests.support.products import product_of

pytestmark = pytest.mark.slow
on_hardware = pytest.mark.parametrize("backend", ["cpu", "real_gpu"], indirect=True)


def test_a_product_its_conjugate_transpose_and_new_values(place, both, backend):
    A, dtype = with_numbers(even(), np.complex128), np.complex128
    kernel, _ = both("spmv", A, transpose=True)
    x, y = operand(A, None, dtype), operand(A.T, None, dtype)
    assert dtype_of(kernel.info.dtype) == dtype
    kernel.multiply(place.put(x), out := place.put(np.nan * y), alpha=2)
    assert_same(place.get(out), 2 * reference(A, x), dtype)
    kernel.update_values(place.put(1j * A.data))
    kernel.transpose().multiply_complex(place.put(y), out := place.put(x), 2 - 1j, 3j, conjugate=True)
    assert_same(place.get(out), (2 - 1j) * reference((1j * A).conj().T, y) + 3j * x, dtype)

    shifted = place.put(np.hstack([0, x.view(float), 0]).view(dtype))
    shifted.byte_offset, shifted.shape[0], out = 8, len(x), place.put(y)
    if backend.target == "llvm":
        kernel.multiply(shifted, out)
        assert_same(place.get(out), 1j * reference(A, x), dtype)
    else:
        with pytest.raises(Failure, match=r"ARGUMENT: .*X at a multiple of 16 bytes"):
            kernel.multiply(shifted, out)


@on_hardware
def test_sampled_and_sparse_products(place, both):
    A, dtype = with_numbers(even(), np.complex64), np.complex64
    (U, V), old = factors(A, 4, dtype), whole_numbers(A.nnz, dtype)
    both("sddmm", A, k=4)[0].sddmm_complex(place.put(U), place.put(V), out := place.put(old), 1j, 2 + 1j)
    assert_same(place.get(out), 1j * sampled(A, U, V) + (2 + 1j) * old, dtype)
    assert_same(place.get(both("spgemm", A, B=A.T)[0].spgemm().data), product_of(A, A.T).data, dtype)


@on_hardware
def test_a_real_kernel_takes_only_real_scalars(place, both):
    A = even()
    kernel, x, out = both("spmv", A)[0], place.put(operand(A, None)), place.put(operand(A.T, None))
    kernel.multiply_complex(x, out, 2, 0, conjugate=True)
    assert_same(place.get(out), 2 * reference(A, operand(A, None)))
    with pytest.raises(Failure, match="ARGUMENT: alpha and beta must be real"):
        kernel.multiply_complex(x, out, 1, 1j)
