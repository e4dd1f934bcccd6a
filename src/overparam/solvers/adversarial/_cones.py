"""The pieces of the interior-point method for a sum of norms: one for the rows, one for each norm.

A cone holds a ``value`` with a norm of at most ``t``, and a ``dual`` with a dual norm of at most
``limit = radius * lam``. It eliminates its inner variables, so that a Newton step has

    d_value = base + weights * d_dual + (own, d_limit) @ inputs
    (0, dt) = errors + (output @ d_dual, 0) + direct @ (own, d_limit)

where ``own`` is one more unknown of its choice. A norm's cone starts at a centred point near a
value and a dual, given the ``typical`` size of ``t`` and the ``product`` of a pair.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from overparam._typing import Array
from overparam.solvers.adversarial._interior_point import WARM_ROW_RATIO, centred_parts
from overparam.threat import dual_exponent, lp_norm

_SPLIT = np.array([[1.0], [-1.0]])
_SUM_AND_DIFFERENCE = np.array([[1.0, 1.0], [1.0, -1.0]])
_LEAST_BOUND = 1e-3
"""A start gives every dual at least this share of an even bound, so that it can grow."""


class ConeEquations(NamedTuple):
    """The matrices of the two equations above."""

    weights: Array
    inputs: Array
    output: Array
    direct: Array


class Cone(ABC):
    """A primal and a dual point inside a pair of dual cones."""

    radius: float
    value: Array
    dual: Array
    t: float
    complementarity: float

    @abstractmethod
    def linearise(self, limit: float) -> ConeEquations:
        """Start a step."""

    @abstractmethod
    def aim(self, target: float | None) -> tuple[Array, float, float]:
        """Return ``base`` and both ``errors``: to predict, or to correct towards a product."""

    @abstractmethod
    def direct(self, d_dual: Array, d_value: Array, own: float, d_limit: float) -> float:
        """Keep the direction, and return the reciprocal of the longest step along it."""

    @abstractmethod
    def curvature(self) -> float:
        """Return the product of the primal and the dual direction."""

    @abstractmethod
    def advance(self, length: float) -> None:
        """Move along the direction."""


class _Link(NamedTuple):
    """``alpha * d_bound - beta * d_size = forcing.T @ (1, own, d_limit)``, entry by entry."""

    alpha: Array | float
    beta: Array | float
    forcing: Array


class Entrywise(Cone):
    """Values split into positive parts, and duals within bounds, as in `InteriorPoint`."""

    _error: float
    """What the own equation lacks before the step."""
    _d_primal: Array
    _d_slack: Array

    def _move_to(self, primal: Array, slack: Array) -> None:
        self.primal, self.slack = primal, slack
        self.size, self.value = _SUM_AND_DIFFERENCE.dot(primal)
        self.bound, self.dual = (slack[0] + slack[1]) / 2, (slack[1] - slack[0]) / 2
        self.complementarity = float(np.vdot(primal, slack))

    def _eliminate(self, link: _Link, gradient: Array, by_size: bool) -> ConeEquations:
        """Express the step by ``d_dual``. The own equation weighs the sizes, or the bounds."""
        alpha, beta, forcing = link
        self._ratio = plus, minus = self.primal / self.slack
        total, self._difference = plus + minus, plus - minus
        inverse = 1 / (alpha + beta * total)
        self._share, self._forced = beta * inverse, forcing * inverse
        self._coupling = self._share * self._difference
        # This is total - coupling * difference, in a form that does not cancel.
        weights = (alpha * total + 4 * beta * plus * minus) * inverse
        direct = np.zeros((2, 2))
        self._on_size = gradient if by_size else None
        if not by_size:
            self._on_bound = gradient
            output = gradient * self._coupling
        else:
            self._on_bound = -gradient * total
            output = gradient * self._difference * (alpha * inverse)
        direct[0] = self._forced[1:].dot(self._on_bound)
        return ConeEquations(weights, self._forced[1:] * -self._difference, output, direct)

    def aim(self, target: float | None) -> tuple[Array, float, float]:
        self._offset = -self.primal
        if target is not None:
            self._offset += (target - self._d_primal * self._d_slack) / self.slack
        size, value = _SUM_AND_DIFFERENCE.dot(self._offset)
        self._d_bound = self._forced[0] + self._share * size
        error = self._error + self._on_bound.dot(self._d_bound)
        if self._on_size is not None:
            error += self._on_size.dot(size)
        return value - self._difference * self._d_bound, error, 0.0

    def direct(self, d_dual: Array, d_value: Array, own: float, d_limit: float) -> float:
        d_bound = self._d_bound + self._coupling * d_dual + np.dot((own, d_limit), self._forced[1:])
        self._d_slack = d_bound - _SPLIT * d_dual
        self._d_primal = self._offset - self._ratio * self._d_slack
        return -float(min((self._d_slack / self.slack).min(), (self._d_primal / self.primal).min()))

    def curvature(self) -> float:
        return float(np.vdot(self._d_primal, self._d_slack))

    def advance(self, length: float) -> None:
        self._move_to(self.primal + length * self._d_primal, self.slack + length * self._d_slack)


class Rows(Entrywise):
    """The residuals. Their bounds are the worst errors, and ``own`` is the change of the shift."""

    radius = 1.0

    def __init__(
        self, residual: Array, dual: Array, worst: Array, exposure: Array, product: float
    ) -> None:
        self._move_to(
            *centred_parts(np.abs(residual), residual, worst, dual, WARM_ROW_RATIO, product)
        )
        self.exposure, self.shift = exposure, 0.0

    def linearise(self, limit: float) -> ConeEquations:
        forcing = np.zeros((3, len(self.size)))
        forcing[0], forcing[1] = self.size + self.shift * self.exposure - self.bound, self.exposure
        self._error = 0.0
        found = self._eliminate(_Link(1.0, 1.0, forcing), self.exposure, by_size=False)
        found.direct[0, 1] = found.direct[1, 0] = -1.0
        return found


class LinkedNorm(Entrywise):
    """Any norm, through the links of `InteriorPoint`. ``own`` is the change of ``t``."""

    def __init__(
        self,
        p: float,
        radius: float,
        value: Array,
        dual: Array,
        limit: float,
        typical: float,
        product: float,
    ) -> None:
        self.p, self.q, self.radius, count = p, dual_exponent(p), radius, len(value)
        size, bound = np.abs(value), np.abs(dual) + _LEAST_BOUND * limit / count ** (1 / p)
        bound = np.full(count, limit) if p == math.inf else bound * (limit / lp_norm(bound, p))
        if p == 1:
            size = np.full(count, size.max())
        unit = typical / count ** (1 / self.q) / bound.mean()
        self._move_to(*centred_parts(size, value, bound, dual, unit, product))

    def _move_to(self, primal: Array, slack: Array) -> None:
        super()._move_to(primal, slack)
        self.t = float(self.size.sum() if self.q == 1 else lp_norm(self.size, self.q))

    def linearise(self, limit: float) -> ConeEquations:
        p, q, t, size, bound = self.p, self.q, self.t, self.size, self.bound
        if q <= 2:
            gradient = np.ones(len(size)) if q == 1 else (size / t) ** (q - 1)
            slope = (q - 1) * limit * gradient
            forcing = np.array([limit * gradient - bound, slope / -t, gradient])
            self._error = 0.0
            found = self._eliminate(_Link(1.0, slope / size, forcing), gradient, by_size=True)
            found.direct[0, 0] -= 1
        else:
            norm = float(lp_norm(bound, p))
            gradient = (bound / norm) ** (p - 1)
            slope = (p - 1) * t * gradient
            lag = size - t * gradient + slope * (limit / norm - 1)
            self._error = norm - limit
            forcing = np.array([lag, -gradient, slope / norm])
            found = self._eliminate(_Link(slope / bound, 1.0, forcing), gradient, by_size=False)
            found.direct[0, 1] -= 1
        found.direct[1, 0] = 1.0
        return found


class EuclideanNorm(Cone):
    """The second-order cone, with the scaling of Nesterov and Todd (1997).

    Unlike a link it stays exact at the cone's tip, where a model is immune to a part. The primal
    point is ``(t, value)`` and the dual point ``(limit, -dual)``. On the central path
    their product is that of ``degree`` pairs.
    """

    def __init__(
        self,
        radius: float,
        value: Array,
        dual: Array,
        limit: float,
        typical: float,
        product: float,
        degree: float,
    ) -> None:
        self.radius, self.degree = radius, degree
        unit = typical / limit
        axis = value / 2 + unit * dual
        axis /= math.sqrt(axis.dot(axis)) or 1.0
        # Along this axis the cone is one pair of positive parts.
        along = [math.sqrt(value.dot(value)), value.dot(axis), limit, dual.dot(axis)]
        size, signed, bound, gain = np.array(along)[:, None]
        primal, slack = centred_parts(size, signed, bound, gain, unit, product * degree / 2)
        t, length = _SUM_AND_DIFFERENCE.dot(primal[:, 0])
        limit, against = _SUM_AND_DIFFERENCE.dot(slack[:, 0]) / 2
        self._flip = np.r_[1.0, -np.ones(len(value))]
        self._move_to(np.array([np.r_[t, length * axis], np.r_[limit, against * axis]]))

    def _move_to(self, points: Array) -> None:
        self._points = points
        self.t, self.value, self.dual = float(points[0, 0]), points[0, 1:], -points[1, 1:]
        self.complementarity = float(points[0].dot(points[1]))

    def linearise(self, limit: float) -> ConeEquations:
        primal, slack = self._points
        self._flipped = self._points * self._flip
        self._squares = float(primal.dot(self._flipped[0])), float(slack.dot(self._flipped[1]))
        if not min(self._squares) > 0:
            raise FloatingPointError("Rounding has put the point on the cone's boundary.")
        first, second = map(math.sqrt, self._squares)
        self._root = math.sqrt(first * second)
        self._gain = gain = first / second
        length = math.sqrt(2 + 2 * self.complementarity / first / second)
        self._w = w = primal / (first * length) + self._flipped[1] / (second * length)
        # The step has d_primal = base - gain * (2 * w * own - flip * d_slack), own = w @ d_slack.
        self._lag, head = limit - float(slack[0]), float(w[0])
        inputs = np.zeros((2, len(self.value)))
        inputs[0] = -2 * gain * w[1:]
        direct = np.array([[-1.0, head], [-2 * gain * head, gain]])
        return ConeEquations(np.full(len(self.value), gain), inputs, -w[1:], direct)

    def _scale(self, vector: Array) -> Array:
        """Apply the scaling, without its factor ``sqrt(gain)``."""
        w = self._w
        along = float(w.dot(vector))
        scaled: Array = vector + (along + vector[0]) / (1 + w[0]) * w
        scaled[0] = along
        return scaled

    def aim(self, target: float | None) -> tuple[Array, float, float]:
        self._base = base = -self._points[0]
        if target is not None:
            point, move = self._scale(self._points[1]), self._scale(self._direction[1])
            # The predictor's two scaled directions add up to -point.
            other = point + move
            product = move[0] * other + other[0] * move
            product[0] = move.dot(other)
            head = float(product.dot(point * self._flip)) / self._squares[1]
            quotient = (product - head * point) / point[0]
            quotient[0] = head
            base += self._gain * self._scale(quotient)
            base += target * self.degree / self._squares[1] * self._flipped[1]
        return base[1:], self._w[0] * self._lag, base[0] + self._gain * self._lag

    def direct(self, d_dual: Array, d_value: Array, own: float, d_limit: float) -> float:
        self._direction = direction = np.empty_like(self._points)
        d_limit += self._lag
        direction[0, 0] = self._base[0] + self._gain * (d_limit - 2 * self._w[0] * own)
        direction[0, 1:], direction[1, 0], direction[1, 1:] = d_value, d_limit, -d_dual
        most = 0.0
        for flipped, square, move in zip(self._flipped, self._squares, direction, strict=True):
            slope = float(flipped.dot(move)) / square
            bend = float(move.dot(move * self._flip)) / square
            most = max(most, math.sqrt(max(slope * slope - bend, 0.0)) - slope)
        return most

    def curvature(self) -> float:
        return float(self._direction[0].dot(self._direction[1]))

    def advance(self, length: float) -> None:
        self._move_to(self._points + length * self._direction)
