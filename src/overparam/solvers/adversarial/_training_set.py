"""From a user's data to a `TrainingProblem`, and from its solution back to the user's units."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from overparam._arrays import EPS
from overparam._memory import require_memory
from overparam._threads import single_threaded_blas
from overparam._typing import Array, Indices, MatrixLike
from overparam._validation import as_regression_data, as_sample_weight, check_flag, column_names
from overparam.solvers._spectrum import Spectrum, decompose
from overparam.solvers.adversarial._problem import Candidate, TrainingProblem
from overparam.threat import Threat, lp_norm


@dataclass(frozen=True, eq=False)
class Settings:
    """What defines a fit, apart from the data and the radius."""

    p: float
    scale: Array | None
    fit_intercept: bool


def check_inputs(
    X: MatrixLike,
    y: MatrixLike,
    p: float,
    scale: MatrixLike | None,
    sample_weight: MatrixLike | None,
    fit_intercept: bool,
) -> "TrainingSet":
    """Validate the arguments that the public functions share."""
    features, target = as_regression_data(X, y)
    if target.ndim == 2 and target.shape[1] > 1:
        raise ValueError(f"y has {target.shape[1]} columns; pass one target at a time.")
    threat = Threat(p, scale=scale).for_features(features.shape[1], column_names(X))
    weights = as_sample_weight(sample_weight, len(features))
    settings = Settings(threat.p, threat.scale, fit_intercept)
    return TrainingSet(features, target.ravel(), weights, settings)


class TrainingSet:
    """Validated data with one target, and the `problem` that they pose.

    Equal rows are merged, rows are multiplied by the roots of their weights and columns are
    divided by their scales. The intercept and the frozen columns are projected out.
    """

    def __init__(self, X: Array, y: Array, weights: Array | None, settings: Settings) -> None:
        require_memory(
            X.nbytes + 24 * min(X.shape) ** 2,
            f"Adversarial training on {X.shape[0]:,} x {X.shape[1]:,} values",
            "use fewer rows or columns",
        )
        check_flag(settings.fit_intercept, "fit_intercept")
        self.X, self.y, self.weights, self.settings = X, y, weights, settings
        X, y, share = _distinct_rows(X, y, weights)
        exposure = np.sqrt(share)
        X, self._x_mean = _centre(X, share, settings.fit_intercept)
        y, self._y_mean = _centre(y, share, settings.fit_intercept)
        # Equal weights only change the unit of the rows, which saves a pass over X.
        self._x_unit = self._y_unit = float(exposure[0])
        if share.min() < share.max():
            X *= exposure[:, None]
            y *= exposure
            self._x_unit = self._y_unit = 1.0
        free = exposure[:, None] if settings.fit_intercept else np.empty((len(y), 0))

        scale = settings.scale
        self._frozen = np.zeros(X.shape[1], dtype=bool) if scale is None else scale == 0
        if self._frozen.any():
            basis, self._to_frozen = _orthonormal_basis(X[:, self._frozen], free)
            X = X[:, ~self._frozen]
            free, first = np.hstack([free, basis]), free.shape[1]
            self._x_explained = _remove(free, X)[first:]
            self._y_explained = _remove(free, y)[first:]
        self._column_unit: Array | float = 1.0
        if scale is not None:
            self._column_unit = scale[~self._frozen]
            X /= self._column_unit
        # Squares of the entries must neither overflow nor vanish.
        self._x_size = _norm(X) or 1.0
        if 1e-20 < self._x_size < 1e20:
            self._x_size = 1.0
        else:
            X /= self._x_size
        self._y_size = _norm(y) or 1.0
        self.problem = TrainingProblem(X, y / self._y_size, free, exposure, settings.p)

    @property
    def radius_unit(self) -> float:
        """A user's radius is the problem's radius times this."""
        return self._x_size * self._x_unit

    @property
    def error_unit(self) -> float:
        """A user's root mean squared error is the norm of the problem's errors times this."""
        return self._y_size * self._y_unit

    @property
    def zero_radius(self) -> float:
        """The least radius at which every attacked coefficient is zero."""
        return self.problem.zero_radius * self.radius_unit

    @property
    def ridge_unit(self) -> float:
        """The ``alpha`` of scikit-learn's Ridge is the problem's penalty times this."""
        total_weight = len(self.y) if self.weights is None else float(self.weights.sum())
        return total_weight * self.radius_unit**2

    @property
    def lasso_unit(self) -> float:
        """The ``alpha`` of scikit-learn's Lasso is the problem's penalty times this."""
        return self.error_unit * self.radius_unit

    @property
    def zero_penalty(self) -> float:
        """The least ``alpha`` at which the lasso sets every attacked coefficient to zero."""
        return float(lp_norm(self.problem.zero_fit.correlation, math.inf)) * self.lasso_unit

    @property
    def size_ratio(self) -> float:
        """The length of the shortest attacked column that is not zero, over that of the longest."""
        sizes = lp_norm(self.problem.X.T, 2)
        return float(sizes[sizes > 0].min() / sizes.max()) if sizes.any() else 1.0

    @cached_property
    def spectrum(self) -> Spectrum:
        """The singular values and vectors of the problem's columns."""
        return decompose(self.problem.X, is_centred=self.settings.fit_intercept)

    def blas_threads(self) -> AbstractContextManager[None]:
        """Keep BLAS on one thread unless the matrices are large enough to gain from more."""
        return single_threaded_blas(when=min(self.X.shape) < 2000)

    def worst_case_risk(self, candidate: Candidate) -> float:
        """Return the candidate's objective in the user's units."""
        return candidate.objective * self.error_unit * self.error_unit

    def restore(self, attacked: Array, free_coef: Array | None = None) -> tuple[Array, float]:
        """Turn the problem's coefficients into the user's, and the intercept."""
        coefs, intercepts = self.restore_path(
            attacked[None], None if free_coef is None else free_coef[None]
        )
        return coefs[0], float(intercepts[0])

    def restore_path(self, attacked: Array, free_coefs: Array | None = None) -> tuple[Array, Array]:
        """Do `restore` for each row. Least-squares fits have no ``free_coefs``."""
        if free_coefs is None:
            free_coefs = np.zeros((len(attacked), self.problem.free.shape[1]))
        coefs = attacked = attacked * (self._y_size / self._x_size) / self._column_unit
        free_coefs = free_coefs * self._y_size
        if self._frozen.any():
            coefs = np.zeros((len(attacked), len(self._frozen)))
            coefs[:, ~self._frozen] = attacked
            along_basis = free_coefs[:, int(self.settings.fit_intercept) :]
            explained = self._y_explained - attacked @ self._x_explained.T
            coefs[:, self._frozen] = (along_basis + explained) @ self._to_frozen.T
        if not self.settings.fit_intercept:
            return coefs, np.zeros(len(coefs))
        return coefs, self._y_mean + free_coefs[:, 0] * self._y_unit - coefs @ self._x_mean


