"""The worst-case error of a user's own fitted model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from overparam._memory import require_memory
from overparam._typing import Array, Estimator, Mask, MatrixLike
from overparam._validation import (
    as_finite_array,
    check_count,
    check_row_counts,
    target_names,
)
from overparam.attacks import (
    NonlinearAttack,
    Predictor,
    moves_as_predicted,
    probe_coefficients,
    read_coefficients,
)
from overparam.auditing._result import AuditResult
from overparam.losses import Interval
from overparam.threat import Threat

__all__ = ["AuditResult", "audit"]

_SEARCH_COPIES = 20  # Arrays as large as X that an ascent in both directions holds at its peak.


def audit(
    model: Estimator,
    X: MatrixLike,
    y: MatrixLike,
    threat: Threat,
    *,
    gradient: Callable[[MatrixLike], MatrixLike] | None = None,
    seed: int = 0,
) -> AuditResult:
    """Find the inputs within a threat on which a fitted model errs most.

    Affine models are solved exactly. Random features and RBF kernel machines get an attack and a
    proven upper bound. Any other model gets a search, and its figure means "at least". In every
    case the figure is what the model's own ``predict`` gives on the returned inputs.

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
    targets = as_finite_array(y, "y", ndim=(1, 2)).copy()
    seed = check_count(seed, "seed", low=0)
    if gradient is not None and not callable(gradient):
        raise ValueError("gradient is not a function; give one that maps rows to their gradients.")
    predictor = Predictor(model, X)
    _check_targets(targets, predictor)
    aligned = predictor.align(threat)
    require_memory(
        8.0 * predictor.X.size * predictor.prediction.shape[1],
        "Holding the attacked inputs",
        "audit fewer rows or targets at a time",
    )
    fields: dict[str, Any] = {
        "threat": threat,
        "y": targets,
        "prediction": predictor.prediction.reshape(targets.shape).copy(),
        "feature_names": predictor.names,
        "target_names": target_names(y),
        "index": X.index if isinstance(X, pd.DataFrame) else None,
        "as_given": predictor.as_given,
    }
    for method, find in (("affine", read_coefficients), ("probed", probe_coefficients)):
        coef = find(predictor, aligned)
        if coef is not None and (found := _attack_affine(predictor, targets, aligned, coef)):
            return AuditResult.from_shifts(method=method, **fields, **found)
    require_memory(
        8.0 * predictor.X.size * (2 * predictor.prediction.shape[1] + _SEARCH_COPIES),
        "Searching for the worst inputs",
        "audit fewer rows at a time",
    )
    attack = NonlinearAttack(predictor, aligned, gradient, seed)
    interval, X_adv, rises = _attack_nonlinear(attack, targets, threat.radius)
    moves = [attack.contributions(worst - predictor.X, index) for index, worst in enumerate(X_adv)]
    return AuditResult(
        method="bracket" if attack.has_bounds else "search",
        interval=interval,
        interval_at=partial(_attack_again, attack, targets),
        X_adv=_presented(predictor, X_adv),
        contributions=np.where(rises, 1.0, -1.0)[:, :, None] * moves,
        baseline_risk=float(targets.var(axis=0).mean()),
        **fields,
    )


