import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV

import overparam as op
from overparam.estimators import LinearModel, TunedRegressor
from tests.preprocessing.spectra import make_spectra


class Recorder(LinearModel):
    def __init__(self, threat=None):
        self.threat = threat

    def fit(self, X, y, groups=None, times=None):
        self.told_ = groups, times
        return self


def felt(steps, threat, X):
    return op.Preprocessed(steps, Recorder(threat)).fit(X, X[:, 0]).estimator_.threat


def threats(X):
    rng, width = np.random.default_rng(0), X.shape[1]
    pairs = op.Threat.from_pairs(X[:6], X[:6] + rng.normal(0, 0.002, (6, width)))
    return [
        op.Threat.relative(X, frozen=[3]),
        op.Threat(2, 0.01),
        op.Threat(radius=0.01, max_features=2),
        pairs + op.Threat.drift(width, "smooth", radius=0.001) + op.Threat(radius=1e-4),
    ]


def held_to_raw_shift(steps, threat, X, coef, rows):
    """Return the shift that the inner estimator is told, and those that an audit finds."""
    pipeline = op.Preprocessed(steps, Ridge()).fit(X, X[:, 0])
    pipeline.estimator_.coef_ = coef
    result = op.audit(pipeline, X[rows], pipeline.predict(X[rows]), threat)
    return felt(steps, threat, X).max_shift(coef), result.worst_error


def test_linear_steps_hand_on_the_exact_threat():
    X, _ = make_spectra(20, 70)
    coef = np.random.default_rng(0).normal(size=70)
    for threat in threats(X):
        told, found = held_to_raw_shift("detrend:2,savgol:7:2:1", threat, X, coef, slice(2))
        np.testing.assert_allclose(found, told, rtol=1e-8)


@pytest.mark.parametrize(
    ("steps", "share"), [("savgol:7:2:0,msc", 0.05), ("savgol:7:2:0,snv", 0.05), ("snv", 0.2)]
)
def test_snv_and_msc_hand_on_the_threat_of_a_typical_row(steps, share):
    # Without a filter a ball stays a ball, which is coarser.
    X, _ = make_spectra(20, 70)
    coef = np.random.default_rng(0).normal(size=70)
    for threat in threats(X):
        told, found = held_to_raw_shift(steps, threat, X, coef, slice(None))
        assert told == pytest.approx(found.mean(), rel=share)


@pytest.mark.parametrize("steps", ["snv", "msc", "detrend", "savgol:7:2:1"])
def test_an_offset_that_the_steps_remove_is_no_threat_to_the_estimator(steps):
    X, _ = make_spectra(20, 30)
    assert not felt(steps, op.Threat.drift(30, "offset", radius=1.0), X).movable(30).any()


def test_snv_hands_on_what_a_drift_does_beyond_first_order():
    X, _ = make_spectra(1, 40)
    X = X + np.random.default_rng(0).normal(0, 1e-4, (8, 40))
    # The slope of this fit is zero in every direction, so only the second order moves it.
    coef = op.SpectralSteps("snv").fit_transform(X).mean(axis=0)
    threat = op.Threat.drift(40, "smooth", radius=0.03)
    told, found = held_to_raw_shift("snv", threat, X, coef, slice(None))
    assert told == pytest.approx(found.mean(), rel=0.2)


def test_measured_pairs_can_still_be_dealt():
    X, _ = make_spectra(20, 30)
    threat = threats(X)[-1]
    coef = np.random.default_rng(0).normal(size=30)
    dealt_after = felt("msc", threat, X).deal(3)
    for (_, raw), (_, after) in zip(threat.deal(3), dealt_after, strict=True):
        assert after.max_shift(coef) == pytest.approx(felt("msc", raw, X).max_shift(coef))


