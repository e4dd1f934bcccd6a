import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter, welch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.kernel_approximation import RBFSampler
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from overparam import NARX, MinNormRegressor, RandomFeaturesRegressor, Threat, chen_system
from overparam.dynamics import DivergenceWarning


def by_hand(regressor, u, start, y_lags, u_lags):
    """Free run with one call of ``predict`` for each sample."""
    u, y = u.reshape(len(u), -1), list(start.reshape(len(start), -1))
    for k in range(len(y), len(u)):
        row = np.concatenate([y[k - lag] for lag in y_lags] + [u[k - lag] for lag in u_lags])
        y.append(regressor.predict(row[None]).reshape(-1))
    return np.array(y).reshape(len(u), *start.shape[1:])


def two_by_two(n=80, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((n, 2))
    y = lfilter([0, 1], [1, -0.6], np.tanh(u @ [[1, 0.5], [-0.3, 1]]), axis=0)
    return u, y + 0.05 * rng.standard_normal(y.shape)


def test_outputs_feed_each_other_without_an_input():
    y = np.array([[1, 2], [1, 1], [0.5, 1], [0.5, 0.5], [0.25, 0.5]])
    model = NARX(MinNormRegressor(fit_intercept=False), y_lags=1).fit(None, y)
    for start in ([[1, 0]], (1, 0), np.array([[1, 0]])):
        run = model.simulate(None, start, n_samples=3)
        assert_allclose(run, [[1, 0], [0, 1], [0.5, 0]], atol=1e-14)


def test_no_lag_reaches_across_records():
    rng = np.random.default_rng(0)
    u = [rng.standard_normal(n) for n in (12, 7, 12)]
    y = [
        lfilter([0, 2], [1, -0.5], one) + level * 0.5 ** np.arange(len(one))
        for one, level in zip(u, (100, -100, 3), strict=True)
    ]
    model = NARX(y_lags=1, u_lags=1).fit(u, y)
    assert_allclose(model.regressor_.coef_, [0.5, 2])
    for runs in (model.predict(u, y), model.simulate(u, [one[:1] for one in y])):
        for run, measured in zip(runs, y, strict=True):
            assert_allclose(run, measured, atol=1e-10)


@pytest.mark.parametrize(
    "regressor", [LinearRegression(), make_pipeline(PolynomialFeatures(2), LinearRegression())]
)
def test_a_good_predictor_that_is_unstable_is_marked(regressor):
    # Feedback holds the unstable plant; replaying the input in open loop does not.
    rng = np.random.default_rng(0)
    u, y = np.zeros(3000), np.zeros(3000)
    for k in range(1, 3000):
        y[k] = 1.5 * y[k - 1] + u[k - 1] + 1e-3 * rng.standard_normal()
        u[k] = -1.2 * y[k] + rng.standard_normal()
    model = NARX(regressor, 1, 1).fit(u, y)
    assert np.mean((model.predict(u, y) - y) ** 2) < 2e-6
    with pytest.warns(DivergenceWarning, match="diverged at sample"):
        run = model.simulate(u, y[:1])
    lost = np.isinf(run).argmax()
    assert 10 < lost < 60
    assert np.isfinite(run[:lost]).all()
    assert (run[lost:] == np.inf).all()
    assert model.score(u, y) == -np.inf


def test_one_diverged_record_leaves_the_others_alone():
    y = [start ** (2.0 ** np.arange(4)) for start in (0.5, 0.9, -0.7)]
    model = NARX(make_pipeline(PolynomialFeatures(2), LinearRegression()), 1).fit(None, y)
    with pytest.warns(DivergenceWarning, match="record 1"):
        calm, wild = model.simulate(None, [np.array([0.9]), np.array([2.0])], n_samples=14)
    assert_allclose(calm, 0.9 ** (2.0 ** np.arange(14)), atol=1e-10)
    assert np.isinf(wild[-1])


def test_a_large_input_or_start_is_no_divergence():
    u = np.random.default_rng(0).standard_normal(50)
    y = lfilter([0, 1], [1, -0.5], u)
    model = NARX(y_lags=1, u_lags=1).fit(u, y)
    assert_allclose(model.simulate(1e7 * u, [0]), 1e7 * y, atol=1e-5)
    assert_allclose(model.simulate(np.zeros(3), 1e9), [1e9, 5e8, 2.5e8])


@pytest.mark.parametrize(
    "regressor",
    [
        make_pipeline(StandardScaler(), Ridge()),
        KernelRidge(kernel="rbf", alpha=0.1),
        SVR(),
        make_pipeline(StandardScaler(), RBFSampler(random_state=0), Ridge()),
        DecisionTreeRegressor(max_depth=3, random_state=0),
        RandomFeaturesRegressor(n_features=30),
    ],
    ids=lambda regressor: type(regressor).__name__,
)
def test_free_run_is_repeated_prediction(regressor):
    u, y = two_by_two()
    model = NARX(regressor, y_lags=[1, 3], u_lags=[0, 1, 4]).fit(u, y)
    expected = by_hand(model.regressor_, u, y[:4], [1, 3], [0, 1, 4])
    assert_allclose(model.simulate(u, y[:4]), expected, atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(model)).simulate(u, y[:4]), expected, atol=1e-9)


