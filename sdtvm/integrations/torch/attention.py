"""Fused attention over a Graph, and its gradient. Operands are checked by now."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import torch
from torch import Tensor

from sdtvm.errors import InputError
from sdtvm.integrations.torch.graphs import Graph
from sdtvm.integrations.torch.handles import is_handle, kernels_of
from sdtvm.integrations.torch.launches import address, launch, usable
from sdtvm.integrations.torch.messages import GRAPH
from sdtvm.integrations.torch.operands import working_dtype
from sdtvm.integrations.torch.places import place_of
from sdtvm.integrations.torch.primitive import Terminal, primitive
from sdtvm.ops import attention
from sdtvm.ops.attention import Heads
from sdtvm.plan import Tiling, widest_vector
from sdtvm.programs.attention import TRAINING
from sdtvm.strategy.quick import head_columns

_OPERANDS = "Tensor Q, Tensor? K, Tensor V, Tensor? bias, Tensor? weight, Tensor? seed"
_SETTINGS = f"{GRAPH}, bool transposed, str score, float scale, float dropout"


def attend(
    graph: Graph,
    transposed: bool,
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    score: str,
    scale: float,
    bias: Tensor | None = None,
    weight: Tensor | None = None,
    dropout: float = 0.0,
) -> Tensor:
    operands = Q, None if K is V else K, V, bias, weight, seed_for(dropout, V)
    return _attend(*operands, *graph, transposed, score, float(scale), float(dropout))[0]


class _Call:
    """What the passes share. Without a K, the keys are V."""

    def __init__(self, operands: tuple[Any, ...], settings: tuple[Any, ...]) -> None:
        self.operands: list[Any] = [None if own is None else usable(own) for own in operands]
        Q, K, V, bias, weight, seed = self.operands
        self.graph, (self.transposed, score, scale, dropout) = Graph(*settings[:4]), settings[4:]
        self.heads = Heads(V.shape[1], V.shape[2], Q.shape[2], score, K is None)
        self.arguments = {
            "Q": Q.data_ptr(),
            "K": address(K),
            "V": V.data_ptr(),
            "scale": scale,
            "weight": address(weight),
            "bias": address(bias),
            "has_bias": bias is not None,
            "seed": address(seed),
            "dropout": dropout,
            "mapped": bias is not None or seed is not None,
        }
        self.kernel, self._V = None, V
        if is_handle(self.graph.tensor):
            self.kernel = kernels_of(self.graph.tensor).attention(self.heads, self.transposed, V)

    def launch(self, operator: Any, is_over_keys: bool, **arguments: Any) -> None:
        """All passes tile the columns alike, and so get the same scores to the last bit."""
        V, kernel, transposed = self._V, self.kernel, self.transposed != is_over_keys
        columns = kernel.plan.schedule if kernel else _usual_columns(self.heads, V.element_size())
        launch(operator, columns, V.shape[1], self.graph, transposed, V, **self.arguments, **arguments)

    def run_kernel(self, kernel: Any, **arguments: Any) -> None:
        given, executor = self.arguments | arguments, kernel._executor
        given["mapped"] &= executor.program.arguments["mapped"]
        names = "Q", "Y", "K", "V", "scale", *["weight"] * len(self.heads.weight_widths), *TRAINING
        executor.run("train", [given[name] for name in names], (), place_of(self._V).stream())


@lru_cache(maxsize=256)
def _usual_columns(heads: Heads, itemsize: int) -> Tiling:
    return head_columns(heads.count, max(heads.width, heads.key_width), widest_vector(itemsize))


class Attend:
    """The result, and for each row and head its highest score and the inverse of its total weight."""

    schema = f"({_OPERANDS}, {_SETTINGS}) -> (Tensor, Tensor)"

    @staticmethod
    def run(*given: Any) -> tuple[Tensor, Tensor]:
        call, (Y, statistics) = _Call(given[:6], given[6:]), Attend.fake(*given)
        results = {"Y": Y.data_ptr(), "statistics": statistics.data_ptr(), "keeps_statistics": 1}
        if call.kernel:
            call.run_kernel(call.kernel, **results)
        else:
            call.launch(attention.Attention._of(call.heads), False, **results)
        return Y, statistics

    @staticmethod
    def fake(Q: Tensor, _K: Any, V: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
        rows, heads, _width = Q.shape
        return V.new_empty(rows, heads, V.shape[2]), V.new_empty(rows, heads, 2, dtype=working_dtype(V.dtype))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*output, *inputs[:7])
        ctx.graph, ctx.settings = inputs[6], inputs[7:]

    @staticmethod
    def backward(ctx: Any, G: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if G is None:
            return (None,) * 14
        # A hook may have saved a copy of a handle, which keeps no kernels alive.
        _keeper, ctx.graph = ctx.graph, None
        needed = ctx.needs_input_grad[:5]
        found = attention_gradients(G, *ctx.saved_tensors, *ctx.settings, needed[3])
        wanted = [own if is_needed else None for own, is_needed in zip(found, needed, strict=True)]
        return *wanted, *[None] * 9

    @staticmethod
    def jvp(*_: Any) -> NoReturn:
        raise InputError("attention has no forward-mode derivative; use backward, or sddmm and softmax")

    @staticmethod
    def batch(apply: Callable[..., Any], dims: tuple[int | None, ...], *given: Any) -> Any:
        count = next(own.shape[dim] for own, dim in zip(given, dims, strict=True) if dim is not None)
        slices = (
            [own] * count if dim is None else own.unbind(dim) for own, dim in zip(given, dims, strict=True)
        )
        return tuple(map(torch.stack, zip(*map(apply, *slices), strict=True)))


class AttentionGradients(Terminal):
    """Of Q, K, V, the bias and the weight. Each is empty if there is no such operand."""

    of = "attention"
    schema = (
        f"(Tensor G, Tensor Y, Tensor statistics, {_OPERANDS}, {_SETTINGS}, bool for_bias)"
        " -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def run(G: Tensor, Y: Tensor, statistics: Tensor, *given: Any) -> tuple[Tensor, ...]:
        return tuple(G.new_empty(0) if own is None else own for own in gradients(G, Y, statistics, *given))

    @staticmethod
    def fake(G: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        Q, K, V, bias, weight = rest[2:7]
        operands = Q, K, V, bias if rest[-1] else None, weight
        return tuple(G.new_empty(0 if own is None else own.shape) for own in operands)


def gradients(G: Tensor, Y: Tensor, statistics: Tensor, *given: Any) -> tuple[Any, ...]:
    """As AttentionGradients, with None for what is empty."""
    call, for_bias, held = _Call(given[:6], given[6:-1]), given[-1], [*map(usable, (G, Y, statistics))]
    Q, K, V, bias, weight, _ = call.operands
    grad_q, grad_k, grad_v = (None if own is None else torch.empty_like(own) for own in (Q, K, V))
    grad_bias = torch.zeros_like(bias) if for_bias else None  # for the edges that were dropped
    expected = statistics.new_empty(Q.shape[:2])
    shares = None if weight is None else statistics.new_empty(Q.shape)

    call.arguments |= zip(("G", "Y", "statistics", "expected"), map(address, (*held, expected)), strict=True)
    of_rows = {"grad_Q": address(grad_q), "grad_weight": address(shares), "grad_bias": address(grad_bias)}
    call.launch(attention.QueryGradients(call.heads), False, for_bias=for_bias, **of_rows)
    call.launch(attention.KeyGradients(call.heads), True, grad_K=address(grad_k), grad_V=address(grad_v))
    return grad_q, grad_k, grad_v, grad_bias, None if shares is None else shares.sum(0).to(V.dtype)


def seed_for(dropout: float, like: Tensor) -> Tensor | None:
    """It comes from torch's generator, and stays on the device."""
    return torch.randint(1 << 62, (1,), device=like.device) if dropout else None


_attend = primitive("attend", Attend)
attention_gradients = primitive("attention_gradients", AttentionGradients)
