"""Seeded labelled problems, and their solution by a modelling language."""

import warnings

import cvxpy as cp
import numpy as np

from overparam import AdversarialClassifier, Threat
from tests.adversarial.random_problems import random_problem


def two_classes(n, m, seed=0):
    """Return correlated columns, and noisy labels of ±1 from the first three."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, m)) + 0.5 * rng.normal(size=(n, 1))
    return X, np.where(X[:, :3].sum(axis=1) + 1.5 * rng.normal(size=n) > 0.3, 1, -1)


def zero_radius(X, signs, p):
    return np.linalg.norm(X[signs > 0].mean(axis=0) - X[signs < 0].mean(axis=0), p) / 2


def labelled_problem(seed, p):
    """Return X, labels of ±1, a ball, and the rows' weights and ``fit_intercept``."""
    X, target, options, share = random_problem(seed)
    rng = np.random.default_rng(seed)
    noisy = target + rng.choice([0, 0.3, 2]) * target.std() * rng.normal(size=len(X))
    signs = np.where(noisy > np.quantile(noisy, rng.choice([0.5, 0.85])), 1, -1)
    signs[:2] = 1, -1
    scale = options["scale"]
    gap = X[signs > 0].mean(axis=0) - X[signs < 0].mean(axis=0)
    gap = gap if scale is None else gap[scale > 0] / scale[scale > 0]
    # Wide rows are separable at most small radii, so these shares lean to the large ones.
    radius = np.sqrt(share) * np.linalg.norm(np.append(gap, 0), p) / 2 or 1.0
    return (
        X,
        signs,
        Threat(p, radius, scale=scale),
        options["sample_weight"],
        options["fit_intercept"],
    )


def loss(X, signs, threat, weights, coef, intercept):
    worst = signs * (X @ coef + intercept) - threat.max_shift(coef)
    return np.average(np.logaddexp(0, -worst), weights=weights)


def margin(X, signs, threat, weights, coef, intercept):
    """Return the least multiple of the threat that brings a row with weight to a tie."""
    scores = signs * (X @ coef + intercept)
    with np.errstate(divide="ignore"):
        return scores[slice(None) if weights is None else weights > 0].min() / threat.max_shift(
            coef
        )


def cvxpy_fit(X, signs, threat, weights=None, fit_intercept=True, widest=False):
    """Return the coefficients and intercept of the least loss, or of the widest margin."""
    weights = np.ones(len(X)) if weights is None else weights
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    gains = [part.pull_back(np.eye(X.shape[1])).T @ coef for part in threat.parts]
    shift = sum(
        part.radius * cp.pnorm(z, part.q) for part, z in zip(threat.parts, gains, strict=True)
    )
    scores, limits = (
        cp.multiply(signs, X @ coef + intercept),
        [intercept == 0] * (not fit_intercept),
    )
    if widest:
        problem = cp.Problem(
            cp.Minimize(shift / threat.radius), [scores[weights > 0] >= 1, *limits]
        )
    else:
        problem = cp.Problem(
            cp.Minimize(weights / weights.sum() @ cp.logistic(shift - scores)), limits
        )
    with warnings.catch_warnings(action="ignore"):
        try:
            problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-10)
        except cp.SolverError:
            problem.solve(cp.SCS, eps=1e-9, max_iters=5000)
    return coef.value, intercept.value * fit_intercept


def shortfall(X, signs, threat, weights=None, fit_intercept=True, **options):
    """Return the fit, and by what share CVXPY's loss or margin is better; below 0 if worse."""
    model = AdversarialClassifier(threat=threat, fit_intercept=fit_intercept, **options)
    model.fit(X, signs, weights)
    problem, fit = (X, signs, threat, weights), (model.coef_[0], model.intercept_[0])
    if model.margin_ == np.inf:
        # No threat reaches the columns that separate the rows.
        return model, 0.0 if margin(*problem, *fit) > 1e9 else np.inf
    other = cvxpy_fit(*problem, fit_intercept, model.separable_)
    if not model.separable_:
        return model, 1 - loss(*problem, *other) / loss(*problem, *fit)
    ours = margin(*problem, *fit)
    return model, margin(*problem, *other) / ours - 1 if ours > 1 else np.inf