@given(
    y_lags=st.sets(st.integers(1, 5), max_size=3),
    u_lags=st.sets(st.integers(0, 5), min_size=1, max_size=3),
    steps=st.integers(1, 12),
    linear=st.booleans(),
)
def test_k_steps_ahead_restarts_from_measured_outputs(y_lags, u_lags, steps, linear):
    u, y = two_by_two(30)
    regressor = Ridge(5.0) if linear else RandomFeaturesRegressor(n_features=8)
    model = NARX(regressor, y_lags, u_lags).fit(u, y)
    given_outputs = model.max_lag_
    predicted = model.predict(u[:14], y[:14], steps=steps)
    assert_array_equal(predicted[:given_outputs], y[:given_outputs])
    for k in range(given_outputs, 14):
        known = max(k - steps + 1, given_outputs)
        assert_allclose(predicted[k], model.simulate(u[: k + 1], y[:known])[k], atol=1e-9)


def test_k_steps_ahead_marks_only_the_predictions_that_diverge():
    model = NARX(y_lags=1, divergence=2).fit(None, 2.0 ** np.arange(5))
    y = np.array([0.1, 0.1, 16, 0.1, 0.1, 0.1, 0.1])
    with pytest.warns(DivergenceWarning, match="sample 5"):
        predicted = model.predict(None, y, steps=3)
    assert_allclose(predicted, [0.1, 0.2, 0.4, 0.8, 0.8, np.inf, 0.8])


def test_integers_are_simulated_in_floating_point():
    model = NARX(y_lags=1, u_lags=1).fit([8, 0, 0, 4, 0, 0], [0, 8, 4, 2, 5, 2.5])
    assert_allclose(model.simulate(np.zeros(4, np.uint8), np.array([1])), [1, 0.5, 0.25, 0.125])
    assert_allclose(model.predict([0, 0], [1, 0]), [1, 0.5])


def test_columns_are_matched_by_name():
    u, y = two_by_two()
    u, y = pd.DataFrame(u, columns=["valve", "pump"]), pd.DataFrame(y, columns=["top", "low"])
    model = NARX(y_lags=1, u_lags=[0]).fit(u, y)
    assert model.regressor_names_ == ["top[k-1]", "low[k-1]", "valve[k]", "pump[k]"]
    swapped = model.simulate(u[["pump", "valve"]], y[["low", "top"]].iloc[0])
    assert_array_equal(swapped, model.simulate(u, y[:1]))
    with pytest.raises(ValueError, match="same channels"):
        model.predict(u.set_axis(["pump", "fan"], axis=1), y)


def test_it_is_an_estimator():
    ridge, (u, y) = Ridge(), chen_system(50)
    model = clone(NARX(ridge)).set_params(regressor__alpha=3.0, y_lags=1)
    with pytest.raises(NotFittedError):
        model.predict(u, y)
    assert model.fit(u, y).regressor_.alpha == 3.0
    assert not hasattr(model.regressor, "coef_")
    error = np.mean((model.simulate(u, y[:2]) - y)[2:] ** 2)
    assert model.score(u, y) == pytest.approx(1 - error / y[2:].var())


U, Y = chen_system(20)


SERIES = NARX().fit(None, Y)
TABLE = pd.DataFrame({"a": U, "b": U**2})
NAMED = NARX().fit(TABLE, Y)


