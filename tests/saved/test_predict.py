import io
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression

import overparam as op
from benchmarks.predicting import spectra
from overparam.cli import main
from overparam.saved._classes import probabilities

FEATURES = ["heat", "flow", "site"]
RELEASED = Path(__file__).parents[1] / "released" / "0.1"


def plant(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal([300, 0], [10, 0.1], (n, 2)), columns=["heat", "flow"])
    frame["site"] = rng.choice(["north", "south"], n)
    frame["oil"] = frame.heat / 10 + 3 * (frame.site == "north") + 0.2 * rng.normal(size=n)
    frame["salt"] = 50 * frame.flow + rng.normal(size=n)
    return frame.set_axis(pd.Index([f"batch {seed}-{k}" for k in range(n)], name="batch"))


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    """Return a folder with the audit of one target, and that of two under two threats."""
    folder = tmp_path_factory.mktemp("audits")
    plant(60, 0).to_csv(folder / "train.csv")
    shared = "--index batch --one-hot site --model min-norm --model mean --repeats 1 --jobs 1"
    runs = {
        "one": "--target oil --drop salt",
        "two": "--target oil --target salt --radius 1% --radius 30%",
    }
    for name, options in runs.items():
        files = ["audit", str(folder / "train.csv"), "--out", str(folder / name)]
        with pytest.raises(SystemExit, match="0"):
            main([*files, *shared.split(), *options.split()])
    return folder


@pytest.fixture
def new(cli, audits):
    shutil.copytree(audits, ".", dirs_exist_ok=True)
    plant(40, 1).to_csv("new.csv")
    return plant(40, 1)


def predict(cli, *arguments):
    run = cli("predict", *arguments)
    assert run.status == 0, run.err
    return pd.read_csv(io.StringIO(run.out), index_col=0), run.err


def least_squares(new, target):
    train, rows = (pd.get_dummies(frame[FEATURES]) for frame in (plant(60, 0), new))
    return LinearRegression().fit(train, plant(60, 0)[target]).predict(rows)


def test_the_command_predicts_as_least_squares_does_and_scores_itself(cli, new):
    table, notes = predict(cli, "one", "new.csv")
    assert list(table) == ["prediction", "lower", "upper", "unusual"]
    assert table.index.equals(new.index)
    assert_allclose(table.prediction, least_squares(new, "oil"))
    inside = (table.lower <= new.oil) & (new.oil <= table.upper)
    assert f"RMSE {np.sqrt(np.mean((table.prediction - new.oil) ** 2)):.3f}" in notes
    assert f"coverage {inside.mean():.1%}" in notes
    assert "Unusual: 0 of 40 rows." in notes
    narrow, _ = predict(cli, "one/model.json", "new.csv", "--level", 0.5)
    assert (table.lower < narrow.lower).all()
    mean, notes = predict(cli, "one", "new.csv", "--model", "Mean")
    assert_allclose(mean.prediction, plant(60, 0).oil.mean())
    assert "the audit recommended min-norm" in notes


def test_python_gives_what_the_command_prints(cli, new):
    table, _ = predict(cli, "one", "new.csv")
    shutil.copy("one/model.json", "oil.json")
    model = op.load("one/model.json")
    for each in (model, op.load("oil.json"), pickle.loads(pickle.dumps(model))):
        assert_allclose(each.predict(new.iloc[:, ::-1]), table.prediction, rtol=1e-12)
    assert_allclose(model.predict_interval("new.csv"), [table.lower, table.upper], rtol=1e-12)
    assert_allclose(model.predict(new.iloc[3]), table.prediction.iloc[[3]], rtol=1e-12)
    assert model.recommended == {"oil": "min-norm"}
    assert model.to_json() == Path("oil.json").read_text()
    assert len(op.load("one").table) == 2
    with pytest.warns(UserWarning, match="site has a level that training did not have"):
        model.predict(new.assign(site="east"))


