"""The frontier of all linear models, for Gaussian data.

There the worst-case risk grows with the clean risk R and with the shift h, and depends on nothing
else. So the best models are those of least R for their h, from the true coefficients up to the
minimiser of the worst-case risk. Both R and h are convex, and a penalty path finds them all.
"""

import math
from functools import cache

import numpy as np
from scipy import optimize

from overparam._threads import single_threaded_blas
from overparam._typing import Array, Seed
from overparam._validation import check_count
from overparam.frontier._population import population_path
from overparam.frontier._result import Frontier, tabulate
from overparam.sources import GaussianModel, GaussianSource, leading_threat
from overparam.threat import Threat

# Low enough for features whose units differ by many orders of magnitude.
_LEAST_LEVEL = 1e-30
_THREADED_FEATURES = 2000


def best_frontier(
    source: GaussianSource | GaussianModel,
    threat: Threat,
    n_features: int | None = None,
    *,
    n_points: int = 40,
    seed: Seed = 0,
) -> Frontier:
    """Return the clean and worst-case risks that no linear model can better in both.

    Parameters
    ----------
    source : Gaussian source, or one of its models
        A source stands for ``source.model(n_features, seed)``.
    threat : Threat
        Any norm, scale and frozen features; a basis of independent directions; no ``max_features``.
    n_features : int, optional
        Needed for a source.
    n_points : int, default=40
    seed : int, default=0

    Returns
    -------
    Frontier
        Its method is "best possible", and its risks are exact. The first row has the least
        worst-case risk and the last the least clean risk. It has no ``strength``.
    """
    model = _as_model(source, n_features, seed)
    threat = leading_threat(threat, len(model.coef), model.feature_names)
    n_points = check_count(n_points, "n_points", low=2)
    # Products and factorisations alternate between NumPy's thread pool and SciPy's.
    with single_threaded_blas(when=len(model.coef) < _THREADED_FEATURES):
        try:
            coefs = _efficient_models(model, threat, n_points, tuned=True)
        except np.linalg.LinAlgError:
            coefs = _efficient_models(model, threat, n_points, tuned=False)
    intercepts = np.zeros(n_points)
    risks = exact_risks(model, coefs, intercepts, threat)
    table = tabulate("best possible", np.full(n_points, np.nan), risks, coefs, threat)
    return Frontier(table, coefs, intercepts, threat)


def _efficient_models(model: GaussianModel, threat: Threat, count: int, *, tuned: bool) -> Array:
    """Return coefficients from those of least worst-case risk to those of least clean risk."""
    family = cache(population_path(model, threat, tuned=tuned))

    def worst(log_level: float) -> float:
        return model.adversarial_risk(family(math.exp(log_level)), threat)

    # The risk has one minimum along the path, but flat ends that would mislead a search.
    grid, values = np.linspace(0.0, math.log(_LEAST_LEVEL), 36), np.full(36, np.inf)
    for index, point in enumerate(grid):
        values[index] = worst(point)
        if values[index] > values.min() * (1 + 1e-6):
            break
    index = int(np.argmax(values <= values.min() * (1 + 1e-12)))
    bounds = grid[min(index + 1, len(grid) - 1)], grid[max(index - 1, 0)]
    found = optimize.minimize_scalar(worst, bounds=bounds, options={"xatol": 1e-6})
    top = math.exp(found.x if found.fun < values[index] else grid[index])
    levels = np.maximum(top * np.linspace(1, 0, count) ** 2, _LEAST_LEVEL)
    return np.array([family(level) for level in levels])


def exact_risks(model: GaussianModel, coefs: Array, intercepts: Array, threat: Threat) -> Array:
    """Return the clean and the worst-case risk of each linear model, of shape (2, n_models)."""
    return np.transpose(
        [
            (model.risk(coef, intercept), model.adversarial_risk(coef, threat, intercept))
            for coef, intercept in zip(coefs, intercepts, strict=True)
        ]
    )


def _as_model(source: object, n_features: int | None, seed: Seed) -> GaussianModel:
    if isinstance(source, GaussianModel):
        if n_features not in (None, len(source.coef)):
            raise ValueError(f"The model has {len(source.coef)} features; leave n_features out.")
        return source
    if not isinstance(source, GaussianSource):
        raise ValueError(
            "The best frontier is known only for a Gaussian source; use trace_frontier for data."
        )
    return source.model(check_count(n_features, "n_features"), seed)
