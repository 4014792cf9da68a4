"""Joining the process group that torchrun has started."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


@contextmanager
def joined() -> Iterator[torch.device]:
    """This rank's device: a GPU of its own with NCCL, or the CPU with gloo if there are too few."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--init-method", help="as for init_process_group; by default torchrun's own")
    rank, ranks, local_rank, local_ranks = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    has_gpu = torch.cuda.device_count() >= local_ranks
    if has_gpu:
        torch.cuda.set_device(local_rank)
    backend, init_method = "nccl" if has_gpu else "gloo", parser.parse_args().init_method
    dist.init_process_group(backend, init_method, rank=rank, world_size=ranks)
    try:
        yield torch.device("cuda", local_rank) if has_gpu else torch.device("cpu")
    finally:
        dist.destroy_process_group()
