"""Approximate inverses of ``S.T @ S + alpha * I`` that know how much refinement they need."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from overparam._arrays import EPS
from overparam._typing import Array, Indices
from overparam.solvers._lapack import cholesky_in_place, one_norm

# A Cholesky solve errs by at most about eps / rcond, and each refinement multiplies by that again.
_RCOND_FOR_REFINEMENTS = (1e-5, 1e-9, 1e-12)
# Along a null direction the error of a tiny ridge is beyond the reach of refinement.
_RCOND_FOR_SINGULAR_RIDGE = 1e-10
_MAX_REFINEMENTS = 8


def rank_cutoff(shape: tuple[int, int]) -> float:
    """Return the share of the largest singular value below which one counts as zero."""
    return max(*shape, 16) * EPS


@dataclass(frozen=True, eq=False)
class CholeskyInverse:
    """From the Gram matrix: fast, and good up to cond(S) of about 1e6."""

    factor: Array
    row_scale: Array
    rank: int
    refinements: int
    least_eigenvalue: float
    """An estimate from below, for the Gram matrix."""
    route = "cholesky"

    @property
    def least(self) -> float:
        """The least singular value of S, from below."""
        return math.sqrt(self.least_eigenvalue)

    @property
    def least_by_column(self) -> Array:
        """Lengths with ``||S @ v|| >= ||lengths * v||``, in proportion to those of the columns."""
        return self.least * (self.row_scale.max() / self.row_scale[:, 0])

    def solve(self, rhs: Array, step: int = 0) -> Array:
        return solve_with_factor(self.factor, rhs * self.row_scale) * self.row_scale


@dataclass(frozen=True, eq=False)
class SpectralInverse:
    """From the singular values of S, at its numerical rank: good at any conditioning."""

    factor: Array
    directions: tuple[int, ...]
    """How many leading directions the first solve, and then each refinement, acts on."""
    least: float = 0.0
    """The least singular value that was kept."""
    route = "svd"

    @property
    def rank(self) -> int:
        return self.directions[0]

    @property
    def refinements(self) -> int:
        return len(self.directions) - 1

    def solve(self, rhs: Array, step: int = 0) -> Array:
        factor = self.factor[: self.directions[step]]
        return factor.T @ (factor @ rhs)


def cholesky_inverse(
    gram: Array, alpha: float, cutoff: float, magnitudes: Array | None = None, known: float = 0.0
) -> CholeskyInverse | None:
    """Factor ``gram + alpha * I``, or return None if the result could not be trusted.

    Cholesky often succeeds on a singular matrix, so the condition estimate decides. Only the
    upper triangle is read. ``magnitudes`` is the diagonal before any cancellation, which sets the
    rounding error, and ``known`` a lower bound on the least eigenvalue of ``gram``.
    """
    diagonal = gram.diagonal() if magnitudes is None else magnitudes
    smallest, largest = diagonal.min() + alpha, diagonal.max() + alpha
    if not smallest > 0:
        return None
    # The trace bounds the largest eigenvalue, so a good lower bound saves the estimate.
    safe = known > _RCOND_FOR_REFINEMENTS[0] * diagonal.sum()
    if safe or largest < 16 * smallest:
        row_scale, unit, factor = np.ones(len(gram)), largest, gram.copy().T
    else:
        # Columns in different units are no harder to factor, and must not look ill-conditioned.
        row_scale, unit = (diagonal + alpha) ** -0.5, 1.0
        factor = np.multiply(gram * row_scale, row_scale[:, None], order="C").T
    if alpha:
        factor.flat[:: len(gram) + 1] += alpha * row_scale**2
    norm = unit if safe else max(one_norm(factor), unit)
    if not cholesky_in_place(factor):
        return None
    if safe:
        return CholeskyInverse(factor, row_scale[:, None], len(gram), 0, known)
    rcond = reciprocal_condition(factor, norm)
    refinements = sum(not rcond >= limit for limit in _RCOND_FOR_REFINEMENTS)
    if refinements == len(_RCOND_FOR_REFINEMENTS) or rcond * smallest < cutoff**2 * largest:
        return None
    rank, least_eigenvalue = len(gram), rcond * norm / row_scale.max() ** 2
    if least_eigenvalue < 10 * alpha:  # The penalty may be all that keeps it from zero.
        rank, least_eigenvalue = pivoted_cholesky(gram, diagonal, cutoff)[2], 0.0
        if rank < len(gram) and rcond < _RCOND_FOR_SINGULAR_RIDGE:
            return None
    return CholeskyInverse(factor, row_scale[:, None], rank, refinements, least_eigenvalue)


def solve_with_factor(factor: Array, rhs: Array) -> Array:
    """Solve ``factor @ factor.T @ x = rhs`` for a lower Cholesky factor."""
    half = lapack.dtrtrs(factor, rhs, lower=1)[0]
    solution: Array = lapack.dtrtrs(factor, half, lower=1, trans=1)[0]
    return solution


def reciprocal_condition(factor: Array, norm: float) -> float:
    """Estimate one over the condition number of a matrix, from its norm and its lower factor."""
    # LAPACK's estimate can overlook two nearly equal columns, which the pivots show.
    return float(min(lapack.dpocon(factor, norm, uplo="L")[0], factor.diagonal().min() ** 2 / norm))


def pivoted_cholesky(
    gram: Array, diagonal: Array, cutoff: float
) -> tuple[Array, Indices, int, Array]:
    """Factor the equilibrated Gram matrix, as far as it stands clear of its rounding error.

    Returns the lower factor, the order of its rows, their number and the equilibrating scale.
    """
    visible = diagonal > cutoff**2 * diagonal.max()
    row_scale = visible / np.sqrt(np.where(visible, diagonal, 1.0))
    matrix = gram * row_scale * row_scale[:, None]
    # LAPACK takes the first pivot however small it is.
    has_pivot = matrix.diagonal().max() > 8 * cutoff
    factor, order, rank, _ = lapack.dpstrf(matrix.T, tol=8 * cutoff, lower=1, overwrite_a=1)
    return factor, order - 1, int(rank * has_pivot), row_scale


def spectral_inverse(
    root: Array, alpha: float, cutoff: float, floor: float, noise: Array, *, wide: bool
) -> SpectralInverse:
    """Invert through any ``root`` with ``root.T @ root = S.T @ S``.

    Rounding error is not signal: ``floor`` is the size of terms that cancelled in S, and ``noise``
    the length of the error that each column of S came with.
    """
    _, values, vectors = svd(root)
    limits = np.maximum(cutoff * max(values[0], floor), np.linalg.norm(vectors * noise, axis=1))
    values, vectors = values[values > limits], vectors[values > limits]
    rank = len(values)
    if rank == 0:
        return SpectralInverse(vectors, (0,))
    roots = np.sqrt(values**2 + alpha)
    conds = roots[0] / roots
    directions, reach = [rank], conds[-1]
    if reach > 30 and wide:
        # A step that reaches to a condition number c leaves rounding errors in the coefficients
        # that spoil predictions up to eps * c**2. Each step clears those of the one before.
        while reach > 1 and len(directions) <= _MAX_REFINEMENTS:
            directions.append(int(np.count_nonzero(conds <= reach)))
            reach *= 4 * EPS * reach
    elif reach > 30:
        # The first solve errs by eps * cond**2, and each refinement gains eps * cond.
        steps = math.ceil(math.log(reach) / -math.log(4 * EPS * reach))
        directions += [rank] * min(steps, _MAX_REFINEMENTS)
    return SpectralInverse(vectors / roots[:, None], tuple(directions), float(values[-1]))


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD, from the slower LAPACK driver if the fast one does not converge."""
    try:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)  # Other threads can run.
    except linalg.LinAlgError:
        left, values, right = linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return left, values, right
