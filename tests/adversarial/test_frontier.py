import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold

import overparam as op
from overparam.frontier._best import PivotingLasso
from overparam.plots import plot_coefficient_path
from tests.adversarial.random_problems import correlated

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
PEERS = {
    "adversarial": lambda strength: op.AdversarialRegressor(radius=strength),
    "ridge": Ridge,
    "lasso": lambda strength: Lasso(strength, tol=1e-12, max_iter=100_000),
}


@pytest.mark.parametrize("held_out", ["folds", "rows"])
def test_every_row_matches_a_refit(held_out):
    X, y = correlated(np.random.default_rng(0), 45, 8)
    scale = np.linspace(0.5, 3, 8)
    threat, splits = op.Threat(radius=0.1, scale=scale), list(KFold(3).split(X))
    if held_out == "folds":
        frontier = op.trace_frontier(X, y, threat, splits, n_points=5)
    else:
        ((train, test),) = splits = splits[:1]
        frontier = op.trace_frontier(
            X[train], y[train], threat, test=(X[test], y[test]), n_points=5
        )
    Z, plain = X / scale, op.Threat(radius=0.1)
    for row in frontier.table.itertuples():
        model = PEERS[row.method](row.strength)
        audits = [op.audit(model.fit(Z[a], y[a]), Z[b], y[b], plain) for a, b in splits]
        expected = np.mean([(one.risk, one.adversarial_risk) for one in audits], axis=0)
        np.testing.assert_allclose([row.risk, row.adversarial_risk], expected, rtol=1e-5)
    assert list(frontier.best["method"]) == list(PEERS)
    assert frontier.best["efficient"].all()
    assert not frontier.table["efficient"].all()


BASIS, BOUNDS = np.random.default_rng(1).normal(size=(5, 2)), {"lower": 0, "upper": 1}


def near_bounds():
    rng = np.random.default_rng(0)
    X = np.c_[rng.random((24, 2)) < 0.3, rng.random((24, 3))]
    return X, X @ rng.normal(size=5) + 0.1 * rng.normal(size=24)


@pytest.mark.parametrize(
    "threat",
    [
        op.Threat(np.inf, 0.4, **BOUNDS),
        op.Threat(np.inf, 1, max_features=2, **BOUNDS),
        op.Threat(2, 0.6, **BOUNDS),
        op.Threat(2, 0.3, basis=BASIS, **BOUNDS),
        op.Threat(2, 0.2, basis=BASIS) + op.Threat(np.inf, 0.1, **BOUNDS),
    ],
    ids=["box", "two features", "l2", "basis", "sum"],
)
def test_worst_cases_keep_to_the_bounds(threat):
    X, y = near_bounds()
    options, test = {"methods": "ridge", "n_points": 3}, (X[12:], y[12:])
    frontier = op.trace_frontier(X[:12], y[:12], threat, test=test, **options)
    model, expected = Ridge().fit(X, y), []
    for model.coef_, model.intercept_ in zip(frontier.coefs, frontier.intercepts, strict=True):
        expected.append(op.audit(model, *test, threat).adversarial_risk)
    np.testing.assert_allclose(frontier.table["adversarial_risk"], expected, rtol=1e-5)
    assert frontier.table["exact"].all()


def test_folds_keep_to_the_bounds():
    (X, y), threat = near_bounds(), op.Threat(2, 0.6, **BOUNDS)
    splits = list(KFold(2).split(X))
    table = op.trace_frontier(X, y, threat, splits, methods="ridge", n_points=3).table
    for row in table.itertuples():
        ridge = Ridge(row.strength)
        audits = [op.audit(ridge.fit(X[a], y[a]), X[b], y[b], threat) for a, b in splits]
        expected = np.mean([one.adversarial_risk for one in audits])
        assert row.adversarial_risk == pytest.approx(expected, rel=1e-5)


def test_gaussian_risks_that_ignore_bounds_are_marked_as_limits():
    model = op.Latent().model(5, seed=0)
    threat, options = op.Threat(radius=0.5, lower=0), {"methods": "ridge", "n_points": 3}
    frontier = op.trace_frontier(*model.sample(20, seed=1), threat, test=model, **options)
    assert not frontier.table["exact"].any()


def test_worst_cases_past_the_work_limit_are_marked_as_limits(monkeypatch):
    X, y = near_bounds()
    given = X[:16], y[:16], op.Threat(2, 0.3, basis=BASIS, **BOUNDS)
    options = {"test": (X[16:], y[16:]), "methods": "ridge", "n_points": 3}
    exact = op.trace_frontier(*given, **options).table
    monkeypatch.setattr("overparam.threat._region._CONIC_WORK", 0)
    frontier = op.trace_frontier(*given, **options)
    assert exact["exact"].all()
    assert not frontier.table["exact"].any()
    assert (frontier.table["adversarial_risk"] > exact["adversarial_risk"]).all()
    assert "at most" in frontier.plot().get_ylabel()


