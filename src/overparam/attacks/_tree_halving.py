"""Branch and bound for trees under a threat of few directions, by halving boxes of ``z``.

In a small box most splits have one side, so the sum of each tree's best leaf is a tight bound.
"""

import math

import numpy as np

from overparam._typing import Array, Indices
from overparam.attacks._tree_grid import Grid
from overparam.attacks._tree_links import SLACK, LinkedSearch, RowLinks
from overparam.threat import lp_norm

MOST_DIRECTIONS = 4
"""With more, a row's budget halves each too few times to beat the linear programme."""
_BATCH = 16
"""The boxes that are halved at once, which hides NumPy's overhead."""
_BATCH_WORK, _PART_WORK = 400.0, 0.02
"""What a batch costs: in all, and for each box and part of a split."""


class HalvingSearch(LinkedSearch):
    """A search whose nodes are boxes of ``z``, and which needs no linear programme."""

    def __init__(self, grid: Grid, end: int, links: RowLinks) -> None:
        super().__init__(grid, end, links)
        self._open[0] = (*self._open[0][:2], links.limits)
        paths, self._trees = grid.paths
        self._paths = paths.astype(np.float32)
        values = self._sign * grid.pruned.splits.values
        self._leaves, self._likely_leaves = (
            paths @ v.T.ravel() for v in (values[end], values.mean(0))
        )
        self._cuts = self._cells[1, grid.cell_below]
        self._firsts = np.flatnonzero(np.diff(grid.cut_axis, prepend=-1))

    def step(self, work: float) -> float:
        """Halve the most promising boxes along the entry that moves the inputs most."""
        self.steps += 1
        taken = [self._pop() for _ in range(_BATCH) if self.is_open]
        limits, boxes = (np.repeat(field, 2, axis=0) for field in zip(*taken, strict=True))
        count, widths = np.arange(len(boxes)), boxes[:, 1] - boxes[:, 0]
        entry = np.argmax(widths * np.abs(self._slopes).sum(axis=0), axis=1)
        boxes[count, count % 2, entry] = boxes[count, :, entry].mean(axis=1)
        z, nearest = boxes.mean(axis=1), np.clip(0.0, boxes[:, 0], boxes[:, 1])
        centres, radii = z @ self._slopes.T, (boxes[:, 1] - z) @ np.abs(self._slopes).T + SLACK
        first, last = self._points(centres - radii), self._points(centres + radii)
        bounds = np.minimum(limits, self._best_sums(self._leaves, first, last))
        # Trees may disagree about a last cut however small the box, so both of its sides are tried.
        lone = np.flatnonzero((last - first).sum(axis=1) == 1)
        sides = np.vstack([first[lone], last[lone]])
        bounds[lone] = self._best_sums(self._leaves, sides, sides).reshape(2, -1).max(axis=0)
        for ball, entries in self._links.balls:
            own = nearest[:, entries]
            is_outside = (lp_norm(own, ball.p) > 1) | (np.count_nonzero(own, axis=1) > ball.count)
            bounds[is_outside] = -math.inf
            z[:, entries] = ball.project(z[:, entries])
        points = self._points(z @ self._slopes.T)
        values = self._best_sums(self._likely_leaves, points, points)
        if values[best := values.argmax()] > self._best:
            self.point, self._best, self.z = points[best], float(values[best]), z[best]
        for bound, box, width in zip(bounds.tolist(), boxes, widths.max(axis=1), strict=True):
            if width < SLACK:
                self._unresolved = max(self._unresolved, bound)
            elif bound > self._best:
                self._queue(bound, box)
        n_spans = 2 * len(boxes) + len(sides)
        return _BATCH_WORK + _PART_WORK * len(self.grid.part_spans[0]) * n_spans

    def _points(self, changes: Array) -> Indices:
        """Return the cells that changes of the axes lead to."""
        is_above = changes[:, self.grid.cut_axis] > self._cuts
        return np.asarray(self.grid.ends[0] + np.add.reduceat(is_above, self._firsts, 1, np.intp))

    def _best_sums(self, leaves: Array, first: Indices, last: Indices) -> Array:
        """Return, for each span, the sum of each tree's best leaf in it."""
        low, high = self.grid.part_spans
        axis = self.grid.cell_axis[low]
        is_barred = (low[:, None] > last.T[axis]) | (high[:, None] < first.T[axis])
        values = np.where(self._paths @ is_barred > 0, -np.inf, leaves[:, None])
        return np.asarray(np.maximum.reduceat(values, self._trees).sum(axis=0))
