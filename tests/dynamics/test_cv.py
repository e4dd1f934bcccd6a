import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, lfilter
from sklearn.base import clone
from sklearn.linear_model import Ridge

import overparam as op
from overparam.dynamics._fourier import FourierFit, Setting, Training
from overparam.dynamics._search import HeldOutBlocks
from overparam.dynamics._signals import Lags, Record

SMALL = {"n_features": 40, "max_lag": 8}


def wiener_hammerstein(n, seed, noise=0.02):
    rng = np.random.default_rng(seed)
    u = 2 * lfilter(*butter(2, 0.4), rng.standard_normal(n))
    y = lfilter([0, 0.5], [1, -0.5], np.tanh(2 * lfilter([0.4], [1, -0.6], u)))
    return u, y + noise * rng.standard_normal(n)


def backlash(n, seed, noise=0.02):
    rng = np.random.default_rng(seed)
    u, x = 3 * lfilter(*butter(2, 0.15), rng.standard_normal(n)), np.zeros(n)
    for k in range(1, n):
        x[k] = np.clip(x[k - 1], u[k] - 0.5, u[k] + 0.5)
    return u, lfilter([0, 0.5], [1, -0.5], x) + noise * rng.standard_normal(n)


def second_order(n, seed, noise=0.2):
    u, e = np.random.default_rng(seed).standard_normal((2, n))
    return u, lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + noise * e


@pytest.fixture(scope="module")
def fitted():
    return op.NARXCV(**SMALL).fit(*wiener_hammerstein(400, 0))


@pytest.mark.parametrize("system", [wiener_hammerstein, backlash])
def test_it_beats_the_best_linear_model_on_new_data(system):
    model, test = op.NARXCV(n_features=80, max_lag=8).fit(*system(600, 0)), system(600, 1)
    assert 1 - model.score(*test) < 0.3 * (1 - model.linear_model_.score(*test))
    assert model.cv_risk_ == pytest.approx((1 - model.score(*test)) * test[1].var(), rel=0.7)


def test_a_noisy_linear_system_gets_a_linear_model_that_reaches_the_noise():
    model, (u, y) = op.NARXCV(n_features=40).fit(*second_order(500, 0)), second_order(500, 1, 0)
    assert (model.n_features_, model.gamma_, model.alpha_) == (0, None, None)
    same = op.NARX(None, model.y_lags_, model.u_lags_).fit(*second_order(500, 0))
    np.testing.assert_array_equal(model.predict(u, y), same.predict(u, y))
    assert np.std(model.simulate(u, y[: model.max_lag_]) - y) < 0.1


@pytest.mark.parametrize("bend", [np.positive, np.square])
def test_a_long_dead_time_is_found(bend):
    u, noise = np.random.default_rng(0).standard_normal((2, 600))
    y = lfilter([0] * 25 + [1], [1, -0.8], bend(u)) + 0.05 * noise
    model = op.NARXCV(n_features=40).fit(u[:400], y[:400])
    assert min(model.u_lags_) >= 22
    assert model.score(u[400:], y[400:]) > 0.98


def test_an_exact_linear_system_gets_its_own_order():
    model = op.NARXCV(**SMALL).fit(*second_order(200, 0, noise=0))
    assert model.regressor_names_ == ["y[k-1]", "y[k-2]", "u[k-1]", "u[k-2]"]
    np.testing.assert_allclose(model.regressor_.coef_, [1.5, -0.7, 1, 0.5])


def test_an_integrator_is_not_given_more_lags_to_hide_its_pole():
    u = np.random.default_rng(0).standard_normal(200)
    model = op.NARXCV(**SMALL).fit(u, u.cumsum())
    assert (model.y_lags_, model.u_lags_, model.n_features_) == ([1], [0], 0)


def test_each_input_gets_its_own_lags():
    rng = np.random.default_rng(0)
    u = pd.DataFrame(rng.standard_normal((400, 3)), columns=["slow", "instant", "idle"])
    y = lfilter([1], [1, -0.5], u["slow"].shift(7, fill_value=0) + u["instant"])
    model = op.NARXCV(**SMALL).fit(u, y + 0.01 * rng.standard_normal(400))
    slow, instant, idle = model.u_lags_
    assert (7 in slow, 0 in instant, 0 in slow) == (True, True, False)
    assert len(idle) < len(slow)
    assert model.score(u[u.columns[::-1]], y) > 0.999


