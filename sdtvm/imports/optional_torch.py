"""TVM imports torch if it can, which takes seconds and serves only to pass torch's tensors to TVM."""

from __future__ import annotations

import sys
from types import FrameType

_TVM = ("tvm", "tvm_ffi")


class WithoutTorch:
    """An import hook: to TVM, while sdtvm imports it, torch seems not to be installed.

    It goes by the calling thread's stack and keeps no state, so any other `import torch` works at any time.
    """

    @staticmethod
    def find_spec(name: str, _path: object = None, _target: object = None) -> None:
        if name == "torch" and _is_tvm_importing_for_sdtvm(sys._getframe(1)):
            raise ModuleNotFoundError("sdtvm imports TVM without torch", name=name)


def _is_tvm_importing_for_sdtvm(frame: FrameType | None) -> bool:
    is_importing = False
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package not in (*_TVM, "importlib", "_frozen_importlib"):
            return is_importing and package.startswith("sdtvm")  # a strategy file's module too
        is_importing |= module in _TVM and frame.f_code.co_name == "<module>"
        frame = frame.f_back
    return False
