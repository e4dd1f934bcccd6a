"""Adversarial training as scikit-learn estimators."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from overparam._typing import Array, MatrixLike
from overparam._validation import check_choice, check_number, column_names
from overparam.estimators._linear import LinearModel
from overparam.estimators._paths import (
    ModelPath,
    adversarial_family,
    cross_validate_paths,
    per_target,
    radius_grid,
    threat_or_default,
    tuning_folds,
)
from overparam.solvers.adversarial import (
    AdversarialFit,
    Settings,
    TrainingSet,
    check_radii,
    fit_radii,
    noise_radius,
)
from overparam.threat import Threat

_TIE = 1e-6
"""Risks this close differ by the solver's tolerance, as those below the interpolation radius do."""


class CertifiedModel(LinearModel):
    """A linear model that keeps the evidence of its adversarial training."""

    def _store(self, fits: Sequence[AdversarialFit], y: Array) -> None:
        self.coef_ = np.array([fit.coef for fit in fits]) if y.ndim == 2 else fits[0].coef
        self.intercept_ = (
            np.array([fit.intercept for fit in fits]) if y.ndim == 2 else fits[0].intercept
        )
        self.duality_gap_ = max(fit.duality_gap for fit in fits)
        self.solver_ = per_target([fit.solver for fit in fits])
        # A closed-form answer counts as one step, as scikit-learn expects.
        self.n_iter_ = max(1, *(fit.n_iter for fit in fits))


class AdversarialRegressor(CertifiedModel):
    """Linear regression that minimises the worst-case error, with a proof of optimality.

    Minimises ``mean((|y - X @ coef - intercept| + radius * ||scale * coef||_q) ** 2)``, where q is
    dual to p. This is the mean squared error when each row is moved by the worst ``scale * z``
    with ``||z||_p <= radius`` (Ribeiro, Zachariah, Bach and Schön, 2023).

    Parameters
    ----------
    p : float, default=inf
        The attack's norm, from 1 to infinity. Infinity gives sparse fits, like the lasso, with
        exact zeros; 2 shrinks like ridge.
    radius : float or "auto", default="auto"
        The attack's size in training. "auto" is `auto_radius`, at which pure noise is fitted by
        zero; 0 is least squares. `AdversarialRegressorCV` chooses the radius for a given threat.
    scale : array of shape (n_features,), optional
        Each feature's unit of change; 0 leaves the feature unpenalised. The labels of a pandas
        Series are matched to a DataFrame's columns.
    fit_intercept : bool, default=True
        The intercept is neither attacked nor penalised.
    tol : float, default=1e-8
        The relative duality gap at which to stop. A fit that misses it warns.
    max_iter : int, default=300
        The most Newton steps; most fits take under 20.
    warm_start : bool, default=False
        Start from the previous fit, if the data have the same shape.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    radius_ : float
    duality_gap_ : float
        A proven bound on the objective's relative distance from its minimum; the largest over
        the targets, which are fitted separately.
    solver_ : str or ndarray of shape (n_targets,)
        The method that found the fit: "zero", "least-squares", "interpolator", "homotopy",
        "kernel-newton", "row-screening", "working-set" or "interior-point". The last two end in
        "-qr" if Cholesky factors were not accurate enough.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if ``X`` has column names

    Examples
    --------
    >>> model = AdversarialRegressor(radius=0.1).fit([[0, 1], [1, 0], [2, 1]], [0, 2, 4])
    >>> model.coef_.round(3)
    array([2., 0.])
    """

    def __init__(
        self,
        p: float = math.inf,
        radius: float | str = "auto",
        scale: MatrixLike | None = None,
        fit_intercept: bool = True,
        tol: float = 1e-8,
        max_iter: int = 300,
        warm_start: bool = False,
    ) -> None:
        self.p = p
        self.radius = radius
        self.scale = scale
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike | None = None) -> Self:
        """Fit to ``X`` of shape (n, m) and ``y`` of shape (n,) or (n, n_targets)."""
        names = column_names(X)
        X, y, weights = self._dense_data(X, y, sample_weight)
        threat = Threat(self.p, scale=self.scale).for_features(X.shape[1], names)
        settings = Settings(threat.p, threat.scale, self.fit_intercept)
        radius = None
        if isinstance(self.radius, str):
            check_choice(self.radius, "radius", ["auto"])
        else:
            radius = check_number(self.radius, "radius")
        starts = dict(enumerate(getattr(self, "_fits", []) if self.warm_start else []))
        fits = []
        for index, target in enumerate(y.reshape(len(y), -1).T):
            data = TrainingSet(X, target, weights, settings)
            radius = noise_radius(data) if radius is None else radius
            fits += fit_radii(data, [radius], self.tol, self.max_iter, starts.get(index))
        # The solver's state holds training residuals, so it stays only if it will be used.
        self._fits = fits if self.warm_start else []
        self.radius_ = fits[0].radius
        self._store(fits, y)
        return self


