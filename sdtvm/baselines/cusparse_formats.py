"""cuSPARSE's other formats, packed from CSR on the device that holds it."""

from __future__ import annotations

from dataclasses import replace

import torch

from sdtvm.baselines.cusparse_library import Packed, entry_rows

SLICE_ROWS = 32
MAX_PADDING = 4  # Slots per entry beyond which sliced ELL cannot win, and may not fit.
MIN_BLOCK_FILL = 0.5


def pack_coordinates(csr: Packed) -> Packed:
    """COO, sorted by row. It shares CSR's columns and values."""
    return replace(csr, format="Coo", offsets=entry_rows(csr).int())


def pack_sliced_ell(csr: Packed, slice_rows: int = SLICE_ROWS) -> Packed | None:
    """Pad each slice of rows to its longest and store it by columns. None if that is mostly padding.

    With two rows a slice:

        a . b .
        . c . .     offsets  0           4     6
        . . . d     columns  0  1  2 -1  3 -1
        . . . .     values   a  c  b  0  d  0
    """
    rows, nnz, device = csr.shape[0], len(csr.values), csr.values.device
    lengths = torch.nn.functional.pad(csr.offsets.diff().long(), (0, -rows % slice_rows))
    slots = lengths.view(-1, slice_rows).amax(dim=1) * slice_rows
    offsets = torch.nn.functional.pad(slots.cumsum(0), (1, 0))
    total = int(offsets[-1])
    if not 0 < total <= min(MAX_PADDING * nnz, 2**31 - 1):
        return None
    row = entry_rows(csr)
    rank = torch.arange(nnz, device=device) - csr.offsets[row]
    slot = offsets[row // slice_rows] + rank * slice_rows + row % slice_rows
    columns, values = csr.columns.new_full((total,), -1), csr.values.new_zeros(total)
    columns[slot], values[slot] = csr.columns, csr.values
    sizes = (*csr.shape, nnz, total, slice_rows)
    return Packed("SlicedEll", csr.shape, sizes, offsets.int(), columns, values)


def pack_blocks(csr: Packed, size: int) -> Packed | None:
    """Store each occupied square block densely, by rows (BSR). None if the blocks are mostly zeros.

    With blocks of two:

        a b . .
        . c . .     offsets  0        1        2
        . . d .     columns  0        1
        . . . e     values   a b 0 c  d 0 0 e
    """
    block_rows, block_cols = (-(-extent // size) for extent in csr.shape)
    row, column = entry_rows(csr), csr.columns
    # One sort on the GPU takes some tens of milliseconds at 100M entries, so there is no need to sample.
    blocks, block = torch.unique(row // size * block_cols + column // size, return_inverse=True)
    if not 0 < MIN_BLOCK_FILL * len(blocks) * size**2 <= len(column):
        return None
    values = csr.values.new_zeros(len(blocks) * size**2)
    values[(block * size + row % size) * size + column % size] = csr.values
    offsets = torch.searchsorted(blocks, torch.arange(block_rows + 1, device=blocks.device) * block_cols)
    shape, sizes = (block_rows * size, block_cols * size), (block_rows, block_cols, len(blocks), size, size)
    return Packed("Bsr", shape, sizes, offsets.int(), (blocks % block_cols).int(), values)


def pack_blocked_ell(csr: Packed, size: int) -> Packed | None:
    """Give every row of blocks as many as the longest has, side by side. None if they are mostly zeros.

    With blocks of two:

        a b . d     columns  0 1     values  a b 0 d
        . c e .                              0 c e 0
        . . f .              1 0             f 0 0 0
        . . . g                              0 g 0 0

    Padding is a block of zeros in column 0. cuSPARSE documents -1 for it, but has been seen not to skip that.
    """
    if (bsr := pack_blocks(csr, size)) is None:
        return None
    rows, cols = bsr.shape
    width = int(bsr.offsets.diff().max())
    if MIN_BLOCK_FILL * rows * width * size > len(csr.values):
        return None
    block_row = entry_rows(bsr)
    rank = torch.arange(len(block_row), device=block_row.device) - bsr.offsets[block_row]
    columns = bsr.columns.new_zeros(rows // size, width)
    values = bsr.values.new_zeros(rows // size, size, width, size)
    columns[block_row, rank], values[block_row, :, rank] = bsr.columns, bsr.values.view(-1, size, size)
    sizes = rows, cols, size, width * size
    return Packed("BlockedEll", bsr.shape, sizes, bsr.offsets[:0], columns.ravel(), values.ravel())
