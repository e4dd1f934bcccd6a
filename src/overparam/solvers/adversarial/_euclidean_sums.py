"""A sum of l2 norms on wide data: semismooth Newton on one kernel matrix for each norm.

At the optimum each norm's entries are a ``gain`` times their duals, and the residuals are their
duals, soft-thresholded at ``shift * exposure``. Given the gains, the shift and the rows beyond the
threshold, the duals therefore solve a linear system. With ``lam = exposure @ worst``, that leaves

    ||dual_k|| = radius_k * lam,  or  gain_k = 0 and the model is immune to norm k
    shift = lam * sum(radius_k^2 * gain_k)

The method converges only from nearby, so it starts from an earlier fit or an interior point.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from overparam.solvers._linear_systems import cholesky_solve, jittered_cholesky
from overparam.solvers._penalty import Penalty
from overparam.solvers.adversarial._sum_problem import SumFit, SumProblem

_MOST_STEPS = 9
"""Semismooth Newton converges sooner than this, or not at all."""
_BEYOND_MARGIN = 1e-6
"""A dual within this share of its threshold is on it."""
_MOST_SHRINKAGE = 0.2
"""The gain of the coordinates keeps the system regular, so a step leaves this share of it."""
_MOST_CUTS = 1
"""If more steps must be cut short to keep the shift positive, the start was too far away."""


def newton_steps(
    problem: SumProblem, penalty: Penalty, tol: float, start: SumFit
) -> Iterator[SumFit | None]:
    """Yield once for each step, with a fit if it is worth measuring."""
    rows, kernels, n = problem.rows, problem.kernels, len(problem.rows.y)
    exposure, basis, count = rows.exposure, problem.dual_basis[:n], len(kernels)
    radii, entries = np.array([term.radius for term in penalty.terms]), penalty.entries(start.coef)
    norms = np.array([math.sqrt(entries[t.entries].dot(entries[t.entries])) for t in penalty.terms])
    shift, error = float(radii.dot(norms)), np.abs(start.residual)
    gains = norms / (radii * (float(exposure.dot(error)) + shift))
    floors = _MOST_SHRINKAGE * (np.arange(count) == problem.ball)
    signs = np.sign(start.dual) * (
        error > start.worst - np.abs(start.dual) + _BEYOND_MARGIN * start.worst
    )
    target, flat = rows.y.dot(basis), kernels.reshape(count, -1)
    jacobian, cuts = np.empty((count + 1, count + 1)), 0
    for _ in range(_MOST_STEPS):
        beyond, signed = basis[signs != 0], signs * exposure
        factor = jittered_cholesky(beyond.T.dot(beyond) + gains.dot(flat).reshape(kernels[0].shape))
        pull = signed.dot(basis)
        point = cholesky_solve(factor, target + shift * pull)
        images = kernels.dot(point)
        # The point's derivatives with respect to the gains and the shift.
        slopes = cholesky_solve(factor, np.vstack([-images, pull]))
        squares, pinned = images.dot(point), 1 - float(signed.dot(signed))
        lam = float(pull.dot(point)) + shift * pinned
        if not (lam > 0 and squares.min() > 0):
            return

        # These ratios are nearly linear in the gains, as in a trust-region problem.
        ratios, by_lam = radii * lam / np.sqrt(squares), slopes.dot(pull) / lam
        by_lam[-1] += pinned / lam
        total = lam * float((radii * radii).dot(gains))
        jacobian[:-1] = ratios[:, None] * (by_lam - images.dot(slopes.T) / squares[:, None])
        jacobian[-1] = total * by_lam + np.append(lam * radii * radii, -1.0)
        excess = np.append(ratios - 1, total - shift)
        step = lapack.dgesv(jacobian, -excess)[2]
        for k in np.flatnonzero((gains + step[:-1] < 0) & (floors == 0)):
            jacobian[k], excess[k] = np.arange(count + 1) == k, gains[k]
            step = lapack.dgesv(jacobian, -excess)[2]
        lowest = np.append(floors * gains, _MOST_SHRINKAGE * shift)
        old = np.append(gains, shift)
        if (cuts := cuts + bool(shift + step[-1] < lowest[-1])) > _MOST_CUTS:
            return
        step = np.maximum(old + step, lowest) - old
        length = max(abs(step[-1]), float(np.abs(step[:-1]).dot(radii * radii)) * lam) / shift
        gains, shift, point = gains + step[:-1], shift + step[-1], point + step.dot(slopes)

        dual = basis.dot(point)
        residual = np.abs(dual) - shift * exposure
        previous, signs = signs, np.sign(dual) * (residual > 0)
        crossed = np.abs(residual[signs != previous]).max(initial=0.0)
        if length**2 > tol or crossed**2 > tol * shift**2:
            yield None
            continue
        shares = problem.dual_basis[n:].dot(point)
        coef = shares[problem.coordinates.start - n :] * gains[problem.ball]
        yield problem.certify(penalty, coef, -(signs * residual).dot(rows.free), dual, shares)
