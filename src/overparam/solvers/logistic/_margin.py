"""Quick methods for the largest margin on wide data, under an l2 or an l-infinity ball."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import linalg

from overparam._typing import Array, Indices
from overparam.solvers._linear_systems import BorderedSystem, jittered_cholesky
from overparam.solvers._penalty import Penalty
from overparam.solvers.logistic._interior_point import interior_steps
from overparam.solvers.logistic._newton import PIVOT_ROUNDS, newton_steps
from overparam.solvers.logistic._problem import LogisticProblem, Plane, Steps
from overparam.threat import Threat

COLUMNS_PER_ROW = 3
"""An l1 solution uses at most one column for each row, and so many likely ones mostly hold it."""
_RANKING_PENALTY = 0.02
"""As a share of the penalty that leaves nothing. The lasso's dual is then like the margin's."""
_RANKING_STEPS = 12
_INSIDE = 1 - 1e-10
"""A margin that is closer to 1 than this differs from it by rounding."""


def support_vector_steps(problem: LogisticProblem) -> Steps:
    """Fit margins of exactly 1 to a set of rows, and exchange those that are wrongly in or out.

    This is block pivoting on the dual of the l2 margin. It yields the optimum, or nothing.
    """
    signs, free, kernel = problem.signs, problem.free, problem.kernel
    supports = np.ones(len(signs), dtype=bool)
    for _ in range(2 * PIVOT_ROUNDS):
        rows, pull = np.flatnonzero(supports), np.zeros(len(signs))
        if len(rows) <= free.shape[1]:
            return
        factor = jittered_cholesky(kernel.take(rows, 0).take(rows, 1))
        pull[rows] = BorderedSystem(factor, free[rows]).solve(signs[rows])
        scores = kernel @ pull
        free_coef = linalg.lstsq(free[rows], (signs - scores)[rows])[0]
        wrong = np.where(supports, signs * pull < 0, signs * (scores + free @ free_coef) < _INSIDE)
        if not wrong.any():
            yield Plane(pull @ problem.X, free_coef, signs * pull)
            return
        supports ^= wrong


def column_generation_steps(problem: LogisticProblem, start: Plane, separating: Plane) -> Steps:
    """Find the l1 margin on the likely columns, and again with more if others want to enter.

    ``start`` is the fit without attacked columns. The columns of ``separating`` are always kept.
    """
    X, signs, count = problem.X, problem.signs, COLUMNS_PER_ROW * len(problem.X)

    def correlations(point: Plane) -> Array:
        dual = problem.derivatives(problem.margins(point))[0] if point.dual is None else point.dual
        return np.abs((dual * signs) @ X)

    alpha = _RANKING_PENALTY * float(correlations(start).max())
    for lasso in islice(newton_steps(problem, 1, 0.0, alpha, start), _RANKING_STEPS):
        if lasso.dual is not None:
            break
    chosen: Indices = np.flatnonzero(separating.coef)
    sizes = correlations(lasso)
    while True:
        chosen = np.union1d(chosen, np.argpartition(-sizes, count)[:count])
        penalty = Penalty(Threat(radius=problem.penalty.terms[0].radius), len(chosen))
        inner = replace(problem, X=X.take(chosen, axis=1), penalty=penalty)
        for point in interior_steps(inner, None, start._replace(coef=start.coef[chosen])):
            coef = np.zeros(X.shape[1])
            coef[chosen] = point.coef
            yield point._replace(coef=coef, split=None)
            if point.dual is not None and (sizes := correlations(point)).argmax() not in chosen:
                break
        else:
            return
