"""Sharing windows of steps among a fixed number of blocks, which then stay on the GPU for the whole call."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdtvm.formats.format import offsets


class Share(NamedTuple):
    """A block's work: some whole windows, or piece number `piece` of one that is cut into `pieces`.

    The packer holds an array over the blocks in each field, and the kernel one block's number.
    """

    first_step: Any
    end_step: Any
    first_window: Any
    end_window: Any
    piece: Any
    pieces: Any
    earlier_pieces: Any
    """Of the cut windows before this one."""


def share_out(steps: NDArray[np.integer], store_cost: int, blocks: int, least_piece: int) -> Share:
    """Even shares for at most `blocks` blocks: one more than the GPU holds would make a second turn of it.

    Storing a window counts as `store_cost` steps. A window worth two shares or more is cut, into pieces of
    at least `least_piece` steps.
    """
    work = steps.astype(np.int64) + store_cost
    middles, share = np.cumsum(work) - work // 2 - 1, max(-(-int(work.sum()) // blocks), 1)
    # One block adds the pieces up in turn, so more of them than each has steps would be slower.
    most_cuts = np.maximum(np.minimum(steps // least_piece, np.sqrt(steps).astype(np.int64)), 1)
    while True:
        cuts = np.clip(steps // share, 1, most_cuts)
        opens = (np.diff(middles // share, prepend=-1) > 0) | (cuts > 1) | (np.roll(cuts, 1) > 1)
        if cuts[opens].sum() <= blocks:
            return _shares(steps, np.flatnonzero(opens), cuts[opens])
        share += share // 32 + 1


def _shares(steps: NDArray[np.integer], firsts: NDArray[np.integer], cuts: NDArray[np.integer]) -> Share:
    """For runs of windows that begin at `firsts`, and go to `cuts` blocks each."""
    bounds = np.concatenate([firsts, [len(steps)]])
    starts = offsets(steps)[bounds].astype(np.int64)
    run = np.repeat(np.arange(len(cuts)), cuts)
    piece, pieces, length = np.arange(len(run)) - offsets(cuts)[run], cuts[run], np.diff(starts)[run]
    return Share(
        first_step=starts[run] + length * piece // pieces,
        end_step=starts[run] + length * (piece + 1) // pieces,
        first_window=bounds[run],
        end_window=bounds[run + 1],
        piece=piece,
        pieces=pieces,
        earlier_pieces=offsets(cuts * (cuts > 1))[run],
    )
