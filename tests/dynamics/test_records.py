"""Gaps, short records, and copies on both sides of a split."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter

from overparam import NARX, Threat, chen_system, narx_sweep
from overparam.dynamics import split_records

QUICK = {"n_features": [5], "repeats": 1, "n_jobs": 1, "threats": []}
PARTS = [slice(0, 60), slice(70, 130), slice(140, 200)]


def plant(n=200, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal(n)
    return u, lfilter([0, 1], [1, -0.9], u) + lfilter([0.01], [1, -0.9], rng.standard_normal(n))


U, Y = plant()
IS_KEPT = np.isin(np.arange(200), np.r_[tuple(PARTS)])
PIECES = [U[part] for part in PARTS], [Y[part] for part in PARTS]


def with_gaps(signal):
    return np.where(IS_KEPT, signal, np.nan)


def split(u, y, test=None, test_size=0.4):
    return split_records(u, y, 2, 2, test, test_size)


def joined(records):
    return np.concatenate([record.y[:, 0] for record in records])


@pytest.mark.parametrize(
    ("u", "y"),
    [
        (with_gaps(U), with_gaps(Y)),
        (with_gaps(U), Y),
        (U, pd.Series(with_gaps(Y)).astype("Float64")),
        (U, np.ma.masked_array(Y, ~IS_KEPT)),
        (list(U), [value if kept else None for value, kept in zip(Y, IS_KEPT, strict=True)]),
    ],
    ids=["both", "input", "pandas", "masked", "None"],
)
def test_a_gap_ends_a_record(u, y):
    model = NARX().fit(u, y)
    assert_array_equal(model.regressor_.coef_, NARX().fit(*PIECES).regressor_.coef_)
    predicted = model.predict(u, y)
    assert_array_equal(np.isnan(predicted), ~IS_KEPT)
    assert np.nanmean((predicted - Y) ** 2) ** 0.5 == pytest.approx(0.01, rel=0.15)
    assert model.score(u, y) == model.score(*PIECES)


@pytest.mark.parametrize(
    "index",
    [
        np.arange(200),
        0.1 * np.arange(200),
        pd.date_range("2020-03-28", periods=200, freq="h", tz="Europe/Paris"),
        pd.period_range("2000-01", periods=200, freq="M"),
        pd.bdate_range("2020", periods=200),
        pd.timedelta_range(0, periods=200, freq="ms"),
    ],
    ids=["count", "seconds", "hours", "months", "working days", "milliseconds"],
)
def test_rows_that_were_dropped_from_a_table_are_a_gap(index):
    table = pd.DataFrame({"u": U, "y": with_gaps(Y)}, index).dropna()
    with pytest.warns(UserWarning, match=r"jumps in 2 place.*reset_index\(drop=True\) on both"):
        model = NARX().fit(table["u"], table["y"])
    assert_array_equal(model.regressor_.coef_, NARX().fit(*PIECES).regressor_.coef_)
    advised = NARX().fit(*(table[name].reset_index(drop=True) for name in "uy"))
    with pytest.raises(ValueError, match="cannot cross"):
        model.simulate(table["u"], Y[:2])
    assert_array_equal(
        advised.regressor_.coef_, NARX().fit(U[IS_KEPT], Y[IS_KEPT]).regressor_.coef_
    )


@pytest.mark.parametrize(
    "index", [pd.bdate_range("2020", periods=200), np.random.default_rng(0).permutation(200)]
)
def test_an_index_that_is_no_clock_makes_no_gaps(index):
    assert split(U, pd.Series(Y, index)).n_samples == 118


def test_rows_dropped_all_over_a_table_are_gaps():
    y = np.where(np.random.default_rng(0).uniform(size=200) < 0.25, np.nan, Y)
    table = pd.DataFrame({"u": U, "y": y}).dropna()
    with pytest.warns(UserWarning, match="jumps in|too short"):
        found, expected = NARX().fit(table["u"], table["y"].to_numpy()), NARX().fit(U, y)
    assert_array_equal(found.regressor_.coef_, expected.regressor_.coef_)


def test_records_stacked_under_keys_stay_apart():
    u, y = (pd.concat(map(pd.Series, parts), keys=["a", "b", "c"]) for parts in PIECES)
    with pytest.warns(UserWarning, match="jumps in 2 place"):
        assert_array_equal(NARX().fit(u, y).regressor_.coef_, NARX().fit(*PIECES).regressor_.coef_)


def test_a_signal_that_repeats_itself_is_refused_and_one_period_is_not():
    u, y = np.tile(U[:40], 5), np.tile(Y[:40], 5)
    with pytest.raises(ValueError, match="one period"):
        split(u, y)
    assert split(u[:40], y[:40]).n_samples == 22


def test_signals_with_times_are_not_paired_by_position():
    times = pd.date_range("2020", periods=200, freq="min")
    u, y = pd.Series(U, times), pd.Series(Y, times)
    with pytest.raises(ValueError, match=r"u\.align\(y, axis=0\).*u\.to_numpy\(\)"):
        NARX().fit(u[5:], y[:-5])
    aligned, expected = NARX().fit(*u[5:].align(y[:-5], axis=0)), NARX().fit(U[5:-5], Y[5:-5])
    assert_array_equal(aligned.regressor_.coef_, expected.regressor_.coef_)
    assert NARX().fit(u[5:].to_numpy(), y[:-5]).score(U, Y) < 0.5
    for order in (np.arange(200)[::-1], np.random.default_rng(0).permutation(200)):
        with pytest.raises(ValueError, match=r"sort_index\(\) on both"):
            NARX().fit(u.iloc[order], y.iloc[order])
        model = NARX().fit(u.iloc[order].sort_index(), y.iloc[order].sort_index())
        assert_array_equal(model.regressor_.coef_, NARX().fit(U, Y).regressor_.coef_)


def test_an_audit_attacks_each_part_and_keeps_the_layout():
    model, threat = NARX().fit(U, Y), Threat(2, 0.1)
    whole, parts = model.audit(with_gaps(U), Y, threat), model.audit(*PIECES, threat)
    for name in ("risk", "adversarial_risk", "adversarial_risk_upper", "linear_risk"):
        assert getattr(whole, name) == getattr(parts, name)
    for name in ("y_pred", "y_adv", "u_adv", "envelope"):
        assert_array_equal(getattr(whole, name)[IS_KEPT], np.concatenate(getattr(parts, name)))
    assert np.isfinite(model.audit(U, with_gaps(Y), threat).plot().get_ylim()).all()


def test_a_simulation_refuses_a_gap_with_advice_that_works():
    model, u = NARX().fit(U, Y), with_gaps(U)
    with pytest.raises(ValueError, match=r"predict\(u, y, steps=len\(y\)\)"):
        model.simulate(u, Y[:2])
    runs = model.simulate(PIECES[0], [y[:2] for y in PIECES[1]])
    assert_allclose(model.predict(u, Y, steps=len(Y))[IS_KEPT], np.concatenate(runs))


def test_records_too_short_for_the_lags_are_named_and_left_out():
    y = Y.copy()
    y[[50, 53]] = np.nan
    with pytest.warns(
        UserWarning, match="samples 0 to 0 of record 0; samples 51 to 52 of record 1"
    ):
        model = NARX().fit([U[:1], U], [Y[:1], y])
    expected = NARX().fit([U[:50], U[54:]], [Y[:50], Y[54:]])
    assert_array_equal(model.regressor_.coef_, expected.regressor_.coef_)


def test_a_sweep_cuts_each_part():
    found, expected = (narx_sweep(*data, **QUICK) for data in ((U, with_gaps(Y)), PIECES))
    assert_frame_equal(found.table, expected.table)
    assert found.baseline["risk"].item() ** 0.5 == pytest.approx(0.01, rel=0.2)


def test_records_too_short_to_cut_go_to_one_side_whole():
    found = split(list(U.reshape(40, 5)), list(Y.reshape(40, 5)))
    assert_array_equal(joined(found.train), Y[:120])
    assert_array_equal(joined(found.test), Y[120:])
    mixed = split([U[:4], U[4:196], U[196:]], [Y[:4], Y[4:196], Y[196:]])
    assert [len(record.y) for record in mixed.train + mixed.test] == [4, 115, 77, 4]


@pytest.mark.parametrize("digits", [None, 1])
@pytest.mark.parametrize(
    ("given", "test", "trained", "tested"),
    [
        (slice(200), slice(120, 200), slice(120), slice(120, 200)),
        (slice(150), slice(100, 200), slice(100), slice(100, 200)),
        (slice(120), slice(200), slice(120), slice(120, 200)),
    ],
    ids=["inside", "overlap", "around"],
)
def test_a_copy_is_kept_on_one_side(given, test, trained, tested, digits):
    y = Y if digits is None else Y.round(digits)
    with pytest.warns(UserWarning, match="both sides hold them"):
        found = split(U[given], y[given], test=(U[test], y[test]))
    assert_array_equal(joined(found.train), y[trained])
    assert_array_equal(joined(found.test), y[tested])


@pytest.mark.filterwarnings("ignore:Left out of the training records")
def test_a_copy_in_single_precision_or_among_the_records_is_found():
    found = split(U, Y, test=(U[120:], Y[120:].astype(np.float32)))
    assert_array_equal(joined(found.train), Y[:120])
    found = split([U[:150], U[100:]], [Y[:150], Y[100:]])
    assert not np.isin(joined(found.train), joined(found.test)).any()


def test_a_sweep_does_not_score_what_it_fitted():
    # One seed gives one signal, however long.
    train, test = chen_system(150), chen_system(50)
    options = QUICK | {"n_features": [1000], "free_run": False}
    with pytest.warns(UserWarning, match="samples 0 to 49 of record 0"):
        curve = narx_sweep(*train, test=test, **options)
    expected = narx_sweep(train[0][50:], train[1][50:], test=test, **options)
    assert_frame_equal(curve.table, expected.table)
    with pytest.raises(ValueError, match="test records repeat the training records"):
        narx_sweep(*train, test=train, **options)
    for test in (chen_system(50, seed=1), None):
        assert len(narx_sweep(*train, test=test, **QUICK).table) == 1


@pytest.mark.parametrize(
    "sensor", [lambda y: y.clip(-0.5, 0.5), np.rint, np.sign], ids=["saturated", "coarse", "binary"]
)
def test_levels_that_recur_by_chance_are_no_copies(sensor):
    u, y = plant(3000)
    found = split(u, sensor(y))
    assert_array_equal(joined(found.train + found.test), sensor(y))


def test_a_test_record_may_start_from_the_last_training_samples():
    assert_array_equal(joined(split(U[:120], Y[:120], test=(U[118:], Y[118:])).train), Y[:120])


@pytest.mark.filterwarnings("ignore:The index jumps")
def test_no_lag_reaches_across_a_sample_that_was_logged_twice():
    rows = np.sort(np.r_[:200, 20:200:20])
    twice = NARX().fit(pd.Series(U[rows], rows), pd.Series(Y[rows], rows))
    assert twice.audit(U, Y, Threat(), free_run=False).risk == pytest.approx(0.01**2, rel=0.3)
    seconds = np.arange(200) // 2
    coarse = NARX().fit(pd.Series(U, seconds), pd.Series(Y, seconds))
    assert_allclose(coarse.regressor_.coef_, NARX().fit(U, Y).regressor_.coef_)
