"""Poisson's equation on a cube by conjugate gradients. Each rank generates its own rows, and no others.

torchrun --nproc-per-node 4 -m examples.distributed_cg
"""

from __future__ import annotations

import numpy as np
import torch
import torch.distributed as dist
from scipy.sparse import coo_array
from torch import Tensor

from examples.launch import joined
from sdtvm.distributed import SparseMM

SIDE = 40


def laplacian_rows(rows: range, side: int) -> coo_array:
    """Of the 7-point stencil, with global column numbers."""
    points, strides = np.arange(rows.start, rows.stop)[:, None], side ** np.arange(3)
    place = points // strides % side
    is_inside = np.hstack([points >= 0, place > 0, place < side - 1])
    row, slot = is_inside.nonzero()
    col = rows.start + row + np.concatenate([[0], -strides, strides])[slot]
    return coo_array((np.where(slot, -1.0, 6.0), (row, col)), shape=(len(rows), side**3))


def dot(u: Tensor, v: Tensor) -> Tensor:
    dist.all_reduce(total := u @ v)
    return total


def cg(A: SparseMM, b: Tensor, rtol: float) -> tuple[Tensor, int]:
    """This rank's part of the solution, and the iterations that it took."""
    x, r, p, squared = torch.zeros_like(b), b, b, dot(b, b)
    goal = rtol**2 * squared
    for iteration in range(A.shape[0]):
        if squared <= goal:
            return x, iteration
        q = A @ p
        alpha = squared / dot(p, q)
        x, r, previous = x + alpha * p, r - alpha * q, squared
        squared = dot(r, r)
        p = r + squared / previous * p
    raise RuntimeError("conjugate gradients did not converge")


def main(device: torch.device) -> None:
    first, last = (SIDE**3 * (dist.get_rank() + end) // dist.get_world_size() for end in (0, 1))
    A = SparseMM(laplacian_rows(range(first, last), SIDE)).to(device)
    b = torch.ones(last - first, dtype=torch.float64, device=device)
    x, iterations = cg(A, b, rtol=1e-8)
    missed = b - A @ x
    residual, total = (dot(missed, missed) / dot(b, b)).sqrt(), dot(x, b)
    if dist.get_rank() == 0:
        print(f"{iterations} iterations, residual {residual:.1e}, sum of the solution {total:.8g}")


if __name__ == "__main__":
    with joined() as device:
        main(device)
