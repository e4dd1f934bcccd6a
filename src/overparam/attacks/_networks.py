"""Recognising models with one nonlinear step behind affine preprocessing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from overparam._typing import Array, Estimator, Indices, MatrixLike
from overparam._validation import as_finite_array
from overparam.attacks._jacobian import (
    Operator,
    UnreadableError,
    known_name,
    pull,
    push,
    read_jacobian,
    steps_of,
)
from overparam.attacks._predictor import Predictor
from overparam.attacks._search import Smooth as Differentiable
from overparam.features import FeatureMap, FourierMap, RBFMap
from overparam.models._reach import movable
from overparam.threat import Threat

# Each activation, and its derivative as a function of its output.
_ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "identity": (np.positive, np.ones_like),
    "relu": (lambda value: np.maximum(value, 0.0), np.sign),
    "tanh": (np.tanh, lambda output: 1 - output**2),
    "logistic": (expit, lambda output: output * (1 - output)),
    "exp": (np.exp, np.positive),
}


@dataclass(frozen=True, eq=False)
class Core:
    """The steps of a model from its first nonlinear one, and what leads up to them."""

    steps: Sequence[Estimator]
    inputs: Array
    jacobian: Operator | None

    @classmethod
    def find(cls, predictor: Predictor, threat: Threat) -> Self | None:
        """Split off the model's longest affine start; return None if that cannot be done."""
        steps, moving = steps_of(predictor.model), movable(threat, predictor.X.shape[1])
        if predictor.missing is not None and predictor.missing[:, moving].any():
            # Rows would differ in what can move, which one Jacobian cannot express.
            return None
        jacobian = None
        for count in range(len(steps)):
            try:
                jacobian = read_jacobian(steps[: count + 1], moving, predictor.names)
            except UnreadableError:
                break
        else:
            return None
        if count == 0:
            complete = predictor.is_numeric and predictor.missing is None
            return cls(steps, predictor.X, None) if complete else None
        change = threat.attack(np.random.default_rng(0).standard_normal((1, len(moving))))
        try:
            inputs, moved = (
                _transform(steps[:count], predictor.protected(predictor.X + shift))
                for shift in (0.0, change)
            )
        except ValueError:
            # Text columns were passed through to the nonlinear step.
            return None
        # A bound rests on this Jacobian, so the steps themselves must confirm it.
        expected = push(jacobian, change)
        allowed = 1e-5 * np.abs(expected).max() + 1e-9 * np.abs(inputs).max()
        if (
            expected.shape[1] != inputs.shape[1]
            or np.abs(moved - inputs - expected).max() > allowed
        ):
            return None
        return cls(steps[count:], inputs, jacobian)

    def as_features(self) -> tuple[FeatureMap, Array] | None:
        """Return a map and amplitudes (targets, units) that give the model up to a constant."""
        first, *rest = self.steps
        if (hidden := _hidden_layer(first, self.inputs.mean(axis=0))) is None:
            return None
        features, weights = hidden
        try:
            head = read_jacobian(rest, np.ones(weights.shape[0], dtype=bool))
        except UnreadableError:
            return None
        return features, pull(head, np.eye(head.shape[0])) @ weights

    def as_perceptron(self, target: int) -> Differentiable | None:
        """Return one output of a multilayer perceptron with its gradient."""
        model = self.steps[0]
        if known_name(model) != "MLPRegressor":
            return None
        names = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]

        def value_and_gradient(inputs: Array, _: Indices) -> tuple[Array, Array]:
            slopes = []
            for weights, offsets, name in zip(model.coefs_, model.intercepts_, names, strict=True):
                activate, slope = _ACTIVATIONS[name]
                inputs = activate(inputs @ weights + offsets)
                slopes.append(slope(inputs))
            gradients = np.eye(inputs.shape[1])[target]
            for weights in reversed(model.coefs_):
                gradients = (gradients * slopes.pop()) @ weights.T
            return inputs[:, target], gradients

        return value_and_gradient if set(names) <= set(_ACTIVATIONS) else None


def _transform(steps: Sequence[Estimator], X: MatrixLike) -> Array:
    for step in steps:
        X = step.transform(X)
    return as_finite_array(X, "The preprocessed X", ndim=2)


def _hidden_layer(step: Estimator, origin: Array) -> tuple[FeatureMap, Array] | None:
    """Return the step's units, and the matrix from them to its outputs."""
    name = known_name(step)
    if name == "RandomFeaturesRegressor":
        return step.features_, np.atleast_2d(step.coef_) * step.features_.scale
    if name == "RBFSampler":
        weights = step.random_weights_.T.astype(np.float64)
        # The map needs gamma only to draw new units.
        waves = FourierMap(math.nan, origin, weights, step.random_offset_ + weights @ origin)
        return waves, sparse.eye_array(len(weights)) * waves.scale
    if name not in ("KernelRidge", "Nystroem", "SVR", "NuSVR") or step.kernel != "rbf":
        return None
    gamma = 1 / len(origin) if step.gamma in (None, "auto") else step.gamma
    if name == "KernelRidge":
        centres, weights = step.X_fit_, step.dual_coef_.T
    elif name == "Nystroem":
        centres, weights = step.components_, step.normalization_
    else:
        centres, weights = step.support_vectors_, step.dual_coef_
    if gamma == "scale" or gamma == 0 or centres.shape[0] == 0:
        return None
    centres = as_finite_array(centres, "centres", ndim=2) - origin
    offsets = -gamma * np.einsum("ij,ij->i", centres, centres)
    no_axes = (np.empty((0, len(origin))), np.empty(0))
    features = RBFMap(float(gamma), origin, 2 * gamma * centres, offsets, *no_axes)
    return features, np.atleast_2d(as_finite_array(weights, "dual_coef_", ndim=(1, 2)))