def _attack_nonlinear(
    attack: NonlinearAttack, y: Array, radius: float
) -> tuple[Interval, Array, Mask]:
    """Return the interval, the worst inputs, and where those raise the prediction."""
    predictor = attack.predictor
    X, clean = predictor.X, predictor.prediction
    X_adv, rises = _empty_stack(X, clean.shape[1]), np.empty(clean.T.shape, dtype=bool)
    ends, limits = np.empty((2, 2, *clean.shape))
    for target, truth in enumerate(y.reshape(clean.shape).T):
        changes, limits[:, :, target] = attack.run(radius, target)
        ends[:, :, target] = [predictor.attacked(X + change)[:, target] for change in changes]
        rises[target] = ends[1, :, target] - truth >= truth - ends[0, :, target]
        X_adv[target] = X + np.where(rises[target, :, None], changes[1], changes[0])
        # A prediction may depend on the other rows, so the figure is taken on X_adv as a whole.
        reached = predictor.attacked(X_adv[target])[:, target]
        error = np.abs(reached - truth)
        both = np.where([~rises[target], rises[target]], reached, ends[:, :, target])
        too_far = np.abs(both - truth) > error
        ends[:, :, target] = np.sort(np.where(too_far, reached, both), axis=0)
    # The model's own rounding may carry an attained value just past a bound.
    bounds = np.minimum(clean - limits[0], ends[0]), np.maximum(clean + limits[1], ends[1])
    return Interval(*(each.reshape(y.shape) for each in (*ends, *bounds))), X_adv, rises


def _attack_again(attack: NonlinearAttack, y: Array, radius: float) -> Interval:
    predictor = attack.predictor
    now, then = predictor(predictor.X), predictor.prediction
    if now.shape != then.shape or np.abs(now - then).max() > 1e-6 * np.abs(then).max():
        raise ValueError(
            "The model no longer gives the predictions that were audited, because it or X has "
            "changed or it predicts at random; call audit again."
        )
    return _attack_nonlinear(attack, y, radius)[0]


def _attack_affine(
    predictor: Predictor, y: Array, threat: Threat, coef: Array
) -> dict[str, Any] | None:
    """Return the fields of an exact result, or None if ``predict`` contradicts ``coef``."""
    X, clean = predictor.X, predictor.prediction
    rises = clean >= y.reshape(clean.shape)
    # Of shape (targets, rows, features), with one row if all are alike.
    slopes = coef[:, None] if predictor.missing is None else coef[:, None] * ~predictor.missing
    changes, shift = threat.attack(slopes), threat.max_shift(slopes).T
    X_adv = _empty_stack(X, len(coef))
    reached = np.empty_like(clean)
    for target, (worst, change) in enumerate(zip(X_adv, changes, strict=True)):
        np.multiply(np.where(rises[:, [target]], 1.0, -1.0), change, out=worst)
        worst += X
        reached[:, target] = predictor.attacked(worst)[:, target]
    if not moves_as_predicted(
        predictor, coef, reached - clean, np.where(rises, shift, -shift), rtol=1e-5
    ):
        return None
    moved = np.abs(reached - clean)
    lowest, highest = (
        np.where(rises, clean - moved, reached),
        np.where(rises, reached, clean + moved),
    )
    return {
        "unit_shift": threat.with_radius(1.0).max_shift(slopes).T.reshape(-1, *y.shape[1:]),
        "interval": Interval.exactly(lowest.reshape(y.shape), highest.reshape(y.shape)),
        "X_adv": _presented(predictor, X_adv),
        "contributions": slopes * changes,
        "coef": coef[0] if y.ndim == 1 else coef,
    }


def _presented(predictor: Predictor, X_adv: Array) -> MatrixLike:
    """Return one target's worst inputs in the form of ``X``, and several as an array."""
    if len(X_adv) == 1:
        return predictor.as_given(X_adv[0])
    return X_adv if predictor.missing is None else np.where(predictor.missing, np.nan, X_adv)


def _empty_stack(X: Array, count: int) -> Array:
    """Return room for ``count`` tables in the memory order of ``X``, which keeps sums fast."""
    if X.flags.f_contiguous:
        return np.empty((count, *X.T.shape)).transpose(0, 2, 1)
    return np.empty((count, *X.shape))


def _check_targets(y: Array, predictor: Predictor) -> None:
    n_samples, n_outputs = predictor.prediction.shape
    check_row_counts(n_samples, len(y))
    if y[0].size != n_outputs:
        raise ValueError(
            f"The model predicts {n_outputs} target(s) but y has {y[0].size}; "
            "give one column for each of the model's outputs."
        )
