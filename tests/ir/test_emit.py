"""Writing TIRx statement by statement. What is written is compiled for the CPU and run."""

import numpy as np
import pytest
from tvm import tirx
from tvm.ir import IRModule

from sdtvm.codegen.backend import compile_module
from sdtvm.ir.emit import Array, Variable, as_long_as, let, loop, otherwise, record, when
from sdtvm.machine.target import Target
from sdtvm.runtime.cpu import Cpu


def run(write, numbers):
    """The numbers, after the code that `write` emits for their array has run."""
    array, numbers = Array.argument("numbers"), np.array(numbers, np.int32)
    func = tirx.PrimFunc([array.buffer], record(lambda: write(array)))
    binary = compile_module(IRModule({"main": func}), "sdtvm_emitted", Target("llvm"))
    Cpu().bind(binary, {}, (1, 1), 0)(numbers.ctypes.data)
    return numbers.tolist()


def test_a_let_is_read_once_and_a_variable_each_time():
    def write(numbers):
        first, total = let("first", numbers[0]), Variable("total", numbers[0])
        live = total.value
        numbers[0] = 100
        total.value += 1
        numbers[1], numbers[2] = first, live

    assert run(write, [5, 0, 0]) == [100, 5, 6]


def test_a_loop_is_a_range_whose_stop_is_read_once():
    def write(numbers):
        for place in loop("place", 2, numbers[0], 3):
            numbers[place] = place
            numbers[0] = 0
        for _ in loop("never", 4, numbers[1]):
            numbers[1] = 99

    assert run(write, [9, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]) == [0, 1, 2, 0, 0, 5, 0, 0, 8, 0, 0, 0]


def test_branches_and_a_generator_that_takes_its_callers_body():
    def collatz(start):
        number = Variable("number", start)
        with as_long_as(number.value != 1):
            with when(number.value & 1 == 0):
                number.value >>= 1
            with otherwise():
                number.value = 3 * number.value + 1
            yield number.value

    def write(numbers):
        place = Variable("place", 1)
        for number in collatz(numbers[0]):
            numbers[place.value] = number
            place.value += 1
        with when(False):
            numbers[0] = -1

    assert run(write, [6, *[0] * 9]) == [6, 3, 10, 5, 16, 8, 4, 2, 1, 0]


def test_offsets_views_and_vectors_address_the_same_memory():
    def write(numbers):
        numbers[0], numbers[1] = numbers.load_vector("pair", numbers[0], 2)
        numbers.from_(1).from_(1).view("reals", "float32")[1] = 1

    assert run(write, [2, 0, 0, 0, 7, 8]) == [7, 8, 0, np.float32(1).view(np.int32), 7, 8]


def test_a_recording_is_untouched_by_one_that_fails_within_it():
    def fail(numbers):
        with when(numbers[0] > 0):
            numbers[0] = 9
            raise KeyError

    def write(numbers):
        with pytest.raises(KeyError):
            record(lambda: fail(numbers))
        numbers[1] = 2

    assert run(write, [1, 0]) == [1, 2]
