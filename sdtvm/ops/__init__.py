"""Operators: what is computed, written once in TensorIR over CSR."""

from sdtvm.ops.epilogue import Epilogue
from sdtvm.ops.operator import SDDMM, SPGEMM, SPMM, SPMV, Operator, as_operator, reducing
from sdtvm.ops.reductions import Reduction

__all__ = [
    "SDDMM",
    "SPGEMM",
    "SPMM",
    "SPMV",
    "Epilogue",
    "Operator",
    "Reduction",
    "as_operator",
    "reducing",
]
