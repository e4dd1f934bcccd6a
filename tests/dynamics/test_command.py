import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter

from overparam import NARX, MinNormRegressor, chen_system, load, narx_sweep

QUICK = ("--sizes", "5,40", "--repeats", 2, "--jobs", 1)
(U1, Y1), (U2, Y2) = chen_system(50), chen_system(50, seed=1)


@pytest.fixture(autouse=True)
def _small_search(monkeypatch):
    """These tests are about records, options and the curve, so each stage tries little."""
    monkeypatch.setattr("overparam.dynamics._cv._FEATURES", 10)
    small = {"_LAG_PAIRS": [(2, 2)], "_LINEAR_PAIRS": [(2, 2)], "_ROUNDS": 1, "_PILOTS": 1}
    for name, value in (small | {"_MEMBERS": 2}).items():
        monkeypatch.setattr(f"overparam.dynamics._search.{name}", value)


@pytest.fixture
def _only_svg(monkeypatch):
    monkeypatch.setattr("overparam.plots._style._FORMATS", ["svg"])


@pytest.fixture
def narx(cli, tmp_path):
    table = pd.DataFrame(
        {"u1": U1, "u2": U2, "y1": Y1, "y2": Y2, "note": "x", "$a$": Y1, "level": 2}
    )
    table.assign(u3=pd.Series(U1[:30]), y3=pd.Series(Y1[:30])).to_csv(
        tmp_path / "d.csv", index=False
    )
    return lambda options, *more: cli("narx", "d.csv", *options.split(), *QUICK, *more)


