"""What a candidate's machine code tells before it has run."""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sdtvm.plan import Plan
from sdtvm.runtime.binary import Binary


class Resources(NamedTuple):
    """Of a GPU thread, in the neediest binary. Both are 0 for the CPU."""

    registers: int
    spill_bytes: int


def resources(binaries: Sequence[Binary]) -> Resources:
    log = "".join(binary.log for binary in binaries)
    counts = (re.findall(words, log) for words in (r"Used (\d+) registers", r"(\d+) bytes spill stores"))
    return Resources(*(max(map(int, found), default=0) for found in counts))


def identity(plan: Plan, binaries: Sequence[Binary]) -> Hashable:
    """Equal for plans that run the same instructions on the same packing.

    A register cap that is not reached changes a cubin's notes, and none of its instructions.
    """
    digest = hashlib.sha256()
    for binary in binaries:
        for code in _instructions(binary.image) if binary.kind == "cubin" else [binary.image]:
            digest.update(code)
    packs_by = replace(plan.hardware, max_registers=None, ahead=False, streams=False)
    return replace(plan, hardware=packs_by), resources(binaries), digest.digest()


def _instructions(elf: bytes) -> Iterator[bytes]:
    """The executable sections of a 64-bit ELF file."""
    table, size, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    for header in range(table, table + size * count, size):
        flags, start, length = struct.unpack_from("<8xQ8xQQ", elf, header)
        if flags & 0x4:
            yield elf[start : start + length]
