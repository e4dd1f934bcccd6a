"""What an audit tells a reader, for one target or several."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression

import overparam as op

QUICK = ("--repeats", 1, "--jobs", 1)
WAVELENGTHS = np.arange(1100, 1180, 2)


def spectra(count, seed):
    """Return mixtures of three bands; the first two amounts are the targets."""
    rng = np.random.default_rng(seed)
    bands = np.exp(-(((WAVELENGTHS - np.array([[1120], [1140], [1165]])) / 12) ** 2))
    amounts = rng.uniform(1, 2, (count, 3))
    X = amounts @ bands + 0.003 * rng.normal(size=(count, len(WAVELENGTHS)))
    frame = pd.DataFrame(X, columns=[f"{each} nm" for each in WAVELENGTHS])
    targets = amounts[:, :2] + 0.02 * rng.normal(size=(count, 2))
    return frame.assign(fat=targets[:, 0], water=targets[:, 1], noise=rng.normal(size=count))


@pytest.fixture
def train(cli):
    frame = spectra(40, seed=0)
    frame.to_csv("train.csv", index=False)
    return frame


def audit(cli, *options, targets=("fat",), out="out"):
    roles = [
        word
        for name in ("fat", "water", "noise")
        for word in ("--target" if name in targets else "--drop", name)
    ]
    run = cli("audit", "train.csv", *roles, *options, "--json", *("--out", out) * bool(out))
    assert run.status == 0, run.err
    return json.loads(run.out)


def page_text():
    page = Path("out/report.html").read_text(encoding="utf-8")
    body = re.sub(r"<[^>]*>", " ", page[page.index("<body>") :])
    return " ".join(html.unescape(body).split())


@pytest.fixture
def figures(monkeypatch):
    drawn, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (drawn.append(f), save(f, *a, **k)))
    return drawn


def test_the_first_sentences_give_the_model_its_errors_and_the_assumption(cli, train):
    found = audit(cli, "--model", "mean", "--model", "ridge", *QUICK)
    ridge, text = found["models"][1], page_text()
    opening = text[: text.index("The evidence")]
    assert "Use the ridge model to predict fat." in opening
    for figure in (
        ridge["rmse"],
        ridge["adversarial_rmse"],
        op.load("out/model.json").half_width(),
    ):
        assert f"{figure:#.3g}" in opening
    assert "an assumption, not a measurement" in opening
    assert f"up to {100 * found['advice_radii'][1]:.0f}% of a standard deviation" in opening
    assert not re.search(r"\b[Ii]t\b(?! with --remeasured)", opening)
    assert re.search(r"Made by overparam \d", text)


def test_a_given_threat_is_not_called_an_assumption(cli, train):
    assert audit(cli, "--model", "ridge", "--radius", "2%", *QUICK)["threat_origin"] == "given"
    assert "assumption" not in page_text()


def test_the_expected_error_is_that_on_the_second_instrument(cli):
    def remeasured(frame, seed):
        noise = np.random.default_rng(seed).normal(0, 0.02, (len(frame), len(WAVELENGTHS)))
        return frame.iloc[:, :-3] + noise

    train, new = spectra(150, seed=0), spectra(2000, seed=1)
    train.to_csv("train.csv", index=False)
    remeasured(train, seed=2).to_csv("again.csv", index=False)
    # With a test file, the fit that is assessed is the one that is saved.
    spectra(600, seed=4).to_csv("test.csv", index=False)
    options = ("--remeasured", "again.csv", "--test", "test.csv", "--jobs", 1)
    (model,) = audit(cli, "--model", "ordinary-pls", *options)["models"]
    expected = float(re.search(r"expect about (\d+\.\d+)", page_text())[1])
    errors = op.load("out/model.json").predict(remeasured(new, seed=3)) - new.fat
    assert expected == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.12)
    assert 1.1 * model["rmse"] < expected < model["adversarial_rmse"] / 1.1


def test_each_target_gets_the_verdict_that_it_would_get_alone(cli, train):
    options = ("--model", "mean", "--model", "ridge", *QUICK)
    both = audit(cli, *options, targets=("fat", "noise"))
    (second,) = both.pop("other_targets")
    assert both == audit(cli, *options, out="")
    assert second.items() <= audit(cli, *options, targets=("noise",), out="").items()
    assert (both["recommended"], second["recommended"]) == ("ridge", "mean")
    assert "Use the mean of noise" in page_text()
    saved = op.load("out")
    assert saved.table.loc[("noise", "ridge"), "risk"] == second["models"][1]["risk"]
    assert saved.coefficients[0].loc[("noise", "(intercept)"), "mean"] == pytest.approx(
        train.noise.mean()
    )
    assert_allclose(op.load("out/model.json").predict(train)[:, 1], train.noise.mean())


def test_ordinary_pls_ignores_the_threat_and_is_that_of_scikit_learn(cli, train):
    options = ("--model", "ordinary-pls", *QUICK)
    mild, harsh = audit(cli, *options), audit(cli, *options, "--radius", "90%", out="")
    assert mild["models"][0]["risk"] == harsh["models"][0]["risk"]
    count = int(re.search(r"(\d+) components", page_text())[1])
    X = train.iloc[:, :-3]
    expected = PLSRegression(count).fit(X, train.fat).predict(X)
    assert_allclose(op.load("out/model.json").predict(X), expected, rtol=1e-8)


def test_the_figures_show_the_held_out_predictions_and_the_coefficients(cli, train, figures):
    test = spectra(25, seed=1)
    test.to_csv("test.csv", index=False)
    (model,) = audit(cli, "--model", "ridge", "--test", "test.csv", "--jobs", 1)["models"]
    written = pd.read_csv("out/coefficients.csv")["ridge"].to_numpy()
    predicted = test.iloc[:, :-3].to_numpy() @ written[1:] + written[0]
    assert_allclose(figures[0].axes[0].lines[1].get_data(), [test.fat, predicted])
    assert_allclose(figures[2].axes[1].lines[1].get_data(), [WAVELENGTHS, written[1:]])
    residuals = predicted - test.fat
    assert model["bias"] == pytest.approx(residuals.mean())
    assert f"{np.corrcoef(predicted, test.fat)[0, 1]:.3f}" in page_text()


def test_numbered_columns_that_are_no_spectrum_get_no_such_figure(cli):
    X = np.random.default_rng(0).normal(size=(30, 25))
    frame = pd.DataFrame(X).add_prefix("gene").assign(fat=X[:, 0], water=0, noise=0)
    frame.to_csv("train.csv", index=False)
    audit(cli, "--model", "lasso", *QUICK)
    assert "along the spectrum" not in page_text()


def test_a_mistyped_target_and_a_spike_are_listed_by_their_labels(cli, train):
    train.insert(0, "sample", [f"S{number}" for number in range(len(train))])
    train.loc[7, "fat"] += 1.0
    train.loc[21, "1130 nm"] += 0.5
    train.to_csv("train.csv", index=False)
    audit(cli, "--model", "pls", "--index", "sample", *QUICK)
    text = page_text()
    assert re.search(r"S7 \S+ \S+ an error of over six times", text)
    assert re.search(r"S21 [^S]*1130 nm", text)


def test_linear_preprocessing_is_exact_and_gives_coefficients_of_raw_columns(cli, train):
    test = spectra(25, seed=1)
    test.to_csv("test.csv", index=False)
    options = ("--model", "ordinary-pls", "--preprocess", "savgol:7:2:1", "--test", "test.csv")
    (model,) = audit(cli, *options, "--jobs", 1)["models"]
    count = int(re.search(r"(\d+) components", page_text())[1])
    filtered = savgol_filter(train.iloc[:, :-3], 7, 2, deriv=1)
    fit = PLSRegression(count).fit(filtered, train.fat)
    slopes = np.diff(fit.predict(savgol_filter(np.eye(41)[:, 1:], 7, 2, deriv=1))).cumsum()
    assert_allclose(pd.read_csv("out/coefficients.csv")["ordinary-pls"][1:], slopes, atol=1e-8)
    errors = abs(fit.predict(savgol_filter(test.iloc[:, :-3], 7, 2, deriv=1)) - test.fat)
    shift = 0.01 * abs(slopes) @ train.iloc[:, :-3].std(ddof=0)
    assert model["evidence"] == "exact"
    assert model["adversarial_risk"] == pytest.approx(np.mean((errors + shift) ** 2))


def test_coefficients_behind_snv_say_so(cli, train):
    (model,) = audit(cli, "--model", "pls", "--preprocess", "snv", *QUICK)["models"]
    assert "snv, of 40 columns from 1100 nm to 1178 nm" in page_text()
    assert list(pd.read_csv("out/coefficients.csv")) == ["feature", "pls (after preprocessing)"]
    assert model["adversarial_risk"] <= model["adversarial_risk_upper"] < 2 * model["risk"]


def test_a_spike_in_a_row_that_only_trains_is_listed(cli, train):
    train.loc[21, "1130 nm"] += 0.5
    train.to_csv("train.csv", index=False)
    spectra(25, seed=1).to_csv("test.csv", index=False)
    audit(cli, "--model", "ridge", "--test", "test.csv", "--jobs", 1)
    assert re.search(r"of train.csv \S+ not tested [^.]*1130 nm", page_text())


def test_each_advice_names_its_threat_and_says_when_a_model_would_beat_the_mean(cli, train):
    models = ("--model", "mean", "--model", "ordinary-pls")
    audit(cli, *models, "--radius", "1%", "--radius", "300%", *QUICK)
    text = page_text()
    assert re.search(r"Case 1, with [^:]* 1% [^:]*: Use the ordinary-pls model", text)
    assert re.search(r"Case 2, with [^:]* 300% [^:]*: Use the mean", text)
    limit = float(re.search(r"up to (\S+)% of a standard deviation, the ordinary-pls", text)[1])
    found = audit(cli, *models, "--radius", f"{limit}%", *QUICK, out="")
    mean, pls = (model["adversarial_rmse"] for model in found["models"])
    assert pls == pytest.approx(mean, rel=0.05)
