"""X in FP8 on its way to a warpgroup's stage, which holds it in float16."""

from __future__ import annotations

from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm.codegen.tensor_core import ptx
from sdtvm.codegen.tensor_core.pipeline import Gather
from sdtvm.codegen.tensor_core.shape import BlockShape
from sdtvm.codegen.tensor_core.stage import Stage
from sdtvm.ir.emit import Array, let

_VECTOR = 8  # elements, which fill one store once they are widened


class WideningGather(Gather):
    """It goes through registers, which hold the next step's rows while this step's are stored."""

    def __init__(
        self, shape: BlockShape, thread: Expr, X: Var, first_column: Expr, vector: int, threads: int
    ) -> None:
        super().__init__(shape, thread, X, first_column, _VECTOR, threads)
        self._is_aligned = vector % _VECTOR == 0
        self._left = let("columns_left", X.shape[1] - first_column - self._column)
        self._held = Array.allocate("held_x", 2 * len(self._downs), "uint32")

    def load(self, first: Expr, end: Expr) -> None:
        """Start to load a step's adjacent rows. Those from `end` on are zeros."""
        for place, (row, has_row) in enumerate(self._adjacent(first, end)):
            count = tirx.Select(has_row, self._left, 0)
            ptx.load_eight(self._held[2 * place], self._X[row, 0], count, self._is_aligned)

    def widened(self) -> list[Expr]:
        """What was loaded last, after which the next load may start."""
        words = (self._held[place] for place in range(2 * len(self._downs)))
        return [let("widened", wide) for word in words for wide in ptx.widen_fp8(word)]

    def store(self, stage: Stage, words: list[Expr]) -> None:
        for place, down in enumerate(self._downs):
            vector = stage.x(self._row, self._column, down).view("vector", "uint32")
            vector.store_vector(0, words[4 * place : 4 * place + 4])
