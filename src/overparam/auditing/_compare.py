"""Models side by side on held-out clean and worst-case error."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut

from overparam._typing import Array, Estimator, MatrixLike
from overparam._validation import (
    as_finite_array,
    check_number,
    check_row_counts,
)
from overparam.auditing._comparison import Comparison
from overparam.auditing._fold_fits import Piece, Split, Task, run_fits
from overparam.auditing._held_out import HeldOutErrors
from overparam.auditing._leave_one_out import leave_one_out
from overparam.auditing._uncertainty import Blocks
from overparam.estimators import MinNormRegressor
from overparam.jobs import Progress
from overparam.splits import label_bundles, label_groups, split
from overparam.store import Checkpoint
from overparam.threat import Threat, check_threat

__all__ = ["Comparison", "compare"]


def compare(
    models: Mapping[str, Estimator],
    X: MatrixLike,
    y: MatrixLike,
    threat: Threat,
    cv: Any = 5,
    *,
    groups: MatrixLike | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    n_jobs: int | None = None,
    checkpoint: str | os.PathLike[str] | Checkpoint | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Fit a copy of each model on each fold, and audit it on the rows held out.

    Whatever a model tunes, it tunes on the fold's training rows alone. No test row has a
    duplicate, or a member of its group, among them.

    Parameters
    ----------
    models : dict
        Scikit-learn regressors by name. They are cloned, so they stay as they are.
    X : array or DataFrame of shape (n_samples, n_features)
    y : array of shape (n_samples,) or (n_samples, n_targets)
    threat : Threat
    cv : int, "loo", splitter or iterable of (train, test), default=5
        As in scikit-learn: a number gives folds of consecutive rows, without shuffling.
    groups : array of shape (n_samples,), optional
        Rows of one group stay together, whatever the splitter. The labels also reach a model
        whose own search takes groups.
    confidence : float, default=0.95
        The level of intervals and ties. Variances are corrected for overlapping folds.
    seed : int, default=0
        Seeds the attacks that search.
    n_jobs : int, optional
        The number of fits at once. An enclosing ``joblib.parallel_config`` picks the backend.
    checkpoint : path, optional
        A folder that keeps each finished fit's errors, so that the same call resumes, and
        one with further folds or repeats computes only those.
    progress : callable, optional
        Called with the number of finished fits and their total.

    Returns
    -------
    Comparison

    Warns
    -----
    FitFailedWarning
        If a model fails on some fold. The others are still compared, and ``failures`` has why.

    Examples
    --------
    >>> X = np.arange(20.0)[:, None]
    >>> models = {"exact": MinNormRegressor(), "shrunk": MinNormRegressor(alpha=500)}
    >>> compare(models, X, 2 * X[:, 0], Threat(radius=0.1), cv="loo").best
    'exact'
    """
    check_number(confidence, "confidence", low=0.01, high=1 - 1e-12)
    task = _checked_task(models, X, y, groups, threat, seed)
    splitter, twins = LeaveOneOut() if cv == "loo" else cv, label_bundles(task.X)
    found: dict[str, list[HeldOutErrors]] = {name: [] for name in task.models}
    if type(splitter) is LeaveOneOut and groups is None and twins.any():
        rows = np.argsort(twins, kind="stable")
        splits = [Split(test) for test in np.split(rows, np.bincount(twins).cumsum()[:-1])]
        for name, model in task.models.items():
            if _has_leave_one_out_formula(model):
                found[name] = [HeldOutErrors.of(leave_one_out(model, task.X, task.y, threat), rows)]
    else:
        folds = split(splitter, task.X, task.y, task.groups)
        splits = [Split(test, train) for train, test in folds]
    if not splits:
        raise ValueError("cv gave no splits; give at least one pair of training and test rows.")

    pieces = [Piece(name, each) for each in splits for name in found if not found[name]]
    failures: dict[str, str] = {}
    outcomes = run_fits(task, pieces, checkpoint, n_jobs, progress)
    for piece, errors in zip(pieces, outcomes, strict=True):
        if isinstance(errors, str):
            failures.setdefault(piece.model, errors)
        else:
            found[piece.model].append(errors)
    reasons = " ".join(f"Model {name!r} failed: {why}." for name, why in failures.items())
    if len(failures) == len(found):
        raise ValueError(f"No model is left to compare. {reasons}")
    if failures:
        warnings.warn(reasons, FitFailedWarning, stacklevel=2)

    rows = np.concatenate([each.test for each in splits])
    fold_of_row = np.repeat(np.arange(len(splits)), [len(each.test) for each in splits])
    if len(splits) == 1:
        units = (twins if task.groups is None else task.groups)[rows]
        blocks = Blocks(np.unique(units, return_inverse=True)[1], overlap=0.0)
    else:
        trained = (
            len(twins) - len(test) if train is None else len(train) for test, train in splits
        )
        blocks = Blocks(fold_of_row, overlap=len(rows) / sum(trained))
    return Comparison(
        threat=threat,
        errors={
            name: HeldOutErrors.joined(parts)
            for name, parts in found.items()
            if name not in failures
        },
        rows=rows,
        fold_of_row=fold_of_row,
        blocks=blocks,
        baseline_losses=_losses_of_the_mean(task.y, splits),
        failures=failures,
        confidence=confidence,
    )


def _checked_task(
    models: Any, X: MatrixLike, y: MatrixLike, groups: Any, threat: Threat, seed: int
) -> Task:
    if not isinstance(models, Mapping) or not models:
        raise ValueError('models must map names to regressors, such as {"ridge": Ridge()}.')
    for name, model in models.items():
        # A frozen model would be tested on rows that it has seen.
        is_estimator = all(hasattr(model, method) for method in ("fit", "get_params"))
        if isinstance(model, type | FrozenEstimator) or not is_estimator:
            raise ValueError(
                f"Model {name!r} cannot be refitted; give a scikit-learn regressor, "
                "or use audit for a model that is already fitted."
            )
    threat = check_threat(threat)
    if hasattr(X, "tocsr"):
        X = X.tocsr()
    elif not hasattr(X, "iloc") or X.ndim != 2:
        X = as_finite_array(X, "X", ndim=2)
    targets = as_finite_array(y, "y", ndim=(1, 2))
    check_row_counts(X.shape[0], len(targets))
    labels = None if groups is None else label_groups(groups, len(targets))
    named = {str(name): model for name, model in models.items()}
    return Task(named, X, targets, labels, threat, seed)


def _has_leave_one_out_formula(model: Estimator) -> bool:
    """Return whether `leave_one_out` gives what refitting this very model would."""
    if type(model) is Ridge:
        is_direct = model.solver in ("auto", "cholesky", "svd") and not model.positive
        return is_direct and isinstance(model.alpha, float | int) and model.alpha > 0
    return type(model) is MinNormRegressor


def _losses_of_the_mean(y: Array, splits: list[Split]) -> Array:
    y = (y - y.mean(axis=0)).reshape(len(y), -1)
    errors = [
        y[test] + y[test].sum(axis=0) / (len(y) - len(test))
        if train is None
        else y[test] - y[train].mean(axis=0)
        for test, train in splits
    ]
    losses: Array = np.mean(np.concatenate(errors) ** 2, axis=1)
    return losses
