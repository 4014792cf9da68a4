"""sdtvm compiles a kernel for one particular sparse matrix.

f = sdtvm.build("spmm", A, target="cuda -arch=sm_90", k=32)
Y = f(X)
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdtvm.errors import CompileError, DeviceError, Error, InputError, InputTypeError, Refusal, TuningError
from sdtvm.imports.fingerprint import Watching
from sdtvm.imports.optional_torch import WithoutTorch

if TYPE_CHECKING:
    from sdtvm import linalg, strategy
    from sdtvm.api import build, features, matmul, plans, tune
    from sdtvm.cost_model.ranking import CostModel
    from sdtvm.eager.fused.function import fuse
    from sdtvm.fusion.trace import break_if, repeat
    from sdtvm.io.read import read_matrix
    from sdtvm.kernel import AttentionKernel, Kernel, SddmmKernel, SpgemmKernel
    from sdtvm.kernel.loading import load
    from sdtvm.llm.options import LLM
    from sdtvm.measure.builder import LocalBuilder
    from sdtvm.measure.parts import Builder, Runner
    from sdtvm.measure.processes.runner import LocalRunner
    from sdtvm.measure.rpc.runner import RpcRunner
    from sdtvm.ops import Operator
    from sdtvm.ops.attention import Attention
    from sdtvm.ops.scores import Score
    from sdtvm.plan import Plan
    from sdtvm.planning.trials import Database, Trial
    from sdtvm.runtime.sparse_matrix import SparseMatrix
    from sdtvm.session import Session, Workload, tune_all

__version__ = "0.2.0"  # pyproject.toml and CMakeLists.txt read it here

sys.meta_path[:0] = [Watching, WithoutTorch]

__all__ = [
    "LLM",
    "Attention",
    "AttentionKernel",
    "Builder",
    "CompileError",
    "CostModel",
    "Database",
    "DeviceError",
    "Error",
    "InputError",
    "InputTypeError",
    "Kernel",
    "LocalBuilder",
    "LocalRunner",
    "Operator",
    "Plan",
    "Refusal",
    "RpcRunner",
    "Runner",
    "Score",
    "SddmmKernel",
    "Session",
    "SparseMatrix",
    "SpgemmKernel",
    "Trial",
    "TuningError",
    "Workload",
    "break_if",
    "build",
    "features",
    "fuse",
    "linalg",
    "load",
    "matmul",
    "plans",
    "read_matrix",
    "repeat",
    "strategy",
    "tune",
    "tune_all",
]

# Imported on first use: most programs need few of them.
_MODULES = {
    "Attention": "ops.attention",
    "AttentionKernel": "kernel",
    "Builder": "measure.parts",
    "CostModel": "cost_model.ranking",
    "Database": "planning.trials",
    "Kernel": "kernel",
    "LLM": "llm.options",
    "LocalBuilder": "measure.builder",
    "LocalRunner": "measure.processes.runner",
    "Operator": "ops",
    "Plan": "plan",
    "RpcRunner": "measure.rpc.runner",
    "Runner": "measure.parts",
    "Score": "ops.scores",
    "SddmmKernel": "kernel",
    "Session": "session",
    "SparseMatrix": "runtime.sparse_matrix",
    "SpgemmKernel": "kernel",
    "Trial": "planning.trials",
    "Workload": "session",
    "break_if": "fusion.trace",
    "build": "api",
    "features": "api",
    "fuse": "eager.fused.function",
    "load": "kernel.loading",
    "matmul": "api",
    "plans": "api",
    "read_matrix": "io.read",
    "repeat": "fusion.trace",
    "tune": "api",
    "tune_all": "session",
}


def __getattr__(name: str) -> Any:
    if name in (
        "linalg",
        "strategy",
        "torch",
        "pyg",
        "distributed",
    ):  # the last three need torch: not in __all__
        return import_module(f"sdtvm.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'sdtvm' has no attribute {name!r}")
    # Kept, since finding it again would be a tenth of a small `matmul`.
    return globals().setdefault(name, getattr(import_module(f"sdtvm.{_MODULES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
