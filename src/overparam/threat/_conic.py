"""The largest rise at one row when a basis or a sum meets bounds: a small conic program."""

import math
from collections.abc import Sequence
from typing import Any

import clarabel
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from overparam._typing import Array, Indices
from overparam.threat._ball import Ball
from overparam.threat._norms import dual_exponent, lp_norm, maximiser

_TOLERANCE = 1e-11
"""Asked of the solver. Its answer is checked, so one that falls short only widens a bracket."""


class _Program:
    """Constraints ``constants - A @ x in cones``, gathered entry by entry."""

    def __init__(self) -> None:
        self.gains: list[Array] = []
        self.cones: list[Any] = []
        self.constants: list[Array] = []
        self.entries: list[Sequence[Any]] = []

    def variables(self, gains: Array) -> Indices:
        """Add a variable for each gain in the objective."""
        start = sum(map(len, self.gains))
        self.gains.append(gains)
        return start + np.arange(len(gains))

    def constraints(self, constants: Array, cones: Sequence[Any] | None = None) -> Indices:
        """Add a constraint for each constant; by default, ``A @ x <= constants``."""
        start = sum(map(len, self.constants))
        self.constants.append(constants)
        self.cones += cones or [clarabel.NonnegativeConeT(len(constants))]
        return start + np.arange(len(constants))

    def put(self, constraints: ArrayLike, variables: ArrayLike, values: ArrayLike) -> None:
        """Set entries of A."""
        self.entries.append([*map(np.ravel, np.broadcast_arrays(constraints, variables, values))])

    def limit_norm(self, z: Indices, p: float, size: float = 1.0) -> None:
        """Require ``||z||_p <= size``."""
        n = len(z)
        if p == 2:
            cone = self.constraints(np.r_[size, np.zeros(n)], [clarabel.SecondOrderConeT(n + 1)])
            self.put(cone[1:], z, 1.0)
        elif p == math.inf:
            self.put(self.constraints(np.full(2 * n, size)).reshape(2, n), z, [[1.0], [-1.0]])
        else:
            shares = self.variables(np.zeros(n))
            self.put(self.constraints(np.array([size])), shares, 1.0)
            if p == 1:
                sides = self.constraints(np.zeros(2 * n)).reshape(2, n)
                self.put(sides, z, [[1.0], [-1.0]])
                self.put(sides, shares, -1.0)
            else:
                cones = self.constraints(np.tile([0, size, 0], n), [clarabel.PowerConeT(1 / p)] * n)
                self.put(cones[::3], shares, -1.0)
                self.put(cones[2::3], z, 1.0)

    def maximise(self) -> tuple[Array, Array]:
        """Return the variables, and the multiplier of each constraint."""
        gains, constants = np.concatenate(self.gains), np.concatenate(self.constants)
        rows, columns, values = map(np.concatenate, zip(*self.entries, strict=True))
        A = sparse.csc_matrix((values, (rows, columns)), shape=(len(constants), len(gains)))
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = _TOLERANCE
        linear = sparse.csc_matrix((len(gains), len(gains)))
        solution = clarabel.DefaultSolver(
            linear, -gains, A, constants, self.cones, settings
        ).solve()
        return np.nan_to_num(solution.x), np.nan_to_num(solution.z)


def solve_row(
    balls: Sequence[Ball], gains: Array, cells: Indices, weights: Array, room: Array, used: Array
) -> tuple[Array, Array]:
    """Maximise ``gains @ z`` over the balls, with ``weights * change[cells] <= room``.

    Entries that are 0 in ``used`` stay 0. ``max_features`` is relaxed to the l1 norm that it
    implies. Returns ``z``, and the multiplier of each of ``cells``.
    """
    program, z = _Program(), np.zeros(len(gains))
    limits = program.constraints(room)
    layouts = []
    for ball in balls:
        entries = np.arange(ball.entries.start, ball.entries.stop)
        if ball.columns is None:
            is_single = used[entries] > 0
        else:
            columns = entries - entries[0] if isinstance(ball.columns, slice) else ball.columns
            is_single = (np.isin(columns, cells) | bool(ball.max_features)) & (used[entries] > 0)
        # The entries that meet no bound move together, so one variable stands for them all.
        single, pooled = entries[is_single], entries[~is_single & (used[entries] > 0)]
        q = dual_exponent(ball.p)
        variables = program.variables(np.r_[gains[single], lp_norm(gains[pooled], q)])
        program.limit_norm(variables, ball.p)
        if len(single) > ball.count:
            program.limit_norm(variables, 1, ball.count ** (1 / q))
        if ball.columns is None:
            slopes = ball.matrix[is_single][:, cells] * weights
            program.put(limits, variables[:-1, None], slopes)
        else:
            moved = np.isin(cells, columns[is_single])
            at = np.searchsorted(columns[is_single], cells[moved])
            program.put(limits[moved], variables[at], ball.matrix[is_single][at] * weights[moved])
        layouts.append((single, pooled, variables, ball.p))
    x, multipliers = program.maximise()
    for single, pooled, variables, p in layouts:
        z[single] = x[variables[:-1]]
        if len(pooled):
            z[pooled] = x[variables[-1]] * maximiser(gains[pooled], p)
    return z, np.maximum(multipliers[limits], 0.0)
