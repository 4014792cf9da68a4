"""Y = alpha * A @ X + beta * Y for a vector X."""

from functools import partial

from tvm import tirx
from tvm.ir import Var
from tvm.script import tirx as T

from sdtvm.ir import element_type
from sdtvm.matrix.dtypes import result_dtype, working_dtype
from sdtvm.ops.algebra import REDUCER, Algebra


def spmv(algebra: Algebra, dtype: str) -> tirx.PrimFunc:
    dtype, working, result = map(element_type, (dtype, working_dtype(dtype), result_dtype(dtype)))
    reducer = algebra.reducer(working)
    identity = reducer.identity_element[0]
    scalar = partial(Var, "scalar", working)

    @T.prim_func(s_tir=True)
    def main(
        p: T.handle, c: T.handle, v: T.handle, x: T.handle, y: T.handle, alpha: scalar, beta: scalar
    ) -> None:
        rows, bounds, cols, nnz = T.int32(), T.int32(), T.int32(), T.int32()
        indptr = T.match_buffer(p, (bounds,), "int32", align=4)
        indices = T.match_buffer(c, (nnz,), "int32", align=4)
        values = T.match_buffer(v, (nnz,), dtype, align=4)
        X = T.match_buffer(x, (cols,), dtype, align=4)
        Y = T.match_buffer(y, (rows,), result, align=4)
        for i in range(rows):
            with T.sblock("row"):
                row = T.axis.spatial(rows, i)
                total = T.sblock_alloc_buffer((1,), working, scope="local")
                total[0] = identity
                for entry in range(indptr[row], indptr[row + 1]):
                    total[0] = algebra.fold(total[0], algebra.apply(values[entry], X[indices[entry]]))
                if beta == 0:
                    Y[row] = (alpha * total[0]).astype(result)
                else:
                    Y[row] = (alpha * total[0] + beta * Y[row].astype(working)).astype(result)

    return main.with_attr(REDUCER, reducer)
