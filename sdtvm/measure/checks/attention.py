"""The check of a candidate for attention. Its reference shares nothing with a candidate but the score."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import accumulate

import numpy as np
from tvm import tirx
from tvm.ir import Expr, Var

from sdtvm import ir
from sdtvm.ir import emit
from sdtvm.ir.emit import Array, Variable, let, loop, when
from sdtvm.matrix.dtypes import working_dtype
from sdtvm.measure.checks.dense import ALLOWED_EPS, Case, CheckSpec, IntervalChecker
from sdtvm.measure.checks.guards import GuardedDevice
from sdtvm.ops.attention import Heads
from sdtvm.ops.scores import DOT, formulas, scale_divisor
from sdtvm.plan import LOAD_BYTES
from sdtvm.runtime.binary import Binary
from sdtvm.runtime.device import Memory
from sdtvm.runtime.executor import Executor
from sdtvm.task import AttentionTask

_OPERANDS = ("Q", "K", "V", "weight")


class AttentionChecker(IntervalChecker):
    """A case's X holds Q, K, V and the weight in turn, its values are the bias, and its alpha is the scale.

    With a scale of 0 the result is the plain mean of small integers, which shows one entry that is dropped.
    """

    def __init__(
        self, device: GuardedDevice, task: AttentionTask, spec: CheckSpec, helpers: Mapping[str, Binary]
    ) -> None:
        super().__init__(device, task, spec, helpers)
        self._heads = heads = task.operator.heads
        (rows, cols), keys = task.pattern.shape, heads.count * heads.key_width
        sizes = (size + -size % LOAD_BYTES for size in (rows * keys, cols * keys, cols * task.k, keys))
        *self._starts, elements = accumulate(sizes, initial=0)
        self._bound = self._bind_bound(
            **{f"{name}_start": at for name, at in zip(_OPERANDS, self._starts, strict=True)}
        )

        # Positive numbers keep a user's logarithm or root defined.
        integers, reals = (self._draw(elements, whole, heads.score == DOT) for whole in (True, False))
        bias = self._draw(task.pattern.nnz * heads.count, False, heads.score == DOT)
        no_bias = self._allocate(0)
        scale = 4 / math.sqrt(scale_divisor(heads.score, heads.key_width))
        self.cases = [
            self._case("equal scores", integers, no_bias, 0.0),
            self._case("random reals with a bias", reals, bias, scale),
            self._case("random reals", reals, no_bias, scale),
        ]
        device.synchronize()

    def check(self, executor: Executor) -> None:
        for case in self.cases:
            self.poison()
            self._run(executor, case, 0)
            self._compare(case, case.name)

    def _case(self, name: str, X: Memory, bias: Memory, scale: float) -> Case:
        low, high = (self._allocate_results(self._elements) for _ in range(2))
        self._bound(low.address, high.address, X.address, bias.address, int(bias.nbytes > 0), scale)
        return Case(name, X, bias, low, high, self._allocate(0), not scale, scale)

    def _run(self, executor: Executor, case: Case, stream: int) -> None:
        Q, K, V, weight = (case.X.address + start * self.dtype.itemsize for start in self._starts)
        arguments = [Q, self.Y.address, K, V, case.alpha, *[weight] * len(self._heads.weight_widths)]
        if case.values.nbytes:
            executor.run("run_with_bias", [*arguments, case.values.address], (), stream)
        else:
            executor.run("run", arguments, (), stream)


def bound_attention(heads: Heads, dtype: str) -> tirx.PrimFunc:
    """Each result's interval, from a two-pass softmax in float64. The first steps take a head each."""
    arrays = {name: Array.argument(name, dtype) for name in ("low", "high", "X", "bias")}
    indptr, indices, order = map(Array.argument, ("indptr", "indices", "order"))
    has_bias, scale, ordered = Var("has_bias", "int32"), Var("scale", "float64"), Var("ordered", "int32")
    starts = [Var(f"{name}_start", "int64") for name in _OPERANDS]
    count = Var("count", "int64")
    step = Var("step", "int64")
    (low, high, X, bias), score = arrays.values(), formulas(heads.score, "float64")
    Q, K, V, weight = map(X.from_, starts)
    eps = float(np.finfo(working_dtype(dtype)).eps)

    def real(number: float) -> Expr:
        return ir.const(number, "float64")

    def write() -> None:
        row, head = let("row", step // heads.count), let("head", step % heads.count)
        first, end = let("first", indptr[row]), let("end", indptr[row + 1])
        peak, conditioning, total = (Variable("own", real(start)) for start in (-math.inf, 0, 0))

        def score_of(entry: Expr) -> tuple[Expr, Expr]:
            """And the entry's head among all of K's and V's."""
            other = let("other", indices[entry].astype("int64") * heads.count + head)
            summed = Variable("sum", real(0))
            size = Variable("size", real(0))
            for column in loop("column", 0, heads.key_width):
                places = zip((Q, K, weight), (step, other, head), strict=True)
                numbers = (array[at * heads.key_width + column].astype("float64") for array, at in places)
                term = let("term", scale * score.term_at(*numbers))
                summed.value, size.value = summed.value + term, size.value + tirx.abs(term)
            with when(tirx.NE(has_bias, 0)):
                place = tirx.if_then_else(tirx.NE(ordered, 0), order[entry], entry).astype("int64")
                summed.value += bias[place * heads.count + head].astype("float64")
                size.value += 1
            activated = let("score", score.activation_at(summed.value))
            error = size.value * tirx.abs(score.slope_at(summed.value)) + tirx.abs(activated)
            conditioning.value = tirx.max(conditioning.value, error)
            return activated, other

        for entry in loop("entry", first, end):
            peak.value = tirx.max(peak.value, score_of(entry)[0])
        sums, sizes = (Array.allocate(name, heads.width, "float64") for name in ("sums", "sizes"))
        for column in loop("column", 0, heads.width):
            sums[column], sizes[column] = 0, 0
        for entry in loop("entry", first, end):
            own, other = score_of(entry)
            total.value += (share := let("share", tirx.exp(own - peak.value)))
            for column in loop("column", 0, heads.width):
                term = let("term", share * V[other * heads.width + column].astype("float64"))
                sums[column], sizes[column] = sums[column] + term, sizes[column] + tirx.abs(term)

        growth = let("growth", conditioning.value + tirx.sqrt((end - first).astype("float64")))
        for column in loop("column", 0, heads.width):
            is_exact = tirx.all(tirx.EQ(scale, real(0)), sizes[column] < real(1 / eps))
            slack = real(ALLOWED_EPS * eps) * tirx.Select(
                is_exact, tirx.abs(sums[column]), growth * sizes[column]
            )
            for bound, side in ((low, sums[column] - slack), (high, sums[column] + slack)):
                bound[step * heads.width + column] = (side / tirx.max(total.value, real(1))).astype(dtype)

    body = ir.when(step < count // heads.width, emit.record(write))
    steps = tirx.For(step, ir.const(0, "int64"), count, tirx.ForKind.SERIAL, body)
    named = [*(own.buffer for own in (indptr, indices, order)), ordered, *starts, count]
    parameters = [*(own.buffer for own in arrays.values()), has_bias, scale, *named]
    return tirx.PrimFunc(parameters, steps).with_attr("global_symbol", "bound_attention")
