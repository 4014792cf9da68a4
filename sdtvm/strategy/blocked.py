"""What the strategies over `Blocked` share: their settings, and fitting a guess to a group of rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sdtvm.analysis.rows import all_rows, checked_rows
from sdtvm.errors import Refusal
from sdtvm.formats import Blocked, Format, SlicedBlocks
from sdtvm.formats.blocks import fullness
from sdtvm.formats.condensing import full_groups
from sdtvm.matrix import MAX_INDEX, Indices, Pattern
from sdtvm.plan import LINE_BYTES, LOAD_BYTES, WARP, Hardware, Plan, Settings, require_count
from sdtvm.strategy.base import LONG_SHOT
from sdtvm.strategy.choices import column_layouts, entries_per_lane, is_streamed, shallow_choices
from sdtvm.strategy.guesses import Guess, budgeted, guesses
from sdtvm.strategy.penalties import Penalties
from sdtvm.strategy.structured import Structured
from sdtvm.task import Task

HOLES = ("none", "masked", "zeros")
"""What becomes of a block's empty cells: it may have none, they are masked, or they are multiplied."""

_ARITHMETIC_SHARE = 0.25  # of an ordinary entry's time; the rest is the gather, which a group shares
_MASK_FACTOR = 1.3
_LEAST_WIDTH, _WIDE = 32, 128  # values of k from which a group gains a little, and much
_TIME_PENALTY = 0.2  # the times are rough, and leave out the registers that a tall group costs
_LEAST_REUSE = 1.5  # among 8 rows; below it no shape is worth sampling
_SLICED_LANES = 4, 2
_EVEN_SPREAD = 1.0  # of the row lengths; beyond it, the longest rows hold up a sliced format
_GPU_TOTAL_WORDS = 64  # more totals a thread would leave too few warps to hide the loads
_CPU_VECTOR_REGISTERS = 15  # of AVX2's 16; one holds the value


@dataclass(frozen=True)
class Shape:
    height: int
    width: int = 1
    holes: str = "none"
    """An empty cell sends its group to the ordinary parts, or is "masked", or is multiplied as "zeros"."""
    least_fill: int = 100
    """In percent. A group whose blocks are emptier goes to the ordinary parts."""

    def time(self, share: float, fill: float = 1.0) -> float:
        """As a fraction of an ordinary plan's, if this share of the entries lies in blocks this full."""
        arithmetic = _ARITHMETIC_SHARE * (_MASK_FACTOR if self.holes == "masked" else 1)
        per_entry = ((1 - _ARITHMETIC_SHARE) / self.height + arithmetic) / max(fill, self.least_fill / 100)
        return 1 - share + share * per_entry

    def fill(self, pattern: Pattern) -> float:
        """How full the blocks of consecutive rows would be, from a sample."""
        (found,), cells = fullness(pattern, (self.height, self.width)), self.height * self.width
        return (
            found.entries() / (found.blocks * cells) if found.blocks and pattern.cols >= self.width else 0.0
        )

    def suited(self, pattern: Pattern, rows: Indices, longest: int = 0) -> Indices:
        """The rows of the groups that are full enough, and have no more than `longest` columns."""
        if pattern.cols < self.width:
            return rows[:0]
        limits = self._least_percent, longest // self.width if longest else MAX_INDEX
        return full_groups(pattern, checked_rows(pattern, rows), self.height, self.width, *limits)

    def share(self, pattern: Pattern) -> float:
        """Of the entries, which lie in groups of consecutive rows that are full enough, from a sample."""
        (found,) = fullness(pattern, (self.height, self.width))
        return found.entries(self._least_percent) / max(found.entries(), 1) * (pattern.cols >= self.width)

    @property
    def _least_percent(self) -> int:
        return 100 if self.holes == "none" else self.least_fill


