"""Finding a row's columns by ORing the masks of B's rows, after HSMU-SpGEMM. They come out sorted."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sdtvm.analysis.column_masks import WORD_LOG2
from sdtvm.analysis.product_rows import Counts, RowAnalysis
from sdtvm.codegen.spgemm import bits
from sdtvm.codegen.spgemm.base import Chosen, Finder
from sdtvm.codegen.spgemm.job import Clip, Job
from sdtvm.codegen.spgemm.team import Team, Words
from sdtvm.formats.spgemm.sizing import Sizing
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Variable, let, when


@dataclass(frozen=True)
class MaskFinder(Finder):
    """A finder that gathers a row's columns as masks. Subclasses differ in where a word's mask lies."""

    @abstractmethod
    def gather(self, team: Team, job: Job, in_order: bool) -> Iterator[Words]:
        """The row's masks, in one stretch or several. Unless `in_order`, they are only counted."""

    def count(self, team: Team, job: Job) -> None:
        own = Variable("own", 0)
        for words in self.gather(team, job, in_order=False):
            for place in team.each("place", words.count):
                own.value += bits.count_bits(words.masks[place])
            _, count = team.scan(own.value)
            with when(tirx.all(job.is_real, team.member == 0)):
                job.C.indptr[job.row + 1] = count

    def write_columns(self, team: Team, job: Job) -> None:
        start = Variable("c_start", job.C.indptr[job.row])
        for words in self.gather(team, job, in_order=True):
            listed = team.list_columns(words, job.C.keys.from_(start.value))
            start.value += listed


@dataclass(frozen=True)
class Masks(MaskFinder):
    """A mask for every word of the row's window. A window too wide for the room is taken in stretches."""

    takes_any_row = True

    def room(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return rows.window_words

    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        return sizing.can_sweep(rows.window_words, rows)

    def gather(self, team: Team, job: Job, in_order: bool) -> Iterator[Words]:
        masks = team.room.view("masks", "uint32")
        first_word, window_words = job.window_in_words()
        done, has_more = Variable("done", 0), Variable("has_more", False, "bool")
        for _ in team.rounds(has_more):
            first = let("first", first_word + done.value)
            count = let("count", tirx.min(window_words - done.value, team.room_words))
            team.fill(masks, count, 0)
            team.sync()
            for word, mask in team.masks_of_b(job, Clip(first, first + count - 1, count < window_words)):
                team.set_bits(masks, word - first, mask)
            yield Words(masks, count, first)
            done.value += count
            has_more.value = done.value < window_words


@dataclass(frozen=True)
class TieredMasks(MaskFinder):
    """Masks for the occupied words alone, for rows that are scattered thinly over a wide window.

    A first walk sets a bit for each occupied word. The rank of that bit is the place of the word's mask:

        words     0 1 2 3 4 5 6 7
        occupied  . x . . x . x .
        place       0     1   2
    """

    def room(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        return 2 * (_upper_words(rows) + rows.word_bound)

    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        room = self.room(rows, sizing)
        is_thin = ~sizing.can_sweep(rows.window_words, rows) | (rows.window_words > sizing.room)
        is_smaller = (room < rows.window_words) | (sizing.sweep == 0)
        return (
            is_thin & is_smaller & sizing.can_sweep(_upper_words(rows), rows, least=8) & (room <= sizing.room)
        )

    def gather(self, team: Team, job: Job, in_order: bool) -> Iterator[Words]:
        first_word, window_words = job.window_in_words()
        upper = let("upper", bits.word_of(window_words - 1) + 1)
        occupied, ranks = team.room.view("occupied", "uint32"), team.room.from_(upper)
        team.fill(occupied, upper, 0)
        team.sync()
        for word, _ in team.masks_of_b(job):
            team.set_bits(occupied, bits.word_of(word - first_word), bits.bit_of(word - first_word))

        count = let("count", team.rank(occupied, upper, ranks))
        masks, numbers = occupied.from_(2 * upper), ranks.from_(upper + count)
        team.fill(masks, count, 0)
        team.sync()
        for word, mask in team.masks_of_b(job):
            number = let("number", word - first_word)
            above = bits.word_of(number)
            place = let("place", ranks[above] + bits.bits_below(occupied[above], number))
            held = team.set_bits(masks, place, mask)
            with when(tirx.all(in_order, held == bits.no_bits())):
                numbers[place] = number
        yield Words(masks, count, first_word, numbers)


def _upper_words(rows: RowAnalysis) -> Counts:
    return np.right_shift(rows.window_words - 1, WORD_LOG2) + 1
