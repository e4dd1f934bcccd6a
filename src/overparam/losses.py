"""What an attack finds out about each prediction, and the loss that turns it into a risk."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from overparam._typing import Array, Indices

TIED_RISK = 1e-9
"""Risks of two models that are this close differ by rounding, which must not choose one."""
SAME_RISK = 1e-6
"""Risks of one fit that agree to this share, such as an attained one and its bound, are equal."""


@dataclass(frozen=True, eq=False)
class Interval:
    """How far predictions move within a threat. All four arrays have the shape of the targets.

    Attributes
    ----------
    lowest, highest : ndarray
        Predictions that allowed inputs attain.
    lower_bound, upper_bound : ndarray
        Predictions that no allowed input passes; infinite where nothing is proven.
    """

    lowest: Array
    highest: Array
    lower_bound: Array
    upper_bound: Array

    @classmethod
    def exactly(cls, lowest: Array, highest: Array) -> Self:
        """Return an interval whose ends are both attained and proven."""
        return cls(lowest, highest, lowest, highest)


class Loss(ABC):
    """How predictions are judged. Nothing else in the package knows which loss is in use.

    An *error* says how wrong one prediction is, its *loss* is what is averaged, and the average
    is a *risk*. People are shown a risk's *reported* value.
    """

    key: str
    """The reported value in the names of columns, such as ``rmse``."""
    label: str
    """The reported value in sentences and on short axes."""
    long_label: str
    risk_label: str
    """The risk itself, on an axis."""
    baseline_label: str
    """What the best model that ignores its input does, such as "predicting the mean"."""
    floor: float | None = None
    """If set, the loss depends only on whether an output can fall this low. An attack may then
    ignore the highest output, and stop at the first witness or proof that settles a row."""

    @abstractmethod
    def error(self, prediction: Array, y: Array) -> Array:
        """Return how wrong each prediction is. It has no local maximum in the prediction."""

    @abstractmethod
    def of_error(self, error: Array) -> Array:
        """Return the loss of each error; it rises with the error."""

    @abstractmethod
    def baseline(self, y: Array) -> Array:
        """Return the constant prediction of least risk, for each target."""

    @abstractmethod
    def reported(self, risk: Array | float) -> Array:
        """Return risks as people read them."""

    @abstractmethod
    def reported_terms(self, losses: Array) -> Array:
        """Return a term for each loss, whose mean is the reported risk to first order."""

    @abstractmethod
    def radius_of_risk(self, error: Array, unit_shift: Array, risk: float) -> float:
        """Return the radius at which shifts of ``radius * unit_shift`` raise errors to ``risk``."""

    def risk(self, prediction: Array, y: Array) -> float:
        """Return the mean loss of predictions."""
        return self.risk_of(self.error(prediction, y))

    def risk_of(self, error: Array) -> float:
        """Return the mean loss of errors."""
        return float(np.mean(self.of_error(error)))

    def baseline_risk(self, y: Array) -> float:
        """Return the risk of `baseline` on the same targets."""
        return self.risk(self.baseline(y), y)

    def left_out_baselines(self, y: Array, labels: Indices) -> Array:
        """Return `baseline` without the rows of each label 0, 1, ...; ``y`` has two dimensions."""
        return np.array([self.baseline(y[labels != label]) for label in range(labels.max() + 1)])

    def worst_error(self, interval: Interval, y: Array) -> Array:
        """Return the largest error that is attained."""
        return np.maximum(self.error(interval.lowest, y), self.error(interval.highest, y))

    def worst_error_upper(self, interval: Interval, y: Array) -> Array:
        """Return the error that no allowed input exceeds."""
        return np.maximum(self.error(interval.lower_bound, y), self.error(interval.upper_bound, y))

    def shifted_error(self, prediction: Array, shift: Array, y: Array) -> Array:
        """Return the largest error of predictions that can move by ``shift`` either way."""
        return self.worst_error(Interval.exactly(prediction - shift, prediction + shift), y)

    def risks(self, interval: Interval, y: Array) -> tuple[float, float]:
        """Return the attained adversarial risk and its upper bound."""
        attained, bound = self.worst_error(interval, y), self.worst_error_upper(interval, y)
        return self.risk_of(attained), self.risk_of(bound)


@dataclass(frozen=True)
class SquaredError(Loss):
    """Errors are absolute differences, risks are mean squared errors, and people read the root."""

    key = "rmse"
    label = "RMSE"
    long_label = "Root mean squared error"
    risk_label = "Mean squared error"
    baseline_label = "predicting the mean"

    def error(self, prediction: Array, y: Array) -> Array:
        return np.abs(y - prediction)

    def of_error(self, error: Array) -> Array:
        return np.square(error)

    def baseline(self, y: Array) -> Array:
        return np.asarray(y.mean(axis=0))

    def left_out_baselines(self, y: Array, labels: Indices) -> Array:
        mean = self.baseline(y)
        sums = np.array([np.bincount(labels, column) for column in (y - mean).T])
        return np.asarray(mean - (sums / (len(y) - np.bincount(labels))).T)

    def reported(self, risk: Array | float) -> Array:
        return np.sqrt(risk)

    def reported_terms(self, losses: Array) -> Array:
        root = math.sqrt(losses.mean())
        return (root + losses / root) / 2 if root else losses

    def radius_of_risk(self, error: Array, unit_shift: Array, risk: float) -> float:
        largest = float(np.max(unit_shift))
        if largest == 0:
            return math.inf
        shift = np.broadcast_to(unit_shift / largest, error.shape)
        room, slope = risk - self.risk_of(error), float(np.mean(error * shift))
        return room / (slope + math.sqrt(slope**2 + room * self.risk_of(shift))) / largest

    def shifted_error(self, prediction: Array, shift: Array, y: Array) -> Array:
        return self.error(prediction, y) + shift


SQUARED_ERROR = SquaredError()
