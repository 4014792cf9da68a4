"""What decides a binary beside its source."""

from __future__ import annotations

import shutil

from sdtvm.machine.processor import host_identity
from sdtvm.machine.target import Target
from sdtvm.machine.toolkit import chosen_nvrtc


def toolchain(target: Target) -> str | None:
    """The target, and what takes the generated source further."""
    if target.is_gpu:
        return f"{target} by {chosen_nvrtc()}"
    host = host_identity()
    return host and f"{target} by {shutil.which('cc')} on {host}"
