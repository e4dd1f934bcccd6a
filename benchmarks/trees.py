"""The worst case of tree ensembles beside Veritas, each on one core. Needs the bench extra."""

import math
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV, KFold, train_test_split

import overparam as op
from benchmarks.harness import DATA, Row, best_time, speedup

WINE = DATA / "winequality-red.csv"
VERITAS_SECONDS = 0.3
"""For one row, both directions together."""


def wine():
    """Return the distinct rows as X_train, X_test, y_train, y_test."""
    table = pd.read_csv(WINE, sep=";").drop_duplicates().to_numpy()
    return train_test_split(table[:, :-1], table[:, -1], test_size=0.25, random_state=0)


def xgboost_model(**options):
    from xgboost import XGBRegressor

    return XGBRegressor(n_estimators=300, max_depth=6, learning_rate=0.05, n_jobs=1, **options)


def ours(model, X, y, threat):
    """Return each row's worst error, attained and proven, and a whole audit's seconds a row."""
    result = op.audit(model, X, y, threat, n_jobs=1)
    seconds = best_time(lambda: op.audit(model, X, y, threat, n_jobs=1), budget=1e-9)
    interval = result.interval
    bound = np.maximum(y - interval.lower_bound, interval.upper_bound - y)
    return result.worst_error, bound, seconds / len(X)


def with_veritas(model, X, y, threat, seconds):
    """Return the same from Veritas. Converting the model is not timed."""
    import veritas

    trees = veritas.get_addtree(model, silent=True)
    ends = {1: trees, -1: trees.negate_leaf_values()}
    unit = 1 / len(trees) if isinstance(model, RandomForestRegressor) else 1.0
    errors, (low, high) = np.empty((2, 2, len(X))), threat.box(X)
    clean, start = np.abs(model.predict(X) - y), time.perf_counter()
    for row in range(len(X)):
        box, left = list(map(veritas.Interval, low[row], high[row])), seconds
        for done, (sign, signed) in enumerate(ends.items()):
            config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
            config.stop_when_optimal = True
            search = config.get_search(signed, box)
            search.step_for(max(left / (2 - done), seconds / 2), 10)
            left -= search.time_since_start()
            bounds = search.current_bounds()
            best = bounds.atleast if search.is_optimal() else bounds.best
            found = bounds.atleast if search.num_solutions() else -math.inf
            errors[:, done, row] = unit * np.array([found, best]) - sign * y[row]
    attained, bound = np.maximum(errors.max(axis=1), clean)
    return attained, bound, (time.perf_counter() - start) / len(X)


def rmse(errors):
    return math.sqrt(np.mean(errors**2))


def bench_xgboost() -> Iterator[Row]:
    if not WINE.exists():
        return
    X_train, X, y_train, y = wine()
    model = xgboost_model().fit(X_train, y_train)
    # At 20% Veritas uses all its time on nearly every row, so a few rows give its figure.
    for radius, count, aim in ((0.01, len(X), 1), (0.05, 100, 1), (0.2, 25, 20)):
        work = f"XGBoost, 300 trees of depth 6, {len(X)} wines at {radius:.0%}"
        threat = op.Threat.relative(X_train, radius=radius)
        attained, bound, seconds = ours(model, X, y, threat)
        peer = with_veritas(model, X[:count], y[:count], threat, VERITAS_SECONDS)
        share, peer_share = np.mean(attained == bound), np.mean(peer[1] - peer[0] < 1e-9)
        within = np.mean(np.abs(attained[:count] - attained[:count].clip(*peer[:2])) < 1e-4)
        measured = f"exact on {share:.1%} (Veritas {peer_share:.0%} of {count})"
        yield Row(work, f"{measured}; {within:.0%} inside its brackets", "99%", share >= 0.99)
        yield speedup(f"{work}: a row, against Veritas", seconds, peer[2], aim)
    yield Row(f"{work}: a row", f"{seconds:.4f} s", "at most 0.1 s", seconds <= 0.1)


def bench_brackets() -> Iterator[Row]:
    from lightgbm import LGBMRegressor

    models = {
        "A forest of 100 trees, 50": (
            RandomForestRegressor(max_features=1 / 3, random_state=0),
            50,
        ),
        "1,000 LightGBM trees, 100": (
            LGBMRegressor(n_estimators=1000, learning_rate=0.03, n_jobs=1, verbose=-1),
            100,
        ),
    }
    for name, (model, width) in models.items():
        rng = np.random.default_rng(0)
        X = rng.normal(size=(2100, width))
        y = X @ rng.normal(size=width) / math.sqrt(width) + np.sin(2 * X[:, 0]) * X[:, 1]
        y += 0.3 * rng.normal(size=len(y))
        case = model.fit(X[100:], y[100:]), X[:100], y[:100], op.Threat.relative(X, radius=0.05)
        *own, seconds = ours(*case)
        *peer, peer_seconds = with_veritas(*case, seconds)
        own_width, peer_width = (rmse(bound) - rmse(attained) for attained, bound in (own, peer))
        measured = (
            f"RMSE {rmse(own[0]):.3f} to {rmse(own[1]):.3f} in {1e3 * seconds:.0f} ms a row; "
            f"Veritas {rmse(peer[0]):.3f} to {rmse(peer[1]):.3f} in {1e3 * peer_seconds:.0f} ms"
        )
        yield Row(f"{name} columns, 5%", measured, "half as wide", own_width <= peer_width / 2)


def bench_default_budget() -> Iterator[Row]:
    if not WINE.exists():
        return
    X_train, X, y_train, y = wine()
    model = xgboost_model().fit(X_train, y_train)
    for p, radius in ((np.inf, 0.5), (np.inf, 1.0), (2, 1.0)):
        attained, bound, seconds = ours(
            model, X[:32], y[:32], op.Threat.relative(X_train, p, radius)
        )
        measured = (
            f"{1000 * seconds:.0f} s; exact on {np.mean(attained == bound):.0%}, "
            f"RMSE {rmse(attained):.3f} to {rmse(bound):.3f}"
        )
        work = f"The same XGBoost, l{p:g} at {radius:.0%}: 1,000 rows, from 32"
        yield Row(work, measured, "about a minute", seconds <= 0.09)


def bench_repair() -> Iterator[Row]:
    if not WINE.exists():
        return
    X_train, X, y_train, y = wine()
    threat, folds = op.Threat.relative(X_train, radius=0.1), KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(
        xgboost_model(), {"max_depth": [1, 2, 4, 6]}, scoring=op.scorer(threat), cv=folds
    )
    before, after = (
        op.audit(model.fit(X_train, y_train), X, y, threat) for model in (xgboost_model(), search)
    )
    measured = "; ".join(
        f"depth {depth}: RMSE {found.risk**0.5:.3f}, worst {found.adversarial_risk**0.5:.3f}"
        for depth, found in ((6, before), (search.best_params_["max_depth"], after))
    )
    is_better = after.adversarial_risk_upper < before.adversarial_risk
    yield Row("XGBoost's depth tuned by op.scorer, wine at 10%", measured, "lower", is_better)
