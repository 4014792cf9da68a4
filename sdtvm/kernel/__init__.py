"""The kernels that users hold, built or loaded. Each class is a thin face over one Program."""

from sdtvm.kernel.attention import AttentionKernel
from sdtvm.kernel.base import BaseKernel
from sdtvm.kernel.row_wise import Kernel
from sdtvm.kernel.sddmm import SddmmKernel
from sdtvm.kernel.spgemm import SpgemmKernel

FACES: dict[str, type[BaseKernel]] = {
    face.kind: face for face in (Kernel, SddmmKernel, SpgemmKernel, AttentionKernel)
}

__all__ = ["FACES", "AttentionKernel", "BaseKernel", "Kernel", "SddmmKernel", "SpgemmKernel"]
