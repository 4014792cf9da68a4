"""Machine code, with what is needed to call it."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

MAX_GRID_Y = 65535
MAILBOXES = "mailboxes"
"""The parameter of a kernel whose blocks wait for one another."""


def grid_extents(blocks: int, tiles: int) -> tuple[int, int, int]:
    """Tiles past the limit of the y axis go on along z."""
    return blocks, min(tiles, MAX_GRID_Y), -(-tiles // MAX_GRID_Y)


@dataclass(frozen=True)
class Binary:
    """One compiled function. All its arguments are plain numbers: an array is passed as its address."""

    kind: Literal["cubin", "so", "ll"]
    image: bytes
    symbol: str
    parameters: tuple[tuple[str, str], ...]
    """Each parameter's name and its code in the `struct` module."""
    source: str
    block: tuple[int, int] = (1, 1)
    """The threads of a GPU block along x and y."""
    log: str = ""
    """What the compiler said: for CUDA, the registers, spills and shared memory."""
    shared_bytes: int = 0
    """The dynamic shared memory that the code declares."""
    starts_early: bool = False
    """Whether the code itself waits for the stream's earlier kernels, so that its launch need not."""

    @cached_property
    def is_cooperative(self) -> bool:
        """Whether all its blocks must be resident at once."""
        return any(name == MAILBOXES for name, _ in self.parameters)

    @property
    def header(self) -> dict[str, Any]:
        """All but the image."""
        return {name: value for name, value in asdict(self).items() if name != "image"}

    @classmethod
    def of(cls, header: dict[str, Any], image: bytes) -> Binary:
        """From a header that has been through JSON."""
        fields: dict[str, Any] = header | {"image": image, "block": tuple(header["block"])}
        fields["parameters"] = tuple(map(tuple, header["parameters"]))
        return cls(**fields)

    def to_bytes(self) -> bytes:
        return json.dumps(self.header).encode() + b"\n" + self.image

    @classmethod
    def from_bytes(cls, blob: bytes) -> Binary:
        header, _, image = bytes(blob).partition(b"\n")
        return cls.of(json.loads(header), image)


@dataclass(frozen=True)
class Variant:
    """The operands that one binary of a plan serves."""

    width: int | None
    """The number of dense columns, or None for a binary that takes it as an argument."""
    vector: int
    """The adjacent columns that it reads at once."""

    @property
    def name(self) -> str:
        """By which a plan's binaries, and an export, know the variant's."""
        return f"width_{self.width or 'any'}_vector_{self.vector}"

    @classmethod
    def named(cls, name: str) -> Variant:
        """A KeyError unless it is a variant's name."""
        if (match := re.fullmatch(r"width_(any|[0-9]+)_vector_([0-9]+)", name)) is None:
            raise KeyError(name)
        return cls(None if match[1] == "any" else int(match[1]), int(match[2]))

    @classmethod
    def serving(cls, width: int, aligned: bool, *, vector: int, tuned_width: int, is_gpu: bool) -> Variant:
        """The fastest variant for these operands. A GPU's vectors must be aligned; a CPU's need only fit."""
        fits = aligned and width % vector == 0 if is_gpu else not 0 < width < vector
        return cls(width if width == tuned_width else None, vector if fits else 1)
