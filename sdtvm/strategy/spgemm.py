"""The strategies of SpGEMM: which accumulators a plan has, and how the rows are divided among them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sdtvm.analysis.product import Product
from sdtvm.analysis.product_rows import RowFigures
from sdtvm.codegen.spgemm import Accumulator, Finder, Placer, SharedMasks
from sdtvm.errors import Refusal
from sdtvm.formats.spgemm.bins import LEAST_ROOM, bin_rows, with_empty_rows
from sdtvm.formats.spgemm.product_map import map_products
from sdtvm.formats.spgemm.product_tiles import MOST_THREADS
from sdtvm.formats.spgemm.sizing import LEAST_LANES, RULES, Sizing
from sdtvm.machine.target import Target
from sdtvm.matrix import MAX_INDEX
from sdtvm.matrix.dtypes import wide_dtype
from sdtvm.parallel import Vector, beside
from sdtvm.plan import WARP, Plan, require_count, require_power_of_two
from sdtvm.programs.spgemm_packing import PHASES, SPARE_VALUES, SpgemmPacking, tile_count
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
        is_gpu = task.target.is_gpu
        least_bytes = 4 * LEAST_ROOM * (plan.schedule.threads if is_gpu else LEAST_LANES)
        require_count("shared_bytes", plan.hardware.shared_bytes, least_bytes, most=1 << 28)
        room_bytes = plan.hardware.shared_bytes or 0
        if task.memory_limit is not None and not is_gpu:  # rows that need more then take several passes
            room_bytes = max(min(room_bytes, task.memory_limit // task.limits.multiprocessors), least_bytes)
        return self.sizing_within(plan, task.dtype, is_gpu, room_bytes, spare_workspace(task))

    def sizing_within(
        self, plan: Plan, dtype: np.dtype, is_gpu: bool, room_bytes: int, spare_bytes: int = _MOST_WORKSPACE
    ) -> Sizing:
        """For this much fast memory and workspace."""
        settings, threads = plan.representation, plan.schedule.threads
        rules = {name: settings[name] for name in RULES if name in settings}
        rules["total_words"], value_words = wide_dtype(dtype).itemsize // 4, dtype.itemsize // 4
        unit = Sizing.alignment(value_words) * (threads if is_gpu else 1)
        room, workspace = room_bytes // 4 // unit * unit, min(spare_bytes, _MOST_WORKSPACE) // 4
        is_deterministic = self.is_deterministic(plan)
        return Sizing(
            is_gpu, threads, room, value_words, plan.hardware.batch, is_deterministic, workspace, **rules
        )

    def pack(self, task: SpgemmTask, plan: Plan) -> SpgemmPacking:
        product, sizing, product_map = task.product, self.sizing(task, plan), None
        figures, left = product.figures, product.A.pattern
        finders, placers = (self.accumulators(phase, plan, task.target) for phase in ("count", "values"))
        if threads := plan.representation.get("map_threads"):
            (finding,) = bin_rows(figures, (finders,), sizing)
            limit = spare_workspace(task) - 4 * finding.workspace_words
            product_map = map_products(product, threads, 4 + task.dtype.itemsize, limit)
            is_mapped = product_map.is_mapped[left.filled_rows if left.is_hypersparse else slice(None)]
            words_left = (spare_workspace(task) - product_map.nbytes) // 4
            sizing = replace(sizing, most_workspace=min(sizing.most_workspace, words_left))
            (placing,) = bin_rows(figures, (placers,), sizing, beside(figures.lows, is_mapped.view(np.int8)))
        else:
            finding, placing = bin_rows(figures, (finders, placers), sizing)
        if left.is_hypersparse:
            # Its empty rows were not analysed. They have no values, but each must write its count.
            finding, placing = (
                replace(bins, rows=left.filled_rows[bins.rows]) for bins in (finding, placing)
            )
            (like,) = bin_rows(RowFigures.of_empty_row(), (finders,), sizing)
            # A copy of the pattern lists them, so that the task does not keep the list.
            finding = with_empty_rows(finding, like, left.bare().empty_rows, sizing.threads)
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


def _arrays(product: Product) -> dict[str, Vector]:
    masks, figures = product.masks, product.figures
    windows = {
        "lows": product.for_every_row(figures.lows, 0, np.int32),
        "highs": product.for_every_row(figures.highs, -1, np.int32),
    }
    return {"mask_indptr": masks.indptr, "mask_words": masks.words, "masks": masks.masks, **windows}
