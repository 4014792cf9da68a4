"""The Program of `C = A @ B` for a sparse B.

C's size is known only after `count`, so each phase is an entry point, and the caller allocates between them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sdtvm.errors import Refusal
from sdtvm.matrix.canonical import Canonical
from sdtvm.matrix.csr import MAX_INDEX
from sdtvm.programs.parts import values_parameter
from sdtvm.programs.spgemm_packing import SPARE_VALUES, SpgemmPacking, tile_count
from sdtvm.runtime.expression import Expression
from sdtvm.runtime.program import Buffer, Constant, Count, Entry, Launch, Mutable, Program, Scratch
from sdtvm.runtime.signature import Parameter, Signature

PRODUCT_TRAFFIC = 64  # in a phase, a product, an entry or a row takes as long as so many bytes
_C = [Parameter(name, "output") for name in ("indptr", "indices", "data")]


def spgemm_program(
    packing: SpgemmPacking, dtype: np.dtype, is_gpu: bool, entries: Mapping[str, int], b_follows_a: bool
) -> Program:
    """`entries` has the number of the caller's values for "a" and "b". `update` takes A's, as `update_a`
    does, and where B follows A it gives them to B too.
    """
    arrays = {**packing.arrays, **_operand_arrays("a", packing.A), **_operand_arrays("b", packing.B)}
    for phase, bins in packing.bins.items():
        arrays |= {f"{phase}_rows": bins.rows, f"{phase}_blocks": bins.blocks}
    buffers: dict[str, Buffer] = {name: Constant(array) for name, array in arrays.items()}
    for name, operand in (("a", packing.A), ("b", packing.B)):
        buffers[f"{name}_values"] = Mutable(
            operand.pattern.nnz * dtype.itemsize, SPARE_VALUES * dtype.itemsize
        )
    mapped = packing.product_map.arrays if packing.product_map else {}
    buffers |= {name: Constant(array, is_workspace=True) for name, array in mapped.items()}
    buffers |= {name: Scratch(nbytes) for name, nbytes in _scratch_bytes(packing, is_gpu).items() if nbytes}
    buffers["total"] = Count()

    def optional(name: str) -> Expression:
        return name if name in buffers else 0

    def phase_launches(phase: str, passes: range, **fixed: Expression) -> Iterator[Launch]:
        """One for each slice of the phase's blocks."""
        bins, a, b = packing.bins[phase], packing.A.pattern, packing.B.pattern
        fixed |= {"rows": f"{phase}_rows", "blocks": f"{phase}_blocks", "room_words": bins.room_words}
        fixed |= {"workspace": "workspace" if bins.workspace_words else 0, "rooms": optional("rooms")}
        room_bytes = "*", bins.room_bytes(1), "block_threads"
        traffic = int(PRODUCT_TRAFFIC * (a.rows + a.nnz * (1 + b.mean_length)))
        for first, stop in pairwise(bins.cuts):
            arguments = fixed | {"first_block": first, "block_count": stop - first}
            yield Launch(phase, passes, (stop - first, 1), arguments, room_bytes, traffic)

    def merge(name: str, operand: Canonical) -> Launch:
        arguments = {"merged": f"{name}_values", "order": optional(f"{name}_order")}
        arguments |= {"runs": optional(f"{name}_runs"), "has_runs": int(operand.runs is not None)}
        arguments["is_ordered"] = int(operand.order is not None)
        return Launch.elementwise("merge_values", 0, operand.pattern.nnz, arguments)

    rows, tiles = packing.shape[0], tile_count(packing.shape[0])
    scan = {"tile_sums": optional("tile_sums"), "total": "total", "rows": rows, "tiles": tiles}
    count = list(phase_launches("count", range(1), c_indices=0, c_values=0))
    count += [
        Launch(step, [0], (tiles, 1), scan) for step in ["sum_tiles"] * (is_gpu and tiles > 1) + ["scan"]
    ]

    values = list(phase_launches("values", range(3)))
    if mapped:
        replay = {"tiles": len(mapped["map_pieces"]), "map_workspace": optional("map_workspace")}
        values.append(Launch("replay", range(3), (replay["tiles"], 1), replay))

    new_a, new_b = (Signature([values_parameter(name, entries[name], name.upper())]) for name in "ab")
    merge_a, merge_b = merge("a", packing.A), merge("b", packing.B)
    entry_points = {
        "count": Entry(Signature(_C[:1]), count, returns="total"),
        "columns": Entry(Signature(_C), list(phase_launches("columns", range(3)))),
        "values": Entry(Signature(_C), values),
        "update": Entry(new_a, [merge_a, merge_b] if b_follows_a else [merge_a]),
        "update_a": Entry(new_a, [merge_a]),
        "update_b": Entry(new_b, [merge_b]),
    }
    return Program("spgemm", dtype, packing.shape, buffers, {}, entry_points)


def _operand_arrays(name: str, operand: Canonical) -> dict[str, NDArray]:
    indptr, indices, _ = operand.pattern.vectors
    arrays = {"indptr": indptr, "indices": indices, "order": operand.order, "runs": operand.runs}
    return {f"{name}_{key}": array for key, array in arrays.items() if array is not None}


def _scratch_bytes(packing: SpgemmPacking, is_gpu: bool) -> dict[str, Expression]:
    """A GPU's rooms are its shared memory."""
    bins = packing.bins.values()
    return {
        "workspace": 4 * max(own.workspace_words for own in bins),
        "map_workspace": 4 * packing.product_map.workspace_words if packing.product_map else 0,
        "tile_sums": 8 * tile_count(packing.shape[0]) if is_gpu else 0,
        "rooms": 0 if is_gpu else ("*", max(own.room_bytes(1) for own in bins), "threads"),
    }


def require_countable(entries: int, dtype: np.dtype, is_exact: bool = True) -> None:
    """Refuse a product whose entries pass 32-bit indices."""
    if entries > MAX_INDEX:
        raise Refusal(
            f"the product has {'' if is_exact else 'at least '}{entries:,} entries "
            f"({entries * (4 + dtype.itemsize) / 1e9:,.1f} GB), and 32-bit indices end at {MAX_INDEX:,}; "
            "multiply a slice of A's rows at a time"
        )
