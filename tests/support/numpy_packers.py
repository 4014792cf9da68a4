"""The packers in plain NumPy, whose arrays those in TensorIR must equal bit for bit."""

from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from sdtvm import Refusal, formats
from sdtvm.formats.blocks import find_blocks, masks_of, sample_rows
from sdtvm.formats.diagonals import MAX_DIAGONALS
from sdtvm.formats.format import PADDING, ROW_COST, Part, ceil_log2, grouped, look_up, offsets
from sdtvm.formats.segments import padded_size
from sdtvm.formats.sliced_ell import SHORT_PADDING
from sdtvm.matrix import MAX_INDEX, Indices
from sdtvm.matrix.grouping import changes
from sdtvm.plan import floor_log2

CHUNK = 1 << 16
_LEAST_FILL = 0.1


def reference_of(layout):
    """The same layout, with the packer of this file."""
    return globals()[type(layout).__name__](*astuple(layout))


def group_bounds(pattern, rows, height):
    """Each group's lowest and highest column. An empty group has MAX_INDEX and 0."""
    table, (lowest, highest) = grouped(rows, height).ravel(), pattern.column_bounds
    low, high = look_up(lowest, table, MAX_INDEX), look_up(highest, table, 0)
    return low.reshape(-1, height).min(axis=1), high.reshape(-1, height).max(axis=1)


class Pieces(NamedTuple):
    """Rows cut into equal pieces. Each field has an element for each piece."""

    rows: Indices
    firsts: Indices
    lengths: Indices
    leaders: Indices
    """The number of the row's first piece."""
    counts: Indices
    """How many pieces the row has."""


