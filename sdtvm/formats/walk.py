"""The walk: how a kernel finds the entries of a format. It is the addressing that matches a packer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING

from sdtvm import ir
from sdtvm.formats.format import Format
from sdtvm.imports.lazy_tvm import tirx, tvm

if TYPE_CHECKING:
    from tvm.ir import Expr, Var


class Scope:
    """What a walk may name: its loop variables, the packed arrays and sizes, and values that it binds."""

    block: Var
    round: Var
    """From 0 to `Walk.rounds`."""
    member: Var
    """The row, or group of rows, within the block: from 0 to `slots >> Walk.shift`."""
    lane: Var
    """From 0 to `1 << Walk.shift`."""
    step: Var
    """From 0 to `Leg.steps`."""
    item: Var
    """From 0 to `Leg.run`."""
    fellow: Var
    """From 0 to `Walk.height`."""

    def __init__(self, part: str) -> None:
        self.part = part
        names = "block", "round", "member", "lane", "step", "item", "fellow"
        self.block, self.round, self.member, self.lane, self.step, self.item, self.fellow = (
            tvm.ir.Var(name, "int32") for name in names
        )
        self.arguments: list[Var] = []
        self.block_bindings: list[tirx.Bind] = []
        self.row_bindings: list[tirx.Bind] = []

    def array(self, name: str, dtype: str = "int32", *inner_shape: Expr | int) -> Var:
        """One of `Part.arrays`."""
        length = tvm.ir.Var(f"{self.part}_{name}_length", "int32")
        self.arguments.append(ir.buffer(f"{self.part}_{name}", (length, *inner_shape), dtype))
        return self.arguments[-1]

    def size(self, name: str) -> Var:
        """One of `Part.sizes`."""
        self.arguments.append(tvm.ir.Var(f"{self.part}_{name}", "int32"))
        return self.arguments[-1]

    def let(self, name: str, value: Expr) -> Var:
        """Name a value of the block, or of the row if it uses `round` or `member`. It is computed once."""
        per_row = ir.uses(value, [self.round, self.member, *(bind.var for bind in self.row_bindings)])
        var = tvm.ir.Var(name, value.ty)
        (self.row_bindings if per_row else self.block_bindings).append(tirx.Bind(var, value))
        return var


@dataclass(frozen=True)
class Cut:
    """The block holds the piece `piece` of a row, whose pieces are the `pieces` from `first` on."""

    piece: Expr
    first: Expr
    pieces: Expr


@dataclass(frozen=True)
class Split:
    """Every member is a piece of a row. Its total goes to the row `place` of scratch memory.

    The pieces of a `panel` of rows lie in the `blocks` blocks from `first_block` on. When those have ended,
    each row from `first_row` to `end_row` combines the places from `starts[row]` to `starts[row + 1]`.
    """

    place: Expr
    panel: Expr
    first_block: Expr
    blocks: Expr
    first_row: Expr
    end_row: Expr
    starts: Var


@dataclass(frozen=True)
class Team:
    """`size` consecutive members share their rows' entries, and this is the one numbered `rank`.

    A member that pads a block has 0 for both.
    """

    rank: Expr
    size: Expr


@dataclass(frozen=True)
class Tile:
    """The `count` rows of X from `first` on. Both are the same for the whole block.

    `Format.tile_capacity` rows are set aside. Padding is gathered too, so its column must lie within those.
    """

    first: Expr
    count: Expr


@dataclass(frozen=True)
class Leg:
    """One loop of a lane over entries. Each of its `steps` steps reads `run` items.

    What a step loads must be adjacent, and aligned as a vector, along `fellow` or else along `item`.
    """

    steps: Expr
    column: Expr
    position: Expr
    """Of the value, among the part's."""
    run: int = 1
    is_entry: Expr | None = None
    """Tells an item from padding, whose row of X is never read from global memory."""
    is_own: Expr | None = None
    """In a group of rows: whether the item belongs to the row `fellow`. By default it belongs to all.

    It must be false for padding, and where the words that it reads are 0.
    """
    tile: Tile | None = None
    """If it holds all the leg's columns, so that a GPU reads it from shared memory. One leg may have one."""


@dataclass(frozen=True)
class Walk:
    """The entries of one lane of one row, or of one group of `height` rows, in a Scope's variables."""

    shift: Expr | int
    """The row has `1 << shift` lanes. It must be the same for the whole block."""
    row: Expr
    has_row: Expr
    """False in the places that pad a block."""
    legs: Sequence[Leg]
    """A format that holds no entries has none."""
    height: int = 1
    cut: Cut | None = None
    """Only for single rows."""
    split: Split | None = None
    """Likewise, and in place of a cut."""
    rounds: Expr | int = 1
    """How often the block takes new members. With several, a row's lanes must lie in one warp."""
    uniform: Expr | None = None
    """A position that holds the value of all entries if they are equal, so that none need be read.

    It is `Part.uniform_position`, and padding. So new values set it to 0, which says that they may differ.
    No leg may reach it.
    """
    team: Team | None = None
    """In place of lanes, a cut, a split and rounds. A GPU takes shared memory for all totals of a block."""


@singledispatch
def walk_of(layout: Format, scope: Scope) -> Walk:
    """The walk over a format. A new format adds its own with `@walk_of.register`."""
    raise NotImplementedError(f"{type(layout).__name__} has no walk; give it one with @walk_of.register")


def has_bit(word: Expr, bit: Expr) -> Expr:
    return tirx.NE(word & (1 << bit), 0)