def test_lags_of_each_input_match_a_regression_by_hand():
    u, y = np.split(np.random.default_rng(0).standard_normal((40, 3)), [2], axis=1)
    rows = np.c_[y[2:-1], u[3:, 1], u[2:-1, 0], u[:-3, 0]]
    for lags in ([[1, 3], [0]], {1: [0], 0: [1, 3]}, {"u0": [1, 3], "u1": [0]}):
        model = op.NARX(Ridge(), 1, lags).fit(u, y)
        assert model.regressor_names_ == ["y[k-1]", "u1[k]", "u0[k-1]", "u0[k-3]"]
        np.testing.assert_allclose(model.regressor_.coef_, Ridge().fit(rows, y[3:, 0]).coef_)
    envelope = model.audit(u, y, op.Threat(np.inf, 0.1), free_run=False).envelope
    np.testing.assert_allclose(envelope[3:], 0.1 * np.abs(model.regressor_.coef_[1:]).sum())
    with pytest.raises(ValueError, match="once for each"):
        op.NARX(u_lags={"u0": 2}).fit(u, y)


def test_held_out_errors_are_those_of_separate_fits_and_simulations():
    rng = np.random.default_rng(0)
    records = [Record(*np.split(rng.standard_normal((n, 4)), 2, axis=1)) for n in (60, 23, 4, 31)]
    data, lags = Training.of(records), Lags.of([1, 3], [[0, 1], [2]], 2)
    folds, setting = HeldOutBlocks.of(data, 4, [0.1, 1.0], seed=0), Setting(lags, 12, 0.1)
    drawn = data.draw(setting, setting.seed(0))
    for alpha, (errors, *_) in zip(folds.alphas, folds.measure((setting,)), strict=True):
        misses = []
        for block, fold in zip(folds.blocks, folds.fold_of, strict=True):
            rows = np.concatenate(folds.rows[:fold] + folds.rows[fold + 1 :])

            inputs = (0.01 + len(rows) * 1e-4 / alpha) ** -0.5

            def design(X, inputs=inputs):
                return np.c_[
                    10 * X[:, :4],
                    inputs * X[:, 4:],
                    np.cos(X @ drawn.weights + drawn.phases) / np.sqrt(6),
                ]

            ridge = Ridge(alpha).fit(design(data.lagged(lags, rows)), data.targets(rows))
            run = data.signals.copy()
            for k in block:
                row = np.r_[run[k - 1, :2], run[k - 3, :2], run[k, 2], run[k - 1, 2], run[k - 2, 3]]
                run[k, :2] = ridge.predict(design(row[None]))
            misses.append(run[block, :2] - data.targets(block))
        np.testing.assert_allclose(errors, np.mean(np.concatenate(misses) ** 2, axis=0), rtol=1e-5)


def test_an_average_and_a_wide_fit_predict_as_their_definitions():
    data = Training.of([Record(*(s[:, None] for s in op.chen_system(60)))])
    rows = data.rows_after(3)[0]
    settings = [
        Setting(Lags.of(y, [u], 1), 90, 0.1, alpha=0.1) for y, u in ([[1], [3]], [[2], [1]])
    ]
    fits = [data.fit(data.draw(each, [0]), rows, [0.1]) for each in settings]

    def outputs(fit):
        return fit.design(data.lagged(fit.lags, rows)) @ fit.coef[0]

    np.testing.assert_allclose(
        outputs(FourierFit.average(fits)), np.mean([*map(outputs, fits)], axis=0)
    )
    primal = data.fit_folds(settings[0], [0.1], [rows], 0)[0]
    np.testing.assert_allclose(data.fit(primal, rows, [0.1]).coef, primal.coef, atol=1e-8)


