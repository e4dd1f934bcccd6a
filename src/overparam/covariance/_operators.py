"""Covariance matrices held by their eigenspaces, so that few of them need the dense matrix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg.lapack import dormqr

from overparam._memory import require_memory
from overparam._typing import Array, Indices

_PANEL = 64
"""Reflectors drawn and applied at once. The random draws depend on it."""
_FEW_VECTORS = 8
"""Fewer are rotated faster by LAPACK's unblocked code, which the least workspace selects."""


@dataclass(frozen=True, eq=False)
class Covariance(ABC):
    """A positive semi-definite matrix, held as eigenvalues on orthogonal eigenspaces.

    Vectors lie along the last axis. ``numpy.asarray`` forms the dense matrix.
    """

    eigenvalues: Array
    """One for each eigenspace, in no particular order."""
    multiplicities: Indices
    """The dimension of each eigenspace."""

    @property
    def n_features(self) -> int:
        """The number of rows, and of columns."""
        return int(self.multiplicities.sum())

    @abstractmethod
    def apply(self, vectors: Array) -> Array:
        """Return the matrix times each vector."""

    @abstractmethod
    def energies(self, vectors: Array) -> Array:
        """Return the squared length of each vector's part in each eigenspace."""

    def diagonal(self) -> Array:
        """Return the variance of each feature."""
        return np.diag(self.to_dense()).copy()

    def overlaps(self, other: "Covariance") -> Array:
        """Return the trace of ``other``'s leading block within each eigenspace."""
        root = other.sqrt().to_dense()[:, : self.n_features]
        traces: Array = self.energies(root).sum(axis=0)
        return traces

    def with_eigenvalues(self, eigenvalues: Array) -> Self:
        """Return the operator with the same eigenspaces and other eigenvalues."""
        return replace(self, eigenvalues=eigenvalues)

    def scaled(self, divisor: float) -> Self:
        """Return the covariance of the features divided by ``divisor``."""
        return self.with_eigenvalues(self.eigenvalues / divisor**2)

    def sqrt(self) -> Self:
        """Return the symmetric square root."""
        return self.with_eigenvalues(np.sqrt(self.eigenvalues))

    def trace(self) -> float:
        """Return the total variance."""
        return float(self.eigenvalues @ self.multiplicities)

    def spectrum(self) -> Array:
        """Return all ``n_features`` eigenvalues, largest first."""
        order = np.argsort(-self.eigenvalues, kind="stable")
        return np.repeat(self.eigenvalues[order], self.multiplicities[order])

    def quadratic_form(self, vectors: Array) -> Array:
        """Return the variance of ``x @ v`` for each v. A short v is padded with zeros."""
        return self.energies(pad(vectors, self.n_features)) @ self.eigenvalues

    def sample(self, n_samples: int, rng: np.random.Generator) -> Array:
        """Return centred Gaussian rows with this covariance."""
        return self.sqrt().apply(rng.standard_normal((n_samples, self.n_features)))

    def to_dense(self) -> Array:
        """Return the matrix itself."""
        size = self.n_features
        require_memory(24.0 * size**2, f"A {size:,} x {size:,} matrix", "use apply() instead")
        return self.apply(np.eye(size))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_dense(), dtype=dtype)


def pad(vectors: Array, length: int) -> Array:
    """Extend each vector with zeros to ``length`` entries."""
    if vectors.shape[-1] == length:
        return vectors
    padded = np.zeros((*vectors.shape[:-1], length))
    padded[..., : vectors.shape[-1]] = vectors
    return padded


@dataclass(frozen=True, eq=False)
class Diagonal(Covariance):
    """Eigenvectors on the axes; each eigenvalue belongs to a run of consecutive features."""

    @classmethod
    def of(cls, variances: Array) -> Self:
        """Return the covariance with one variance for each feature."""
        return cls(variances, np.broadcast_to(np.intp(1), len(variances)))

    @classmethod
    def constant(cls, variance: float, n_features: int) -> Self:
        """Return a multiple of the identity."""
        return cls(np.array([variance], dtype=np.float64), np.array([n_features]))

    def apply(self, vectors: Array) -> Array:
        return vectors * self.diagonal()

    def energies(self, vectors: Array) -> Array:
        return self._sum_runs(np.square(vectors))

    def diagonal(self) -> Array:
        if len(self.eigenvalues) in (1, size := self.n_features):
            return np.broadcast_to(self.eigenvalues, size)
        return np.repeat(self.eigenvalues, self.multiplicities)

    def overlaps(self, other: Covariance) -> Array:
        return self._sum_runs(other.diagonal()[: self.n_features])

    def _sum_runs(self, values: Array) -> Array:
        if len(self.eigenvalues) == values.shape[-1]:
            return values
        starts = np.cumsum(self.multiplicities) - self.multiplicities
        return np.add.reduceat(values, starts, axis=-1)


@dataclass(frozen=True, eq=False)
class Exchangeable(Covariance):
    """One eigenvalue along the vector of ones, and another across it."""

    @classmethod
    def of(cls, rho: float, n_features: int) -> Self:
        """Return the covariance with ones on the diagonal and ``rho`` elsewhere."""
        return cls(np.array([1 + rho * (n_features - 1), 1 - rho]), np.array([1, n_features - 1]))

    def apply(self, vectors: Array) -> Array:
        means = vectors.mean(axis=-1, keepdims=True)
        return np.asarray(self.eigenvalues[0] * means + self.eigenvalues[1] * (vectors - means))

    def energies(self, vectors: Array) -> Array:
        parts = [vectors.mean(axis=-1) ** 2, vectors.var(axis=-1)]
        return np.asarray(self.n_features * np.stack(parts, axis=-1))

    def diagonal(self) -> Array:
        return np.broadcast_to(self.trace() / self.n_features, self.n_features)

    def overlaps(self, other: Covariance) -> Array:
        size = self.n_features
        along = float(other.quadratic_form(np.ones(size))) / size
        return np.array([along, max(other.diagonal()[:size].sum() - along, 0.0)])


