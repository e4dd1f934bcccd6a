from itertools import product

import numpy as np
import pytest
from scipy.signal import dlsim, lfilter

import overparam as op
from overparam.dynamics._ahead import AheadProblem

U, Y = op.chen_system(120)
LINEAR = op.NARX(y_lags=2, u_lags=[0, 1]).fit(U, Y)
WAVY = op.NARX(op.RandomFeaturesRegressor(n_features=40, gamma=0.2, alpha=1e-3)).fit(U, Y)
u, y = op.chen_system(7, seed=1)


def corners(radius, p=np.inf):
    if p == 1:
        return radius * np.r_[np.eye(7), -np.eye(7)]
    return radius * np.array(list(product([-1.0, 1.0], repeat=7)))


def brute_force(model, steps, noises, disturbances=(0.0,)):
    """Return the largest risk, and the furthest that each prediction moves."""
    pairs = list(product(disturbances, noises))
    runs = np.array(model.predict([u + d for d, _ in pairs], [y + e for _, e in pairs], steps))
    moved = np.abs(runs - model.predict(u, y, steps)).max(axis=0)
    return np.mean((runs - y)[:, 2:] ** 2, axis=1).max(), moved[2:]


@pytest.mark.parametrize("steps", [1, 2, 3, 9])
@pytest.mark.parametrize("p", [1, np.inf])
def test_a_linear_model_against_every_corner(steps, p):
    result = LINEAR.audit(u, y, output_threat=op.Threat(p, 0.3), steps=steps)
    worst, moved = brute_force(LINEAR, steps, corners(0.3, p))
    assert result.adversarial_risk == pytest.approx(worst)
    assert worst <= result.adversarial_risk_upper * (1 + 1e-12) < 1.6 * worst
    assert result.evidence in (["exact"] if p == 1 else ["exact", "bracketed"])
    np.testing.assert_allclose(result.envelope[2:], moved)
    np.testing.assert_allclose(result.y_adv[2:], LINEAR.predict(u, result.y_noisy, steps)[2:])
    assert np.linalg.norm(result.y_noisy - y, p) <= 0.3 + 1e-12


def test_both_threats_act_at_once():
    result = LINEAR.audit(u, y, op.Threat(1, 0.5), output_threat=op.Threat(np.inf, 0.1), steps=2)
    worst, moved = brute_force(LINEAR, 2, corners(0.1), corners(0.5, 1))
    assert result.adversarial_risk == pytest.approx(worst)
    assert worst <= result.adversarial_risk_upper
    np.testing.assert_allclose(result.envelope[2:], moved)


def test_the_input_alone_several_steps_ahead():
    result = LINEAR.audit(u, y, op.Threat(np.inf, 0.2), steps=3)
    assert result.adversarial_risk == pytest.approx(brute_force(LINEAR, 3, [0], corners(0.2))[0])
    assert result.y_noisy is None


@pytest.mark.parametrize("dense", [0, 1200])
def test_a_limit_on_energy_is_bounded(monkeypatch, dense):
    monkeypatch.setattr("overparam.dynamics._ahead.MOST_DENSE_ENTRIES", dense)
    result = LINEAR.audit(u, y, output_threat=op.Threat(2, 0.5), steps=2)
    noises = np.random.default_rng(0).standard_normal((500, 7))
    sampled, _ = brute_force(LINEAR, 2, 0.5 * noises / np.linalg.norm(noises, axis=1)[:, None])
    assert sampled < result.adversarial_risk <= result.adversarial_risk_upper
    assert result.adversarial_risk_upper < result.adversarial_risk * (1 + 1e-6 if dense else 2)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_nonlinear_model_is_at_least_as_bad_as_every_corner(steps):
    result = WAVY.audit(u, y, output_threat=op.Threat(np.inf, 0.05), steps=steps)
    assert result.adversarial_risk >= brute_force(WAVY, steps, corners(0.05))[0] * (1 - 1e-6)
    assert (result.evidence, result.envelope) == ("at least", None)
    assert np.abs(result.y_noisy - y).max() <= 0.05 + 1e-12


