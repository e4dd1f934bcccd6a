"""Models side by side on held-out clean and worst-case error."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator

from overparam._typing import Array, Estimator, Indices, MatrixLike
from overparam._validation import (
    as_array_with_gaps,
    as_finite_array,
    check_count,
    check_number,
    check_row_counts,
)
from overparam.auditing._comparison import Baseline, Comparison
from overparam.auditing._fold_fits import (
    HeldOutErrors,
    Task,
    groups_keyword,
    open_checkpoint,
    pieces_of,
    run_digest,
    run_fits,
    stored_digest,
    unshuffled,
)
from overparam.auditing._leave_one_out import has_formula, leave_one_out
from overparam.auditing._uncertainty import Blocks, chance_of_shared_changes
from overparam.jobs import Progress
from overparam.losses import SQUARED_ERROR, Loss
from overparam.splits import FoldPlan, as_numbers, label_duplicates, label_groups, plan_folds
from overparam.store import Checkpoint
from overparam.threat import Threat, check_threat

_SHARED_TRAINING = 2.0
"""Two rows in different folds each train the other's model, which can double the variance."""
_FEWEST_STRETCHES = 10
"""Serial rows are judged in runs as long as their dependence, but in no fewer runs than this."""


def compare(
    models: Mapping[str, Estimator],
    X: MatrixLike,
    y: MatrixLike,
    threat: Threat,
    cv: Any = 5,
    *,
    groups: MatrixLike | None = None,
    times: MatrixLike | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    n_jobs: int | None = None,
    checkpoint: str | os.PathLike[str] | Checkpoint | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Fit a copy of each model on each fold, and audit it on the rows held out.

    Whatever a model tunes, it tunes on the fold's training rows alone. No test row has a
    twin, or a member of its group, among them.

    Parameters
    ----------
    models : dict
        Scikit-learn regressors by name. They are cloned, so they stay as they are.
    X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        It may hold text and missing cells, if the models take them.
    y : array of shape (n_samples,) or (n_samples, n_targets)
    threat : Threat
    cv : int, "loo", "time", Folds, splitter or iterable of (train, test), default=5
        A number gives shuffled folds or, if the rows depend on their neighbours, later stretches
        that are predicted from earlier rows.
    groups : array of shape (n_samples,), optional
        Rows of one group stay together, whatever the splitter. Groups and twins also reach a
        model whose own search takes groups.
    times : array of shape (n_samples,), optional
        When each row was measured, as dates or numbers. By default, the rows are in time order.
    confidence : float, default=0.95
        The level of intervals and verdicts. Variances are corrected for overlapping folds.
    seed : int, default=0
        Seeds the shuffle, and the attacks that search.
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
    >>> from overparam import MinNormRegressor
    >>> X = np.arange(20.0)[:, None]
    >>> models = {"exact": MinNormRegressor(), "shrunk": MinNormRegressor(alpha=500)}
    >>> compare(models, X, 2 * X[:, 0], Threat(radius=0.1), cv="loo").best
    'exact'
    """
    check_number(confidence, "confidence", low=0.01, high=1 - 1e-12)
    task = _checked_task(models, X, y, groups, threat, seed)
    cv = list(cv) if isinstance(cv, Iterator) else cv
    plan = plan_folds(cv, task.X, task.y, task.groups, seed=task.seed, times=times)
    digest = "" if checkpoint is None else _digest(task, plan)
    if stored_digest(checkpoint) not in (None, digest) and times is None:
        plan, digest = _as_released(task, cv, stored_digest(checkpoint)) or (plan, digest)
    options: dict[str, Any] = {
        "checkpoint": open_checkpoint(checkpoint, digest),
        "digest": digest,
        "n_jobs": n_jobs,
    }
    found = _assess(task, plan, confidence, progress=progress, **options)
    if found.failures:
        warnings.warn(_reasons(found.failures), FitFailedWarning, stacklevel=2)
    if not (found.baseline.folds_leak and found.is_ahead(found.best)):
        return found
    # The folds are the user's to choose, but a claim to beat the mean needs honest ones.
    alone = replace(task, models={found.best: task.models[found.best]})
    try:
        later = plan_folds("time", task.X, task.y, task.groups, times=times)
        options["digest"] = f"{digest}-time-{list(task.models).index(found.best)}"
        return replace(
            found, in_time_order=_assess(alone, later, found.selection_confidence, **options)
        )
    except ValueError:
        return found


def _assess(task: Task, plan: FoldPlan, confidence: float, **options: Any) -> Comparison:
    rows, loss, dependence = np.concatenate(plan.tests), SQUARED_ERROR, plan.dependence
    refitted = _refitted(task, plan)
    parts = {
        name: []
        if name in refitted
        else [HeldOutErrors.of(leave_one_out(model, task.X, task.y, task.threat), rows)]
        for name, model in task.models.items()
    }
    pieces, failures = pieces_of(task, refitted, plan), {}
    has_ties = task.groups is not None or dependence.count < len(task.y)
    bundles = dependence.bundles if has_ties else None
    redefined = frozenset() if options["checkpoint"] is None else _redefined(task, plan)
    outcomes = run_fits(task, pieces, bundles, redefined=redefined, **options)
    for piece, outcome in zip(pieces, outcomes, strict=True):
        if isinstance(outcome, str):
            failures.setdefault(piece.model, outcome)
        else:
            parts[piece.model].append(outcome)
    if len(failures) == len(parts):
        raise ValueError(f"No model is left to compare. {_reasons(failures)}")

    errors = {name: HeldOutErrors.joined(parts[name]) for name in parts if name not in failures}
    fold_of_row = np.repeat(np.arange(len(plan)), [len(test) for test in plan.tests])
    baseline = _baseline(task.y, plan, errors, loss, fold_of_row)
    n_trained = (
        len(plan) * len(task.y) - len(rows) if plan.trains is None else sum(map(len, plan.trains))
    )
    return Comparison(
        threat=task.threat,
        loss=loss,
        errors=errors,
        rows=rows,
        fold_of_row=fold_of_row,
        scheme=plan.scheme,
        assessment=plan.description,
        blocks=baseline.blocks if len(plan) == 1 else Blocks(fold_of_row, len(rows) / n_trained),
        baseline=baseline,
        failures=failures,
        confidence=confidence,
    )


def _baseline(
    y: Array, plan: FoldPlan, errors: dict[str, HeldOutErrors], loss: Loss, fold_of_row: Indices
) -> Baseline:
    y, rows, dependence = y.reshape(len(y), -1), np.concatenate(plan.tests), plan.dependence
    constants = np.array([loss.baseline(y[train]) for train, _ in plan])[fold_of_row]
    places, chances = dependence.places[rows], None
    is_forward = plan.is_forward
    inflation = 1.0 if is_forward or len(plan) == 1 else _SHARED_TRAINING
    if dependence.is_serial and is_forward:
        # One row stands for each bundle, in time order.
        tested = np.unique(places, return_index=True)[1]
        chances = {
            name: chance_of_shared_changes(
                y[rows[tested]], each.prediction[tested], fold_of_row[tested]
            )
            for name, each in errors.items()
        }
        places = places // max(1, min(dependence.reach, len(tested) // _FEWEST_STRETCHES))
    elif len(plan) > 1:
        # Bartlett's factor for the dependence that a short table can neither show nor rule out.
        inflation *= (1 + dependence.doubt) / (1 - dependence.doubt)
    return Baseline(
        errors=loss.error(constants, y[rows]),
        blocks=Blocks.of_rows(places, inflation),
        largest_target=float(np.abs(y).max()),
        chance_of_trend=chances,
        folds_leak=dependence.is_serial and not is_forward,
    )


def _refitted(task: Task, plan: FoldPlan) -> list[str]:
    """Return the models that no formula spares their fits."""
    if plan.trains is not None or task.groups is not None:
        return list(task.models)
    names = [name for name, model in task.models.items() if not has_formula(model, task.X)]
    # The formula leaves out duplicates together, but not other twins.
    is_apt = len(names) == len(task.models) or _has_only_duplicates(task, plan)
    return names if is_apt else list(task.models)


def _has_only_duplicates(task: Task, plan: FoldPlan) -> bool:
    count = plan.dependence.count
    return count == len(task.y) or count == _duplicates(task).max() + 1


def _duplicates(task: Task) -> Indices:
    return label_duplicates(as_numbers(task.X))


def _digest(task: Task, plan: FoldPlan) -> str:
    return run_digest(task, pieces_of(task, _refitted(task, plan), plan))


def _as_released(task: Task, cv: Any, stored: str | None) -> tuple[FoldPlan, str] | None:
    """Return the folds and digest with which to resume a folder of release 0.1, if it is one.

    That release did not shuffle a number of folds, and knew no twins but duplicates.
    """
    try:
        released = plan_folds(unshuffled(cv), _duplicates(task)[:, None], task.y, task.groups)
    except ValueError:
        return None
    if (digest := _digest(task, released)) != stored:
        return None
    return plan_folds(unshuffled(cv), task.X, task.y, task.groups), digest


def _redefined(task: Task, plan: FoldPlan) -> frozenset[str]:
    """Return the models whose pieces from release 0.1 no longer serve, even on the same rows."""
    dependence = plan.dependence
    # Serial rows change the folds that models make, and are judged by their predictions too.
    if dependence.is_serial:
        return frozenset(task.models)
    if task.groups is None:
        is_same = _has_only_duplicates(task, plan)
    else:
        is_same = dependence.count == task.groups.max() + 1
    return frozenset(() if is_same else (n for n, m in task.models.items() if groups_keyword(m)))


def _reasons(failures: dict[str, str]) -> str:
    return " ".join(f"Model {name!r} failed: {why}." for name, why in failures.items())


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
        X, gaps = as_array_with_gaps(X, "X", ndim=2)
        X = X if gaps is None else np.where(gaps, np.nan, X)
    targets = as_finite_array(y, "y", ndim=(1, 2))
    check_row_counts(X.shape[0], len(targets))
    labels = None if groups is None else label_groups(groups, len(targets))
    named = {str(name): model for name, model in models.items()}
    return Task(named, X, targets, labels, threat, check_count(seed, "seed", low=0))
