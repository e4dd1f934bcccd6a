"""Training against bases and sums, and tuning under measured threats."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.signal import savgol_filter
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoLars, Ridge
from sklearn.model_selection import KFold

import overparam as op
from overparam.estimators import TunedRegressor, _guarding
from overparam.solvers import Penalty
from overparam.solvers.adversarial import ThreatTraining
from tests.adversarial.random_problems import correlated, random_problem
from tests.adversarial.random_threats import (
    cvxpy_shift,
    cvxpy_training,
    random_threat,
    worst_case_risk,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def assert_optimal(X, y, threat, sample_weight=None, fit_intercept=True):
    model = op.AdversarialRegressor(threat=threat, fit_intercept=fit_intercept)
    model.fit(X, y, sample_weight)
    ours = worst_case_risk(X, y, model.coef_, model.intercept_, threat, sample_weight)
    found = cvxpy_training(X, y, threat, sample_weight, fit_intercept)
    theirs = worst_case_risk(X, y, *found, threat, sample_weight)
    assert model.duality_gap_ <= 1e-8
    assert ours - theirs <= 1e-8 * max(theirs, 1e-6 * np.mean(y**2))
    return model


def spectra(seed, n=30, m=40, k=6):
    """Return spectra, a target, the spectra on a second instrument, and the threat of k pairs."""
    rng = np.random.default_rng(seed)
    bands = np.exp(-((np.linspace(0, 1, m) - np.linspace(0.1, 0.9, 5)[:, None]) ** 2) / 0.01)
    amounts = rng.normal(size=(n, 5))
    X = amounts @ bands + 0.01 * rng.normal(size=(n, m))
    baselines = np.array([np.ones(m), np.linspace(-1, 1, m)])
    second = X + rng.normal(1, 0.5, (n, 2)) @ baselines + 0.01 * rng.normal(size=(n, m))
    y = amounts[:, 0] + 0.05 * rng.normal(size=n)
    return X, y, second, op.Threat.from_pairs(X[:k], second[:k])


@pytest.mark.parametrize("norms", [(2, np.inf), (1, 1.5, 3, 2)])
@pytest.mark.parametrize("seed", range(40))
def test_random_threats_match_cvxpy(seed, norms):
    X, y, options, _ = random_problem(seed)
    if min(X.shape) < 3:
        X, y = correlated(np.random.default_rng(seed), 12, 9)
        options["sample_weight"] = None
    X, threat_rng = X[:, :50], np.random.default_rng(seed)
    threat = random_threat(threat_rng, X, y, norms)
    assert_optimal(X, y, threat, options["sample_weight"], options["fit_intercept"])


@pytest.mark.parametrize("p", [2, np.inf])
@pytest.mark.parametrize("n", [30, 200])
def test_a_large_part_leaves_the_model_immune(n, p):
    X, y, _, pairs = spectra(0, n, k=2)
    model = assert_optimal(X, y, pairs + op.Threat(p, 0.01))
    assert pairs.max_shift(model.coef_) < 1e-7
    assert model.score(X, y) > 0.95
    assert model.solver_ == ("kernel-newton" if (n, p) == (30, 2) else "cones")
    assert (np.count_nonzero(model.coef_) < 20) == (p == np.inf)


@pytest.mark.parametrize("p", [2, np.inf])
@pytest.mark.parametrize("derivative", [0, 1])
def test_a_ball_through_a_filter(derivative, p):
    X, y, _, pairs = spectra(1)
    matrix = savgol_filter(np.eye(40), 9, 2, deriv=derivative, axis=0)
    for threat in (op.Threat(p, 0.02), op.Threat(p, 0.02) + pairs):
        assert_optimal(X @ matrix.T, y, threat.through(matrix))


def test_rows_that_a_basis_makes_equal_are_not_told_apart_by_rounding():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(57, 57)).cumsum(axis=1).cumsum(axis=1), rng.normal(size=57)
    threat = op.Threat(2, 1.0, basis=(X[1:6] - X[0]).T)
    assert_optimal(X, y, threat, sample_weight=1.0 * (np.arange(57) < 46))


def test_a_large_sum_gives_exactly_zero():
    X, y, _, pairs = spectra(0)
    radius = 0.999 * op.zero_radius(X, y, 2)
    model = op.AdversarialRegressor(2, radius, threat=pairs).fit(X, y)
    assert not model.coef_.any()
    assert (model.solver_, model.intercept_) == ("zero", pytest.approx(y.mean()))


@pytest.mark.parametrize("kind", ["ball", "basis", "sum"])
def test_max_features_is_exact_for_p_infinity(kind):
    X, y, _, pairs = spectra(2)
    sparse = op.Threat(radius=0.1, max_features=3, frozen=[4]).for_features(40)
    threat = {
        "ball": sparse,
        "basis": op.Threat.drift(40, radius=0.1, max_features=2) + op.Threat(2, 0.05),
        "sum": sparse + pairs + op.Threat(2, 0.05),
    }[kind]
    assert_optimal(X, y, threat)


def test_max_features_is_contained_for_other_norms():
    X, y, *_ = spectra(2)
    threat = op.Threat(2, 0.3, max_features=3)
    (fit,) = ThreatTraining(X, y, None, Penalty(threat, 40), True).fit([1.0], 1e-8, 300)
    ball = op.AdversarialRegressor(2, 0.3).fit(X, y)
    assert worst_case_risk(X, y, fit.coef, fit.intercept, threat) <= fit.objective
    assert fit.objective < 0.9 * worst_case_risk(
        X, y, ball.coef_, ball.intercept_, op.Threat(2, 0.3)
    )


def test_bounds_narrow_the_box_that_is_trained_against():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(40, 6)) * np.array([1, 1, 1, 0.01, 0.01, 0.01])
    y = X @ [1, 0, 0, 50, 0, 0] + 0.1 * rng.normal(size=40)
    model = op.AdversarialRegressor(threat=op.Threat(radius=0.1, lower=0, upper=X.max(axis=0)))
    expected = op.AdversarialRegressor(radius=1, scale=np.minimum(0.1, X.max(axis=0))).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).coef_, expected.coef_, atol=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_no_split_proves_more_than_the_least_multiple_of_the_threat(seed):
    rng = np.random.default_rng(seed)
    threat = op.Threat(2, 0.3) + op.Threat(radius=0.2, scale=rng.random(7))
    threat += op.Threat(rng.choice([1, 2, np.inf]), 2, basis=rng.normal(size=(7, 3)))
    penalty, change = Penalty(threat, 7), rng.normal(size=7)
    moves, multiple = [cp.Variable(size) for size in (7, 7, 3)], cp.Variable()
    total = (
        moves[0] + cp.multiply(threat.parts[1].scale, moves[1]) + threat.parts[2].basis @ moves[2]
    )
    within = [
        cp.pnorm(move, part.p) <= multiple * part.radius
        for move, part in zip(moves, threat.parts, strict=True)
    ]
    least = cp.Problem(cp.Minimize(multiple), [total == change, *within]).solve(cp.CLARABEL)
    for size in (0, 0.01, 1):
        assert penalty.gauge(change, size * rng.normal(size=17)) >= least * (1 - 1e-7)


def test_the_ball_of_the_other_options_goes_on_top():
    X, y, _, pairs = spectra(3)
    fits = [
        op.AdversarialRegressor(2, 0.1, threat=pairs),
        op.AdversarialRegressor(threat=op.Threat(2, 0.1) + pairs),
        op.AdversarialRegressor(threat=op.Threat(2, 0.04) + pairs + op.Threat(2, 0.06)),
    ]
    for model in fits[1:]:
        np.testing.assert_allclose(model.fit(X, y).coef_, fits[0].fit(X, y).coef_, atol=1e-4)
    plain = op.AdversarialRegressor(threat=op.Threat(3, 0.1)).fit(X, y)
    np.testing.assert_array_equal(plain.coef_, op.AdversarialRegressor(3, 0.1).fit(X, y).coef_)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
@pytest.mark.parametrize("radius", [0, 0.1])
def test_units_and_order_of_columns_change_nothing(unit, radius):
    X, y, second, _ = spectra(4)

    def predictions(X, second, columns):
        X, second = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(second).add_prefix("x")
        threat = op.Threat.from_pairs(X[:6], second[:6]) + op.Threat.relative(X, 2, radius)
        model = op.AdversarialRegressor(threat=threat).fit(X.iloc[:, columns], y)
        return model.predict(second.iloc[:, columns])

    rng = np.random.default_rng(0)
    units = unit * 10 ** rng.uniform(-3, 3, 40)
    changed = predictions(X * units, second * units, rng.permutation(40))
    np.testing.assert_allclose(changed, predictions(X, second, np.arange(40)), atol=1e-4)


def test_an_unfinished_sum_warns_with_its_true_gap():
    X, y, _, pairs = spectra(0)
    threat = pairs + op.Threat(radius=0.01)
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model = op.AdversarialRegressor(threat=threat, max_iter=3).fit(X, y)
    ours = worst_case_risk(X, y, model.coef_, model.intercept_, threat)
    least = worst_case_risk(X, y, *cvxpy_training(X, y, threat), threat)
    assert 1e-8 < 1 - least / ours <= model.duality_gap_


@pytest.mark.parametrize("kind", ["pairs", "pairs and ball", "drift", "sparse"])
def test_tuning_matches_refits_that_have_not_seen_the_scored_pairs(kind):
    X, y, _, pairs = spectra(5)
    threat = {
        "pairs": pairs,
        "pairs and ball": pairs + op.Threat(radius=0.001),
        "drift": op.Threat.drift(40, radius=0.5),
        "sparse": op.Threat(radius=0.05, max_features=3),
    }[kind]
    folds, radii = list(KFold(3).split(X)), [0.1, 0.003, 0.02]
    model = op.AdversarialRegressorCV(threat, radii, folds, tol=1e-10).fit(X, y)

    def risk(radius):
        for (a, b), (seen, unseen) in zip(folds, threat.deal(3), strict=True):
            whole, index = _guarding.with_tuned_part(seen, X.std(axis=0))
            parts = [
                part.with_radius(model.measured_weight_) if part.samples else part
                for part in whole.parts
            ]
            parts[index] = parts[index].with_radius(radius)
            yield worst_case_risk(X[b], y[b], *cvxpy_training(X[a], y[a], sum(parts)), unseen)

    expected = [np.mean(list(risk(radius))) for radius in radii]
    np.testing.assert_allclose(model.cv_adversarial_risk_, expected, rtol=2e-3)
    assert model.radius_ == radii[np.argmin(expected)]
    refit = op.AdversarialRegressor(threat=model.training_threat_).fit(X, y)
    np.testing.assert_allclose(model.predict(X), refit.predict(X), atol=1e-3)


@pytest.mark.parametrize("name", ["adversarial", "ridge", "lasso", "pls"])
def test_tuned_models_carry_over_to_a_second_instrument(name):
    X, y, second, pairs = spectra(6, n=130)
    model = op.AdversarialRegressorCV(radii=12) if name == "adversarial" else TunedRegressor(name)
    guarded, plain = (
        clone(model).set_params(threat=threat).fit(X[:30], y[:30])
        for threat in (pairs, op.Threat(radius=0))
    )
    assert np.sqrt(np.mean((guarded.predict(second[30:]) - y[30:]) ** 2)) < 0.1
    assert np.sqrt(np.mean((plain.predict(second[30:]) - y[30:]) ** 2)) > 0.5


@pytest.mark.parametrize("name", ["adversarial", "ridge", "frontier", "frontier on a test set"])
def test_pairs_of_pure_noise_cannot_be_trained_away(name):
    """Five directions of forty are easily avoided, which says nothing about the sixth."""
    X, y, *_ = spectra(7, n=60)
    threat = op.Threat.from_pairs(X[:5], X[:5] + 3 * np.random.default_rng(0).normal(size=(5, 40)))
    seen = op.AdversarialRegressor(2, 0.01, threat=threat).fit(X, y)
    assert worst_case_risk(X, y, seen.coef_, seen.intercept_, threat) < 0.02
    if name.startswith("frontier"):
        test = (X[40:], y[40:]) if name.endswith("set") else None
        table = op.trace_frontier(X[:40], y[:40], threat, test=test, n_points=6).table
        risks = table["adversarial_risk"]
    else:
        tuned = (
            TunedRegressor(name, threat)
            if name == "ridge"
            else op.AdversarialRegressorCV(threat, 6)
        )
        risks = tuned.fit(X, y).cv_adversarial_risk_
    assert risks.min() > 0.3


@pytest.mark.parametrize("n", [30, 90])
@pytest.mark.parametrize("family", ["ridge", "lasso", "pls"])
def test_a_tuned_model_is_its_family_on_projected_columns(family, n):
    X, y, *_ = spectra(8, n)
    scale, threat = np.linspace(1, 2, 40), op.Threat.drift(40, "linear", radius=1)
    model = TunedRegressor(family, threat, scale=scale).fit(X, y)
    assert model.n_projected_ == 2
    span = np.linalg.qr(threat.basis / scale[:, None])[0]
    projected = X / scale - X / scale @ span @ span.T
    peer = {
        "ridge": Ridge,
        "lasso": LassoLars,
        "pls": lambda count: PLSRegression(int(count), scale=False),
    }[family]
    used = model.shares_ > 0
    fits = [peer(setting).fit(projected, y).predict(projected) for setting in model.settings_[used]]
    np.testing.assert_allclose(model.predict(X), model.shares_[used] @ fits, atol=1e-5)
    assert model.setting_ == model.settings_[model.cv_adversarial_risk_.argmin()]
    assert threat.max_shift(model.coef_) < 1e-10


def test_a_direction_that_carries_the_signal_is_kept():
    rng = np.random.default_rng(0)
    y = rng.normal(size=40)
    X = y[:, None] + 0.1 * rng.normal(size=(40, 10))
    model = TunedRegressor("pls", op.Threat.drift(10, "offset", radius=0.01)).fit(X, y)
    assert model.n_projected_ == 0


def test_a_radius_of_zero_trains_against_the_rest_of_the_threat():
    X, y, *_ = spectra(9, n=80, m=10)
    threat = op.Threat.drift(10, "linear", radius=0.01)
    model = op.AdversarialRegressorCV(threat, radii=[0]).fit(X, np.column_stack([y, -y]))
    alone = op.AdversarialRegressor(threat=threat).fit(X, y)
    np.testing.assert_allclose(model.coef_, [alone.coef_, -alone.coef_], atol=1e-6)


def test_a_wide_filter_is_tuned_through_a_ball_of_the_same_reach(monkeypatch):
    monkeypatch.setattr(_guarding, "_MOST_COUPLED_FEATURES", 39)
    X, y, *_ = spectra(1)
    matrix = savgol_filter(np.eye(40), 9, 2, axis=0)
    model = op.AdversarialRegressorCV(op.Threat(radius=0.02).through(matrix), 4).fit(
        X @ matrix.T, y
    )
    assert model.training_threat_.basis is None
    np.testing.assert_allclose(model.training_threat_.scale, np.abs(matrix).sum(axis=1))


def test_the_best_frontier_of_a_sum_starts_at_the_least_worst_case():
    model = op.Latent().model(12, seed=0)
    basis = np.random.default_rng(0).normal(size=(12, 2))
    threat = op.Threat(2, 0.05, basis=np.hstack([basis, basis])) + op.Threat(radius=0.05)
    frontier = op.best_frontier(model, threat, n_points=6)
    root = model.covariance.sqrt().to_dense()
    for row in frontier.table.iloc[:-1].itertuples():
        coef = cp.Variable(12)
        shift = sum(cvxpy_shift(coef, part) for part in threat.parts)
        excess = cp.sum_squares(root @ (coef - model.coef))
        cp.Problem(cp.Minimize(excess), [shift <= row.max_shift]).solve(cp.CLARABEL)
        assert row.risk == pytest.approx(model.risk(coef.value), rel=1e-5)
    assert frontier.table["adversarial_risk"].idxmin() == 0
