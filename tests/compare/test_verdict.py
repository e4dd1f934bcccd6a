import pickle

import joblib
import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter
from sklearn.dummy import DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import overparam as op
from overparam.estimators import TunedRegressor
from overparam.losses import SquaredError
from overparam.store import Checkpoint

THREAT = op.Threat(radius=0.01)
MODELS = {"mean": TunedRegressor("mean"), "min-norm": op.MinNormRegressor(), "ridge": Ridge(10)}


def signal(seed=0, n=40, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, X[:, 0] + noise * rng.normal(size=n)


def twins_with_gaps(rng, noise):
    table = np.tile(noise[:24], (2, 1))
    table[np.arange(48), rng.integers(1, noise.shape[1], size=48)] = np.nan
    return table, {}


def subjects(rng, noise):
    groups = rng.permutation(48) // 4
    return noise[groups] + 0.2 * rng.normal(size=noise.shape), {"groups": groups}


def series(rng, noise):
    walks = noise.cumsum(axis=0)
    trends = noise + np.outer(np.arange(48) / 10, noise[0])
    return rng.choice([walks, walks.cumsum(axis=0), trends, lfilter([1], [1, -0.9], noise, 0)]), {}


@pytest.mark.parametrize("rows", [lambda _, noise: (noise, {}), twins_with_gaps, subjects, series])
def test_noise_rarely_beats_the_mean(rows):
    models = {"fit": make_pipeline(SimpleImputer(), Ridge())}
    claims = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        table, told = rows(rng, rng.normal(size=(48, 30 if seed % 2 else 5)))
        result = op.compare(models, table[:, 1:], table[:, 0], THREAT, 3, **told)
        claims += result.recommended == "fit"
    assert claims <= 2


@pytest.mark.parametrize("kind", ["walks", "seasons"])
def test_signal_in_serial_rows_is_found(kind):
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(80, 3)).cumsum(axis=0)
    X = walks if kind == "walks" else np.sin(np.outer(np.arange(80), [0.3, 0.4, 0.5]))
    result = op.compare(MODELS, X, X[:, 0] + 0.2 * rng.normal(size=80), THREAT)
    assert (result.scheme, result.beats_baseline) == ("time", True)


def test_shuffling_serial_rows_by_hand_makes_no_claim():
    walks = np.random.default_rng(0).normal(size=(100, 21)).cumsum(axis=0)
    X, y, cv = walks[:, 1:], walks[:, 0], KFold(5, shuffle=True, random_state=0)
    result = op.compare(MODELS, X, y, THREAT, cv)
    assert result.table["rmse"][result.best] < 0.6 * result.table["rmse"]["mean"]
    assert (result.recommended, result.beats_baseline) == ("mean", False)
    assert "cv='time'" in result.verdict
    assert op.compare(MODELS, X, y, THREAT, "time").scheme == "time"
    assert op.compare(MODELS, X, X[:, 0] + np.sin(y), THREAT, cv).beats_baseline


def test_a_real_signal_with_an_unsure_lead_is_recommended_with_that_doubt():
    result = op.compare(MODELS, *signal(), op.Threat(radius=0.55))
    assert result.recommended == result.best != "mean"
    assert not result.beats_baseline
    assert result.standings["mean"] == "not clearly worse"
    assert "not clearly better than predicting the mean" in result.verdict


def test_tuning_is_told_of_twins_behind_an_imputer():
    rng = np.random.default_rng(0)
    table, _ = twins_with_gaps(rng, rng.normal(size=(48, 60)))
    models = {"ridge": make_pipeline(SimpleImputer(), TunedRegressor("ridge", THREAT))}
    X, y = table[:, 1:], table[:, 0]
    told = op.compare(models, X, y, THREAT, groups=np.arange(48) % 24)
    assert op.compare(models, X, y, THREAT).table.equals(told.table)