@pytest.mark.parametrize(
    ("call", "message", "advised"),
    [
        (
            lambda m: NARX(y_lags=[0]).fit(U, Y),
            "A lag in y_lags=0",
            lambda m: NARX(y_lags=[1]).fit(U, Y),
        ),
        (lambda m: NARX(u_lags=1.5).fit(U, Y), "u_lags=1.5", lambda m: NARX(u_lags=1).fit(U, Y)),
        (
            lambda m: NARX(y_lags=0).fit(None, Y),
            "or an input with u_lags=1",
            lambda m: NARX(y_lags=0, u_lags=1).fit(U, Y),
        ),
        (lambda m: NARX(Ridge).fit(U, Y), r"such as Ridge\(\)", lambda m: NARX(Ridge()).fit(U, Y)),
        (
            lambda m: NARX(y_lags=20).fit(U, Y),
            "is 20; use shorter lags",
            lambda m: NARX(y_lags=19).fit(U, Y),
        ),
        (lambda m: NARX().fit(Y, None), "u=None if", lambda m: NARX().fit(None, Y)),
        (
            lambda m: NARX().fit(U, np.c_[Y, 0 * Y]),
            "'y1' is constant.*leave it out",
            lambda m: NARX().fit(U, Y[:, None]),
        ),
        (
            lambda m: NARX().fit([list(U)] * 3, [list(Y)] * 3),
            "3 records or 20 channels",
            lambda m: NARX().fit([U] * 3, [Y] * 3),
        ),
        (
            lambda m: m.predict(U[1:], Y),
            "19 input samples but 20.*NaN",
            lambda m: m.predict(np.r_[np.nan, U[1:]], Y),
        ),
        (lambda m: m.predict([U, U], Y), "2 input record", lambda m: m.predict([U, U], [Y, Y])),
        (lambda m: m.predict(None, Y), "give u", lambda m: m.predict(U, Y)),
        (lambda m: SERIES.predict(U, Y), "pass u=None", lambda m: SERIES.predict(None, Y)),
        (lambda m: m.predict(np.c_[U, U], Y), "2 channel", lambda m: m.predict(U[:, None], Y)),
        (
            lambda m: NAMED.predict(TABLE.set_axis(["b", "c"], axis=1), Y),
            "same channels",
            lambda m: NAMED.predict(TABLE, Y),
        ),
        (lambda m: m.predict(U, np.where(Y > 1, np.inf, Y)), "y contains infinity", None),
        (lambda m: m.predict(U, np.where(np.arange(20) % 3, Y, np.nan)), "has 2 sample", None),
        (
            lambda m: m.simulate(U, [0, np.nan]),
            "has a gap.*fill it",
            lambda m: m.simulate(U, [0, 0]),
        ),
        (lambda m: m.predict(U, Y, steps=0), "steps=0", None),
        (lambda m: m.simulate(U, Y[:1]), r"such as y\[:2\]", lambda m: m.simulate(U, Y[:2])),
        (lambda m: m.simulate(U, Y), "leave some to simulate", lambda m: m.simulate(U, Y[:-1])),
        (
            lambda m: SERIES.simulate(None, Y[:2]),
            "n_samples",
            lambda m: SERIES.simulate(None, Y[:2], n_samples=5),
        ),
        (
            lambda m: SERIES.audit(None, Y, Threat()),
            r"with score\(\)",
            lambda m: SERIES.score(None, Y),
        ),
        (
            lambda m: m.audit(U, Y, Threat()).plot(output=1),
            "from 0 to 0",
            lambda m: m.audit(U, Y, Threat()).plot(output=0),
        ),
    ],
)
def test_bad_input_gets_advice_that_works(call, message, advised):
    model = NARX().fit(U, Y)
    with pytest.raises(ValueError, match=message):
        call(model)
    if advised:
        assert advised(model) is not None


def test_real_growth_is_followed_with_a_higher_divergence():
    y = 2.0 ** np.arange(30)
    with pytest.warns(DivergenceWarning, match="raise `divergence`"):
        NARX(y_lags=1).fit(None, y[:5]).simulate(None, y[:1], n_samples=30)
    run = NARX(y_lags=1, divergence=1e9).fit(None, y[:5]).simulate(None, y[:1], n_samples=30)
    assert_allclose(run, y)


def test_chen_system_obeys_its_equation():
    u, y = chen_system(20_000, seed=1)
    bump = np.exp(-(y[1:-1] ** 2))
    noise = y[2:] - (0.8 - 0.5 * bump) * y[1:-1] + (0.3 + 0.9 * bump) * y[:-2]
    noise -= u[1:-1] + 0.2 * u[:-2] + 0.1 * u[1:-1] * u[:-2]
    assert noise.std() == pytest.approx(0.1, rel=0.02)
    frequency, power = welch(u, fs=2)
    assert power[(frequency > 0.05) & (frequency < 0.6)].mean() == pytest.approx(1, rel=0.05)
    assert power[frequency > 0.8].max() < 0.01


def test_linear_baseline_on_the_coupled_electric_drives(drives):
    train, test = drives
    model = NARX(MinNormRegressor(fit_intercept=False)).fit(*train)

    def error(runs, measured):
        return np.mean([(run - y)[2:] ** 2 for run, y in zip(runs, measured, strict=True)])

    assert error(model.predict(*train), train[1]) == pytest.approx(0.00377740765, abs=5e-12)
    assert error(model.predict(*test), test[1]) == pytest.approx(0.00594965778, abs=5e-12)
    runs = model.simulate(test[0], [y[:2] for y in test[1]])
    assert error(runs, test[1]) == pytest.approx(0.17563006, abs=5e-9)
