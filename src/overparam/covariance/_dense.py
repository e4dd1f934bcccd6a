"""Covariances that users give as arrays."""

import numpy as np

from overparam._arrays import EPS
from overparam._memory import require_memory
from overparam._typing import Array, MatrixLike
from overparam._validation import as_finite_array
from overparam.covariance._base import Covariance
from overparam.covariance._diagonal import Diagonal
from overparam.covariance._spiked import Spiked

_SINGLE_EPS = float(np.finfo(np.float32).eps)
_MIXED_UNITS = 1e6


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
    # Computed eigenvalues of a singular matrix scatter around zero.
    rounding = -float(array.min())
    tolerance = 8 * _SINGLE_EPS if getattr(values, "dtype", None) == np.float32 else 100 * EPS
    if rounding > tolerance * array.max():
        raise ValueError(
            f"{name} is not positive semi-definite: it has the variance {array.min():.3g}; "
            "use variances >= 0."
        )
    return Diagonal.of(np.where(array > 3 * rounding, array, 0.0) if rounding > 0 else array.copy())


def precision(values: Array) -> float:
    """Return the relative rounding of values: that of float32 if it holds them all exactly."""
    with np.errstate(over="ignore"):
        return _SINGLE_EPS if np.array_equal(values, values.astype(np.float32)) else EPS


def _decompose(matrix: Array, name: str) -> Spiked:
    """Check and decompose a matrix; eigenvalues that are lost in rounding become zero."""
    size, variances, rounding = len(matrix), np.diag(matrix), precision(matrix)
    require_memory(
        48.0 * size**2,
        f"Decomposing a {size:,} x {size:,} covariance",
        "use fewer features, or give its eigenvalues as a vector",
    )
    # Features in very different units would drown each other, so their correlations come first.
    positive = variances[variances > 0]
    is_mixed = len(positive) > 0 and positive.max() / _MIXED_UNITS > positive.min()
    units = np.sqrt(np.where(variances > 0, variances, positive.max())) if is_mixed else np.ones(1)
    balanced = matrix / units / units[:, None] if is_mixed else matrix
    eigenvalues, eigenvectors = np.linalg.eigh(balanced)
    _check(balanced, eigenvalues, max(8 * rounding, 1e-10), name)
    # A negative eigenvalue shows how far rounding has moved the zero ones, in both directions.
    cutoff = max(size * EPS * eigenvalues[-1], -3 * eigenvalues[0])
    if rounding > EPS and not np.array_equal(matrix, matrix.round()):
        cutoff = max(cutoff, _SINGLE_EPS * np.linalg.norm(balanced, axis=1).max())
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
