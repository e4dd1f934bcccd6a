"""Fitted regressors as steps of a simulation, without the cost of ``predict`` where possible."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from overparam._rounding import column_spread
from overparam._typing import Array, Estimator
from overparam.attacks import Core, Predictor, probe_coefficients, push, read_coefficients
from overparam.features import FeatureMap
from overparam.threat import Threat

_PROBE_ROWS = 256
_SMOOTH_STEP = 1e-5
_COARSE_STEP = 0.1


class Step(Protocol):
    """A map from rows of regressors (n, width) to the next outputs."""

    @property
    def coef(self) -> Array | None:
        """The slopes (n_outputs, width) of an affine map, else None."""

    def predict(self, X: Array) -> Array:
        """Return the outputs, (n, n_outputs)."""

    def jacobians(self, X: Array) -> Array:
        """Return the derivatives, (n, n_outputs, width)."""


@dataclass(frozen=True, eq=False)
class AffineStep:
    """The map ``level + (x - origin) @ coef.T``."""

    coef: Array
    level: Array
    origin: Array | None = None
    """Given where ``x`` may lie far from zero and every digit counts."""

    def predict(self, X: Array) -> Array:
        return self.level + (X if self.origin is None else X - self.origin) @ self.coef.T

    def jacobians(self, X: Array) -> Array:
        return np.broadcast_to(self.coef, (len(X), *self.coef.shape))


@dataclass(frozen=True, eq=False)
class FeatureStep:
    """A sum of random features of an affine image of the regressors."""

    front: AffineStep
    features: FeatureMap
    amplitudes: Array
    """Shape (n_outputs, n_features)."""
    intercept: Array
    coef = None

    def predict(self, X: Array) -> Array:
        return self.features.combine(self.front.predict(X), self.amplitudes) + self.intercept

    def jacobians(self, X: Array) -> Array:
        inputs = self.front.predict(X)
        gradients = [self.features.value_and_gradient(inputs, row)[1] for row in self.amplitudes]
        return np.stack(gradients, axis=1) @ self.front.coef


@dataclass(frozen=True, eq=False)
class OpaqueStep:
    """Any regressor, with derivatives by central differences."""

    predictor: Predictor
    spread: Array
    coef = None

    def predict(self, X: Array) -> Array:
        outputs = np.asarray(self.predictor.unchecked(X), dtype=np.float64)
        return np.where(np.isfinite(outputs), outputs, np.inf).reshape(len(X), -1)

    def jacobians(self, X: Array) -> Array:
        slopes = self._differences(X, _SMOOTH_STEP)
        # Trees and neighbours are flat between their jumps, and show a trend only from afar.
        if np.count_nonzero(slopes.any(axis=(1, 2))) < len(X) / 2:
            return self._differences(X, _COARSE_STEP)
        return slopes

    def _differences(self, X: Array, share: float) -> Array:
        slopes = []
        for size, step in zip(share * self.spread, np.diag(share * self.spread), strict=True):
            above, below = np.split(self.predict(np.concatenate([X + step, X - step])), 2)
            with np.errstate(invalid="ignore"):
                slopes.append((above - below) / (2 * size))
        return np.stack(slopes, axis=-1)


def as_step(regressor: Estimator, X: Array) -> Step:
    """Return the fastest exact form of a regressor that was fitted to ``X``."""
    sample = X[:: -(-len(X) // _PROBE_ROWS)].copy()
    predictor = Predictor(regressor, sample)
    coef = read_coefficients(predictor, Threat())
    if coef is None and (step := _as_feature_step(predictor)):
        return step
    if coef is None:
        coef = probe_coefficients(predictor, Threat())
    if coef is not None:
        return AffineStep(coef, predictor.prediction[0] - coef @ sample[0])
    spread = column_spread(X)
    return OpaqueStep(predictor, np.where(spread > 0, spread, 1.0))


def _as_feature_step(predictor: Predictor) -> FeatureStep | None:
    """Recognise random features and Gaussian kernel machines, behind affine preprocessing."""
    core = Core.find(predictor, Threat())
    if core is None or (found := core.as_features()) is None:
        return None
    features, amplitudes = found
    slopes = np.eye(predictor.X.shape[1])
    if core.jacobian is not None:
        slopes = push(core.jacobian, slopes).T
    front = AffineStep(slopes, core.inputs[0], predictor.X[0])
    offsets = predictor.prediction - features.combine(front.predict(predictor.X), amplitudes)
    # Every simulation rests on this form, so the model itself must confirm it.
    terms = np.abs(amplitudes).sum(axis=1) + np.abs(predictor.prediction).max(axis=0)
    if (np.ptp(offsets, axis=0) > 1e-11 * terms).any():
        return None
    return FeatureStep(front, features, amplitudes, offsets.mean(axis=0))
