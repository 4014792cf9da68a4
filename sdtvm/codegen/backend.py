"""Back ends: from a scheduled IRModule to machine code. TVM's version-sensitive calls live here."""

from tvm import tirx
from tvm.ir import IRModule

from sdtvm.codegen.complex_pairs import lower_complex
from sdtvm.codegen.cuda import compile_cuda
from sdtvm.codegen.llvm import compile_llvm
from sdtvm.codegen.narrow_floats import lower_narrow_floats
from sdtvm.machine.target import Target
from sdtvm.passes.spread_loop import spread_loop
from sdtvm.runtime.binary import Binary


def compile_function(
    func: tirx.PrimFunc, symbol: str, target: Target, max_registers: int | None = None
) -> Binary:
    func = lower_complex(lower_narrow_floats(func, target), target)
    if target.is_gpu:
        return compile_cuda(func, symbol, target, max_registers)
    return compile_llvm(func, symbol, target)


def compile_module(mod: IRModule, symbol: str, target: Target, max_registers: int | None = None) -> Binary:
    """Compile the scheduled function `main`."""
    return compile_function(mod["main"], symbol, target, max_registers)


def compile_elementwise(func: tirx.PrimFunc, target: Target) -> Binary:
    """Compile a function that is one loop of independent steps, `for i in range(count)`."""
    mod = spread_loop(on_gpu=target.is_gpu)(IRModule({"main": func}))
    return compile_module(mod, f"sdtvm_{func.attrs['global_symbol']}", target)
