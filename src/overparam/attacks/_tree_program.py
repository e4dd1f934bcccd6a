"""The largest value of pruned trees, by branch and bound on HiGHS's linear programmes.

There is a binary for each cut, 1 if the input lies above it, and a weight for each box. A split
divides a box's weight between its parts, and no part weighs more than its binaries allow
(Kantchelian, Tygar and Joseph, 2016; Mišić, 2020). Trees share the weights of equal boxes, which
makes the programme smaller and its relaxation tighter.

The branching is done here, since HiGHS's own can be limited only by time or by nodes, of which the
first alone may take seconds. Work is counted in units of about a microsecond on one core.
"""

import heapq
import math
from itertools import count
from typing import NamedTuple

import highspy
import numpy as np

from overparam._typing import Array, Indices, Mask
from overparam.attacks._tree_pruning import FULL, Neighbourhood, Pruned, Pruner

_GAP = 1e-9
"""A bound within this share of all the leaves' sizes is met; HiGHS resolves a tenth of that."""
FRACTIONAL = 1e-6
"""A binary that is further from 0 and 1 than the solver's tolerance for feasibility."""
_SOLVE_WORK, _ENTRY_WORK = 150.0, 0.1
"""What it costs to start a solve and check its bound: in all, and for each entry of the matrix."""
_PIVOT_WORK, _PIVOT_ROW_WORK = 5.0, 0.004
"""What a step of the simplex method costs: in all, and for each row."""
_MOVE_WORK, _MOVE_FACE_WORK = 40.0, 0.03
"""What a step of the local search costs: in all, and for each face of a box."""
_SOLVER_SHARE = 0.8
"""The rest of a step's work is kept for the local search, in case the solver does not finish."""
_OPTIONS: dict[str, bool | float | str] = {
    "output_flag": False,
    "presolve": "off",
    "simplex_scale_strategy": 0,
    "dual_feasibility_tolerance": _GAP / 10,
}


class Relaxation(NamedTuple):
    """A linear programme's answer. Where the work ran out, only ``bound`` is of use."""

    bound: float
    values: Array
    pressure: Array
    """How hard the constraints pull on each variable."""
    is_optimal: bool
    work: float


class LinearProgram:
    """The largest ``gains @ x`` within rows that stay, and limits on ``x`` that change."""

    def __init__(self, gains: Array) -> None:
        self.gains, self._highs = gains, highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in _OPTIONS.items():
            self._highs.setOptionValue(name, value)
        self._all = np.arange(len(gains), dtype=np.int32)
        self._unit = float(np.abs(gains).max()) or 1.0
        self._highs.addVars(len(gains), np.zeros(len(gains)), np.ones(len(gains)))
        self._highs.changeColsCost(len(gains), self._all, -gains / self._unit)
        self._rows, self._columns = np.zeros((2, 0), np.intp)
        self._entries, self._upper, self._is_equal = np.zeros(0), np.zeros(0), np.zeros(0, bool)

    def require(
        self, columns: Indices, entries: Array, upper: Array | float, *, equal: bool = False
    ) -> None:
        """Add a row ``entries[i] @ x[columns[i]] <= upper[i]`` for each i, or an equation."""
        entries, upper = entries + np.zeros(columns.shape), upper + np.zeros(len(columns))
        rows, places = np.nonzero(entries)
        columns, entries = columns[rows, places], entries[rows, places]
        lower, starts = (
            upper if equal else upper - math.inf,
            rows.searchsorted(np.arange(len(upper))),
        )
        self._highs.addRows(len(upper), lower, upper, len(rows), starts, columns, entries)
        self._rows = np.concatenate([self._rows, len(self._upper) + rows])
        self._columns = np.concatenate([self._columns, columns])
        self._entries = np.concatenate([self._entries, entries])
        self._upper = np.concatenate([self._upper, upper])
        self._is_equal = np.concatenate([self._is_equal, np.full(len(upper), equal)])

    def solve(self, limits: Array, work: float) -> Relaxation:
        """Solve from the last basis. The bound is by weak duality, so no tolerance can spoil it."""
        highs, size, (lower, upper) = self._highs, len(self.gains), limits
        pivot = _PIVOT_WORK + _PIVOT_ROW_WORK * len(self._upper)
        highs.changeColsBounds(size, self._all, lower, upper)
        highs.setOptionValue("simplex_iteration_limit", int(min(max(work / pivot, 1), 2**30)))
        highs.run()
        status, found = highs.getModelStatus(), highs.getSolution()
        pivots = max(highs.getInfoValue("simplex_iteration_count")[1], 0)
        spent = _SOLVE_WORK + _ENTRY_WORK * len(self._entries) + pivot * pivots
        if status == highspy.HighsModelStatus.kInfeasible:
            return Relaxation(-math.inf, lower, lower, False, spent)
        if not found.dual_valid:
            return Relaxation(math.inf, lower, lower, False, spent)
        prices = -self._unit * np.array(found.row_dual)
        prices = np.where(self._is_equal, prices, np.maximum(prices, 0.0))
        forces = self._entries * prices[self._rows]
        profits = self.gains - np.bincount(self._columns, forces, size)
        bound = prices @ self._upper + np.maximum(profits * lower, profits * upper).sum()
        pressure = np.bincount(self._columns, np.abs(forces), size).astype(float)
        is_optimal = status == highspy.HighsModelStatus.kOptimal
        return Relaxation(float(bound), np.array(found.col_value), pressure, is_optimal, spent)


