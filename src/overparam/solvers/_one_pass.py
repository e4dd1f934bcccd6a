"""Minimum-norm and ridge fits of many training sets, from one pass if the sets are nested."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from overparam._rounding import Rounding
from overparam._typing import Array, Indices
from overparam.covariance import RandomRotation
from overparam.solvers._design import Design, Problem, Size, Solution
from overparam.solvers._min_norm import solve_min_norm
from overparam.solvers._path import solve_path
from overparam.solvers._reduction import merge_rows, nested_contrasts, reflected

_KEPT_BYTES = 2**28
"""Contrasts up to this size are kept between passes, and larger ones are made again."""


class NestedRows(NamedTuple):
    """Training sets ``scale * base[:n, :m]``, as the arguments of `solve_nested`."""

    columns: Callable[[Indices, int], Iterator[Array]]
    duplicates: Indices
    targets: Array
    scales: Mapping[Size, float]
    rounding: Callable[[bool], Rounding] | None = None
    """Gives that of a table's columns, with or without an intercept."""


class NestedDesign(NamedTuple):
    """Training sets whose rows are those of a design, turned by ``rotation`` if there is one."""

    design: Design
    rotation: RandomRotation | None


class TrainingSets(Protocol):
    """A training set for each of some sizes."""

    sizes: Sequence[Size]

    def training_set(self, size: Size) -> tuple[Array, Array]:
        """Return the inputs and targets of a size."""

    def nested(self) -> NestedRows | NestedDesign | None:
        """Describe all the sets as leading parts of one matrix, if they are."""


class OnePassRidge(NamedTuple):
    """The fit that `MinNormRegressor.one_pass` offers. It needs no scikit-learn."""

    alpha: float
    fit_intercept: bool

    def fit_sizes(self, sets: TrainingSets) -> Iterator[Solution]:
        """Yield the fit of each size."""
        match sets.nested():
            case NestedRows(columns, duplicates, targets, scales, read_rounding):
                rounding = read_rounding(self.fit_intercept) if read_rounding else None
                yield from solve_nested(columns, duplicates, targets, scales, *self, rounding)
            case NestedDesign(design, rotation):
                # Least squares and ridge commute with a rotation of the features.
                for fit in fit_design(design, *self):
                    yield fit if rotation is None else replace(fit, coef=rotation.apply(fit.coef))
            case None:
                for X, y in map(sets.training_set, sets.sizes):
                    yield solve_min_norm(X, y, self.alpha, None, self.fit_intercept)


def fit_design(design: Design, alpha: float, fit_intercept: bool) -> list[Solution]:
    """Return the minimum-norm or ridge fit of each problem of a design, from one pass."""
    return (_solve_with_intercept if fit_intercept else solve_path)(design, alpha)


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
        return fit_design(design, alpha, fit_intercept)

    merged = merge_rows(labels, Y)
    rows, counts, scatter = merged.rows, merged.weights, merged.scatter(Y)
    roots = np.sqrt(counts)[:, None]
    targets = merged.Y if fit_intercept else merged.Y * roots
    problems = [Problem(Size(len(rows), m), targets, scale) for (_, m), scale in scales.items()]
    if rounding is not None:
        rounding = rounding.divided(math.sqrt(len(rows) / len(Y)))
    design = Design(partial(columns, rows), problems, rounding=rounding)
    if fit_intercept:
        fits = _solve_with_intercept(design, alpha, counts)
    else:
        weighted = replace(design, columns=lambda m: (block * roots for block in columns(rows, m)))
        fits = solve_path(weighted, alpha)
    return [replace(fit, train_risk=fit.train_risk * len(rows) / len(Y) + scatter) for fit in fits]


def _solve_with_intercept(
    design: Design, alpha: float = 0.0, weights: Array | None = None
) -> list[Solution]:
    """Do what `solve_path` does, with an intercept that is in no norm.

    The rows can have ``weights`` if every problem uses all of them.
    """
    counts = sorted({problem.size.n_samples for problem in design.problems})
    n_rows, n_columns = counts[-1], max(problem.size.n_features for problem in design.problems)
    contrast = partial(reflected, weights=weights) if len(counts) == 1 else nested_contrasts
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
