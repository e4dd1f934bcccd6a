from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.signal import lfilter
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from overparam import NARX, RandomFeaturesRegressor, Threat, chen_system
from overparam.dynamics._attack import AttackProblem

U, Y = chen_system(200)
TEST_U, TEST_Y = chen_system(40, seed=1)


def plant(n, n_inputs=2, n_outputs=2):
    rng = np.random.default_rng(n)
    u = rng.standard_normal((n, n_inputs))
    y = lfilter([0.3, 1], [1, -1.2, 0.5], u @ rng.standard_normal((n_inputs, n_outputs)), axis=0)
    return u, y + 0.3 * rng.standard_normal(y.shape)


def run(model, u, y, free_run=True):
    return model.simulate(u, y[: model.max_lag_]) if free_run else model.predict(u, y)


def sensitivity(model, u, y, free_run=True, step=1.0):
    """The change of every output for each input entry, by one simulation each."""
    base = run(model, u, y, free_run)
    impulses = step * np.eye(u.size).reshape(-1, *u.shape)
    return np.stack([run(model, u + one, y, free_run) - base for one in impulses], -1) / step


@pytest.mark.parametrize("free_run", [True, False])
@pytest.mark.parametrize(
    "threat",
    [
        Threat(np.inf, 0.1),
        Threat(2, 0.5, scale=[2, 0.5]),
        Threat(1, 0.5, frozen=[0]),
        Threat(1.5, 0.5, basis=[[1], [-2]]),
        Threat(np.inf, 0.1, max_features=3),
    ],
    ids=lambda threat: threat.label,
)
def test_envelope_is_the_dual_norm_of_each_row(threat, free_run):
    u, y = plant(140)
    model = NARX(y_lags=[1, 2], u_lags=[0, 3]).fit(u, y)
    result = model.audit(u, y, threat, free_run=free_run)
    gains = threat.pull_back(sensitivity(model, u, y, free_run).reshape(140, 2, 140, 2))
    largest = -np.sort(-np.abs(gains.reshape(140, 2, -1)))[..., : threat.max_features]
    expected = threat.radius * np.linalg.norm(largest, threat.q, axis=-1)
    assert_allclose(result.envelope, expected, atol=1e-9)
    assert result.risk < result.adversarial_risk <= result.adversarial_risk_upper < np.inf
    for output, attacked in enumerate(result.u_adv):
        assert_allclose(run(model, attacked, y, free_run)[:, output], result.y_adv[:, output])
    assert result.adversarial_risk == pytest.approx(np.mean((result.y_adv - y)[3:] ** 2))


@given(seed=st.integers(0, 99), radius=st.floats(0.01, 3), p=st.sampled_from([1, np.inf]))
def test_linear_bracket_holds_the_worst_corner(seed, radius, p):
    model = NARX().fit(U, Y)
    u, y = chen_system(10, seed=seed)
    signs = np.array(list(product([-1, 1], repeat=10)))
    corners = signs if p == np.inf else np.vstack([np.eye(10), -np.eye(10)])
    errors = run(model, u, y) - y + radius * corners @ sensitivity(model, u, y).T
    worst = np.mean(errors[:, 2:] ** 2, axis=1).max()
    result = model.audit(u, y, Threat(p, radius))
    assert 0.97 * worst <= result.adversarial_risk <= worst * (1 + 1e-9)
    assert result.adversarial_risk_upper >= worst * (1 - 1e-9)
    assert result.exact or p != 1


@pytest.mark.parametrize("radius", [0.1, 100])
def test_linear_l2_attack_meets_the_dual_bound(radius):
    model = NARX().fit(U, Y)
    matrix, residual = sensitivity(model, TEST_U, TEST_Y), run(model, TEST_U, TEST_Y) - TEST_Y
    values, vectors = np.linalg.eigh(matrix @ matrix.T)
    multipliers = values[-1] * (1 + np.geomspace(1e-7, 1e4, 20_000))
    shares = (vectors.T @ residual) ** 2 / (multipliers[:, None] - values)
    worst = np.min(multipliers * (radius**2 + shares.sum(axis=1))) / 38
    result = model.audit(TEST_U, TEST_Y, Threat(2, radius))
    assert result.adversarial_risk == pytest.approx(worst, rel=1e-3)
    assert result.adversarial_risk_upper == pytest.approx(worst, rel=1e-6)


def test_a_long_record_is_bounded_through_its_frequency_response():
    result = NARX().fit(U, Y).audit(*chen_system(3000, seed=1), Threat(2, 20))
    assert result.adversarial_risk < result.adversarial_risk_upper < 1.5 * result.adversarial_risk


@pytest.mark.parametrize("free_run", [True, False])
@pytest.mark.parametrize(
    "regressor",
    [
        make_pipeline(StandardScaler(), RandomFeaturesRegressor(n_features=25)),
        KernelRidge(kernel="poly", degree=2, alpha=30),
    ],
)
def test_derivatives_through_the_simulation(regressor, free_run):
    u, y = plant(60)
    model = NARX(regressor, y_lags=[1, 3], u_lags=[0, 2]).fit(u, y)
    u, y = u[:12], y[:12]
    system = replace(model._system, feedback=free_run)
    problem = AttackProblem(system, model._read(u, y).records[0], 1, Threat())
    linear = problem.derivative(problem.run(np.zeros((1, 24)))[0])
    expected = sensitivity(model, u, y, free_run, step=1e-7)[3:, 1]
    assert_allclose(linear.change(np.eye(24)).T, expected, atol=1e-4)
    assert_allclose(linear.gradient(np.eye(9)), expected, atol=1e-4)


