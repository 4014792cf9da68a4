"""Finding a row's columns with a hash table and a sort, for windows too wide to give each word a bit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sdtvm import ir
from sdtvm.analysis.product_rows import Counts, RowAnalysis
from sdtvm.codegen.spgemm.base import Chosen
from sdtvm.codegen.spgemm.job import Job
from sdtvm.codegen.spgemm.masks import MaskFinder
from sdtvm.codegen.spgemm.team import Team, Words
from sdtvm.formats.spgemm.sizing import Sizing, table_log2
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Variable, as_long_as, let, loop, when
from sdtvm.matrix import MAX_INDEX

if TYPE_CHECKING:
    from tvm.ir import Expr

_FREE = MAX_INDEX  # above every word, so the sort moves free places to the end
_GOLDEN_RATIO = 0x9E3779B1  # spreads runs and strides of words evenly


@dataclass(frozen=True)
class HashTable(MaskFinder):
    """An open table from a word to its mask. Its room follows the row's products, whatever the window."""

    def room(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return np.int64(2) << table_log2(rows)

    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        room = self.room(rows, sizing)
        is_smaller = (room < rows.window_words) | (sizing.sweep == 0)
        return ~sizing.can_sweep(rows.window_words, rows) & is_smaller & (room <= sizing.room)

    def gather(self, team: Team, job: Job, in_order: bool) -> Iterator[Words]:
        size = let("size", 1 << job.table_log2)
        words, masks = team.room, team.room.from_(size).view("masks", "uint32")
        for place in team.each("place", size):
            words[place], masks[place] = _FREE, 0
        team.sync()
        for word, mask in team.masks_of_b(job):
            shift = (32 - job.table_log2).astype("uint32")
            scattered = (word.astype("uint32") * ir.const(_GOLDEN_RATIO, "uint32")) >> shift
            slot = Variable("slot", scattered.astype("int32"))
            held = Variable("held", team.claim(words, slot.value, _FREE, word))
            with as_long_as(tirx.all(held.value != _FREE, held.value != word)):
                slot.value = (slot.value + 1) & (size - 1)
                held.value = team.claim(words, slot.value, _FREE, word)
            team.set_bits(masks, slot.value, mask)
        if in_order:
            _bitonic_sort(team, words, masks, job.table_log2)
        yield Words(masks, size, 0, words)


def _bitonic_sort(team: Team, words: Array, masks: Array, size_log2: Expr) -> None:
    for level in loop("level", 0, size_log2):
        for step in loop("step", 0, level + 1):
            distance = let("distance", 1 << (level - step))
            for pair in team.each("pair", 1 << (size_log2 - 1)):
                low = let("low", pair + (pair & -distance))
                high, descends = let("high", low + distance), (low >> (level + 1)) & 1
                with when((words[low] > words[high]).astype("int32") != descends):
                    for array in (words, masks):
                        array[low], array[high] = let("second", array[high]), let("first", array[low])
            team.sync()
