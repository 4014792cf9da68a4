"""A whole training epoch of a two-layer GCN: one model, trained on each implementation's sparse product."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from torch import Tensor, nn

from benchmarks import aggregators
from benchmarks.aggregators import Aggregate
from benchmarks.costs import empty_cache
from benchmarks.report import over, ratio, row_table
from benchmarks.results import Row
from sdtvm.baselines.baseline import Failure

FEATURES, CLASSES = 602, 41
"""Reddit's."""

BASELINE, BEST, UNTUNED = "torch.sparse", "cuSPARSE", "sdtvm, untuned"

_EPOCHS, _WARM_UP = 20, 3
_LOSS_AGREEMENT = 1e-3  # Adam magnifies rounding, though not nearly as much as it would a wrong gradient


@dataclass
class Training:
    """One implementation on one graph at one hidden width."""

    graph: str
    hidden: int
    contender: str
    failure: str | None = None
    epoch_ms: float = 0
    set_up_seconds: float = 0
    """From the matrix on the host to the end of the first epoch, with an empty cache."""
    warm_set_up_seconds: float | None = None
    """For untuned sdtvm: the same from the matrix on the GPU, with binaries cached."""
    peak_bytes: int = 0
    """On the GPU, with the features: torch's peak, and all that is held past torch's allocator."""
    losses: list[float] = field(default_factory=list)
    loss_deviation: float = 0
    """The most, relatively, by which they differ from the baseline's."""

    @property
    def summary(self) -> str:
        return f"{self.graph}, {self.hidden}, {self.contender}: {self.failure or f'{self.epoch_ms:.2f} ms'}"


class Gcn(nn.Module):
    """Each layer aggregates on its narrower side."""

    def __init__(self, aggregate: Aggregate, hidden: int) -> None:
        super().__init__()
        self.aggregate = aggregate
        self.layers = nn.ModuleList([nn.Linear(FEATURES, hidden), nn.Linear(hidden, CLASSES)])

    def forward(self, X: Tensor) -> Tensor:
        return self._convolve(self.layers[1], self._convolve(self.layers[0], X).relu())

    def _convolve(self, layer: nn.Linear, X: Tensor) -> Tensor:
        if layer.in_features <= layer.out_features:
            return layer(self.aggregate(X))
        return self.aggregate(X @ layer.weight.T) + layer.bias


def normalised(A: csr_array) -> csr_array:
    """The pattern with self-loops, each entry divided by the roots of its row's and its column's length."""
    pattern = csr_array((np.ones(A.nnz, np.float32), A.indices, A.indptr), A.shape)
    A = csr_array(pattern + eye_array(A.shape[0], dtype=np.float32, format="csr"))
    lengths = np.diff(A.indptr)
    A.data = np.repeat(lengths.astype(np.float32) ** -0.5, lengths)
    A.data *= (np.bincount(A.indices).astype(np.float32) ** -0.5)[A.indices]
    return A


def train_all(
    graph: str, A: csr_array, hidden_widths: Sequence[int], trials: int, device: str = "cuda"
) -> Iterator[Training]:
    """The baseline comes first at each width. Losses that stray from its own stop the run."""
    if A.shape[0] != A.shape[1]:
        raise ValueError(f"{graph} has the shape {A.shape}, and a graph's is square; choose with --only")
    A = normalised(A)
    data = _data(A, device)
    for hidden in hidden_widths:
        expected: list[float] = []
        implementations = _implementations(A, hidden, trials, device)
        # Unreported, or the first implementation would be charged with loading the dense libraries.
        _train(Training(graph, hidden, BASELINE), implementations[BASELINE], *data)
        for name, set_up in implementations.items():
            result = Training(graph, hidden, name)
            try:
                with empty_cache():
                    _train(result, set_up, *data)
            except torch.OutOfMemoryError as error:
                result.failure = Failure.of(name, error).reason.partition(".")[0]
            else:
                expected = expected or result.losses
                result.loss_deviation = float(np.abs(np.divide(result.losses, expected) - 1).max())
            if not result.loss_deviation < _LOSS_AGREEMENT:
                raise RuntimeError(f"on {graph}, {name} has the losses {result.losses}, not {expected}")
            if name == UNTUNED and not result.failure:
                result.warm_set_up_seconds = _warm_set_up(A, hidden, *data)
            yield result


