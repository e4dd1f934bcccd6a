"""Partial least squares with a given number of components."""

from typing import Self

import numpy as np

from overparam._typing import MatrixLike
from overparam._validation import check_count
from overparam.estimators._linear import LinearModel
from overparam.estimators._paths import pls_family
from overparam.solvers.adversarial import Settings, TrainingSet


class PartialLeastSquares(LinearModel):
    """PLS for each target on its own, in which components beyond the rank add nothing.

    scikit-learn's `PLSRegression` builds those from rounding, with coefficients of 1e10 and more.
    """

    def __init__(self, n_components: int = 2) -> None:
        self.n_components = n_components

    def fit(self, X: MatrixLike, y: MatrixLike) -> Self:
        """Fit to ``X`` (n_samples, n_features) and ``y`` (n_samples,) or (n_samples, n_targets)."""
        X, y, _ = self._dense_data(X, y)
        if check_count(self.n_components, "n_components") > min(X.shape):
            raise ValueError(
                f"n_components={self.n_components} is more than the rows or the features; "
                f"use at most {min(X.shape)}."
            )
        settings, count = Settings(2.0, None, fit_intercept=True), np.array([self.n_components])
        targets = y.reshape(len(y), -1).T
        fits = [pls_family(TrainingSet(X, target, None, settings), count) for target in targets]
        coefs, intercepts = map(np.concatenate, zip(*fits, strict=True))
        self.coef_ = coefs if y.ndim == 2 else coefs[0]
        self.intercept_ = intercepts if y.ndim == 2 else float(intercepts[0])
        return self
