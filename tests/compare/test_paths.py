import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LassoLars, Ridge
from sklearn.model_selection import GridSearchCV, KFold

import overparam as op
from overparam.estimators import TunedRegressor
from overparam.solvers._lasso_path import lasso_path
from overparam.solvers._pls_path import pls_path


def centred_problem(seed, n, m, kind="gaussian"):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, m))
    y = X[:, 0] + rng.normal(size=n)
    if kind == "spectra":
        X = X.cumsum(axis=1).cumsum(axis=1)
    elif kind == "copies":
        X = np.c_[X, X[:, :2], -X[:, :1], 0 * y, X[:, :2].mean(axis=1)]
    elif kind == "ties":
        X, y = np.sign(X), np.sign(y)
    return X - X.mean(axis=0), y - y.mean()


@pytest.mark.parametrize("kind", ["gaussian", "spectra", "copies", "ties"])
@given(seed=st.integers(0, 10**6), n=st.integers(3, 25), m=st.integers(1, 40))
def test_the_lasso_path_meets_the_optimality_conditions(kind, seed, n, m):
    X, y = centred_problem(seed, n, m, kind)
    penalties = np.abs(y @ X).max() / n * np.logspace(0.1, -4, 15)
    for penalty, coef in zip(penalties, lasso_path(X, y, penalties), strict=True):
        slopes, used = (y - X @ coef) @ X / n, np.abs(coef) > 1e-11
        assert np.abs(slopes).max() <= penalty * (1 + 1e-5) + 1e-14
        assert_allclose(slopes[used], penalty * np.sign(coef[used]), rtol=1e-5, atol=1e-14)


def test_pls_beyond_the_rank_is_the_minimum_norm_fit():
    X, y = centred_problem(0, 6, 20)
    assert_allclose(pls_path(X, y, np.array([5, 9])), [np.linalg.pinv(X, 1e-10) @ y] * 2)


@pytest.mark.parametrize(("n", "m"), [(40, 6), (30, 50)])
@pytest.mark.parametrize(
    ("family", "peer", "parameter"),
    [
        ("ridge", Ridge(), "alpha"),
        ("lasso", LassoLars(), "alpha"),
        ("pls", PLSRegression(scale=False), "n_components"),
    ],
)
def test_tuning_equals_a_grid_search_on_worst_case_error(n, m, family, peer, parameter):
    X, y = centred_problem(1, n, m)
    tuned = TunedRegressor(family, op.Threat(radius=0.05), KFold(2)).fit(X + 5, y + 3)
    grid = tuned.settings_
    grid = grid[:12].astype(int) if family == "pls" else grid[grid > 0]

    def score(model, X, y):
        return -np.mean((abs(y - model.predict(X)) + 0.05 * abs(model.coef_).sum()) ** 2)

    search = GridSearchCV(peer, {parameter: grid}, scoring=score, cv=2).fit(X + 5, y + 3)
    assert tuned.setting_ == pytest.approx(search.best_params_[parameter])
    assert_allclose(tuned.predict(X), search.predict(X), atol=1e-8)


def test_the_lasso_finds_a_signal_far_below_the_strongest_direction():
    rng = np.random.default_rng(0)
    baseline, y = rng.normal(size=(2, 40))
    X = baseline[:, None] + 1e-4 * y[:, None] * rng.normal(size=50)
    tuned = TunedRegressor("lasso", op.Threat(radius=0)).fit(X[:30], (y + baseline)[:30])
    assert tuned.score(X[30:], (y + baseline)[30:]) > 0.99
