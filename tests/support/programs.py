"""Applying passes, and searching the IR that they give."""

import tvm
from tvm import tirx
from tvm.ir import Call, TensorLoad

from sdtvm import ir
from sdtvm.passes import nest


def apply(mod, *steps):
    return tvm.transform.Sequential(list(steps))(mod)


def loads_of(node, name):
    return [load for load in ir.find(node, TensorLoad) if load.source.name == name]


def loops(node, role):
    return [loop for loop in ir.find(node, tirx.For) if nest.has_role(loop, role)]


def calls(node, name):
    return [call for call in ir.find(node, Call) if name in call.op.name or name in str(call.args[0])]
