"""Graph networks as a PyG user runs them: eagerly, by the wall clock, beside PyG's own fastest paths."""

from __future__ import annotations

import copy
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch_geometric import nn as layers
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, remove_self_loops, to_torch_csr_tensor

from benchmarks.gcn import CLASSES, FEATURES, Gcn
from benchmarks.report import mean_gain, ratio, worst_gain
from benchmarks.results import Row
from benchmarks.suite import Loader
from sdtvm.eager.edges import layout_of
from sdtvm.matrix.grouping import expand
from sdtvm.pyg import accelerate
from sdtvm.torch import SparseMM, clear_cache

Loaders = Mapping[str, Loader]
Step = Callable[[], object]

OURS, MOLECULES = "sdtvm", "molecules"
HEADS, HEAD_WIDTH, WIDTH, EPOCHS, TRIALS = 8, 16, 64, 200, 24

_ROUNDS, _ROUND_SECONDS = 7, 0.02
_BATCHES, _BATCH_MOLECULES = 8, 128


def gat(loaders: Loaders, device: str) -> Iterator[Row]:
    """One layer, forward and backward. PyG's faster paths get their self-loops beforehand."""
    plain = layers.GATConv(HEADS * HEAD_WIDTH, HEAD_WIDTH, HEADS).to(device)
    ours, looped = accelerate(copy.deepcopy(plain)), copy.deepcopy(plain)
    looped.add_self_loops = False
    compiled = torch.compile(looped, dynamic=True)
    for name, nodes, edges in _graphs(loaders, device):
        X = _features(nodes, HEADS * HEAD_WIDTH, device)
        with_loops = add_self_loops(remove_self_loops(edges)[0], num_nodes=nodes)[0]
        calls = {
            "eager": (plain, edges),
            "looped": (looped, with_loops),
            "compiled": (compiled, with_loops),
            OURS: (ours, edges),
        }
        steps = {own: _both_passes(layer, X, cycle([given])) for own, (layer, given) in calls.items()}
        peaks = {own: _peak_bytes(steps[own], device) for own in ("eager", OURS)}
        yield _row(name, edges, _compared(steps, device)) | _memory(peaks, "eager")


