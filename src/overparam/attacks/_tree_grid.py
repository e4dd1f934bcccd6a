"""One row's pruned trees as an integer programme, and the value of its points.

There is a binary for each cut, 1 if the input lies above it, and a weight for each box. A split
divides a box's weight between its parts, and no part weighs more than its binaries allow
(Kantchelian, Tygar and Joseph, 2016; Mišić, 2020). Trees share the weights of equal boxes, which
makes the programme smaller and its relaxation tighter.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from overparam._typing import Array, Indices, Mask, Matrix
from overparam.attacks._linear_program import LinearProgram, pivot_work
from overparam.attacks._tree_pruning import FULL, Pruned, Pruner, Vicinity

_MOVE_WORK, _MOVE_FACE_WORK = 50.0, 0.025
"""What a step of the local search costs: in all, and for each face of a box."""


class Grid:
    """One row's cuts, the cells between them, and its boxes.

    An *axis* is an input that has cuts. Cells are numbered through all axes in turn, and a *point*
    is a cell on each axis. The variables are the cuts, a constant 0, and the boxes, of which the
    first is the whole region and so a constant 1.

    Attributes
    ----------
    start : ndarray
        The row's own point.
    ends : ndarray of shape (2, n_axes)
        The first and the last cell of each axis. Any such pair of points is a *span*.
    part_spans : ndarray of shape (2, 2 * n_splits)
        The first and the last cell, along its axis, of each split's left and right part.
    above, up_to : ndarray of shape (n_cells,)
        The values that each cell lies between.
    values : ndarray of shape (2, n_boxes)
        The least and the most that each box adds.
    """

    def __init__(self, pruner: Pruner, region: Vicinity, row: int, pruned: Pruned) -> None:
        cuts, keys, values, _ = pruned.splits
        self.pruned, distinct = pruned, np.unique(cuts[1])
        self.n_cuts = n = len(distinct)
        self.inputs, self.cut_axis = np.unique(pruner.feature[distinct], return_inverse=True)
        self.cell_below = np.arange(n) + self.cut_axis
        sizes = np.bincount(self.cut_axis) + 1
        self.cell_axis, last = np.arange(len(sizes)).repeat(sizes), np.cumsum(sizes) - 1
        self.ends = np.array([last - sizes + 1, last])
        self.above, self.up_to = np.full((2, len(self.cell_axis)), [[-np.inf], [np.inf]])
        self.above[self.cell_below + 1] = self.up_to[self.cell_below] = pruner.threshold[distinct]
        inputs = self.inputs[self.cell_axis]
        centre = region.centre[row, inputs]
        self.start = np.flatnonzero((self.above < centre) & (centre <= self.up_to))
        self.loads = region.loads(row, inputs, self.above, self.up_to)

        keys, firsts, boxes = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        self.n_boxes, boxes = len(keys), boxes.reshape(3, -1)
        self.values = np.array(
            [np.bincount(boxes[:2].ravel(), v.ravel(), len(keys)) for v in values]
        )
        self.values[:, 0] = 0.0
        places = np.where(cuts < 0, n + 1, np.searchsorted(distinct, cuts))
        kept = np.unique(boxes[2] * n + places[1], return_index=True)[1]
        self._boxes, self._places = boxes[:, kept], places[:, kept]
        cells, axis = np.append(self.cell_below, [0, 0])[places], self.cut_axis[places[1]]
        spans = np.array(
            [
                np.where(places[:2] < n, cells[:2] + 1, self.ends[0, axis]),
                np.where(places[1:] < n, cells[1:], self.ends[1, axis]),
            ]
        )
        self.part_spans = spans.swapaxes(1, 2).reshape(2, -1)
        self._list_faces(boxes, spans, np.where(firsts < boxes[:2].size, firsts, 0))

    def _list_faces(self, boxes: Indices, spans: Indices, parts: Indices) -> None:
        """List the cells that each box spans on each axis, from one part that it came up as."""
        first, last = spans.reshape(2, -1)[:, parts]
        axis = self.cell_axis[first]
        parent, owners = np.tile(boxes[2], 2)[parts], np.arange(1, self.n_boxes)
        pairs = [np.array([owners, owners])]
        while pairs[-1].size:
            owners, ancestors = pairs[-1][0], parent[pairs[-1][1]]
            pairs.append(np.array([owners, ancestors])[:, ancestors > 0])
        owners, ancestors = np.hstack(pairs)
        self._ancestry = owners, ancestors
        # On each axis the nearest ancestor comes first, and it is the narrowest.
        kept = np.unique(owners * len(self.inputs) + axis[ancestors], return_index=True)[1]
        self._faces = owners[kept], *(each[ancestors[kept]] for each in (axis, first, last))

    @cached_property
    def paths(self) -> tuple[Matrix, Indices]:
        """A row for each leaf, with 1 at the parts on its path, and each tree's first leaf."""
        parents = self.pruned.splits.parents.repeat(2)
        parts = np.flatnonzero(np.bincount(parents + 1, minlength=len(parents) + 1)[1:] == 0)
        leaves, tops, pairs = np.arange(len(parts)), parts.copy(), []
        while len(parts):
            pairs.append((leaves, parts))
            tops[leaves], going = parts, parents[parts] >= 0
            leaves, parts = leaves[going], parents[parts[going]]
        leaves, parts = map(np.concatenate, zip(*pairs, strict=True))
        paths = sparse.csr_array((np.ones(len(parts)), (leaves, parts)))
        order = np.argsort(tops, kind="stable")
        return paths[order], np.flatnonzero(np.diff(tops[order] // 2, prepend=-1))

    def constrain(self, program: LinearProgram) -> None:
        """Add the rows that every point within reach obeys."""
        n, boxes, places = self.n_cuts, self._boxes + self.n_cuts + 1, self._places
        program.require(boxes.T, np.array([1.0, 1.0, -1.0]), 0.0, equal=True)
        sides = np.array([boxes[:2].ravel(), places[:2].ravel(), places[1:].ravel()])
        program.require(sides.T, np.array([1.0, -1.0, 1.0]), 0.0)
        ordered = np.flatnonzero(self.cut_axis[1:] == self.cut_axis[:-1])
        program.require(np.array([ordered, ordered + 1]).T, np.array([-1.0, 1.0]), 0.0)
        if len(self.loads):
            steps = np.diff(self.loads)[:, self.cell_below]
            room = FULL - self.loads[:, self.ends[0]].sum(axis=1)
            program.require(np.tile(np.arange(n), (len(steps), 1)), steps, room)

    def sides(self, point: Indices) -> Mask:
        """Return the binaries of a point."""
        return point[..., self.cut_axis] > self.cell_below

    def point(self, sides: Mask) -> Indices:
        """Return the point that has these binaries."""
        return np.asarray(self.ends[0] + np.bincount(self.cut_axis, sides).astype(np.intp))

    def fits(self, point: Indices) -> bool:
        """Return whether a point's loads are within the limits."""
        return bool((self.loads[:, point].sum(axis=1) <= FULL).all())

    def affordable(self, point: Indices) -> Mask:
        """Return the cells to which a point can move along their axis."""
        own = self.loads[:, point]
        totals = own.sum(axis=1, keepdims=True) - own[:, self.cell_axis] + self.loads
        return np.asarray((totals <= FULL).all(axis=0))

    def narrowed(self, span: Indices) -> Indices | None:
        """Return the first and last cell on each axis, less those that the loads rule out."""
        if not len(self.loads):
            return span
        if not self.fits(nearest := self.start.clip(*span)):
            return None
        return self.within(span, self.affordable(nearest))

    def within(self, span: Indices, allowed: Mask) -> Indices | None:
        """Return a span cut down to the allowed cells; None if an axis has none."""
        cells = np.arange(len(allowed))
        first = np.minimum.reduceat(np.where(allowed, cells, len(cells)), self.ends[0])
        last = np.maximum.reduceat(np.where(allowed, cells, -1), self.ends[0])
        span = np.array([np.maximum(span[0], first), np.minimum(span[1], last)])
        return span if (span[0] <= span[1]).all() else None

    def value_and_gains(self, weights: Array, point: Indices) -> tuple[float, Array]:
        """Return the weight of the boxes that hold a point, and what a move to each cell adds."""
        box, axis, first, last = self._faces
        cell, size = point[axis], len(self.cell_axis) + 1
        outside = (cell < first) | (cell > last)
        misses = np.bincount(box, outside, self.n_boxes)
        stakes = weights[box] * (misses[box] == outside)
        totals = np.cumsum(np.bincount(first, stakes, size) - np.bincount(last + 1, stakes, size))
        return float(weights @ (misses == 0)), totals[:-1] - totals[point[self.cell_axis]]

    def best_leaf(self, weights: Array) -> Indices:
        """Return the nearest point of the undivided box whose own path has the most weight."""
        totals = np.bincount(self._ancestry[0], weights[self._ancestry[1]], self.n_boxes)
        totals[self._boxes[2]] = -np.inf
        _, axis, first, last = (each[self._faces[0] == totals.argmax()] for each in self._faces)
        point = self.start.copy()
        point[axis] = point[axis].clip(first, last)
        return point

    @property
    def solve_work(self) -> float:
        """The cost of the first programme, in which a split has three rows and takes two steps."""
        n_splits = len(self._boxes[0])
        return 2 * n_splits * pivot_work(3 * n_splits + self.n_cuts)

    @property
    def move_work(self) -> float:
        """The cost of `value_and_gains`."""
        return _MOVE_WORK + _MOVE_FACE_WORK * len(self._faces[0])
