"""How the worst case of an affine model grows with the radius, and where any crosses a level."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from overparam._typing import Array, Indices, Mask
from overparam.attacks import affine_margins
from overparam.losses import Interval
from overparam.threat import Threat

ATTACK_TOLERANCE, FORMULA_TOLERANCE = 0.01, 1e-9
"""To what share a radius is found when each halving costs a whole attack, and when it is cheap."""
_EXPANSION, _MAX_EXPANSIONS = 4.0, 12
"""A radius is sought within a factor of 4**12, some 17 million, of the audited one."""


@dataclass(frozen=True, eq=False)
class LinearGrowth:
    """The predictions of an affine model, which move in proportion to the radius."""

    prediction: Array
    unit_shift: Array

    def __call__(self, radius: float) -> Interval:
        shift = radius * self.unit_shift
        return Interval.exactly(self.prediction - shift, self.prediction + shift)


@dataclass(frozen=True, eq=False)
class BoundedGrowth:
    """The predictions of an affine model, which level off as the inputs meet their bounds.

    Attributes
    ----------
    prediction : ndarray of shape (n_samples,) or (n_samples, n_outputs)
    coef : ndarray of shape (n_outputs, n_features) or (n_outputs, n_samples, n_features)
    X : ndarray
        The rows, with NaN in their gaps.
    threat : Threat
    codes : ndarray or None
        The rows' classes, if the predictions are scores. The intervals are then of margins.
    """

    prediction: Array
    coef: Array
    X: Array
    threat: Threat
    codes: Indices | None = None

    def __call__(self, radius: float, rows: Indices | slice = slice(None)) -> Interval:
        threat, clean, X = self.threat.with_radius(radius), self.prediction[rows], self.X[rows]
        if self.codes is not None:
            return affine_margins(clean, self.coef, self.codes[rows], X, threat)
        coefs = self.coef if self.coef.ndim == 2 else self.coef[:, rows]
        targets = zip(clean.reshape(len(X), -1).T, coefs, strict=True)
        ends = [list(vars(threat.interval(each, coef, X)).values()) for each, coef in targets]
        return Interval(*np.stack(ends, axis=-1).reshape(4, *clean.shape))


def default_radii(radius: float, count: int = 41) -> Array:
    """Return the radii of a curve: evenly spaced, from 0 to four times the audited one."""
    return np.linspace(0, 4, count) * radius


def crossing_radius(
    is_beyond: Callable[[float], bool], start: float, tolerance: float
) -> tuple[float, float]:
    """Return radii close together, on either side of the one from which ``is_beyond`` holds."""
    below, above = crossing_radii(
        lambda radius, _: np.array([is_beyond(radius)]), 1, start, tolerance
    )
    return float(below[0]), float(above[0])


def crossing_radii(
    are_beyond: Callable[[float, Indices], Mask], count: int, start: float, tolerance: float
) -> tuple[Array, Array]:
    """Return `crossing_radius` for each of some rows. Rows that need one radius share a call."""
    ends = np.empty((2, count))
    span = _EXPANSION**_MAX_EXPANSIONS
    pending = [(0.0, math.inf, np.arange(count))] if count else []
    while pending:
        below, above, rows = pending.pop()
        if above == math.inf:
            radius = below * _EXPANSION or start
        else:
            radius = math.sqrt(below) * math.sqrt(above) or above / _EXPANSION
        if above <= below * (1 + tolerance) or not start / span < radius < start * span:
            ends[:, rows] = [[below], [above]]
            continue
        beyond = are_beyond(radius, rows)
        halves = (below, radius, rows[beyond]), (radius, above, rows[~beyond])
        pending += [half for half in halves if len(half[2])]
    return ends[0], ends[1]
