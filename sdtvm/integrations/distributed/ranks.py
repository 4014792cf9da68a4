"""A process group, whose ranks agree on each step or all refuse it.

A collective whose sizes differ between ranks hangs, or fills a buffer with the wrong bytes. So does one that
a rank never enters, because it has raised. Each step therefore begins with a reduction of two words.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from sdtvm.errors import Error, InputError

Item = TypeVar("Item")
Facts = dict[str, object]
"""What must be the same on all ranks, by the words in which an error names it."""

_FAULT = 1 << 62  # in place of a digest, all of which are smaller
_NAMED_RANKS = 4  # in an error, for each value

_twins: WeakKeyDictionary[dist.ProcessGroup, dist.ProcessGroup] = WeakKeyDictionary()


class Ranks:
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        if not dist.is_initialized():
            raise InputError(
                "there is no process group; start the program with torchrun, and call "
                "torch.distributed.init_process_group first"
            )
        self.own, self.count = dist.get_rank(group), dist.get_world_size(group)
        if self.own < 0:
            raise InputError("this process is not in the group; make the module on the group's ranks alone")
        self.device_types = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
        self.device = torch.device("cpu")
        """For the small messages that the host reads."""
        if "cpu" not in self.device_types:
            self.device = dist.group.WORLD.bound_device_id or torch.device(
                "cuda", torch.cuda.current_device()
            )
        self._is_default = group is None or group is dist.group.WORLD
        self.group = _twin_of_world(self.device) if self._is_default and self.count > 1 else group

    def __deepcopy__(self, memo: dict[int, Any]) -> Ranks:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._is_default:
            raise InputError("a SparseMM with a group of its own cannot be pickled; save the state_dict")
        return _loaded, (self.own, self.count)

    def require_unshared(self) -> None:
        """See `_twin_of_world`."""
        ddp = DistributedDataParallel._get_active_ddp_module()
        if ddp and ddp.find_unused_parameters and ddp.process_group is self.group:
            raise InputError(
                "with find_unused_parameters, DDP cannot share its group; give SparseMM a new_group of the "
                "same ranks"
            )

    @contextmanager
    def agreeing(self, step: str) -> Iterator[Facts]:
        """The block states facts. If they differ, or it raises on any rank, all raise the same error."""
        facts: Facts = {"the step": step}
        if self.count == 1:
            yield facts
            return
        fault = None
        try:
            yield facts
        except Exception as error:
            fault = error
        if not self._are_equal(_FAULT if fault else _digest(facts)) or fault:
            raise _refusal(self.gather((facts, fault and _portable(fault)))) from fault

    def gather(self, item: Item) -> list[Item]:
        """Each rank's."""
        items = [item] * self.count
        with nullcontext() if self.device.type == "cpu" else torch.cuda.device(self.device):
            dist.all_gather_object(items, item, self.group)
        return items

    def start_all_to_all(self, sent: Tensor, sends: Sequence[int], receives: Sequence[int]) -> Transfer:
        """Of so many rows to and from each rank."""
        received = sent.new_empty(sum(receives), *sent.shape[1:])
        work = dist.all_to_all_single(received, sent, list(receives), list(sends), self.group, async_op=True)
        return Transfer(received, work)

    def _are_equal(self, number: int) -> bool:
        """On a GPU it has a stream to itself, so the host waits for the last exchange and no later kernel."""
        device = self.device
        with nullcontext() if device.type == "cpu" else torch.cuda.stream(_side_stream(device)):
            extremes = torch.tensor([number, -number], device=device)
            dist.all_reduce(extremes, dist.ReduceOp.MAX, self.group)
            return extremes.tolist() == [number, -number]


class Transfer:
    """Rows that are on their way."""

    def __init__(self, received: Tensor, work: dist.Work) -> None:
        self._received, self._work = received, work

    def result(self) -> Tensor:
        """With NCCL it is the current stream that waits, and not the host."""
        self._work.wait()
        return self._received


def _twin_of_world(device: torch.device) -> dist.ProcessGroup:
    """The same ranks and time limit, apart from DDP.

    A rank on which a parameter is unused starts DDP's reduction earlier than the others. In one group, that
    would meet their exchange.
    """
    world = dist.group.WORLD
    if world not in _twins:
        _twins[world] = dist.new_group(timeout=world._get_backend(device).options._timeout)
    return _twins[world]


def _loaded(own: int, count: int) -> Ranks:
    ranks = Ranks(None)
    if (ranks.own, ranks.count) != (own, count):
        raise InputError(
            f"this SparseMM holds the rows of rank {own} of {count}, and was loaded by rank {ranks.own} of "
            f"{ranks.count}; save the model's state_dict, and make the module anew"
        )
    return ranks


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _digest(facts: Facts) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=7).digest())


def _portable(fault: Exception) -> tuple[type[Error], str]:
    if isinstance(fault, Error):
        return type(fault), str(fault)
    return Error, f"{type(fault).__name__}: {fault}"


def _refusal(reports: list[tuple[Facts, Any]]) -> Error:
    """For the lowest rank's fault, or else for the first fact that differs."""
    for rank, (_, fault) in enumerate(reports):
        if fault:
            return fault[0](f"on rank {rank}: {fault[1]}")
    holders: dict[object, list[int]] = {}
    for name in reports[0][0]:
        holders.clear()
        for rank, (facts, _) in enumerate(reports):
            holders.setdefault(facts[name], []).append(rank)
        if len(holders) > 1:
            break
    found = ", but ".join(f"{value} on {_named(ranks)}" for value, ranks in holders.items())
    return InputError(f"the ranks disagree on {name}: {found}; make the same calls on every rank")


def _named(ranks: list[int]) -> str:
    rest = f" and {len(ranks) - _NAMED_RANKS} more" if len(ranks) > _NAMED_RANKS else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_NAMED_RANKS]))}{rest}"
