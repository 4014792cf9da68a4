"""Sparse products for PyTorch, with gradients.

adj = sdtvm.torch.SparseMM(A).to("cuda")
adj(X).sum().backward()
"""

from sdtvm.integrations.torch import gat  # noqa: F401 (an exported PyG model needs its operators)
from sdtvm.integrations.torch.functional import sddmm, softmax, spgemm, spmm
from sdtvm.integrations.torch.linear import SparseLinear
from sdtvm.integrations.torch.module import SparseMM
from sdtvm.integrations.torch.sparse_tensors import clear_cache

__all__ = ["SparseLinear", "SparseMM", "clear_cache", "sddmm", "softmax", "spgemm", "spmm"]
