"""What the programs over a matrix in parts share: its buffers, its binaries' variants, and new values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdtvm.matrix.dtypes import result_dtype
from sdtvm.plan import LOAD_BYTES, Tiling
from sdtvm.programs.packing import COLUMN_ORDER, MAPPED, ROW_LENGTHS, ROW_ORDER, UNIFORM, Packing
from sdtvm.runtime.binary import Variant
from sdtvm.runtime.expression import Expression
from sdtvm.runtime.program import Buffer, Constant, Cuts, Entry, Launch, Mutable, Program, Scratch
from sdtvm.runtime.signature import Parameter, Signature

GATHER = "gather"
"""The binary that moves values from the caller's order to their packed positions."""
IMAGINARY = "_imag"
"""A complex scalar is passed as two reals, of which the second has this after its name."""

_ENTRY_TRAFFIC = 40  # an entry or a row takes as long as so many bytes, beside its row of a dense operand


@dataclass(frozen=True)
class PackedMatrix:
    """A packing, with what the layout of its launches depends on."""

    packing: Packing
    tiling: Tiling
    dtype: np.dtype
    tuned_width: int
    is_gpu: bool

    def variant(self, width: int, is_aligned: bool = True) -> Variant:
        return Variant.serving(
            width, is_aligned, vector=self.tiling.vector, tuned_width=self.tuned_width, is_gpu=self.is_gpu
        )

    def launches(
        self,
        signature: Signature,
        tiles: Callable[[int], Expression],
        arguments: Mapping[str, Expression],
        takes_any_width: bool = True,
    ) -> list[Launch]:
        """One for each variant, of which a call runs one. `tiles` gives the grid's for a variant's vector."""
        # Whatever the tuned width, these hold another that the vector fits, and one that it does not.
        others = (1, 3, (self.tuned_width + 1) * self.tiling.vector) if takes_any_width else ()
        widths, (rows, _), nnz = (self.tuned_width, *others), self.packing.shape, self.packing.nnz
        variants = dict.fromkeys(
            self.variant(width, aligned) for width in widths for aligned in (True, False)
        )
        blocks, passes = sum(len(part.work) for part in self.packing.parts), range(signature.argument_count)
        traffic = "*", nnz + rows, ("+", _ENTRY_TRAFFIC, ("*", "k", self.dtype.itemsize))
        return [
            Launch(own.name, passes, (blocks, tiles(own.vector)), arguments, 0, traffic, self._serves(own))
            for own in variants
        ]

    @property
    def vector(self) -> Expression:
        """That of the variant which serves the call. As in `Variant.serving`."""
        vector = self.tiling.vector
        fits: Expression = "+", (">=", "k", vector), ("==", "k", 0)
        if self.is_gpu:
            fits = "*", "is_aligned", ("==", ("%", "k", vector), 0)
        return "+", 1, ("*", fits, vector - 1)

    def structure(self) -> tuple[dict[str, Buffer], dict[str, Expression]]:
        """The buffers and the arguments of all but the values."""
        packing = self.packing
        maps = {
            "value_map": packing.value_map,
            ROW_ORDER: packing.row_order,
            COLUMN_ORDER: packing.column_order,
            ROW_LENGTHS: packing.row_lengths,
        }
        buffers: dict[str, Buffer] = {
            key: Constant(array) for key, array in maps.items() if array is not None
        }
        arguments: dict[str, Expression] = {MAPPED: int("value_map" in buffers)}
        for part in packing.parts:
            buffers |= {f"{part.name}_{key}": Constant(array) for key, array in part.arrays.items()}
            buffers |= {} if self.is_gpu else {f"{part.name}_cuts": Cuts(part.work)}
            numbers = {**part.sizes, "blocks": len(part.work), "carry_rows": part.carry_rows}
            arguments |= {f"{part.name}_{key}": n for key, n in numbers.items() if key not in part.arrays}
        return buffers, arguments

    def places(self) -> dict[str, Expression]:
        """Each part's stretch of the value map, for a binary that works in the caller's order."""
        is_mapped = self.packing.value_map is not None
        return {
            f"{part.name}_places": ("+", "value_map", 4 * part.value_offset) if is_mapped else 0
            for part in self.packing.parts
        }

    def carries(
        self, row_bytes: Mapping[str, Expression]
    ) -> tuple[dict[str, Scratch], dict[str, Expression]]:
        """The pieces of a cut row meet in `carry`, and are counted in `arrivals`. Each has so many bytes."""
        scratch, arguments = {}, dict[str, Expression]()
        for part in self.packing.parts:
            for use, nbytes in row_bytes.items():
                buffer = f"{part.name}_{use}"
                arguments[buffer] = buffer if part.carry_rows else 0
                if part.carry_rows:
                    scratch[buffer] = Scratch(("*", part.carry_rows, nbytes))
        return scratch, arguments

    def program(
        self, name: str, run: Entry, scratch: Mapping[str, Scratch], arguments: Mapping[str, Expression]
    ) -> Program:
        """Beside `run` it has `run_with_values`, whose values serve one call, and `update`."""
        packing, nbytes = self.packing, self.packing.positions * self.dtype.itemsize
        constants, sizes = self.structure()
        buffers = {"values": Mutable(nbytes), "lent_values": Scratch(nbytes), **scratch, **constants}
        arguments = {**sizes, **self._values_at("values"), **arguments}
        arguments |= {} if packing.uniform_position is None else {UNIFORM: packing.uniform_position}
        values = values_parameter("values", packing.nnz)
        update = Entry(Signature([values]), self._gather(0, "values"))
        entries = {"run": run, "run_with_values": self._lending(run, values), "update": update}
        return Program(name, self.dtype, packing.shape, buffers, arguments, entries, self.tuned_width)

    def entry(self, signature: Signature, launches: Sequence[Launch], in_vectors: Sequence[int]) -> Entry:
        """`in_vectors` are the places of the arrays that a GPU reads or writes in aligned vectors."""
        alignment = min(self.tiling.vector * result_dtype(self.dtype).itemsize, LOAD_BYTES)
        return Entry(signature, launches, in_vectors, alignment if self.is_gpu else 1)

    def _serves(self, variant: Variant) -> Expression:
        has_width = "==", ("==", "k", self.tuned_width), int(variant.width is not None)
        return "*", has_width, ("==", self.vector, variant.vector)

    def _lending(self, run: Entry, values: Parameter) -> Entry:
        lent = self._values_at("lent_values")
        products = (replace(launch, arguments={**launch.arguments, **lent}) for launch in run.launches)
        launches = [*self._gather(run.signature.argument_count, "lent_values"), *products]
        signature = replace(run.signature, parameters=[*run.signature.parameters, values])
        return replace(run, signature=signature, launches=launches)

    def _values_at(self, buffer: str) -> dict[str, Expression]:
        offsets = {part.name: part.value_offset * self.dtype.itemsize for part in self.packing.parts}
        return {f"{name}_values": ("+", buffer, offset) for name, offset in offsets.items()}

    def _gather(self, source: int, buffer: str) -> list[Launch]:
        """A GPU's product reads the values before it waits. An empty launch makes them visible first."""
        value_map = 0 if self.packing.value_map is None else "value_map"
        arguments: dict[str, Expression] = {"packed": buffer, "value_map": value_map}
        gather = Launch.elementwise(GATHER, source, self.packing.positions, arguments)
        fence = replace(gather, grid=(1, 1), arguments={**arguments, "count": 0})
        return [gather, fence] if self.is_gpu else [gather]


def scalar_parameters(dtype: np.dtype) -> list[Parameter]:
    suffixes = ("", IMAGINARY) if dtype.kind == "c" else ("",)
    return [Parameter(name + suffix, "scalar") for name in ("alpha", "beta") for suffix in suffixes]


def values_parameter(name: str, entries: int, matrix: str = "A") -> Parameter:
    advice = f"pass one value for each stored entry, in the order of {matrix}.data"
    return Parameter(name, "input", [[entries]], advice)


def entry_count(program: Program, entry: str = "update") -> int:
    """How many values that entry point takes."""
    return int(program.entries[entry].signature.parameters[0].shapes[0][0])
