"""E = alpha * A * (U @ V.T) + beta * E, at A's stored entries alone."""

from functools import partial

from tvm import tirx
from tvm.ir import Var
from tvm.script import tirx as T

from sdtvm.ir import element_type
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.ops.algebra import REDUCER, Algebra

SAMPLES = "sdtvm.samples"
"""The function attribute of an operator that has a result for each entry, and reduces over dense columns."""


def sddmm(algebra: Algebra, dtype: str) -> tirx.PrimFunc:
    """V, which is gathered, and E take the places of a row-wise operator's X and Y."""
    dtype, working = element_type(dtype), element_type(working_dtype(dtype))
    reducer = algebra.reducer(working)
    identity = reducer.identity_element[0]
    scalar = partial(Var, "scalar", working)

    @T.prim_func(s_tir=True)
    def main(
        p: T.handle,
        c: T.handle,
        a: T.handle,
        v: T.handle,
        e: T.handle,
        alpha: scalar,
        beta: scalar,
        u: T.handle,
    ) -> None:
        rows, bounds, cols, nnz, k = T.int32(), T.int32(), T.int32(), T.int32(), T.int32()
        indptr = T.match_buffer(p, (bounds,), "int32", align=4)
        indices = T.match_buffer(c, (nnz,), "int32", align=4)
        values = T.match_buffer(a, (nnz,), dtype, align=4)
        V = T.match_buffer(v, (cols, k), dtype, align=4)
        E = T.match_buffer(e, (nnz,), dtype, align=4)
        U = T.match_buffer(u, (rows, k), dtype, align=4)
        for i in range(rows):
            with T.sblock("row"):
                row = T.axis.spatial(rows, i)
                total = T.sblock_alloc_buffer((1,), working, scope="local")
                for entry in range(indptr[row], indptr[row + 1]):
                    total[0] = identity
                    for column in range(k):
                        total[0] = algebra.fold(
                            total[0], algebra.apply(U[row, column], V[indices[entry], column])
                        )
                    if beta == 0:
                        E[entry] = (alpha * (values[entry].astype(working) * total[0])).astype(dtype)
                    else:
                        E[entry] = (
                            alpha * (values[entry].astype(working) * total[0])
                            + beta * E[entry].astype(working)
                        ).astype(dtype)

    return main.with_attr({REDUCER: reducer, SAMPLES: True})
