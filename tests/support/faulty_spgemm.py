"""A strategy file for sparse products whose plans go wrong in each way that the check must catch.

Most faults are in the packing, so they share the binaries of the sound plan.
"""

from dataclasses import dataclass, replace

import numpy as np
from tvm import tirx

from sdtvm.ir.emit import let, when
from sdtvm.strategy import SpgemmStrategy
from sdtvm.strategy import accumulators as use


@dataclass(frozen=True)
class Unsorted(use.Masks):
    def write_columns(self, team, job):
        super().write_columns(team, job)
        team.sync()
        (start, stop), columns = job.extent_in_c(), job.C.keys
        with when(tirx.all(team.member == 0, stop - start > 1)):
            columns[start], columns[start + 1] = (
                let("second", columns[start + 1]),
                let("first", columns[start]),
            )


@dataclass(frozen=True)
class TenBits(use.Band):
    def write_values(self, team, job):
        super().write_values(team, job)
        team.sync()
        start, stop = job.extent_in_c()
        values = job.C.payloads.from_(start)
        for place in team.each("place", stop - start):
            values[place] = tirx.floor(values[place] * 1024) / 1024


class FaultySpgemm(SpgemmStrategy):
    name = "faulty_spgemm"

    def finders(self, plan):
        return [Unsorted() if plan.representation.fault == "does not sort" else use.Masks()]

    def placers(self, plan):
        return [TenBits() if plan.representation.fault == "lowers precision" else use.Band()]

    def pack(self, task, plan):
        """The faults expect B's last row to be the columns 0 and 1, and the row before it column 0."""
        packing, fault = super().pack(task, plan), plan.representation.fault
        masks, B, placing = packing.arrays["masks"].copy(), packing.B.pattern, packing.placing
        if fault == "miscounts":
            masks[-1] = 0b01
        if fault == "counts in the wrong row":
            masks[-2:] = 0b11, 0b01
        if fault == "moves a column":
            masks[-1] = 0b101
        if fault == "drops a product":
            B = replace(B, indptr=np.minimum(B.indptr, B.nnz - 1))
        if fault == "leaves values unwritten":
            placing = replace(placing, cuts=(0,))
        arrays = packing.arrays | {"masks": masks}
        return replace(packing, arrays=arrays, B=replace(packing.B, pattern=B), placing=placing)
