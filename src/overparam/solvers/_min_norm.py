"""One least-squares, minimum-norm or ridge fit."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from overparam._memory import require_memory
from overparam._rounding import Rounding
from overparam._typing import Array
from overparam._validation import as_finite_array
from overparam.solvers._design import Block, Design, Problem, Size
from overparam.solvers._intercept import reflection_centre
from overparam.solvers._iterative import solve_iteratively
from overparam.solvers._merged_rows import merge_rows
from overparam.solvers._path import Solution, solve_path
from overparam.solvers._stream import dense
from overparam.splits import label_duplicates

# Centring inside the products costs digits as a column's mean outgrows its deviation. Past this
# share of the mean square (a mean of four deviations), and wherever a copy is cheap, the mean
# is first subtracted from the data itself.
_LARGE_OFFSET = 16 / 17
_CHEAP_COPY_ENTRIES = 2**17
_LARGE_SPARSE = 500


def solve_min_norm(
    X: Block,
    y: Array,
    alpha: float = 0.0,
    sample_weight: Array | None = None,
    fit_intercept: bool = True,
    *,
    scale: Array | None = None,
    same_unit: bool = False,
) -> Solution:
    """Minimise ``sum(w * (y - X @ coef - intercept)**2) + alpha * ||coef||**2``.

    Among equally good fits, the one with the least ``||coef||`` is returned. ``X`` is float64,
    dense or sparse, of shape (n, m). For ``y`` of shape (n,), ``coef`` is (m,) and ``intercept``
    a scalar; for (n, targets) they are (targets, m) and (targets,).

    With a ``scale`` the norm is that of ``scale * coef``, and a 0 marks a constant column.
    ``same_unit`` says that the columns are computed features, whose errors have one size.
    """
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    targets, weights = y.reshape(len(y), -1), np.ones(len(y))
    weight_unit, scatter = 1.0, 0.0
    if sample_weight is None and _has_rows_to_merge(X):
        merged = merge_rows(label_duplicates(X), targets)
        scatter = merged.scatter(targets)
        X, targets, sample_weight = X[merged.rows], merged.Y, merged.weights
    if sample_weight is not None:
        # The heaviest row goes first, as the pivot of the contrasts.
        rows = np.argsort(-sample_weight, kind="stable")[: np.count_nonzero(sample_weight)]
        weight_unit = sample_weight[rows[0]]
        X, targets, weights = X[rows], targets[rows], sample_weight[rows] / weight_unit
    alpha = alpha / weight_unit

    squares, y_unit = _column_squares(X), safe_unit(targets)
    is_extreme = not 1e-100 < squares.max() < 1e100
    if is_extreme:
        safe_unit(X, "X")  # This reports NaN and infinity.
    mean = np.full(len(targets), 1 / len(targets)) @ X
    is_safe = not is_extreme and squares.min(where=mean != 0, initial=1.0) > 1e-280
    moments = (mean, np.sqrt(squares / len(targets))) if is_safe else None
    rounding = Rounding.of(X, fit_intercept, moments)
    x_unit: Array | float = 1.0 if scale is None else np.where(scale > 0, scale, np.inf)
    if is_extreme or scale is not None:
        unit = safe_unit(np.append(rounding.sizes / x_unit, math.sqrt(alpha)))
        x_unit, alpha = x_unit * unit, alpha / unit / unit
        X = sparse.csr_array(X / x_unit) if sparse.issparse(X) else X / x_unit
        mean, rounding, squares = mean / x_unit, rounding.divided(x_unit), _column_squares(X)
    targets = targets / y_unit

    x_mean, y_mean = np.zeros(X.shape[1]), np.zeros(targets.shape[1])
    total_weight, left, right = weights.sum(), np.zeros(len(weights)), x_mean
    shares = weights / total_weight
    if fit_intercept:
        x_mean, y_mean = mean if sample_weight is None else shares @ X, shares @ targets
        X, right = _split_off_mean(X, x_mean, shares, squares)
        targets, y_centre = _split_off_mean(targets, y_mean, shares, np.zeros(1))
        targets, weights = targets - y_centre, weights[1:]
        left = -np.sqrt(weights)
    if sample_weight is not None:
        roots = np.sqrt(weights)[:, None]
        X = sparse.csr_array(X.multiply(roots)) if sparse.issparse(X) else X * roots
        targets, rounding = targets * roots, rounding.divided((len(shares) / total_weight) ** 0.5)

    offsets = x_mean * math.sqrt(total_weight / max(len(targets), 1))
    solution = _solve(X, left, right, offsets, None if same_unit else rounding, targets, alpha)
    coef = solution.coef * y_unit / x_unit
    intercept = (y_mean - solution.coef @ x_mean) * y_unit
    train_risk = solution.train_risk * len(targets) / float(total_weight) * y_unit * y_unit
    if y.ndim == 1:
        coef, intercept = coef[0], intercept[0]
    return replace(solution, coef=coef, intercept=intercept, train_risk=train_risk + scatter)


def _has_rows_to_merge(X: Block) -> bool:
    """Return whether ``X`` is wide and large enough for its equal rows to cost much time."""
    if sparse.issparse(X) or len(X) > X.shape[1] or X.size <= _CHEAP_COPY_ENTRIES:
        return False
    # NaN is reported with its row, which merging would move.
    return bool(label_duplicates(X).max() + 1 < len(X) and np.isfinite(X).all())


def _solve(
    X: Block,
    left: Array,
    right: Array,
    offsets: Array,
    rounding: Rounding | None,
    targets: Array,
    alpha: float,
) -> Solution:
    """Fit to the matrix ``X + outer(left, right)``."""
    size = Size(*X.shape)
    if sparse.issparse(X) and min(size) > _LARGE_SPARSE and rounding:
        solution = solve_iteratively(X, left, right, targets, alpha, rounding)
        if solution is not None:
            return solution
    require_memory(
        3 * 8.0 * min(size) ** 2,  # The Gram matrix, its factor and one temporary.
        f"Factoring a matrix with {min(size):,} on its shorter side",
        "reduce the rows or the columns, or raise alpha if the input is sparse",
    )
    problem = Problem(size, targets, mix=np.eye(1))
    design = Design(
        lambda _: iter([X]), [problem], left[:, None], right[:, None], offsets, rounding
    )
    return solve_path(design, alpha)[0]


def safe_unit(values: Block, name: str = "y") -> float:
    """Return the power of two just below the largest magnitude; dividing by it is exact."""
    largest = max(values.max(), -values.min())
    if not math.isfinite(largest):
        as_finite_array(values.data if sparse.issparse(values) else values, name, ndim=(1, 2))
    return math.ldexp(0.5, math.frexp(largest)[1])


def _column_squares(X: Block) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(X):
            return np.bincount(X.indices, X.data**2, X.shape[1]).astype(np.float64, copy=False)
        squares: Array = np.einsum("ij,ij->j", X, X)
    return squares


def _split_off_mean(X: Block, mean: Array, shares: Array, squares: Array) -> tuple[Block, Array]:
    """Return rows and a centre whose difference is the contrasts."""
    remainder = mean
    large = len(shares) * mean**2 > _LARGE_OFFSET * squares
    is_sparse = sparse.issparse(X)
    if large.any() or (not is_sparse and (X.size <= _CHEAP_COPY_ENTRIES or shares[-1] < shares[0])):
        # A constant column must become exactly zero, whatever rounding did to its mean.
        first_row = dense(X[:1])[0]
        shift = np.where(np.abs(mean - first_row) < 1e-12 * np.abs(mean), first_row, mean)
        if is_sparse:  # Only the columns with a large offset, which are nearly full already.
            ones = sparse.csr_array(np.ones((len(shares), 1)))
            shift = ones @ sparse.csr_array((shift * large)[None])
        X = X - shift
        remainder = shares @ X
    return X[1:], reflection_centre(dense(X[:1])[0], remainder, shares[0])
