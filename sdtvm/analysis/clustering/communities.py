"""Communities whose rows share too few columns to be found pair by pair.

Each row starts with 64 random bits. For each bit, a column then takes the majority of its rows, and a row
that of its columns. A community's slight bias grows with every round, until its rows have one signature.
"""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sdtvm import ir
from sdtvm.analysis.clustering.hashing import hash_of, top_bits
from sdtvm.analysis.clustering.incidence import NO_ROW, SLOTS
from sdtvm.analysis.rows import bounds_of
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, let, loop, when
from sdtvm.matrix import Pattern
from sdtvm.matrix.hashing import scramble
from sdtvm.parallel import Step, Vector, beside, empty, gather, kernel

if TYPE_CHECKING:
    from tvm.ir import Expr

MOST_COMMUNITIES = 256  # every row is compared with each; merging finds those that are smaller
_ROUNDS = 4  # more find larger and fainter communities, and let strong ones swallow their neighbours
_VOTERS = 31  # of a row's columns: more are steadier and slower
_COUNTER_BITS = 5  # which hold half of the votes, and a flag for having passed that
_DRAWN_ROWS = 1024  # among which the centres are chosen: more miss fewer small communities
_RADIUS = 8  # bits: with fewer a community gets several centres, and with more two communities get one


def signatures_of(pattern: Pattern, column_rows: Vector) -> Any:
    """An int64 for each row. `column_rows` is from `sample_columns`."""
    indptr, indices, _ = pattern.vectors
    of_rows, of_columns = (empty(indptr, count, np.int64) for count in pattern.shape)
    _draw(pattern.rows, of_rows)
    for turn in range(_ROUNDS):
        _poll_rows(pattern.cols, column_rows, of_rows, of_columns, turn)
        _poll_columns(pattern.rows, indptr, indices, of_columns, of_rows)
    return of_rows


def communities_of(signatures: Vector) -> Any:
    """A label for each row. Communities that are alike have close labels."""
    drawn = (scramble(np.arange(_DRAWN_ROWS)) % len(signatures)).astype(np.int32)
    centres = _chained(_centres(np.asarray(gather(signatures, beside(signatures, drawn)))))
    labels = empty(signatures, len(signatures))
    _find_nearest(len(labels), signatures, beside(signatures, centres), len(centres), labels)
    return labels


def distance(first: Expr, second: Expr) -> Expr:
    """The bits in which two signatures differ."""
    differing = Variable("differing", first ^ second).value
    low, high = (tirx.popcount(half.astype("uint32")) for half in (differing, differing >> 32))
    return (low + high).astype("int32")


def _distances(signatures: NDArray[np.int64]) -> NDArray[np.uint8]:
    return np.bitwise_count((signatures[:, None] ^ signatures).view(np.uint64))


def _centres(signatures: NDArray[np.int64]) -> NDArray[np.int64]:
    """Those with the most neighbours, of which no two are neighbours."""
    are_near = _distances(signatures) <= _RADIUS
    neighbours, centres = are_near.sum(axis=1), list[int]()
    while neighbours.any() and len(centres) < MOST_COMMUNITIES:
        centres.append(int(neighbours.argmax()))
        neighbours[are_near[centres[-1]]] = 0
    return signatures[centres]


def _chained(centres: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each is followed by the nearest of the rest."""
    distances, chain = _distances(centres), [0]
    while len(chain) < len(centres):
        distances[:, chain[-1]] = np.iinfo(np.uint8).max
        chain.append(int(distances[chain[-1]].argmin()))
    return centres[chain]


class _Majority:
    """Of an odd number of votes, for all 64 bits at once. A word holds one binary digit of 64 counters."""

    def __init__(self, votes: Int) -> None:
        start = let("start", (1 << _COUNTER_BITS - 1) - (ir.as_expr(votes) + 1) // 2).astype("int64")
        self._digits = [Variable("digit", -((start >> place) & 1)) for place in range(_COUNTER_BITS)]

    def add(self, vote: Expr) -> None:
        carry = Variable("carry", vote)
        for digit in self._digits:
            digit.value ^= carry.value
            carry.value &= ~digit.value

    @property
    def result(self) -> Expr:
        return self._digits[-1].value


def _random_word(number: Expr, salt: Int) -> Expr:
    quarters = (
        top_bits(hash_of(number, 4 * salt + place), 16).astype("int64") << 16 * place for place in range(4)
    )
    return reduce(or_, quarters)


@kernel
def _draw(step: Step, signatures: Array) -> None:
    signatures[step.index] = _random_word(step.index, _ROUNDS)


@kernel
def _poll_rows(step: Step, column_rows: Array, of_rows: Array, of_columns: Array, turn: Int) -> None:
    """Empty slots vote for a random word and against it in turns. So does a last voter, who breaks ties."""
    majority, stand_in = _Majority(SLOTS + 1), Variable("stand_in", _random_word(step.index, turn))
    for slot in loop("slot", 0, SLOTS):
        row = let("row", column_rows[step.index * SLOTS + slot])
        vote = let("vote", of_rows[tirx.max(row, 0)])
        majority.add(tirx.Select(row == NO_ROW, stand_in.value, vote))
        stand_in.value = tirx.Select(row == NO_ROW, ~stand_in.value, stand_in.value)
    majority.add(stand_in.value)
    of_columns[step.index] = majority.result


@kernel
def _poll_columns(step: Step, indptr: Array, indices: Array, of_columns: Array, of_rows: Array) -> None:
    """The voters are spread evenly over the row, whose own signature breaks ties."""
    first, length = bounds_of(indptr, step.index)
    voters = let("voters", tirx.min(length, _VOTERS))
    majority, span = _Majority(voters | 1), let("span", tirx.max(length, _VOTERS).astype("int64"))
    for voter in loop("voter", 0, voters):
        majority.add(of_columns[indices[first + (voter * span // _VOTERS).astype("int32")]])
    with when((voters & 1) == 0):
        majority.add(of_rows[step.index])
    of_rows[step.index] = majority.result


@kernel
def _find_nearest(step: Step, signatures: Array, centres: Array, count: Int, labels: Array) -> None:
    own, least = let("own", signatures[step.index]), Variable("least", 65 * MOST_COMMUNITIES)
    for label in loop("label", 0, count):
        least.value = tirx.min(least.value, distance(own, centres[label]) * MOST_COMMUNITIES + label)
    labels[step.index] = least.value % MOST_COMMUNITIES
