"""Minimum-norm and ridge fits of many training sets, from one pass if the sets are nested."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from overparam._typing import Array, Indices
from overparam.covariance import RandomRotation
from overparam.solvers._design import Design, Size
from overparam.solvers._intercept import solve_path_with_intercept
from overparam.solvers._merged_rows import solve_nested
from overparam.solvers._min_norm import solve_min_norm
from overparam.solvers._path import Solution, solve_path


class NestedRows(NamedTuple):
    """Training sets ``scale * base[:n, :m]``, as the arguments of `solve_nested`."""

    columns: Callable[[Indices, int], Iterator[Array]]
    duplicates: Indices
    targets: Array
    scales: Mapping[Size, float]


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
            case NestedRows(columns, duplicates, targets, scales):
                yield from solve_nested(columns, duplicates, targets, scales, *self)
            case NestedDesign(design, rotation):
                # Least squares and ridge commute with a rotation of the features.
                for fit in fit_design(design, *self):
                    yield fit if rotation is None else replace(fit, coef=rotation.apply(fit.coef))
            case None:
                for X, y in map(sets.training_set, sets.sizes):
                    yield solve_min_norm(X, y, self.alpha, None, self.fit_intercept)


def fit_design(design: Design, alpha: float, fit_intercept: bool) -> list[Solution]:
    """Return the minimum-norm or ridge fit of each problem of a design, from one pass."""
    return (solve_path_with_intercept if fit_intercept else solve_path)(design, alpha)
