"""A fused function gives what it would in NumPy."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import sdtvm
from sdtvm import break_if, fuse, repeat
from sdtvm.eager.fused import run
from tests.support.fused import Eager, dominant, numbers, set_block_work

A, X, Y = dominant(), numbers(150), numbers(150, seed=1)


def assert_close(found, expected, tolerance=1e-12):
    for own, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, wanted, rtol=tolerance, atol=tolerance)


def product_and_dots(A, x, y, scale):
    z = scale * (A @ x) - y
    return z, np.vdot(z, x), np.linalg.norm(z), z / abs(z).max()


fused_step = fuse(product_and_dots)


@pytest.mark.parametrize("dtypes", ["dd", "ff", "fD", "Fd"])
def test_products_promote_as_in_numpy(site, dtypes):
    matrix, x = dominant(dtype=dtypes[0]), numbers(150, dtypes[1])
    found = site.call(fused_step, site.place.build("spmv", matrix), x, x[::-1].copy(), 0.5)
    expected = product_and_dots(matrix, x, x[::-1], 0.5)
    assert found[0].dtype == expected[0].dtype
    assert_close(found, expected, 1e-5 if dtypes == "ff" else 1e-12)


def test_every_operation(site):
    def operations(x, y, mask):
        real = [x + y, x - y, x * y, x / y, -x, +x, x**2, abs(x) ** y, np.sqrt(abs(x)), np.sign(x)]
        real += [np.exp(x), np.log(abs(x)), np.tanh(x), np.maximum(x, y), np.minimum(x, 0), x.imag, 0 * x]
        truths = [
            x < y,
            x <= y,
            x > y,
            x >= y,
            x == y,
            x != y,
            np.isfinite(x),
            mask & (x > 0),
            mask | (x > 0),
        ]
        z, w = x + 2j * y, y - 1j * x
        both = [z + w, z - x, z * w, z / w, x / w, -z, abs(z), z.conj(), z**2, z.real, z.imag, z == w, z != x]
        finite = np.where(np.isfinite(x), x, 0)
        return *real, *truths, ~mask, *both, np.where(mask, z, y), x.max(), finite.min(), mask.sum(), x.size

    x, mask = np.array([np.nan, 0, 1e-200, Y[3], *X[4:]]), Y > 0
    with np.errstate(all="ignore"):
        assert_close(site.call(fuse(operations), x, Y, mask), operations(x, Y, mask))


ROW_LENGTHS = {
    "empty": [0] * 70,
    "one row": [3],
    "hubs": [0, 0, 9000, 1, 0, 300, 40, 4096, *[2] * 3000, 17, 0, 0],
    "even": [70] * 200,
    "ends of steps": [128, 0, 0, 4096, 0, 127, 129, 0] * 4,
    "mostly empty": [*[0] * 5000, 3, 1, *[0] * 3000, *[1] * 300],
}


@pytest.mark.parametrize(("blocks", "dtype"), [(1, float), (3, float), (2, complex)])
@pytest.mark.parametrize("lengths", ROW_LENGTHS.values(), ids=ROW_LENGTHS)
def test_rows_of_any_length_unsorted_and_repeated(site, monkeypatch, lengths, blocks, dtype):
    size, entries = len(lengths), sum(lengths)
    set_block_work(monkeypatch, (size + entries) // blocks + 1)
    columns = np.random.default_rng(0).integers(0, size, entries)
    matrix, x = (
        sp.csr_array((numbers(entries, dtype), columns, np.cumsum([0, *lengths])), (size, size)),
        numbers(size),
    )
    assert_close(site.call(fused_step, matrix, x, x, 2), product_and_dots(matrix, x, x, 2), 1e-11)


def test_the_diagonal_adds_up_duplicates_and_takes_nothing_else(site):
    matrix = sp.csr_array(([1, np.inf, 2, 5j, 7], [0, 1, 0, 0, 2], [0, 3, 4, 5]))
    assert site.call(fuse(lambda A, x: A.diagonal()), matrix, X[:3]).tolist() == [3, 0, 7]


@pytest.mark.parametrize("site", ["cpu", "real_gpu"], indirect=True)
def test_a_matrix_with_a_full_row(site):
    x = numbers(size := 50_000)
    matrix = sp.vstack([sp.csr_array(x[None]), sp.eye_array(size, format="csr")[1:]], format="csr")
    assert_close(site.call(fused_step, matrix, x, x, 2), product_and_dots(matrix, x, x, 2), 1e-10)


def test_only_stored_entries_take_part(site):
    matrix, x = sp.csr_array([[1.0, 1], [0, 2]]), np.array([np.inf, 1])
    assert site.call(fused_step, matrix, x, np.zeros(2), 1)[0].tolist() == [np.inf, 2]


def test_a_constant_past_float32_is_infinite(site):
    x = X.astype(np.float32)
    least, scaled = site.call(fuse(lambda x: (np.minimum(x, 1e300), x * -1e50)), x)
    assert_close([least, scaled], [x, x * -np.inf])


def test_no_rows(site):
    z, dot, *_ = site.call(fused_step, sp.csr_array((0, 0)), X[:0], X[:0], 1)
    assert (z.shape, dot) == ((0,), 0)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_kernel_is_seen_with_its_new_values(site, is_large):
    if is_large:
        site.all_are_large()
    kernel = site.place.build("spmv", A.tocsc())
    site.call(fused_step, kernel, X, Y, 1)
    kernel.update_values(3 * A)
    assert_close(site.call(fused_step, kernel, X, Y, 1), product_and_dots(A, X, Y, 3))
    gone = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert gone() is None


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("site", ["cpu", "real_gpu"], indirect=True)
def test_conjugates_and_complex_operands_of_real_kernels(site, is_large):
    if is_large:
        site.all_are_large()
    matrix = dominant(dtype=complex, is_hermitian=False)
    for given, own in (
        (matrix.conj().T, site.place.build("spmv", matrix).H),
        (A, site.place.build("spmm", A)),
    ):
        assert_close(site.call(fused_step, own, 1j * X, Y, 1j), product_and_dots(given, 1j * X, Y, 1j))


def test_a_scalar_stays_on_the_device(site):
    x, y = site.arrays.put(X), site.arrays.put(Y)
    size = fused_step(A, x, y, 1)[2]
    assert (type(size), size.ndim) == (type(x), 0)
    assert_close(site.call(fused_step, A, x, y, size), product_and_dots(A, X, Y, np.linalg.norm(A @ X - Y)))


def random_program(seed, control, A, B, x, y):
    """Two loops, whose states are made of anything that is known, and so often of one another."""
    choose = random.Random(seed).choice

    def grow(vectors, scalars, choose):
        for _ in range(choose([0, 2, 4, 6])):
            u, v, s = choose(vectors), choose(vectors), choose(scalars)
            kind = choose(range(5))
            if kind < 2:
                vectors.append((A, B)[kind] @ u / 20)
            elif kind == 2:
                vectors.append(u / 2 + np.tanh(s) * v)
            else:
                scalars.append(np.tanh(u @ v) if kind == 3 else s / 2 + abs(u).max())

    vectors, scalars = [x, y], [x.sum()]
    for loop in range(2):
        grow(vectors, scalars, choose)

        def step(u, v, w, s, count, loop=loop):
            pick = random.Random(100 * seed + loop).choice
            own, own_scalars = [u, v, w, u, v, w, *vectors[-2:]], [s, scalars[-1]]
            for last in (pick([2, 3]), pick([2, 3])):
                grow(own, own_scalars, pick)
                control.break_if(count == last, pick(own), pick(own), pick(own_scalars))
            grow(own, own_scalars, pick)
            return *(pick(own[:3] + own[-3:]) for _ in range(3)), pick(own_scalars), count + 1

        *made, scalar = control.repeat(step, *(choose(vectors) for _ in range(3)), choose(scalars), 0)
        vectors.extend(made), scalars.append(scalar)
    grow(vectors, scalars, choose)
    return *vectors[-3:], choose(vectors), scalars[-1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_programs(site, seed):
    """B is CSR, or multiplies by its own launches, or in Python."""
    if site.place.is_emulated and seed > 2:
        pytest.skip("three are enough for the emulator")
    other = dominant(is_hermitian=False)
    B = [other, site.place.build("spmv", other), Operator(other, site)][seed % 3]
    if seed % 3 == 1:
        site.all_are_large()
    found = site.call(fuse(partial(random_program, seed, sdtvm)), A, B, X, Y)
    assert_close(found, random_program(seed, Eager, A, other, X, Y), 1e-10)


class Operator:
    def __init__(self, matrix, site):
        self.matvec = lambda x: site.arrays.put(matrix @ site.get(x))


@fuse
def powers(A, x, times):
    def step(x, count):
        break_if(count == times, x)
        y = A @ x
        return y / np.linalg.norm(y), count + 1

    return repeat(step, x, 0)


def test_a_loop_goes_on_where_its_launch_stopped(site, monkeypatch):
    whole = site.call(powers, A, X, 9)
    for name in ("_GPU_SLICE", "_CPU_SLICE"):
        monkeypatch.setattr(run, name, (1, 1))
    assert np.array_equal(site.call(powers, A, X, 9), whole)
    assert_close([whole], [(y := sp.linalg.matrix_power(A, 9) @ X) / np.linalg.norm(y)])


def test_a_launch_may_stop_anywhere_in_a_loop_that_calls_a_kernel(site, monkeypatch):
    def two_loops(control, A, x, first_count):
        def halve(x, count):
            control.break_if(count == first_count, x)
            return x / 2 + 1, count + 1

        def multiply(x, count):
            control.break_if(count == 2, x)
            return A @ (x / np.linalg.norm(x)), count + 1

        return control.repeat(multiply, control.repeat(halve, x, 0), 0)

    for name in ("_GPU_SLICE", "_CPU_SLICE"):
        monkeypatch.setattr(run, name, (1, 1))
    site.all_are_large()
    kernel, fused = site.place.build("spmv", A), fuse(partial(two_loops, sdtvm))
    for count in range(7):
        assert_close([site.call(fused, kernel, X, count)], [two_loops(Eager, A, X, count)])


def test_equal_results_are_separate_arrays():
    first, second, *sizes = fuse(lambda x: (x.copy() + 1, x + 1, x.mean(), np.mean(x)))(X)
    assert_close([first, second, *sizes], [X + 1, X + 1, X.mean(), X.mean()])
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(*sizes)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("site", ["cpu", "real_gpu"], indirect=True)
def test_a_callbacks_new_values_are_seen_at_once(site, is_large):
    def twice(A, x, between):
        between(y := A @ x)
        return A @ y

    if is_large:
        site.all_are_large()
    kernel = site.place.build("spmv", A)
    assert_close([site.call(fuse(twice), kernel, X, lambda _: kernel.update_values(-A))], [-A @ (A @ X)])


def test_a_state_widens_to_what_its_step_gives():
    @fuse
    def rotate(x):
        def step(total, factor):
            break_if(factor == -1j, total)
            return total + factor * x, 1j * factor

        return repeat(step, 0, 1)

    assert_close([rotate(X)], [1j * X])


def test_operands_are_never_changed_or_returned():
    @fuse
    def update(x, *, y=2):
        given = x
        x += y
        return x, given

    strided = np.repeat(X, 2).astype(">f8")[::2]
    strided.flags.writeable = False
    moved, same = update(strided)
    assert_close([moved, same, update(X, y=Y)[0]], [X + 2, X, X + Y])
    assert not np.shares_memory(update(X)[1], X)


def test_one_fused_function_becomes_part_of_another():
    assert_close([fuse(lambda A, x: 2 * powers(A, x, 1))(A, X)], [2 * A @ X / np.linalg.norm(A @ X)])


@pytest.mark.parametrize("site", ["cpu", "real_gpu"], indirect=True)
@pytest.mark.parametrize("is_large", [False, True])
def test_threads_share_a_function_and_a_kernel(site, is_large):
    if is_large:
        site.all_are_large()
    kernel, x = site.place.build("spmv", dominant(20_000)), numbers(20_000)

    def call(turn):
        with site.arrays.own_stream():
            return site.call(powers, kernel, x, 200) if turn % 2 else powers(kernel, x, 200)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(call, range(16))
    assert all(np.array_equal(first, own) for own in others)


def test_a_step_is_captured_and_a_loop_is_refused(gpu):
    torch = pytest.importorskip("torch")
    matrix, x = dominant(20_000), numbers(20_000)
    kernel, given = gpu.build("spmv", matrix), torch.tensor(x, device="cuda")
    fused_step(kernel, given, given, 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = fused_step(kernel, given, given, 1)
        with pytest.raises(sdtvm.InputError, match="cannot hold"):
            powers(kernel, given, 1)
    kernel.update_values(2 * matrix)
    graph.replay(), graph.replay()
    assert_close([own.cpu() for own in results], product_and_dots(matrix, x, x, 2), 1e-10)


def leak(x):
    inside = []
    repeat(lambda y: (inside.append(y + 1), break_if(1, y), y)[-1], x)
    return inside[0] + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "numpy.where"),
        (lambda x: x[0], "no indices"),
        (lambda x: x + Y, "pass each array as an argument"),
        (lambda x: np.cumsum(x), "cannot call numpy.cumsum"),
        (lambda x: np.linalg.norm(x, 1), "norm with options"),
        (lambda x: np.add(x, x, out=x), "with options"),
        (lambda x: 1j * x < x, "takes only real numbers"),
        (lambda x: x / len(x), "x.size"),
        (lambda x: None, "not NoneType"),
        (lambda x: repeat(lambda y: y, x), "needs a break_if"),
        (lambda x: repeat(lambda y: (y, y), x), "takes 1 values and returns 2"),
        (lambda x: repeat(lambda y: break_if(y > 0, y), x), "real scalar"),
        (lambda x: repeat(lambda y: repeat(abs, y), x), "nested"),
        (lambda x: break_if(1, x), "in the step"),
        (leak, "outlived"),
    ],
)
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises(sdtvm.InputError, match=message):
        fuse(function)(X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((A, X, Y[1:], 1), r"y has the shape \(149,\)"),
        ((A[1:], X, Y, 1), "square"),
        ((A, 1, 2, 3), "needs a vector"),
        ((A, X.astype("f2"), Y, 1), "x is float16"),
        ((A, X, list(Y), 1), "y must be a dense"),
        ((A, np.ma.array(X), Y, 1), "masked"),
        ((sp.csr_array((A.data, A.indices + 1, A.indptr), A.shape), X, Y, 1), "150"),
        ((aslinearoperator(A) * 1j, X, Y, None), "NoneType"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(sdtvm.InputError, match=message):
        fused_step(*arguments)


@pytest.mark.parametrize(
    ("array", "place", "number"),
    [("indptr", 0, 1), ("indptr", 9, 0), ("indptr", -1, 9999), ("indices", -1, -1)],
)
def test_a_matrix_is_checked_where_it_lies(site, array, place, number):
    getattr(matrix := A.copy(), array)[place] = number
    with pytest.raises(sdtvm.InputError):
        site.call(fused_step, matrix, X, Y, 1)


def test_what_values_and_matrices_lack_is_named():
    for function in (lambda A, x: A.T @ x, lambda A, x: x.shape, lambda A, x: x @ A, lambda A, x: x & 1):
        with pytest.raises((AttributeError, sdtvm.InputError), match="fused function"):
            fuse(function)(A, np.arange(150))


def test_a_loop_needs_a_fused_function():
    with pytest.raises(sdtvm.InputError, match=r"sdtvm\.fuse"):
        repeat(abs, X)