def test_a_far_larger_error_is_worse_though_one_row_holds_it_all():
    X, y = signal()
    X[0, 1:] = 1e5
    first = make_pipeline(FunctionTransformer(lambda X: X[:, :1]), Ridge())
    result = op.compare({"first": first, "all": Ridge()}, X, y, THREAT)
    excess = result.difference("all", "first")
    assert excess.value < 2 * excess.standard_error
    assert result.standings == {"first": "best", "all": "worse"}


def test_fits_that_differ_by_rounding_differ_by_zero():
    result = op.compare({"a": Ridge(), "b": Ridge(solver="svd")}, *signal(), THREAT)
    assert not np.array_equal(result.errors["a"].worst, result.errors["b"].worst)
    assert not result.table.filter(like="difference").any(axis=None)
    assert result.standings == {"a": "best", "b": "tied"}


def test_a_significant_difference_that_is_tiny_is_a_tie():
    X, y = signal(n=200)
    result = op.compare({"a": Ridge(100), "b": Ridge(100.01)}, X, y, THREAT)
    assert result.difference("b", "a").p_value < 0.01
    assert result.standings == {"a": "best", "b": "tied"}


def test_an_error_of_rounding_is_zero():
    X, _ = signal()
    result = op.compare(MODELS, X, 0.1 * X[:, 0] + 7, op.Threat(radius=0))
    assert result.table["rmse"]["min-norm"] == 0
    assert "(RMSE 0, against 0 on" in result.verdict


