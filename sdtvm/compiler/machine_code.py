"""What a candidate's machine code tells before it has run."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sdtvm.compiler import elf
from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.limits import Limits

_MOST_SPILL_BYTES = 48  # of a thread; no plan with more has been measured within 3% of the best
_WRITABLE_SECTIONS = (".data", ".bss", ".nv.global", ".nv.global.init")
_COMPILERS_OWN = re.compile(r"(_Z+N?\d+)?__|\$|completed\.")  # a reserved name, mangled or not


class Resources(NamedTuple):
    """Of a GPU thread, in the neediest binary. Both are 0 for the CPU."""

    registers: int
    spill_bytes: int


def resources(binaries: Sequence[Binary]) -> Resources:
    log = "".join(binary.log for binary in binaries)
    counts = (re.findall(words, log) for words in (r"Used (\d+) registers", r"(\d+) bytes spill stores"))
    return Resources(*(max(map(int, found), default=0) for found in counts))


def is_worth_timing(plan: Plan, needs: Resources, limits: Limits, is_complex: bool = False) -> bool:
    """Whether a block's registers are there, and few enough values have spilled from them.

    A complex SpGEMM spills more under every plan, so complex kernels are all timed.
    """
    fits = needs.registers * plan.schedule.threads <= limits.block_registers
    return fits and (is_complex or needs.spill_bytes <= _MOST_SPILL_BYTES)


def identity(plan: Plan, binaries: Sequence[Binary]) -> str:
    """Equal for plans that run the same instructions on the same packing.

    A register cap that is not reached changes a cubin's notes, and none of its instructions.
    """
    packs_by = replace(plan, hardware=replace(plan.hardware, max_registers=None, ahead=False, streams=False))
    digest = hashlib.sha256(f"{packs_by} {resources(binaries)}".encode())
    for binary in binaries:
        for code in elf.instructions(binary.image) if binary.kind == "cubin" else [binary.image]:
            digest.update(code)
    return digest.hexdigest()[:16]


def source_digest(binaries: Sequence[Binary]) -> str:
    """Equal for the same generated code, whichever compiler took it further."""
    return hashlib.sha256("".join(binary.source for binary in binaries).encode()).hexdigest()[:16]


def global_variables(binary: Binary) -> list[str]:
    """The names of those that all its calls would share, but for the compilers' own."""
    if not binary.image.startswith(elf.MAGIC):
        return []
    names = elf.variables(binary.image, _WRITABLE_SECTIONS)
    return sorted(name for name in names if not _COMPILERS_OWN.match(name))
