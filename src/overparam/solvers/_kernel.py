"""The fit that infinitely many random features tend to."""

from collections.abc import Callable

import numpy as np

from overparam._arrays import BLOCK_ENTRIES
from overparam._typing import Array
from overparam.solvers._inverses import cholesky, reciprocal_condition, solve_with_factor
from overparam.solvers._reduction import merge_rows
from overparam.splits import label_duplicates

_MIN_RCOND = 1e-14
"""Below this a solve may have fewer than two right digits."""


def predict_with_kernel(
    kernel: Callable[[Array, Array], Array],
    X: Array,
    Y: Array,
    X_test: Array,
    alpha: float,
    fit_intercept: bool,
) -> Array | None:
    """Return the test predictions of kernel ridge regression with a free intercept.

    None means that the kernel matrix is singular in float64. Features resolve far smaller
    eigenvalues than it does, so a truncated solve would not be their limit.
    """
    merged = merge_rows(label_duplicates(X), Y)
    distinct, mean = X[merged.rows], Y.mean(axis=0) * fit_intercept
    right = np.column_stack([merged.Y - mean, np.ones(len(distinct))])

    gram = kernel(distinct, distinct)
    diagonal = gram.diagonal() + alpha / merged.weights
    if not diagonal.min() > 0:
        return None
    scale = diagonal[:, None] ** -0.5
    gram *= scale
    gram *= scale.T
    np.fill_diagonal(gram, 1.0)
    factor = cholesky(gram)
    if factor is None or reciprocal_condition(factor, float(np.linalg.norm(gram, 1))) < _MIN_RCOND:
        return None
    solved = scale * solve_with_factor(factor, scale * right)
    duals, of_ones = solved[:, :-1], solved[:, -1:]
    intercept = duals.sum(axis=0) / of_ones.sum() * fit_intercept
    duals = duals - of_ones * intercept
    blocks = np.array_split(X_test, 1 + len(X_test) * len(distinct) // BLOCK_ENTRIES)
    predictions: Array = np.vstack([kernel(block, distinct) @ duals for block in blocks])
    predictions += mean + intercept
    return predictions