@pytest.mark.parametrize("steps", ["snv", "savgol:15:2:1", "savgol:15:2:0,detrend"])
def test_wide_spectra_get_a_ball_that_moves_a_fit_about_as_far(steps):
    X, y = make_spectra(20, 4000)
    threat = op.Threat.relative(X)
    model = op.Preprocessed(steps, TunedRegressor("ridge", threat, cv=2)).fit(X, y)
    inner = model.estimator_
    found = op.audit(model, X, model.predict(X), threat).worst_error.mean()
    assert inner.threat.basis is None
    assert 0.5 < inner.threat.max_shift(inner.coef_) / found < 2


def test_trees_are_tuned_against_a_ball_and_audited_against_the_true_threat():
    X, y = make_spectra(16, 8)
    threat = op.Threat.relative(X, radius=0.002)
    model = op.Preprocessed("savgol:3:1:0,snv", op.TunedTrees("forest", threat, cv=2)).fit(X, y)
    assert model.estimator_.threat.basis is None
    assert op.audit(model, X[:3], y[:3], threat).adversarial_risk_upper < np.inf


def test_groups_and_times_reach_an_estimator_that_takes_them():
    X, y = make_spectra(10, 12)
    told = {"groups": np.arange(10) // 2, "times": np.arange(10.0)}
    inner = op.Preprocessed("snv", Recorder()).fit(X, y, **told).estimator_
    np.testing.assert_array_equal(inner.told_, list(told.values()))
    assert op.Preprocessed("snv", Ridge(1e-3)).fit(X, y, **told).score(X, y) > 0.5


@pytest.mark.parametrize("standardize", [True, False])
def test_the_scale_is_that_of_the_corrected_columns(standardize):
    X, y = make_spectra(20, 12)
    inner = TunedRegressor("ridge", op.Threat(radius=0), scale=np.arange(12.0))
    model = op.Preprocessed("snv", inner, standardize=standardize).fit(X, y)
    expected = model.steps_.transform(X).std(axis=0) if standardize else 1.0
    np.testing.assert_allclose(model.estimator_.scale, expected)


def test_a_named_threat_is_matched_to_the_columns():
    X, y = make_spectra(20, 12)
    frame = pd.DataFrame(X, columns=[f"wl{k}" for k in range(12)]).assign(temp=y + X[:, 0])
    threat = op.Threat.relative(frame[frame.columns[::-1]], lower=-5)
    model = op.Preprocessed("snv", op.AdversarialRegressorCV(threat, radii=4, cv=2)).fit(frame, y)
    assert model.estimator_.threat.max_shift(np.eye(13)[12]) == pytest.approx(
        0.01 * frame["temp"].std(ddof=0)
    )
    result = op.audit(pickle.loads(pickle.dumps(model)), frame, y, threat)
    assert result.adversarial_risk_upper < 1.001 * result.adversarial_risk


def test_it_is_the_kind_of_estimator_that_it_holds():
    X, y = make_spectra(20, 12)
    classifier = op.Preprocessed("snv", LogisticRegression()).fit(X, np.where(y > 1, "hi", "lo"))
    assert is_classifier(classifier)
    assert classifier.classes_.tolist() == ["hi", "lo"]
    assert classifier.predict_proba(X).shape == (20, 2)
    regressor = op.Preprocessed("snv", Ridge(1e-3))
    assert is_regressor(regressor)
    assert not hasattr(regressor, "decision_function")
    search = GridSearchCV(regressor, {"steps": ["detrend", "snv"]}, cv=3).fit(X, y)
    assert search.best_params_ == {"steps": "snv"}


def test_a_comparison_fits_the_steps_inside_each_fold():
    X, y = make_spectra(24, 30)
    threat = op.Threat.relative(X)
    folds = [(np.arange(12), np.arange(12, 24))]
    models = {
        name: op.Preprocessed("msc", TunedRegressor(name, threat, cv=3)) for name in ("pls", "mean")
    }
    errors = op.compare(models, X, y, threat, cv=folds).errors
    expected = np.abs(models["pls"].fit(X[:12], y[:12]).predict(X[12:]) - y[12:])
    np.testing.assert_allclose(errors["pls"].clean[:, 0], expected)
    np.testing.assert_array_equal(errors["pls"].upper, errors["pls"].worst)
    assert errors["mean"].methods == {"affine"}
