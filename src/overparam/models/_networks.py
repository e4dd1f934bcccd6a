"""Networks of linear layers and activations: their form, its rounding, and scikit-learn's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.neural_network import MLPClassifier, MLPRegressor

from overparam._arrays import BLOCK_ENTRIES, EPS, SINGLE_EPS, slices
from overparam._typing import Array, Estimator, Matrix
from overparam.models._activations import ACTIVATIONS, Activation
from overparam.models._forms import Affine, Form, UnreadableError
from overparam.models._registry import StepInput, register

_OPERAND_ROUNDINGS = 8
"""Half-steps that a term can lose before it is added: in a cast or an activation, in the
arithmetic that gave its weight, and in the product."""


class Precision(NamedTuple):
    """The floating-point numbers that a network computes in."""

    eps: float = EPS
    tiny: float = 0.0
    largest: float = np.inf
    operand_eps: float = 0.0
    """That of the factors, where they are shortened before a product, as in TF32."""

    @classmethod
    def of(cls, info: Any, operand_eps: float = 0.0) -> Self:
        """Return the precision that a ``finfo`` of NumPy or PyTorch describes."""
        return cls(float(info.eps), float(info.tiny), float(info.max), operand_eps)

    def sum_error(self, n_terms: Sequence[int]) -> float:
        """Return the share of the terms' sizes that nested sums of products can lose."""
        steps = (
            (count + _OPERAND_ROUNDINGS) * self.eps / 2 + 2 * self.operand_eps for count in n_terms
        )
        return float(np.expm1(sum(steps)))

    @property
    def tolerance(self) -> float:
        """How many times the usual allowance a check against ``predict`` needs; 1 for float32."""
        return max(self.eps, self.operand_eps, SINGLE_EPS) / SINGLE_EPS


class Layer(NamedTuple):
    """The map ``leak * t + (1 - leak) * activation(t)``, with ``t = x @ weights + offsets``.

    The weights may be sparse. A unit with a leak of 1 passes its value on to a later layer.
    """

    weights: Matrix
    offsets: Array
    activation: Activation | None = None
    leak: Array | float = 0.0

    def activate(self, t: Array) -> Array:
        """Return the layer's outputs."""
        return t if self.activation is None else self.blend(t, self.activation(t))

    def blend(self, linear: Array | float, activated: Array) -> Array:
        """Return values or slopes of the activation with the leak added."""
        if not np.any(self.leak):
            return activated
        return np.asarray(self.leak * linear + (1 - self.leak) * activated)

    def after(self, first: "Layer") -> "Layer":
        """Return one layer that does the work of ``first``, which is linear, and then of this."""
        offsets = first.offsets @ self.weights + self.offsets
        return self._replace(weights=first.weights @ self.weights, offsets=offsets)


