"""A free intercept, removed by turning n rows into n - 1 orthonormal contrasts.

Plain centring leaves a wide Gram matrix singular; contrasts leave an ordinary problem.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from overparam._typing import Array
from overparam.solvers._design import Design, Problem, Size
from overparam.solvers._path import Solution, solve_path

_KEPT_BYTES = 2**28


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


def _helmert(rows: Array) -> Array:
    """Return contrasts of which the first n - 1 use only the first n rows, for every n."""
    shifted = rows - rows[0]
    counts = np.arange(1, len(rows))[:, None]
    earlier_means = np.cumsum(shifted[:-1], axis=0) / counts
    contrasts: Array = (shifted[1:] - earlier_means) * np.sqrt(counts / (counts + 1))
    return contrasts


def solve_path_with_intercept(
    design: Design, alpha: float = 0.0, weights: Array | None = None
) -> list[Solution]:
    """Do what `solve_path` does, with an intercept that is in no norm.

    The rows can have ``weights`` if every problem uses all of them.
    """
    counts = sorted({problem.size.n_samples for problem in design.problems})
    n_rows, n_columns = counts[-1], max(problem.size.n_features for problem in design.problems)
    contrast = partial(reflected, weights=weights) if len(counts) == 1 else _helmert
    averages = (np.arange(n_rows) < np.c_[counts]) * (1.0 if weights is None else weights)
    averages /= averages.sum(axis=1, keepdims=True)
    means = np.zeros((len(counts), n_columns))

    def contrasted(n_features: int) -> Iterator[Array]:
        start = 0
        for whole in design.columns(n_features):
            block = whole[:n_rows, : n_columns - start]
            means[:, start : start + block.shape[1]] = averages @ block
            start += block.shape[1]
            yield contrast(block)
            if start >= n_features:
                return

    kept = list(contrasted(n_columns)) if 8 * n_rows * n_columns <= _KEPT_BYTES else None
    reduced = Design(
        columns=contrasted if kept is None else lambda _: iter(kept),
        problems=[
            Problem(Size(p.size[0] - 1, p.size[1]), contrast(p.targets), p.scale, p.mix)
            for p in design.problems
        ],
        left=None if design.left is None else contrast(design.left[:n_rows]),
        right=design.right,
        offsets=means[-1],
        rounding=design.rounding,
    )
    solutions = []
    for problem, solution in zip(design.problems, solve_path(reduced, alpha), strict=True):
        n, m = problem.size
        shares, mean = averages[counts.index(n), :n], means[counts.index(n), :m]
        if design.left is not None and design.right is not None:
            mean = mean + design.right[:m] @ (shares @ design.left[:n] @ problem.mix)
        intercept = shares @ problem.targets - problem.scale * (solution.coef @ mean)
        train_risk = solution.train_risk * (n - 1) / n
        solutions.append(replace(solution, intercept=intercept, train_risk=train_risk))
    return solutions
