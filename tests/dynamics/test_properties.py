"""What holds in any units and for any regressor: no figure from rounding, luck or a probe."""

import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFECV, SelectKBest, f_regression
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from overparam import NARX, Linear, MinNormRegressor, Threat, chen_system, narx_sweep

U, Y = chen_system(120)
QUICK = {"n_features": [6, 30], "estimator": MinNormRegressor(0.1), "repeats": 1, "n_jobs": 1}
RISKS = ["risk", "adversarial_risk", "free_run_risk", "free_run_adversarial_risk"]
NOISE = np.random.default_rng(0).uniform(0.1, 0.9, 120)
ROUNDED_CONSTANTS = {
    "double": (0.1 + NOISE) + (0.2 - NOISE),
    "single": (np.float32(7.1) + NOISE.astype("f4"))
    - NOISE.astype("f4") * 3
    + NOISE.astype("f4") * 2,
    "large": 1e12 * ((0.1 + NOISE) + (0.2 - NOISE)),
    "remainder": (0.1 + NOISE) + (0.2 - NOISE) - 0.3,
}


def risks(curve):
    return np.vstack([curve.table[RISKS], curve.baseline[RISKS]])


class Notched(RegressorMixin, BaseEstimator):
    """Ridge, plus ``depth`` where the last column is within 0.001 of 0.5."""

    def __init__(self, depth=0.0):
        self.depth = depth

    def fit(self, X, y):
        self.ridge_ = Ridge().fit(X, y)
        return self

    def predict(self, X):
        return self.ridge_.predict(X) + self.depth * (np.abs(X[:, -1] - 0.5) < 1e-3)


def test_a_selector_that_predicts_is_simulated_as_it_predicts():
    rng = np.random.default_rng(0)
    u = rng.standard_normal(300)
    y = lfilter([0, 5], [1, -0.3], u) + 0.03 * rng.standard_normal(300)
    model = NARX(RFECV(Ridge())).fit(u, y)
    own = model.regressor_.predict(np.c_[y[1:-1], y[:-2], u[1:-1], u[:-2]])
    result = model.audit(u, y, Threat(), free_run=False)
    assert result.risk == pytest.approx(np.mean((own - y[2:]) ** 2))
    assert result.risk < 0.002


def test_a_sweep_refuses_a_selector_on_its_features():
    with pytest.raises(ValueError, match="use a linear regressor"):
        narx_sweep(U, Y, **QUICK | {"n_features": [8], "estimator": RFECV(Ridge(), cv=2)})


def test_a_probe_proves_nothing_and_a_declaration_does():
    threat, u = Threat(1, 0.1), np.full(10, 0.5)
    notched = NARX(Notched(10.0), 0, 1).fit(U, Y)
    assert_allclose(notched.predict(u, Y[:10])[1:], notched.regressor_.predict(u[1:, None]))
    probed = NARX(Notched()).fit(U, Y).audit(U, Y, threat)
    assert (probed.exact, probed.adversarial_risk_upper, probed.envelope) == (False, np.inf, None)
    declared, known = (
        NARX(regressor).fit(U, Y).audit(U, Y, threat) for regressor in (Linear(Notched()), Ridge())
    )
    assert declared.exact
    assert declared.adversarial_risk == pytest.approx(known.adversarial_risk)
    assert probed.adversarial_risk <= known.adversarial_risk * (1 + 1e-9)


@given(
    steps=st.lists(
        st.sampled_from(
            [
                StandardScaler(),
                MinMaxScaler(),
                MinMaxScaler(clip=True),
                PCA(3, whiten=True),
                SelectKBest(f_regression, k=3),
                FunctionTransformer(np.tanh),
            ]
        ),
        max_size=2,
    ),
    last=st.sampled_from([Ridge(), Lasso(0.01), PLSRegression(2), RFECV(Ridge(), cv=2)]),
    p=st.sampled_from([1, 1.5, 2, 4, np.inf]),
    radius=st.floats(0.01, 3),
    max_features=st.sampled_from([None, 1, 3]),
    free_run=st.booleans(),
)
def test_no_disturbance_beats_a_bound(steps, last, p, radius, max_features, free_run):
    model = NARX(make_pipeline(*steps, last)).fit(U, Y)
    u, y = U[:7], Y[:7]
    result = model.audit(u, y, Threat(p, radius, max_features=max_features), free_run=free_run)
    z = np.array(list(product([-1, 0, 1], repeat=7)), dtype=float)
    z = z[z.any(axis=1) & (np.count_nonzero(z, axis=1) <= (max_features or 7))]
    inputs = np.vstack([result.u_adv, u + radius * z / np.linalg.norm(z, p, axis=1)[:, None]])
    runs = np.tile(y, (len(inputs), 1))
    for k in range(2, 7):
        past = runs if free_run else np.broadcast_to(y, runs.shape)
        rows = np.c_[past[:, [k - 1, k - 2]], inputs[:, [k - 1, k - 2]]]
        runs[:, k] = model.regressor_.predict(rows).ravel()
    attained = np.mean((runs - y)[:, 2:] ** 2, axis=1)
    assert attained[0] == pytest.approx(result.adversarial_risk)
    assert attained.max() <= result.adversarial_risk_upper * (1 + 1e-9)
    if result.envelope is not None:
        assert (np.abs(runs - result.y_pred) <= result.envelope + 1e-9).all()