def test_an_unstable_linear_part_is_marked():
    lags = Lags.of([1, 2], [], 1)
    coef = np.array([[1.5, -0.7, 0], [1.5, -0.4, 0]])[:, :, None]
    radii = FourierFit(lags, np.empty((2, 0)), np.empty(0), coef).pole_radii()
    np.testing.assert_allclose(radii, [0.7**0.5, 0.75 + (0.75**2 - 0.4) ** 0.5])


def test_it_behaves_as_a_fitted_narx(fitted):
    u, y = wiener_hammerstein(80, 1)
    run = fitted.simulate(u, y[: fitted.max_lag_])
    np.testing.assert_allclose(fitted.predict(u, run), run, atol=1e-9)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(u, y, len(y)), run)
    result = fitted.audit(u, y, op.Threat(np.inf, 0.05))
    assert result.risk < result.adversarial_risk < result.adversarial_risk_upper == np.inf
    # A model that is preferred for its stability survives inputs well beyond those it saw.
    assert np.abs(fitted.simulate(3 * u, y[: fitted.max_lag_])).max() < 10
    assert fitted.cv_results_.query("chosen")["stable"].all()


def test_the_derivatives_match_differences(fitted):
    form, rng = fitted.regressor_, np.random.default_rng(0)
    X, step = rng.standard_normal((2, 5, len(fitted.regressor_names_)))
    expected = (form.predict(X + 1e-6 * step) - form.predict(X - 1e-6 * step))[:, 0] / 2e-6
    for slopes in (form.jacobians(X)[:, 0], form.value_and_gradient(X, 0)[1]):
        np.testing.assert_allclose(np.sum(slopes * step, axis=1), expected, atol=1e-4)


def test_units_jobs_and_resuming_change_nothing(fitted, tmp_path):
    (u, y), calls = wiener_hammerstein(400, 0), []
    model = clone(fitted).set_params(n_jobs=2)
    model.fit(1e3 * u + 5, 1e-6 * y, checkpoint=tmp_path, progress=lambda *call: calls.append(call))
    predicted = model.predict(1e3 * u + 5, 1e-6 * y)
    np.testing.assert_allclose(1e6 * predicted, fitted.predict(u, y), atol=1e-4)
    assert calls == sorted(calls)
    assert calls[-1] == (100, 100)
    lost, *kept = tmp_path.rglob("piece-*")
    lost.unlink()
    stamps = [path.stat().st_mtime_ns for path in kept]
    model.fit(1e3 * u + 5, 1e-6 * y, checkpoint=tmp_path)
    assert lost.exists()
    assert stamps == [path.stat().st_mtime_ns for path in kept]
    np.testing.assert_array_equal(model.predict(1e3 * u + 5, 1e-6 * y), predicted)
    with pytest.raises(ValueError, match="other settings or data"):
        model.fit(u[1:], y[1:], checkpoint=tmp_path)


def test_given_settings_are_kept():
    model = op.NARXCV(2, [1, 2], gamma=0.3, alpha=1e-3, n_features=60).fit(*backlash(300, 0))
    assert (model.y_lags_, model.u_lags_, model.gamma_, model.alpha_) == ([1, 2], [1, 2], 0.3, 1e-3)


def test_many_short_records_of_two_outputs_with_gaps():
    pairs = [wiener_hammerstein(24, seed) for seed in range(25)]
    u, y = [u for u, _ in pairs], [np.c_[y, 1e4 * u.cumsum()] for u, y in pairs]
    y[0][12] = np.nan
    model = op.NARXCV(n_features=40).fit(u, y)
    assert model.score(u[1:], y[1:]) > model.linear_model_.score(u[1:], y[1:]) > 0.8


def test_no_input_and_a_constant_input():
    y = np.sin(0.3 * np.arange(120))
    for u in (None, np.ones(120)):
        assert op.NARXCV(**SMALL).fit(u, y).score(u, y) > 1 - 1e-9


@pytest.mark.parametrize(
    ("settings", "n", "message"),
    [({}, 3, "needs 3"), ({"alpha": 0}, 50, "above 0"), ({"max_lag": 0}, 50, "max_lag")],
)
def test_bad_settings_are_named(settings, n, message):
    with pytest.raises(ValueError, match=message):
        op.NARXCV(**settings).fit(*op.chen_system(n))
