"""Attack and proven bound for a sum of random features or Gaussian kernels."""

import math

import numpy as np

from overparam._typing import Array, Indices
from overparam.attacks._ascent import Extremes, ascend, in_coordinates
from overparam.attacks._bounds import kernel_norm, max_square_sum, shift_limits, unit_spans
from overparam.attacks._reach import Reach
from overparam.features import FeatureMap, FourierMap, RBFMap
from overparam.losses import Interval
from overparam.threat import Threat


def bracket_features(
    features: FeatureMap,
    amplitudes: Array,
    X: Array,
    threat: Threat,
    *,
    intercept: float = 0.0,
    y: Array | None = None,
    steps: int = 8,
) -> Interval:
    """Bracket ``features.combine(X, amplitudes) + intercept`` under an attack on ``X``.

    Parameters
    ----------
    features : FeatureMap
    amplitudes : array of shape (n_features,)
        The coefficients times ``features.scale``.
    X : float64 array of shape (n_samples, n_inputs)
    threat : Threat
        In the column order of ``X``.
    intercept : float, default=0
    y : array of shape (n_samples,), optional
        If given, an end of the interval is attacked only if it could hold the worst error,
        which saves up to half the work.
    steps : int, default=8
        The most steps of each ascent.
    """
    reach = Reach(threat.for_features(X.shape[1]), X.shape[1])
    if reach.is_point:
        clean = features.combine(X, amplitudes) + intercept
        return Interval.exactly(clean, clean)
    targets = None if y is None else y - intercept
    extremes, limits = attack_features(features, amplitudes, X, reach, steps=steps, y=targets)
    attained = (extremes.signs * extremes.height + intercept).reshape(2, -1)
    bounds = extremes.signs * (extremes.start + np.maximum(limits, extremes.gain)) + intercept
    return Interval(*attained, *bounds.reshape(2, -1))


def attack_features(
    features: FeatureMap,
    amplitudes: Array,
    X: Array,
    reach: Reach,
    *,
    steps: int,
    y: Array | None = None,
) -> tuple[Extremes, Array]:
    """Return the best points found, and for each climb a proven limit on its gain."""
    smooth = in_coordinates(lambda at, _: features.value_and_gradient(at, amplitudes), X, reach)
    values, gradients = features.value_and_gradient(X, amplitudes)
    gains = reach.gains(gradients)
    limits = shift_limits(features, amplitudes, X, reach, values, gains).ravel()
    extremes = Extremes(values, reach)
    climbs, rows, signs = extremes.climbs, extremes.rows, extremes.signs

    def climb(chosen: Indices, rtol: float) -> None:
        corners = signs[chosen, None] * reach.best(gains[rows[chosen]])
        ascend(extremes, smooth, chosen, corners, steps=steps, rtol=rtol)

    if y is None:
        climb(climbs, 1e-4)
    else:
        outward = np.arange(len(X)) + len(X) * (values >= y)
        inward = (outward + len(X)) % len(climbs)
        climb(outward, 1e-2)
        climb(inward[limits[inward] > extremes.gain[outward] + 2 * np.abs(values - y)], 1e-2)
    return extremes, limits


def lipschitz_bounds(
    features: FeatureMap, amplitudes: Array, X: Array, threat: Threat | None = None
) -> tuple[float, float]:
    """Bracket the Lipschitz constant of ``features.combine(x, amplitudes)`` over all inputs x.

    The lower end is the steepest slope at the rows of ``X``; the upper end is proven. Distances
    are Euclidean, or in the norm and the units of ``threat``, whose radius plays no part.
    """
    unit_ball = (threat or Threat(p=2)).with_radius(1.0).for_features(X.shape[1])
    reach = Reach(unit_ball, X.shape[1])
    if reach.is_point:
        return 0.0, 0.0
    gradients = features.value_and_gradient(X, amplitudes)[1]
    lower, sizes = float(unit_ball.max_shift(gradients).max()), np.abs(amplitudes)
    if isinstance(features, RBFMap):
        height = min(kernel_norm(features, amplitudes), sizes.sum() / math.sqrt(math.e))
        return lower, height * math.sqrt(2 * features.gamma * reach.max_squared_length)
    # With slopes between -1 and 1, Cauchy-Schwarz bounds the gradient of the sum.
    spans = unit_spans(features, reach)
    squares = max_square_sum(features, sizes, spans, reach)
    upper = min(float(sizes @ spans), math.sqrt(sizes.sum() * squares))
    if not isinstance(features, FourierMap):
        # A ReLU is half the identity plus half the absolute value.
        upper = (float(unit_ball.max_shift(amplitudes @ features.weights)) + upper) / 2
    return lower, upper
