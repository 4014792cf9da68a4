"""What a strategy file imports. See docs/strategies.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdtvm import ir, parallel
from sdtvm.analysis.block_samples import reuse
from sdtvm.analysis.columns import adjacent_share
from sdtvm.analysis.lengths import row_lengths
from sdtvm.analysis.rows import by_length, entry_total, other_rows
from sdtvm.codegen import spgemm as accumulators
from sdtvm.errors import Refusal
from sdtvm.formats import (
    PADDING,
    AdaptiveBlocks,
    BalancedCsr,
    BalancedPanels,
    Binned,
    Blocked,
    ColumnTiles,
    Csr,
    Diagonals,
    EmptyRows,
    Format,
    MergePath,
    PaddedBins,
    Part,
    SlicedBlocks,
    SlicedEll,
    TwoFourWindows,
    Windows,
    adaptive,
    blocks,
    diagonals,
)
from sdtvm.formats.walk import Cut, Leg, Scope, Split, Team, Tile, Walk, walk_of
from sdtvm.ir import emit, intrinsics
from sdtvm.ir.intrinsics import Intrinsic
from sdtvm.machine.processor import has_fast_gathers, instruction_sets
from sdtvm.machine.target import Target
from sdtvm.matrix import Indices, Pattern
from sdtvm.plan import LINE_BYTES, LOAD_BYTES, WARP, Hardware, Plan, Settings, Tiling, power_of_two_above
from sdtvm.strategy.base import LONG_SHOT
from sdtvm.strategy.blocked import BlockedStrategy, Shape, group_guess
from sdtvm.strategy.choices import (
    fills_a_load,
    gpu_vector,
    is_streamed,
    long_row_length,
    long_row_share,
    row_skew,
    shallow_choices,
)
from sdtvm.strategy.equal_shares import EqualShares
from sdtvm.strategy.group_tiles import GroupTiles
from sdtvm.strategy.guesses import Guess, guesses
from sdtvm.strategy.loader import adopt, load, strategies, unload
from sdtvm.strategy.quick import quick_plan
from sdtvm.strategy.refinement import Refinement, refinement_of
from sdtvm.strategy.row_wise import Strategy
from sdtvm.strategy.shared_tiles import SharedTiles
from sdtvm.strategy.sparse_groups import SparseGroups
from sdtvm.strategy.spgemm import SpgemmStrategy
from sdtvm.strategy.spgemm_guesses import map_share, spgemm_plans
from sdtvm.strategy.structured import LEAST_SHARE, Structured
from sdtvm.strategy.tensor_cores import TensorCores
from sdtvm.strategy.tiles import Tiles
from sdtvm.task import SpgemmTask, Task

if TYPE_CHECKING:
    from sdtvm import passes
    from sdtvm.strategy.direct import Direct, Frame
    from sdtvm.strategy.mapping import map_to_cores, map_to_grid

VERSION = 1
"""The version of this interface. From a release on, names are only ever added to it."""

__all__ = [
    "LEAST_SHARE",
    "LINE_BYTES",
    "LOAD_BYTES",
    "LONG_SHOT",
    "PADDING",
    "VERSION",
    "WARP",
    "AdaptiveBlocks",
    "BalancedCsr",
    "BalancedPanels",
    "Binned",
    "Blocked",
    "BlockedStrategy",
    "ColumnTiles",
    "Csr",
    "Cut",
    "Diagonals",
    "Direct",
    "EmptyRows",
    "EqualShares",
    "Format",
    "Frame",
    "GroupTiles",
    "Guess",
    "Hardware",
    "Indices",
    "Intrinsic",
    "Leg",
    "MergePath",
    "PaddedBins",
    "Part",
    "Pattern",
    "Plan",
    "Refinement",
    "Refusal",
    "Scope",
    "Settings",
    "Shape",
    "SharedTiles",
    "SlicedBlocks",
    "SlicedEll",
    "SparseGroups",
    "SpgemmStrategy",
    "SpgemmTask",
    "Split",
    "Strategy",
    "Structured",
    "Target",
    "Task",
    "Team",
    "TensorCores",
    "Tile",
    "Tiles",
    "Tiling",
    "TwoFourWindows",
    "Walk",
    "Windows",
    "accumulators",
    "adaptive",
    "adjacent_share",
    "adopt",
    "blocks",
    "by_length",
    "diagonals",
    "emit",
    "entry_total",
    "fills_a_load",
    "gpu_vector",
    "group_guess",
    "guesses",
    "has_fast_gathers",
    "instruction_sets",
    "intrinsics",
    "ir",
    "is_streamed",
    "load",
    "long_row_length",
    "long_row_share",
    "map_share",
    "map_to_cores",
    "map_to_grid",
    "other_rows",
    "parallel",
    "passes",
    "power_of_two_above",
    "quick_plan",
    "refinement_of",
    "reuse",
    "row_lengths",
    "row_skew",
    "shallow_choices",
    "spgemm_plans",
    "strategies",
    "unload",
    "walk_of",
]

# Imported on first use: they need TVM, and a build whose binary is cached does not.
_MODULES = {"Direct": "direct", "Frame": "direct", "map_to_cores": "mapping", "map_to_grid": "mapping"}


def __getattr__(name: str) -> Any:
    if name == "passes":
        return import_module("sdtvm.passes")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
