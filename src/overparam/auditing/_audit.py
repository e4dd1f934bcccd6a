"""The worst-case error of a user's own fitted model."""

from dataclasses import dataclass

import cloudpickle
import numpy as np
import pandas as pd

from overparam._memory import require_memory
from overparam._typing import Array, Estimator, MatrixLike
from overparam._validation import as_finite_array, check_count, check_row_counts, target_names
from overparam.attacks import Gradient, attack
from overparam.auditing._result import AuditResult, LinearGrowth
from overparam.losses import SQUARED_ERROR, Interval, Loss
from overparam.models import Model, read_model
from overparam.threat import Threat, check_threat

_REPEATABLE = 1e-6
"""Threads may sum in another order, which in single precision moves a prediction by this share."""


def audit(
    model: Estimator,
    X: MatrixLike,
    y: MatrixLike,
    threat: Threat,
    *,
    gradient: Gradient | None = None,
    seed: int = 0,
) -> AuditResult:
    """Find the inputs within a threat on which a fitted model errs most.

    Affine models are solved exactly. Random features and RBF kernel machines get an attack and a
    proven upper bound. Any other model gets a search, and its figure means "at least"; wrap a
    step that you know to be linear in `Linear`. In every case the figure is what the model's own
    ``predict`` gives on the returned inputs.

    Parameters
    ----------
    model : fitted regressor or callable
        Anything with a ``predict`` method, or a function from rows to predictions.
    X : array or DataFrame of shape (n_samples, n_features)
        Raw inputs, as the model takes them. Missing cells, and columns of text, categories or
        dates, never change.
    y : array of shape (n_samples,) or (n_samples, n_targets)
        The true values.
    threat : Threat
        The allowed changes, in the units of ``X``.
    gradient : callable, optional
        Maps rows to the gradients of their predictions, of shape (n_samples, n_features) or
        (n_samples, n_targets, n_features). It speeds up the search.
    seed : int, default=0
        Seeds the random starts of the search.

    Returns
    -------
    AuditResult

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> model = LinearRegression().fit([[0.0], [1.0]], [0.0, 2.0])
    >>> audit(model, [[0.5]], [1.5], Threat(radius=0.1))
    AuditResult(RMSE 0.5, worst case 0.7 under linf 0.1; exact: the model is affine)
    """
    targets, loss = as_finite_array(y, "y", ndim=(1, 2)).copy(), SQUARED_ERROR
    seed = check_count(seed, "seed", low=0)
    if gradient is not None and not callable(gradient):
        raise ValueError("gradient is not a function; give one that maps rows to their gradients.")
    read = read_model(model, X, check_threat(threat))
    _check_targets(targets, read)
    require_memory(
        8.0 * read.X.size * read.prediction.shape[1],
        "Holding the attacked inputs",
        "audit fewer rows or targets at a time",
    )
    found = attack(read, targets, loss=loss, gradient=gradient, seed=seed)
    prediction = read.prediction.reshape(targets.shape).copy()
    return AuditResult(
        threat=threat,
        method=found.method,
        loss=loss,
        y=targets,
        prediction=prediction,
        interval=found.interval,
        interval_at=_Reattack(read, targets, loss, gradient, seed)
        if found.unit_shift is None
        else LinearGrowth(prediction, found.unit_shift),
        X_adv=_presented(read, found.X_adv),
        contributions=found.contributions(),
        coef=found.coef[0] if found.coef is not None and targets.ndim == 1 else found.coef,
        feature_names=read.inputs.names,
        target_names=target_names(y),
        index=X.index if isinstance(X, pd.DataFrame) else None,
        as_given=read.inputs.as_given,
    )


@dataclass(eq=False)
class _Reattack:
    """The same attack at other radii."""

    model: Model
    y: Array
    loss: Loss
    gradient: Gradient | None
    seed: int

    def __call__(self, radius: float) -> Interval:
        now, then = self.model.predict(self.model.X), self.model.prediction
        if now.shape != then.shape or np.abs(now - then).max() > _REPEATABLE * np.abs(then).max():
            raise ValueError(
                "The model no longer gives the predictions that were audited, because it or X has "
                "changed or it predicts at random; call audit again."
            )
        options = {"loss": self.loss, "gradient": self.gradient, "seed": self.seed}
        return attack(self.model, self.y, radius=radius, **options).interval  # type: ignore[arg-type]

    def __getstate__(self) -> bytes:
        # The model may be a lambda, or hold one, which pickle alone cannot store.
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


def _presented(model: Model, X_adv: Array) -> MatrixLike:
    """Return one target's worst inputs in the form of ``X``, and several as an array."""
    if len(X_adv) == 1:
        return model.inputs.as_given(X_adv[0])
    return X_adv if model.inputs.missing is None else np.where(model.inputs.missing, np.nan, X_adv)


def _check_targets(y: Array, model: Model) -> None:
    n_samples, n_outputs = model.prediction.shape
    check_row_counts(n_samples, len(y))
    if y[0].size != n_outputs:
        raise ValueError(
            f"The model predicts {n_outputs} target(s) but y has {y[0].size}; "
            "give one column for each of the model's outputs."
        )