@pytest.mark.parametrize(
    "threat",
    [
        op.Threat(2, 0.3),
        op.Threat(np.inf, 0.2),
        op.Threat(1, 0.4),
        op.Threat(2, 0.3, scale=[1, 0, 2]),
        op.Threat(3, 0.3, basis=[[1, 0], [1, 1], [1, 2]]),
    ],
    ids=lambda threat: threat.label,
)
def test_best_frontier_matches_direct_search(threat):
    covariance = [[2, 0.5, 0], [0.5, 1, 0.3], [0, 0.3, 0.2]]
    model = op.Gaussian(covariance, [1, -0.5, 2], noise=0.5).model(3)
    frontier = op.best_frontier(model, threat, n_points=9)
    table = frontier.table
    assert table["risk"].iloc[-1] == pytest.approx(0.25)
    assert table["efficient"].all()

    def search(function):
        found = np.ones(3)
        for _ in range(3):
            found = optimize.minimize(function, found, method="Nelder-Mead", tol=1e-9).x
        return function(found)

    least = search(lambda coef: model.adversarial_risk(coef, threat))
    assert table["adversarial_risk"].iloc[0] == pytest.approx(least, rel=1e-5)
    risk, shift = table.loc[3, ["risk", "max_shift"]]
    allowed = search(lambda coef: model.risk(coef * min(1, shift / threat.max_shift(coef))))
    assert risk <= allowed * (1 + 1e-6)


@pytest.mark.parametrize("p", [2, np.inf])
def test_no_trained_model_beats_the_best_frontier(p):
    model = op.Equicorrelated(rho=0.5, signal=2).model(40, seed=0)
    frontier = op.trace_frontier(*model.sample(30, seed=1), op.Threat(p, 0.1), test=model)
    best = frontier.best.set_index("method")["adversarial_risk"]
    assert best.idxmin() == "best possible"
    ax = frontier.plot()
    ax.figure.canvas.draw()
    assert f"{np.sqrt(best['ridge']):.3g}" in ax.get_legend().get_texts()[1].get_text()


def test_exact_risks_need_no_best_frontier():
    model, threat = op.Isotropic().model(6, seed=0), op.Threat(radius=0.1, max_features=2)
    frontier = op.trace_frontier(*model.sample(20, seed=1), threat, test=model, n_points=4)
    assert list(frontier.best["method"]) == list(PEERS)


def test_a_generator_shuffles_the_folds():
    X, y = correlated(np.random.default_rng(0), 20, 3)
    first, same, other = (
        op.AdversarialRegressorCV(radii=3, random_state=np.random.default_rng(seed)).fit(X, y)
        for seed in (0, 0, 1)
    )
    assert list(first.cv_risk_) == list(same.cv_risk_) != list(other.cv_risk_)


def test_constant_target():
    X, _ = correlated(np.random.default_rng(0), 20, 3)
    frontier = op.trace_frontier(X, np.full(20, 4.0), op.Threat())
    assert not frontier.table["adversarial_risk"].any()
    frontier.plot().figure.canvas.draw()


def test_refusals():
    X, y = correlated(np.random.default_rng(0), 20, 3)
    table, threat = pd.DataFrame(X, columns=list("abc")), op.Threat()
    with pytest.raises(ValueError, match="other column names"):
        op.trace_frontier(table, y, threat, test=(table[list("cba")], y))
    with pytest.raises(ValueError, match="one target"):
        op.trace_frontier(X, X, threat)
    with pytest.raises(ValueError, match="methods"):
        op.trace_frontier(X, y, threat, methods=["pls"])
    with pytest.raises(ValueError, match="methods"):
        op.trace_frontier(X, y, threat, methods=None)
    for splits in ([1, 2], [([0, 99], [3])]):
        with pytest.raises(ValueError, match="row positions"):
            op.trace_frontier(X, y, threat, splits)
    with pytest.raises(ValueError, match="max_features"):
        op.best_frontier(op.Isotropic(), op.Threat(max_features=2), 5)
    with pytest.raises(ValueError, match="Gaussian"):
        op.best_frontier(op.Columns(X, y), threat, 3)


@pytest.mark.parametrize("p", [2, np.inf])
def test_no_radius_is_spent_below_the_interpolation_radius(p):
    X, y = op.Isotropic().model(300, seed=0).sample(30, seed=1)
    threat, end = op.Threat(p, 0.01), op.interpolation_radius(X, y, p)
    table = op.trace_frontier(X, y, threat, methods="adversarial", n_points=20).table
    assert table["max_shift"].round(9).nunique() == 20
    assert table["strength"].iloc[-1] == pytest.approx(end)
    assert op.AdversarialRegressorCV(threat).fit(X, y).radii_[-1] == pytest.approx(end)