def test_several_targets_and_threats(cli, new):
    table, notes = predict(cli, "two", "new.csv")
    ends = ("prediction", "lower", "upper")
    assert list(table) == [*(f"{y}_{end}" for y in ("oil", "salt") for end in ends), "unusual"]
    expected = np.column_stack([least_squares(new, target) for target in ("oil", "salt")])
    assert_allclose(table[["oil_prediction", "salt_prediction"]], expected)
    assert notes.count("RMSE") == 2
    model = op.load("two/model.json")
    assert_allclose(model.predict(new), expected)
    assert [threat.radius for threat in model.threats] == [0.01, 0.3]
    wider, notes = predict(cli, "two", "new.csv", "--threat", 2)
    assert (wider.salt_upper - table.salt_upper).mean() == pytest.approx(0.29 * 5, rel=0.25)
    assert "30%" in notes


def test_unusual_rows_keep_their_place_and_the_notes_say_why(cli, new):
    new.loc["batch 1-1", "heat"] -= 273
    new.loc["batch 1-2", "site"] = "east"
    new.loc["batch 1-3", "flow"] = np.nan
    new.rename({"batch 1-0": "=HYPERLINK(1)"}).to_csv("new.csv")
    assert "row 5, column 'flow' has a missing value" in cli("predict", "one", "new.csv").err
    for missing in ("drop", "mean"):
        table, notes = predict(cli, "one", "new.csv", "--missing", missing)
        assert table.index.tolist() == ["'=HYPERLINK(1)", *new.index[1:]]
        assert np.flatnonzero(table.unusual).tolist() == [1, 2, 3]
        assert np.flatnonzero(table.prediction.isna()).tolist() == [3] * (missing == "drop")
        assert "(most of all in heat)" in notes
        assert "batch 1-2: a level of site that training did not have." in notes


def test_out_replaces_nothing_but_earlier_predictions(cli, new):
    for _ in range(2):
        run = cli("predict", "one", "new.csv", "--out", "results/p.csv")
        assert (run.status, run.out) == (0, "")
    assert Path("results/p.csv").read_text() == cli("predict", "one", "new.csv").out
    for out in ("new.csv", "train.csv", "one/model.json", "one/models.csv"):
        before = Path(out).read_bytes()
        assert cli("predict", "one", "new.csv", "--out", out).status == 2
        assert Path(out).read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("one short.csv", "short.csv: It lacks the column 'flow'"),
        ("one absent.csv", "absent.csv does not exist"),
        ("absent new.csv", "absent does not exist"),
        ("new.csv one", "new.csv is not a model"),
        ("one/audit.json new.csv", "audit.json is not a model"),
        ("one new.csv --model ridge", "use min-norm or mean"),
        ("one new.csv --level 95", "--level 95.0 is not valid"),
        ("one new.csv --level nan", "--level nan is not valid"),
        ("two new.csv --threat 3", "--threat 3 is not one of the audit's; use 1 for"),
        ("two new.csv --target oil", "the model has 2 targets"),
        ("one new.csv --out two", "two is a folder"),
        ("one new.csv --out p.xlsx", "use --out p.csv"),
    ],
)
def test_bad_input_is_named(cli, new, arguments, message):
    new.drop(columns="flow").to_csv("short.csv")
    run = cli("predict", *arguments.split())
    assert (run.status, run.out) == (2, "")
    assert message in run.err


