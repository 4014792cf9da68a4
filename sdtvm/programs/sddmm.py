"""The Program of `out[n] = alpha * A.data[n] * dot(U[row], V[column]) + beta * out[n]`."""

from __future__ import annotations

from dataclasses import replace

from sdtvm.programs.parts import PackedMatrix, scalar_parameters
from sdtvm.runtime.program import Program
from sdtvm.runtime.signature import Parameter, Signature

_ADVICE = "U needs one row for each row of A, V one for each column, and both the same k"


def sddmm_program(A: PackedMatrix) -> Program:
    """V leads, since it is gathered as a row-wise operator's X is."""
    A = replace(A, packing=A.packing.without_carries())
    (rows, cols), nnz = A.packing.shape, A.packing.nnz
    U, V = Parameter("U", "input", [(rows, "k")], _ADVICE), Parameter("V", "input", [(cols, "k")], _ADVICE)
    signature = Signature([V, Parameter("out", "output", [[nnz]]), *scalar_parameters(A.dtype), U], ["k"])
    arguments = A.places() | A.carries({"carry": 0, "arrivals": 0})[1]
    # A block goes through the whole width. If that is 0, each result is an empty sum.
    launches = A.launches(signature, lambda _: int(nnz > 0), {})
    return A.program(
        "sddmm", A.entry(signature, launches, in_vectors=[0, signature.argument_count - 1]), {}, arguments
    )