@pytest.mark.parametrize("p", [2, np.inf])
def test_one_huge_column_does_not_hide_the_others(p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    y = X.sum(axis=1) + 0.1 * rng.normal(size=100)
    units = np.array([1e8, 1, 1, 1, 1])
    threat = op.Threat(p, 0.01)
    assert op.AdversarialRegressorCV(threat).fit(X * units, y).score(X * units, y) > 0.99
    assert op.trace_frontier(X * units, y, threat).best["adversarial_risk"].max() < 0.05


@pytest.mark.parametrize("p", [2, np.inf])
def test_best_frontier_reaches_the_truth_in_any_units(p):
    model = op.Gaussian(np.array([1e14, 1.0, 2.0]) * np.eye(3), [1e-7, 1, 1], noise=0.5).model(3)
    table = op.best_frontier(model, op.Threat(p, 0.1)).table
    assert table["risk"].iloc[-1] == pytest.approx(0.25)
    assert table["adversarial_risk"].iloc[0] < model.adversarial_risk(model.coef, op.Threat(p, 0.1))


def test_best_frontier_matches_a_labelled_threat_by_name():
    covariance = pd.DataFrame(np.eye(3) + 0.3, index=list("abc"), columns=list("abc"))
    model = op.Gaussian(covariance, [1, -0.5, 2]).model(3)
    scale = pd.Series([0.1, 1, 5], index=list("abc"))
    first, second = (
        op.best_frontier(model, op.Threat(radius=0.2, scale=order))
        for order in (scale, scale[::-1])
    )
    np.testing.assert_allclose(first.coefs, second.coefs)
    X, y = model.sample(20, seed=0)
    with pytest.raises(ValueError, match="name their columns"):
        op.trace_frontier(pd.DataFrame(X, columns=list("cba")), y, op.Threat(), test=model)


@pytest.mark.parametrize("p", [2, np.inf])
def test_best_frontier_of_repeated_features(p):
    model = op.Gaussian(np.ones((3, 3)), [1, 2, 0], noise=0.5).model(3)
    threat = op.Threat(p, 0.3)
    table = op.best_frontier(model, threat).table
    least = optimize.minimize_scalar(lambda size: model.adversarial_risk([size] * 3, threat)).fun
    assert table["adversarial_risk"].iloc[0] == pytest.approx(least, rel=1e-6)
    assert table["adversarial_risk"].iloc[-1] == pytest.approx(
        model.adversarial_risk([1, 1, 1], threat)
    )


@given(st.integers(0, 10_000), st.integers(1, 40), st.floats(0, 0.99), st.booleans())
def test_pivoting_meets_the_optimality_conditions(seed, m, rho, is_sparse):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.normal(size=(m + 3, m)) + np.sqrt(rho) * rng.normal(size=(m + 3, 1))
    X *= rng.uniform(0.1, 10, m)
    y = X[:, 0] if is_sparse else rng.normal(size=m + 3)
    lasso = PivotingLasso(X, y)
    slack = 1e-7 * lasso.zero_penalty
    for penalty in lasso.zero_penalty * rng.permutation([1, 0.5, 0.1, 1e-3, 1e-30]):
        coef = lasso.solve(penalty)
        correlation, used = (y - X @ coef) @ X, coef != 0
        assert np.abs(correlation).max() <= penalty + slack
        np.testing.assert_allclose(correlation[used], penalty * np.sign(coef[used]), atol=slack)


def test_plot_keeps_every_path_and_best_model_visible():
    X, y = correlated(np.random.default_rng(0), 40, 60)
    frontier = op.trace_frontier(X, y, op.Threat(radius=0.05), n_points=10)
    ax = frontier.plot()
    ax.figure.canvas.draw()
    assert not ax.get_legend().get_window_extent().overlaps(ax.bbox)
    beneath, *above = ax.lines[:3]
    assert all(line.get_linewidth() < beneath.get_linewidth() for line in above)
    points = ax.transData.transform(np.sqrt(frontier.best[["risk", "adversarial_risk"]].to_numpy()))
    assert all(ax.bbox.contains(*point) for point in points)


def test_coefficient_plot_names_the_features_that_last():
    coefs = np.zeros((4, 9))
    coefs[:3, 0], coefs[3, 1:] = 1.0, 100.0
    ax = plot_coefficient_path(np.array([1, 0.1, 0.01, 0.001]), coefs)
    assert ax.get_legend().get_texts()[0].get_text() == "feature 0"
