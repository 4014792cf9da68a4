"""The halo: the other ranks' rows of X that a rank's columns name, and their gradients on the way back.

An exchange has two halves, with the rank's own product between them. Autograd runs the latest node first,
so the backward pass has the same overlap:

    forward     start: send X[wanted]       own product      finish: wait for the halo
    backward    start: wait, and add up     own transpose    finish: send the halo's gradient
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from sdtvm.errors import InputError
from sdtvm.integrations.distributed.ranks import Ranks, Transfer


@dataclass(frozen=True)
class Halo:
    """Who sends what to whom. It is found once."""

    ranks: Ranks
    receives: list[int]
    sends: list[int]
    """The numbers of rows from and to each rank."""
    wanted: Tensor
    """Of this rank's rows of X, those that the others want, rank after rank."""

    @staticmethod
    def of(ranks: Ranks, needed: Tensor, bounds: Sequence[int]) -> Halo:
        """`needed` are ascending global columns, and rank r holds those from `bounds[r]` on."""
        needed, ones = needed.to(ranks.device), [1] * ranks.count
        receives = torch.searchsorted(needed, needed.new_tensor(bounds)).diff()
        sends = ranks.start_all_to_all(receives, ones, ones).result().tolist()
        wanted = ranks.start_all_to_all(needed, receives.tolist(), sends).result()
        return Halo(ranks, receives.tolist(), sends, wanted - bounds[ranks.own])

    def to(self, device: torch.device) -> Halo:
        return replace(self, wanted=self.wanted.to(device))


class Exchange:
    """One call's. X travels in `dtype`, which holds it exactly. Its gradient's partial sums stay wide."""

    def __init__(self, halo: Halo, dtype: torch.dtype, call: str) -> None:
        self.halo, self.dtype, self.call = halo, dtype, call
        self.transfer: Transfer | None = None

    def start(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """X, for the own product, and a token for `finish`."""
        return _Start.apply(X, self)

    def finish(self, token: Tensor) -> Tensor:
        return _Finish.apply(token, self)

    def arrived(self) -> Tensor:
        transfer, self.transfer = self.transfer, None
        assert transfer
        return transfer.result()


class _Start(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, X: Tensor, exchange: Exchange) -> tuple[Tensor, Tensor]:
        ctx.exchange, halo = exchange, exchange.halo
        sent = X.index_select(0, halo.wanted).to(exchange.dtype)
        exchange.transfer = halo.ranks.start_all_to_all(sent, halo.sends, halo.receives)
        return X.view_as(X), X.new_empty(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None]:
        """Only the own product reads this view of X, so its gradient is free to be written.

        A rank names each row once. Taking the ranks in turn therefore fixes the order of every sum.
        """
        halo, received = ctx.exchange.halo, ctx.exchange.arrived()
        for rows, terms in zip(halo.wanted.split(halo.sends), received.split(halo.sends), strict=True):
            if len(rows):
                gradient.index_add_(0, rows, terms)
        return gradient, None


class _Finish(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, exchange: Exchange) -> Tensor:
        ctx.exchange = exchange
        return exchange.arrived().to(token.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        exchange, halo = ctx.exchange, ctx.exchange.halo
        with halo.ranks.agreeing("a backward pass") as facts:
            if torch.is_grad_enabled():
                raise InputError("a distributed product has no second derivative; leave out create_graph")
            facts["the call that it goes through"] = exchange.call
        exchange.transfer = halo.ranks.start_all_to_all(gradient.contiguous(), halo.receives, halo.sends)
        return gradient.new_empty(0), None