def _distinct_rows(X: Array, y: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Return one copy of each row that has weight, and its share of the total."""
    labels = sorted_row_labels(X, y)
    share = np.ones(len(y)) if weights is None else weights / weights.max()
    if labels.max() + 1 < len(y) or not share.all():
        share, rows = np.bincount(labels, share), np.unique(labels, return_index=True)[1]
        rows, share = rows[share > 0], share[share > 0]
        X, y = X[rows], y[rows]
    return X, y, share / share.sum()


def _centre(values: Array, share: Array, fit_intercept: bool) -> tuple[Array, Array]:
    """Return a centred copy, and the mean."""
    if not fit_intercept:
        return values.copy(order="K"), np.zeros(values.shape[1:])
    # Moving one row to the origin first keeps large means from swamping the spread.
    origin = values[share.argmax()]
    centred = values - origin
    mean = share @ centred
    centred -= mean
    return centred, origin + mean


def _orthonormal_basis(columns: Array, free: Array) -> tuple[Array, Array]:
    """Return a basis of the columns' span, and the coefficients that make each of its vectors."""
    sizes = np.abs(columns).max(axis=0)
    sizes[sizes == 0] = 1.0
    columns = columns / sizes
    _remove(free, columns)
    left, values, right = linalg.svd(columns, full_matrices=False, lapack_driver="gesvd")
    kept = values > 8 * max(*columns.shape, 16) * EPS * values[0]
    basis = left[:, kept]
    _remove(free, basis)
    return basis, right[kept].T / values[kept] / sizes[:, None]


def _remove(basis: Array, values: Array) -> Array:
    """Project ``basis`` out of ``values`` in place, twice, and return what was taken."""
    taken: Array = basis.T @ values
    values -= basis @ taken
    rest = basis.T @ values
    values -= basis @ rest
    taken += rest
    # What the basis explains up to rounding must not look like a small signal.
    values *= lp_norm(values.T, 2) > 8 * max(len(values), 16) * EPS * lp_norm(taken.T, 2)
    return taken


def _norm(values: Array) -> float:
    flat = values.ravel(order="K")
    with np.errstate(over="ignore", under="ignore"):
        squares = float(flat @ flat)
    if 1e-200 < squares < 1e200 or not flat.size:
        return math.sqrt(squares)
    return float(linalg.blas.dnrm2(flat))


_LEADING_COLUMNS = 4


def sorted_row_labels(X: Array, y: Array | None = None) -> Indices:
    """Label the rows 0, 1, ... in lexicographic order; equal rows, with equal ``y``, share one."""
    order = np.argsort(X[:, 0])
    ranked = X[order, 0]
    is_new = ranked[1:] != ranked[:-1]
    # A few columns tell most rows apart, and sorting on all of a wide table is slow.
    for columns in (X[:, :_LEADING_COLUMNS], X):
        if is_new.all():
            break
        keys = columns.T if y is None else np.vstack([columns.T, y])
        order = np.lexsort(keys[::-1])
        ranked = keys[:, order]
        is_new = (ranked[:, 1:] != ranked[:, :-1]).any(axis=0)
    labels = np.zeros(len(X), dtype=np.intp)
    labels[order[1:]] = np.cumsum(is_new)
    return labels
