import re

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn import model_selection as ms
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import overparam as op
from overparam.auditing._uncertainty import Blocks
from overparam.losses import SQUARED_ERROR

THREAT = op.Threat(radius=0.1)
MODELS = {"light": Ridge(1e-3), "heavy": Ridge(10.0)}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6))
    return X, X[:, :2].sum(axis=1) + 0.3 * rng.normal(size=40)


def rmse_gaps(first, second):
    """Each block's share of the difference in RMSE, by numerical differentiation."""
    means, step = np.array([first.mean(), second.mean()]), 1e-7
    moved = means + step * (np.c_[first, second] - means)
    gap = np.sqrt(means) @ [1, -1]
    return gap + (np.sqrt(moved) @ [1, -1] - gap) / step


def worst_case(model, X, y):
    return np.mean((abs(y - model.predict(X)) + 0.1 * abs(model.coef_).sum()) ** 2)


@pytest.mark.parametrize(
    ("cv", "overlap"),
    [
        (ms.KFold(5), 1 / 4),
        (ms.RepeatedKFold(n_splits=4, n_repeats=3, random_state=0), 1 / 3),
        (ms.TimeSeriesSplit(3), 1 / 2),
        (ms.LeaveOneOut(), 1 / 39),
    ],
)
def test_risks_and_the_corrected_t_test_match_cross_validation(data, cv, overlap):
    result = op.compare(MODELS, *data, THREAT, cv)
    light, heavy = (
        ms.cross_val_score(m, *data, cv=cv, scoring=worst_case) for m in MODELS.values()
    )
    assert_allclose(result.table["adversarial_risk"], [light.mean(), heavy.mean()])
    assert_allclose(result.folds["adversarial_risk"], np.r_[light, heavy])
    gaps = rmse_gaps(heavy, light)
    law = stats.t(len(gaps) - 1, gaps.mean(), gaps.std(ddof=1) * np.sqrt(1 / len(gaps) + overlap))
    found = result.difference("heavy", "light")
    assert (found.low, found.high) == pytest.approx(law.interval(0.95), rel=1e-5)
    assert found.p_value == pytest.approx(2 * min(law.cdf(0), law.sf(0)), rel=1e-5)
    scoring = "neg_mean_squared_error"
    mean = ms.cross_val_score(DummyRegressor(), *data, cv=cv, scoring=scoring).mean()
    assert result.baseline_risk == pytest.approx(-mean)


def test_one_test_set_is_paired_by_row(data):
    X, y = data
    result = op.compare(MODELS, X, y, THREAT, [(np.arange(25), np.arange(25, 40))])
    losses = [
        op.audit(m.fit(X[:25], y[:25]), X[25:], y[25:], THREAT).error for m in MODELS.values()
    ]
    expected = stats.ttest_1samp(rmse_gaps(*np.square(losses)), 0).pvalue
    assert result.difference("light", "heavy", "rmse").p_value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("weight", "fewest", "most"), [(1.0, 0, 5), (0.06, 45, 50)])
def test_24_rows_tell_a_far_worse_model_but_not_an_equal_one(weight, fewest, most):
    rng, told = np.random.default_rng(0), 0
    for _ in range(50):
        X = rng.normal(size=(24, 2))
        y = X @ [1, weight] + 0.1 * rng.normal(size=24)
        folds = list(ms.KFold(5).split(X))
        fold_of_row = np.repeat(range(5), [len(test) for _, test in folds])
        first, second = (
            (y - ms.cross_val_predict(LinearRegression(), X[:, [j]], y)) ** 2 for j in (0, 1)
        )
        terms = map(SQUARED_ERROR.reported_terms, (first, second))
        told += Blocks(fold_of_row, 1 / 4).difference(*terms, 0.95, 0).p_value < 0.05
    assert fewest <= told <= most


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_duplicates_do_not_flatter_an_interpolator(form):
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(15, 40)), (2, 1)), np.tile(rng.normal(size=15), 2)
    models = {"formula": op.MinNormRegressor(), "refit": make_pipeline(op.MinNormRegressor())}
    result = op.compare(models, form(X), y, THREAT, "loo")
    alone = op.leave_one_out(op.MinNormRegressor(), X[:15], y[:15], THREAT)
    assert_allclose(result.table["adversarial_risk"], alone.adversarial_risk)
    assert (result.best, result.tied) == ("formula", ("refit",))
    assert op.compare(models, form(X), y, THREAT, 5).table["risk"].min() > 0.5


def test_a_grouped_search_is_tuned_inside_each_fold(data):
    X, y = data
    groups = np.repeat(list("abcdefgh"), 5)
    search = ms.GridSearchCV(Ridge(), {"alpha": [1e-3, 1, 3]}, cv=ms.GroupKFold(2))
    models = {"bare": search, "piped": make_pipeline(search)}
    result = op.compare(models, X, y, THREAT, ms.GroupKFold(4), groups=groups)
    assert not hasattr(search, "best_estimator_")
    risks = [
        worst_case(search.fit(X[a], y[a], groups=groups[a]).best_estimator_, X[b], y[b])
        for a, b in ms.GroupKFold(4).split(X, y, groups)
    ]
    assert_allclose(result.table["adversarial_risk"], np.mean(risks))


def test_frames_with_text_and_several_targets(data):
    X = pd.DataFrame(data[0], columns=list("abcdef")).assign(site=["north", "south"] * 20)
    columns = make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler())
    models = {"ridge": make_pipeline(columns, Ridge())}
    Y = np.c_[data[1], data[0][:, 3]]
    both, *each = (op.compare(models, X, y, THREAT).table["adversarial_risk"] for y in (Y, *Y.T))
    assert both["ridge"] == pytest.approx(np.mean(each))


