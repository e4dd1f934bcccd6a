"""The coefficients of an affine model: read from its steps, or measured and then tested."""

import warnings

import numpy as np

from overparam._rounding import column_spread
from overparam._typing import Array
from overparam.attacks._jacobian import UnreadableError, known_name, pull, read_jacobian, steps_of
from overparam.attacks._predictor import Predictor, parts_of
from overparam.models._reach import movable
from overparam.threat import Threat

# These are flat or straight over whole regions, so no number of probes would prove anything.
_PIECEWISE_MODULES = (
    *("sklearn.tree", "sklearn.neighbors", "sklearn.neural_network", "sklearn.isotonic"),
    *("xgboost", "lightgbm", "catboost"),
)
_PIECEWISE_NAMES = (
    *("Forest", "Trees", "Boost"),
    *("Binarizer", "Discretizer", "SplineTransformer", "QuantileTransformer"),
)
_BLOCK = 2**22
_PROBES = 256


def read_coefficients(predictor: Predictor, threat: Threat) -> Array | None:
    """Return the coefficients, of shape (targets, features), if every step is known as affine."""
    moving = movable(threat, predictor.X.shape[1])
    try:
        jacobian = read_jacobian(steps_of(predictor.model), moving, predictor.names)
    except UnreadableError:
        return None
    n_targets = predictor.prediction.shape[1]
    return pull(jacobian, np.eye(n_targets)) if jacobian.shape[0] == n_targets else None


def probe_coefficients(predictor: Predictor, threat: Threat) -> Array | None:
    """Return the coefficients if the model is affine wherever it is tried, near the data and far.

    A model that does not respond at all is not accepted, since a step function looks the same.
    """
    if predictor.missing is not None or any(map(_is_piecewise, parts_of(predictor.model))):
        return None
    X = predictor.X
    sizes = np.maximum(column_spread(X), np.abs(X).max(axis=0))
    steps = np.where(sizes > 0, sizes, 1.0) * movable(threat, X.shape[1])
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            coef = _measure(predictor, steps)
            passed = coef.any(axis=1).all() and _holds_everywhere(predictor, threat, coef, steps)
        except Exception:
            # The probes leave the model's domain on purpose, and an affine model has no limits.
            return None
    return coef if passed else None


def moves_as_predicted(
    predictor: Predictor, coef: Array, observed: Array, expected: Array, rtol: float
) -> bool:
    """Return whether changes of the prediction match those that ``coef`` implies, to rounding."""
    sample = predictor.X[:: max(1, len(predictor.X) // 8)]
    terms = np.abs(coef) @ np.abs(sample).max(axis=0) + np.abs(predictor.prediction).max(axis=0)
    allowed = rtol * np.abs(expected).max(axis=0) + 1e-12 * terms
    return bool((np.abs(observed - expected) <= allowed).all())


def _is_piecewise(part: object) -> bool:
    name = known_name(part)
    return (
        type(part).__module__.startswith(_PIECEWISE_MODULES)
        or any(word in name for word in _PIECEWISE_NAMES)
        or (name.endswith("Scaler") and getattr(part, "clip", False))
        or (name == "BaggingRegressor" and getattr(part, "estimator", None) is None)
        or (name == "RandomFeaturesRegressor")
    )


def _measure(predictor: Predictor, steps: Array) -> Array:
    """Step along each feature from the first row, a block of features at a time."""
    origin, moving = predictor.X[0], np.flatnonzero(steps)
    coef = np.zeros((predictor.prediction.shape[1], len(origin)))
    block = max(1, _BLOCK // len(origin))
    for start in range(0, len(moving), block):
        columns = moving[start : start + block]
        points = np.tile(origin, (len(columns), 1))
        points[np.arange(len(columns)), columns] += steps[columns]
        changes = predictor(points, np.zeros_like(columns)) - predictor.prediction[0]
        coef[:, columns] = changes.T / steps[columns]
    return coef


def _holds_everywhere(predictor: Predictor, threat: Threat, coef: Array, steps: Array) -> bool:
    X, rng = predictor.X, np.random.default_rng(0)
    rows = np.arange(max(len(X), _PROBES)) % len(X)

    def holds(changes: Array) -> bool:
        points = X[rows] + changes
        observed = predictor(points, rows) - predictor.prediction[rows]
        return moves_as_predicted(predictor, coef, observed, (points - X[rows]) @ coef.T, 1e-9)

    def draw(width: int) -> Array:
        return rng.uniform(-1, 1, (len(rows), width))

    n_directions = threat.pull_back(coef).shape[1]
    return (
        all(holds(size * steps * draw(len(steps))) for size in (1.0, 1e2, 1e5, 1e-2))
        and holds((steps > 0) * (X[rng.permutation(rows)] - X[rows]))
        and all(holds(sign * change) for change in threat.attack(coef) for sign in (1, -1))
        and all(holds(threat.push_forward(threat.radius * draw(n_directions))) for _ in range(4))
        and holds(threat.attack(draw(len(steps))))
    )
