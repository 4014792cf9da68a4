"""SpMV in a CPU's vectors."""

from collections.abc import Iterator
from typing import Any

from sdtvm.strategy import (
    Diagonals,
    Format,
    Hardware,
    Indices,
    MergePath,
    Pattern,
    Plan,
    Refusal,
    Settings,
    SlicedEll,
    Strategy,
    Target,
    Task,
    Tiling,
    diagonals,
    entry_total,
    guesses,
    has_fast_gathers,
    instruction_sets,
    other_rows,
)

_SLOTS = 32  # the rows of a block, and of a vector along a diagonal
_PIECE = 4096  # entries of a long row: enough to repay adding up a vector, and few enough to balance threads
_LONG_ROWS = 1024, 256, 64  # few, since each plan is lowered anew
_WINDOW, _SMALL_WINDOW = 1024, 256  # a wide one pads less, but threads that share it fight over lines of Y
_LEAST_DIAGONAL_FILL = 0.5  # below it the padding takes more bytes than the indices that it saves
_LEAST_SLICE_FILL = 0.9  # from which sorting saves less than scattering the results costs
_SHORT_OFFSETS = 0xFFFF


class SimdRows(Strategy):
    """Each element of a vector takes a row, of sliced ELL or, with `diagonals`, of a stencil.

    Rows longer than `long_rows` would pad their slice, so a vector runs along each. 0 leaves that part out.
    With `gathers`, a processor that has AVX2 reads X by its gather instruction.
    """

    name = "simd_rows"
    packs_on_device = True
    wins_by_padding = True

    def promise(self, task: Task) -> float:
        return 2.0 if task.k == 1 and not task.target.is_gpu else 0

    def plans(self, task: Task) -> Iterator[Plan]:
        _require_cpu(task)
        choices = _choices(task)
        for guess in guesses(task, **choices, most_repeats={1: 0}, vector={1: 0}, in_flight={1: 0}):
            chosen = {name: guess.chosen[name] for name in choices}
            if task.pattern.max_length <= chosen["long_rows"]:
                chosen["long_rows"] = 0
            if chosen["long_rows"] or chosen["diagonals"]:  # only sorted slices can hold some of the rows
                chosen["window"] = max(chosen["window"], _SMALL_WINDOW)
            yield Plan(self.name, Settings(**chosen), Tiling(_SLOTS), Hardware(batch=chosen["height"]))

    def require_fit(self, task: Task, plan: Plan) -> None:
        _require_cpu(task)
        if plan.schedule.tile_width > 1:
            raise Refusal(f"its vectors hold rows, so a tile has 1 column, not {plan.schedule.tile_width}")
        if type(gathers := plan.representation.gathers) is not bool:
            raise Refusal(f"gathers must be True or False, got {gathers!r}")
        super().require_fit(task, plan)

    def formats(self, plan: Plan) -> list[Format]:
        slots, settings = plan.schedule.slots, plan.representation
        slices = SlicedEll(slots, settings.height, window=settings.window, index_bits=settings.index_bits)
        return _present(plan, Diagonals(slots), MergePath(1, _PIECE), slices)

    def divide(self, pattern: Pattern, plan: Plan) -> list[Indices]:
        settings = plan.representation
        fitting = diagonals.fitting_rows(pattern) if settings.diagonals else pattern.vectors.indices[:0]
        short, long = other_rows(pattern, fitting, settings.long_rows or pattern.nnz)
        return _present(plan, fitting, long, short)

    def lower(self, mod: Any, plan: Plan, target: Target, width: Any) -> Any:
        from sdtvm.strategy import map_to_cores, passes

        gathers = plan.representation.gathers and "avx2" in instruction_sets(target)
        mod = map_to_cores(passes.decompose_format(self.formats(plan), width)(mod), plan.schedule)
        mod = passes.interleave_rows()(mod)
        mod = passes.interleave_totals(plan.hardware.batch)(mod)
        mod = passes.jam_columns(vector_arithmetic=True)(mod)
        mod = passes.vectorize_simd(avx2_gathers=gathers)(mod)
        return passes.balance_threads()(mod)


def _present(plan: Plan, stencil: Any, long: Any, short: Any) -> list[Any]:
    settings = plan.representation
    parts = (stencil, settings.diagonals), (long, settings.long_rows), (short, True)
    return [part for part, is_present in parts if is_present]


def _require_cpu(task: Task) -> None:
    if task.target.is_gpu:
        raise Refusal('it uses the vector instructions of a CPU; pass target="llvm"')


def _choices(task: Task) -> dict[str, dict[Any, float]]:
    pattern, features, long_rows = task.pattern, task.features, _long_rows(task)
    window = _WINDOW if pattern.rows >= 2 * _WINDOW * task.limits.multiprocessors else _SMALL_WINDOW
    is_even = features["sliced_ell_fill"] >= _LEAST_SLICE_FILL
    # A slice spans more columns than the mean row, and one that spans too many refuses the plan.
    is_narrow = min(8 * features["bandwidth"], 1) * pattern.cols <= _SHORT_OFFSETS
    return {
        "diagonals": {True: 0, False: 0.2} if _is_stencil(task) else {False: 0},
        "long_rows": {long_rows: 0, 4 * long_rows: 0.05},
        "height": {8: 0, 16: 0.1},
        "window": {1: 0, window: 0.03} if is_even else {window: 0, 4 * window: 0.04},
        "index_bits": {16: 0, 32: 0.02} if is_narrow else {32: 0},
        "gathers": {True: 0, False: 0.2} if has_fast_gathers(task.target) else {False: 0},
    }


def _is_stencil(task: Task) -> bool:
    """The feature comes from a sample, and spares most matrices the count."""
    pattern = task.pattern
    if task.features["diagonal_fill"] < _LEAST_DIAGONAL_FILL:
        return False
    cells = len(diagonals.fullest_diagonals(pattern)) * pattern.rows
    return entry_total(pattern, diagonals.fitting_rows(pattern)) > _LEAST_DIAGONAL_FILL * cells > 0


def _long_rows(task: Task) -> int:
    """One row should add little padding to its window, and a block be a small part of a thread's share."""
    pattern = task.pattern
    most = min(32 * pattern.mean_length, pattern.nnz / (8 * _SLOTS * task.limits.multiprocessors))
    return next((length for length in _LONG_ROWS if length <= most), _LONG_ROWS[-1])
