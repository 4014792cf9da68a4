"""SpMM on tensor cores, emitted directly as TIRx. See docs/tensor-cores.md."""

from sdtvm.codegen.tensor_core.group_kernel import GroupPart
from sdtvm.codegen.tensor_core.group_shape import GROUP, GROUP_WARPS, GroupShape
from sdtvm.codegen.tensor_core.kernel import TensorPart
from sdtvm.codegen.tensor_core.shape import LEAST_WIDTH, BlockShape

__all__ = ["GROUP", "GROUP_WARPS", "LEAST_WIDTH", "BlockShape", "GroupPart", "GroupShape", "TensorPart"]