class BlockedStrategy(Structured):
    """A subclass says which shapes of block are worth trying, and may say which rows make a group."""

    @abstractmethod
    def shapes(self, task: Task) -> Mapping[Shape, float]:
        """Each with the time that it is expected to take, as a fraction of an ordinary plan's."""

    def candidates(self, pattern: Pattern, height: int) -> Indices:
        """The rows that may join a group, group by group."""
        return all_rows(pattern)

    def promise(self, task: Task) -> float:
        """On a GPU a group saves gathers of a wide X, or bytes of a large A. On a CPU a mask is a branch."""
        is_narrow = task.target.is_gpu and task.k < _LEAST_WIDTH and not is_streamed(task)
        if is_narrow or task.features["near_reuse"] < _LEAST_REUSE:
            return LONG_SHOT
        try:
            shape, time = min(self.shapes(task).items(), key=lambda option: option[1])
        except Refusal:
            return LONG_SHOT
        if not task.target.is_gpu:
            return LONG_SHOT if shape.holes == "masked" else 0.3
        return max((2.4 if task.k >= _WIDE else 1.5) * (1 - time), LONG_SHOT)

    def plans(self, task: Task) -> Iterator[Plan]:
        """Where A is most of the traffic, wide blocks come first as sliced ELL, which reads whole lines.

        It gives every row the same lanes, so the rows must be even.
        """
        is_sliced = is_streamed(task) and task.features["row_length_spread"] < _EVEN_SPREAD
        for place, plan in enumerate(self._binned_plans(task)):
            if place == 0 and is_sliced and plan.representation.width > 1:
                for lanes in _SLICED_LANES:
                    yield replace(plan, representation=Settings(**plan.representation, sliced_lanes=lanes))
            yield plan

    def _binned_plans(self, task: Task) -> Iterator[Plan]:
        times = {shape: time * _TIME_PENALTY for shape, time in self.shapes(task).items()}
        for guess in guesses(task, shape=times, **_group_choices(task)):
            shape = guess.chosen["shape"]
            guess = group_guess(task, guess, shape.height, shape.width)
            settings = Settings(
                **vars(shape),
                # Groups are fewer than rows, so each is spread over more lanes.
                blocks_per_lane=max(guess.entries_per_lane // max(shape.width, 2), 1),
                run=guess.run if shape.width == 1 else 1,
                **self.rest_settings(task, guess),
            )
            yield Plan(self.name, settings, guess.tiling, guess.hardware)

    def needs_finite(self, plan: Plan) -> bool:
        return plan.representation.get("holes") == "zeros"

    def own_format(self, plan: Plan) -> Format:
        settings = plan.representation
        if settings.holes not in HOLES:
            raise Refusal(f"holes must be one of {', '.join(HOLES)}, got {settings.holes!r}")
        require_count("least_fill", settings.least_fill, 0, 100)
        slots, shape = plan.schedule.slots, (settings.height, settings.width, settings.holes == "masked")
        if (lanes := settings.get("sliced_lanes")) is None:
            return Blocked(slots, settings.blocks_per_lane, settings.run, *shape)
        require_count("sliced_lanes", lanes, most=WARP)
        groups_in_warp = max(min(WARP // plan.schedule.column_lanes, slots) // lanes, 1)
        return SlicedBlocks(slots, groups_in_warp, lanes, *shape)

    def own_rows(self, pattern: Pattern, plan: Plan) -> Indices:
        shape = self.shape(plan)
        return shape.suited(pattern, self.candidates(pattern, shape.height), plan.representation.long_rows)

    @staticmethod
    def shape(plan: Plan) -> Shape:
        settings = plan.representation
        return Shape(settings.height, settings.width, settings.holes, settings.least_fill)


def _group_choices(task: Task) -> dict[str, Penalties]:
    """A group has many values to load, so a GPU's thread should take many columns for each."""
    entries = entries_per_lane(task)
    if is_streamed(task):  # adjacent lanes read adjacent blocks, and it takes many to fill a line
        fewer = {max(entries // 8, 1): 0.005, entries // 2: 0.02, entries // 4: 0.0}
        return shallow_choices(task) | {"entries_per_lane": fewer, "threads": {256: 0, 128: 0.02}}
    if not task.target.is_gpu or task.k < _LEAST_WIDTH:
        return {}
    is_wide = task.k >= _WIDE  # a narrow X gives fewer threads, so each should take fewer registers
    return {
        "columns": column_layouts(task, thread_bytes=2 * LOAD_BYTES, tile_bytes=4 * LINE_BYTES),
        "threads": {128: 0, 256: 0.025, 64: 0.03},
        "entries_per_lane": {2 * entries: 0, entries: 0.003, entries // 2: 0.04},
        "in_flight": {4: 0, 2: 0.014} if is_wide else {2: 0, 4: 0.005},
        "ahead": {False: 0, True: 0.012} if is_wide else {True: 0, False: 0.005},
    }


def group_guess(task: Task, guess: Guess, height: int, width: int = 1) -> Guess:
    """The guess, with as many columns a thread as leave room for the totals of `height` rows."""
    tiling = guess.tiling
    if not task.target.is_gpu:
        tiles = -(-tiling.repeats // max(_CPU_VECTOR_REGISTERS // (height + 1), 1))
        return replace(
            guess, tiling=replace(tiling, repeats=-(-tiling.repeats // tiles)), hardware=Hardware()
        )
    vector_words = tiling.vector * task.working_dtype.itemsize // 4
    if vector_words * height > _GPU_TOTAL_WORDS and tiling.vector > 4:
        tiling, vector_words = replace(tiling, vector=4), vector_words // 2
    tiling = replace(tiling, repeats=min(tiling.repeats, max(_GPU_TOTAL_WORDS // (vector_words * height), 1)))
    return budgeted(task, replace(guess, tiling=tiling), height, width)
