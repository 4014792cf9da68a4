"""What an accumulator is.

A product has two halves. A Finder works out a row's columns from B's masks: it runs once to count them
and once to list them. A Placer then adds the row's products to the values of those columns.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from sdtvm.analysis.product_rows import Counts, RowAnalysis
from sdtvm.codegen.spgemm.job import Job
from sdtvm.codegen.spgemm.team import Team
from sdtvm.formats.spgemm.sizing import Demand, Sizing

Chosen = NDArray[np.bool_]


@dataclass(frozen=True)
class Accumulator(ABC):
    """Its fields are what its code depends on, so that equal accumulators share a binary.

    `room`, `suits` and `demand` get NumPy arrays. Those of the library's own are traced into a step instead.
    """

    takes_any_row: ClassVar[bool] = False
    """Whether it can work through a row that is too large for its room, in several passes."""

    @abstractmethod
    def room(self, rows: RowAnalysis, sizing: Sizing) -> Counts:
        """The words of fast memory with which it does each row in one pass."""

    @abstractmethod
    def suits(self, rows: RowAnalysis, sizing: Sizing) -> Chosen:
        """The rows that it should take, of those that no earlier accumulator took."""

    @abstractmethod
    def demand(self, rows: RowAnalysis, sizing: Sizing) -> Demand:
        """The threads and memory that each of its rows gets."""


@dataclass(frozen=True)
class Finder(Accumulator):
    def demand(self, rows: RowAnalysis, sizing: Sizing) -> Demand:
        return sizing.for_columns(rows, self.room(rows, sizing))

    @abstractmethod
    def count(self, team: Team, job: Job) -> None:
        """Emit code that writes the row's number of columns to `C.indptr[row + 1]`."""

    @abstractmethod
    def write_columns(self, team: Team, job: Job) -> None:
        """Emit code that writes the row's columns to C, in ascending order."""


@dataclass(frozen=True)
class Placer(Accumulator):
    @abstractmethod
    def write_values(self, team: Team, job: Job) -> None:
        """Emit code that writes the value of each of the row's columns in C."""
