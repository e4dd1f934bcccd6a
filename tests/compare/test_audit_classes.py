"""``overparam audit`` on a target of classes."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

import overparam as op

QUICK = ("--repeats", 1, "--jobs", 1)


def clusters(labels, count, seed, gap=2.5):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.arange(count) % len(labels))
    X = rng.normal(size=(count, 4)) + gap * np.eye(4)[codes]
    return pd.DataFrame(X * [1, 10, 0.1, 1], columns=list("abcd")).assign(
        kind=np.array(labels)[codes]
    )


def audit(cli, *options):
    run = cli("audit", "train.csv", "--target", "kind", *options, "--json", "--out", "out")
    assert run.status == 0, run.err
    return json.loads(run.out)


def page_text():
    page = Path("out/report.html").read_text(encoding="utf-8")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page[page.index("<body>") :])).split())


def test_the_default_models_are_classifiers_and_the_best_one_predicts(cli):
    clusters(["case", "control"], 60, seed=0).to_csv("train.csv", index=False)
    found = audit(cli, *QUICK)
    names = [model["name"] for model in found["models"]]
    assert names == ["majority", "max-margin", "ridge", "lasso", "pls", "adversarial"]
    assert found["beats_mean"]
    assert f"Use the {found['recommended']} model to predict kind." in page_text()
    assert "RMSE" not in page_text()
    new = clusters(["case", "control"], 200, seed=1)
    assert np.mean(op.load("out/model.json").predict(new) == new.kind) > 0.9


@pytest.mark.parametrize("labels", [[False, True], ["<b>", "=1+1", "c"]])
def test_the_figures_are_those_of_the_written_coefficients(cli, labels):
    train, test = clusters(labels, 60, seed=0, gap=1.5), clusters(labels, 90, seed=1, gap=1.5)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    (model,) = audit(cli, "--model", "ridge", "--test", "test.csv", "--radius", "20%")["models"]
    written = pd.read_csv("out/coefficients.csv", index_col=0).to_numpy()
    if len(labels) == 2:
        written = np.c_[np.zeros(5), written]
    scores = test.iloc[:, :4].to_numpy() @ written[1:] + written[0]
    codes, spread = np.searchsorted(labels, test.kind), train.iloc[:, :4].std(ddof=0).to_numpy()
    shifts = 0.2 * np.einsum("j,jkl->kl", spread, abs(written[1:, :, None] - written[1:, None]))
    leads = scores[np.arange(90), codes, None] - scores - shifts[codes]
    leads[np.arange(90), codes] = np.inf
    assert model["error_rate"] == pytest.approx(np.mean(scores.argmax(axis=1) != codes))
    assert model["adversarial_error_rate"] == pytest.approx(np.mean(leads.min(axis=1) <= 0))
    for label, counts in zip(labels, confusion_matrix(codes, scores.argmax(axis=1)), strict=True):
        assert f"{label} {' '.join(map(str, counts))} " in page_text()
    if len(labels) == 2:
        assert f"{roc_auc_score(codes, scores[:, 1]):.3f}" in page_text()
    assert "<b>" not in Path("out/report.html").read_text(encoding="utf-8")


def test_noise_gets_the_majority_class(cli):
    clusters(["x", "x", "y"], 60, seed=0, gap=0).to_csv("train.csv", index=False)
    assert (
        audit(cli, "--model", "majority", "--model", "ridge", *QUICK)["recommended"] == "majority"
    )
    assert "Use the majority class of kind" in page_text()


def test_two_numbers_are_a_regression_unless_the_task_says_otherwise(cli):
    clusters([0, 1], 40, seed=0).to_csv("train.csv", index=False)
    command = ("audit", "train.csv", "--target", "kind", "--model", "ridge", *QUICK)
    run = cli(*command)
    assert "RMSE of kind" in run.out
    assert "--task classify" in run.out + run.err
    assert "Error rate of kind" in cli(*command, "--task", "classify").out


def test_a_small_class_is_named_and_the_advice_works(cli):
    frame = clusters(["x", "y"], 40, seed=0)
    command = ("audit", "train.csv", "--target", "kind", "--model", "ridge", *QUICK, "--json")
    frame.assign(kind=np.r_[["rare"] * 2, frame.kind[2:]]).to_csv("train.csv", index=False)
    run = cli(*command)
    assert (run.status, "'rare' has only 2" in run.err, "--cv" in run.err) == (2, True, False)
    frame.assign(kind=np.r_[["rare"] * 3, frame.kind[3:]]).to_csv("train.csv", index=False)
    assert "--cv 3" in cli(*command).err
    assert cli(*command, "--cv", 3).status == 0
    assert cli(*command[:6], "--json", "--jobs", 1, "--cv", "loo").status == 0


def test_a_model_for_the_other_kind_of_target_is_refused(cli):
    clusters(["x", "y"], 20, seed=0).to_csv("train.csv", index=False)
    run = cli("audit", "train.csv", "--target", "kind", "--model", "min-norm")
    assert (run.status, "max-margin" in run.err) == (2, True)


def test_test_rows_of_one_class_are_refused_and_the_advice_works(cli):
    frame = clusters(["x", "y", "y", "y"], 40, seed=0).sort_values("kind")
    frame.to_csv("train.csv", index=False)
    command = ("audit", "train.csv", "--target", "kind", "--model", "max-margin", "--json")
    run = cli(*command, "--cv", "time")
    assert (run.status, "Every tested row has the class 'y'" in run.err) == (2, True)
    assert cli(*command, "--shuffle", *QUICK).status == 0
