import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import overparam as op

THREAT = op.Threat(radius=0.5)
LINEAR = [
    LogisticRegression(),
    LinearSVC(),
    op.MaxMarginClassifier(),
    op.AdversarialClassifier(radius=0.1),
    RidgeClassifier(),
    SGDClassifier(random_state=0),
    LinearDiscriminantAnalysis(),
    OneVsRestClassifier(LogisticRegression()),
    make_pipeline(StandardScaler(), LogisticRegression()),
    GridSearchCV(
        make_pipeline(StandardScaler(), RidgeClassifier()), {"ridgeclassifier__alpha": [1]}, cv=2
    ),
]


def blobs(count=3, n=60, m=3):
    X, codes = make_blobs(
        n, m, centers=count, cluster_std=1.2, center_box=(-2.5, 2.5), random_state=1
    )
    return X, np.array(["pear", "apple", "fig", "lime"])[codes]


def wrong_somewhere(model, X, y, radius, steps=2, lower=-np.inf, upper=np.inf):
    """Try a grid on each row's box. Its corners are enough for a linear model."""
    low, high = (
        np.maximum(X - radius, np.minimum(X, lower)),
        np.minimum(X + radius, np.maximum(X, upper)),
    )
    grid = np.array(list(itertools.product(np.linspace(0, 1, steps), repeat=X.shape[1])))
    points = low + grid[:, None] * (high - low)
    return (model.predict(points.reshape(-1, X.shape[1])).reshape(-1, len(X)) != y).any(axis=0)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("model", LINEAR, ids=lambda model: type(model).__name__)
def test_linear_classifiers_are_exact(model, count):
    X, y = blobs(count)
    result = op.audit(model.fit(X, y), X, y, THREAT)
    assert (result.method, result.exact) == ("affine", True)
    assert_array_equal(result.rows["attacked_wrong"], wrong_somewhere(model, X, y, 0.5))
    assert_array_equal(result.prediction, model.predict(X))
    assert result.risk < result.adversarial_risk == np.mean(model.predict(result.X_adv) != y)
    assert np.abs(result.X_adv - X).max() == pytest.approx(0.5)


@pytest.mark.parametrize(
    "bounds", [{}, {"lower": -1.5, "upper": 2.0}, {"upper": np.array([0, 1, 9])}]
)
def test_distances_and_the_curve_match_the_corners(bounds):
    X, y = blobs(4)
    model = LogisticRegression().fit(X, y)
    result = op.audit(model, X, y, op.Threat(radius=0.5, **bounds))
    distance = np.minimum(result.distance, 1e3)[:, None]
    assert_array_equal(result.distance == 0, model.predict(X) != y)
    assert_array_equal(
        wrong_somewhere(model, X, y, 1.002 * distance, **bounds), result.distance < np.inf
    )
    assert_array_equal(
        wrong_somewhere(model, X, y, 0.998 * distance, **bounds), result.distance == 0
    )
    radii = [0, 0.2, 0.5, 1.3, 9]
    expected = [wrong_somewhere(model, X, y, radius, **bounds).mean() for radius in radii]
    assert_allclose(result.curve(radii).iloc[:, 2:].T, [expected, expected])
    below, above = (
        wrong_somewhere(model, X, y, factor * result.break_even_radius, **bounds).mean()
        for factor in (0.999, 1.001)
    )
    assert below < result.baseline_risk == 0.75 <= above


def test_a_sum_of_threats_and_a_gap():
    X, y = blobs()
    X[::4, 0] = np.nan
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(X, y)
    result = op.audit(model, X, y, op.Threat(radius=0.2) + op.Threat.drift(3, "offset", 0.4))
    corners = np.array(list(itertools.product([-1, 1], repeat=4)))
    wrong = [model.predict(X + 0.2 * each[:3] + 0.4 * each[3]) != y for each in corners]
    assert_array_equal(result.rows["attacked_wrong"], np.any(wrong, axis=0))
    assert_array_equal(result.distance <= 1, np.any(wrong, axis=0))
    assert_array_equal(np.isnan(result.X_adv), np.isnan(X))


def test_a_gap_stays_under_bounds():
    X, y = blobs()
    X[::2, 0] = np.nan
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(X, y)
    rows = op.audit(model, X, y, op.Threat(radius=0.9, lower=-1)).rows
    assert_array_equal(rows["attacked_wrong"], wrong_somewhere(model, X, y, 0.9, lower=-1))


def test_a_tie_is_wrong_for_either_class():
    model = LogisticRegression().fit([[-1.0], [1.0]], [False, True])
    model.coef_[:], model.intercept_[:] = 0.7, 0
    X, y = [[0.0], [0.0], [0.3], [-0.3]], [False, True, True, False]
    assert op.audit(model, X, y, op.Threat(radius=0.2999)).adversarial_risk == 0.5
    result = op.audit(model, X, y, op.Threat(radius=0.3))
    assert (result.risk, result.adversarial_risk) == (0.5, 1)
    assert_allclose(result.distance, [0, 0, 0.3, 0.3])
    assert result.confusion.to_numpy().tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("labels", [[3, -7], [True, False], [2.0, 1.0], ["b", "a"]])
@pytest.mark.parametrize(
    "form",
    [
        np.array,
        list,
        pd.Categorical,
        lambda y: pd.Series(y, dtype=object),
        lambda y: pd.DataFrame({"y": y}),
    ],
)
def test_labels_of_any_type(labels, form):
    X, y = blobs(2)
    given = [labels[each] for each in (y == "pear").astype(int)]
    expected = op.audit(RidgeClassifier().fit(X, y), X, y, THREAT)
    result = op.audit(RidgeClassifier().fit(X, given), X, form(given), THREAT)
    assert_allclose(result.distance, expected.distance)
    assert result.y.tolist() == given