def test_predicting_loads_no_heavy_library(new):
    code = (
        "import sys, overparam.cli\n"
        "try: overparam.cli.main(['predict', 'one', 'new.csv'])\n"
        "finally: assert not {'sklearn', 'matplotlib', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_preprocessing_is_applied_to_new_spectra(cli):
    rng = np.random.default_rng(0)
    X = spectra(rng, 70, 12)
    snv = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    y = snv[:, 3] - snv[:, 8] + 0.01 * rng.normal(size=70)
    frame = pd.DataFrame(X, columns=range(1100, 1124, 2)).assign(y=y)
    frame[:60].to_csv("train.csv", index=False)
    frame.iloc[-1] = 1.0
    frame[60:].to_csv("new.csv", index=False)
    options = "--target y --preprocess snv --model min-norm --repeats 1 --jobs 1 --out snv"
    assert cli("audit", "train.csv", *options.split()).status == 0
    table, notes = predict(cli, "snv", "new.csv")
    expected = LinearRegression().fit(snv[:60], y[:60]).predict(snv[60:-1])
    assert_allclose(table.prediction, [*expected, np.nan], rtol=1e-6)
    assert table.unusual.iloc[-1]
    assert "flat spectrum" in notes


@pytest.mark.parametrize("cuts", [[30], [29, 31]])
def test_classes_come_with_probabilities_and_sets(cli, cuts):
    frame = plant(260, 0).drop(columns=["site", "salt"])
    classes = ["=low", "mid", "top"][: len(cuts) + 1]
    frame["oil"] = np.array(classes)[np.digitize(frame.heat / 10 + frame.flow, cuts)]
    frame[:100].to_csv("train.csv")
    frame[100:].to_csv("new.csv")
    options = "--target oil --model ridge --cv 3 --repeats 1 --jobs 1 --out kinds"
    assert cli("audit", "train.csv", *options.split()).status == 0
    table, notes = predict(cli, "kinds", "new.csv")
    assert list(table) == [
        "prediction",
        *(f"probability_{c}" for c in classes),
        "possible",
        "unusual",
    ]
    model, new = op.load("kinds/model.json"), frame[100:]
    answers, sets = model.predict(new), model.predict_set(new)
    assert table.prediction.tolist() == [label.replace("=", "'=") for label in answers]
    assert table.possible.str.count(r"\|").tolist() == (sets.sum(axis=1) - 1).tolist()
    assert_allclose(table.filter(like="probability"), model.predict_proba(new), atol=1e-12)
    assert (wrong := np.mean(answers != new.oil)) < 0.15
    assert f"error rate {wrong:.1%}" in notes
    assert model.predict(new.assign(flow=np.nan), missing="drop").tolist() == [None] * len(new)
    with pytest.raises(ValueError, match="use predict_set"):
        model.predict_interval(new)


@pytest.mark.parametrize("model", ["ridge --preprocess snv", "boosting"])
def test_sets_say_when_the_threat_is_only_estimated(cli, model):
    rng = np.random.default_rng(0)
    X = spectra(rng, 40, 12)
    kinds = np.where(X[:, 3] - X[:, 8] + rng.normal(size=40) > 0, "ripe", "raw")
    pd.DataFrame(X, columns=range(1100, 1124, 2)).assign(y=kinds).to_csv("train.csv", index=False)
    options = f"--target y --model {model} --cv 2 --repeats 1 --jobs 1 --out kinds"
    assert cli("audit", "train.csv", *options.split()).status == 0
    _, notes = predict(cli, "kinds", "train.csv", "--model", model.split()[0])
    assert "estimated from attacks and not proven" in notes


def test_the_labels_of_new_rows_can_give_their_classes(cli):
    frame = plant(40, 0)[["heat", "flow"]]
    frame.index = [f"{'hot' if heat > 300 else 'cold'}_{k}" for k, heat in enumerate(frame.heat)]
    frame.to_csv("train.csv")
    options = "--target prefix --model max-margin --cv 2 --repeats 1 --jobs 1 --out kinds"
    assert cli("audit", "train.csv", *options.split()).status == 0
    _, notes = predict(cli, "kinds", "train.csv", "--target", "prefix")
    assert "known prefix of 40 rows: error rate 0.0%" in notes


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_are_those_of_the_estimators(n_classes):
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = np.argsort(np.argsort(X.sum(axis=1))) * n_classes // 40
    forest = RandomForestClassifier(5, random_state=0).fit(X, y)
    shares = forest.predict_proba(X)
    boosting = GradientBoostingClassifier(n_estimators=5).fit(X, y)
    linear = op.AdversarialClassifier(radius=0.3).fit(X, y)
    for model, scores, link in (
        (forest, np.diff(shares) if n_classes == 2 else shares, "shares"),
        (boosting, boosting.decision_function(X), "softmax"),
        (linear, linear.decision_function(X), "logistic"),
    ):
        assert_allclose(
            probabilities(scores.reshape(40, -1), link), model.predict_proba(X), atol=1e-12
        )


def test_the_advice_for_an_audit_of_the_first_release_works(cli):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    assert "repeat that overparam audit command" in cli("predict", "audit", "table.csv").err
    options = "--target y --model min-norm --model ridge --repeats 1"
    assert cli("audit", "table.csv", *options.split(), "--out", "audit").status == 0
    table, _ = predict(cli, "audit", "table.csv", "--model", "min-norm")
    assert_array_equal(table.prediction.round(6), pd.read_csv("table.csv").y.round(6))
