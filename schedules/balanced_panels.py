"""Panels in whole waves of equal blocks."""

from collections.abc import Iterator
from dataclasses import replace

from sdtvm.strategy import (
    LINE_BYTES,
    LONG_SHOT,
    WARP,
    BalancedPanels,
    Format,
    Hardware,
    Plan,
    Settings,
    Shape,
    Strategy,
    Task,
    Tiling,
    blocks,
    fills_a_load,
    gpu_vector,
    group_guess,
    guesses,
    power_of_two_above,
)

_HEIGHTS, _REPEATS = (1, 2, 4), (1, 2, 4)
_LIGHT_TOTALS, _MOST_TOTALS = 8, 32  # words a thread, which fit budgets of 64 and of 128 registers
_FEW_STEPS = 6  # of a slot; with fewer, half the threads are done sooner
_MOST_SKEW = 1.5  # the entries of a panel, over a multiprocessor's share
_SHORT_PANEL = 512  # entries, which a block takes in one step
_LONG_ROWS = 40  # entries in the mean, from which neighbours share enough of X
_NARROW_BYTES = 64  # of a row of X, up to which a call waits for its loads more than for L1
_DEEP_THREADS = 512  # of 128 registers
_OFFERED = 6  # of the shapes


class Balanced(Strategy):
    """Suits SpMM within a GPU's L2, where near rows share columns: FEM matrices and pruned layers."""

    name = "balanced_panels"
    packs_on_device = True
    wins_by_padding = True

    def promise(self, task: Task) -> float:
        pattern, limits = task.pattern, task.limits
        if not task.target.is_gpu or task.k == 1 or task.csr_bytes > limits.cache_bytes:
            return 0
        if not _can_balance(task, 1):
            return 0
        return min(max((pattern.mean_length / _LONG_ROWS) ** 2, LONG_SHOT), 1.5)

    def plans(self, task: Task) -> Iterator[Plan]:
        if not task.target.is_gpu:
            for height in (2, 1):
                guess = group_guess(task, next(guesses(task)), height)
                settings = Settings(height=height, slice_slots=1, wave=4 * task.limits.multiprocessors)
                yield Plan(self.name, settings, guess.tiling, guess.hardware)
            return
        blocks.fullness(task.pattern, *((height, 1) for height in _HEIGHTS))  # which samples them all at once
        best = sorted(self._shapes(task), key=lambda plan: self._time(task, plan))[:_OFFERED]
        best = [_halved(plan, 1) if self._steps(task, plan) < _FEW_STEPS else plan for plan in best]
        if task.row_bytes <= _NARROW_BYTES and not fills_a_load(task):
            best.insert(1, _deepened(best[0]))
        yield from best
        yield from (_halved(plan, 2) for plan in best)

    def formats(self, plan: Plan) -> list[Format]:
        return [self._format(plan)]

    @staticmethod
    def _format(plan: Plan) -> BalancedPanels:
        return BalancedPanels(plan.schedule.slots, **plan.representation)

    def _shapes(self, task: Task) -> Iterator[Plan]:
        """A block takes a whole multiprocessor, and a slot reads whole lines of X."""
        vector, limits = gpu_vector(task), task.limits
        vectors, in_line = task.k // vector, LINE_BYTES // (vector * task.dtype.itemsize)
        lanes = min(power_of_two_above(vectors), in_line, WARP)
        for height in (own for own in _HEIGHTS if own == 1 or _can_balance(task, own)):
            for repeats in _REPEATS:
                totals = height * repeats * max(vector, 4 * 4 // task.working_dtype.itemsize)
                totals *= task.working_dtype.itemsize // 4
                if totals > _MOST_TOTALS or lanes * repeats >= 2 * vectors:
                    continue
                registers = 64 if totals <= _LIGHT_TOTALS else 128
                threads = min(limits.block_registers // registers, limits.block_threads)
                tiling = Tiling(threads // lanes, lanes, vector, repeats)
                wave = max(limits.multiprocessors // -(-task.k // tiling.tile_width), 1)
                has_room = _LIGHT_TOTALS < totals < _MOST_TOTALS and repeats == 1 and not fills_a_load(task)
                batch = 8 if has_room else 4
                settings = Settings(height=height, slice_slots=WARP // lanes, wave=wave)
                yield Plan(self.name, settings, tiling, Hardware(batch, registers, ahead=True))

    def _steps(self, task: Task, plan: Plan) -> float:
        """Of a slot, in all waves."""
        pattern, layout = task.pattern, self._format(plan)
        panels = max(-(-pattern.rows // layout.height), 1)
        words = pattern.nnz / max(Shape(layout.height).fill(pattern) * layout.height, 1)
        return words / panels * -(-panels // layout.wave) / layout.slots

    def _time(self, task: Task, plan: Plan) -> float:
        """In loads through L1, which bind. The weights are fitted to timings on an H100."""
        tiling, height, wave = plan.schedule, plan.representation.height, plan.representation.wave
        waves = max(BalancedPanels.LEAST_TEAM * task.pattern.rows / (height * tiling.slots * wave), 1)
        step = tiling.repeats + 0.15 * height + 0.5
        loads = (self._steps(task, plan) + 2 * waves) * step + waves * height * tiling.repeats
        few_warps = 1.15 if plan.hardware.max_registers == 128 else 1
        return (
            loads
            * tiling.threads
            * few_warps
            * -(-task.k // (tiling.tile_width * task.limits.multiprocessors))
        )


def _can_balance(task: Task, height: int) -> bool:
    """A panel is never cut, so one of the longest rows must not hold up the call."""
    share = task.pattern.nnz / task.limits.multiprocessors
    return height * task.pattern.max_length <= max(_MOST_SKEW * share, _SHORT_PANEL)


def _halved(plan: Plan, waves: int) -> Plan:
    """With half the threads in a block, and so many times the blocks in a wave."""
    settings = Settings(**{**plan.representation, "wave": plan.representation.wave * waves})
    return replace(
        plan, representation=settings, schedule=replace(plan.schedule, slots=plan.schedule.slots // 2)
    )


def _deepened(plan: Plan) -> Plan:
    """With eight columns in flight, which a slot finds without a load, and the registers for them."""
    slots = min(plan.schedule.slots, _DEEP_THREADS // plan.schedule.column_lanes)
    settings = Settings(**plan.representation, head=2)
    return Plan(plan.strategy, settings, replace(plan.schedule, slots=slots), Hardware(8, 128, ahead=True))
