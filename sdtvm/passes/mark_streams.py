"""Telling the caches which arrays a call passes over only once."""

from __future__ import annotations

import tvm
from tvm.ir import IRModule

from sdtvm.passes import nest

STREAMS = "sdtvm.streams"
"""Function attribute: the names of the parameters whose lines the caches should give up first."""

_OF_ENTRIES = ("_values", "_columns")


def mark_streams(matrix: bool) -> tvm.transform.Pass:
    """Mark Y, and with `matrix` A's entries, so that they do not push X out of the caches.

    Before:
        value = part_values[position]
        Y[row, column] = total

    After, once the CUDA back end has seen the marks:
        value = load_once(&part_values[position])
        store_once(&Y[row, column], total)

    An A that fits L2 is better left unmarked: it then stays there for the next call.
    """

    def transform(mod: IRModule) -> IRModule:
        func = mod["main"]
        entries = [param.name for param in func.params if matrix and param.name.endswith(_OF_ENTRIES)]
        return IRModule({"main": func.with_attr(STREAMS, [func.params[1].name, *entries])})

    return nest.module_pass("mark_streams", transform)
