"""The frontiers that training methods reach from data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from overparam._typing import Array, MatrixLike
from overparam._validation import (
    as_regression_data,
    as_sample_weight,
    check_choice,
    check_count,
    column_names,
)
from overparam.estimators import error_sums, weighted_folds
from overparam.frontier._best import best_frontier, exact_risks
from overparam.frontier._paths import METHODS, fit_path, strength_grid
from overparam.frontier._population import has_best_frontier
from overparam.frontier._result import Frontier, join, tabulate
from overparam.jobs import run_pieces
from overparam.solvers.adversarial import Settings, TrainingSet
from overparam.sources import GaussianModel
from overparam.splits import Fold
from overparam.threat import Threat, check_threat

Names = tuple[str, ...] | None


def trace_frontier(
    X: MatrixLike,
    y: MatrixLike,
    threat: Threat,
    cv: Any = 5,
    *,
    test: tuple[MatrixLike, MatrixLike] | GaussianModel | None = None,
    methods: Sequence[str] = METHODS,
    n_points: int = 40,
    groups: MatrixLike | None = None,
    sample_weight: MatrixLike | None = None,
    fit_intercept: bool = True,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Frontier:
    """Measure held-out clean and worst-case error along each method's regularisation path.

    All methods penalise ``threat.scale * coef``, so that they compete in the same units.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    y : array of shape (n_samples,)
    threat : Threat
        Training uses its ``p`` and ``scale``; scoring uses all of it.
    cv : int, "loo", splitter or iterable of splits, default=5
        A number gives folds shuffled by ``seed``. No test row has a duplicate, or a member of its
        group, among the training rows, unless the splits are listed: those are used as given.
    test : (X_test, y_test) or GaussianModel, optional
        Score on these rows instead. Given the model that made the data, risks are exact and
        `best_frontier` joins the table, unless the threat limits ``max_features``.
    methods : sequence of "adversarial", "ridge" and "lasso"
    n_points : int, default=40
        The number of strengths on each path.
    groups, sample_weight : array of shape (n_samples,), optional
    fit_intercept : bool, default=True
    seed : int, default=0
    n_jobs : int, optional
        The number of folds to fit at once.

    Returns
    -------
    Frontier
    """
    names = column_names(X)
    if names is None and isinstance(test, GaussianModel) and np.shape(X)[1:] == test.coef.shape:
        names = test.feature_names
    X, y = _one_target(X, y)
    threat = check_threat(threat).for_features(X.shape[1], names)
    listed = np.ravel(np.array(methods, dtype=object)).tolist() or [""]
    methods = list(dict.fromkeys(check_choice(method, "methods", METHODS) for method in listed))
    n_points = check_count(n_points, "n_points", low=2)
    weights = as_sample_weight(sample_weight, len(y))
    weights = np.ones(len(y)) if weights is None else weights
    data = TrainingSet(X, y, weights, Settings(threat.p, threat.scale, fit_intercept))

    ideal = []
    if test is None:
        folds = weighted_folds(cv, X, y, weights, groups, seed)
    elif isinstance(test, GaussianModel):
        _check_columns(len(test.coef), test.feature_names, X, names)
        if has_best_frontier(threat, X.shape[1]):
            ideal.append(best_frontier(test, threat, n_points=n_points))
    else:
        X_test, y_test = _test_rows(test, X, names)
    grids = {method: strength_grid(method, data, threat, n_points) for method in methods}
    paths = [fit_path(method, data, strengths) for method, strengths in grids.items()]
    if test is None:
        shared = X, y, weights, data.settings, grids, threat
        sums = np.sum([*run_pieces(_held_out_errors, shared, folds, n_jobs=n_jobs)], axis=0)
        risks = list(sums / sum(weights[fold.test].sum() for fold in folds))
    elif isinstance(test, GaussianModel):
        risks = [exact_risks(test, *path, threat) for path in paths]
    else:
        shares = np.full(len(y_test), 1 / len(y_test))
        risks = [error_sums(*path, X_test, y_test, shares, threat) for path in paths]
    parts = [
        Frontier(tabulate(method, grids[method], scores, coefs, threat), coefs, intercepts, threat)
        for method, scores, (coefs, intercepts) in zip(methods, risks, paths, strict=True)
    ]
    return join(parts + ideal)


def _one_target(X: MatrixLike, y: MatrixLike, suffix: str = "") -> tuple[Array, Array]:
    features, targets = as_regression_data(X, y, suffix=suffix)
    if targets.size > len(targets):
        raise ValueError(f"y{suffix} has {targets.shape[1]} columns; trace one target at a time.")
    return features, targets.ravel()


def _test_rows(test: Any, X: Array, names: Names) -> tuple[Array, Array]:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise ValueError("test is not valid; use (X_test, y_test) or source.model(n_features).")
    X_test, y_test = _one_target(test[0], test[1], "_test")
    _check_columns(X_test.shape[1], column_names(test[0]), X, names)
    return X_test, y_test


def _check_columns(n_test: int, test_names: Names, X: Array, names: Names) -> None:
    if n_test != X.shape[1]:
        raise ValueError(f"test has {n_test} features but X has {X.shape[1]}; use the same ones.")
    if names is not None and test_names not in (None, names):
        raise ValueError("test and X name their columns differently; put them in one order.")


def _held_out_errors(shared: tuple[Any, ...], fold: Fold) -> list[Array]:
    X, y, weights, settings, grids, threat = shared
    train, test = fold
    data = TrainingSet(X[train], y[train], weights[train], settings)
    return [
        error_sums(*fit_path(method, data, strengths), X[test], y[test], weights[test], threat)
        for method, strengths in grids.items()
    ]
