"""Y = alpha * A @ X + beta * Y for a row-major matrix X of any width."""

from functools import partial

from tvm import tirx
from tvm.ir import Var
from tvm.script import tirx as T

from sdtvm.ir import element_type
from sdtvm.matrix.dtypes import result_dtype, working_dtype
from sdtvm.ops.algebra import REDUCER, Algebra


def spmm(algebra: Algebra, dtype: str) -> tirx.PrimFunc:
    dtype, working, result = map(element_type, (dtype, working_dtype(dtype), result_dtype(dtype)))
    reducer = algebra.reducer(working)
    identity = reducer.identity_element[0]
    scalar = partial(Var, "scalar", working)

    @T.prim_func(s_tir=True)
    def main(
        p: T.handle, c: T.handle, v: T.handle, x: T.handle, y: T.handle, alpha: scalar, beta: scalar
    ) -> None:
        rows, bounds, cols, nnz, k = T.int32(), T.int32(), T.int32(), T.int32(), T.int32()
        indptr = T.match_buffer(p, (bounds,), "int32", align=4)
        indices = T.match_buffer(c, (nnz,), "int32", align=4)
        values = T.match_buffer(v, (nnz,), dtype, align=4)
        X = T.match_buffer(x, (cols, k), dtype, align=4)
        Y = T.match_buffer(y, (rows, k), result, align=4)
        for i, j in T.grid(rows, k):
            with T.sblock("row"):
                row, column = T.axis.remap("SS", [i, j])
                total = T.sblock_alloc_buffer((1,), working, scope="local")
                total[0] = identity
                for entry in range(indptr[row], indptr[row + 1]):
                    total[0] = algebra.fold(total[0], algebra.apply(values[entry], X[indices[entry], column]))
                if beta == 0:
                    Y[row, column] = (alpha * total[0]).astype(result)
                else:
                    Y[row, column] = (alpha * total[0] + beta * Y[row, column].astype(working)).astype(result)

    return main.with_attr(REDUCER, reducer)