@pytest.mark.parametrize(
    ("options", "u", "y"),
    [
        ("--input u1,u2 --output y1,y2", [U1, U2], [Y1, Y2]),
        ("--input u1,u3 --output y1,y3", [U1, U1[:30]], [Y1, Y1[:30]]),
        ("--input u1,u1 --output y1,y2", [U1, U1], [Y1, Y2]),
        ("--input u1,u2 --output y1", np.c_[U1, U2], Y1),
        ("--input u1 --input u2 --output y1 --output y2", np.c_[U1, U2], np.c_[Y1, Y2]),
        ("--output y1", None, Y1),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out of the training records")
def test_columns_become_records_and_channels(narx, options, u, y, tmp_path):
    result = json.loads(narx(options, "--alpha", 0.1, "--json").out)
    curve = narx_sweep(
        u, y, n_features=[5, 40], estimator=MinNormRegressor(0.1), repeats=2, n_jobs=1
    )
    for name, table in (("summary", curve.summary()), ("baseline", curve.baseline)):
        expected = table.filter(like="risk")
        np.testing.assert_allclose(pd.DataFrame(result[name])[list(expected)], expected, rtol=1e-6)
    assert [path.name for path in tmp_path.iterdir()] == ["d.csv"]


def test_separate_test_records_and_chosen_lags(narx):
    options = "--input u1 --output y1 --test-input u2 --test-output y2 --y-lags 1,3 --u-lags 0..1"
    result = json.loads(narx(options, "--json").out)
    predicted = NARX(y_lags=[1, 3], u_lags=[0, 1]).fit(U1, Y1).predict(U2, Y2)
    assert result["baseline"][0]["risk"] == pytest.approx(np.mean((predicted - Y2)[3:] ** 2))


def test_files_and_summary(narx, tmp_path):
    options = "--input u1 --output $a$ --radius 1% --radius 0.1"
    done = narx(options, "--out", "out")
    assert done.status == 0
    baseline = pd.read_csv(tmp_path / "out" / "baseline.csv")
    assert f"{baseline['free_run_adversarial_risk'][1] ** 0.5:#.4g}" in done.out
    assert "Record 1: u1 -> $a$" in done.err
    assert {"narx.png", "simulation.pdf"} <= {path.name for path in (tmp_path / "out").iterdir()}
    refused = narx(options, "--out", "out", "--seed", 1)
    assert (refused.status, "other settings" in refused.err) == (2, True)


@pytest.mark.usefixtures("_only_svg")
def test_the_simulation_is_labelled_with_the_test_column(narx, tmp_path):
    narx("--input u1 --output y1 --test-input u2 --test-output y2 --no-attack --out out")
    figure = (tmp_path / "out" / "simulation.svg").read_text(encoding="utf-8")
    assert "<!-- y2 -->" in figure
    assert "<!-- y1 -->" not in figure


def test_a_scheduler_does_the_work_and_changes_nothing(narx):
    distributed = pytest.importorskip("distributed")
    options = "--input u1 --output y1 --y-lags 2 --u-lags 2 --json"
    with (
        distributed.LocalCluster(
            n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        distributed.get_task_stream(client) as tasks,
    ):
        remote = narx(options, "--scheduler", cluster.scheduler_address)
    assert len(tasks.data) > 2
    assert remote.out == narx(options).out != ""


def test_a_file_of_the_user_is_kept(narx, tmp_path):
    (tmp_path / "simulation.png").write_text("mine")
    assert narx("--output y1 --out .").status == 2
    assert (tmp_path / "simulation.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message", "advised"),
    [
        ("--input u1", "--output", "--input u1 --output y1"),
        ("--input u11 --output y1", "did you mean", None),
        ("--input note --output y1", "note", None),
        ("--input u3 --output y1", "u3 has 30, y1 has 50", "--input u3 --output y1 --last-row 31"),
        ("--input y1 --output y1", "named twice", "--output y1"),
        ("--output y1 --test-output y1", "named twice", None),
        ("--input u1 --output y1 --test-output y2", "--test-input", None),
        ("--output y1 --test-output $a$", "with --test-output", "--output y1 --test-output y2"),
        (
            "--output y1 --test-output y2 --test-size 0.2",
            "out --test-size",
            "--output y1 --test-output y2",
        ),
        ("--input u1,u2 --input u3 --output y1,y2", "numbers of records", None),
        ("--output y1 --y-lags two", "1,2,12 or 0..3", "--output y1 --y-lags 1,2,12"),
        ("--output y1 --y-lags 0..3", "A lag in --y-lags", "--output y1 --y-lags 1..3"),
        ("--output y1 --y-lags 0", "use --y-lags 1", "--output y1 --y-lags 1"),
        ("--output y1 --y-lags 20", "change --test-size", "--output y1 --y-lags 20 --test-size .5"),
        ("--output y1 --y-lags 60", "shorter lags", None),
        ("--output level", "choose another --output", None),
        ("--output y1 --radius 5%", "need --input", "--output y1 --radius 5% --input u1"),
        ("--output y1 --model ridge", "add --alpha", "--output y1 --model ridge --alpha 1"),
        ("--output y1 --model min-norm --alpha 1", "out --alpha", "--output y1 --model min-norm"),
        ("--output y1 --model min-norm --subsets 3", "out --subsets", None),
        (
            "--output y1 --output-radius 1 --no-attack",
            "no --no-attack",
            "--output y1 --output-radius 1",
        ),
        ("--input u1 --output y1 --u-lags 1 --u-lags 2", "once for each", None),
        ("--output y1 --gamma 0", "--gamma", "--output y1 --gamma 1"),
    ],
)
def test_bad_input_exits_with_advice_that_works(narx, options, message, advised, tmp_path):
    done = narx(options)
    assert (done.status, done.out) == (2, "")
    assert message in done.err.split("Error:")[1]
    assert [path.name for path in tmp_path.iterdir()] == ["d.csv"]
    if advised:
        assert narx(advised, "--json").status == 0


@pytest.mark.parametrize("gap", ["empty rows", "missing outputs", "times", "two files"])
def test_a_gap_ends_a_record(cli, tmp_path, gap):
    rng = np.random.default_rng(0)
    u = rng.standard_normal(300)
    y = lfilter([0, 1], [1, -0.9], u) + lfilter([0.01], [1, -0.9], rng.standard_normal(300))
    table, lost = pd.DataFrame({"u": u, "y": y}), [*range(100, 110), 111, *range(250, 260)]
    timed, more = table.assign(time=0.5 * np.arange(300)), []
    table.loc[lost, ["y"] if gap == "missing outputs" else ["u", "y"]] = np.nan
    if gap == "times":
        table = timed.drop(lost)
    elif gap == "two files":
        table, more = timed[["time", "u"]], ["--output-file", "y.csv"]
        timed.drop(lost)[["time", "y"]].to_csv(tmp_path / "y.csv", index=False)
    table.to_csv(tmp_path / "d.csv", index=False)
    more += ["--y-lags", 2, "--u-lags", 2]
    done = cli(
        "narx", "d.csv", "--input", "u", "--output", "y", *more, *QUICK, "--json", "--no-attack"
    )
    parts = [slice(100), slice(112, 250), slice(260, 300)]
    expected = narx_sweep(
        [u[p] for p in parts],
        [y[p] for p in parts],
        n_features=[5],
        threats=[],
        repeats=1,
        n_jobs=1,
    )
    risk = json.loads(done.out)["baseline"][0]["risk"]
    assert risk == pytest.approx(expected.baseline["risk"].item())
    assert risk**0.5 == pytest.approx(0.01, rel=0.2)
    assert done.err.count("too short for a lag of 2") == 1


@pytest.mark.usefixtures("_only_svg")
def test_noise_has_no_best_size(cli, tmp_path):
    noise = np.random.default_rng(0).standard_normal((100, 2))
    pd.DataFrame(noise, columns=["u", "y"]).to_csv(tmp_path / "d.csv", index=False)
    command = ("narx", "d.csv", "--input", "u", "--output", "y", *QUICK, "--no-attack")
    command += ("--model", "ensemble")
    words = cli(*command, "--out", "out").out
    assert words.count("no size is best") == words.count("Lowest") == 2
    assert f"{noise[62:, 1].std():#.4g}" in words
    result = json.loads(cli(*command, "--json").out)
    assert [kind["beats_trivial"] for kind in result["findings"].values()] == [False, False]


@pytest.mark.usefixtures("_only_svg")
def test_a_folder_of_the_first_release_opens_and_resumes(cli, tmp_path):
    released = Path(__file__).parents[1] / "released" / "0.1"
    folder = shutil.copytree(released / "narx", tmp_path / "narx")
    before = load(folder)
    assert "predicting the mean" in str(before.findings())
    assert len(before.plot()) == 2
    command = ("narx", released / "signals.csv", "--input", "u", "--output", "y", "--sizes", "5,20")
    assert cli(*command, "--repeats", 3, "--jobs", 1, "--out", folder).status == 0
    after = load(folder)
    kept = after.table[after.table["repeat"] < 2].reset_index(drop=True)
    assert_frame_equal(kept, before.table, check_exact=True)
    assert_frame_equal(after.baseline[list(before.baseline)], before.baseline, rtol=1e-9)
    # Without a folder every piece is computed anew, and must agree with those that were stored.
    command += ("--model", "ensemble")
    anew = json.loads(cli(*command, "--repeats", 2, "--jobs", 1, "--json").out)["summary"]
    expected = before.summary().filter(like="risk")
    np.testing.assert_allclose(pd.DataFrame(anew)[list(expected)], expected, rtol=1e-6)