def _implementations(
    A: csr_array, hidden: int, trials: int, device: str
) -> dict[str, Callable[[ExitStack], Aggregate]]:
    implementations: dict[str, Callable[[ExitStack], Aggregate]] = {
        BASELINE: lambda _: aggregators.by_torch_sparse(A, device)
    }
    if device != "cpu":
        implementations[BEST] = partial(aggregators.by_cusparse, A, {hidden, min(hidden, CLASSES)})
    if find_spec("torch_geometric"):
        implementations["PyG, messages"] = lambda _: aggregators.by_pyg_messages(A, device)
        implementations["PyG, EdgeIndex"] = lambda _: aggregators.by_pyg_edge_index(A, device)
    implementations[UNTUNED] = lambda _: aggregators.by_sdtvm(A, device, hidden, 0)
    if trials:
        implementations["sdtvm, tuned"] = lambda _: aggregators.by_sdtvm(A, device, hidden, trials)
    return implementations


def _data(A: csr_array, device: str) -> tuple[Tensor, Tensor]:
    """Random features, and labels that a node's neighbours give away, so that the loss falls."""
    random = torch.Generator(device).manual_seed(0)
    X = torch.randn(A.shape[0], FEATURES, generator=random, device=device)
    aggregate = aggregators.by_torch_sparse(A, device)
    return X, aggregate(aggregate(X[:, :CLASSES].contiguous())).argmax(dim=1)


def _train(result: Training, set_up: Callable[[ExitStack], Aggregate], X: Tensor, labels: Tensor) -> None:
    gc.collect()  # of the last implementation
    foreign_before, seconds = _restart_peak(X), []
    with ExitStack() as cleanup:
        start = time.perf_counter()
        aggregate = set_up(cleanup)
        torch.manual_seed(0)
        model = Gcn(aggregate, result.hidden).to(X.device)
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
        for epoch in range(_EPOCHS):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(X), labels)
            loss.backward()
            optimiser.step()
            result.losses.append(loss.item())  # which waits for the whole epoch
            seconds.append(time.perf_counter() - start)
            if epoch == 0:
                _restart_peak(X)  # what choosing an algorithm took is no part of training
            start = time.perf_counter()
        if X.is_cuda:
            result.peak_bytes = torch.cuda.max_memory_allocated() + max(_foreign_bytes() - foreign_before, 0)
    result.set_up_seconds, result.epoch_ms = seconds[0], statistics.median(seconds[_WARM_UP:]) * 1e3


def _warm_set_up(A: csr_array, hidden: int, X: Tensor, labels: Tensor) -> float:
    device, again = X.device.type, Training("", hidden, UNTUNED)
    placed = aggregators.as_torch_csr(A, device)
    for _ in range(2):  # the first fills the cache
        _train(again, lambda _: aggregators.by_sdtvm(placed, device, hidden, 0), X, labels)
    return again.set_up_seconds


def _restart_peak(X: Tensor) -> int:
    """Returns the bytes that are held past torch's allocator."""
    if not X.is_cuda:
        return 0
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return _foreign_bytes()


def _foreign_bytes() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def gcn_report(results: Sequence[Training]) -> str:
    return row_table(gcn_rows(results)) + "\n"


def gcn_rows(results: Sequence[Training]) -> list[Row]:
    ended = {(r.graph, r.hidden, r.contender): r for r in results if not r.failure}

    def row(own: Training) -> Row:
        task = {"graph": own.graph, "hidden": str(own.hidden), "product": own.contender}
        if own.failure:
            return task | {"failure": own.failure}
        plain, best = (ended.get((own.graph, own.hidden, name)) for name in (BASELINE, BEST))
        return task | {
            "epoch_ms": f"{own.epoch_ms:.2f}",
            "over_torch_sparse": ratio(over([plain.epoch_ms] if plain else [], own.epoch_ms)),
            "over_cusparse": ratio(over([best.epoch_ms] if best else [], own.epoch_ms)),
            "peak_gb": f"{own.peak_bytes / 1e9:.3f}",
            "peak_over_torch_sparse": ratio(over([own.peak_bytes], plain.peak_bytes if plain else None)),
            "set_up_s": f"{own.set_up_seconds:.1f}",
            "warm_set_up_s": f"{own.warm_set_up_seconds:.2f}" if own.warm_set_up_seconds else "",
            "loss": f"{own.losses[0]:.4f} to {own.losses[-1]:.4f}",
            "loss_off_by": f"{own.loss_deviation:.0e}",
        }

    return list(map(row, results))
