import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from overparam import read_columns

ROLES = {"in": ["u"], "out": ["y"]}
ROWS = np.arange(60)
KEPT = np.r_[0:20, 25:41, 42:60]
STRETCHES = [list(range(20)), list(range(25, 41)), list(range(42, 60))]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def signals(**columns):
    return pd.DataFrame({**columns, "u": ROWS + 0.5, "y": ROWS + 0.25})


def stretches(path="s.csv", **options):
    """Return the rows of `signals` between the gaps, and check that u and y are in step."""
    columns = read_columns(path, ROLES, **options).columns
    u, y = columns["in"]["u"], columns["out"]["y"]
    present = np.flatnonzero(~np.isnan(u + y))
    assert_array_equal(u[present], y[present] + 0.25)
    parts = np.split(present, np.flatnonzero(np.diff(present) > 1) + 1)
    return [u[part].astype(int).tolist() for part in parts]


@pytest.mark.parametrize("gap", ["", ",", "NA,NA", "7,", ",7"])
def test_empty_rows_and_missing_cells_are_gaps(gap):
    rows = [f"{row}.5,{row}.25" if row in KEPT else gap for row in ROWS]
    Path("s.csv").write_text("\n".join(["u,y", "", *rows, "", ""]))
    assert stretches() == STRETCHES


def test_an_empty_line_after_every_row_is_no_gap():
    signals().to_csv("s.csv", index=False, lineterminator="\n\n")
    assert stretches() == [list(ROWS)]


