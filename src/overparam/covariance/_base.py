"""What every covariance operator offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from overparam._memory import require_memory
from overparam._typing import Array, Indices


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
    @abstractmethod
    def n_features(self) -> int:
        """The number of rows, and of columns."""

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
