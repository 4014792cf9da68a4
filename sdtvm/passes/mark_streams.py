"""Telling the caches which arrays a call passes over only once."""

from __future__ import annotations

import tvm
from tvm import tirx

from sdtvm.passes import nest

STREAMS = "sdtvm.streams"
"""Function attribute: the names of the parameters whose lines the caches should give up first."""

_OF_ENTRIES = ("_values", "_columns")


def mark_streams(entries: bool, output: bool = True) -> tvm.transform.Pass:
    """Mark A's values and columns, or Y, or both, so that they do not push X out of the caches.

    Before:
        value = part_values[position]
        Y[row, column] = total + beta * Y[row, column]

    After, once the CUDA back end has seen the marks:
        value = load_once(&part_values[position])
        store_once(&Y[row, column], total + beta * load_once(&Y[row, column]))

    An A that fits L2 is better left unmarked: it then stays there for the next call. So is a Y whose
    sectors are filled by stores far apart in time.
    """

    def transform(func: tirx.PrimFunc) -> tirx.PrimFunc:
        of_a = [param.name for param in func.params if entries and param.name.endswith(_OF_ENTRIES)]
        return func.with_attr(STREAMS, [func.params[1].name] * output + of_a)

    return nest.main_pass("mark_streams", transform)
