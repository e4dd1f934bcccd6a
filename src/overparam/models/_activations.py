"""A network's activations, and the lines that enclose each one on an interval."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from overparam._typing import Array

_TINY = 1e-300
"""Keeps a division by an empty interval, or by a slope of zero, finite."""
_SMOOTH_PIECES = 16
"""Lines on so many pieces miss a curve by 1/256 of what one line would."""


class Lines(NamedTuple):
    """``lower_slope * t + lower_offset <= activation(t) <= upper_slope * t + upper_offset``."""

    lower_slope: Array
    lower_offset: Array
    upper_slope: Array
    upper_offset: Array


class Activation(ABC):
    """A rising function. Each method works on every entry of its arrays."""

    work: int
    """About how many operations on an array it takes to bound a unit."""

    @abstractmethod
    def __call__(self, t: Array) -> Array:
        """Return the function's values."""

    @abstractmethod
    def slope(self, t: Array) -> Array:
        """Return its derivatives."""

    @abstractmethod
    def lines(self, low: Array, high: Array, guess: Array | None = None) -> Lines:
        """Enclose it on intervals. A line that is free to turn takes the slope ``guess``."""

    def slope_range(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return the least and the greatest slope on intervals."""
        return self.slope(low), self.slope(high)

    def cut(self, low: Array, high: Array) -> Array:
        """Return where to divide intervals, so that lines fit the two parts better."""
        return (low + high) / 2

    def knots(self, low: Array, high: Array) -> Array:
        """Return the ends of pieces on which it is nearly straight, along a new first axis."""
        return np.linspace(low, high, _SMOOTH_PIECES + 1)

    def slope_near(self, low: Array, high: Array, t: Array, spread: Array, guess: Array) -> Array:
        """Return a good slope for a line that need only fit within about ``spread`` of ``t``.

        The line lies above the function if ``spread`` is positive, and else below it.
        """
        return self.slope(t)


class _ReLU(Activation):
    work = 40

    def __call__(self, t: Array) -> Array:
        return np.maximum(t, 0.0)

    def slope(self, t: Array) -> Array:
        return (t > 0).astype(np.float64)

    def lines(self, low: Array, high: Array, guess: Array | None = None) -> Lines:
        fall, rise = np.maximum(-low, 0.0), np.maximum(high, 0.0)
        chord = rise / np.maximum(rise + fall, _TINY)
        offset = fall * chord
        below = np.rint(chord) if guess is None else np.where(offset > 0, guess, chord)
        return Lines(below, np.zeros_like(offset), chord, offset)

    def slope_range(self, low: Array, high: Array) -> tuple[Array, Array]:
        return 1 - self.slope(-low), np.maximum(self.slope(high), 1 - self.slope(-low))

    def cut(self, low: Array, high: Array) -> Array:
        return np.minimum(np.maximum(low, 0.0), high)

    def knots(self, low: Array, high: Array) -> Array:
        return np.stack([low, self.cut(low, high), high])

    def slope_near(self, low: Array, high: Array, t: Array, spread: Array, guess: Array) -> Array:
        # At this slope, relu(u) - slope * u - (u - t)**2 / (4 * spread) has two equal peaks.
        width = np.maximum(spread, _TINY)
        left, right = np.maximum(low, -width), np.minimum(high, width)
        tied = right / (right - left) + np.clip((2 * t - left - right) / 4, -width, width) / width
        return np.where(spread > 0, tied.clip(0, 1), guess)


class _Smooth(Activation):
    """A function that is convex up to ``inflection`` and concave beyond it."""

    work = 150
    inflection: float

    @abstractmethod
    def _points_of_slope(self, slope: Array) -> tuple[Array, Array]:
        """Return where the convex and the concave part have this slope."""

    def slope_range(self, low: Array, high: Array) -> tuple[Array, Array]:
        least = np.minimum(self.slope(low), self.slope(high))
        return least, self.slope(np.clip(self.inflection, low, high))

    def lines(self, low: Array, high: Array, guess: Array | None = None) -> Lines:
        at_low, at_high = self(low), self(high)
        below = above = chord = (at_high - at_low) / np.maximum(high - low, _TINY)
        if guess is not None:
            tangent = np.clip(guess, *self.slope_range(low, high))
            below = np.where(high <= self.inflection, tangent, chord)
            above = np.where(low >= self.inflection, tangent, chord)

        def offsets(slope: Array, part: int) -> list[Array]:
            touch = np.clip(self._points_of_slope(np.maximum(slope, _TINY))[part], low, high)
            return [at_low - slope * low, at_high - slope * high, self(touch) - slope * touch]

        return Lines(below, np.min(offsets(below, 0), 0), above, np.max(offsets(above, 1), 0))


class _Tanh(_Smooth):
    inflection = 0.0

    def __call__(self, t: Array) -> Array:
        return np.tanh(t)

    def slope(self, t: Array) -> Array:
        return np.asarray(1 - np.tanh(t) ** 2)

    def _points_of_slope(self, slope: Array) -> tuple[Array, Array]:
        point = np.arccosh(np.minimum(slope, 1.0) ** -0.5)
        return -point, point


class _Logistic(_Tanh):
    def __call__(self, t: Array) -> Array:
        return np.asarray(expit(t))

    def slope(self, t: Array) -> Array:
        return super().slope(t / 2) / 4

    def _points_of_slope(self, slope: Array) -> tuple[Array, Array]:
        left, right = super()._points_of_slope(4 * slope)
        return 2 * left, 2 * right


class _Exp(_Smooth):
    inflection = np.inf

    def __call__(self, t: Array) -> Array:
        return np.exp(t)

    def slope(self, t: Array) -> Array:
        return np.exp(t)

    def _points_of_slope(self, slope: Array) -> tuple[Array, Array]:
        return np.log(slope), np.full_like(slope, np.inf)


ACTIVATIONS = {"relu": _ReLU(), "tanh": _Tanh(), "logistic": _Logistic(), "exp": _Exp()}
