"""Storage formats: where a matrix's entries lie. Each has its packer and its walk."""

from sdtvm.formats.adaptive import AdaptiveBlocks
from sdtvm.formats.balanced_csr import BalancedCsr
from sdtvm.formats.balanced_panels import BalancedPanels
from sdtvm.formats.binned import Binned
from sdtvm.formats.blocked import Blocked
from sdtvm.formats.column_tiles import ColumnTiles
from sdtvm.formats.csr import Csr
from sdtvm.formats.diagonals import Diagonals
from sdtvm.formats.empty_rows import EmptyRows
from sdtvm.formats.flagged import Flagged
from sdtvm.formats.format import PADDING, Format, Part
from sdtvm.formats.merge_path import MergePath
from sdtvm.formats.packing import pack, part_names
from sdtvm.formats.padded_bins import PaddedBins
from sdtvm.formats.sliced_blocks import SlicedBlocks
from sdtvm.formats.sliced_ell import SlicedEll
from sdtvm.formats.two_four import TwoFourWindows
from sdtvm.formats.walk import walk_of
from sdtvm.formats.windows import Windows
from sdtvm.imports.fingerprint import watch

# A strategy file may register a walk for a format of its own. One for sdtvm's would change others' code.
watch(walk_of, walk_of.registry, may_add=lambda layout: not layout.__module__.startswith("sdtvm."))

__all__ = [
    "PADDING",
    "AdaptiveBlocks",
    "BalancedCsr",
    "BalancedPanels",
    "Binned",
    "Blocked",
    "ColumnTiles",
    "Csr",
    "Diagonals",
    "EmptyRows",
    "Flagged",
    "Format",
    "MergePath",
    "PaddedBins",
    "Part",
    "SlicedBlocks",
    "SlicedEll",
    "TwoFourWindows",
    "Windows",
    "pack",
    "part_names",
]
