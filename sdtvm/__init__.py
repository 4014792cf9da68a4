"""sdtvm compiles a kernel for one particular sparse matrix.

f = sdtvm.build("spmm", A, target="cuda -arch=sm_90", k=32)
Y = f(X)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdtvm.errors import CompileError, DeviceError, Error, InputError, InputTypeError, Refusal, TuningError
from sdtvm.plan import Plan

if TYPE_CHECKING:
    from sdtvm import strategy
    from sdtvm.api import build, plans, tune
    from sdtvm.kernel import Kernel, SpgemmKernel
    from sdtvm.matrix import read_matrix
    from sdtvm.ops import Operator
    from sdtvm.runtime.sparse_matrix import SparseMatrix
    from sdtvm.session import Session
    from sdtvm.tuning.parts import Trial

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "InputError",
    "InputTypeError",
    "Kernel",
    "Operator",
    "Plan",
    "Refusal",
    "Session",
    "SparseMatrix",
    "SpgemmKernel",
    "Trial",
    "TuningError",
    "build",
    "plans",
    "read_matrix",
    "strategy",
    "tune",
]

# Imported on first use: TVM takes seconds to load.
_MODULES = {
    "Kernel": "kernel",
    "Operator": "ops",
    "Session": "session",
    "SparseMatrix": "runtime.sparse_matrix",
    "SpgemmKernel": "kernel",
    "Trial": "tuning.parts",
    "build": "api",
    "plans": "api",
    "read_matrix": "matrix",
    "tune": "api",
}


def __getattr__(name: str) -> Any:
    if name == "strategy":
        return import_module("sdtvm.strategy")
    if name not in _MODULES:
        raise AttributeError(f"module 'sdtvm' has no attribute {name!r}")
    return getattr(import_module(f"sdtvm.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