def test_the_verdict_says_how_sure_it_is(data):
    def verdict(**models):
        return op.compare(models, *data, THREAT, 8).verdict

    assert "good model, which clearly" in verdict(poor=Ridge(1e4), good=Ridge())
    assert "cannot tell the a model apart from b" in verdict(a=Ridge(), b=Ridge())
    assert "Use none" in op.compare(MODELS, *data, op.Threat(radius=9)).verdict
    assert "not clearly better than predicting the mean" not in verdict(good=Ridge())
    weak = op.compare(MODELS, *data, op.Threat(radius=0.5)).verdict
    assert "not clearly better than predicting the mean" in weak
    searched = verdict(near=KNeighborsRegressor(3), poor=Ridge(1e4))
    assert "at least" in searched
    assert "stronger attack" in searched


def test_the_verdict_names_a_sharper_but_brittle_model_and_its_limit(data):
    models = {"mean": DummyRegressor(), "light": Ridge(1e-3)}
    verdict = op.compare(models, *data, op.Threat(radius=5), 8).verdict
    assert verdict.startswith("Use the mean model: under this threat nothing")
    assert "On clean inputs the light model is better" in verdict
    limit = 5 * float(re.search(r"within (\S+)%", verdict)[1]) / 100
    for factor, best in (0.9, "light"), (1.1, "mean"):
        assert op.compare(models, *data, op.Threat(radius=factor * limit), 8).best == best


def test_a_failing_model_is_recorded_and_the_rest_go_on(data):
    with pytest.warns(FitFailedWarning, match="'broken' failed"):
        result = op.compare(MODELS | {"broken": Ridge(-1)}, *data, THREAT)
    assert result.table.equals(op.compare(MODELS, *data, THREAT).table)
    assert "alpha" in result.failures["broken"]
    assert "broken model failed" in result.verdict


def test_more_repeats_compute_only_the_new_ones(data, tmp_path):
    calls = []
    for repeats in 2, 3:
        cv = ms.RepeatedKFold(n_splits=2, n_repeats=repeats, random_state=0)
        options = {"checkpoint": tmp_path, "progress": lambda *counts: calls.append(counts)}
        resumed = op.compare(MODELS, *data, THREAT, cv, **options)
    assert calls[7:] == [(8, 8), (9, 12), (10, 12), (11, 12), (12, 12)]
    assert resumed.table.equals(op.compare(MODELS, *data, THREAT, cv).table)
    with pytest.raises(ValueError, match="other settings"):
        op.compare(MODELS, *data, THREAT, 4, checkpoint=tmp_path)


def test_a_checkpoint_knows_a_lambda_by_its_code(data, tmp_path):
    def run(function):
        model = make_pipeline(FunctionTransformer(function), Ridge())
        return op.compare({"mapped": model}, *data, THREAT, checkpoint=tmp_path).table

    first, resumed = [run(lambda X: 2 * X) for _ in range(2)]
    assert first.equals(resumed)
    with pytest.raises(ValueError, match="other settings"):
        run(lambda X: 3 * X)


def test_curves_equal_comparisons_at_other_radii(data):
    result = op.compare({"$a_b$": Ridge(), "_c": Ridge(9)}, *data, THREAT)
    radius = result.break_even_radii["_c"]
    there = op.compare({"_c": Ridge(9)}, *data, op.Threat(radius=radius)).table
    assert there["adversarial_risk"]["_c"] == pytest.approx(result.baseline_risk)
    assert result.curve([radius])["adversarial_risk"][1] == pytest.approx(result.baseline_risk)
    assert result.plot().get_yticklabels()[0].get_text() == r"\$a_b\$"
    assert len(result.plot_curves().get_legend().get_texts()) == 3


def test_parallel_and_resumed_runs_give_the_same_table(data, tmp_path):
    def stop(done, total):
        if done == 4:
            raise KeyboardInterrupt

    expected, calls = op.compare(MODELS, *data, THREAT).table, []
    with joblib.parallel_config(backend="threading"):
        assert op.compare(MODELS, *data, THREAT, n_jobs=2).table.equals(expected)
    with pytest.raises(KeyboardInterrupt):
        op.compare(MODELS, *data, THREAT, checkpoint=tmp_path, progress=stop)
    options = {"checkpoint": tmp_path, "progress": lambda *counts: calls.append(counts)}
    assert op.compare(MODELS, *data, THREAT, **options).table.equals(expected)
    assert calls == [(done, 10) for done in range(5, 11)]
    with pytest.raises(ValueError, match="other settings"):
        op.compare(MODELS, data[0], -data[1], THREAT, checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": [Ridge()]}, "map names"),
        ({"models": {"f": np.sum}}, "use audit"),
        ({"models": {"f": FrozenEstimator(Ridge().fit(np.eye(6), range(6)))}}, "use audit"),
        ({"models": {"f": Ridge(-1)}}, "No model is left.*alpha"),
        ({"y": np.ones(3)}, "y has 3"),
        ({"cv": 1}, "whole number"),
        ({"cv": 41}, "fewer folds"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0], [0])]}, "no training rows"),
        ({"groups": [1, 2]}, "one label"),
        ({"groups": [None, *range(39)]}, "no group"),
        ({"threat": 0.1}, "not a Threat"),
    ],
)
def test_bad_input(data, change, message):
    with pytest.raises(ValueError, match=message):
        op.compare(**{"models": MODELS, "X": data[0], "y": data[1], "threat": THREAT} | change)