CLOCKS = [
    {"Time (s)": ROWS / 10},
    {"t": ROWS + 0.05 * np.sin(ROWS)},
    {"when": pd.date_range("2024-01-01", periods=60, freq="min")},
    {"when": pd.date_range("2024-01-01", periods=60, freq="MS")},
    {"when": pd.date_range("2024-01-01", periods=60, freq="B")},
    {"date": 45_352 + ROWS},
    {"clock": [f"{row % 24}:00" for row in ROWS]},
    {"year": 2000 + ROWS // 12, "month": ROWS % 12 + 1},
    {"k": ROWS},
    {"": ROWS},
]


@pytest.mark.parametrize("clock", CLOCKS, ids=" ".join)
def test_a_jump_in_time_is_a_gap(clock):
    signals(**clock).to_csv("s.csv", index=False)
    assert stretches() == [list(ROWS)]
    signals(**clock).iloc[KEPT].to_csv("s.csv", index=False)
    assert stretches() == STRETCHES
    assert "time=False ignores them" in str(read_columns("s.csv", ROLES).description)
    assert stretches(time=False) == [list(KEPT)]


@pytest.mark.parametrize("order", [KEPT[::-1], np.random.default_rng(0).permutation(KEPT)])
@pytest.mark.parametrize("clock", CLOCKS[:3], ids=" ".join)
def test_rows_are_put_in_time_order(clock, order):
    signals(**clock).iloc[order].to_csv("s.csv", index=False)
    assert stretches() == STRETCHES


@pytest.mark.parametrize(
    "column",
    [{"time": ROWS % 30 / 10}, {"run": ROWS // 30}, {"Experiment": ["a"] * 30 + ["b"] * 30}],
)
def test_records_below_one_another_are_told_apart(column):
    signals(**column).to_csv("s.csv", index=False)
    assert stretches() == [list(range(30)), list(range(30, 60))]


@pytest.mark.parametrize(
    "column",
    [
        {"time": (ROWS * 0.0125).round(2)},
        {"time": np.where(ROWS % 25 == 0, np.nan, ROWS)},
        {"hour": ROWS % 24},
        {"when": pd.date_range("2024-01-01", periods=60, freq="200ms").floor("s")},
    ],
    ids=["rounded", "missing", "cyclic", "coarse"],
)
def test_a_flawed_clock_makes_no_gap(column):
    signals(**column).to_csv("s.csv", index=False)
    assert stretches() == [list(ROWS)]


def test_a_word_is_no_gap_until_it_is_emptied():
    Path("s.csv").write_text("u,y\n0.5,0.25\n1.5,OVL\n2.5,2.25\n3.5,3.25\n")
    with pytest.raises(ValueError, match=r"row 3, column 'y' has 'OVL'.*empty it"):
        stretches()
    Path("s.csv").write_text(Path("s.csv").read_text().replace("OVL", ""))
    assert stretches() == [[0], [2, 3]]


def test_two_files_are_aligned_by_their_times():
    frame = signals(time=ROWS / 10)
    frame.drop(index=range(20, 25), columns="y").to_csv("s.csv", index=False)
    frame.drop(index=[41], columns="u")[::-1].to_csv("y.csv", index=False)
    assert stretches(files={"out": "y.csv"}) == STRETCHES


def test_two_files_are_aligned_row_by_row_with_their_empty_rows():
    for name, column, gaps in (("s.csv", "u", range(20, 25)), ("y.csv", "y", [41])):
        rows = ["" if row in gaps else str(value) for row, value in signals()[column].items()]
        Path(name).write_text("\n".join([column, *rows]))
    assert stretches(files={"out": "y.csv"}) == STRETCHES


def test_advice_on_two_files_that_do_not_fit_works():
    files = {"out": "y.csv"}
    signals(time=ROWS).drop(columns="y").to_csv("s.csv", index=False)
    signals(time=ROWS + 0.5).drop(columns="u").to_csv("y.csv", index=False)
    with pytest.raises(ValueError, match="row by row with time=False"):
        stretches(files=files)
    assert stretches(files=files, time=False) == [list(ROWS)]
    signals()[["y"]][5:].to_csv("y.csv", index=False)
    with pytest.raises(ValueError, match=r"60 and 55 samples.*a column of times"):
        stretches(files=files)
    signals(time=ROWS).drop(columns="u")[5:].to_csv("y.csv", index=False)
    assert stretches(files=files) == [list(ROWS[5:])]
    with pytest.raises(ValueError, match="use one of: in, out"):
        stretches(files={"y": "y.csv"})


def system(seed):
    u, y = np.random.default_rng(seed).normal(size=200), np.zeros(200)
    for k in range(1, 200):
        y[k] = 0.8 * y[k - 1] + u[k - 1]
    return pd.DataFrame({"u": u, "y": y})


def linear_risk(cli, command):
    result = cli(
        "narx", *command.split(), "--sizes", "2", "--repeats", "1", "--no-attack", "--json"
    )
    assert result.status == 0, result.err
    return json.loads(result.out)["baseline"][0]["risk"]


def test_the_command_fits_no_lag_across_a_gap(cli):
    system(0).drop(index=[*range(50, 60), *range(160, 170)]).reindex(range(200)).to_csv(
        "s.csv", index=False
    )
    assert linear_risk(cli, "s.csv --input u --output y") < 1e-20


def test_the_command_reads_outputs_and_test_records_from_other_files(cli):
    system(0).to_csv("s.csv", index=False)
    # A test output that is too high by 1 is mispredicted by 1 - 0.8.
    system(1).add([0, 1]).to_csv("test.csv", index=False)
    for name in ("u", "y"):
        system(0)[name].to_csv(f"{name}.txt", index=False, header=False)
        pd.read_csv("test.csv")[name].to_csv(f"test_{name}.txt", index=False, header=False)
    one_file = "s.csv --input u --output y --u-lags 1 --y-lags 1"
    two_files = "u.txt --input 1 --output-file y.txt --output 1 --u-lags 1 --y-lags 1"
    assert linear_risk(cli, two_files) < 1e-20
    assert linear_risk(cli, f"{one_file} --test test.csv") == pytest.approx(0.04)
    two_files += " --test-output-file test_y.txt"
    assert "give --test." in cli("narx", *two_files.split()).err
    assert linear_risk(cli, f"{two_files} --test test_u.txt") == pytest.approx(0.04)
