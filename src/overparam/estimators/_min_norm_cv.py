"""Ridge regression that picks its penalty by leave-one-out worst-case error."""

from typing import Self

from overparam._typing import MatrixLike
from overparam._validation import column_names
from overparam.estimators._linear import LinearModel
from overparam.estimators._paths import threat_or_default
from overparam.solvers import LeftOutFits, require_room
from overparam.threat import Threat


class MinNormRegressorCV(LinearModel):
    """Minimum norm or ridge, with the penalty of least exact leave-one-out adversarial risk.

    Rows with equal features are left out together.

    Parameters
    ----------
    threat : Threat, optional
        The input changes to withstand. Default: every feature off by up to 1% of its standard
        deviation. A radius of 0 selects by clean error.
    alphas : array-like, optional
        The penalties to try. Default: 0, and 49 more that span the singular values of ``X``.
    fit_intercept : bool, default=True

    Attributes
    ----------
    coef_, intercept_, rank_
        As in `MinNormRegressor`, fitted to all rows.
    alpha_ : float
        The chosen penalty, shared by all targets.
    alphas_, risks_, adversarial_risks_ : ndarray of shape (n_alphas,)
        The penalties tried, and their leave-one-out mean squared errors. The least of these is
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
    ) -> None:
        self.threat = threat
        self.alphas = alphas
        self.fit_intercept = fit_intercept

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike | None = None) -> Self:
        """Fit to ``X`` (n_samples, n_features) and ``y`` (n_samples,) or (n_samples, n_targets)."""
        require_room(X, copies=5)
        names = column_names(X)
        X, y, weights = self._dense_data(X, y, sample_weight)
        fits = LeftOutFits(X, y, weights, self.fit_intercept)
        threat = threat_or_default(self.threat, X, weights, names)
        self.alphas_ = fits.penalties(self.alphas)
        self.risks_, self.adversarial_risks_ = fits.risks(self.alphas_, threat)
        self.alpha_ = float(self.alphas_[self.adversarial_risks_.argmin()])
        coef, intercept = fits.full_fit(self.alpha_)
        self.coef_, self.intercept_ = (coef, intercept) if y.ndim == 2 else (coef[0], intercept[0])
        self.rank_ = len(fits.spectrum.values)
        return self
