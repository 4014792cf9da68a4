"""A full-batch GCN whose graph is divided among the ranks, and whose weights DDP keeps equal.

torchrun --nproc-per-node 4 -m examples.distributed_gcn
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from scipy.sparse import coo_array
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sdtvm.distributed
from examples.gcn import GCN
from examples.launch import joined

NODES, CLASSES, FEATURES, EPOCHS = 8000, 8, 16, 40
PIECE = 1000  # nodes, whose edges are generated at once


def edges() -> Iterator[coo_array]:
    """A node has a loop and 15 neighbours, mostly of its own class, which is its number modulo CLASSES."""
    for first in range(0, NODES, PIECE):
        rng, target = np.random.default_rng(first), np.arange(first, first + PIECE).repeat(16)
        source = rng.integers(NODES, size=len(target))
        source += (rng.random(len(target)) < 0.95) * (target % CLASSES - source % CLASSES)
        source[::16] = target[::16]
        yield coo_array((np.ones(len(target), np.float32), (target, source)), shape=(NODES, NODES))


def main(device: torch.device) -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    shared: list[Any] = [sdtvm.distributed.divide(edges, ranks) if rank == 0 else None]
    dist.broadcast_object_list(shared)
    (division,) = shared
    adj = sdtvm.distributed.SparseMM(division.own_rows(edges, rank), reduce="mean")

    nodes = torch.from_numpy(division.rows(rank)).to(device)
    labels, is_known = nodes % CLASSES, nodes < NODES // 2
    noise = torch.sin(nodes[:, None].double() ** 2 * torch.arange(1, FEATURES + 1, device=device))
    X = (
        torch.eye(CLASSES, FEATURES, device=device)[labels] + 1.5 * noise.float()
    )  # as if read for these nodes

    torch.manual_seed(0)
    model = DistributedDataParallel(GCN(adj, FEATURES, 16, CLASSES).to(device))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(EPOCHS):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(X)[is_known], labels[is_known], reduction="sum") / (
            NODES // 2
        )
        (loss * ranks).backward()  # the ranks' losses add up, but DDP takes the mean of their gradients
        optimiser.step()

    with torch.no_grad():
        accuracy = (model(X).argmax(1) == labels)[~is_known].sum() / (NODES // 2)
    dist.all_reduce(totals := torch.stack([loss.detach(), accuracy]))
    if rank == 0:
        print(f"{division}\nloss {totals[0]:.5f}, accuracy {totals[1]:.1%}")


if __name__ == "__main__":
    with joined() as device:
        main(device)
