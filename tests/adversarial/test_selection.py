"""What the tuned estimators and the frontier share: no leaks, and no dependence on the layout."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import overparam as op
from overparam.estimators import TunedRegressor
from tests.adversarial.random_problems import correlated

pytestmark = pytest.mark.filterwarnings("error")
TUNED = {
    "adversarial": lambda: op.AdversarialRegressorCV(radii=8),
    "min-norm": op.MinNormRegressorCV,
    "ridge": lambda: TunedRegressor("ridge"),
    "lasso": lambda: TunedRegressor("lasso"),
    "pls": lambda: TunedRegressor("pls"),
}


def least_risk(name, X, y, **ties):
    if name == "frontier":
        return (
            op.trace_frontier(X, y, op.Threat.relative(X), n_points=5, **ties).table["risk"].min()
        )
    return TUNED[name]().fit(X, y, **ties).cv_risk_.min()


@pytest.mark.parametrize("name", TUNED)
def test_each_target_gets_its_own_setting(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 12))
    Y = np.column_stack(
        [X[:, :3].sum(axis=1) + 0.1 * rng.normal(size=60), 30 * rng.normal(size=60)]
    )
    both = TUNED[name]().fit(X, Y)
    for index, y in enumerate(Y.T):
        alone = TUNED[name]().fit(X, y)
        np.testing.assert_allclose(both.predict(X)[:, index], alone.predict(X), atol=1e-8)
        np.testing.assert_allclose(both.cv_adversarial_risk_[index], alone.cv_adversarial_risk_)
    assert np.std(both.predict(X)[:, 0] - Y[:, 0]) < 0.11


@pytest.mark.parametrize("name", [*TUNED, "frontier"])
@pytest.mark.parametrize("tie", ["rounded twins", "groups", "walks", "dated walks"])
def test_tied_rows_find_no_signal_in_noise(name, tie):
    rng, ties = np.random.default_rng(0), {}
    table = np.tile(rng.normal(size=(20, 41)), (3, 1))
    if tie == "rounded twins":
        table[20:40], table[40:] = table[20:40].astype(np.float32), table[40:].round(8)
    elif tie == "groups":
        table, ties = table + 0.05 * rng.normal(size=table.shape), {"groups": np.arange(60) % 20}
    else:
        table = rng.normal(size=table.shape).cumsum(axis=0)
        ties = {"times": np.arange(60)} if tie == "dated walks" else {}
    rows = np.arange(60) if tie == "walks" else rng.permutation(60)
    X, y = table[rows, 1:], table[rows, 0]
    # Copying a neighbour's target costs one step of a walk, and next to nothing otherwise.
    leaky = 2.0 if "walks" in tie else 0.4 * y.var()
    assert least_risk(name, X, y, **{key: value[rows] for key, value in ties.items()}) > leaky


def test_a_frontier_trains_without_the_groups_of_its_test_set():
    X, y = correlated(np.random.default_rng(0), 40, 5)
    groups, threat = np.repeat(list("abcd"), 10), op.Threat(radius=0.1)
    test = X[25:], y[25:]
    found = op.trace_frontier(X[:25], y[:25], threat, test=(*test, groups[25:]), groups=groups[:25])
    np.testing.assert_allclose(
        found.coefs, op.trace_frontier(X[:20], y[:20], threat, test=test).coefs
    )
    with pytest.raises(ValueError, match="groups_test"):
        op.trace_frontier(X[:25], y[:25], threat, test=test, groups=groups[:25])


def test_listed_splits_lose_their_twins_and_need_one_with_rows_left():
    X, y = correlated(np.random.default_rng(0), 20, 3)
    X, y, rows = np.tile(X, (2, 1)), np.tile(y, 2), np.arange(40)
    emptied, partly = (rows[:20], rows[20:]), (rows[5:], rows[:5])
    found = op.MinNormRegressorCV(alphas=[1], cv=[emptied, partly]).fit(X, y).cv_risk_
    errors = Ridge(1).fit(np.tile(X[5:20], (2, 1)), np.tile(y[5:20], 2)).predict(X[:5]) - y[:5]
    assert found == pytest.approx(np.mean(errors**2))
    for cv, words in (([emptied], "Nothing is left"), ([(rows, [99])], "cv is not valid")):
        with pytest.raises(ValueError, match=words):
            op.MinNormRegressorCV(cv=cv).fit(X, y)


def test_penalties_on_folds_match_refits():
    X, y = correlated(np.random.default_rng(0), 30, 8)
    threat, alphas, folds = op.Threat(2, 0.2), [1e-9, 1, 30], KFold(3)
    model = op.MinNormRegressorCV(threat, alphas, cv=folds).fit(X, y)
    risks = [
        [
            op.audit(Ridge(alpha).fit(X[a], y[a]), X[b], y[b], threat).adversarial_risk
            for alpha in alphas
        ]
        for a, b in folds.split(X)
    ]
    np.testing.assert_allclose(model.cv_adversarial_risk_, np.mean(risks, axis=0))
    np.testing.assert_allclose(model.coef_, Ridge(model.alpha_).fit(X, y).coef_)


def predictions(name, X, y, p):
    threat = op.Threat.relative(X, p, 0.02)
    if name in ("frontier", "path"):
        if name == "path":
            found = op.adversarial_path(X, y, p, 5, scale=threat.scale)
        else:
            found = op.trace_frontier(X, y, threat, cv=3, n_points=4)
        return X @ found.coefs.T + found.intercepts
    if name == "auto":
        model = op.AdversarialRegressor(p, scale=threat.scale)
    elif name == "adversarial":
        model = op.AdversarialRegressorCV(threat, radii=6, cv=3)
    else:
        model = TunedRegressor(name, threat, cv=3, scale=threat.scale)
    return model.fit(X, y).predict(X)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "name", ["auto", "adversarial", "min-norm", "ridge", "lasso", "pls", "frontier", "path"]
)
def test_units_offsets_and_order_of_columns_change_nothing(name, seed):
    rng, (n, m) = np.random.default_rng(seed), [(18, 30), (40, 6)][seed % 2]
    X, y = correlated(rng, n, m)
    y, p = y + 3 * X[:, 0], [np.inf, 2][seed // 2]
    units = 10.0 ** rng.uniform(-12, 12, m) * rng.choice([-1, 1], m)
    changed = ((X + rng.uniform(-1e4, 1e4, m)) * units)[:, rng.permutation(m)]
    np.testing.assert_allclose(
        predictions(name, changed, 1e7 * (y + 100), p) / 1e7 - 100,
        predictions(name, X, y, p),
        atol=1e-4,
    )


def test_the_automatic_radius_does_not_depend_on_the_order_of_rows():
    rng = np.random.default_rng(0)
    for X in (rng.normal(size=(30, 9)), rng.integers(2, size=(30, 4)), np.eye(12)):
        assert op.auto_radius(rng.permutation(X)) == pytest.approx(op.auto_radius(X), rel=1e-9)


def test_results_pickle():
    X, y = correlated(np.random.default_rng(0), 12, 20)
    threat = op.Threat(2, 0.1)
    for result in (
        op.trace_frontier(X, y, threat, n_points=3),
        op.best_frontier(op.Latent(), threat, 30, n_points=3),
        op.adversarial_path(X, y, radii=3),
        op.min_norm_interpolator(X, y),
        op.AdversarialRegressor(warm_start=True).fit(X, y),
        op.theory.best_alpha(op.Latent(), 20, 30),
        op.theory.benign_overfitting(op.Latent(), 20, 30),
    ):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize(
    ("shape", "p", "share", "solver"),
    [
        ((20, 50), np.inf, 2, "zero"),
        ((20, 50), np.inf, 0, "least-squares"),
        ((20, 50), np.inf, 0.2, "working-set"),
        ((20, 50), np.inf, 0.9, "homotopy"),
        ((20, 50), 2, 0.2, "kernel-newton"),
        ((20, 50), 3, 0.2, "interior-point"),
        ((1200, 5), 2, 0.2, "row-screening"),
    ],
)
def test_a_fit_names_its_method(shape, p, share, solver):
    X, y = correlated(np.random.default_rng(0), *shape)
    assert op.AdversarialRegressor(p, share * op.zero_radius(X, y, p)).fit(X, y).solver_ == solver