@settings(max_examples=12)
@given(
    units=st.tuples(*[st.integers(-12, 12).map(lambda power: 3.0 * 10.0**power)] * 3),
    offsets=st.tuples(*[st.sampled_from([0, 273.15, -1e6])] * 3),
)
def test_no_figure_changes_with_units_or_offsets(units, offsets):
    u = np.c_[U, NOISE]
    other = narx_sweep((u + offsets[:2]) * units[:2], (Y + offsets[2]) * units[2], **QUICK)
    plain = narx_sweep(u, Y, **QUICK)
    assert_allclose(risks(other) / units[2] ** 2, risks(plain), rtol=1e-5)


@pytest.mark.parametrize("offset", [0, 1e11])
def test_finite_differences_survive_an_offset(offset):
    model = NARX(make_pipeline(StandardScaler(), Notched())).fit(U + offset, Y)
    threat = Threat(np.inf, 0.1)
    known = NARX(make_pipeline(StandardScaler(), Ridge())).fit(U, Y).audit(U[:30], Y[:30], threat)
    found = model.audit(U[:30] + offset, Y[:30], threat).adversarial_risk
    assert found == pytest.approx(known.adversarial_risk, rel=0.01)


@pytest.mark.parametrize("name", ROUNDED_CONSTANTS)
def test_an_input_that_varies_by_rounding_is_constant(name):
    level = ROUNDED_CONSTANTS[name]
    assert np.ptp(level) > 0
    rounded, exact = (narx_sweep(np.c_[U, c], Y, **QUICK) for c in (level, np.ones(120)))
    assert_allclose(risks(rounded), risks(exact), rtol=1e-6)
    assert_frame_equal(rounded.simulation, exact.simulation, rtol=1e-6)
    # Neither does the linear model use it, nor does a change of it hide a divergence.
    model = NARX().fit(np.c_[U, level], Y)
    assert_allclose(model.predict(np.c_[U, level + 1], Y), NARX().fit(U, Y).predict(U, Y))
    growing = NARX(y_lags=1, u_lags=1).fit(level[:10], 2.0 ** np.arange(10))
    assert growing.score(level[:30] + 1.0, 2.0 ** np.arange(30)) == -np.inf


@pytest.mark.parametrize("name", ROUNDED_CONSTANTS)
def test_a_level_stands_in_for_the_intercept_and_its_rounding_for_nothing(name):
    options = QUICK | {"estimator": MinNormRegressor(0.1, fit_intercept=False), "threats": []}
    level = np.full(120, float(name != "remainder"))
    rounded, exact = (
        narx_sweep(np.c_[U, c], Y, **options) for c in (ROUNDED_CONSTANTS[name], level)
    )
    assert rounded.baseline["risk"].item() == pytest.approx(exact.baseline["risk"].item(), rel=1e-5)


@pytest.mark.parametrize("y", [np.zeros(120), *ROUNDED_CONSTANTS.values()])
def test_a_constant_output_is_refused(y):
    with pytest.raises(ValueError, match="output 'y' is constant"):
        NARX().fit(U, y)
    with pytest.raises(ValueError, match="output 'y1' is constant"):
        narx_sweep(U, np.c_[Y, y], **QUICK)


@pytest.mark.parametrize("precision", [np.float64, np.float32])
@pytest.mark.parametrize("p", [2, np.inf])
def test_one_input_in_two_units_counts_once(precision, p):
    both = np.c_[20 + U, 293.15 + U, 68 + 1.8 * U].astype(precision)
    model, alone = NARX().fit(both, Y), NARX().fit(U, Y)
    assert_allclose(model.predict(both, Y), alone.predict(U, Y), atol=1e-3)
    found = model.audit(both, Y, Threat.relative(both, p)).envelope
    # Three sensors that share an l2 budget average their errors, with nearly equal weights.
    expected = alone.audit(U, Y, Threat.relative(U, p)).envelope / 3 ** (1 / p)
    assert_allclose(found, expected, rtol=1e-3 if p == np.inf else 0.01)


