"""The kernel of attention over a sparse matrix's pattern."""

from __future__ import annotations

from typing import Any, Self

from sdtvm.kernel.base import BaseKernel, Side, as_real
from sdtvm.ops.scores import require_weight
from sdtvm.programs.attention import SCALE_DIVISOR


class AttentionKernel(BaseKernel):
    """An `Attention` on one pattern, compiled for one machine. Made as a Kernel is."""

    kind = "attention"

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        signature = self._program.entries["run_with_bias"].signature
        self.nnz = signature.parameters[-1].shapes[0][0]
        self._takes_weight = "weight" in signature.names("input")

    def __call__(
        self,
        Q: Any,
        K: Any,
        V: Any,
        *,
        bias: Any = None,
        weight: Any = None,
        scale: float | None = None,
        out: Any = None,
    ) -> Any:
        """For each row and head, the sum of V over the row's entries, times the softmax of their scores.

        `bias` is (nnz, heads), in the caller's order. `weight` is (heads, key_width), if the score takes one.
        """
        require_weight(weight, self._takes_weight)
        if bias is not None and (recipe := self._side.recipe) and (origin := recipe.task.origins[0]):
            origin.require_order("bias")
        given = {"Q": Q, "K": K, "V": V}
        given |= {name: own for name, own in (("weight", weight), ("bias", bias)) if own is not None}
        scalars = {"scale": self._usual_scale if scale is None else as_real("scale", scale)}
        return self._caller.call(
            "run" if bias is None else "run_with_bias", given, out, scalars, lambda *_: None
        )

    def rebind(self, A: Any) -> Self:
        """A kernel for a matrix of any shape, with this one's plan and options. Nothing is compiled."""
        return self._rebound(A)

    @property
    def _usual_scale(self) -> float:
        return int(self._program.arguments[SCALE_DIVISOR]) ** -0.5  # type: ignore[arg-type]
