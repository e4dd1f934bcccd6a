"""Attacking scikit-learn's trees through the leaves that are within reach."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from overparam._typing import Array, Indices
from overparam.attacks._search import Extremes, Values, offer
from overparam.models import Reach

_MAX_VISITS = 200
"""Each visit predicts with the whole model, so a large forest is only partly visited."""
_MAX_PATHS = 2**18
"""The paths that are followed at once; a wide threat can reach every leaf from every row."""


def visit_leaves(
    extremes: Extremes,
    function: Values,
    trees: Sequence[tuple[Any, Indices]],
    X: Array,
    target: int,
) -> None:
    """Move into each tree's best reachable leaf in turn, and stay where the whole model agrees.

    Every input must be moved by one entry of ``z``. A single tree is then solved outright.
    """
    reach, climbs = extremes.reach, extremes.climbs
    for tree, columns in ([*trees] * min(len(trees), 2))[:_MAX_VISITS]:
        paths = _Paths(tree, columns, X, reach)
        leaves = paths.best_leaves(tree.value[:, target, 0])
        kept = paths.enter(leaves, extremes.rows, extremes.z)
        allowed = reach.project(kept, extremes.rows)
        offer(extremes, function, climbs, allowed)
        if (short := (allowed != kept).any(axis=1)).any():
            # The earlier moves leave no room for this one, so try it alone.
            alone = paths.enter(leaves[short], extremes.rows[short], np.zeros_like(kept[short]))
            offer(extremes, function, climbs[short], reach.project(alone, extremes.rows[short]))


class _Paths:
    """One tree, with the condition for entering each node from its parent."""

    def __init__(self, tree: Any, columns: Indices, X: Array, reach: Reach) -> None:
        assert reach.axes is not None
        self.X, self.threat = X, reach.balls[0]
        self.margin = 1e-9 * np.abs(reach.axes[1])
        self.left, self.right = tree.children_left, tree.children_right
        splits = np.flatnonzero(self.left >= 0)
        self.parent: Indices = np.zeros(tree.node_count, dtype=np.intp)
        self.parent[self.left[splits]] = self.parent[self.right[splits]] = splits
        self.side = np.full(tree.node_count, -1.0)
        self.side[self.right[splits]] = 1.0
        self.feature = columns[np.maximum(tree.feature, 0)[self.parent]]
        self.axis, self.slope = (each[self.feature] for each in reach.axes)
        self.threshold = tree.threshold[self.parent]
        self.entrance = _just_beyond(self.threshold, self.side)
        self.superseded = self._superseded()

    def best_leaves(self, values: Array) -> Indices:
        """Return each row's lowest reachable leaf, then each row's highest."""
        n_rows = len(self.X)
        best, chosen = np.full((2, n_rows), -math.inf), np.zeros((2, n_rows), dtype=np.intp)
        for rows, leaves in self._reachable():
            for end, heights in enumerate((-values[leaves], values[leaves])):
                np.maximum.at(best[end], rows, heights)
                winners = heights == best[end, rows]
                chosen[end, rows[winners]] = leaves[winners]
        return chosen.ravel()

    def enter(self, leaves: Indices, rows: Indices, z: Array) -> Array:
        """Return the points nearest to ``z`` that put each row in its leaf."""
        z, points, nodes = z.copy(), np.arange(len(z)), leaves
        while (below_root := nodes > 0).any():
            points, nodes = points[below_root], nodes[below_root]
            free = self.slope[nodes] != 0
            slope, index = self.slope[nodes[free]], (points[free], self.axis[nodes[free]])
            towards = self.side[nodes[free]] * np.sign(slope)
            least = self._shortfall(nodes[free], rows[points[free]]) / np.abs(slope)
            z[index] = towards * np.maximum(towards * z[index], least)
            nodes = self.parent[nodes]
        return z

    def _reachable(self) -> Iterator[tuple[Indices, Indices]]:
        """Yield pairs of a row and a leaf that an allowed change leads to."""
        threat, n_rows = self.threat, len(self.X)
        # A path is a row, a node, the share of the radius spent and the number of moved features.
        pending: list[list[Any]] = [
            [np.arange(n_rows), np.zeros(n_rows, np.intp), *np.zeros((2, n_rows))]
        ]
        while pending:
            rows, nodes, spent, moved = pending.pop()
            at_leaf = self.left[nodes] < 0
            yield rows[at_leaf], nodes[at_leaf]
            nodes = np.concatenate([self.left[nodes[~at_leaf]], self.right[nodes[~at_leaf]]])
            rows, spent, moved = (np.tile(each[~at_leaf], 2) for each in (rows, spent, moved))
            share, earlier = self._share(nodes, rows), self._share(self.superseded[nodes], rows)
            moved += (share > 0) & (earlier == 0)
            if threat.p < math.inf:
                spent += np.minimum(share, 1.0) ** threat.p - earlier**threat.p
            allowed = (share <= 1) & (spent <= 1) & (moved <= (threat.max_features or math.inf))
            paths = [each[allowed] for each in (rows, nodes, spent, moved)]
            for start in range(0, len(paths[0]), _MAX_PATHS):
                pending.append([each[start : start + _MAX_PATHS] for each in paths])

    def _shortfall(self, nodes: Indices, rows: Indices) -> Array:
        """Return how far each row's input is from meeting the node's condition; <= 0 if it does."""
        inputs, side = self.X[rows, self.feature[nodes]], self.side[nodes]
        meets = ((inputs.astype(np.float32) > self.threshold[nodes]) == (side > 0)) | (nodes == 0)
        # Near zero, float32 is finer than the rounding of an input plus its change.
        distance = side * (self.entrance[nodes] - inputs) + self.margin[self.feature[nodes]]
        return np.asarray(np.where(meets, np.minimum(distance, 0.0), distance))

    def _share(self, nodes: Indices, rows: Indices) -> Array:
        """Return the share of the radius that meeting each node's condition takes."""
        needed = np.maximum(self._shortfall(nodes, rows), 0.0)
        room = np.abs(self.slope[nodes])
        share: Array = np.where(needed > 0, math.inf, 0.0)
        np.divide(needed, room, out=share, where=room > 0)
        return share

    def _superseded(self) -> Indices:
        """Return the nearest ancestor with a weaker form of each node's condition, or the root."""
        ancestors, searching = self.parent.copy(), np.arange(len(self.parent))
        while len(searching):
            at = ancestors[searching]
            alike = (self.feature[at] == self.feature[searching]) & (
                self.side[at] == self.side[searching]
            )
            searching = searching[(at > 0) & ~alike]
            ancestors[searching] = self.parent[ancestors[searching]]
        return np.asarray(ancestors)


def _just_beyond(thresholds: Array, sides: Array) -> Array:
    """Return inputs on the given side of each split, after the tree rounds them to float32."""
    # A split that only separates missing values has an infinite threshold.
    thresholds = np.clip(thresholds, -1e38, 1e38)
    nearest = thresholds.astype(np.float32)
    below = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    spacing = np.nextafter(below, np.float32(np.inf)).astype(np.float64) - below
    return np.asarray(below + spacing * (0.5 + 0.01 * sides))
