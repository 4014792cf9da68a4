"""A program's binaries as an export holds them, with what they need of the machine that loads them."""

from __future__ import annotations

import platform
import re
from dataclasses import asdict, replace

import numpy as np

from sdtvm.codegen.nvrtc import compile_ptx
from sdtvm.errors import CompileError
from sdtvm.export.container import Manifest
from sdtvm.export.needs import Needs, missing_here
from sdtvm.machine.processor import instruction_sets
from sdtvm.machine.target import Target
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.executor import Binaries
from sdtvm.runtime.expression import evaluate
from sdtvm.runtime.program import Launch, Program


def exported_code(program: Program, compiled: Binaries, target: Target) -> Manifest:
    binaries = {launch.binary: compiled[launch.binary] for launch in program.launches}
    if any(binary.kind == "ll" for binary in binaries.values()):
        raise CompileError(
            "exporting a CPU kernel needs a linker; install a C compiler as `cc`, and build again"
        )
    shared_bytes = max(_shared_bytes(launch, binaries[launch.binary]) for launch in program.launches)
    needs = Needs(target.arch, shared_bytes=shared_bytes) if target.is_gpu else _processor_needs(target)
    portable = binaries if needs.is_portable else {}
    return {
        "needs": asdict(needs),
        "code": {name: binary.header for name, binary in binaries.items()},
        "images": {name: np.frombuffer(binary.image, np.uint8) for name, binary in binaries.items()},
        "ptx": {
            name: np.frombuffer(compile_ptx(own.source, target.arch), np.uint8)
            for name, own in portable.items()
        },
    }


def _shared_bytes(launch: Launch, binary: Binary) -> int:
    static = max(map(int, re.findall(r"(\d+) bytes smem", binary.log)), default=0)
    return static + max(binary.shared_bytes, evaluate(launch.shared_bytes, lambda _: binary.block[0]))


def _processor_needs(target: Target) -> Needs:
    """An intrinsic is compiled for the whole processor, whatever `mattr` takes away.

    LLVM knows this processor by its model, some of whose features a virtual machine may hide.
    """
    processor = replace(target, options=tuple(option for option in target.options if option[0] == "mcpu"))
    features = set(instruction_sets(processor))
    hidden = set() if processor.options else set(missing_here(sorted(features)))
    return Needs(platform.machine(), sorted((features | set(instruction_sets(target))) - hidden))
