"""Adversarial training at the radius that cross-validates best."""

from typing import Any, Self

import numpy as np

from overparam._typing import Array, MatrixLike
from overparam._validation import column_names
from overparam.estimators._adversarial import CertifiedModel
from overparam.estimators._default_threat import threat_or_default
from overparam.estimators._radius_search import error_sums, radius_grid, weighted_folds
from overparam.jobs import run_pieces
from overparam.solvers.adversarial import (
    Settings,
    TrainingSet,
    check_radii,
    fit_radii,
    trace_path,
)
from overparam.splits import Fold
from overparam.threat import Threat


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
    cv : int, "loo", splitter or iterable of splits, default=5
        A number gives shuffled folds. No test row has a duplicate, or a member of its group,
        among the training rows, unless the splits are listed: those are used as given.
    fit_intercept, tol, max_iter
        As in `AdversarialRegressor`.
    n_jobs : int, optional
        The number of folds to fit at once.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the shuffling when ``cv`` is a number.

    Attributes
    ----------
    radius_ : float
        The chosen radius, shared by all targets.
    radii_ : ndarray of shape (n_radii,)
    cv_risk_, cv_adversarial_risk_ : ndarray of shape (n_radii,)
        Held-out mean squared error at each radius, clean and in the exact worst case. The least
        of them is optimistic as an estimate; audit on other rows.
    coef_, intercept_, duality_gap_, n_iter_, n_features_in_, feature_names_in_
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
    ) -> Self:
        """Choose the radius, then fit on all rows. Rows of one group are held out together."""
        names = column_names(X)
        X, y, weights = self._dense_data(X, y, sample_weight)
        weights = np.ones(len(X)) if weights is None else weights / weights.max()
        threat = threat_or_default(self.threat, X, weights, names)
        settings = Settings(threat.p, threat.scale, self.fit_intercept)
        targets = y.reshape(len(y), -1).T
        radii = check_radii(self.radii)
        if isinstance(radii, int):
            data = (TrainingSet(X, target, weights, settings) for target in targets)
            radii = radius_grid(data, threat, radii)

        splits = weighted_folds(self.cv, X, y, weights, groups, self.random_state)
        # Errors are squared in units of the targets' range, where they cannot overflow.
        unit = float(np.ptp(targets[:, weights > 0])) or 1.0
        shared = X, targets / unit, weights, settings, threat, radii, self.tol, self.max_iter
        sums = np.sum([*run_pieces(_held_out_errors, shared, splits, n_jobs=self.n_jobs)], axis=0)
        held_out = sum(weights[test].sum() for _, test in splits)
        self.radii_ = radii
        self.cv_risk_, self.cv_adversarial_risk_ = sums * (unit * unit / held_out / len(targets))
        # Radii below the interpolation threshold tie; rounding must not choose among them.
        best = sums[1] <= sums[1].min() * (1 + 1e-6)
        chosen = [radii[best].max()]
        data = (TrainingSet(X, target, weights, settings) for target in targets)
        self._store([fit_radii(part, chosen, self.tol, self.max_iter)[0] for part in data], y)
        return self


def _held_out_errors(shared: tuple[Any, ...], split: Fold) -> Array:
    """Return the weighted sums of clean and of worst squared errors, for each radius."""
    X, targets, weights, settings, threat, radii, tol, max_iter = shared
    train, test = split
    sums = np.zeros((2, len(radii)))
    for y in targets:
        data = TrainingSet(X[train], y[train], weights[train], settings)
        path = trace_path(data, radii, tol, max_iter)
        sums += error_sums(path.coefs, path.intercepts, X[test], y[test], weights[test], threat)
    return sums
