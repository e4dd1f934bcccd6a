"""Branch and bound for trees whose inputs move together: by a basis, a sum or a projection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from overparam._typing import Array, Indices, Matrix
from overparam.attacks._linear_program import LinearProgram, Relaxation
from overparam.attacks._tree_grid import Grid
from overparam.attacks._tree_pruning import Vicinity
from overparam.attacks._tree_search import FRACTIONAL, BranchAndBound
from overparam.models import Reach

SLACK = 1e-9
"""As a share of an input's range. It keeps rounding from ruling a cell out, or a witness in."""
_FIRST_TANGENTS = (-1.0, -0.5, -0.2, 0.2, 0.5, 1.0)
"""Where ``|z| ** p`` is first bounded from below. Solutions that leave the ball add more."""
_TANGENT_ROUNDS = 6
"""Each round quarters how far the relaxed ball sticks out around a solution."""
_MOST_SLOPES, _MOST_PAIRS = 2**14, 2**18
"""Beyond so many slopes, or pairs of an axis and an entry, one step takes a row's whole budget."""


class RowLinks(NamedTuple):
    """How the unit balls of ``z`` move one row's axes."""

    entries: Indices
    """The entries of ``z`` that move any of them."""
    slopes: Array
    """Shape (n_axes, len(entries))."""
    balls: Sequence[tuple[Any, Indices]]
    """Each ball, with the positions of its own among ``entries``."""
    limits: Array
    """The least and the largest value of each entry."""
    box: Array
    """The lowest value, the row's own, and the highest on each axis."""


@dataclass(frozen=True, eq=False)
class SharedLinks:
    """How ``z`` moves the inputs, at every row."""

    reach: Reach
    slopes: Matrix
    """Sparse, of shape (n_inputs, reach.size). Inputs that no tree tests have none."""

    def of_row(self, row: int, inputs: Indices, region: Vicinity) -> RowLinks | None:
        """Return the links of some inputs; None if they are too many, or differ at this row."""
        reach, slopes = self.reach, self.slopes[inputs]
        entries = np.unique(slopes.indices)
        has_gaps = reach.missing is not None and reach.missing[row, reach.widths > 0].any()
        if has_gaps or slopes.nnz > _MOST_SLOPES or len(inputs) * len(entries) > _MOST_PAIRS:
            return None
        spans = [
            (ball, np.searchsorted(entries, [ball.entries.start, ball.entries.stop]))
            for ball in reach.balls
        ]
        return RowLinks(
            entries,
            slopes[:, entries].toarray(),
            [(ball, np.arange(*span)) for ball, span in spans if span[0] < span[1]],
            np.array([side[row, entries] for side in reach.z_limits]),
            np.array([side[row, inputs] for side in (region.low, region.centre, region.high)]),
        )


