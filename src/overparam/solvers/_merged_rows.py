"""Equal rows as one weighted row. Left apart, they make a wide Gram matrix singular."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from overparam._rounding import Rounding
from overparam._typing import Array, Indices
from overparam.solvers._design import Design, Problem, Size
from overparam.solvers._intercept import solve_path_with_intercept
from overparam.solvers._path import Solution, solve_path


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


def solve_nested(
    columns: Callable[[Indices, int], Iterator[Array]],
    labels: Indices,
    Y: Array,
    scales: Mapping[Size, float],
    alpha: float,
    fit_intercept: bool,
    rounding: Rounding | None = None,
) -> list[Solution]:
    """Fit ``Y[:n]`` on ``scale * base[:n, :m]`` at each size.

    ``columns(rows, m)`` yields blocks that cover the first ``m`` columns of the base on some of its
    rows, and equal rows have equal ``labels``. ``rounding`` is as in `Design`.
    """
    if len(np.unique(labels)) == len(Y) or any(n < len(Y) for n, _ in scales):
        problems = [Problem(size, Y[: size.n_samples], scale) for size, scale in scales.items()]
        design = Design(partial(columns, np.arange(len(Y))), problems, rounding=rounding)
        return (solve_path_with_intercept if fit_intercept else solve_path)(design, alpha)

    merged = merge_rows(labels, Y)
    rows, counts, scatter = merged.rows, merged.weights, merged.scatter(Y)
    roots = np.sqrt(counts)[:, None]
    targets = merged.Y if fit_intercept else merged.Y * roots
    problems = [Problem(Size(len(rows), m), targets, scale) for (_, m), scale in scales.items()]
    if rounding is not None:
        rounding = rounding.divided(math.sqrt(len(rows) / len(Y)))
    design = Design(partial(columns, rows), problems, rounding=rounding)
    if fit_intercept:
        fits = solve_path_with_intercept(design, alpha, counts)
    else:
        weighted = replace(design, columns=lambda m: (block * roots for block in columns(rows, m)))
        fits = solve_path(weighted, alpha)
    return [replace(fit, train_risk=fit.train_risk * len(rows) / len(Y) + scatter) for fit in fits]