def findings_of(u, y, **options):
    return narx_sweep(u, y, **QUICK | {"threats": []} | options).findings()


@pytest.mark.parametrize(("memory", "y_lags", "count"), [(0.0, 2, 20), (0.9, 0, 20), (1.0, 2, 100)])
def test_skill_is_rarely_claimed_on_unrelated_signals(memory, y_lags, count):
    claims = 0
    for seed in range(count):
        u, y = lfilter([1], [1, -memory], np.random.default_rng(seed).standard_normal((2, 100)))
        findings = findings_of(u, y, y_lags=y_lags, n_features=[2, 8])
        modes = (findings.one_step, findings.free_run)
        claims += any(mode.beats_trivial or mode.linear_beats_trivial for mode in modes)
    assert claims <= 0.05 * count


def test_the_trivial_prediction_is_the_best_for_each_output():
    walk = np.random.default_rng(1).standard_normal(120).cumsum()
    one_step = findings_of(U, walk).one_step
    assert one_step.trivial == "repeating the last output"
    assert one_step.trivial_risk == pytest.approx(np.mean(np.diff(walk[73:]) ** 2))
    both = findings_of(U, np.c_[walk, 10 * NOISE])
    assert both.one_step.trivial == "predicting the mean or repeating the last output"
    expected = (one_step.trivial_risk + np.var(10 * NOISE[74:])) / 2
    assert both.one_step.trivial_risk == pytest.approx(expected)
    assert str(both).count("no size is best") == 2
    # Records at levels of their own are told apart by their initial outputs alone.
    levels = findings_of([U, NOISE], [NOISE + 50, U]).free_run
    errors = [y[74:] - y[73] for y in (NOISE, U)]
    assert levels.trivial == "holding the initial output"
    assert levels.trivial_risk == pytest.approx(np.mean(np.square(errors)))
    assert not levels.beats_trivial
    assert not levels.linear_beats_trivial


def test_the_words_follow_the_figures():
    options = {"estimator": MinNormRegressor(1e-3), "gamma": 0.1}
    u, y = chen_system(400)
    findings = findings_of(u, y, n_features=[3, 100], **options)
    assert findings.free_run.trivial_risk == pytest.approx(y[242:].var())
    assert "In free run, the best size is 100 features" in str(findings)
    assert findings.one_step.beats_linear
    assert findings.free_run.risk < findings.free_run.linear_risk
    assert "predicting the mean (RMSE 1.81) but not clearly the linear model" in str(findings)
    linear = lfilter([0, 1], [1, -0.5], u) + 0.01 * np.resize(NOISE, 400)
    assert str(findings_of(u, linear)).count("no size clearly improves on it") == 2


def test_an_exact_fit_has_no_error_and_no_rival():
    findings = findings_of(U, 273.15 + lfilter([0, 1], [1, -0.5], U))
    assert str(findings).count("the linear model (RMSE 0) beats") == 2
    assert findings.free_run.linear_risk == 0


def test_a_bound_scales_with_the_output_to_the_limit_of_floats():
    plain, huge = (NARX().fit(U, y).audit(U, y, Threat(2, 0.5)) for y in (Y, 1e150 * Y))
    assert huge.adversarial_risk_upper == pytest.approx(1e300 * plain.adversarial_risk_upper)


def test_a_gain_that_is_certain_but_negligible_is_no_skill():
    u, noise = np.random.default_rng(0).standard_normal((2, 40_000))
    slight, real = (
        findings_of(u, noise + gain * np.roll(u, 1), y_lags=0, n_features=[2]).one_step
        for gain in (0.1, 0.3)
    )
    assert slight.linear_risk < slight.trivial_risk
    assert (slight.linear_beats_trivial, real.linear_beats_trivial) == (False, True)


def test_results_and_models_pickle():
    curve = narx_sweep(U, Y, **QUICK)
    copy = pickle.loads(pickle.dumps(curve))
    assert_frame_equal(copy.simulation, curve.simulation)
    assert pickle.loads(pickle.dumps(curve.findings())) == copy.findings()
    for model in (copy.model(), NARX(DecisionTreeRegressor(max_depth=2)).fit(U, Y)):
        results = (
            pickle.loads(pickle.dumps(each.audit(U[:9], Y[:9], Threat())))
            for each in (model, pickle.loads(pickle.dumps(model)))
        )
        assert_allclose(*(result.y_adv for result in results))