@dataclass(frozen=True, eq=False)
class Spiked(Covariance):
    """One eigenvalue for each of the ``directions``, and a last one for the rest of the space."""

    directions: Array
    """Orthonormal rows, of shape (n_spikes, n_features)."""

    @classmethod
    def of(cls, directions: Array, spikes: Array, floor: float) -> Self:
        """Return the covariance with eigenvalues ``spikes`` along ``directions``."""
        n_spikes, n_features = directions.shape
        multiplicities = np.ones(n_spikes + 1, dtype=np.intp)
        multiplicities[-1] = n_features - n_spikes
        return cls(np.append(spikes, floor), multiplicities, directions)

    def apply(self, vectors: Array) -> Array:
        floor, excess = self._split()
        product: Array = ((vectors @ self.directions.T) * excess) @ self.directions
        product += floor * vectors
        return product

    def energies(self, vectors: Array) -> Array:
        total = np.einsum("...i,...i->...", vectors, vectors)
        return self._with_remainder(np.square(vectors @ self.directions.T), total)

    def diagonal(self) -> Array:
        return self._variances

    def sample(self, n_samples: int, rng: np.random.Generator) -> Array:
        floor, excess = self._split()
        if excess.min(initial=0.0) < 0:
            return super().sample(n_samples, rng)
        rows = (rng.standard_normal((n_samples, len(excess))) * np.sqrt(excess)) @ self.directions
        if floor:
            rows += rng.normal(scale=np.sqrt(floor), size=rows.shape)
        return rows

    def overlaps(self, other: Covariance) -> Array:
        total = other.diagonal()[: self.n_features].sum()
        return self._with_remainder(other.quadratic_form(self.directions), total)

    @cached_property
    def _variances(self) -> Array:
        floor, excess = self._split()
        variances = floor + np.einsum("k,ki,ki->i", excess, self.directions, self.directions)
        return np.broadcast_to(np.maximum(variances, 0.0), self.n_features)

    def _split(self) -> tuple[float, Array]:
        floor = float(self.eigenvalues[-1]) if self.multiplicities[-1] else 0.0
        return floor, self.eigenvalues[:-1] - floor

    def _with_remainder(self, parts: Array, total: Array) -> Array:
        rest = np.maximum(total - parts.sum(axis=-1), 0.0) * bool(self.multiplicities[-1])
        return np.concatenate([parts, rest[..., None]], axis=-1)


class RandomRotation:
    """A uniformly random orthogonal matrix Q of every size up to ``n_features``.

    Q is the product of one Householder reflector of each length, so the sizes share their
    reflectors, and drawing or applying Q costs m² operations where a QR factorisation costs m³.
    """

    def __init__(self, n_features: int, rng: np.random.Generator) -> None:
        require_memory(
            self.memory(n_features),
            f"A random rotation of {n_features:,} features",
            "use fewer features, or keep the eigenvectors on the axes",
        )
        self._panels: list[tuple[Array, Array]] = []
        signs: list[Array] = []
        for length in range(_PANEL, n_features + _PANEL, _PANEL):
            rows = rng.standard_normal((_PANEL, length))
            rows[:, :_PANEL] = np.triu(rows[:, :_PANEL])
            heads, norms = np.diag(rows).copy(), np.sqrt(np.einsum("ij,ij->i", rows, rows))
            rows /= (heads + np.copysign(norms, heads))[:, None]
            np.fill_diagonal(rows, 1.0)
            self._panels.append((rows.T, 1 + np.abs(heads) / norms))
            signs.insert(0, -np.copysign(1.0, heads))
        self._signs = np.concatenate(signs)

    @staticmethod
    def memory(n_features: int) -> float:
        """Return the bytes that the reflectors take."""
        return 4.0 * (n_features + _PANEL) ** 2

    def apply(self, vectors: Array, *, inverse: bool = False) -> Array:
        """Return Q, or its inverse, times each vector; their length selects the size of Q."""
        size = vectors.shape[-1]
        signs = self._signs[-size:, None]
        columns = vectors.reshape(-1, size).T * (1.0 if inverse else signs)
        panels = self._panels[: -(-size // _PANEL)]
        count, transpose = columns.shape[1], "T" if inverse else "N"
        workspace = count if count < _FEW_VECTORS else (count + _PANEL + 1) * _PANEL
        for reflectors, factors in reversed(panels) if inverse else panels:
            unused = max(len(reflectors) - size, 0)
            tail = columns[size + unused - len(reflectors) :]
            used = reflectors[unused:, unused:]
            tail[:] = dormqr("L", transpose, used, factors[unused:], tail, workspace)[0]
        if inverse:
            columns *= signs
        return columns.T.reshape(vectors.shape)


@dataclass(frozen=True, eq=False)
class Rotated(Covariance):
    """``Q @ diag(eigenvalues) @ Q.T``, with one eigenvalue for each feature."""

    rotation: RandomRotation

    def apply(self, vectors: Array) -> Array:
        return self.rotation.apply(self.rotation.apply(vectors, inverse=True) * self.eigenvalues)

    def energies(self, vectors: Array) -> Array:
        return np.square(self.rotation.apply(vectors, inverse=True))

    def sample(self, n_samples: int, rng: np.random.Generator) -> Array:
        on_axes = rng.standard_normal((n_samples, self.n_features))
        return self.rotation.apply(on_axes * np.sqrt(self.eigenvalues))
