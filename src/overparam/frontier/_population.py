"""The linear models of least Gaussian risk for their shift, as a penalty path."""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from overparam._memory import require_memory
from overparam._typing import Array
from overparam.frontier._pivoting import PivotingLasso
from overparam.solvers import decompose
from overparam.solvers.adversarial import AdversarialFit, Settings, TrainingSet, fit_radii
from overparam.sources import GaussianModel
from overparam.threat import Threat, lp_norm

# Maps a level in (0, 1] to coefficients: the most accurate ones near 0, and about zero at 1.
Family = Callable[[float], Array]

_SLIGHT_WEIGHT = 1e-12


def population_path(model: GaussianModel, threat: Threat, *, tuned: bool) -> Family:
    """Return the minimisers of the model's clean risk under a penalty on the threat's shift.

    The ``tuned`` methods for p = 2 and infinity raise LinAlgError on nearly dependent features.
    """
    if threat.is_plain and threat.p == 2 and model.test is None:
        return _spectral_family(model)
    truth, m = model.test or model, len(model.coef)
    require_memory(
        80.0 * len(truth.coef) ** 2, f"The best frontier of {m:,} features", "use fewer features"
    )
    to_coef, scale = _attacked_coordinates(threat, m)
    # The risk is a least-squares error on the rows of the covariance's square root.
    root = truth.covariance.sqrt().to_dense()
    design = root[:, :m] if to_coef is None else root[:, :m] @ to_coef
    data = TrainingSet(design, root @ truth.coef, None, Settings(threat.p, scale, False))
    methods = {2.0: _ridge_family, math.inf: _lasso_family} if tuned and data.zero_radius else {}
    family = methods.get(threat.p, _training_family)(data)
    return family if to_coef is None else lambda level: to_coef @ family(level)


def has_best_frontier(threat: Threat, n_features: int) -> bool:
    """Return whether ``max_features`` leaves the shift a plain norm; it never binds for p = 1."""
    directions = n_features if threat.basis is None else threat.basis.shape[1]
    return threat.p == 1 or (threat.max_features or directions) >= directions


def _spectral_family(model: GaussianModel) -> Family:
    """For a plain l2 ball the path is the population's ridge path, which needs no matrix."""
    covariance = model.covariance
    eigenvalues = covariance.eigenvalues

    def family(level: float) -> Array:
        kept = eigenvalues * (1 - level)
        shrinkage = kept / (kept + level * (eigenvalues.max() or 1.0))
        return covariance.with_eigenvalues(shrinkage).apply(model.coef)

    return family


def _ridge_family(data: TrainingSet) -> Family:
    spectrum = decompose(data.problem.X, is_centred=False)
    values, along = spectrum.values, data.problem.y @ spectrum.left / spectrum.unit

    def family(level: float) -> Array:
        gains = values * (1 - level) / (values**2 * (1 - level) + level)
        return _restore(data, spectrum.coef(along * gains))

    return family


def _lasso_family(data: TrainingSet) -> Family:
    lasso = PivotingLasso(data.problem.X, data.problem.y)
    return lambda level: _restore(data, lasso.solve(level * lasso.zero_penalty))


def _restore(data: TrainingSet, attacked: Array) -> Array:
    return data.restore(attacked, np.zeros(data.problem.free.shape[1]))[0]


def _training_family(rows: TrainingSet) -> Family:
    """Pose ``R(b) + (a + radius * ||b||_q)^2`` as adversarial training, for a constant ``a``.

    The rows that give R get large values and slight weights, so the attack hardly touches them;
    it falls on one more row, which has no features.
    """
    lift = _SLIGHT_WEIGHT**-0.5
    data = TrainingSet(
        np.vstack([rows.X * lift, np.zeros(rows.X.shape[1])]),
        np.append(rows.y * lift, lp_norm(rows.y, 2)),
        np.append(np.full(len(rows.y), _SLIGHT_WEIGHT), 1.0),
        rows.settings,
    )
    last: AdversarialFit | None = None

    def family(level: float) -> Array:
        nonlocal last
        # This far down the penalty is lost in rounding, and least squares is the answer.
        radius = level * data.zero_radius if level > 1e-7 else 0.0
        (last,) = fit_radii(data, [radius], tol=1e-8, max_iter=300, start=last)
        return last.coef

    return family


def _attacked_coordinates(threat: Threat, m: int) -> tuple[Array | None, Array | None]:
    """Return a change of coordinates, if one is needed, in which the threat is a scaled ball."""
    if not has_best_frontier(threat, m):
        raise ValueError(
            "The best frontier is not available for a threat with max_features; leave that out, "
            "or use trace_frontier."
        )
    if threat.basis is None:
        return None, threat.scale
    directions = threat.basis.shape[1]
    gains = threat.pull_back(np.eye(m)).T
    unseen = linalg.null_space(gains)
    if unseen.shape[1] != m - directions:
        raise ValueError(
            "The best frontier needs a basis of independent directions; drop the dependent ones."
        )
    scale = np.concatenate([np.ones(directions), np.zeros(m - directions)])
    return np.hstack([linalg.pinv(gains), unseen]), scale
