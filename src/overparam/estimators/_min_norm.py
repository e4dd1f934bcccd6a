"""The minimum-norm regressor."""

from typing import Self

import numpy as np

from overparam._typing import MatrixLike
from overparam._validation import as_sample_weight, check_flag, check_number
from overparam.estimators._linear import LinearModel
from overparam.solvers import OnePassRidge, solve_min_norm


class MinNormRegressor(LinearModel):
    """Least squares with few features, the interpolator of least norm with many, or ridge.

    Minimises ``sum(w * (y - X @ coef - intercept)**2) + alpha * ||coef||**2``, and among equally
    good fits ``||coef||``. There is no solver to choose: a Cholesky factorisation is used where
    its condition estimate allows, QR with an SVD elsewhere, and iteration for large sparse input.

    Parameters
    ----------
    alpha : float, default=0.0
        The ridge penalty, as in :class:`sklearn.linear_model.Ridge`.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is in no norm.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int or None
        The number of directions of the centred ``X`` that are more than rounding, whatever the
        columns' units. A well-conditioned ridge fit does not count the weakest of them.
        None for a large sparse ``X`` that was solved by iteration.

    Examples
    --------
    >>> model = MinNormRegressor().fit([[1, 0, 0], [0, 1, 0]], [1, 3])
    >>> model.predict([[0, 0, 0], [0, 1, 5]]).round(6)
    array([2., 3.])
    """

    def __init__(self, alpha: float = 0.0, fit_intercept: bool = True) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike | None = None) -> Self:
        """Fit to ``X`` (n_samples, n_features) and ``y`` (n_samples,) or (n_samples, n_targets)."""
        alpha = check_number(self.alpha, "alpha")
        fit_intercept = check_flag(self.fit_intercept, "fit_intercept")
        # The solver finds NaN and infinity in a pass that it makes anyway, but weights drop and
        # reorder rows before that.
        X, y = self._training_data(X, y, check_finite=sample_weight is not None)
        weights = as_sample_weight(sample_weight, len(y))
        solution = solve_min_norm(X, y, alpha, weights, fit_intercept)
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.rank_ = None if np.isnan(solution.rank) else int(solution.rank)
        return self

    def one_pass(self) -> OnePassRidge | None:
        """Return this fit in the form that `sweep` applies to all sizes at once.

        A subclass gets None, since it may fit or predict in its own way.
        """
        if type(self) is not MinNormRegressor:
            return None
        alpha = check_number(self.alpha, "alpha")
        return OnePassRidge(alpha, check_flag(self.fit_intercept, "fit_intercept"))