def test_the_derivative_for_several_signals_matches_differences():
    rng = np.random.default_rng(0)
    inputs, outputs = rng.standard_normal((2, 30, 2))
    regressor = op.RandomFeaturesRegressor(n_features=20, alpha=0.1)
    model = op.NARX(regressor, [1, 3], [[0, 2], [4]]).fit(inputs, outputs)
    threats = op.Threat(2, 1, basis=[[1.0], [2.0]]), op.Threat(2, 1, scale=[1.0, 0.5])
    record = model._read(inputs, outputs).records[0]
    problem = AheadProblem(model._system, record, 1, threats, 5)
    z, step = 0.1 * rng.standard_normal(90), 1e-6 * rng.standard_normal(90)
    low, here, high = problem.run(np.array([z - step, z, z + step]))
    expected = (high.outputs - low.outputs)[:, 1] / 2
    np.testing.assert_allclose(problem.derivative(here).change(step[None])[0], expected, atol=1e-13)


def test_no_input_a_radius_of_zero_and_refusals():
    noise, model = op.Threat(np.inf, 0.1), op.NARX(y_lags=1).fit(None, Y)
    result = model.audit(None, y, output_threat=noise)
    misses = np.abs(model.predict(None, y) - y)[1:] + 0.1 * abs(model.regressor_.coef_[0])
    assert (result.exact, result.adversarial_risk) == (True, pytest.approx(np.mean(misses**2)))
    still = WAVY.audit(u, y, output_threat=noise.with_radius(0))
    assert (still.exact, still.adversarial_risk) == (True, still.risk)
    with pytest.raises(ValueError, match="leave out free_run"):
        LINEAR.audit(u, y, output_threat=noise, free_run=True)
    with pytest.raises(ValueError, match="no past output"):
        op.NARX(y_lags=0).fit(U, Y).audit(u, y, output_threat=noise)


def test_a_linear_model_prints_as_its_equation():
    model = op.NARX(y_lags=1, u_lags=1).fit([1, 0, 0, 2, 0], [0, 3, -0.5, 1.25, 4.375])
    assert str(model) == "y[k] = -0.5 y[k-1] + 2 u[k-1] + 1"
    assert str(WAVY) == repr(WAVY)
    with pytest.raises(ValueError, match="not linear"):
        WAVY.to_dlti()


@pytest.mark.parametrize(
    ("n_outputs", "y_lags", "u_lags"),
    [(1, 2, [[3]]), (1, [1, 4], [[0, 1]]), (1, 0, [[0]]), (2, 2, [[0, 1], [3]])],
)
def test_scipy_simulates_the_deviations_from_the_steady_state(n_outputs, y_lags, u_lags):
    rng = np.random.default_rng(0)
    inputs = 3 + rng.standard_normal((60, len(u_lags)))
    model = op.NARX(None, y_lags, u_lags).fit(inputs, 5 + rng.standard_normal((60, n_outputs)))
    moved = dlsim(model.to_dlti(dt=0.1), inputs - inputs[0])[1]
    np.testing.assert_allclose(model.simulate(inputs), model.steady_state(inputs[0]) + moved)


def test_a_nonlinear_model_rests_in_its_steady_state_and_an_integrator_has_none():
    runs = WAVY.simulate([np.full(20, 1.0), np.full(9, -1.0)])
    np.testing.assert_allclose(runs[0], WAVY.steady_state(1.0)[0])
    np.testing.assert_allclose(runs[1], WAVY.steady_state(-1.0)[0])
    with pytest.raises(ValueError, match="no steady state"):
        op.NARX(y_lags=1, u_lags=[0]).fit(U, U.cumsum()).simulate(np.ones(5))


def test_a_noisy_integrator_has_no_steady_state_and_a_slow_system_has():
    u, noise = np.random.default_rng(0).standard_normal((2, 600))
    with pytest.raises(ValueError, match="no steady state"):
        op.NARX(None, 8, [*range(9)]).fit(u, u.cumsum() + 0.05 * noise).steady_state(0.1)
    slow = op.NARX(None, 1, 1).fit(u, lfilter([0, 1], [1, -0.9999], u))
    assert slow.steady_state(1e-3) == pytest.approx(10)
