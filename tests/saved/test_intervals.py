import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import overparam as op
from benchmarks.predicting import (
    alarms,
    coverage,
    gaussian,
    grouped,
    markers,
    redundant,
    set_coverage,
    skewed,
    spectra,
    trained,
)
from overparam.saved._conformal import Calibration, units_needed


@given(st.integers(2, 400), st.sampled_from([0.5, 0.8, 0.9, 0.95, 0.975, 0.99]), st.integers(1, 3))
def test_the_half_width_is_the_conformal_order_statistic_and_repeats_are_no_more_data(
    n, level, repeats
):
    errors = np.random.default_rng(n).exponential(size=n)
    calibration = Calibration.of(np.tile(errors, repeats), np.tile(np.arange(n), repeats))
    rank = -(-(n + 1) * round(1000 * level) // 1000)
    assert calibration.half_width(level) == np.r_[np.sort(errors), math.inf][rank - 1]
    assert (rank <= n) == (n >= units_needed(level))


@given(st.floats(0.001, 0.99998))
def test_many_errors_are_stored_in_few_numbers_and_never_narrowed(level):
    errors = np.arange(1.0, 100_000)
    calibration = Calibration.of(errors, np.arange(len(errors)))
    assert len(calibration.levels) < 250
    assert -1e-3 <= calibration.half_width(level) - 100_000 * level <= 500


def test_one_large_group_neither_hides_nor_is_hidden():
    units = np.r_[np.arange(99), np.full(900, 99)]
    for errors in (1.0 + (units == 99), 1.0 + (units < 30)):
        assert Calibration.of(errors, units).half_width(0.9) == 2


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ((gaussian, 200, 5, ["min-norm"], 8), {"radius": 0.5}),
        ((grouped, 63, 30, ["ridge"], 10), {}),
        ((gaussian, 30, 29, ["min-norm"], 25), {}),
        ((gaussian, 30, 29, ["min-norm"], 20), {"cv": "loo"}),
        ((redundant, 30, 200, ["min-norm"], 10), {}),
    ],
)
def test_intervals_cover_clean_and_attacked_rows(case, options):
    ((clean, attacked),) = coverage(*case, **options).values()
    assert clean >= attacked >= 0.93


def test_an_unstable_fit_states_how_far_its_intervals_reach():
    rng = np.random.default_rng(0)
    X, y = gaussian(rng, 40, 29), rng.normal(size=30)
    model, _ = trained(X[:30], y, op.Threat(), ["min-norm"])
    lower, upper = model.predict_interval(X[30:])
    reach = [model.predict(X[30:]) - lower, upper - model.predict(X[30:])]
    assert np.ravel(reach) == pytest.approx(model.half_width())


def test_sets_cover_clean_and_attacked_rows_and_rule_classes_out():
    found = set_coverage(300, 4, 3, ["majority", "pls"], 4, distance=3, radius=0.2)
    assert found["majority"].tolist() == [1, 1, 3]
    clean, attacked, size = found["pls"]
    assert clean > attacked >= 0.93
    assert size < 2


def test_intervals_are_no_wider_than_the_threat_and_the_noise_require():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(3000, 3)), np.array([1.0, -2, 3])
    model, _ = trained(X, X @ coef + rng.normal(size=3000), op.Threat(radius=0.1), ["min-norm"])
    assert model.half_width(0.95) == pytest.approx(1.96 + 0.6, rel=0.03)
    assert model.half_width(0.5) == pytest.approx(0.674 + 0.6, rel=0.03)


def test_too_few_subjects_give_infinite_intervals_and_a_level_that_works():
    rng = np.random.default_rng(0)
    X = grouped(rng, 36, 2)
    model, _ = trained(X, rng.normal(size=36), op.Threat(), ["min-norm"], np.arange(36) // 3)
    with pytest.warns(UserWarning, match=r"of 19 independent samples.* had 12.*level=0\.923"):
        assert np.ravel(model.predict_interval(X[0])).tolist() == [-math.inf, math.inf]
    assert np.isfinite(model.predict_interval(X, 0.923)).all()


@pytest.mark.parametrize(
    "case", [(gaussian, 300, 4), (spectra, 50, 150), (grouped, 90, 100), (markers, 60, 200)]
)
def test_faults_are_flagged_and_ordinary_or_attacked_rows_are_not(case):
    clean, attacked, *faults = alarms(*case, draws=2)
    assert max(clean, attacked) <= 0.02
    assert min(faults) >= 0.98


def test_a_few_skewed_rows_give_few_false_alarms():
    assert alarms(skewed, 30, 3, draws=20)[:2].max() <= 0.03


def test_the_training_rows_of_a_wide_table_are_not_unusual():
    X = np.random.default_rng(0).normal(size=(40, 2000))
    model, _ = trained(X, X[:, 0], op.Threat(), ["mean"])
    assert not model.predict_table(X).table["unusual"].any()


def test_a_second_instrument_is_ordinary_only_if_the_threat_covers_it():
    rng, axis = np.random.default_rng(0), np.linspace(-1, 1, 100)
    X = spectra(rng, 260, 100)
    y = X[:, 40] - X[:, 70] + 0.02 * rng.normal(size=260)
    second = 1.03 * X + 2 + np.sin(20 * axis) + 0.01 * rng.normal(size=X.shape)
    other_product = second + 2 * np.exp(-(((axis - 0.3) / 0.03) ** 2))
    pairs = op.Threat.from_pairs(X[:10], second[:10])
    plain, guarded = (trained(X[:60], y[:60], each, ["pls"])[0] for each in (op.Threat(), pairs))
    assert plain.predict_table(second[60:]).table["unusual"].all()
    assert guarded.predict_table(other_product[60:]).table["unusual"].all()
    rows = guarded.predict_table(second[60:]).table
    assert rows["unusual"].mean() <= 0.02
    assert guarded.half_width() < 0.2 * y.std()
    assert ((rows["lower"] <= y[60:]) & (y[60:] <= rows["upper"])).mean() >= 0.93


def test_rows_are_judged_by_how_columns_go_together_and_by_constants():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 100))
    X = np.column_stack([a, b, a + b, np.full(100, 25.0)])
    model, _ = trained(X, a, op.Threat.relative(X), ["mean"])
    rows = [[1, 0.5, 1.5001, 25], [1, 0.5, 0.5, 25], [1, 0.5, 1.5, 26], [1e308, -1e308, 0, 25]]
    found = model.predict_table(rows)
    assert found.table["unusual"].tolist() == [False, True, True, True]
    assert (
        "  2: a change in a column that was constant in training (most of all in x3)."
        in found.notes
    )