@pytest.mark.parametrize("seed", range(6))
def test_the_verdict_ignores_the_order_of_columns_and_of_labelled_rows(seed):
    rng = np.random.default_rng(seed)
    X, y = signal(seed, noise=[0.3, 2, 30][seed % 3])
    if seed % 2:
        X, y = X.cumsum(axis=0), y.cumsum()
    X[-3:], y[-3:] = X[:3], y[:3]
    rows, columns, times = rng.permutation(40), rng.permutation(4), np.arange(40)
    told = {"times": times, "groups": times // 2} if seed > 2 else {"times": times}
    for cv in 5, "loo":
        expected = op.compare(MODELS, X, y, THREAT, cv, **told)
        moved = {name: labels[rows] for name, labels in told.items()}
        found = op.compare(MODELS, X[rows][:, columns], y[rows], THREAT, cv, **moved)
        assert (found.verdict, found.standings) == (expected.verdict, expected.standings)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_standings_ignore_the_unit_of_the_target(unit):
    X, y = signal(noise=1.5)
    plain, scaled = (op.compare(MODELS, X, each, THREAT) for each in (y, unit * (y + 1000)))
    assert (scaled.standings, scaled.recommended) == (plain.standings, plain.recommended)


def test_the_baseline_leaves_out_whole_groups():
    (X, y), groups = signal(), np.minimum(np.arange(40) // 3, 9)
    means = cross_val_predict(DummyRegressor(), X, y, groups=groups, cv=LeaveOneGroupOut())
    result = op.compare(MODELS, X, y, THREAT, "loo", groups=groups)
    assert result.baseline_risk == pytest.approx(np.mean((y - means) ** 2))


def test_figures_and_words_come_from_the_loss(monkeypatch):
    class AbsoluteError(SquaredError):
        key, label, baseline_label = "mae", "MAE", "predicting the median"
        of_error = reported = reported_terms = staticmethod(np.asarray)
        baseline = staticmethod(lambda y: np.median(y, axis=0))

    monkeypatch.setattr("overparam.auditing._compare.SQUARED_ERROR", AbsoluteError())
    (X, y), cv = signal(), KFold(4)
    models = {"median": DummyRegressor(strategy="median"), "ridge": Ridge()}
    result = op.compare(models, X, y, op.Threat(radius=9), cv)
    errors = [np.abs(y - cross_val_predict(each, X, y, cv=cv)).mean() for each in models.values()]
    assert list(result.table["mae"]) == pytest.approx(errors)
    assert result.recommended == "median"
    assert "predicting the median (MAE" in result.verdict


def test_a_comparison_pickles():
    result = op.compare(MODELS, *signal(), THREAT)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def released_folder(folder, models, X, y, threat=THREAT, factor=2):
    """Write four of five folds as 0.1 did, with the errors of the second times a factor."""
    store = Checkpoint(folder, {"digest of the models, data and folds": "c0ffee"})
    for fold, (train, test) in enumerate(list(KFold(5).split(X))[:4]):
        for number, model in enumerate(models.values()):
            found = op.audit(model.fit(X[train], y[train]), X[test], y[test], threat)
            errors = np.array([found.error, found.worst_error, found.worst_error])[..., None]
            record = {"errors": (errors * factor ** (fold == 1)).tolist(), "methods": ["affine"]}
            store.put(f"c0ffee-{number}-{joblib.hash([test.tobytes(), train.tobytes()])}", record)


def test_a_released_checkpoint_keeps_its_folds_and_the_pieces_that_still_hold(tmp_path):
    X, y = signal()
    released_folder(tmp_path, {"kept": Ridge(1), "changed": Ridge(2)}, X, y)
    models = {"kept": Ridge(1), "changed": Ridge(30)}
    resumed = op.compare(models, X, y, THREAT, checkpoint=tmp_path).folds["risk"]
    fresh = op.compare(models, X, y, THREAT, KFold(5)).folds["risk"]
    assert list(resumed / fresh) == pytest.approx([1, 4, 1, 1, 1] + [1] * 5)
    with pytest.raises(ValueError, match="other settings"):
        op.compare(models, X, y[::-1], THREAT, checkpoint=tmp_path)


def test_a_released_checkpoint_gives_the_verdict_of_a_fresh_run(tmp_path):
    (X, y), threat, models = signal(), op.Threat(radius=0.55), {"ridge": Ridge()}
    released_folder(tmp_path, models, X, y, threat, factor=1)
    resumed = op.compare(models, X, y, threat, checkpoint=tmp_path)
    fresh = op.compare(models, X, y, threat, KFold(5))
    assert resumed.verdict == fresh.verdict
    for part in "held_out", "curve":
        assert_frame_equal(getattr(resumed, part)(), getattr(fresh, part)())


def test_corn_under_a_threat_that_leaves_only_the_mean(cli, public_data):
    options = ["--variable=Xcal3", "--target=ycal", "--radius=.04", "--repeats=1"]
    models = ["--model", "mean", "--model", "min-norm", "--model", "ridge", "--model", "lasso"]
    run = cli("audit", public_data("corn_instruments.mat"), *options, *models, "--jobs", 1)
    words = {line.split()[0]: line.split(")")[-1].strip() for line in run.out.splitlines() if line}
    assert [words[name] for name in ("min-norm", "ridge", "lasso")] == ["worse", "tied", "tied"]
    assert "0 (0 to 0)" in run.out


def test_a_model_that_beats_the_mean_on_remeasured_rows_is_recommended():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y, again = X[:, 0] + 0.8 * rng.normal(size=400), X + 0.7 * rng.normal(size=X.shape)
    threat = op.Threat.from_pairs(X[:200], again[:200])
    models = {"mean": DummyRegressor(), "line": op.MinNormRegressor()}
    found = op.compare(models, X, y, threat)
    assert (found.best, found.recommended, found.beats_baseline) == ("mean", "line", False)
    expected = found.remeasured_rmse["line"]
    assert expected == pytest.approx(np.sqrt(np.mean((y - again[:, 0]) ** 2)), rel=0.1)
    assert found.verdict.startswith("Use the line model")
    assert f"RMSE {expected:#.3g}" in found.verdict
    assert op.compare(models, X, y, threat + op.Threat(radius=0.01)).recommended == "mean"
    assert op.compare(models, X, rng.permutation(y), threat).recommended == "mean"
