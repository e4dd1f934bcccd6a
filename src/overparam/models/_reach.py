"""A threat as a search sees it: a ball of coordinates ``z``, and where each one leads."""

from functools import cached_property

import numpy as np

from overparam._typing import Array, Indices, Mask, Matrix
from overparam.threat import Threat, dual_exponent, keep_largest, lp_norm, maximiser, project

_SMALL = 512
"""A matrix of up to this many rows is decomposed faster than it is compressed."""


class Reach:
    """The changes that an aligned threat makes to the inputs of a model's nonlinear step.

    Parameters
    ----------
    threat : Threat
    n_features : int
        The number of raw features.
    jacobian : dense or sparse array, optional
        The Jacobian of the affine steps between the raw features and the nonlinear step.
    """

    def __init__(self, threat: Threat, n_features: int, jacobian: Matrix | None = None) -> None:
        self.threat, self._jacobian = threat, jacobian
        moving = movable(threat, n_features)
        free = moving if threat.basis is None else threat.basis[moving].any(axis=0)
        self._width, self._free = free.size, np.flatnonzero(free)
        self.size = len(self._free)
        self.n_inputs = n_features if jacobian is None else jacobian.shape[0]

    @property
    def is_point(self) -> bool:
        """Whether no change is allowed."""
        return self.size == 0 or self.threat.radius == 0

    def raw_change(self, z: Array) -> Array:
        """Return the change of the raw features for each row of ``z``."""
        if self.size < self._width:
            z, free = np.zeros((len(z), self._width)), z
            z[:, self._free] = free
        return self.threat.push_forward(z)

    def change(self, z: Array) -> Array:
        """Return the change of the step's inputs for each row of ``z``."""
        return self.forward(self.raw_change(z))

    def forward(self, raw: Array) -> Array:
        """Turn changes of the raw features into changes of the step's inputs."""
        return raw if self._jacobian is None else raw @ self._jacobian.T

    def raw_gradient(self, gradients: Array) -> Array:
        """Turn gradients for the step's inputs into gradients for the raw features."""
        return gradients if self._jacobian is None else gradients @ self._jacobian

    def gains(self, gradients: Array) -> Array:
        """Turn gradients for the step's inputs into gradients for ``z``."""
        gains = self.threat.pull_back(self.raw_gradient(gradients))
        return gains if self.size == self._width else gains[:, self._free]

    def project(self, z: Array) -> Array:
        """Return ``z`` moved inside the ball."""
        return project(z, self.threat)

    def best(self, gains: Array) -> Array:
        """Return the ``z`` that maximises ``gains @ z``."""
        threat = self.threat
        return threat.radius * maximiser(keep_largest(gains, threat.max_features), threat.p)

    def random_corners(self, count: int, rng: np.random.Generator) -> Array:
        """Return extreme points of the ball."""
        return self.best(rng.standard_normal((count, self.size)))

    def max_linear(self, gains: Array) -> Array:
        """Return the largest ``gains @ z``."""
        threat = self.threat
        return threat.radius * lp_norm(keep_largest(gains, threat.max_features), threat.q)

    def max_shift(self, coef: Array) -> Array:
        """Return the largest change of ``inputs @ coef``, for each row of ``coef``."""
        return self.max_linear(self.gains(np.atleast_2d(coef)))

    def quadratic_limits(self, forms: Array) -> tuple[Array, Array]:
        """Return upper bounds on ``-z @ Q @ z`` and ``z @ Q @ z`` for symmetric matrices Q.

        A matrix with fewer rows than ``z`` has entries is taken to be built from `compress`.
        """
        threat = self.threat
        count = min(self.size, threat.max_features or self.size)
        spectrum = np.linalg.eigvalsh(forms) * count ** max(0.0, 1 - 2 / threat.p)
        limits = [np.maximum(-spectrum[..., 0], 0.0), np.maximum(spectrum[..., -1], 0.0)]
        if forms.shape[-1] == self.size:
            for side, sign in enumerate((-1.0, 1.0)):
                entries = (sign * forms).reshape(*forms.shape[:-2], -1)
                # A negative diagonal entry can only lower the form.
                entries[..., :: self.size + 1] = np.maximum(entries[..., :: self.size + 1], 0.0)
                by_entry = lp_norm(keep_largest(entries, count**2), threat.q)
                limits[side] = np.minimum(limits[side], by_entry)
        return threat.radius**2 * limits[0], threat.radius**2 * limits[1]

    def compressed_size(self, count: int) -> int:
        """Return the length that `compress` gives to ``count`` rows."""
        return count if self.size > max(count, _SMALL) else self.size

    def compress(self, gains: Array) -> Array:
        """Return few, long rows of gains in an orthonormal basis of their span; else as given."""
        if self.compressed_size(len(gains)) == self.size:
            return gains
        return np.asarray(np.linalg.qr(gains.T, mode="r")).T

    @cached_property
    def axes(self) -> tuple[Indices, Array] | None:
        """For each input, the one entry of ``z`` that moves it and the slope; None if they mix."""
        probes = np.stack(
            [np.ones(self.size), np.arange(self.size), np.random.default_rng(0).random(self.size)]
        )
        slopes, numbered, check = self.change(probes)
        sources = np.rint(numbered / np.where(slopes == 0, 1.0, slopes)).clip(0, self.size - 1)
        indices = sources.astype(np.intp)
        aligned = np.allclose(check, slopes * probes[2, indices], rtol=1e-12, atol=0)
        return (indices, slopes) if aligned else None

    @cached_property
    def matrix(self) -> Array:
        """The map from ``z`` to the change of the step's inputs, of shape (n_inputs, size)."""
        if self.n_inputs <= self.size:
            return self.gains(np.eye(self.n_inputs))
        return self.change(np.eye(self.size)).T

    @cached_property
    def max_squared_length(self) -> float:
        """An upper bound on the squared Euclidean length of a change of the step's inputs."""
        threat = self.threat
        if self.axes is None:
            rows = self.compress(self.matrix)
            by_input = float(np.sum(self.max_linear(self.matrix) ** 2))
            return min(float(self.quadratic_limits(rows.T @ rows)[1]), by_input)
        sources, slopes = self.axes
        squares = keep_largest(np.bincount(sources, slopes**2).astype(float), threat.max_features)
        # The squares of z lie in a ball with half the exponent.
        return threat.radius**2 * float(lp_norm(squares, dual_exponent(max(threat.p / 2, 1.0))))


def movable(threat: Threat, n_features: int) -> Mask:
    """Return which features an aligned threat can change, at some radius."""
    moves = np.ones(n_features, dtype=bool) if threat.scale is None else threat.scale > 0
    return moves if threat.basis is None else moves & threat.basis.any(axis=1)
