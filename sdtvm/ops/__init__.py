"""Operators: what is computed, written once in TensorIR over CSR."""

from sdtvm.ops.entry_wise import EntryWise, is_entry_wise
from sdtvm.ops.epilogue import Epilogue
from sdtvm.ops.operator import SDDMM, SPGEMM, SPMM, SPMV, Operator, as_operator, reducing
from sdtvm.ops.reductions import Reduction
from sdtvm.ops.row_wise import RowWise

__all__ = [
    "SDDMM",
    "SPGEMM",
    "SPMM",
    "SPMV",
    "EntryWise",
    "Epilogue",
    "Operator",
    "Reduction",
    "RowWise",
    "as_operator",
    "is_entry_wise",
    "reducing",
]
