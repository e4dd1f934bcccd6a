"""How the worst case grows with the radius."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from overparam._typing import Array
from overparam.losses import Interval

_FACTOR = 4.0
_MAX_EXPANSIONS = 12
_RTOL = 0.01


@dataclass(frozen=True, eq=False)
class LinearGrowth:
    """The predictions of an affine model, which move in proportion to the radius."""

    prediction: Array
    unit_shift: Array

    def __call__(self, radius: float) -> Interval:
        shift = radius * self.unit_shift
        return Interval.exactly(self.prediction - shift, self.prediction + shift)

    def radius_of_risk(self, y: Array, risk: float) -> float:
        """Solve ``mean((|y - prediction| + radius * unit_shift) ** 2) = risk``."""
        error, largest = np.abs(y - self.prediction), float(np.max(self.unit_shift))
        if largest == 0:
            return math.inf
        shift = np.broadcast_to(self.unit_shift / largest, error.shape)
        room, slope = float(risk - np.mean(error**2)), float(np.mean(error * shift))
        return room / (slope + math.sqrt(slope**2 + room * np.mean(shift**2))) / largest


def default_radii(radius: float, count: int = 41) -> Array:
    """Return the radii of a curve: evenly spaced, from 0 to four times the audited one."""
    return np.linspace(0, 4, count) * radius


def crossing_radius(is_beyond: Callable[[float], bool], start: float) -> tuple[float, float]:
    """Return radii, 1% apart, on either side of the one from which ``is_beyond`` holds."""
    below, above, radius = 0.0, math.inf, start
    for _ in range(_MAX_EXPANSIONS):
        below, above = (below, radius) if is_beyond(radius) else (radius, above)
        if below > 0 and above < math.inf:
            break
        radius = radius / _FACTOR if below == 0 else radius * _FACTOR
    else:
        return below, above
    while above > below * (1 + _RTOL):
        radius = math.sqrt(below) * math.sqrt(above)
        below, above = (below, radius) if is_beyond(radius) else (radius, above)
    return below, above
