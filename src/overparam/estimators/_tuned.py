"""The classical linear models, tuned along their whole path for worst-case error."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import column_or_1d

from overparam._typing import Array, MatrixLike
from overparam._validation import check_choice, column_names
from overparam.estimators._linear import LinearModel
from overparam.estimators._radius_search import error_sums
from overparam.solvers import (
    N_PENALTIES,
    centred,
    decompose,
    lasso_path,
    pls_path,
    safe_unit,
    threat_for,
)
from overparam.splits import LeakFreeSplit
from overparam.threat import Threat

_MOST_COMPONENTS = 30


class _Family(NamedTuple):
    """The settings to try, simplest model first, and the coefficients at any of them."""

    grid: Callable[[Array, Array], Array]
    path: Callable[[Array, Array, Array], Array]


def _ridge_path(X: Array, y: Array, alphas: Array) -> Array:
    return decompose(X, is_centred=True).ridge_path(y, alphas)


def _lasso_grid(X: Array, y: Array) -> Array:
    # Spectra may hide the signal in directions a million times weaker than the strongest.
    grid: Array = np.abs(y @ X).max() / len(X) * np.logspace(0, -6, 61)
    return grid


_FAMILIES = {
    "mean": _Family(lambda X, y: np.zeros(1), lambda X, y, _: np.zeros((1, X.shape[1]))),
    "ridge": _Family(lambda X, y: decompose(X, True).penalties(N_PENALTIES)[::-1], _ridge_path),
    "lasso": _Family(_lasso_grid, lasso_path),
    "pls": _Family(lambda X, y: np.arange(1.0, min(*X.shape, _MOST_COMPONENTS) + 1), pls_path),
}


class TunedRegressor(LinearModel):
    """Ridge, the lasso or PLS at the setting of least cross-validated adversarial risk.

    Parameters
    ----------
    family : {"ridge", "lasso", "pls", "mean"}
    threat : Threat
    cv : int, splitter or iterable of splits, default=5

    Attributes
    ----------
    coef_, intercept_
        Of the fit to all rows of one target.
    setting_ : float
        ``alpha`` as in scikit-learn's `Ridge` or `Lasso`, or the number of components.
    """

    def __init__(self, family: str, threat: Threat, cv: Any = 5) -> None:
        self.family = family
        self.threat = threat
        self.cv = cv

    def fit(self, X: MatrixLike, y: MatrixLike, groups: MatrixLike | None = None) -> Self:
        """Choose the setting, then fit on all rows. Rows of one group are held out together."""
        family = _FAMILIES[check_choice(self.family, "family", list(_FAMILIES))]
        names = column_names(X)
        X, y, _ = self._dense_data(X, y)
        y = column_or_1d(y)
        threat = threat_for(self.threat, X, names)
        y_unit = safe_unit(y)
        y = y / y_unit
        (features, x_mean), (targets, y_mean) = _centred(X), _centred(y)
        grid = family.grid(features, targets)
        losses = np.zeros(len(grid))
        for train, test in LeakFreeSplit(self.cv).split(X, y, groups) if len(grid) > 1 else ():
            (X_train, x_centre), (y_train, y_centre) = _centred(X[train]), _centred(y[train])
            coefs = family.path(X_train, y_train, grid)
            held_out = X[test] - x_centre, y[test] - y_centre, np.ones(len(test))
            losses += error_sums(coefs, np.zeros(len(grid)), *held_out, threat)[1]
        # Rounding must not choose among settings that give the same fit.
        setting = grid[losses <= losses.min() * (1 + 1e-9)][:1]
        self.coef_ = family.path(features, targets, setting)[0] * y_unit
        self.intercept_ = float(y_mean * y_unit - x_mean @ self.coef_)
        self.setting_ = float(setting[0]) * (y_unit if self.family == "lasso" else 1.0)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags


def _centred(values: Array) -> tuple[Array, Array]:
    return centred(values, np.full(len(values), 1 / len(values)))