class LinkedSearch(BranchAndBound):
    """A search whose programme also holds ``z``, the powers of its entries, and a depth.

    The depth is 0, except while a witness is sought as deep inside a chosen cell as possible.

    Attributes
    ----------
    z : ndarray
        Inside the balls, and leading to `point`.
    """

    def __init__(self, grid: Grid, end: int, links: RowLinks) -> None:
        super().__init__(grid, end)
        low, centre, high = links.box[:, grid.cell_axis]
        # Changes are measured in each axis's range, which keeps the programme well scaled.
        ends = np.array([grid.above, grid.up_to]).clip(low, high)
        self._cells, self._links = (ends - centre) / (high - low), links
        self._slopes = links.slopes / (links.box[2] - links.box[0])[:, None]
        self.z = np.zeros(links.slopes.shape[1])
        first = grid.n_cuts + 1 + grid.n_boxes
        self._z, self._powers = first + np.arange(2 * len(self.z)).reshape(2, -1)
        self._depth = first + 2 * len(self.z)

    def _build(self) -> LinearProgram:
        grid, gains = self.grid, np.zeros(self._depth + 1)
        gains[grid.n_cuts + 1 : self._z[0]], gains[-1] = self._weights, np.abs(self._weights).max()
        self._program = program = LinearProgram(gains)
        grid.constrain(program)
        on_axis = grid.cut_axis == np.arange(len(grid.inputs))[:, None]
        columns = np.r_[: grid.n_cuts, self._z, self._depth]
        for sign, edges in zip((1.0, -1.0), self._cells, strict=True):
            steps = on_axis * np.diff(edges)[grid.cell_below]
            entries = np.c_[sign * steps, -sign * self._slopes, np.ones(len(steps))]
            upper = SLACK - sign * edges[grid.ends[0]]
            program.require(np.broadcast_to(columns, entries.shape), entries, upper)
        for ball, entries in self._links.balls:
            if ball.p < math.inf:
                program.require(np.r_[self._powers[entries], self._depth][None], np.ones(1), 1.0)
                for touching in (-1.0, 1.0) if ball.p == 1 else _FIRST_TANGENTS:
                    self._add_tangents(entries, np.full(len(entries), touching), ball.p)
        return program

    def _add_tangents(self, entries: Indices, touching: Array, p: float) -> None:
        assert self._program is not None
        slopes = p * np.sign(touching) * np.abs(touching) ** (p - 1)
        self._program.require(
            np.c_[self._z[entries], self._powers[entries]],
            np.c_[slopes, -np.ones(len(slopes))],
            (p - 1) * np.abs(touching) ** p,
        )

    def _tighten(self, values: Array) -> bool:
        """Cut off a solution that lies outside a round ball; return whether it did."""
        is_outside = False
        for ball, entries in self._links.balls:
            z = values[self._z[entries]]
            if 1 < ball.p < math.inf and np.sum(powers := np.abs(z) ** ball.p) > 1 + FRACTIONAL:
                is_short = powers > values[self._powers[entries]] + FRACTIONAL / (2 * len(z))
                self._add_tangents(entries[is_short], z[is_short], ball.p)
                is_outside |= bool(is_short.any())
        return is_outside

    def _limits(self, span: Indices) -> Array:
        powers = np.tile([[0.0], [1.0]], len(self.z))
        return np.hstack([super()._limits(span), self._links.limits, powers, np.zeros((2, 1))])

    def _settle(self, span: Indices, bound: float, found: Relaxation) -> None:
        sides = found.values[: self.grid.n_cuts]
        self._offer(found.values)
        if np.minimum(sides, 1 - sides).max() > FRACTIONAL:
            self._branch(span, bound, found)
            return
        is_tighter = self._tighten(found.values)
        limits = self._limits(np.tile(self.grid.point(sides > 0.5), (2, 1)))
        limits[1, self._depth] = 1.0
        for _ in range(_TANGENT_ROUNDS):
            if bound <= self._best + self._gap or not (deepest := self._solve(limits)).is_optimal:
                break
            self._offer(deepest.values)
            if not self._tighten(deepest.values):
                break
            is_tighter = True
        if is_tighter or self._work > self._allowed / 2:
            self._queue(bound, span)
        else:
            # The cell only touches the threat, or needs more entries than max_features allows.
            self._unresolved = max(self._unresolved, bound)

    def _improve(self, point: Indices, bound: float) -> None:
        """Do nothing: no input moves by itself."""

    def _offer(self, values: Array) -> None:
        grid, z = self.grid, values[self._z].clip(*self._links.limits)
        for ball, entries in self._links.balls:
            z[entries] = ball.project(z[None, entries])[0]
        # The solver's vertices lie on cuts, where rounding would choose the side.
        z *= 1 - FRACTIONAL
        beyond = (self._slopes @ z)[grid.cut_axis] - self._cells[1, grid.cell_below]
        point = grid.point(np.where(z.any(), beyond > 0, grid.sides(grid.start)))
        self._work += 3 * grid.move_work
        if (value := grid.value_and_gains(self._likely, point)[0]) > self._best:
            self.point, self._best, self.z = point, value, z

    def _narrowed(self, span: Indices) -> Indices | None:
        """Drop the cells that are out of reach once the others limit each entry of ``z``."""
        slopes, (low, high) = self._slopes, self._links.limits
        terms = np.sort([slopes * low, slopes * high], axis=0)
        # Each term must make up what the other terms leave, at their best.
        wanted = self._cells[[[0], [1]], span] + [[-2 * SLACK], [2 * SLACK]]
        needed = (wanted - terms[::-1].sum(axis=2))[..., None] + terms[::-1]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ends = np.where(slopes > 0, needed, needed[::-1]) / slopes
        low = np.maximum(low, ends[0].max(axis=0, where=slopes != 0, initial=-1.0))
        high = np.minimum(high, ends[1].min(axis=0, where=slopes != 0, initial=1.0))
        self._work += self.grid.move_work + slopes.size / 20
        if (low > high).any():
            return None
        terms = np.sort([slopes * low, slopes * high], axis=0)
        least, most = terms.sum(axis=2)[:, self.grid.cell_axis]
        is_met = (self._cells[0] <= most + SLACK) & (self._cells[1] >= least - SLACK)
        return self.grid.within(span, is_met)
