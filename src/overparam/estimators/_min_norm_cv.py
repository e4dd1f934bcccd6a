"""Ridge regression that picks its penalty by held-out worst-case error."""

from typing import Any, Self

import numpy as np

from overparam._typing import Indices, MatrixLike
from overparam._validation import check_flag, column_names
from overparam.estimators._linear import LinearModel
from overparam.estimators._paths import (
    ModelPath,
    cross_validate_paths,
    per_target,
    ridge_family,
    threat_or_default,
    tuning_folds,
)
from overparam.solvers import LeftOutFits, require_room
from overparam.solvers.adversarial import Settings, TrainingSet
from overparam.splits import Dependence, Folds
from overparam.threat import Threat

_COPIES = 5
"""Of ``X``: the dense table, its centred copy, and the singular vectors and their squares."""


class MinNormRegressorCV(LinearModel):
    """Minimum norm or ridge, with the penalty of least held-out adversarial risk.

    Parameters
    ----------
    threat : Threat, optional
        The input changes to withstand. Default: every feature off by up to 1% of its standard
        deviation. A radius of 0 selects by clean error.
    alphas : array-like, optional
        The penalties to try. Default: 0, and 49 more that span the singular values of ``X``.
    fit_intercept : bool, default=True
    cv : int, "loo", "time", splitter or iterable of splits, optional
        As in `AdversarialRegressorCV`. The default is exact leave-one-out, from one decomposition,
        with equal rows left out together. Rows that are tied in any other way, as twins, by groups
        or in time, would leak through it, and get five folds. So does a threat with bounds.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the shuffling of folds.

    Attributes
    ----------
    coef_, intercept_, rank_
        As in `MinNormRegressor`, fitted to all rows.
    alpha_ : float or ndarray of shape (n_targets,)
        The chosen penalty. Each target gets its own.
    alphas_ : ndarray of shape (n_alphas,)
    cv_risk_, cv_adversarial_risk_ : ndarray of shape ([n_targets,] n_alphas)
        Held-out mean squared error at each penalty, clean and in the worst case. The least is
        optimistic, having been selected; `compare` gives an honest figure.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 2, 3]
    >>> MinNormRegressorCV(Threat(radius=0), alphas=[0, 10]).fit(X, y).alpha_
    0.0
    >>> MinNormRegressorCV(Threat(radius=5), alphas=[0, 10]).fit(X, y).alpha_
    10.0
    """

    def __init__(
        self,
        threat: Threat | None = None,
        alphas: MatrixLike | None = None,
        fit_intercept: bool = True,
        cv: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.threat = threat
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: MatrixLike | None = None,
        groups: MatrixLike | None = None,
        times: MatrixLike | None = None,
    ) -> Self:
        """Choose the penalty, then fit on all rows, as `AdversarialRegressorCV.fit` does."""
        require_room(X, copies=_COPIES)
        names = column_names(X)
        X, y, weights = self._dense_data(X, y, sample_weight)
        fits = LeftOutFits(X, y, weights, check_flag(self.fit_intercept, "fit_intercept"))
        threat = threat_or_default(self.threat, X, weights, names)
        self.alphas_ = fits.penalties(self.alphas)
        cv = self.cv
        if cv is None or (isinstance(cv, str) and cv == "loo"):
            cv = _cv_beyond_formula(cv, Dependence(X, y, groups, times), fits.twins, threat)
        if cv is None:
            clean, worst = fits.target_risks(self.alphas_, threat)
        else:
            folds = tuning_folds(cv, X, y, groups, times, weights, self.random_state)
            settings, paths = (
                Settings(2.0, None, self.fit_intercept),
                [ModelPath(ridge_family, self.alphas_)],
            )
            sets = (TrainingSet(X, target, weights, settings) for target in fits.targets.T)
            risks = [cross_validate_paths(data, paths, threat, folds)[0].risks for data in sets]
            clean, worst = np.stack(risks, axis=1)
        chosen = self.alphas_[worst.argmin(axis=1)]
        coef, intercept = fits.full_fit(chosen[0])
        for alpha in set(chosen) - {chosen[0]}:
            own = chosen == alpha
            coef[own], intercept[own] = (part[own] for part in fits.full_fit(alpha))
        self.coef_, self.intercept_ = (coef, intercept) if y.ndim == 2 else (coef[0], intercept[0])
        self.alpha_ = per_target(chosen.tolist())
        self.cv_risk_, self.cv_adversarial_risk_ = per_target(clean), per_target(worst)
        self.rank_ = len(fits.spectrum.values)
        return self


def _cv_beyond_formula(
    cv: str | None, rows: Dependence, duplicates: Indices, threat: Threat
) -> str | Folds | None:
    """Return None if leaving out each set of equal rows will do, or else the folds to use."""
    # The formula gives each fit one shift, where bounds give it one for each row and direction.
    needs_folds = rows.count <= duplicates.max() or threat.is_bounded
    if cv is not None:
        return cv if needs_folds else None
    return Folds(min(Folds.count, max(rows.count, 2))) if needs_folds or rows.reach else None
