"""Fewer rows for the same least-squares fit, so that a wide Gram matrix is not singular.

An intercept turns n rows into n - 1 orthonormal contrasts, and equal rows become one weighted row.
"""

from typing import NamedTuple

import numpy as np

from overparam._typing import Array, Indices


def reflection_centre(first_row: Array, mean: Array, first_share: float) -> Array:
    """Return the point whose subtraction from all rows but the first gives contrasts.

    This is the Householder reflection that takes the constant vector to the first axis.
    ``first_share`` is the first row's share of the total weight.
    """
    root: float = first_share**0.5
    return (root * first_row + mean) / (1 + root)


def reflected(rows: Array, weights: Array | None = None) -> Array:
    """Return n - 1 orthonormal contrasts of n rows, each times the root of its weight."""
    shares = np.full(len(rows), 1 / len(rows)) if weights is None else weights / weights.sum()
    # Subtracting a row first removes a large offset exactly and makes a constant column zero.
    contrasts: Array = rows[1:] - rows[0]
    contrasts -= reflection_centre(np.zeros(1), shares[1:] @ contrasts, shares[0])
    if weights is not None:
        contrasts *= np.sqrt(weights[1:, None])
    return contrasts


def nested_contrasts(rows: Array) -> Array:
    """Return contrasts of which the first n - 1 use only the first n rows, for every n."""
    shifted = rows - rows[0]
    counts = np.arange(1, len(rows))[:, None]
    earlier_means = np.cumsum(shifted[:-1], axis=0) / counts
    contrasts: Array = (shifted[1:] - earlier_means) * np.sqrt(counts / (counts + 1))
    return contrasts


class MergedRows(NamedTuple):
    """The distinct rows of a table."""

    rows: Indices
    """The first of each set of equal rows."""
    weights: Array
    Y: Array
    """Each one's mean target."""
    owners: Indices
    """For each row of the table, the position of the distinct row that stands for it."""

    def scatter(self, Y: Array) -> float:
        """Return the mean squared distance of ``Y`` from the means, which no fit can lower."""
        return float(np.mean((Y - self.Y[self.owners]) ** 2))


def merge_rows(labels: Indices, Y: Array, weights: Array | None = None) -> MergedRows:
    """Merge the rows with equal labels, and add up their weights."""
    _, first, owners = np.unique(labels, return_index=True, return_inverse=True)
    totals = np.bincount(owners, weights).astype(np.float64)
    shares = (1.0 if weights is None else weights) / np.where(totals > 0, totals, 1.0)[owners]
    means = np.column_stack([np.bincount(owners, shares * target) for target in Y.T])
    return MergedRows(first, totals, np.asarray(means, dtype=np.float64), owners)
