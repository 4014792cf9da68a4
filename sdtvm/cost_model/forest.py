"""XGBoost's trees as plain arrays, so that a build neither imports XGBoost nor opens a pickle."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees. A row goes to `left` if it is below the threshold, else to the node after.

    A leaf is its own `left`, with an infinite threshold.
    """

    roots: NDArray[np.int32]
    columns: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    left: NDArray[np.int32]
    values: NDArray[np.float32]

    @staticmethod
    def of(booster: Any) -> Forest:
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        children, columns, numbers = (
            np.concatenate([tree[name] for tree in trees])
            for name in ("left_children", "split_indices", "split_conditions")
        )
        is_leaf = children < 0
        return Forest(
            roots,
            columns.astype(np.int32),
            np.where(is_leaf, np.inf, numbers).astype(np.float32),
            np.where(is_leaf, np.arange(len(children)), children + np.repeat(roots, sizes)).astype(np.int32),
            np.where(is_leaf, numbers, 0).astype(np.float32),
        )

    def packed(self) -> dict[str, NDArray]:
        """For a file: no number that a node does not use, and each threshold once, since few are distinct."""
        steps = self.left - np.arange(len(self.left))
        levels, splits = np.unique(self.thresholds[steps != 0], return_inverse=True)
        counts = {"roots": self.roots, "steps": steps, "columns": self.columns[steps != 0], "splits": splits}
        narrow = {name: own.astype(np.min_scalar_type(own.max(initial=0))) for name, own in counts.items()}
        return {**narrow, "levels": levels, "values": self.values[steps == 0]}

    @staticmethod
    def unpacked(
        roots: NDArray, steps: NDArray, columns: NDArray, splits: NDArray, levels: NDArray, values: NDArray
    ) -> Forest:
        size, inner = len(steps), np.flatnonzero(steps != 0)
        forest = Forest(
            roots.astype(np.int32),
            np.zeros(size, np.int32),
            np.full(size, np.inf, np.float32),
            np.arange(size, dtype=np.int32) + steps.astype(np.int32),
            np.zeros(size, np.float32),
        )
        forest.columns[inner], forest.thresholds[inner] = columns, levels.take(splits)
        forest.values[np.flatnonzero(steps == 0)] = values
        return forest

    def leaves(self, table: NDArray[np.float32]) -> NDArray[np.int32]:
        """For each row, the leaf that it reaches in each tree."""
        starts, cells = np.arange(len(table))[:, None] * table.shape[1], table.ravel()
        nodes = self.roots + np.zeros_like(starts)
        for _ in range(_depth(self)):
            numbers = cells.take(self.columns.take(nodes) + starts)
            nodes = np.add(self.left.take(nodes), numbers >= self.thresholds.take(nodes), dtype=np.intp)
        return nodes.astype(np.int32)


@lru_cache(maxsize=4)
def _depth(forest: Forest) -> int:
    nodes, depth = forest.roots, 0
    while len(nodes := nodes[forest.left[nodes] != nodes]):
        nodes, depth = np.concatenate([forest.left[nodes], forest.left[nodes] + 1]), depth + 1
    return depth
