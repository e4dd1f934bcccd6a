"""Tables on which an audit could mistake rounding, leaks or labels for signal."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

FAST = ("--model", "mean", "--model", "min-norm", "--model", "lasso", "--repeats", 1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def audit(cli):
    def run(frame, *options):
        frame.to_csv("data.csv", index=False)
        done = cli("audit", "data.csv", "--target", "y", *options, "--json", "--jobs", 1)
        assert done.status == 0, done.err
        found = json.loads(done.out)
        return found | {"err": done.err, "models": pd.DataFrame(found["models"]).set_index("name")}

    return run


def noise(rng, n_samples, n_features):
    frame = pd.DataFrame(rng.normal(size=(n_samples, n_features))).add_prefix("x")
    return frame.assign(y=rng.normal(size=n_samples))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("scale", ["--scale", "--no-scale"])
def test_a_sum_of_shares_is_constant_in_every_model(audit, rng, dtype, scale):
    shares = pd.DataFrame(rng.dirichlet(np.ones(4), 40).astype(dtype), columns=list("abcd"))
    frame = shares.assign(total=sum(shares[c] for c in shares), y=shares.a + rng.normal(0, 0.1, 40))
    assert frame.total.nunique() > 1
    audit(frame, "--repeats", 1, scale, "--out", "out")
    coefficients = pd.read_csv("out/coefficients.csv", index_col=0)
    assert (coefficients.loc["total"] == 0).all()
    assert coefficients.abs().to_numpy().max() < 2


def test_one_temperature_in_two_units_adds_no_direction(audit, rng):
    factors = rng.normal(size=(30, 3))
    frame = pd.DataFrame(factors @ rng.normal(size=(3, 60))).add_prefix("x")
    frame = frame.assign(C=20 + 0.1 * factors[:, 0], y=factors[:, 1] + rng.normal(0, 0.2, 30))
    without, both = (
        audit(each, "--model", "min-norm")["models"]["adversarial_rmse"].item()
        for each in (frame, frame.assign(K=frame.C + 273.15))
    )
    assert both == pytest.approx(without, rel=0.01)


@pytest.mark.parametrize("sizes", [(1e-6, 1e6), (1e-15, 1)])
def test_least_squares_does_not_depend_on_units(audit, rng, sizes):
    frame = noise(rng, 300, 2)
    frame["y"] = frame.x0 + frame.x1 + 0.05 * frame.y
    options = ("--model", "min-norm", "--no-scale", "--repeats", 1)
    plain, graded = audit(frame, *options), audit(frame * [*sizes, 1], *options)
    assert_allclose(graded["models"]["adversarial_rmse"], plain["models"]["adversarial_rmse"])


def test_twins_match_on_the_cells_that_are_present(audit, rng):
    frame = pd.concat([noise(rng, 30, 80)] * 2, ignore_index=True)
    for row in range(60):
        frame.iloc[row, row] = np.nan
    found = audit(frame, *FAST, "--missing", "mean")
    assert "30 distinct rows" in found["assessed"]
    assert (found["recommended"], found["beats_mean"]) == ("mean", False)


def test_gaps_are_filled_from_the_training_rows_and_keep_the_radius(audit, rng):
    frame = noise(rng, 60, 1)
    frame["y"] += 3 * frame.x0
    frame.loc[:29, "x0"] = np.nan
    train, test = frame[:50], frame[50:]
    test.to_csv("test.csv", index=False)
    found = audit(train, "--model", "min-norm", "--missing", "mean", "--test", "test.csv")
    slope, intercept = np.polyfit(train.x0.fillna(train.x0.mean()), train.y, 1)
    worst = abs(test.y - slope * test.x0 - intercept) + 0.01 * train.x0.std(ddof=0) * abs(slope)
    assert found["models"]["adversarial_risk"].item() == pytest.approx(np.mean(worst**2))


def test_subjects_never_lie_on_both_sides_of_a_test_file(cli, rng):
    subjects = noise(rng, 12, 30).assign(subject=list("abcdefghijkl"))
    for name in ("train.csv", "test.csv"):
        scans = pd.concat([subjects] * 3, ignore_index=True)
        scans.iloc[:, :30] += rng.normal(0, 0.05, (36, 30))
        scans.to_csv(name, index=False)
    command = ("audit", "train.csv", "--target", "y", "--groups", "subject", *FAST[:6], "--json")
    refused = cli(*command, "--test", "test.csv")
    assert refused.status == 2
    assert "Nothing is left to train on" in refused.err
    assert "leave out --test" in refused.err
    assert not json.loads(cli(*command).out)["beats_mean"]


def test_a_counter_in_a_sorted_file_is_no_feature(audit, rng):
    frame = noise(rng, 50, 5).sort_values("y").assign(sample=np.arange(1001, 1051))
    found = audit(frame, *FAST)
    assert (found["n_features"], found["beats_mean"]) == (5, False)
    assert "sample" in found["err"]
    assert audit(frame, *FAST, "--keep", "sample")["n_features"] == 6


@pytest.mark.parametrize("order", ["ascending", "descending", "shuffled"])
def test_unrelated_walks_are_assessed_in_time_order(audit, rng, order):
    frame = noise(rng, 120, 20).cumsum().assign(date=pd.date_range("2020-01-01", periods=120))
    rows = {
        "ascending": frame,
        "descending": frame[::-1],
        "shuffled": frame.sample(frac=1, random_state=0),
    }
    found = audit(rows[order], *FAST[:6])
    assert "in time order" in found["assessed"]
    assert (found["recommended"], found["beats_mean"]) == ("mean", False)
    assert_allclose(found["models"]["risk"], audit(frame, *FAST[:6])["models"]["risk"])


def test_shuffling_serial_rows_on_request_earns_no_claim(audit, rng):
    found = audit(noise(rng, 120, 20).cumsum(), *FAST, "--shuffle")
    assert "shuffled" in found["assessed"]
    assert found["models"]["risk"].idxmin() != "mean"
    assert not found["beats_mean"]


def test_units_offsets_and_order_of_columns_change_no_figure(audit, rng):
    frame = noise(rng, 40, 6)
    frame["y"] += 2 * frame.x0 - frame.x3
    other = frame.copy()
    other.iloc[:, :6] = (frame.iloc[:, :6] + rng.normal(0, 100, 6)) * 10.0 ** rng.integers(-9, 9, 6)
    first, second = (audit(each, "--repeats", 1) for each in (frame, other.iloc[:, ::-1]))
    assert_allclose(*(each["models"]["adversarial_rmse"] for each in (first, second)), rtol=1e-4)
    assert first["verdict"] == second["verdict"]


def test_a_test_file_from_among_the_training_dates_earns_no_claim(audit, rng):
    frame = noise(rng, 120, 40).cumsum().assign(date=pd.date_range("2020-01-01", periods=120))
    frame = frame.sample(frac=1, random_state=0)
    frame[:30].to_csv("test.csv", index=False)
    found = audit(frame[30:], *FAST[:4], "--test", "test.csv")
    assert found["models"]["risk"].idxmin() == "min-norm"
    assert (found["recommended"], found["beats_mean"]) == ("mean", False)
    assert "these folds mix them" in found["verdict"]
