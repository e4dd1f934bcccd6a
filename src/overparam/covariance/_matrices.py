"""Covariances that users give as arrays: their checks, eigenspaces and square roots."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from overparam._arrays import EPS, SINGLE_EPS, project_off
from overparam._memory import require_memory
from overparam._typing import Array, Indices, MatrixLike
from overparam._validation import as_finite_array
from overparam.covariance._operators import Covariance, Diagonal, Spiked

_SINGLE_SCATTER, _DOUBLE_SCATTER = 8 * SINGLE_EPS, 100 * EPS
"""The computed zero eigenvalues of a singular matrix lie within this share of the largest."""
_PRINTED_SCATTER = 1e-10
"""A matrix may also have been printed to a dozen digits."""
_SCATTER_MARGIN = 3
"""Rounding may have raised zero eigenvalues this many times as far as it lowered the least."""
_MIXED_UNITS = 1e6
"""Beyond this ratio, small variances would lose digits, so the correlations are decomposed."""
_NEGLIGIBLE = 1e-28
"""Below this share of the largest variance, a feature is lost in the rounding of the others."""
_WELL_CONDITIONED = 1e-9
"""Above this ratio of eigenvalues, a Gram matrix keeps enough digits to stand in for an SVD."""
_CANCELLED = 1e-4
"""A projection that leaves less of a squared length has magnified earlier rounding."""
_PANEL = 64
"""Vectors projected at once, so that most of the work is matrix products."""


def as_covariance(values: MatrixLike, name: str = "covariance") -> Covariance:
    """Check a matrix, or a vector of variances, and return it as an operator."""
    if isinstance(values, Covariance):
        return values
    array = as_finite_array(values, name, ndim=(1, 2))
    if array.ndim == 2:
        if array.shape[0] != array.shape[1]:
            raise ValueError(
                f"{name} has shape {array.shape}; give a square matrix, such as "
                "numpy.cov(X, rowvar=False), or a vector of variances."
            )
        if np.count_nonzero(array) > np.count_nonzero(np.diag(array)):
            return _decompose(array, name)
        array = np.diag(array)
    rounding = -float(array.min())
    tolerance = _SINGLE_SCATTER if getattr(values, "dtype", None) == np.float32 else _DOUBLE_SCATTER
    if rounding > tolerance * array.max():
        raise ValueError(
            f"{name} is not positive semi-definite: it has the variance {array.min():.3g}; "
            "use variances >= 0."
        )
    return Diagonal.of(np.where(array > _SCATTER_MARGIN * max(rounding, 0.0), array, 0.0))


def _precision(values: Array) -> float:
    """Return the relative rounding of values: that of float32 if it holds them all exactly."""
    with np.errstate(over="ignore"):
        return SINGLE_EPS if np.array_equal(values, values.astype(np.float32)) else EPS


def _decompose(matrix: Array, name: str) -> Spiked:
    """Check and decompose a matrix; eigenvalues that are lost in rounding become zero."""
    size, variances, rounding = len(matrix), np.diag(matrix), _precision(matrix)
    require_memory(
        48.0 * size**2,
        f"Decomposing a {size:,} x {size:,} covariance",
        "use fewer features, or give its eigenvalues as a vector",
    )
    positive = variances[variances > 0]
    is_mixed = len(positive) > 0 and positive.max() / _MIXED_UNITS > positive.min()
    units = np.sqrt(np.where(variances > 0, variances, positive.max())) if is_mixed else np.ones(1)
    balanced = matrix / units / units[:, None] if is_mixed else matrix
    eigenvalues, eigenvectors = np.linalg.eigh(balanced)
    _check(balanced, eigenvalues, _SINGLE_SCATTER if rounding > EPS else _PRINTED_SCATTER, name)
    cutoff = max(size * EPS * eigenvalues[-1], -_SCATTER_MARGIN * eigenvalues[0])
    if rounding > EPS and not np.array_equal(matrix, matrix.round()):
        cutoff = max(cutoff, SINGLE_EPS * np.linalg.norm(balanced, axis=1).max())
    kept = np.flatnonzero(eigenvalues > cutoff)[::-1]
    directions, spikes = eigenvectors.T[kept], eigenvalues[kept]
    if is_mixed:
        root = np.sqrt(spikes)[:, None] * directions * units
        _, singular, directions = np.linalg.svd(root, full_matrices=False)
        spikes = singular**2
    return Spiked.of(directions, spikes, 0.0)


def _check(matrix: Array, eigenvalues: Array, tolerance: float, name: str) -> None:
    if np.abs(matrix - matrix.T).max() > tolerance * np.abs(matrix).max():
        raise ValueError(f"{name} is not symmetric; use (S + S.T) / 2 if that is rounding error.")
    if eigenvalues[0] < -tolerance * eigenvalues[-1]:
        raise ValueError(
            f"{name} is not positive semi-definite: it has negative eigenvalues; "
            "set them to zero, or add a small number to the diagonal."
        )


@dataclass(frozen=True, eq=False)
class NestedRoot:
    """Features ``z @ rows`` for standard normal z, the first m of which use ``z[:ranks[m - 1]]``.

    A feature that the earlier ones determine up to rounding is an exact combination of them. In
    any other root it keeps a trace of its own, which least squares would fit with huge
    coefficients.
    """

    rows: Array
    ranks: Indices

    @classmethod
    def of(cls, matrix: Array, operator: Spiked) -> Self:
        """Return the root of a matrix, given also as an operator."""
        variances, spectrum = np.diag(matrix), operator.spectrum()
        if spectrum[-1] > _NEGLIGIBLE * spectrum[0]:
            return cls(
                np.asarray(np.linalg.cholesky(matrix).T, np.float64), np.arange(1, len(matrix) + 1)
            )
        root = np.sqrt(operator.eigenvalues[:-1, None]) * operator.directions
        root *= variances > 0
        share = max(_precision(matrix), len(matrix) * EPS)
        basis, ranks = _gram_schmidt(root.T, share * variances + _NEGLIGIBLE * variances.max())
        return cls((basis @ root) * (np.arange(len(basis))[:, None] < ranks), ranks)

    @property
    def is_triangular(self) -> bool:
        """Whether the features that earlier ones determine all come last."""
        return len(self.rows) == 0 or bool(self.ranks[len(self.rows) - 1] == len(self.rows))

    def block(self, n_features: int) -> Spiked:
        """Return the covariance of the first ``n_features`` features."""
        rows = self.rows[: self.ranks[n_features - 1], :n_features]
        is_square = len(rows) == n_features
        values, vectors = np.linalg.eigh(rows.T @ rows if is_square else rows @ rows.T)
        if len(rows) and values[0] <= _WELL_CONDITIONED * values[-1]:
            _, singular, directions = np.linalg.svd(rows, full_matrices=False)
            return Spiked.of(directions, singular**2, 0.0)
        directions = vectors.T if is_square else (vectors / np.sqrt(values)).T @ rows
        return Spiked.of(directions, values, 0.0)

    def solve(self, block: Spiked, loadings: Array) -> Array:
        """Return the shortest b with ``x[:m] @ b = z[:rank] @ loadings``, given `block` at m."""
        rows = self.rows[: len(loadings), : block.n_features]
        coef, variances = np.zeros(block.n_features), block.eigenvalues[:-1]
        if len(rows) and variances.min() <= _WELL_CONDITIONED * variances.max():
            return np.linalg.solve(rows @ block.directions.T, loadings) @ block.directions
        # The second step refines the first, which solves the normal equations.
        for _ in range(2):
            gradient = (loadings - rows @ coef) @ rows
            coef += (block.directions @ gradient / variances) @ block.directions
        return coef


def _gram_schmidt(vectors: Array, floors: Array) -> tuple[Array, Indices]:
    """Return orthonormal rows, and how many of them span the vectors up to each one.

    A vector adds a row only if its new part has a squared length above its floor.
    """
    count, dimension = vectors.shape
    basis, ranks, rank = np.empty((dimension, dimension)), np.full(count, dimension), 0
    for start in range(0, count, _PANEL):
        if rank == dimension:
            break
        first = rank
        panel = project_off(vectors[start : start + _PANEL], basis[:first])
        for index, vector in enumerate(panel, start):
            new = project_off(vector, basis[first:rank])
            if new @ new < _CANCELLED * (vector @ vector):
                new = project_off(new, basis[:rank])
            if rank < dimension and new @ new > floors[index]:
                basis[rank] = new / np.linalg.norm(new)
                rank += 1
            ranks[index] = rank
    return basis[:rank], ranks