@pytest.mark.parametrize("radius", [0.02, 0.3])
def test_search_matches_a_general_optimiser(radius):
    model = NARX(RandomFeaturesRegressor(n_features=60, gamma=0.3, alpha=1e-3)).fit(U, Y)
    u, y = TEST_U[:14], TEST_Y[:14]
    found = minimize(
        lambda change: -np.mean((run(model, u + change, y) - y)[2:] ** 2),
        np.zeros(14),
        bounds=[(-radius, radius)] * 14,
    )
    result = model.audit(u, y, Threat(np.inf, radius))
    assert result.adversarial_risk >= -0.99 * found.fun
    assert result.adversarial_risk_upper == np.inf
    assert result.linear_risk == NARX().fit(U, Y).audit(u, y, Threat()).risk
    assert result.envelope is None
    assert not result.exact


@given(
    p=st.sampled_from([1, 1.5, 2, np.inf]),
    radius=st.floats(0.01, 5),
    max_features=st.sampled_from([None, 1, 4]),
)
def test_the_disturbance_is_allowed_and_attains_the_risk(p, radius, max_features):
    model = NARX(RandomFeaturesRegressor(n_features=20)).fit(U, Y)
    u, y = TEST_U[:15], TEST_Y[:15]
    result = model.audit(u, y, Threat(p, radius, scale=[0.5], max_features=max_features))
    change = (result.u_adv - u) / 0.5
    assert np.linalg.norm(change, p) <= radius * (1 + 1e-9)
    assert np.count_nonzero(change) <= (max_features or 15)
    attained = np.mean((run(model, result.u_adv, y) - y)[2:] ** 2)
    assert result.risk < result.adversarial_risk == pytest.approx(attained)


def test_a_model_without_slopes_is_attacked_too():
    model = NARX(DecisionTreeRegressor(random_state=0)).fit(U, Y)
    result = model.audit(TEST_U, TEST_Y, Threat(np.inf, 0.1))
    assert result.adversarial_risk > 1.3 * result.risk


def test_records_are_attacked_separately_and_pooled_by_length():
    model, threat = NARX().fit(U, Y), Threat(2, 0.3)
    u, y = [TEST_U, U[:12]], [TEST_Y, Y[:12]]
    both, alone = (
        model.audit(u, y, threat),
        [model.audit(*r, threat) for r in zip(u, y, strict=True)],
    )
    risks = [result.adversarial_risk for result in alone]
    assert both.adversarial_risk == pytest.approx(np.average(risks, weights=[38, 10]))
    assert_array_equal(both.u_adv[1], alone[1].u_adv)


@pytest.mark.parametrize("threat", [Threat(radius=0), Threat(frozen=[0])])
def test_an_empty_threat_is_exact(threat):
    result = NARX(KernelRidge(kernel="rbf")).fit(U, Y).audit(TEST_U, TEST_Y, threat)
    assert result.exact
    assert result.adversarial_risk == result.risk


def test_divergence_is_marked_clean_and_under_attack():
    u, y = np.random.default_rng(0).uniform(0, 0.2, 60), np.zeros(60)
    for k in range(1, 60):
        y[k] = y[k - 1] ** 2 + u[k - 1]
    model = NARX(make_pipeline(PolynomialFeatures(2), LinearRegression()), 1, 1).fit(u, y)
    # A constant input above 1/4 leaves this system without a resting point.
    tipped = model.audit(u, y, Threat(np.inf, 0.2))
    assert (tipped.diverged, tipped.adversarial_diverged) == (False, True)
    assert not model.audit(u, y, Threat(np.inf, 0.04)).adversarial_diverged
    lost = model.audit([u, u + 1], [y, y], Threat(np.inf, 0.01))
    assert lost.diverged
    assert lost.risk == lost.adversarial_risk == lost.adversarial_risk_upper == np.inf
    assert "diverged" in " ".join(lost.plot(record=1).get_legend_handles_labels()[1])


def test_a_threat_follows_column_names():
    u, y = plant(30, n_outputs=1)
    u = pd.DataFrame(u, columns=["valve", "pump"])
    result = NARX(Ridge()).fit(u, y).audit(u, y, Threat(frozen=["valve"]))
    assert (result.u_adv != u.to_numpy()).any(axis=0).tolist() == [False, True]


def test_a_model_without_an_input_cannot_be_attacked():
    with pytest.raises(ValueError, match="nothing to disturb"):
        NARX().fit(None, Y).audit(None, Y, Threat())


def test_one_step_figures_mislead_on_the_cascaded_tanks(public_data):
    table = pd.read_csv(public_data("cascaded_tanks.csv"))
    model = NARX(y_lags=3, u_lags=3).fit(table["uEst"], table["yEst"])
    threat = Threat.relative(table[["uEst"]], radius=0.01)
    one_step, free_run = (
        model.audit(table["uVal"], table["yVal"], threat, free_run=mode).envelope.max()
        for mode in (False, True)
    )
    assert (round(one_step, 3), round(free_run, 3)) == (0.003, 0.044)