class AdversarialRegressorCV(CertifiedModel):
    """`AdversarialRegressor` at the radius with the least cross-validated worst-case error.

    The best radius to train at is often far above the one to be withstood, because it must also
    keep the model from fitting noise.

    Parameters
    ----------
    threat : Threat, optional
        Training uses its ``p`` and ``scale``; selection uses all of it. The default lets every
        feature move by 1% of its standard deviation.
    radii : int or array, default=30
        The training radii to try, or their number. A number spaces them geometrically from
        `zero_radius` down to a thousandth of it, or further if the threat is smaller than that,
        but not below `interpolation_radius`, where the fit stops changing.
    cv : int, "loo", "time", splitter or iterable of splits, default=5
        A number gives shuffled folds, or folds in time order if the rows depend on their
        neighbours. No test row has a twin, or a member of its group, among the training rows.
    fit_intercept, tol, max_iter
        As in `AdversarialRegressor`.
    n_jobs : int, optional
        The number of folds to fit at once.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the shuffling when ``cv`` is a number.

    Attributes
    ----------
    radius_ : float or ndarray of shape (n_targets,)
        The chosen radius. Each target gets its own, from its own grid.
    radii_ : ndarray of shape ([n_targets,] n_radii)
    cv_risk_, cv_adversarial_risk_ : ndarray of shape ([n_targets,] n_radii)
        Held-out mean squared error at each radius, clean and in the exact worst case. The least
        of them is optimistic as an estimate; audit on other rows.
    coef_, intercept_, duality_gap_, solver_, n_iter_, n_features_in_, feature_names_in_
        Of the final fit on all rows, as in `AdversarialRegressor`.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        radii: int | MatrixLike = 30,
        cv: Any = 5,
        fit_intercept: bool = True,
        tol: float = 1e-8,
        max_iter: int = 300,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.threat = threat
        self.radii = radii
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: MatrixLike | None = None,
        groups: MatrixLike | None = None,
        times: MatrixLike | None = None,
    ) -> Self:
        """Choose the radius, then fit on all rows.

        Rows of one group are held out together. ``times`` orders rows that are not in time order.
        """
        names = column_names(X)
        X, y, weights = self._dense_data(X, y, sample_weight)
        threat = threat_or_default(self.threat, X, weights, names)
        settings = Settings(threat.p, threat.scale, self.fit_intercept)
        radii = check_radii(self.radii)
        folds = tuning_folds(self.cv, X, y, groups, times, weights, self.random_state)
        family = partial(adversarial_family, tol=self.tol, max_iter=self.max_iter)
        searches, fits = [], []
        for target in y.reshape(len(y), -1).T:
            data = TrainingSet(X, target, weights, settings)
            grid = radius_grid(data, threat, radii) if isinstance(radii, int) else radii
            (found,) = cross_validate_paths(
                data, [ModelPath(family, grid)], threat, folds, self.n_jobs
            )
            searches.append((grid, *found.risks))
            fits += fit_radii(data, [grid[found.best(_TIE)].max()], self.tol, self.max_iter)
        by_attribute = map(per_target, zip(*searches, strict=True))
        self.radii_, self.cv_risk_, self.cv_adversarial_risk_ = by_attribute
        self.radius_ = per_target([fit.radius for fit in fits])
        self._store(fits, y)
        return self