def test_figures_for_each_class_and_the_driving_columns():
    X, y = blobs(3, 90)
    X, y = pd.DataFrame(X[:70], columns=list("abc")), y[:70]
    model = LogisticRegression().fit(X, y)
    result = op.audit(model, X, y, op.Threat(radius=0.5, frozen=["b"]))
    attacked = model.predict(result.X_adv)
    assert_array_equal(result.confusion, confusion_matrix(y, model.predict(X)))
    assert result.by_class["adversarial_error_rate"]["fig"] == np.mean(
        attacked[y == "fig"] != "fig"
    )
    assert 1 - result.balanced["adversarial_error_rate"] == pytest.approx(
        balanced_accuracy_score(y, attacked)
    )
    assert result.drivers.iloc[-1][["feature", "share"]].tolist() == ["b", 0]
    assert f"error rate {100 * result.risk:.3g}%" in repr(result)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert result.plot().get_ylabel() == "Error rate"
    assert result.plot_intervals().collections
    assert result.plot_drivers().patches


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="linear"),
        make_pipeline(StandardScaler(), SVC(kernel="linear")),
        SVC(gamma=0.3),
        GaussianNB(),
        RandomForestClassifier(5, max_depth=3, random_state=0),
        GradientBoostingClassifier(n_estimators=5, max_depth=2, random_state=0),
        make_pipeline(
            StandardScaler(), MLPClassifier(8, max_iter=40, solver="lbfgs", random_state=0)
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_attack_and_bound_enclose_a_fine_grid(model, count):
    X, y = blobs(count, 40, 2)
    result = op.audit(model.fit(X, y), X, y, THREAT)
    rows, by_grid = result.rows, wrong_somewhere(model, X, y, 0.5, steps=21)
    assert not (rows["proven_right"] & by_grid).any()
    assert rows["attacked_wrong"].sum() >= by_grid.sum() - 1 > rows["wrong"].sum()
    assert_array_equal(
        (model.predict(result.X_adv) != y)[rows["worst_margin"] != 0],
        rows["attacked_wrong"][rows["worst_margin"] != 0],
    )
    assert np.abs(result.X_adv - X).max() <= 0.5 + 1e-12
    if "linear" in repr(model):
        assert result.exact


@pytest.mark.parametrize(("count", "trees", "leaf"), [(2, 10, 1), (3, 10, 1), (2, 30, 1)])
def test_a_tied_vote_of_a_forest_is_wrong(count, trees, leaf):
    rng = np.random.default_rng(trees)
    X = rng.integers(6, size=(150, 3)).astype(float)
    y = (X.sum(axis=1) + rng.integers(4, size=150)) // 5 % count
    model = RandomForestClassifier(trees, min_samples_leaf=leaf, random_state=0).fit(X[:70], y[:70])
    # Thresholds lie on whole or half numbers, so these steps visit every cell within reach.
    steps = np.array(list(itertools.product([-0.7, -0.2, 0.2, 0.7], repeat=3)))
    shares = model.predict_proba((X + steps[:, None]).reshape(-1, 3)).reshape(len(steps), 150, -1)
    is_own = y[:, None] == model.classes_
    least = (shares[:, is_own] - np.where(is_own, 0, shares).max(axis=2)).min(axis=0)
    rows = op.audit(model, X, y, op.Threat(radius=0.7)).rows
    assert (np.abs(least) < 1e-12).any()
    assert_array_equal(rows["attacked_wrong"], least < 1e-12)
    assert_array_equal(rows["proven_right"], least > 1e-12)


def test_distances_by_attack_match_those_by_formula():
    X, y = blobs(3, 15, 2)
    model = LogisticRegression().fit(X, y)
    result = op.audit(model.decision_function, X, y, THREAT, task="classify")
    exact = op.audit(model, X, y, THREAT).distance
    assert (result.exact, result.adversarial_risk_upper) == (False, 1)
    assert "at least" in repr(result)
    assert_allclose(result.distance, exact, rtol=0.011)
    assert not result.safe_distance.any()


def test_a_moved_threshold_decides_and_not_the_scores():
    X, y = blobs(2)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, y)
    for audited in model, model.predict:
        result = op.audit(audited, X, y, THREAT, task="classify")
        assert result.risk == np.mean(model.predict(X) != y)
        assert_array_equal(result.rows["attacked_wrong"], wrong_somewhere(model, X, y, 0.5))


def test_the_majority_is_right_on_its_own_class():
    X, y = blobs(2)
    result = op.audit(DummyClassifier().fit(X, y), X, y, THREAT)
    assert (result.risk, result.adversarial_risk_upper, result.break_even_radius) == (0.5, 0.5, 0)


def test_bad_input():
    X, y = blobs(2)
    model, codes = LogisticRegression().fit(X, y), 1 * (y == "pear")
    cases = {
        "knows only": (model, codes),
        "has no class": (model, [None, *y[1:]]),
        "one class label": (model, np.c_[y, y]),
        "y has 3": (model, y[:3]),
        "not fitted": (LogisticRegression(), y),
        "several outputs": (RandomForestClassifier(2).fit(X, np.c_[codes, codes]), codes),
        "a column for each class": (lambda X: model.predict_proba(X)[:, 1], y),
        "from which value": (LinearRegression().fit(X, codes), codes),
        "scores 3 classes": (lambda X: X, y),
    }
    with pytest.raises(ValueError, match='task="classify"'):
        op.audit(model.decision_function, X, y, THREAT)
    for message, (given, labels) in cases.items():
        with pytest.raises(ValueError, match=message):
            op.audit(given, X, labels, THREAT, task="classify")
