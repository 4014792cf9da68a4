"""Each instruction alone, in one warp. On a GPU these show at once whether the emulator tells the truth.

A fragment's layout is written as strides over (member, group, element bits) into a column-major tile. That
form is CUTLASS's, while the emulator follows the formulas of the PTX ISA, so each checks the other.
"""

import itertools

import ml_dtypes
import numpy as np
import pytest
from tvm import tirx
from tvm.ir import IRModule

from sdtvm.codegen.backend import compile_module
from sdtvm.codegen.tensor_core import ptx
from sdtvm.ir.emit import Array, do, on_grid, record
from sdtvm.ir.intrinsics import barrier
from sdtvm.kernel import recipe
from sdtvm.machine.target import as_target
from sdtvm.testing.awkward import whole_numbers

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32}
RESULT = 32, 1, 16, 8
HALF_A, HALF_B = (32, 1, 16, 8, 128), (16, 1, 8, 64)
TF32_A, TF32_B = (16, 1, 8, 64), (8, 1, 32)


def fragments(tile, strides):
    """A row for each lane, with its elements of the tile. B is given transposed."""
    member, group, *bits = strides
    lanes = np.arange(32) % 4 * member + np.arange(32) // 4 * group
    elements = [np.dot(bits[::-1], digits) for digits in itertools.product(range(2), repeat=len(bits))]
    return np.ascontiguousarray(tile.ravel("F")[lanes[:, None] + elements])


def run_warp(backend, write, *arrays):
    """Run `write(lane, shared, *arrays)` over the arrays as 32-bit words. Returns the first one."""
    arguments = [Array.argument(f"array{place}", "uint32") for place in range(len(arrays))]

    def body():
        with on_grid(1, 32) as (_, lane):
            write(lane, Array.allocate("shared", 128, "uint32", "shared.dyn"), *arguments)

    target = as_target(backend.target)
    func = tirx.PrimFunc([argument.buffer for argument in arguments], record(body))
    device, binary = (
        recipe.open_device(target, 0),
        compile_module(IRModule({"main": func}), "one_warp", target),
    )
    memories = [device.upload(array) for array in arrays]
    device.bind(binary, {}, (1, 1), 0, 512)(*(memory.address for memory in memories))
    device.synchronize()
    return device.download(memories[0], arrays[0].dtype).reshape(arrays[0].shape)


def registers(source, lane, count, dtype="uint32"):
    held = Array.allocate("held", count, dtype)
    for place in range(count):
        held[place] = tirx.reinterpret(dtype, source[lane * count + place])
    return held


def put(target, lane, held):
    for place in range(4):
        target[4 * lane + place] = tirx.reinterpret("uint32", held[place])


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_dense_product(backend, dtype):
    depth, a_layout, b_layout = (8, TF32_A, TF32_B) if dtype == "float32" else (16, HALF_A, HALF_B)
    A, B, C = (
        whole_numbers(shape, seed=seed) for seed, shape in enumerate([(16, depth), (depth, 8), (16, 8)])
    )

    def write(lane, _, c, a, b):
        totals = registers(c, lane, 4, "float32")
        ptx.mma(dtype, totals[0], registers(a, lane, 4)[0], registers(b, lane, 2)[0])
        put(c, lane, totals)

    a, b = fragments(A, a_layout).astype(DTYPES[dtype]), fragments(B.T, b_layout).astype(DTYPES[dtype])
    got = run_warp(backend, write, fragments(C, RESULT), a, b)
    np.testing.assert_array_equal(got, fragments(A @ B + C, RESULT))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_sparse_product(backend, dtype):
    kept, B, C = (whole_numbers(shape, seed=seed) for seed, shape in enumerate([(16, 16), (32, 8), (16, 8)]))
    places = np.sort(np.random.default_rng(0).random((16, 8, 4)).argsort()[..., :2])
    A = np.zeros((16, 8, 4), np.float32)
    np.put_along_axis(A, places, kept.reshape(16, 8, 2), axis=2)
    codes = (places.reshape(16, 2, 8) << 2 * np.arange(8)).sum(axis=2)  # for each row, and 16 columns
    metadata = np.zeros((8, 4), np.uint32)
    metadata[:, :2] = codes[:8] | codes[8:] << 16

    def write(lane, _, c, a, b, e):
        totals = registers(c, lane, 4, "float32")
        ptx.sparse_mma(dtype, totals[0], registers(a, lane, 4)[0], registers(b, lane, 4)[0], e[lane])
        put(c, lane, totals)

    a, b = fragments(kept, HALF_A).astype(DTYPES[dtype]), fragments(B.T, (*HALF_B, 128)).astype(DTYPES[dtype])
    got = run_warp(backend, write, fragments(C, RESULT), a, b, metadata)
    np.testing.assert_array_equal(got, fragments(A.reshape(16, 32) @ B + C, RESULT))


def test_rounding_goes_to_the_nearest_tf32(backend):
    numbers = np.float32(
        [1 + 2**-12, 1 + 2**-11 + 2**-20, -1 - 3 * 2**-12, 2 - 2**-13, np.inf, 0, 3, np.nan] * 4
    )

    def write(lane, _, words):
        words[lane] = ptx.round_to_tf32(words[lane]) >> 13 << 13  # the product ignores the low bits

    expected = [1, 1 + 2**-10, -1 - 2**-10, 2, np.inf, 0, 3, np.nan] * 4
    np.testing.assert_array_equal(run_warp(backend, write, numbers), expected)


def copy_and_transpose(lane, shared, out, source, *, pending=0, synchronise=True, skew=0):
    ptx.copy(shared[4 * lane + skew], source[4 * lane], 16, lane != 5)
    ptx.commit_copies()
    ptx.await_copies(pending)
    if synchronise:
        do(barrier())
    held = Array.allocate("held", 4, "uint32")
    ptx.load_transposed(held[0], shared[4 * (31 - lane)])
    ptx.await_copies(0)
    put(out, lane, held)


def transposed(backend, **faults):
    """What the warp holds, and what it should."""
    rows = np.arange(1, 257, dtype=np.uint16).reshape(32, 8)
    got = run_warp(backend, lambda *given: copy_and_transpose(*given, **faults), np.zeros_like(rows), rows)
    rows[5] = 0
    return got, fragments(rows[::-1].T, (*HALF_B, 128))


def test_rows_are_copied_or_zeroed_and_load_transposed(backend):
    np.testing.assert_array_equal(*transposed(backend))


@pytest.mark.parametrize("fault", [{"pending": 1}, {"synchronise": False}], ids=["wait", "barrier"])
def test_the_emulator_shows_what_is_missing(emulated, fault):
    got, _ = transposed(emulated, **fault)
    assert (got == 0xFFFF).any()


def test_the_emulator_stops_a_misaligned_copy(emulated):
    with pytest.raises(AssertionError, match="misaligned"):
        transposed(emulated, skew=1)
