import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, roc_auc_score
from sklearn.pipeline import make_pipeline

import overparam as op
from overparam.splits import plan_folds, split

THREAT = op.Threat(radius=0.1)
MODELS = {"majority": DummyClassifier(), "linear": LinearDiscriminantAnalysis()}


def labelled(count=2, n=60, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(n) % (count + 1) % count
    return rng.normal(size=(n, 3)) + 2.5 * np.eye(3)[codes], np.array(["no", "yes", "maybe"])[codes]


@pytest.mark.parametrize("count", [2, 3])
def test_figures_match_those_of_scikit_learn(count):
    X, y = labelled(count)
    result = op.compare(MODELS, X, y, THREAT)
    cv, model, line = list(result.plan), MODELS["linear"], result.table.loc["linear"]
    answers = ms.cross_val_predict(model, X, y, cv=cv)
    assert_array_equal(result.held_out("linear")[["y", "prediction"]], np.c_[y, answers])
    assert_array_equal(result.confusion(), confusion_matrix(y, answers))
    assert line["error_rate"] == pytest.approx(np.mean(answers != y))
    assert line["balanced_error_rate"] == pytest.approx(1 - balanced_accuracy_score(y, answers))
    assert result.by_class()["error_rate"]["no"] == pytest.approx(
        np.mean(answers[y == "no"] != "no")
    )
    worst = ms.cross_val_score(model, X, y, cv=cv, scoring=op.scorer(THREAT))
    assert line["adversarial_error_rate"] == pytest.approx(-worst.mean())
    if count == 2:
        assert line["auc"] == pytest.approx(
            ms.cross_val_score(model, X, y, cv=cv, scoring="roc_auc").mean()
        )
    assert (
        result.baseline_risk
        == result.table["error_rate"]["majority"]
        == pytest.approx(np.mean(y != "no"))
    )
    assert result.standings == {"linear": "best", "majority": "worse"}
    assert f"error rate {100 * line['adversarial_error_rate']:.3g}%" in result.verdict
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_leave_one_out_pools_the_auc():
    X, y = labelled(n=24)
    result = op.compare(MODELS, X, y, THREAT, "loo")
    assert result.table["auc"].tolist() == pytest.approx(
        [0.5, roc_auc_score(y, result.held_out("linear")["score"])]
    )


@pytest.mark.parametrize("bounds", [{}, {"lower": -0.5, "upper": 2}])
def test_curves_equal_comparisons_at_other_radii(bounds, tmp_path):
    (X, y), threat = labelled(3), op.Threat(radius=0.1, **bounds)
    op.compare(MODELS, X, y, threat, checkpoint=tmp_path)
    result = op.compare(MODELS, X, y, threat, checkpoint=tmp_path)
    for radius in 0.4, 0.9:
        there = op.compare(MODELS, X, y, threat.with_radius(radius)).table
        assert_allclose(result.curve([radius])["adversarial_risk"], there["adversarial_risk"])
    radii = result.break_even_radii["linear"] * np.array([0.999, 1])
    below, at = result.curve(radii)["adversarial_risk"][2:]
    assert below < result.baseline_risk <= at


def test_folds_share_out_classes_and_keep_twins_and_groups_together():
    rng = np.random.default_rng(0)
    y, X = np.repeat(["a", "b", "c"], [40, 10, 10]), rng.normal(size=(60, 4))
    X[1::2], groups = X[::2], np.arange(60) // 2
    for told in None, groups:
        folds = split(op.Folds(5, repeats=2), X, y, told, stratify=True)
        assert len({tuple(test) for _, test in folds}) == 10
        for train, test in folds:
            assert np.unique(y[test], return_counts=True)[1].tolist() == [8, 2, 2]
            assert not set(groups[train]) & set(groups[test])
    mixed = rng.permutation(60) // 4
    for train, test in split(3, rng.normal(size=(60, 4)), y, mixed, stratify=True):
        assert (set(mixed[train]) & set(mixed[test]), set(y[test])) == (set(), set("abc"))


def test_the_names_of_the_classes_do_not_decide_the_folds():
    X, y = load_iris(return_X_y=True)
    first, second = (
        plan_folds(5, X, each, stratify=True).rows for each in (y, np.array(list("zab"))[y])
    )
    assert_array_equal(first, second)


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_a_table_whose_classes_come_in_runs_is_no_series(load):
    X, y = load(return_X_y=True)
    result = op.compare(MODELS, X, y, op.Threat.relative(X))
    assert (result.scheme, result.beats_baseline) == ("shuffled", True)
    assert "neighbours" not in result.verdict


def independent(rng, X):
    return X[:, 1:], X[:, 0] > rng.choice([0, 0.6]), {}


def balanced_leave_one_out(rng, X):
    return X[:20, 1:], rng.permutation(20) % 2, {"cv": "loo"}


def twins(rng, X):
    rows = rng.permutation(48) // 2
    return X[rows, 1:], rows % 2, {}


def subjects(rng, X):
    groups = rng.permutation(48) // 4
    return X[groups, 1:] + 0.2 * rng.normal(size=X[:, 1:].shape), groups % 2, {"groups": groups}


def walks(rng, X):
    X = X.cumsum(axis=0)
    return X[:, 1:], X[:, 0] > np.median(X[:, 0]), {}


@pytest.mark.parametrize("rows", [independent, balanced_leave_one_out, twins, subjects, walks])
def test_noise_rarely_beats_the_majority(rows):
    claims = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, y, told = rows(rng, rng.normal(size=(48, 30 if seed % 2 else 5)))
        result = op.compare(
            {"fit": LinearDiscriminantAnalysis()}, X, y, op.Threat(radius=0.01), **{"cv": 3} | told
        )
        claims += result.recommended == "fit"
    assert claims <= 1


def test_one_more_wrong_answer_is_not_clearly_worse():
    X, y = labelled(n=30)
    X[:, :2] = 9 * (y == "yes")[:, None] + X[:, :2] / 9
    X[np.argmax(y == "yes"), 1] = 0
    models = {
        column: make_pipeline(make_column_transformer(("passthrough", [column])), RidgeClassifier())
        for column in (0, 1)
    }
    result = op.compare(models, X, y, op.Threat(radius=0))
    assert sorted(30 * result.table["error_rate"]) == [0, 1]
    assert "worse" not in result.standings.values()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": ["a"] * 57 + ["b"] * 3}, "'b' has only 3 of the distinct rows.*5 folds; use cv=3"),
        ({"y": ["a"] * 59 + ["b"], "cv": "loo"}, "'b' has only 1 "),
        ({"y": ["a"] * 50 + ["b"] * 10, "groups": np.arange(60) // 5}, "only 2 of the groups"),
        ({"y": ["a"] * 50 + ["b"] * 10, "cv": ms.KFold(3)}, "no training row of the class 'b'"),
        ({"y": ["a"] * 60}, "at least two classes"),
        ({"models": MODELS | {"ridge": Ridge()}}, "of one kind"),
    ],
)
def test_bad_input(change, message):
    X, y = labelled()
    with pytest.raises(ValueError, match=message):
        op.compare(**{"models": MODELS, "X": X, "y": y, "threat": THREAT} | change)


def test_a_model_that_finds_a_rare_class_is_recommended_but_not_on_noise():
    def recommended(gap, seed):
        y = np.arange(150) < 6
        X = np.random.default_rng(seed).normal(size=(150, 3)) + gap * y[:, None]
        return op.compare(MODELS, X, y, THREAT, cv=3).recommended

    assert [recommended(3.0, seed) for seed in range(3)] == ["linear"] * 3
    assert {recommended(0.0, seed) for seed in range(10)} == {"majority"}


def test_the_verdict_names_classes_that_were_never_tested():
    X, y = labelled()
    test = np.flatnonzero(y == "no")[:10]
    result = op.compare(MODELS, X, y, THREAT, [(np.delete(np.arange(60), test), test)])
    assert "No tested row has the class yes," in result.verdict
