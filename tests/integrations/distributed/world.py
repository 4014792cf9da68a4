"""Ranks that stay alive between tests, and run what they are sent. They meet by a file, and bind loopback."""

import multiprocessing
import os
import traceback
from datetime import timedelta
from functools import cache

import psutil
import torch
import torch.distributed as dist

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
PATIENCE = 240  # seconds, in which ranks on a busy machine may have to compile


def listening_on(pids):
    sockets = (own for pid in pids for own in psutil.Process(pid).net_connections("tcp"))
    return {own.laddr.ip for own in sockets if own.status == psutil.CONN_LISTEN}


class World:
    def __init__(self, ranks, folder, backend="gloo", timeout=PATIENCE):
        context = multiprocessing.get_context("spawn")
        self.size, self.pipes, self.processes = ranks, [], []
        for rank in range(ranks):
            ours, theirs = context.Pipe()
            arguments = theirs, backend, f"file://{folder}/store", rank, ranks, timeout
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.join()

    def outcomes(self, function, *arguments):
        """What each rank returned or raised. That of a rank that died is an EOFError."""
        for pipe in self.pipes:
            pipe.send((function, arguments))
        return [_outcome(pipe) for pipe in self.pipes]

    def run(self, function, *arguments):
        outcomes = self.outcomes(function, *arguments)
        if errors := [own for own in outcomes if isinstance(own, Exception)]:
            raise errors[0]
        return outcomes


@cache
def group_of(*ranks):
    """All the world's ranks must ask."""
    return dist.new_group(list(ranks), timedelta(seconds=PATIENCE))


def _outcome(pipe):
    assert pipe.poll(PATIENCE + 30), "a rank hangs"
    try:
        return pipe.recv()
    except EOFError as error:
        return error


def _serve(pipe, backend, store, rank, ranks, timeout):
    # NCCL refuses two ranks on one card, unless it takes them for two hosts.
    os.environ.update(LOOPBACK, NCCL_HOSTID=f"host{rank}", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    dist.init_process_group(backend, store, timedelta(seconds=timeout), ranks, rank)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send(function(*arguments))
        except Exception as error:
            error.add_note(f"rank {rank}:\n{traceback.format_exc()}")
            pipe.send(error)
