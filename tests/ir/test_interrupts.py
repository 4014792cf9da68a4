"""Ctrl-C while TVM calls into Python ends the build as a KeyboardInterrupt, and harms nothing."""

import signal

import numpy as np
import pytest
import scipy.sparse as sp
from tvm import ir as tvm_ir

import sdtvm
from sdtvm import ir, passes
from sdtvm.passes import nest


@pytest.mark.parametrize(("presses", "visits"), [(1, 2), (2, 0)])
def test_a_rewrite_ends_first_unless_it_is_pressed_twice(ctrl_c, presses, visits):
    visited = []

    def press(var):
        for _ in range(0 if visited else presses):
            signal.raise_signal(signal.SIGINT)
        visited.append(var)
        return var

    with pytest.raises(KeyboardInterrupt):
        ir.rewrite(tvm_ir.Var("a", "int32") + tvm_ir.Var("b", "int32"), tvm_ir.Var, press)
    assert (len(visited), signal.getsignal(signal.SIGINT)) == (visits, signal.default_int_handler)


def test_it_is_no_compile_error(ctrl_c, own_keys, monkeypatch):
    def press(mod):
        signal.raise_signal(signal.SIGINT)
        return mod

    def pressing(*arguments, original=passes.decompose_format):
        return lambda mod: original(*arguments)(nest.module_pass("press", press)(mod))

    A, x = sp.eye_array(8, format="csr"), np.arange(8.0)
    with monkeypatch.context() as patch:
        patch.setattr(passes, "decompose_format", pressing)
        with pytest.raises(KeyboardInterrupt):
            sdtvm.build("spmv", A, target="llvm", strategy="row_split")
    assert sdtvm.build("spmv", A, target="llvm", strategy="row_split")(x).tolist() == x.tolist()
