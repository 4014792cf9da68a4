"""Several blocks for one huge row. Each takes a share of its entries, and they meet in the workspace."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sdtvm.analysis.product_rows import RowAnalysis
from sdtvm.codegen.spgemm import bits
from sdtvm.codegen.spgemm.base import Chosen
from sdtvm.codegen.spgemm.job import Job, Share
from sdtvm.codegen.spgemm.masks import Masks
from sdtvm.codegen.spgemm.team import Team, Words
from sdtvm.formats.spgemm.sizing import Demand, Sizing
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir import intrinsics
from sdtvm.ir.complex_numbers import wide_type
from sdtvm.ir.device_functions import last_to_arrive
from sdtvm.ir.emit import Array, Variable, let, loop, when

if TYPE_CHECKING:
    from tvm.ir import Expr


@dataclass(frozen=True)
class SharedMasks(Masks):
    """Each share ORs its masks into one array in the workspace, and the last to arrive reads the columns."""

    takes_any_row = False

    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        return sizing.column_shares(rows) > 1

    def demand(self, rows: RowAnalysis, sizing: Sizing) -> Demand:
        whole = super().demand(rows, sizing)
        shared = {"shares": sizing.column_shares(rows), "workspace": sizing.column_workspace(rows)}
        return replace(whole, team_log2=sizing.threads_log2, **shared)

    def gather(self, team: Team, job: Job, in_order: bool) -> Iterator[Words]:
        assert job.share is not None
        first_word, window_words = job.window_in_words()
        met = job.share.totals("uint32")
        for words in super().gather(team, job, in_order):
            for place in team.each("place", words.count):
                with when(words.masks[place] != bits.no_bits()):
                    team.set_bits(met, words.first - first_word + place, words.masks[place])
        with when(_is_last(job.share)):
            yield Words(met, window_words, first_word)
            team.sync()
            team.fill(met, window_words, 0)


class SharedSums:
    """The sums of a row's shares, in double precision: a GPU's float32 atomics would flush denormals.

    To repeat bit for bit, each share has totals of its own, and the last to arrive adds them in order.
    """

    def __init__(self, share: Share, count: Expr, dtype: str) -> None:
        self._share, self._count, self._totals = share, count, share.totals(wide_type(dtype))
        self._own = self._totals.from_(let("own", tirx.Select(share.copies > 1, share.number * count, 0)))

    def add(self, place: Expr, value: Expr) -> None:
        with when(value != 0):  # a share touches few of the row's columns
            intrinsics.atomic("Add", self._own[place], value.astype(self._own.dtype))

    def finish(self, team: Team, values: Array) -> None:
        with when(_is_last(self._share)):
            for place, first in team.each_element(self._totals, self._count):
                total = Variable("total", first)
                self._totals[place] = 0
                for copy in loop("copy", 1, self._share.copies):
                    total.value += self._totals[copy * self._count + place]
                    self._totals[copy * self._count + place] = 0
                values[place] = total.value.astype(values.dtype)


def _is_last(share: Share) -> Expr:
    return let("is_last", last_to_arrive(share.arrivals[0], share.count))
