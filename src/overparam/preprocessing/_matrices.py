"""The linear maps that act on a spectrum, held without a dense square matrix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.linalg import block_diag

from overparam._typing import Array, Indices, Matrix


@dataclass(frozen=True, eq=False)
class SparsePlusLowRank:
    """The matrix ``local + left @ right.T``: a filter, a baseline correction, or their product.

    It multiplies dense and sparse arrays from either side.
    """

    local: Matrix
    left: Array
    right: Array

    __array_ufunc__ = None  # NumPy then leaves `array @ self` to this class.

    @classmethod
    def of(cls, matrix: Any) -> "SparsePlusLowRank":
        """Return any matrix in this form."""
        if isinstance(matrix, cls):
            return matrix
        return cls(sparse.csr_array(matrix), *(np.zeros((size, 0)) for size in matrix.shape))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of outputs and of inputs."""
        return len(self.left), len(self.right)

    @cached_property
    def T(self) -> "SparsePlusLowRank":
        """The transpose."""
        return SparsePlusLowRank(self.local.T, self.right, self.left)

    def toarray(self) -> Array:
        """Return the dense matrix."""
        return np.asarray(self.local.toarray() + self.left @ self.right.T)

    def plus(self, column: Array, row: Array) -> "SparsePlusLowRank":
        """Return the matrix with the outer product of two vectors added."""
        return SparsePlusLowRank(self.local, np.c_[self.left, column], np.c_[self.right, row])

    def row_norms(self, scale: Array) -> Array:
        """Return the Euclidean norm of each row, after each column is multiplied by its scale."""
        right = self.right * scale[:, None]
        mixed = 2 * self.local @ (right * scale[:, None]) + self.left @ (right.T @ right)
        squares = self.local.power(2) @ scale**2 + np.sum(self.left * mixed, axis=1)
        return np.asarray(np.sqrt(np.maximum(squares, 0.0)))

    def __abs__(self) -> "SparsePlusLowRank":
        """Return a matrix whose entries are no smaller than the magnitudes of these."""
        return SparsePlusLowRank(abs(self.local), np.abs(self.left), np.abs(self.right))

    def __mul__(self, factor: float) -> "SparsePlusLowRank":
        return SparsePlusLowRank(self.local * factor, self.left * factor, self.right)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return self.local @ other + self.left @ (self.right.T @ other)
        other = self.of(other)
        return SparsePlusLowRank(
            self.local @ other.local,
            np.hstack([self @ other.left, self.left]),
            np.hstack([other.right, other.local.T @ self.right]),
        )

    def __rmatmul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            # SciPy would build a transpose for each product.
            return (self.T @ other.T).T
        return self.of(other) @ self


def subtracting(shapes: Array, weights: Array) -> SparsePlusLowRank:
    """Return the map from x to ``x - shapes @ (x @ weights)``; both are (n_features, rank)."""
    return SparsePlusLowRank(sparse.eye_array(len(shapes), format="csr"), -shapes, weights)


def detrending(n_features: int, degree: int, fitted: Any = slice(None)) -> SparsePlusLowRank:
    """Return the map that subtracts the least-squares polynomial through the ``fitted`` columns."""
    shapes = np.asarray(legendre.legvander(np.linspace(-1, 1, n_features), degree), np.float64)
    weights = np.zeros_like(shapes)
    np.add.at(weights, fitted, np.linalg.pinv(shapes[fitted]).T)
    return subtracting(shapes, weights)


def banded(function: Callable[[Array], Array], n_features: int, width: int) -> Matrix:
    """Return the matrix of a linear filter whose outputs see no input beyond ``width`` columns.

    Inputs that lie further apart share no output, so a few combs of ones give every entry.
    """
    columns, period = np.arange(n_features), min(2 * width + 1, n_features)
    teeth = np.arange(period)[:, None]
    responses = np.asarray(function(1.0 * (columns % period == teeth)))
    first = np.clip(columns - width, 0, n_features - period)
    sources = first + (teeth - first) % period
    tooth, output = np.nonzero(responses)
    entries = responses[tooth, output], (output, sources[tooth, output])
    return sparse.csr_array(entries, shape=(n_features, n_features))


def embedded(matrix: Any, columns: Indices, n_features: int) -> SparsePlusLowRank:
    """Return the map that applies ``matrix`` to some columns, and passes the others on."""
    identity = sparse.eye_array(n_features, format="csr")
    taken = identity[columns]
    inner = taken.T @ SparsePlusLowRank.of(matrix) @ taken
    return SparsePlusLowRank(inner.local + (identity - taken.T @ taken), inner.left, inner.right)


def stack_rows(matrices: Iterable[Any]) -> Any:
    """Return the matrices one below another, as a sparse one if none has a term of low rank."""
    parts = list(map(SparsePlusLowRank.of, matrices))
    local = sparse.vstack([part.local for part in parts], format="csr")
    right = np.hstack([part.right for part in parts])
    if not right.size:
        return local
    return SparsePlusLowRank(local, block_diag(*(part.left for part in parts)), right)


def gram_diagonal_bound(matrix: Any) -> Array:
    """Return weights with ``sum((matrix @ x) ** 2) <= weights @ x**2`` for every x."""
    if not isinstance(matrix, SparsePlusLowRank):
        return np.asarray(abs(matrix).T @ (abs(matrix) @ np.ones(matrix.shape[1])))
    # The Gram matrix is that of the sparse term plus one of low rank. Only the positive part of
    # that can lengthen a vector, and a projection has none.
    left, right = matrix.left, matrix.right
    cross = matrix.local.T @ left + right @ (left.T @ left) / 2
    span = np.linalg.qr(np.hstack([right, cross]))[0]
    half = (span.T @ right) @ (cross.T @ span)
    values, vectors = np.linalg.eigh(half + half.T)
    factors = (span @ vectors * np.sqrt(np.maximum(values, 0.0))).T
    return gram_diagonal_bound(matrix.local) + gram_diagonal_bound(factors)
