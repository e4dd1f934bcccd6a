import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from overparam import read_table
from overparam.splits import Dependence

N = 45
ROWS = np.arange(N)
DAYS = pd.date_range("2023-12-10", periods=N)
MONTHS = pd.date_range("2019-03-01", periods=N, freq="MS")
HOURS = pd.date_range("2024-02-28", periods=N, freq="h")
ORDERS = [ROWS, ROWS[::-1], np.random.default_rng(0).permutation(N)]
NOISE = np.random.default_rng(1).random(N)


def time_order(table):
    return Dependence(table.X, table.y, times=table.times).in_time_order


@pytest.fixture
def read(tmp_path):
    """Read a table whose target is each row's place in time."""

    def read(columns, order=ROWS, **options):
        frame = pd.DataFrame({**columns, "a": NOISE, "y": ROWS}).iloc[order]
        frame.to_csv(tmp_path / "t.csv", index=False)
        return read_table(tmp_path / "t.csv", "y", **options)

    return read


SPELLINGS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%Y%m%d"]


@pytest.mark.parametrize(
    "columns",
    [
        *({"when": DAYS.strftime(spelling)} for spelling in SPELLINGS),
        {"when": MONTHS.strftime("%d/%m/%Y")},
        {"when": MONTHS.strftime("%b-%y")},
        {"when": HOURS.strftime("%Y-%m-%dT%H:%M:%S+01:00")},
        {"when": pd.period_range("2001Q1", periods=N, freq="Q")},
        {"": DAYS},
        {"date": 45_352 + ROWS},
        {"Sample Date": 45_352 + ROWS**2},
        {"orderdate": 45_352 + ROWS / 7},
        {"week": 45_352 + 7 * ROWS},
        {"month": MONTHS.strftime("%Y%m")},
        {"timestamp": 1_700_000_000 + ROWS**2},
        {"created_at": 1_700_000_000_000 + 1000 * ROWS**2},
        {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%I:%M %p")},
        {"birth date": DAYS[::-1], "visit": DAYS},
        {"t": ROWS},
    ],
    ids=lambda columns: " ".join(f"{name}={values[1]}" for name, values in columns.items()),
)
def test_dates_are_no_features_and_order_the_rows(read, columns):
    for order in ORDERS:
        table = read(columns, order)
        assert table.feature_names == ("a",)
        assert_array_equal(table.y[time_order(table)], ROWS)


@pytest.mark.parametrize(
    "columns",
    [
        {"Time (s)": ROWS / 10},
        {"year": 1970 + ROWS},
        {"Year": MONTHS.year, "Month": MONTHS.month},
        {"day": HOURS.day, "month": HOURS.month, "year": HOURS.year, "hour": HOURS.hour},
    ],
    ids=" ".join,
)
def test_a_time_axis_orders_the_rows_and_stays_a_feature(read, columns):
    for order in ORDERS:
        table = read(columns, order)
        assert table.feature_names == (*columns, "a")
        assert_array_equal(table.y[time_order(table)], ROWS)


@pytest.mark.parametrize("order", ORDERS[:2])
@pytest.mark.parametrize("per_day", [24, 9])
def test_times_of_day_run_on_into_the_next_day(read, order, per_day):
    table = read({"clock": [f"{row % per_day}:30" for row in ROWS]}, order)
    assert_array_equal(table.y[time_order(table)], ROWS)


def test_the_rows_of_one_day_run_backwards_in_a_file_that_does(read):
    table = read({"date": DAYS[ROWS // 3]}, ROWS[::-1])
    assert_array_equal(table.y[time_order(table)], ROWS)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("month", ROWS % 12 + 1),
        ("time", 10 * (ROWS % 9)),
        ("time", NOISE),
        ("reaction time", ROWS / 10),
        ("T", 300 + 5 * ROWS),
        ("heading date", 80 + ROWS % 17),
        ("sales to date", 45_000 + 1000 * NOISE),
        ("bytes per second", 1e9 + 1e8 * NOISE),
        ("candidate", 45_000 + 1000 * NOISE),
    ],
)
def test_measurements_are_not_taken_for_the_time(read, name, values):
    table = read({name: values})
    assert (table.feature_names, table.times) == ((name, "a"), None)


def test_the_time_can_be_named_kept_dropped_or_turned_off(read):
    columns = {"date": 45_352 + ROWS, "depth": -(ROWS**2)}
    assert_array_equal(time_order(read(columns, time="Depth")), ROWS[::-1])
    assert read(columns, keep="date").feature_names == ("date", "depth", "a")
    assert_array_equal(time_order(read(columns, drop="date")), ROWS)
    assert read(columns, time=False).times is None


def test_unrelated_walks_in_shuffled_rows_do_not_beat_the_mean(cli):
    walks = np.random.default_rng(0).normal(size=(150, 21)).cumsum(axis=0)
    frame = pd.DataFrame(walks).add_prefix("x").assign(date=45_352 + np.arange(150))
    frame.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    command = ["audit", "t.csv", "--target", "x0", "--model", "min-norm", "--json"]
    assert not json.loads(cli(*command).out)["beats_mean"]
    assert json.loads(cli(*command, "--time", "none").out)["beats_mean"]
