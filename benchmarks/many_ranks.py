"""A product on many GPUs, as a model: each rank's kernels are timed on one GPU, and its bytes are counted.

    a rank's time = agreement + packing + max(diagonal block, exchange) + off-diagonal block

The product takes as long as its slowest rank, or as the host. The links' speeds and the host's are assumed.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

import sdtvm.torch
from benchmarks.aggregators import as_torch_csr
from benchmarks.harness import Harness
from benchmarks.report import ratio, row_table
from benchmarks.results import Row
from benchmarks.suite import Loader, kept
from sdtvm.baselines import timing
from sdtvm.distributed import Division, divide
from sdtvm.integrations.distributed.blocks import Block, OwnRows, split


@dataclass(frozen=True)
class Link:
    gigabytes_per_second: float
    """Of one GPU, in each direction."""
    latency_us: float
    """Of a collective."""


NODE = 8
WITHIN = Link(300, 20)  # two thirds of an H100's NVLink
BETWEEN = Link(40, 50)  # four fifths of a 400 Gb/s port for each GPU
HOST_US = 300  # for a call's Python and launches, which run ahead of the GPU


@dataclass(frozen=True)
class Scaled:
    """Times are in microseconds unless their names say otherwise."""

    matrix: str
    row_bytes: int
    held: list[int]
    received: list[list[int]]
    """Rows of X: each rank's own, and what each gets from each."""
    kernels: list[list[float]]
    """For each rank: packing what it sends, its diagonal block, and adding its off-diagonal block."""
    undivided: float
    divide_seconds: float

    @property
    def share(self) -> float:
        """The most that a rank receives, of what gathering all of X would send it."""
        return (np.sum(self.received, axis=1) / (sum(self.held) - np.array(self.held))).max()

    @property
    def verdict(self) -> str:
        return f"receives {self.share:.1%}"

    def modelled(self, rows: Sequence[Sequence[int]] | np.ndarray, overlaps: bool = True) -> float:
        """If each rank gets so many rows from each. The two kinds of link work side by side."""
        nodes, (packing, diagonal, off_diagonal) = np.arange(len(rows)) // NODE, np.array(self.kernels).T
        is_near, exchange = nodes[:, None] == nodes, np.zeros(len(rows))
        for link, chosen in ((WITHIN, is_near), (BETWEEN, ~is_near)):
            moved = np.array(rows) * chosen * self.row_bytes / (link.gigabytes_per_second * 1e3)
            exchange = np.maximum.reduce([exchange, moved.sum(axis=0), moved.sum(axis=1)])
        latency = (BETWEEN if nodes.any() else WITHIN).latency_us
        both = np.maximum(diagonal, latency + exchange) if overlaps else diagonal + latency + exchange
        return max((latency + packing + both + off_diagonal).max(), HOST_US)


@dataclass(frozen=True)
class Study:
    folder: Path
    """It keeps the matrices and their divisions."""
    k: int
    device: str = "cuda"

    def divided(self, name: str, load: Loader, ranks: int) -> tuple[csr_array, Division, float]:
        """The renumbered matrix, and the CPU time that `divide` took."""
        A, file = kept(self.folder / f"{name}.npz", load), self.folder / f"{name}_on_{ranks}.npz"
        if not file.exists():
            start = time.process_time()
            division = divide(A, ranks)
            np.savez(file, **vars(division), seconds=time.process_time() - start)
        with np.load(file) as stored:
            division = Division(**{key: array for key, array in stored.items() if key != "seconds"})
            seconds = float(stored["seconds"])
        renumbered = A[division.row_order][:, division.column_order]
        renumbered.sort_indices()
        return renumbered, division, seconds

    @torch.no_grad()
    def run(self, name: str, load: Loader, ranks: int, harness: Harness) -> Scaled:
        """One GPU gets the renumbered matrix too, so that it has the same head start."""
        A, division, seconds = self.divided(name, load, ranks)
        bounds = division.row_bounds, division.column_bounds
        rows, columns = ([*starmap(slice, pairwise(own.tolist()))] for own in bounds)
        with harness.lock.hold():
            X = torch.rand(A.shape[1], self.k, device=self.device)
            whole = sdtvm.torch.SparseMM(as_torch_csr(A, self.device))
            Y, undivided = whole(X), self._us(partial(whole.forward, X))
            del whole
            blocks = [self._split(A[own], held) for own, held in zip(rows, columns, strict=True)]
            wanted, kernels = torch.cat([needed for *_, needed in blocks]), []
            for own, held in zip(rows, columns, strict=True):
                sent = wanted[(wanted >= held.start) & (wanted < held.stop)] - held.start
                kernels.append(self._time(*blocks.pop(0), X, X[held].clone(), sent, Y[own]))
        counts = np.diff(division.column_bounds).tolist()
        return Scaled(name, 4 * self.k, counts, division.received.tolist(), kernels, undivided, seconds)

    def _split(self, own_rows: csr_array, held: slice) -> tuple[Block, Block, Tensor]:
        return split(OwnRows.of(as_torch_csr(own_rows, self.device), None), range(held.start, held.stop))

    def _time(
        self, diagonal: Block, other: Block, needed: Tensor, X: Tensor, own: Tensor, sent: Tensor, Y: Tensor
    ) -> list[float]:
        result = other.add_to(diagonal(own, None), halo := X[needed], None)
        if (result - Y).norm() > 1e-5 * Y.norm():
            raise sdtvm.Error("a rank's blocks do not add up to its rows of the product")
        packing = partial(own.index_select, 0, sent)
        steps = packing, partial(diagonal.forward, own, None), partial(other.add_to, result, halo, None)
        return list(map(self._us, steps))

    def _us(self, step: Callable[[], object]) -> float:
        return timing.graph_us(step) if self.device == "cuda" else timing.cpu_us(step, seconds=0)


def study_rows(results: Sequence[Scaled]) -> list[Row]:
    return list(map(_row, results))


def _row(own: Scaled) -> Row:
    """The measured columns are the most of any rank. Gathering is modelled with the same kernels."""
    gathered = np.array(own.held) * (1 - np.eye(len(own.held)))
    longest = zip(("packing", "diagonal", "off_diagonal"), np.max(own.kernels, axis=0), strict=True)
    return {
        "matrix": own.matrix,
        "ranks": str(len(own.held)),
        "divide_cpu_seconds": f"{own.divide_seconds:.0f}",
        "received_mb": f"{np.sum(own.received, axis=1).max() * own.row_bytes / 1e6:.1f}",
        "share_of_gathering": f"{own.share:.1%}",
        **{f"{name}_us": f"{us:.0f}" for name, us in longest},
        "one_gpu_us": f"{own.undivided:.0f}",
        "modelled_us": f"{own.modelled(own.received):.0f}",
        "modelled_speedup": ratio(own.undivided / own.modelled(own.received)),
        "modelled_without_overlap_us": f"{own.modelled(own.received, overlaps=False):.0f}",
        "modelled_gathering_us": f"{own.modelled(gathered):.0f}",
    }


def study_report(results: Sequence[Scaled]) -> str:
    return f"{row_table(study_rows(results))}\n" if results else ""