class Grid:
    """One row's cuts, the cells between them, and its boxes.

    An *axis* is an input that has cuts. Cells are numbered through all axes in turn, and a *point*
    is a cell on each axis. The variables are the cuts, a constant 0, and the boxes, of which the
    first is the whole region and so a constant 1.
    """

    def __init__(self, pruner: Pruner, region: Neighbourhood, row: int, pruned: Pruned) -> None:
        cuts, keys, values = pruned.splits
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
        self._list_faces(boxes, places, np.where(firsts < boxes[:2].size, firsts, 0))

    def _list_faces(self, boxes: Indices, places: Indices, parts: Indices) -> None:
        """List the cells that each box spans on each axis, from one part that it came up as."""
        axis = np.tile(self.cut_axis[places[1]], 2)[parts]
        below, above = places[:2].ravel()[parts], places[1:].ravel()[parts]
        cells = np.concatenate([self.cell_below, [0, 0]])
        first = np.where(below < self.n_cuts, cells[below] + 1, self.ends[0, axis])
        last = np.where(above < self.n_cuts, cells[above], self.ends[1, axis])
        parent, owners = np.tile(boxes[2], 2)[parts], np.arange(1, self.n_boxes)
        pairs = [np.array([owners, owners])]
        while pairs[-1].size:
            owners, ancestors = pairs[-1][0], parent[pairs[-1][1]]
            pairs.append(np.array([owners, ancestors])[:, ancestors > 0])
        owners, ancestors = np.hstack(pairs)
        self._paths = owners, ancestors
        # On each axis the nearest ancestor comes first, and it is the narrowest.
        kept = np.unique(owners * len(self.inputs) + axis[ancestors], return_index=True)[1]
        self._faces = owners[kept], *(each[ancestors[kept]] for each in (axis, first, last))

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
        totals = np.bincount(self._paths[0], weights[self._paths[1]], self.n_boxes)
        totals[self._boxes[2]] = -np.inf
        _, axis, first, last = (each[self._faces[0] == totals.argmax()] for each in self._faces)
        point = self.start.copy()
        point[axis] = point[axis].clip(first, last)
        return point

    @property
    def move_work(self) -> float:
        """The cost of `value_and_gains`."""
        return _MOVE_WORK + _MOVE_FACE_WORK * len(self._faces[0])


