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
from overparam.estimators import (
    ModelPath,
    adversarial_family,
    cross_validate_paths,
    lasso_family,
    least_share,
    path_risks,
    radius_grid,
    ridge_family,
    weighted_folds,
)
from overparam.frontier._best import best_frontier, exact_risks, has_best_frontier
from overparam.frontier._result import Frontier, join, tabulate
from overparam.solvers.adversarial import Settings, TrainingSet
from overparam.sources import GaussianModel
from overparam.threat import Threat, check_threat

Names = tuple[str, ...] | None

_FAMILIES = {"adversarial": adversarial_family, "ridge": ridge_family, "lasso": lasso_family}
METHODS = tuple(_FAMILIES)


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
    paths = [
        ModelPath(_FAMILIES[name], _strengths(name, data, threat, n_points)) for name in methods
    ]
    models = [family(data, strengths) for family, strengths in paths]
    if test is None:
        risks = [found.risks for found in cross_validate_paths(data, paths, threat, folds, n_jobs)]
    elif isinstance(test, GaussianModel):
        risks = [exact_risks(test, *each, threat) for each in models]
    else:
        risks = [path_risks(each, X_test, y_test, threat) for each in models]
    parts = [
        Frontier(tabulate(name, path.grid, scores, coefs, threat), coefs, intercepts, threat)
        for name, path, scores, (coefs, intercepts) in zip(
            methods, paths, risks, models, strict=True
        )
    ]
    return join(parts + ideal)


def _strengths(method: str, data: TrainingSet, threat: Threat, count: int) -> Array:
    """Return falling strengths, from a fit of nearly zero to a nearly unpenalised one."""
    if method == "adversarial" or not data.zero_radius:
        return radius_grid(data, threat, count)
    if method == "ridge":
        spectrum = data.spectrum
        relative = np.geomspace(1e3, spectrum.values.min() ** 2 / 100, count)
        return relative * spectrum.unit**2 * data.ridge_unit
    return data.zero_penalty * np.geomspace(1, least_share(data, threat) / 10, count)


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
