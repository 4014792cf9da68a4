"""Eight threads, each on its own stream, share kernels from their very first use."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdtvm
from sdtvm.kernel.values import read_values
from sdtvm.testing.awkward import even, mixed, with_lengths
from tests.support.backends import BACKENDS
from tests.support.compare import assert_same, reference, sampled
from tests.support.effort import effort
from tests.support.matrices import factors, operand
from tests.support.places import place_of
from tests.support.plans import three_parts
from tests.support.processes import script
from tests.support.products import assert_product, product_of

THREADS, REPEATS = 8, effort(1, 25)
ROUNDS = 20
"""Of calls that add to one total, which float32 must still hold exactly."""
A = mixed()


@pytest.fixture
def together(backend):
    """Starts `work(thread, place)` on all threads at one moment, and has Python switch among them often."""
    place, start = place_of(backend), threading.Barrier(THREADS, timeout=120)

    def on_own_stream(work, thread):
        with place.own_stream():
            start.wait()
            return work(thread, place)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(THREADS) as pool:
        yield lambda work: list(pool.map(on_own_stream, [work] * THREADS, range(THREADS)))
    sys.setswitchinterval(interval)


@pytest.fixture(params=["cpu", "real_gpu"])
def backend(request, monkeypatch):
    return BACKENDS[request.param].activate(monkeypatch)


def test_each_with_its_own_widths_and_values(backend, together):
    """Scratch memory grows with the width, and two widths have no code yet."""
    f = backend.build("spmm", A, k=8, plan=three_parts())

    def work(thread, place):
        values = place.put((thread + 2) * A.data)
        for k in (8, 4 * thread + 4, 2 * thread + 1) * REPEATS:
            X = operand(A, k)
            given, total = place.put(X), place.put(np.zeros((A.shape[0], k), np.float32))
            for _ in range(ROUNDS):
                f(given, out=total, beta=1.0)
                f(given, out=total, beta=1.0, values=values)
            assert_same(place.get(total), ROUNDS * (thread + 3) * reference(A, X))

    together(work)


def test_the_transpose_is_built_once(backend, together):
    f, X = backend.build("spmm", A, k=8, plan=three_parts()), operand(A.T, 8)

    def work(_, place):
        assert_same(place.get(f.T(place.put(X))), reference(A.T, X))
        return f.T

    assert len(set(map(id, together(work)))) == 1


def test_updates_through_a_kernel_and_its_transpose_take_turns():
    f, ones = sdtvm.build("spmv", A, target="llvm"), np.ones(A.nnz, np.float32)
    rival, transposed = threading.Thread(target=f.T.update_values, args=[2 * ones]), f.T._executor
    update = transposed.run

    def let_the_rival_in(*arguments, **named):
        transposed.run = update
        update(*arguments, **named)
        rival.start()
        rival.join(0.2)
        assert rival.is_alive()

    transposed.run = let_the_rival_in
    f.update_values(ones)
    rival.join()
    assert_same(read_values(f._executor), 2.0 * ones)


def test_sddmm_and_spgemm(backend, together):
    square = even()[:97]
    h, g = (
        backend.build("sddmm", A, k=8, plan=three_parts()),
        backend.build("spgemm", square, strategy="hash_sort"),
    )
    expected = product_of(square, square)

    def work(thread, place):
        U, V = factors(A, 8)
        given = place.put(thread * U), place.put(V)
        for _ in range(ROUNDS * REPEATS):
            e, C = h(*given), g()
            g(out=C)
        assert_same(place.get(e), thread * sampled(A, U, V))
        assert_product(C, expected)

    together(work)


@pytest.mark.usefixtures("own_keys")
def test_builds(backend, together):
    def work(thread, place):
        own = with_lengths([thread + 1] * 200, 200, seed=thread)
        X = operand(own, 4 + thread % 2)
        assert_same(place.get(backend.build("spmm", own, k=X.shape[1])(place.put(X))), reference(own, X))

    together(work)


FIRST_USE = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, scipy.sparse as sp, sdtvm

A, X = sp.eye_array(50, format="csr", dtype=np.float32) * 2, np.ones((50, 4), np.float32)
def own():
    op = sdtvm.Operator("doubled", term=lambda a, x: a * x * 2, combine=lambda a, b: a + b, identity=0)
    return sdtvm.build(op, A, target="llvm")(X).min() == 4
jobs = [
    lambda: sdtvm.build("spmm", A, target="llvm", k=4)(X).min() == 2,
    lambda: sdtvm.build("spmv", A, target="llvm")(X[:, 0]).min() == 2,
    lambda: sdtvm.build("sddmm", A, target="llvm", k=4)(X, X).min() == 8,
    lambda: sdtvm.build("spgemm", A, target="llvm")().data.min() == 4,
    lambda: sdtvm.build("spmm", A, target="cuda").source,
    lambda: sdtvm.strategy.strategies(),
    lambda: sdtvm.load and sdtvm.read_matrix and sdtvm.LocalBuilder and sdtvm.CostModel and sdtvm.LLM,
    own,
]
start = threading.Barrier(len(jobs))
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(len(jobs)) as pool:
    assert all(pool.map(lambda job: [start.wait(), job()][1], jobs))
"""


@pytest.mark.slow
def test_a_new_process_whose_threads_import_parse_and_compile_at_once(monkeypatch, tmp_path):
    for attempt in range(effort(1, 10)):
        monkeypatch.setenv("SDTVM_CACHE_DIR", str(tmp_path / str(attempt)))
        with script(FIRST_USE) as process:
            assert process.wait(300) == 0