@dataclass(frozen=True, eq=False)
class Network(Form):
    """Layers in sequence, as the estimator computes them."""

    layers: Sequence[Layer]
    precision: Precision = Precision()  # noqa: RUF009  It is immutable.
    has_head: bool = False
    """Whether the last layer is a later step's, whose constant has to be measured."""

    handles_gaps = True

    @cached_property
    def _runs(self) -> list[list[Layer]]:
        """The layers, cut after each activation. The last run has none."""
        runs: list[list[Layer]] = [[]]
        for layer in self.layers:
            runs[-1].append(layer)
            if layer.activation is not None:
                runs.append([])
        width = len(self.layers[-1].offsets)
        return [*runs[:-1], runs[-1] or [Layer(sparse.eye_array(width), np.zeros(width))]]

    @cached_property
    def folded(self) -> list[Layer]:
        """The same function as dense layers, of which only the last has no activation."""
        return list(map(_fold, self._runs))

    @cached_property
    def _magnitudes(self) -> list[tuple[Layer, Array, Array]]:
        """For each folded layer: the sizes of its terms and weights, and its sums' lengths."""
        magnitudes, tiny = [], self.precision.tiny
        for run, layer in zip(self._runs, self.folded, strict=True):
            sizes = [Layer(abs(each.weights), np.abs(each.offsets) + tiny) for each in run]
            n_terms = np.array([(each.weights != 0).sum(axis=0).max() for each in run])
            magnitudes.append((_fold(sizes), np.abs(layer.weights), n_terms))
        return magnitudes

    @property
    def has_bounds(self) -> bool:
        return True

    def predict(self, X: Array) -> Array:
        for layer in self.folded:
            X = layer.activate(X @ layer.weights + layer.offsets)
        return X

    def value_and_gradient(self, X: Array, output: int) -> tuple[Array, Array]:
        step = max(1, BLOCK_ENTRIES // sum(len(layer.offsets) for layer in self.folded))
        if len(X) > step:
            blocks = (self.value_and_gradient(X[part], output) for part in slices(len(X), step))
            values, gradients = map(np.concatenate, zip(*blocks, strict=True))
            return values, gradients
        (*hidden, last), slopes = self.folded, []
        for layer in hidden:
            assert layer.activation is not None
            t = X @ layer.weights + layer.offsets
            X = layer.activate(t)
            slopes.append(layer.blend(1.0, layer.activation.slope(t)))
        gradients = np.broadcast_to(last.weights[:, output], X.shape)
        for layer in reversed(hidden):
            gradients = (gradients * slopes.pop()) @ layer.weights.T
        return X @ last.weights[:, output] + last.offsets[output], gradients

    def then(self, head: Affine) -> "Network":
        layers = [*self.layers, Layer(head.coef.T, head.intercept)]
        return replace(self, layers=layers, has_head=True)

    def anchored(self, X: Array, outputs: Array) -> Self:
        if not self.has_head:
            return self
        *hidden, last = self.layers
        offsets = last.offsets + np.mean(outputs - self.predict(X), axis=0)
        return replace(self, layers=[*hidden, last._replace(offsets=offsets)])

    def term_sizes(self, X: Array) -> Array:
        for layer in self.folded[:-1]:
            X = layer.activate(X @ layer.weights + layer.offsets)
        sizes = self._magnitudes[-1][0]
        largest: Array = np.abs(X).max(axis=0) @ sizes.weights + sizes.offsets
        return largest * self.precision.tolerance

    def rounding(self, size: Array, intervals: Sequence[Array], output: int) -> float:
        """Return a limit on how far rounding moves an output from its exact value.

        Parameters
        ----------
        size : ndarray of shape (n_inputs,)
            Limits on the absolute values of the inputs.
        intervals : sequence of ndarray of shape (2, n_units)
            For each folded layer but the last, limits on its units before the activation.
        output : int
        """
        errors, slopes, drift = [], [], np.zeros_like(size)
        for depth, layer in enumerate(self.folded):
            sizes, weights, n_terms = self._magnitudes[depth]
            # A unit that is off adds an exact zero.
            share = self.precision.sum_error(
                [min(n_terms[0], int(np.count_nonzero(size))), *n_terms[1:]]
            )
            terms = (size + self.precision.tiny) @ sizes.weights + sizes.offsets
            if not terms.max() * (1 + share) < self.precision.largest:
                return np.inf
            errors.append(share * terms)
            if layer.activation is not None:
                drift = drift @ weights + errors[-1]
                ends = intervals[depth] + [-drift, drift]
                slopes.append(layer.blend(1.0, np.array(layer.activation.slope_range(*ends))))
                size = np.abs(layer.activate(ends)).max(axis=0)
                drift = drift * np.abs(slopes[-1]).max(axis=0)
        # Each error reaches the output through slopes that are known to within an interval, and
        # their signs cancel much of what the forward pass has added up.
        centre = np.eye(1, len(errors[-1]), output)[0]
        radius, total = np.zeros_like(centre), errors[-1][output]
        for depth in range(len(slopes), 0, -1):
            centre = self.folded[depth].weights @ centre
            radius = self._magnitudes[depth][1] @ radius
            ends = slopes[depth - 1]
            radius = radius * np.abs(ends).max(axis=0) + np.abs(centre * (ends[1] - ends[0])) / 2
            centre = centre * ends.mean(axis=0)
            total += (np.abs(centre) + radius) @ errors[depth - 1]
        return float(total)


def _fold(run: Sequence[Layer]) -> Layer:
    layer = run[0]
    for following in run[1:]:
        layer = following.after(layer)
    return layer._replace(weights=Affine(layer.weights).coef)


@register(MLPRegressor, MLPClassifier)
def _perceptron(step: Estimator, given: StepInput) -> Form:
    """A classifier's outputs are its logits."""
    last = "identity" if isinstance(step, MLPClassifier) else step.out_activation_
    names = [step.activation] * (len(step.coefs_) - 1) + [last]
    if not set(names) <= {"identity", *ACTIVATIONS}:
        raise UnreadableError
    layers = [
        Layer(weights.astype(np.float64), offsets.astype(np.float64), ACTIVATIONS.get(name))
        for weights, offsets, name in zip(step.coefs_, step.intercepts_, names, strict=True)
    ]
    return Network(layers, Precision.of(np.finfo(step.coefs_[0].dtype)))
