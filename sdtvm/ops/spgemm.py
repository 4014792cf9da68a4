"""C = A @ B for sparse A and B, row by row (Gustavson). It is the reference for every plan.

Buffers are passed as addresses, so their shapes play no part.
"""

from functools import cache

from tvm import tirx
from tvm.script import tirx as T

from sdtvm.ir import element_type


@cache
def spgemm(dtype: str) -> tirx.PrimFunc:
    """Unless `writes`, it only counts each row's entries, into `c_indptr[row + 1]`.

    A and B may be unsorted and have repeats. A row of C has each column once, in the order of first
    appearance. Each thread has `cols` places in `last_row`, which start at -1, and in `place`.
    """
    dtype = element_type(dtype)

    @T.prim_func
    def spgemm(
        c_indptr: T.Buffer((1,), "int32"),
        c_indices: T.Buffer((1,), "int32"),
        c_values: T.Buffer((1,), dtype),
        a_values: T.Buffer((1,), dtype),
        b_values: T.Buffer((1,), dtype),
        writes: T.int32,
        a_indptr: T.Buffer((1,), "int32"),
        a_indices: T.Buffer((1,), "int32"),
        b_indptr: T.Buffer((1,), "int32"),
        b_indices: T.Buffer((1,), "int32"),
        last_row: T.Buffer((1,), "int32"),
        place: T.Buffer((1,), "int32"),
        rows: T.int32,
        cols: T.int64,
        threads: T.int32,
    ) -> None:
        for thread in T.parallel(threads):
            for row in range(thread, rows, threads):
                found: T.int32 = 0
                for a in range(a_indptr[row], a_indptr[row + 1]):
                    for b in range(b_indptr[a_indices[a]], b_indptr[a_indices[a] + 1]):
                        column: T.int64 = thread * cols + b_indices[b]
                        if last_row[column] != row:
                            last_row[column] = row
                            if writes != 0:
                                place[column] = c_indptr[row] + found
                                c_indices[place[column]] = b_indices[b]
                                c_values[place[column]] = 0.0
                            found += 1
                        if writes != 0:
                            c_values[place[column]] += a_values[a] * b_values[b]
                if writes == 0:
                    c_indptr[row + 1] = found

    return spgemm