def batches(loaders: Loaders, device: str) -> Iterator[Row]:
    """A sum at each node, forward and backward, on a graph of another size in every step."""
    plain = layers.SimpleConv()
    models = {
        "eager": plain,
        "compiled": torch.compile(plain, dynamic=True),
        OURS: accelerate(layers.SimpleConv()),
    }
    graphs = (
        (
            name,
            nodes,
            [
                edges[:, torch.randperm(edges.shape[1])[: edges.shape[1] * (99 - own) // 100]]
                for own in range(_BATCHES)
            ],
        )
        for name, nodes, edges in _graphs(loaders, device)
    )
    molecules = [_molecules(seed).to(device) for seed in range(_BATCHES)]
    for name, nodes, lists in (*graphs, (MOLECULES, max(int(own.max()) + 1 for own in molecules), molecules)):
        X = _features(nodes, WIDTH, device)
        steps = {own: _both_passes(model, X, map(_as_new, cycle(lists))) for own, model in models.items()}
        yield _row(name, lists[0], _compared(steps, device))


def maximum(loaders: Loaders, device: str) -> Iterator[Row]:
    """A maximum at each node of a fixed graph, forward and backward: by SparseMM, and by torch's scatter."""
    for name, nodes, edges in _graphs(loaders, device):
        X = _features(nodes, WIDTH, device)
        adj = SparseMM.from_edge_index(edges, num_nodes=nodes, reduce="max")
        models = {"eager": layers.SimpleConv("max"), OURS: lambda X, _, adj=adj: adj(X)}
        yield _row(
            name,
            edges,
            _compared({own: _both_passes(model, X, cycle([edges])) for own, model in models.items()}, device),
        )


def training(loaders: Loaders, device: str) -> Iterator[Row]:
    """A two-layer GCN, from `edge_index` on the device to the end of the last epoch. Binaries are cached."""
    compiled = torch.compile(_Network(normalize=False).to(device), dynamic=True)

    def by_torch_sparse(edges: Tensor, nodes: int) -> tuple[nn.Module, tuple[Tensor, ...]]:
        edges, weights = gcn_norm(edges, num_nodes=nodes)
        A = to_torch_csr_tensor(edges.flip(0), weights, nodes)
        A = torch.sparse_csr_tensor(A.crow_indices().int(), A.col_indices().int(), A.values(), A.shape)
        return Gcn(partial(torch.sparse.mm, A), WIDTH), ()

    set_ups: dict[str, Callable[[Tensor, int], tuple[nn.Module, tuple[Tensor, ...]]]] = {
        "torch_sparse": by_torch_sparse,
        "eager": lambda edges, _: (_Network(cached=True), (edges,)),
        "compiled": lambda edges, nodes: (compiled, gcn_norm(edges, num_nodes=nodes)),
        OURS: lambda edges, _: (accelerate(_Network()), (edges,)),
    }
    for name, nodes, edges in _graphs(loaders, device):
        X = torch.randn(nodes, FEATURES, device=device)
        labels = torch.randint(CLASSES, (nodes,), device=device)
        runs = {own: partial(_train, set_up, edges, X, labels) for own, set_up in set_ups.items()}
        _require_agreement({own: run(3) for own, run in runs.items()}, 1e-3)
        held = X.nbytes + labels.nbytes + edges.nbytes
        peaks = {own: held + _peak_bytes(partial(runs[own], 3), device) for own in ("torch_sparse", OURS)}
        rounds = [
            {own: _seconds(partial(run, EPOCHS), 1, device) for own, run in runs.items()} for _ in range(3)
        ]
        yield _row(name, edges, _medians(rounds)) | _memory(peaks, "torch_sparse")


def attention(loaders: Loaders, device: str) -> Iterator[Row]:
    """The forward pass of one head of 128 columns in float16, with distinct Q, K and V."""
    for name, load in loaders.items():
        A = load()
        Q, K, V = (
            torch.randn(size, 1, HEADS * HEAD_WIDTH, device=device).half() for size in (*A.shape, A.shape[1])
        )
        for trials in (0, TRIALS):
            adj = SparseMM(A, trials=trials).to(device)
            call = partial(adj.attention, Q, K, V)
            first, hub = _seconds(call, 1, device), int(np.diff(A.indptr).argmax())
            _require_agreement({"dense": _dense_row(A, hub, Q, K, V), OURS: call()[hub, 0].float()}, 1e-2)
            seconds = statistics.median(_seconds(call, 3, device) for _ in range(_ROUNDS))
            (kernel,) = adj._kernels._serving.values()
            plan = kernel.plan.strategy + ", reordered" * kernel.plan.reorder
            figures = {"trials": str(trials), "ms": f"{seconds * 1e3:.2f}", "first_call_s": f"{first:.1f}"}
            yield {"graph": name, "edges": str(A.nnz), "strategy": plan} | figures


CASES = {case.__name__: case for case in (gat, batches, maximum, training, attention)}


def summary(rows: Sequence[Row]) -> str:
    """Of the real graphs."""
    real = [row for row in rows if row["graph"] != MOLECULES]
    gains = {
        name: [float(row[name].rstrip("x")) for row in real] for name in rows[0] if name.startswith("over_")
    }
    return "".join(
        f"{name}: {mean_gain(own)}, and at worst {worst_gain(own)}\n" for name, own in gains.items() if own
    )


class _Network(nn.Module):
    def __init__(self, **options: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [layers.GCNConv(FEATURES, WIDTH, **options), layers.GCNConv(WIDTH, CLASSES, **options)]
        )

    def forward(self, X: Tensor, *graph: Tensor) -> Tensor:
        return self.layers[1](self.layers[0](X, *graph).relu(), *graph)


def _train(
    set_up: Callable[..., tuple[nn.Module, tuple[Tensor, ...]]],
    edges: Tensor,
    X: Tensor,
    labels: Tensor,
    epochs: int,
) -> Tensor:
    """The last loss. Every model starts from the same weights."""
    model, graph = set_up(edges.detach(), len(X))
    random = torch.Generator(X.device).manual_seed(0)
    for parameter in sorted(model.to(X.device).parameters(), key=lambda own: own.shape):
        parameter.data.normal_(std=0.1, generator=random)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    for _ in range(epochs):
        optimiser.zero_grad()
        (loss := nn.functional.cross_entropy(model(X, *graph), labels)).backward()
        optimiser.step()
    optimiser.zero_grad()
    return loss.detach()


def _graphs(loaders: Loaders, device: str) -> Iterator[tuple[str, int, Tensor]]:
    for name, load in loaders.items():
        if (A := load()).shape[0] != A.shape[1]:
            raise ValueError(f"{name} has the shape {A.shape}, and a graph's is square; choose with --only")
        ends = [torch.as_tensor(array, device=device).long() for array in (A.indices, expand(A.indptr))]
        yield name, A.shape[0], torch.stack(ends)


def _molecules(seed: int) -> Tensor:
    """A batch of trees of 9 to 37 atoms, ZINC's sizes. Each atom bonds to one of the three before it."""
    random = torch.Generator().manual_seed(seed)
    sizes = torch.randint(9, 38, (_BATCH_MOLECULES,), generator=random)
    firsts = (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    atoms = torch.arange(len(firsts))
    bonds = torch.stack([atoms, (atoms - torch.randint(1, 4, atoms.shape, generator=random)).maximum(firsts)])
    bonds = bonds[:, atoms != firsts]
    return torch.cat([bonds, bonds.flip(0)], 1)


def _as_new(edges: Tensor) -> Tensor:
    """So that nothing is kept from the last time round, not even what follows from its size."""
    layout_of.cache_clear()
    return edges.detach()


def _features(nodes: int, width: int, device: str) -> Tensor:
    return torch.randn(nodes, width, device=device, requires_grad=True)


def _both_passes(model: Callable[..., Tensor], X: Tensor, graphs: Iterator[Tensor]) -> Callable[[], Tensor]:
    """The step gives X's gradient, and works out the parameters' too."""
    inputs, G = [X, *getattr(model, "parameters", tuple)()], X.detach().roll(1, 0)
    return lambda: torch.autograd.grad(model(X, next(graphs)), inputs, G)[0]


def _dense_row(A: csr_array, row: int, Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    columns = torch.as_tensor(A.indices[A.indptr[row] : A.indptr[row + 1]], device=Q.device).long()
    return (K[columns, 0].float() @ Q[row, 0].float() * Q.shape[2] ** -0.5).softmax(0) @ V[columns, 0].float()


def _require_agreement(results: Mapping[str, Tensor], tolerance: float) -> None:
    first, expected = next(iter(results.items()))
    for name, result in results.items():
        if not (error := float((result - expected).norm() / expected.norm())) < tolerance:
            raise RuntimeError(f"{name} differs from {first} by {error:.1e}")


def _compared(steps: Mapping[str, Callable[[], Tensor]], device: str) -> dict[str, float]:
    """The seconds of each step. They take turns, since the host's speed drifts."""
    # In float32 a few of millions of scores fall on the other side of leaky ReLU's kink.
    _require_agreement({name: step() for name, step in steps.items()}, 1e-2)
    counts = {
        name: max(int(_ROUND_SECONDS / _seconds(step, _BATCHES, device)), _BATCHES)
        for name, step in steps.items()
    }
    return _medians(
        [{name: _seconds(step, counts[name], device) for name, step in steps.items()} for _ in range(_ROUNDS)]
    )


def _medians(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.median(own[name] for own in rounds) for name in rounds[0]}


def _seconds(step: Step, count: int, device: str) -> float:
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start) / count


def _peak_bytes(step: Step, device: str) -> int:
    """Beyond what is held before it, with the grouping of the edges. All of sdtvm's comes from torch here."""
    if device == "cpu":
        return 0
    step()  # which may allocate cuBLAS's workspace
    clear_cache()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def _row(name: str, edges: Tensor, seconds: Mapping[str, float]) -> Row:
    others = {own: taken / seconds[OURS] for own, taken in seconds.items() if own != OURS}
    gains = {own: others[own] for own in ("eager", "torch_sparse") if own in others} | {
        "fastest": min(others.values())
    }
    times = {f"{own}_ms": f"{taken * 1e3:.3f}" for own, taken in seconds.items()}
    return (
        {"graph": name, "edges": str(edges.shape[1])}
        | times
        | {f"over_{own}": ratio(gain) for own, gain in gains.items()}
    )


def _memory(peaks: Mapping[str, int], baseline: str) -> Row:
    if not peaks[baseline]:
        return {}
    return {
        "peak_mb": f"{peaks[OURS] / 1e6:.1f}",
        f"share_of_{baseline}_peak": f"{peaks[OURS] / peaks[baseline]:.3f}",
    }
