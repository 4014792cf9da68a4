"""Moving values, and the rows of X, from the caller's order to the packed one.

Buffers are passed as addresses, so their shapes play no part.
"""

import gc
from functools import cache

from tvm import tirx
from tvm.script import tirx as T

from sdtvm.ir.complex_numbers import element_type, wide_type
from sdtvm.matrix.dtypes import numpy_dtype
from sdtvm.plan import widest_vector


@cache
def gather_values(dtype: str) -> tirx.PrimFunc:
    """Without `mapped`, the two orders agree and `value_map` is not read. Padding gets 0."""
    zero = tirx.FloatImm(dtype := element_type(dtype), 0.0)

    @T.prim_func
    def gather_values(
        given: T.Buffer((1,), dtype),
        packed: T.Buffer((1,), dtype),
        value_map: T.Buffer((1,), "int32"),
        mapped: T.int32,
        count: T.int64,
    ) -> None:
        for i in range(count):
            if mapped == 0:
                packed[i] = given[i]
            elif value_map[i] >= 0:
                packed[i] = given[value_map[i]]
            else:
                packed[i] = zero

    gc.collect()  # the parser leaves its callers' frames in a cycle, and with them an export's large arrays
    return gather_values


@cache
def gather_rows(dtype: str) -> tirx.PrimFunc:
    """Each row takes `lanes` adjacent steps. It has `runs` runs: whole loads if `in_loads`, or elements."""
    load, dtype = widest_vector(numpy_dtype(dtype).itemsize), element_type(dtype)
    over_load = T.vectorized if load > 1 else T.serial  # TVM has no vector of one

    @T.prim_func
    def gather_rows(
        given: T.Buffer((1, load), dtype),
        copy: T.Buffer((1, load), dtype),
        column_order: T.Buffer((1,), "int32"),
        in_loads: T.int32,
        runs: T.int64,
        lanes: T.int64,
        count: T.int64,
    ) -> None:
        for i in range(count):
            row: T.int64 = T.truncdiv(i, lanes)
            source: T.int64 = T.Cast("int64", column_order[row])
            run: T.int64 = i - row * lanes
            while run < runs:
                to: T.int64 = row * runs + run
                origin: T.int64 = source * runs + run
                if in_loads == 0:
                    copy[0, to] = given[0, origin]
                else:
                    for element in over_load(load):
                        copy[to, element] = given[origin, element]
                run += lanes

    gc.collect()
    return gather_rows


@cache
def merge_values(dtype: str) -> tirx.PrimFunc:
    """The values of a canonical pattern. Repeats are added in the caller's order, in double precision."""
    dtype, wide = element_type(dtype), wide_type(dtype)

    @T.prim_func
    def merge_values(
        given: T.Buffer((1,), dtype),
        merged: T.Buffer((1,), dtype),
        order: T.Buffer((1,), "int32"),
        runs: T.Buffer((1,), "int32"),
        is_ordered: T.int32,
        has_runs: T.int32,
        count: T.int64,
    ) -> None:
        for i in range(count):
            if has_runs == 0:
                merged[i] = given[T.if_then_else(is_ordered != 0, order[i], T.Cast("int32", i))]
            else:
                total = T.alloc_local((1,), wide)
                total[0] = T.Cast(wide, 0.0)
                for entry in range(runs[i], runs[i + 1]):
                    total[0] += T.Cast(wide, given[T.if_then_else(is_ordered != 0, order[entry], entry)])
                merged[i] = T.Cast(dtype, total[0])

    gc.collect()
    return merge_values
