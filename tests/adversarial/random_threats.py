"""Seeded threats of every kind, and training against them in a modelling language."""

import warnings

import cvxpy as cp
import numpy as np
from scipy.signal import savgol_filter

from overparam import Threat


def random_part(rng, X, kind, p):
    m = X.shape[1]
    scale = X.std(axis=0) * rng.uniform(0.5, 2, m) if rng.random() < 0.5 else None
    if scale is not None and rng.random() < 0.5:
        scale[rng.random(m) < min(0.2, 2 / m)] = 0
    basis = rng.normal(size=(m, rng.integers(1, 8)))
    if kind == "ball":
        basis = None
    elif kind == "dependent":
        basis = np.hstack([basis, basis @ rng.normal(size=(basis.shape[1], 3)), np.zeros((m, 1))])
    elif kind == "rows":
        basis = (X[rng.integers(len(X), size=5)] - X[0]).T
    elif kind == "filter":
        basis = savgol_filter(np.eye(m), min(m, 7), 2, deriv=rng.integers(2), axis=0)
    return Threat(p, 1.0, scale=scale, basis=basis)


def random_threat(rng, X, y, norms=(2, np.inf)):
    """Return one to three parts, each from negligible to large enough to force immunity."""
    kinds = rng.choice(["ball", "ball", "thin", "dependent", "rows", "filter"], rng.integers(1, 4))
    direction, parts = (y - y.mean()) @ X, []
    gain = direction @ direction / np.abs(y - y.mean()).sum()
    for kind in kinds:
        part = random_part(rng, X, kind, rng.choice(norms))
        share = 10 ** rng.uniform(-3, 0 if kind in ("ball", "filter") else 1.5)
        parts.append(part.with_radius(share * gain / (part.max_shift(direction) or 1.0)))
    return sum(parts)


def worst_case_risk(X, y, coef, intercept, threat, sample_weight=None):
    errors = np.abs(y - X @ coef - intercept) + threat.max_shift(coef)
    return np.average(errors**2, weights=sample_weight)


def cvxpy_shift(coef, part):
    gains = coef if part.scale is None else cp.multiply(part.scale, coef)
    gains = gains if part.basis is None else part.basis.T @ gains
    if part.max_features:
        assert part.p == np.inf
        return part.radius * cp.sum_largest(cp.abs(gains), part.max_features)
    return part.radius * cp.pnorm(gains, part.q)


def cvxpy_training(X, y, threat, sample_weight=None, fit_intercept=True):
    """Return the coefficients and the intercept that CVXPY finds, with Clarabel if it can."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    coef, intercept, shift = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(nonneg=True)
    limits = [sum(cvxpy_shift(coef, part) for part in threat.parts) <= shift]
    limits += [] if fit_intercept else [intercept == 0]
    risk = (weights / weights.sum()) @ cp.square(cp.abs(y - X @ coef - intercept) + shift)
    with warnings.catch_warnings(action="ignore"):
        problem = cp.Problem(cp.Minimize(risk), limits)
        try:
            problem.solve(cp.CLARABEL)
        except cp.SolverError:
            problem.solve(cp.SCS, eps=1e-9, max_iters=5000)
    return coef.value, intercept.value * fit_intercept