class BranchAndBound:
    """The search for one end of a row's range: 0 is the lower, and 1 the upper.

    Attributes
    ----------
    point : ndarray
        The best found so far.
    """

    def __init__(self, grid: Grid, end: int) -> None:
        self.grid, self._sign = grid, 2.0 * end - 1
        self._weights, self._constant = self._sign * grid.values[end], grid.pruned.constant[end]
        self._gap = _GAP * float(np.abs(self._weights).sum())
        self.point, self._best = grid.start, grid.value_and_gains(self._weights, grid.start)[0]
        self._program: LinearProgram | None = None
        self._order, self._work, self._allowed = count(), 0.0, 0.0
        # Open nodes, the highest bound first and among equals the latest.
        self._open: list[tuple[float, int, Indices]] = []
        self._unresolved, self.steps = -math.inf, 0
        self._queue(self._sign * (grid.pruned.limits[end] - self._constant), grid.ends)
        # Where only one tree can change, this attains the first bound.
        if grid.fits(point := grid.best_leaf(self._weights)):
            self._improve(point, -math.inf)

    @property
    def attained(self) -> float:
        """The sum at `point`."""
        return float(self._constant + self._sign * self._best)

    @property
    def bound(self) -> float:
        """A sum that no point passes. It is `attained` once the search is complete."""
        highest = max(self._unresolved, -self._open[0][0] if self._open else -math.inf)
        if highest <= self._best + self._gap:
            return self.attained
        # The gap covers the rounding of the sums, which must not turn a tied vote into a lead.
        return float(self._constant + self._sign * (highest + self._gap))

    @property
    def can_step(self) -> bool:
        """Whether a node is left that may hold a better point."""
        return bool(self._open) and -self._open[0][0] > self._best + self._gap

    def step(self, work: float) -> float:
        """Solve the most promising node within about ``work``, and return the work done."""
        negated, _, span = heapq.heappop(self._open)
        self._work, self._allowed, self.steps = 0.0, work, self.steps + 1
        found = self._solve(self._limits(span))
        bound = min(-negated, found.bound)
        if bound <= self._best + self._gap:
            return self._work
        if found.is_optimal:
            self._settle(span, bound, found)
            return self._work
        self._queue(bound, span)
        self._improve(self.point, bound)
        return max(self._work, work)

    def _queue(self, bound: float, span: Indices | None) -> None:
        if span is not None:
            heapq.heappush(self._open, (-bound, -next(self._order), span))

    def _build(self) -> LinearProgram:
        program = LinearProgram(np.concatenate([np.zeros(self.grid.n_cuts + 1), self._weights]))
        self.grid.constrain(program)
        return program

    def _limits(self, span: Indices) -> Array:
        """Return the least and the most that each variable may be."""
        n = self.grid.n_cuts
        limits = np.zeros((2, n + 1 + self.grid.n_boxes))
        limits[:, :n], limits[0, n + 1], limits[1, n + 1 :] = self.grid.sides(span), 1.0, 1.0
        return limits

    def _solve(self, limits: Array) -> Relaxation:
        if self._program is None:
            self._program = self._build()
            self._work += 2 * _SOLVE_WORK
        found = self._program.solve(limits, _SOLVER_SHARE * self._allowed - self._work)
        self._work += found.work
        return found

    def _settle(self, span: Indices, bound: float, found: Relaxation) -> None:
        """Try the point nearest to a relaxed solution, or else only the moves that it completes."""
        grid, sides = self.grid, found.values[: self.grid.n_cuts]
        if not grid.fits(point := grid.point(sides > 0.5)):
            point = grid.point(sides > np.where(grid.sides(grid.start), FRACTIONAL, 1 - FRACTIONAL))
        self._improve(point if grid.fits(point) else grid.start, bound)
        self._branch(span, bound, found)

    def _improve(self, point: Indices, bound: float) -> None:
        """Make the best move along one axis until none gains."""
        grid = self.grid
        while True:
            value, gains = grid.value_and_gains(self._weights, point)
            self._work += grid.move_work
            if value > self._best:
                self.point, self._best = point, value
            if value + self._gap >= bound or self._work > self._allowed:
                return
            cell = np.argmax(gains := gains * grid.affordable(point))
            if gains[cell] <= self._gap:
                return
            point = point.copy()
            point[grid.cell_axis[cell]] = cell

    def _narrowed(self, span: Indices) -> Indices | None:
        return self.grid.narrowed(span)

    def _branch(self, span: Indices, bound: float, found: Relaxation) -> None:
        if bound <= self._best + self._gap:
            return
        grid = self.grid
        sides, pressure = found.values[: grid.n_cuts], found.pressure[: grid.n_cuts]
        first, last = grid.sides(span)
        if (first == last).all():
            self._unresolved = max(self._unresolved, bound)
            return
        scores = (np.minimum(sides, 1 - sides) + FRACTIONAL) * (pressure + self._gap)
        cut = np.argmax(np.where(first == last, -1.0, scores))
        for side in (0, 1):
            part = span.copy()
            part[1 - side, grid.cut_axis[cut]] = grid.cell_below[cut] + side
            self._queue(bound, self._narrowed(part))
