"""Agglomerative clustering of rows, as in Boruvka's algorithm: all groups join their likest at once.

A group is known by its first row, which holds the sketch of all its columns. Twins start in one group.
At each level:

1. Every column elects a leader among the groups whose sketches hold it.
2. A group compares itself with the leaders of a few of its columns. Both sides remember their best match.
3. Best matches form trees, each about a pair that chose one another. A tree becomes one group.

A level leaves a few times fewer groups, so all together cost little more than the first. None reads an entry.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from sdtvm.analysis.clustering.communities import distance
from sdtvm.analysis.clustering.forest import Forest
from sdtvm.analysis.clustering.hashing import hash_of, top_bits
from sdtvm.analysis.clustering.sketches import Sketch, sketch_rows
from sdtvm.analysis.clustering.twins import last_twins
from sdtvm.imports.lazy_tvm import tirx
from sdtvm.ir.emit import Array, Int, Variable, as_long_as, let, loop, otherwise, when
from sdtvm.matrix import MAX_INDEX, Pattern
from sdtvm.parallel import Step, Vector, empty, kernel, zeros, zeros_for

if TYPE_CHECKING:
    from tvm.ir import Expr

_LEVELS = 16  # at most; each takes 4 launches and a count that the host waits for
_PROBES = 12  # leaders that a group meets at a level: more find better matches, and take longer
_DEEPEST = 16  # steps from a group to the pair of its tree; one that is farther waits for the next level
_PATIENCE = 2  # levels in a row without a match, after which a group is left as it is
_NEAR_BITS = 24  # signatures that differ in fewer are no accident, and raise a match's score
_MOST_TABLE_BITS = 28  # of the leaders' table, to bound its memory
_SCORE_BITS, _TIE_BITS = 15, 16
_WHOLE = (1 << _SCORE_BITS) // (_NEAR_BITS + 2)  # the score of equal sketches, before their signatures count


def merge_rows(pattern: Pattern, signatures: Vector | None) -> Forest:
    """A row's children are those that joined it, the earliest and likest first.

    Twins are given the same signature, so that no community divides them.
    """
    (sketches, bins), rows = sketch_rows(pattern), pattern.rows
    ranks, sizes, misses, old_sizes, counts = zeros_for(sketches, rows, rows, rows, rows, _LEVELS + 1)
    parents = last_twins(pattern.vectors.indptr, sketches, bins)
    left, tally = empty(sketches, rows), counts[_LEVELS:]
    _join_twins(rows, parents, rows, sizes, signatures, left, tally)
    groups = left[: int(np.asarray(tally)[0])]
    matches = empty(sketches, rows, np.int64)
    for level in range(_LEVELS):
        if (count := len(groups)) < 2:
            break
        bits = min((2 * count * _PROBES).bit_length(), _MOST_TABLE_BITS)
        slots, bits = (1 << bits, bits) if pattern.cols > 1 << bits else (pattern.cols, 0)
        election = groups, sketches, zeros(sketches, slots), bits, level
        _elect(count, *election, matches, sizes, old_sizes, bins=bins)
        _compare(count, *election, signatures, matches, bins=bins)
        left, tally = empty(sketches, count), counts[level : level + 1]
        forest = parents, sizes, ranks
        _join(count, groups, sketches, level, matches, old_sizes, *forest, misses, left, tally, bins=bins)
        groups = left[: int(np.asarray(tally)[0])]
    return Forest(parents, sizes, ranks, _LEVELS << _SCORE_BITS)


def _ballots(sketch: Sketch, bits: Int, level: Int) -> Iterator[tuple[Expr, Expr]]:
    """For some of its columns: the slot of the leader, and the mask under which the highest group leads.

    Without `bits`, each column has a slot to itself. Else it is hashed, and may lose its turn to another.
    """
    for column in sketch.columns(level * _PROBES, _PROBES):
        slot = let("slot", tirx.Select(bits == 0, column, top_bits(hash_of(column, level), bits)))
        yield slot, hash_of(slot, level + _LEVELS)


def _partner(matches: Array, group: Expr) -> Expr:
    return (matches[group] & MAX_INDEX).astype("int32")


@kernel
def _join_twins(
    step: Step, parents: Array, rows: Int, sizes: Array, signatures: Array | None, left: Array, tally: Array
) -> None:
    row, last = step.index, let("last", parents[step.index])
    step.add(sizes, last)
    with when(last == row):
        parents[row], left[step.add(tally, 0)] = rows, row
    with otherwise():
        sizes[row] = 1
        if signatures is not None:
            signatures[row] = signatures[last]


@kernel
def _elect(
    step: Step,
    groups: Array,
    sketches: Array,
    leaders: Array,
    bits: Int,
    level: Int,
    matches: Array,
    sizes: Array,
    old_sizes: Array,
    *,
    bins: int,
) -> None:
    group = let("group", groups[step.index])
    matches[group], old_sizes[group] = 0, sizes[group]
    for slot, mask in _ballots(Sketch.of(sketches, group, bins), bits, level):
        step.maximum(leaders, slot, group ^ mask, often_wins=True)


@kernel
def _compare(
    step: Step,
    groups: Array,
    sketches: Array,
    leaders: Array,
    bits: Int,
    level: Int,
    signatures: Array | None,
    matches: Array,
    *,
    bins: int,
) -> None:
    """A match is its score, a tie-breaker and the partner. Both sides rank it alike, so no cycle can form."""
    group = let("group", groups[step.index])
    sketch = Sketch.of(sketches, group, bins)
    met, count = Array.allocate("met", _PROBES), Variable("count", 0)
    # The leaders are listed first, so that a CPU waits for all those loads at once.
    for slot, mask in _ballots(sketch, bits, level):
        met[count.value] = leader = let("leader", leaders[slot] ^ mask)
        count.value += tirx.NE(leader, group).astype("int32")
    scores = Array.allocate("scores", _PROBES)
    for turn in loop("turn", 0, count.value):
        shared, used = sketch.overlap(Sketch.of(sketches, met[turn], bins))
        scores[turn] = tirx.truncdiv(shared * _WHOLE, used)
        if signatures is not None:
            scores[turn] *= 1 + tirx.max(_NEAR_BITS - distance(signatures[group], signatures[met[turn]]), 0)
    for turn in loop("turn", 0, count.value):
        leader = let("leader", met[turn])
        tie = top_bits(hash_of(group ^ leader, level), _TIE_BITS)
        weight = let("weight", (scores[turn] << _TIE_BITS | tie).astype("int64") << 32)
        for own, other in ((group, leader), (leader, group)):
            step.maximum(matches, own, weight | other.astype("int64"), often_wins=True)


def _root_of(matches: Array, group: Expr) -> Expr:
    """The lower of the pair that its matches lead to. The group itself if that is too far."""
    at, steps = Variable("at", group), Variable("steps", 0)
    is_paired = _partner(matches, _partner(matches, at.value)) == at.value
    with as_long_as(tirx.all(steps.value < _DEEPEST, tirx.Not(is_paired))):
        at.value, steps.value = _partner(matches, at.value), steps.value + 1
    return let("root", tirx.Select(is_paired, tirx.min(at.value, _partner(matches, at.value)), group))


@kernel
def _join(
    step: Step,
    groups: Array,
    sketches: Array,
    level: Int,
    matches: Array,
    old_sizes: Array,
    parents: Array,
    sizes: Array,
    ranks: Array,
    misses: Array,
    left: Array,
    tally: Array,
    *,
    bins: int,
) -> None:
    """The groups that are `left` come in any order, on which nothing depends."""
    group = let("group", groups[step.index])
    root, score = Variable("root", group), let("score", (matches[group] >> 32 + _TIE_BITS).astype("int32"))
    misses[group] = tirx.Select(score > 0, 0, misses[group] + 1)
    with when(score > 0):
        root.value = _root_of(matches, group)
    with when(root.value == group), when(misses[group] < _PATIENCE):
        left[step.add(tally, 0)] = group
    with when(tirx.NE(root.value, group)):
        parents[group], ranks[group] = _partner(matches, group), (level + 1 << _SCORE_BITS) - score
        Sketch.of(sketches, root.value, bins).absorb(step, Sketch.of(sketches, group, bins))
        above = Variable("above", group)
        with as_long_as(tirx.NE(above.value, root.value)):
            above.value = _partner(matches, above.value)
            step.add(sizes, above.value, old_sizes[group])
