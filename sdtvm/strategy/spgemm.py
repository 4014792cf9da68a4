"""The strategies of SpGEMM: which accumulators a plan has, and how the rows are divided among them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sdtvm.codegen.spgemm import Accumulator, Finder, Placer, SharedMasks
from sdtvm.errors import Refusal
from sdtvm.formats.bins import LEAST_ROOM, pack_bins, with_empty_rows
from sdtvm.formats.product_map import MOST_THREADS, map_products
from sdtvm.formats.sizing import LEAST_LANES, RULES, Sizing
from sdtvm.machine.target import Target
from sdtvm.matrix import MAX_INDEX, Indices
from sdtvm.matrix.product import Product, RowAnalysis
from sdtvm.plan import WARP, Plan, require_count, require_power_of_two
from sdtvm.programs.spgemm_packing import PHASES, SPARE_VALUES, Bins, SpgemmPacking, tile_count
from sdtvm.runtime.cpu import usable_cores
from sdtvm.strategy.base import BaseStrategy, require_launchable
from sdtvm.strategy.spgemm_guesses import MOST_CPU_ROOMS, spare_workspace, spgemm_plans, staging_bytes
from sdtvm.task import SpgemmTask

if TYPE_CHECKING:
    from sdtvm.codegen.spgemm.kernel import PhaseKernel
    from sdtvm.codegen.spgemm.replay import ReplayKernel

_MOST_WORKSPACE = 64 << 20  # bytes; it is enough to fill a GPU with shares, and slices do the rest


class SpgemmStrategy(BaseStrategy[SpgemmTask]):
    """A strategy file defines one subclass. It needs a name, `finders` and `placers`.

    A row goes to the first accumulator of each list that suits it. The last takes all that are left.
    """

    task_type = SpgemmTask
    skips_empty_rows = True

    @abstractmethod
    def finders(self, plan: Plan) -> Sequence[Finder]:
        """The accumulators that find the rows' columns. They depend on the plan alone."""

    @abstractmethod
    def placers(self, plan: Plan) -> Sequence[Placer]:
        """The accumulators that add up the rows' values."""

    def plans(self, task: SpgemmTask) -> Iterable[Plan]:
        return spgemm_plans(task, self.name)

    def is_deterministic(self, plan: Plan) -> bool:
        return not plan.representation.get("atomics")

    def require_fit(self, task: SpgemmTask, plan: Plan) -> None:
        sizing = self.sizing(task, plan)
        for accumulators in (self.finders(plan), self.placers(plan)):
            if not (accumulators and accumulators[-1].takes_any_row):
                raise Refusal(
                    f"{self.name} must list last an accumulator that takes any row, not {accumulators}"
                )
        if task.target.is_gpu:
            _require_gpu_fit(task, plan, 4 * sizing.room)
            needed, most = 8 * tile_count(task.pattern.rows), _MOST_WORKSPACE
        elif plan.representation.get("map_threads"):
            raise Refusal(f"a product map needs a GPU, not {task.target}")
        else:
            needed, most = 4 * sizing.room * task.limits.multiprocessors, MOST_CPU_ROOMS
        if task.memory_limit is not None and needed > task.memory_limit:
            raise Refusal(
                f"the workspace would take {needed:,} bytes, past memory_limit={task.memory_limit:,}"
            )
        if needed > most:
            raise Refusal(f"the workspace would take {needed:,} bytes, and at most {most:,} are allowed")

    def sizing(self, task: SpgemmTask, plan: Plan) -> Sizing:
        """The plan's settings, checked."""
        settings, threads, is_gpu = plan.representation, plan.schedule.threads, task.target.is_gpu
        rules = {name: settings[name] for name in RULES if name in settings}
        least_bytes = 4 * LEAST_ROOM * (threads if is_gpu else LEAST_LANES)
        require_count("shared_bytes", plan.hardware.shared_bytes, least_bytes, most=1 << 28)
        unit = 2 * threads if is_gpu else 2  # each thread's words are even in number, to align float64
        room_bytes = plan.hardware.shared_bytes or 0
        if task.memory_limit is not None and not is_gpu:  # rows that need more then take several passes
            room_bytes = max(min(room_bytes, task.memory_limit // task.limits.multiprocessors), least_bytes)
        room = room_bytes // 4 // unit * unit
        workspace = min(spare_workspace(task), _MOST_WORKSPACE) // 4
        value_words, is_deterministic = task.dtype.itemsize // 4, self.is_deterministic(plan)
        return Sizing(
            is_gpu, threads, room, value_words, plan.hardware.batch, is_deterministic, workspace, **rules
        )

    def pack(self, task: SpgemmTask, plan: Plan) -> SpgemmPacking:
        product, sizing, product_map = task.product, self.sizing(task, plan), None
        numbers, finders = product.A.pattern.compact_rows, self.accumulators("count", plan, task.target)
        rows = np.arange(len(numbers), dtype=np.int32)
        finding = _bin_rows(product.rows, rows, finders, sizing)
        if threads := plan.representation.get("map_threads"):
            limit = spare_workspace(task) - 4 * finding.workspace_words
            product_map = map_products(product, threads, 4 + task.dtype.itemsize, limit, usable_cores())
            rows = rows[~product_map.is_mapped[numbers]]
            words_left = (spare_workspace(task) - product_map.nbytes) // 4
            sizing = replace(sizing, most_workspace=min(sizing.most_workspace, words_left))
        placing = _bin_rows(product.rows, rows, self.accumulators("values", plan, task.target), sizing)
        if product.A.pattern.is_hypersparse:
            # Its empty rows were not analysed. They have no values, but each must write its count.
            finding, placing = (replace(bins, rows=numbers[bins.rows]) for bins in (finding, placing))
            like = _bin_rows(RowAnalysis.of_empty_row(), np.zeros(1, np.int32), finders, sizing)
            # A copy of the pattern lists them, so that the task does not keep the list.
            finding = with_empty_rows(finding, like, replace(product.A.pattern).empty_rows, sizing.threads)
        return SpgemmPacking(
            product.shape, product.A, product.B, _arrays(product), finding, placing, product_map
        )

    def steps(self, plan: Plan) -> tuple[str, ...]:
        """The names of the plan's own binaries."""
        return (*PHASES, "replay") if plan.representation.get("map_threads") else PHASES

    def accumulators(self, phase: str, plan: Plan, target: Target) -> tuple[Accumulator, ...]:
        """On a GPU, huge rows are found by several blocks in every strategy."""
        if phase == "values":
            return tuple(self.placers(plan))
        return (SharedMasks(), *self.finders(plan)) if target.is_gpu else tuple(self.finders(plan))

    def lower(self, step: str, plan: Plan, target: Target, dtype: str) -> PhaseKernel | ReplayKernel:
        """What the step's code depends on, which is nothing of the matrices."""
        from sdtvm.codegen.spgemm.kernel import PhaseKernel
        from sdtvm.codegen.spgemm.replay import ReplayKernel

        if step not in PHASES:
            return ReplayKernel(dtype, plan.representation.map_threads)
        accumulators = self.accumulators(step, plan, target)
        dtype = dtype if step == "values" else "float32"  # the other phases read no values
        if not target.is_gpu:
            return PhaseKernel(step, accumulators, dtype, is_gpu=False)
        return PhaseKernel(step, accumulators, dtype, True, plan.schedule.threads, plan.hardware.batch)


def _require_gpu_fit(task: SpgemmTask, plan: Plan, room_bytes: int) -> None:
    require_launchable(task.limits, plan, room_bytes + staging_bytes(plan.schedule.threads, task.dtype))
    require_power_of_two("batch", plan.hardware.batch, 16)
    if threads := plan.representation.get("map_threads"):
        require_power_of_two("map_threads", threads, MOST_THREADS)
        if threads < WARP:
            raise Refusal(f"a product map needs a GPU block of {WARP} threads or more, not {threads}")
    if task.B.nnz > MAX_INDEX - SPARE_VALUES:
        raise Refusal(f"B has {task.B.nnz:,} entries, and a GPU's last step would pass 32 bits")


def _bin_rows(
    analysis: RowAnalysis, left: Indices, accumulators: Sequence[Accumulator], sizing: Sizing
) -> Bins:
    rows, parts = analysis if len(left) == len(analysis.products) else analysis.of(left), []
    for accumulator in accumulators[:-1]:
        suits = accumulator.suits(rows, sizing)
        parts.append((left[suits], accumulator.demand(rows.of(suits), sizing)))
        if suits.any():
            left, rows = left[~suits], rows.of(~suits)
    return pack_bins(analysis, [*parts, (left, accumulators[-1].demand(rows, sizing))], sizing)


def _arrays(product: Product) -> dict[str, np.ndarray]:
    masks, rows = product.masks, product.rows
    windows = {
        "lows": product.for_every_row(rows.low, 0, np.int32),
        "highs": product.for_every_row(rows.high, -1, np.int32),
    }
    return {"mask_indptr": masks.indptr, "mask_words": masks.words, "masks": masks.masks, **windows}
