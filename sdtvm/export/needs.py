"""What exported code needs of a machine, as can be checked without the compiler."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from dataclasses import dataclass

from sdtvm.errors import DeviceError, InputError
from sdtvm.errors.arguments import as_ordinal
from sdtvm.runtime.cpu import Cpu, cpu_info
from sdtvm.runtime.device import Device
from sdtvm.runtime.gpu import open_gpu
from sdtvm.runtime.limits import capability_of

_LINUX_NAMES = {"sse3": "pni", "bmi": "bmi1"}
_NEVER_LISTED = ("avx10", "avxifma", "avxneconvert", "avxvnniint")
_REMEDY = "export it again for this machine"


@dataclass(frozen=True)
class Needs:
    arch: str
    """A GPU's, as "sm_90", or a processor's, as "x86_64"."""
    features: Sequence[str] = ()
    """A processor's instruction sets, by LLVM's names."""
    shared_bytes: int = 0
    """The most shared memory of a GPU block."""

    @property
    def is_gpu(self) -> bool:
        return self.arch.startswith("sm_")

    @property
    def is_portable(self) -> bool:
        """Whether later GPUs can compile the code from its PTX."""
        return self.is_gpu and self.arch[-1].isdigit()

    def open(self, device: object) -> tuple[Device, bool]:
        """The device, and whether it takes the PTX in place of the machine code."""
        if self.is_gpu:
            remedy = f'the export is for {self.arch}, and the CPU needs one of a kernel for target="llvm"'
            return self._open_gpu(as_ordinal(device, remedy))
        if device not in (None, "cpu"):
            raise InputError(f"the export is for the CPU, so device={device!r} cannot apply; leave it out")
        return self._open_cpu(), False

    def _open_cpu(self) -> Cpu:
        if self.arch != platform.machine():
            raise DeviceError(f"its code is for {self.arch}, and this is {platform.machine()}; {_REMEDY}")
        if missing := missing_here(self.features):
            raise DeviceError(f"its code uses {', '.join(missing)}, which this CPU lacks; {_REMEDY}")
        return Cpu()

    def _open_gpu(self, ordinal: int) -> tuple[Device, bool]:
        gpu = open_gpu(ordinal)
        is_later = self.is_portable and gpu.capability > divmod(capability_of(self.arch), 10)
        if not (gpu.runs(self.arch) or is_later):
            raise DeviceError(f"its code is for {self.arch}, and {gpu.name} is {gpu.arch}; {_REMEDY}")
        if self.shared_bytes > (most := gpu.limits.block_shared_bytes):
            raise DeviceError(
                f"its blocks take {self.shared_bytes:,} bytes of shared memory, "
                f"and {gpu.name} allows {most:,}; {_REMEDY}"
            )
        return gpu, not gpu.runs(self.arch)


def missing_here(features: Sequence[str]) -> list[str]:
    """Those that Linux does not list for this processor. It and LLVM punctuate the names differently."""
    info = cpu_info()
    here = info.get("flags", info.get("Features", "")).replace("_", "").split()
    checkable = (name for name in features if not name.startswith(_NEVER_LISTED))
    return [name for name in checkable if _LINUX_NAMES.get(name, name.replace(".", "")) not in here]
