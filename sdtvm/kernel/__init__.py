"""The kernels that users hold, built or loaded. Each class wraps one Program."""

from sdtvm.kernel.attention import AttentionKernel
from sdtvm.kernel.base import BaseKernel
from sdtvm.kernel.row_wise import Kernel
from sdtvm.kernel.sddmm import SddmmKernel
from sdtvm.kernel.spgemm import SpgemmKernel

KERNEL_CLASSES: dict[str, type[BaseKernel]] = {
    own.kind: own for own in (Kernel, SddmmKernel, SpgemmKernel, AttentionKernel)
}

__all__ = ["KERNEL_CLASSES", "AttentionKernel", "BaseKernel", "Kernel", "SddmmKernel", "SpgemmKernel"]
