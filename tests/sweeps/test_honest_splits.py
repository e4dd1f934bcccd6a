"""Nothing leaks from a table's test rows, and the findings claim only what the data support."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline

import overparam as op
from overparam.solvers import Size
from overparam.sweeps import repeat_seed

RISKS = ["train_risk", "risk", "adversarial_risk"]
SOURCES = [op.Columns, op.RandomFeatures, op.Forests]
every_source = pytest.mark.parametrize("make", SOURCES)


def run(source, sizes, **options):
    return op.sweep(source, n_features=sizes, **{"repeats": 2, "n_jobs": 1} | options)


def noise(kind, seed, n=60, m=30):
    """Return unrelated inputs and targets whose rows are tied together, and what says so."""
    rng = np.random.default_rng(seed)
    X, y, options = rng.normal(size=(n, m)), rng.normal(size=n), {}
    labels = rng.permutation(n) // 3
    if kind in ("duplicated", "gaps"):
        X, y = X[labels], y[labels]
    if kind == "gaps":
        X[np.arange(n), rng.integers(m, size=n)] = np.nan
        options = {"impute": "mean"}
    if kind == "grouped":
        X, y, options = X[labels] + X[::-1] / 9, y[labels] + y[::-1] / 9, {"groups": labels}
    if kind in ("serial", "dated"):
        X, y = X.cumsum(axis=0), y.cumsum()
    if kind == "dated":
        times = rng.permutation(n)
        X, y, options = X[times], y[times], {"times": times}
    return X, y, options


KINDS = ["independent", "duplicated", "gaps", "grouped", "serial", "dated"]


@pytest.mark.parametrize("kind", KINDS)
def test_noise_is_rarely_said_to_beat_the_mean(kind):
    claims = 0
    for seed in range(20):
        X, y, options = noise(kind, seed)
        findings = run(op.Columns(X, y, **options), [1, 5, 30], repeats=6).findings()
        claims += findings.best is not None
    assert claims <= 1


def test_signal_is_said_to_beat_the_mean():
    for seed in range(10):
        X, y, _ = noise("independent", seed, m=5)
        findings = run(op.Columns(X, X.sum(axis=1) + y), [1, 5], repeats=10).findings()
        assert (findings.beats_baseline, findings.best.size) == (True, 5)


def test_a_gain_that_is_sure_but_tiny_is_none():
    curve = run(op.Isotropic(signal=0.1, coef="constant"), [1], n_samples=20_000)
    assert (curve.table["risk"] < curve.table["baseline_risk"]).all()
    assert "No size clearly beats predicting the mean" in str(curve.findings())


@every_source
@pytest.mark.parametrize("kind", KINDS[1:])
def test_tied_rows_stay_on_one_side(make, kind):
    X, y, options = noise(kind, 0)
    source = make(X, y, **options)
    for repeat in range(3):
        draw = source.draw([Size(source.sample_limit, 3)], repeat_seed(0, repeat))
        labels = options.get(
            "groups", options.get("times", np.arange(60) if kind == "serial" else y)
        )
        assert not set(labels[draw.train]) & set(labels[draw.test])
        if kind in ("serial", "dated"):
            assert labels[draw.train].max() < labels[draw.test].min()


@every_source
def test_a_test_set_loses_its_twins_and_group_mates_from_training(make):
    X, y, _ = noise("independent", 0, n=30)
    assert make(X[:20], y[:20], test=(X[15:], y[15:])).sample_limit == 15
    groups = np.arange(30) // 4
    assert (
        make(X[:22], y[:22], test=(X[22:], y[22:], groups[22:]), groups=groups[:22]).sample_limit
        == 20
    )
    with pytest.raises(ValueError, match="Nothing is left to train on"):
        make(X, y, test=(X, y))
    with pytest.raises(ValueError, match="groups_test"):
        make(X[:22], y[:22], test=(X[22:], y[22:]), groups=groups[:22])


@pytest.mark.parametrize("rule", ["mean", "median"])
def test_imputation_and_scaling_know_only_the_training_rows(rule):
    X, y, _ = noise("independent", 0, n=30, m=50)
    X = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, np.exp(X))
    source = op.Columns(X, y, impute=rule, standardize=True)
    for row in run(source, [50], threats=op.Threat(radius=0.1)).table.itertuples():
        draw = source.draw([Size(24, 50)], repeat_seed(0, row.repeat))
        divisors = np.nanstd(X[draw.train], axis=0)
        inputs = SimpleImputer(strategy=rule).fit(X[draw.train]).transform(X) / divisors
        inputs, targets = inputs - inputs[draw.train].mean(axis=0), y - y[draw.train].mean()
        coef = np.linalg.lstsq(inputs[draw.train], targets[draw.train], rcond=1e-12)[0]
        errors, shift = abs(inputs @ coef - targets)[draw.test], 0.1 * abs(coef / divisors).sum()
        expected = np.mean(errors**2), np.mean((errors + shift) ** 2)
        assert (row.risk, row.adversarial_risk) == pytest.approx(expected)


@every_source
def test_other_test_rows_leave_the_model_as_it_is(make):
    X, y, _ = noise("independent", 0, n=30, m=8)
    X[:20, 0] = X[::3, 1] = np.nan
    options = {"impute": "mean"} | ({} if make is op.Forests else {"standardize": True})
    models = []
    for X_test in (X[20:], 50 * X[20:] + 9):
        source = make(X[:20], y[:20], test=(X_test, y[20:]), **options)
        curve = run(source, [8], repeats=1, threats=op.Threat())
        kept = op.rebuild(curve, source)
        errors = kept.model.predict(kept.X_test) - kept.y_test
        assert curve.table["risk"][0] == pytest.approx(np.mean(errors**2))
        models.append(kept.model.predict(np.nan_to_num(X)))
    assert_allclose(*models)


@settings(max_examples=12)
@given(seed=st.integers(0, 999), make=st.sampled_from(SOURCES[:2]), order=st.integers(0, 12))
def test_standardized_sweeps_do_not_depend_on_units_or_offsets(seed, make, order):
    X, y, _ = noise("independent", seed, n=20, m=25)
    rng = np.random.default_rng(seed)
    changed = (X + rng.normal(0, 100, 25)) * 10.0 ** rng.uniform(-order, order, 25)
    plain, other = (run(make(each, y, standardize=True), [4, 25]).table for each in (X, changed))
    assert_allclose(other[RISKS], plain[RISKS], rtol=1e-3, atol=1e-12)


@settings(max_examples=12)
@given(seed=st.integers(0, 999))
def test_the_full_model_does_not_depend_on_the_order_of_rows_or_columns(seed):
    X, y, _ = noise("independent", seed, n=20, m=25)
    frame, rng = pd.DataFrame(X).add_prefix("x"), np.random.default_rng(seed)
    threat = op.Threat(2, 0.1, scale=pd.Series(rng.random(25), frame.columns))
    tables = []
    for rows, columns in ((np.arange(15), np.arange(25)), map(rng.permutation, (15, 25))):
        test = frame.iloc[15:, columns], y[15:]
        source = op.Columns(frame.iloc[rows, columns], y[rows], test=test, standardize=True)
        tables.append(run(source, [25], threats=threat).table[RISKS])
    assert_allclose(*tables, atol=1e-12)


def test_a_sweep_with_nothing_random_has_one_repeat():
    X, y, _ = noise("independent", 0, m=8)
    given, shuffled = (op.Columns(X[:40], y[:40], o, (X[40:], y[40:])) for o in ("given", "random"))
    for source, options, repeats in [
        (given, {}, 1),
        (given, {"estimator": Ridge()}, 1),
        (given, {"estimator": SGDRegressor(tol=None, max_iter=3)}, 3),
        (given, {"n_samples": 30}, 3),
        (shuffled, {}, 3),
    ]:
        curve = run(source, [2, 8], repeats=3, **options)
        assert curve.table["repeat"].nunique() == curve.settings["repeats"] == repeats
    assert not run(given, [2, 8]).plot().collections


@every_source
@pytest.mark.parametrize("y", [np.full(60, 3.3), 0.1 * np.arange(60) + (1 - 0.1 * np.arange(60))])
def test_a_constant_target_is_refused(make, y):
    with pytest.raises(ValueError, match="target is constant"):
        make(noise("independent", 0)[0], y)


def sweep_of(cli, frame, *options):
    frame.to_csv("data.csv", index=False)
    return cli("sweep", "data.csv", "--target", "y", "--repeats", 5, "--jobs", 1, *options)


def found(result):
    assert result.status == 0, result.err
    return json.loads(result.out)


@pytest.mark.parametrize("kind", ["gaps", "grouped", "dated", "identified"])
def test_the_command_finds_no_signal_in_noise(cli, kind):
    X, y, known = noise(kind, 1, m=4 if kind == "identified" else 100)
    frame, options = pd.DataFrame(X).add_prefix("x").assign(y=y), []
    if kind == "gaps":
        options = ["--missing", "mean"]
    elif kind == "grouped":
        frame["plant"], options = [f"p{label}" for label in known["groups"]], ["--groups", "plant"]
    elif kind == "dated":
        frame["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(known["times"], "D")
    else:
        frame = frame.sort_values("y").assign(sample_id=1001 + np.arange(60))
    result = found(sweep_of(cli, frame, *options, "--sizes", f"1,{X.shape[1]}", "--json"))
    assert (result["best"], result["beats_baseline"]) == (None, False)
    assert result["largest"]["risk"] > 0.7 * result["baseline_risk"]


def test_rows_in_time_are_shuffled_on_request(cli):
    X, y, _ = noise("serial", 1, m=100)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    assert "--shuffle" in sweep_of(cli, frame, "--sizes", 100, "--json").err
    assert found(sweep_of(cli, frame, "--sizes", 100, "--json", "--shuffle"))["beats_baseline"]


def test_the_command_keeps_groups_out_of_a_test_file(cli):
    X, y, known = noise("grouped", 0)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, plant=known["groups"])
    is_tested = ~frame["plant"].duplicated()
    options = ["--groups", "plant", "--test", "test.csv", "--sizes", 5, "--json"]
    frame[is_tested].to_csv("test.csv", index=False)
    assert "Nothing is left to train on" in sweep_of(cli, frame[~is_tested], *options).err
    frame[is_tested & (frame["plant"] < 5)].to_csv("test.csv", index=False)
    assert found(sweep_of(cli, frame[~is_tested], *options))["summary"][0]["n_samples"] == 30


PLS = ["--model", "pls", "--components"]


@pytest.mark.parametrize("options", [[], ["--radius", 0.01], [*PLS, 4, "--radius", 0.01]])
def test_a_sum_of_shares_is_constant(cli, options):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(4), 40)
    frame = pd.DataFrame(shares).add_prefix("x").assign(y=shares[:, 0] + rng.normal(0, 0.02, 40))
    assert np.ptp(shares.sum(axis=1)) > 0
    plain, summed = (
        found(sweep_of(cli, each, "--sizes", each.shape[1] - 1, *options, "--json"))["summary"][0]
        for each in (frame, frame.assign(total=shares.sum(axis=1)))
    )
    for column in (*RISKS, "coef_norm", "rank"):
        assert summed[column] == pytest.approx(plain[column])
    assert summed["adversarial_risk"] < 0.01


def test_the_commands_pls_is_that_of_scikit_learn(cli):
    X, y, _ = noise("independent", 0)
    expected = run(op.Columns(X, y), [10], estimator=PLSRegression(3, scale=False), repeats=5)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    (row,) = found(sweep_of(cli, frame, *PLS, 3, "--sizes", 10, "--no-scale", "--json"))["summary"]
    assert row["adversarial_risk_upper"] == pytest.approx(expected.summary()["adversarial_risk"][0])


@pytest.mark.parametrize("options", [[], ["--vary", "samples"], ["--no-scale"], [*PLS, 9]])
def test_one_temperature_in_two_units_counts_once(cli, options):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(30, 6))
    frame = pd.DataFrame(factors[:, 1:] @ rng.normal(size=(5, 60))).add_prefix("x")
    frame = frame.assign(C=factors[:, 0] / 100, y=factors.sum(axis=1) + rng.normal(0, 0.2, 30))
    sizes = ["--sizes", "12,24" if "samples" in options else 62]
    twice, kelvin = (
        found(sweep_of(cli, frame.assign(K=frame["C"] + offset), *sizes, *options, "--json"))
        for offset in (0, 273.15)
    )
    for column in RISKS:
        assert kelvin["summary"][-1][column] == pytest.approx(twice["summary"][-1][column], 1e-5)
    assert kelvin["summary"][-1]["adversarial_risk"] < 0.2
    assert kelvin["summary"][-1]["rank"] == (None if "pls" in options else 6)


def test_the_commands_refuse_a_constant_target(cli):
    result = sweep_of(cli, pd.DataFrame(noise("independent", 0)[0]).add_prefix("x").assign(y=2.5))
    assert (result.status, "constant" in result.err) == (2, True)
    for options in ([], ["--theory-only"]):
        result = cli("simulate", "isotropic", "--signal", 0, "--noise", 0, "--samples", 9, *options)
        assert (result.status, "--signal or --noise" in result.err) == (2, True)


def test_equal_rows_count_once_in_the_threshold():
    X, y, _ = noise("duplicated", 0)
    wide = run(op.Columns(X, y), [5, 12, 15, 19, 30], repeats=15).findings()
    assert wide.peak.size == wide.threshold == 15
    tall = run(op.Columns(X, y), 12, n_samples=[8, 13, 20, 35, 48], repeats=15).findings()
    assert 18 <= tall.threshold <= 22
    assert tall.peak.size == 20


def test_fewer_samples_are_never_best():
    call = {"n_samples": [5, 12, 20, 23], "repeats": 15}
    findings = run(op.Isotropic(signal=3), 20, **call).findings()
    assert (findings.peak.size, findings.best) == (20, None)
    assert "the minimum-norm fit's peak" in str(findings)
    assert "best" not in str(findings).lower()
    ridge = run(op.Isotropic(signal=3), 20, estimator=op.MinNormRegressor(2), **call).findings()
    assert (ridge.peak, ridge.beats_baseline) == (None, True)
    assert "minimum-norm" not in str(ridge)


def test_an_exact_fit_has_no_error_and_no_peak_made_of_rounding():
    X = np.random.default_rng(0).normal(size=(80, 12))
    source = op.Columns(X, X[:, :3] @ [1.0, 2.0, 3.0], order="given")
    curve = run(source, range(1, 13))
    found = curve.findings()
    assert (found.best.size, found.best.risk, found.peak) == (3, 0, None)
    assert "3 features (RMSE 0)" in str(found)
    assert curve.plot().get_ylim()[0] > 1e-4
    by_rows = op.sweep(source, n_samples=[13, 14, 20, 40, 64], repeats=2, n_jobs=1).findings()
    assert (by_rows.peak, by_rows.largest.risk) == (None, 0)


def test_columns_that_add_nothing_do_not_make_a_better_size():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 2))
        y = X.sum(axis=1) + 0.1 * rng.normal(size=60)
        source = op.Columns(np.c_[X, X @ rng.normal(size=(2, 8))], y, order="given")
        assert run(source, range(1, 11)).findings().best.size == 2


@pytest.mark.parametrize("to_index", [pd.DatetimeIndex, lambda days: days.to_period()])
def test_dates_in_the_index_order_shuffled_rows(to_index):
    rng = np.random.default_rng(0)
    days = to_index(pd.date_range("2024-01-01", periods=80))
    walks = pd.DataFrame(rng.normal(size=(80, 21)).cumsum(axis=0), index=days)
    walks = walks.sample(frac=1, random_state=0)
    source = op.Columns(walks.iloc[:, 1:], walks[0])
    kept = op.rebuild(curve := run(source, [5, 20], repeats=5), source, 20)
    assert set(kept.y_test) == set(walks[0].sort_index().iloc[-16:])
    assert not curve.findings().beats_baseline


@pytest.mark.parametrize("estimator", [None, make_pipeline(op.MinNormRegressor())])
def test_standardizing_does_not_turn_float32_rounding_into_a_direction(estimator):
    rng = np.random.default_rng(0)
    x, celsius = rng.normal(size=100), 20 + 5 * rng.normal(size=100)
    X, y = np.c_[x, celsius, celsius + 273.15].astype(np.float32), x + 0.1 * rng.normal(size=100)
    both, one = (op.Columns(table, y, standardize=True) for table in (X, X[:, :2]))
    curve, expected = run(both, [3], estimator=estimator), run(one, [2]).table
    assert_allclose(curve.table[RISKS], expected[RISKS], rtol=1e-3)
    kept = op.rebuild(curve, both, estimator=estimator)
    result = op.audit(kept.model, kept.X_test, kept.y_test, both.default_threat())
    assert result.adversarial_risk == pytest.approx(expected["adversarial_risk"][0], rel=1e-3)
