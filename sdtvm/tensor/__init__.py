"""SpMM on tensor cores, emitted directly as TIRx. See docs/tensor-cores.md."""

from sdtvm.tensor.group_kernel import GroupPart
from sdtvm.tensor.group_shape import GROUP, GROUP_WARPS, GroupShape
from sdtvm.tensor.kernel import TensorPart
from sdtvm.tensor.shape import LEAST_WIDTH, BlockShape

__all__ = ["GROUP", "GROUP_WARPS", "LEAST_WIDTH", "BlockShape", "GroupPart", "GroupShape", "TensorPart"]