def cut_rows(pattern, rows, share):
    """Each of these rows in the fewest pieces of at most `share` entries."""
    counts = -(-pattern.lengths_of(rows) // share)
    rows, leaders, counts = (np.repeat(field, counts) for field in (rows, offsets(counts)[:-1], counts))
    rank = np.arange(len(rows)) - leaders
    begin, end = ((pattern.lengths_of(rows) * cut // counts).astype(np.int32) for cut in (rank, rank + 1))
    return Pieces(rows, pattern.indptr[rows] + begin, end - begin, leaders, counts)


def pack_rows(pattern, table, run):
    """`pack_segments` of whole rows. PADDING in the table gives an empty segment."""
    firsts = look_up(pattern.indptr, table, 0)
    return pack_segments(pattern, firsts, look_up(pattern.indptr[1:], table, 0) - firsts, run)


def pack_segments(pattern, firsts, lengths, run):
    """Copy `lengths[s]` entries from `firsts[s]` on, each segment padded to whole runs of `run`.

    Returns the arrays `starts` (counted in runs) and `columns`, and the entry at each position.
    """
    runs = -(-lengths // run)
    starts = offsets(runs)
    entries = np.repeat(firsts - starts[:-1] * run, runs * run)
    for start in range(0, len(entries), CHUNK):
        chunk = entries[start : start + CHUNK]
        chunk += np.arange(start, start + len(chunk), dtype=np.int32)
    spare = runs * run - lengths
    for from_end in range(1, run):
        entries[starts[1:][spare >= from_end] * run - from_end] = PADDING
    return {"starts": starts, "columns": look_up(pattern.indices, entries, PADDING)}, entries


class Csr(formats.Csr):
    def nbytes(self, pattern, rows, itemsize):
        if len(rows) != pattern.rows:
            raise Refusal(f"csr holds a whole matrix, not {len(rows):,} of its {pattern.rows:,} rows")
        self.require_addressable("positions", pattern.nnz)
        self.require_addressable("rows", pattern.rows)
        value_map = 0 if pattern.order is None else pattern.order.nbytes
        return pattern.indptr.nbytes + pattern.nnz * (4 + itemsize) + value_map

    def pack(self, pattern, rows):
        rows_per_block = self.slots // self.lanes
        bounds = np.concatenate([pattern.indptr[:-1:rows_per_block], [pattern.nnz]])
        return Part(
            arrays={"starts": pattern.indptr, "columns": pattern.indices},
            entries=None,
            work=np.diff(bounds) + ROW_COST * rows_per_block,
            sizes={"row_count": pattern.rows},
        )


class Binned(formats.Binned):
    def nbytes(self, pattern, rows, itemsize):
        lengths = pattern.lengths_of(rows)
        positions = padded_size(lengths, self.run)
        self.require_addressable("positions", positions)
        self.require_addressable("slots", int((1 << self._bin_of(lengths)).sum(dtype=np.int64)))
        return positions * (8 + itemsize) + 8 * (len(rows) + 2 * self.slots)

    def pack(self, pattern, rows):
        table, rows_in_block, sizes = self.arrange(rows, pattern.lengths_of(rows))
        arrays, entries = pack_rows(pattern, table, self.run)
        work = np.diff(arrays["starts"][offsets(rows_in_block)]) * self.run + ROW_COST * rows_in_block
        return Part({**arrays, "rows": table}, entries, work, sizes)

    def arrange(self, rows, lengths):
        """The rows in their stored order, with padding; how many each block has; and where the bins begin."""
        bin_of = self._bin_of(lengths)
        padded_bins, block_rows, sizes = [], [], {}
        blocks = 0
        for shift in self.bins:
            rows_per_block = self.slots >> shift
            members = grouped(rows[bin_of == shift], rows_per_block).ravel()
            sizes[f"begin{shift}"] = blocks
            padded_bins.append(members)
            block_rows.append(np.full(len(members) // rows_per_block, rows_per_block))
            blocks += len(block_rows[-1])
        return np.concatenate(padded_bins), np.concatenate(block_rows), sizes

    def _bin_of(self, lengths):
        return np.minimum(ceil_log2(-(-lengths // self.entries_per_lane)), self.bins[0])


class PaddedBins(Binned, formats.PaddedBins):
    def nbytes(self, pattern, rows, itemsize):
        lengths = pattern.lengths[rows]
        is_long = lengths > self.share
        pieces = int((-(-lengths[is_long] // self.share)).sum())
        in_bin = np.bincount(self._bin_of(lengths[~is_long]))
        rows_per_block = self.slots >> np.arange(len(in_bin))
        blocks = -(-in_bin // rows_per_block)
        positions = (pieces + int(blocks.sum())) * self.share
        self.require_addressable("positions", positions)
        return positions * (8 + itemsize) + 4 * int(blocks @ rows_per_block) + 12 * pieces + 8

    def pack(self, pattern, rows):
        is_long = pattern.lengths[rows] > self.share
        pieces, whole = cut_rows(pattern, rows[is_long], self.share), rows[~is_long]
        firsts = np.concatenate([pieces.firsts, pattern.indptr[whole]])
        lengths = np.concatenate([pieces.lengths, pattern.lengths[whole]])
        is_piece = np.arange(len(lengths)) < len(pieces.rows)
        segments = np.arange(len(lengths), dtype=np.int32)
        table, in_block, sizes = self.arrange(segments, np.where(is_piece, self.share, lengths))

        lanes = np.repeat(self.slots // in_block, in_block).astype(np.int32)
        entries = self._entries(look_up(firsts, table, 0), look_up(lengths, table, 0), lanes)
        arrays = {
            "columns": look_up(pattern.indices, entries, PADDING),
            "rows": look_up(np.concatenate([pieces.rows, whole]), table, PADDING),
            "pieces": np.stack(
                [np.pad(pieces.leaders, (0, 1)), np.pad(pieces.counts, (0, 1), constant_values=1)],
                1,
                dtype=np.int32,
            ),
        }
        sizes["cut_blocks"] = len(pieces.rows)
        return Part(arrays, entries, self.share + ROW_COST * in_block, sizes, carry_rows=len(pieces.rows))

    def _entries(self, firsts, lengths, lanes):
        """The entry at each position, on the axes block, step, slot and run.

        Adjacent lanes take adjacent entries, whose columns are likely to share a cache line of X.
        """
        own = np.repeat(firsts - offsets(lanes)[:-1], lanes)
        own += np.arange(len(own), dtype=np.int32)
        own, stride, end = (
            by_slot.reshape(-1, 1, self.slots, 1)
            for by_slot in (own, np.repeat(lanes, lanes), np.repeat(firsts + lengths, lanes))
        )
        entries = np.arange(self.entries_per_lane, dtype=np.int32).reshape(-1, 1, self.run) * stride
        entries += own
        np.putmask(entries, entries >= end, PADDING)
        return entries.ravel()


class MergePath(formats.MergePath):
    def nbytes(self, pattern, rows, itemsize):
        lengths = pattern.lengths_of(rows)
        pieces = int((-(-lengths[lengths > self.share] // self.share)).sum())
        positions = padded_size(lengths, self.run) + pieces * (self.run - 1)
        self.require_addressable("positions", positions)
        blocks = pieces + int(np.maximum(lengths, self.entries_per_lane).sum(dtype=np.int64)) // self.share
        tables = 8 * (len(rows) + pieces + 1) + 16 * (blocks + 2) + 4 * pieces * self.by_column
        return positions * (8 + itemsize) + tables

    def pack(self, pattern, rows):
        is_long = pattern.lengths_of(rows) > self.share
        pieces, short_rows = cut_rows(pattern, rows[is_long], self.share), rows[~is_long]
        numbers = np.arange(len(pieces.rows), dtype=np.int32)
        if self.by_column:
            numbers = numbers[np.argsort(pattern.indices[pieces.firsts], kind="stable")]
            pieces = Pieces(*(field[numbers] for field in pieces))

        segment_rows = np.concatenate([pieces.rows, short_rows])
        firsts = np.concatenate([pieces.firsts, pattern.indptr[short_rows]])
        lengths = np.concatenate([pieces.lengths, pattern.lengths_of(short_rows)])
        arrays, entries = pack_segments(pattern, firsts, lengths, self.run)

        cut_blocks = len(pieces.rows)
        bounds = np.concatenate([np.arange(cut_blocks), cut_blocks + self._cuts(lengths[cut_blocks:])])
        shares = np.zeros((len(bounds), 4), np.int32)
        shares[:, 0] = bounds
        shares[:-1, 1] = floor_log2(self.slots) - ceil_log2(np.diff(bounds))
        shares[:cut_blocks, 2] = pieces.leaders
        shares[:cut_blocks, 3], shares[cut_blocks:, 3] = pieces.counts, 1

        arrays |= {"shares": shares, "rows": np.pad(segment_rows, (0, 1), constant_values=PADDING)}
        arrays |= {"piece_numbers": numbers} if self.by_column else {}
        work = np.diff(arrays["starts"][bounds]) * self.run + ROW_COST * np.diff(bounds)
        return Part(arrays, entries, work, carry_rows=cut_blocks)

    def _cuts(self, lengths):
        """The first row of each share of whole rows, then the number of rows."""
        # A row counts for at least one lane's entries, so no share has more rows than slots.
        cost = np.maximum(lengths, self.entries_per_lane)
        share_of = (np.cumsum(cost, dtype=np.int64) - cost) // self.share
        return np.concatenate([np.flatnonzero(np.diff(share_of, prepend=-1)), [len(lengths)]])


class SlicedEll(formats.SlicedEll):
    def nbytes(self, pattern, rows, itemsize):
        table = self._row_table(pattern, rows)
        positions = int(self._steps(look_up(pattern.lengths, table, 0)).sum(dtype=np.int64)) * self.line
        self.require_addressable("positions", positions)
        self.require_addressable("rows", len(table))
        self._bases(pattern, table)
        row_table = table.nbytes if self.window > 1 else 0
        return positions * (self.index_bits // 8 + 4 + itemsize) + row_table + 8 * len(table) // self.height

    def pack(self, pattern, rows):
        table = self._row_table(pattern, rows)
        firsts, lengths = look_up(pattern.indptr, table, 0), look_up(pattern.lengths, table, 0)
        steps, bases = self._steps(lengths), self._bases(pattern, table)
        entries = self._entries(firsts, lengths, steps)
        columns = look_up(pattern.indices, entries, PADDING)
        if self.index_bits == 16:
            lines = columns.reshape(-1, self.line)
            lines -= np.repeat(bases, steps)[:, None]
            columns = columns.astype(np.uint16)
            np.putmask(columns, entries < 0, SHORT_PADDING)

        arrays = {"slices": np.stack([offsets(steps), np.pad(bases, (0, 1))], axis=1), "columns": columns}
        if self.window > 1:
            arrays["rows"] = table
        rows_per_block = self.slots // self.lanes
        lines_in_block = steps.reshape(-1, rows_per_block // self.height).sum(axis=1)
        work = lines_in_block * self.line + ROW_COST * rows_per_block
        return Part(arrays, entries, work, {"row_count": len(rows)})

    def _row_table(self, pattern, rows):
        """The rows in their stored order, padded to whole blocks."""
        if self.window > 1:
            by_window = np.arange(len(rows)) // self.window << 32
            rows = rows[np.argsort(by_window - pattern.lengths[rows], kind="stable")]
        elif len(rows) != pattern.rows:
            raise Refusal(f"ell needs a window above 1 to hold {len(rows):,} of {pattern.rows:,} rows")
        return grouped(rows, self.slots // self.lanes).ravel()

    def _steps(self, lengths):
        """The lines of each slice."""
        return -(-lengths.reshape(-1, self.height).max(axis=1) // (self.lanes * self.run))

    def _bases(self, pattern, table):
        """The column from which each slice's stored columns count."""
        if self.index_bits == 32:
            return np.zeros(len(table) // self.height, np.int32)
        low, high = group_bounds(pattern, table, self.height)
        span = int((high - low).max(initial=0)) + 1
        if span > SHORT_PADDING:
            raise Refusal(f"a slice spans {span:,} columns, and 16-bit offsets reach {SHORT_PADDING:,}")
        return np.minimum(low, high)

    def _entries(self, firsts, lengths, steps):
        """The entry at each position, on the axes line, row, lane and run."""
        per_step = self.lanes * self.run
        # Adjacent lanes take adjacent entries, whose columns are likely to share a cache line of X.
        in_step = np.arange(per_step, dtype=np.int32).reshape(self.run, self.lanes).T.ravel()
        first_lines = (firsts[:, None] + in_step).reshape(-1, self.line)
        entries = np.repeat(first_lines, steps, axis=0)
        step = np.arange(len(entries), dtype=np.int32)
        step -= np.repeat(offsets(steps)[:-1], steps)
        step *= per_step
        entries += step[:, None]
        ends = np.repeat((firsts + lengths).reshape(-1, self.height), steps, axis=0)
        np.putmask(entries, entries.reshape(-1, per_step) >= ends.reshape(-1, 1), PADDING)
        return entries.ravel()


class Blocked(Binned, formats.Blocked):
    def nbytes(self, pattern, rows, itemsize):
        counts = find_blocks(pattern, rows, self.height, self.width).pattern.lengths
        positions, cells = padded_size(counts, self.run), self.height * self.width
        self.require_addressable("cells", positions * cells)
        self.require_addressable("slots", int((1 << self._bin_of(counts)).sum(dtype=np.int64)) * self.height)
        tables = 4 * (1 + self.height) * (len(counts) + 2 * self.slots)
        return positions * (4 + 4 * self.masked + cells * (4 + itemsize)) + tables

    def pack(self, pattern, rows):
        blocks = find_blocks(pattern, rows, self.height, self.width)
        binned = super().pack(blocks.pattern, np.arange(blocks.pattern.rows, dtype=np.int32))
        assert binned.entries is not None
        cells = look_up(blocks.cells(), binned.entries, PADDING)
        arrays = {
            **binned.arrays,
            "rows": look_up(grouped(rows, self.height), binned.arrays["rows"], PADDING),
        }
        if self.masked:
            arrays["masks"] = masks_of(cells)
        sizes = {**binned.sizes, "positions": len(cells)}
        return Part(arrays, cells.swapaxes(0, 1).ravel(), binned.work * (self.height * self.width), sizes)


class Diagonals(formats.Diagonals):
    def nbytes(self, pattern, rows, itemsize):
        if (strays := np.count_nonzero(row_masks(pattern)[rows] < 0)) > 0:
            raise Refusal(
                f"{strays:,} rows have repeats, or entries off the {MAX_DIAGONALS} fullest diagonals"
            )
        blocks, steps, *_ = shape = self._shape(pattern)
        self.require_addressable("positions", positions := int(np.prod(shape, dtype=np.int64)))
        return positions * (4 + itemsize) + 4 * (blocks * self.slots + steps * self.run)

    def pack(self, pattern, rows):
        blocks, steps, *_ = shape = self._shape(pattern)
        offsets = fullest_diagonals(pattern)
        entries = np.full((blocks * self.slots, steps * self.run), PADDING, np.int32)
        for some in _in_chunks(rows):
            chosen, row, on_diagonal = _entries_of(pattern, some)
            entries[row, np.searchsorted(offsets, on_diagonal)] = chosen
        by_step = entries.reshape(blocks, self.slots, steps, self.run).swapaxes(1, 2)

        masks = np.full(blocks * self.slots, PADDING, np.int32)
        masks[rows] = row_masks(pattern)[rows]
        arrays = {"offsets": np.pad(offsets, (0, -len(offsets) % self.run)), "masks": masks}
        work = np.full(blocks, np.prod(shape[1:]) + ROW_COST * self.slots)
        return Part(arrays, by_step.ravel(), work, {"steps": steps})

    def _shape(self, pattern):
        """Of the values: blocks, steps, rows of a block, and the run."""
        return (
            -(-pattern.rows // self.slots),
            -(-len(fullest_diagonals(pattern)) // self.run),
            self.slots,
            self.run,
        )


def fullest_diagonals(pattern):
    """Their offsets, column less row, ascending. A sample of the rows decides."""
    sample = sample_rows(pattern, 1)
    rows = sample[pattern.lengths[sample] <= MAX_DIAGONALS]  # longer ones could not be held, so have no say
    offsets, counts = np.unique(_entries_of(pattern, rows)[2], return_counts=True)
    fullest = np.argsort(-counts, kind="stable")[:MAX_DIAGONALS]
    return np.sort(offsets[fullest[counts[fullest] >= _LEAST_FILL * len(sample)]])


def row_masks(pattern):
    """For each row, a bit for each of the fullest diagonals that it meets; PADDING if they cannot hold it."""
    offsets, masks = fullest_diagonals(pattern), np.zeros(pattern.rows, np.int32)
    may_fit = np.flatnonzero((pattern.lengths > 0) & (pattern.lengths <= len(offsets))).astype(np.int32)
    for rows in _in_chunks(may_fit):
        _, row, on_diagonal = _entries_of(pattern, rows)
        nearest = np.searchsorted(offsets[:-1], on_diagonal).astype(np.int32)
        bits = (offsets[nearest] == on_diagonal).astype(np.int32) << nearest
        masks[rows] = np.bitwise_or.reduceat(bits, np.flatnonzero(changes(row)))
    return np.where(np.bitwise_count(masks) == pattern.lengths, masks, np.int32(PADDING))


def _entries_of(pattern, rows):
    """These rows' entries, with the row and the diagonal of each."""
    entries, row = pattern.entries_of(rows), np.repeat(rows, pattern.lengths[rows])
    return entries, row, pattern.indices[entries] - row


def _in_chunks(rows):
    """Of rows that are no longer than the diagonals are many."""
    count = CHUNK // MAX_DIAGONALS
    return (rows[first : first + count] for first in range(0, len(rows), count))
