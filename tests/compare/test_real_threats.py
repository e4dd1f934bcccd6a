"""Audits and comparisons under sums, bounds and measured threats."""

import itertools
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import overparam as op

BOUNDED = op.Threat(radius=0.3, lower=-1, upper=1)
SUM = op.Threat(radius=0.1) + op.Threat.drift(3, "offset", 0.2)


def table(n=20, m=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, m))
    return X, X[:, :3] @ [1, -2, 0.5] + 0.1 * rng.normal(size=n)


def worst_by_corners(model, X, y, threat):
    signs = np.array(list(itertools.product([-1, 1], repeat=4)))
    if threat.is_bounded:
        points = [np.clip(X + threat.radius * each[:3], -1, 1) for each in signs]
    else:
        points = [X + threat.radius * (0.1 * each[:3] + 0.2 * each[3]) for each in signs]
    return np.abs(model.predict(np.vstack(points)).reshape(len(points), -1) - y).max(axis=0)


@pytest.mark.parametrize("threat", [BOUNDED, SUM], ids=["bounded", "sum"])
def test_every_entry_point_matches_the_corners_at_every_radius(threat, tmp_path):
    X, y = table()
    fits = [Ridge(0.1).fit(np.delete(X, row, 0), np.delete(y, row)) for row in range(len(X))]

    def left_out(radius):
        there = threat.with_radius(radius)
        return np.mean(
            [worst_by_corners(fit, X[[i]], y[i], there) ** 2 for i, fit in enumerate(fits)]
        )

    radii = threat.radius * np.array([0, 0.3, 1, 7])
    expected = [left_out(radius) for radius in radii]
    formula = op.leave_one_out(Ridge(0.1), X, y, threat)
    assert_allclose(formula.curve(radii).iloc[:, 2:].T, [expected] * 2)
    assert formula.exact
    assert_allclose(
        [abs(fit.predict(formula.X_adv)[i] - y[i]) for i, fit in enumerate(fits)],
        formula.worst_error,
    )
    assert left_out(formula.break_even_radius) == pytest.approx(formula.baseline_risk)
    assert op.leave_one_out_path(X, y, threat, [0.1]).adversarial_risk == pytest.approx(
        [expected[2]]
    )

    models = {"formula": Ridge(0.1), "refit": make_pipeline("passthrough", Ridge(0.1))}
    for _ in range(2):
        result = op.compare(models, X, y, threat, "loo", checkpoint=tmp_path)
    assert_allclose(result.curve(radii).iloc[:, 2:].T, [expected * 2] * 2)
    assert set(result.table["evidence"]) == {"exact"}
    for radius in result.break_even_radii.values():
        assert left_out(radius) == pytest.approx(result.baseline_risk)

    audited = op.audit(fits[0], X, y, threat)
    risks = [
        np.mean(worst_by_corners(fits[0], X, y, threat.with_radius(radius)) ** 2)
        for radius in (*radii, audited.break_even_radius)
    ]
    assert_allclose([*audited.curve(radii)["adversarial_risk"], audited.baseline_risk], risks)


def test_bounds_can_keep_a_model_ahead_at_any_radius():
    X, y = table()
    threat = op.Threat(radius=0.1, frozen=[0, 1], lower=-1, upper=1)
    result = op.compare({"ridge": Ridge(0.1)}, X, y, threat)
    assert result.break_even_radii == {"ridge": np.inf}
    assert op.audit(Ridge(0.1).fit(X, y), X, y, threat).break_even_radius == np.inf


class Immune(RegressorMixin, BaseEstimator):
    """Least squares that ignores every direction of its threat's measured part."""

    fits: ClassVar[list] = []

    def __init__(self, threat):
        self.threat = threat

    def fit(self, X, y):
        basis = self.threat.parts[0].basis
        ridge = Ridge(1e-3).fit(X - X @ basis @ np.linalg.pinv(basis), y)
        self.coef_, self.intercept_ = ridge.coef_, ridge.intercept_
        self.fits.append(self)
        return self

    def predict(self, X):
        return X @ self.coef_ + self.intercept_


op.models.register(Immune)(lambda step, given: op.models.Affine(step.coef_))


def remeasured(count, m=30, seed=1):
    rng = np.random.default_rng(seed)
    first, differences = rng.normal(size=(2, count, m))
    return op.Threat.from_pairs(first, first + differences), differences


@pytest.mark.parametrize("count", [1, 3, 10])
@pytest.mark.parametrize("cv", [5, op.Folds(2, 3), "loo", [(range(12), range(12, 20))]], ids=str)
def test_each_fit_is_scored_on_the_pairs_that_it_has_not_seen(count, cv):
    (X, y), (pairs, differences) = table(m=30), remeasured(count)
    Immune.fits.clear()
    threat = pairs + op.Threat(radius=0.01)
    result = op.compare({"immune": Immune(threat), "ridge": Ridge()}, X, y, threat, cv)
    scored = np.zeros(count)
    for fold, fit in enumerate(Immune.fits):
        is_unseen = np.abs(differences @ fit.coef_) > 1e-9
        scored += is_unseen
        rows = result.fold_of_row == fold
        ridge = Ridge().fit(X[result.plan[fold].train], y[result.plan[fold].train])
        for errors, coef in zip(result.errors.values(), (fit.coef_, ridge.coef_), strict=True):
            shift = np.sqrt(np.mean((differences[is_unseen] @ coef) ** 2)) + 0.01 * abs(coef).sum()
            assert_allclose((errors.worst - errors.clean)[rows], shift)
    assert 1 <= scored.min() >= scored.max() - 1
    assert result.unseen_measurements
    assert "kept out of" in result.verdict
    assert ("Only one sample" in result.verdict) == (count == 1)
    assert set(result.table["evidence"]) == {"exact"}


@pytest.mark.filterwarnings("ignore:The model was trained on the measured")
def test_the_threat_is_found_at_any_depth(tmp_path):
    (X, y), (threat, _) = table(m=30), remeasured(5)
    models = {
        "bare": Immune(threat),
        "piped": make_pipeline(make_pipeline("passthrough", Immune(threat))),
        "grid": ms.GridSearchCV(Immune(None), {"threat": [threat]}, cv=2),
        "scaled": Immune(threat.with_radius(3) + op.Threat(radius=1)),
        "scored": ms.GridSearchCV(Ridge(), {"alpha": [1]}, cv=2, scoring=op.scorer(threat)),
    }
    result = op.compare(models, X, y, threat, checkpoint=tmp_path).table
    assert_allclose(result["adversarial_risk"][:4], result["adversarial_risk"]["bare"])
    assert result["adversarial_risk"]["bare"] > 2 * result["risk"]["bare"]
    assert result["exact"].all()
    assert models["bare"].threat is threat
    frozen = make_pipeline(FrozenEstimator(Immune(threat).fit(X, y)))
    assert op.compare({"f": frozen}, X, y, threat).table["evidence"]["f"] == "at least"


def test_pairs_that_no_model_holds_are_all_scored():
    (X, y), (threat, differences), (other, _) = table(m=30), remeasured(5), remeasured(5, seed=2)
    Immune.fits.clear()
    result = op.compare({"other": Immune(other)}, X, y, threat, 2)
    shifts = (result.errors["other"].worst - result.errors["other"].clean)[[0, -1], 0]
    assert_allclose(
        shifts, [np.sqrt(np.mean((differences @ fit.coef_) ** 2)) for fit in Immune.fits]
    )
    assert not result.unseen_measurements
    assert op.audit(Immune.fits[0], X, y, threat).exact


@pytest.mark.parametrize("cv", [5, "loo", [(range(40), range(40, 50))]], ids=str)
def test_an_interpolator_is_not_scored_on_the_replicates_among_its_rows(cv):
    rng, (X, y) = np.random.default_rng(0), table(30, 100)
    groups = np.r_[np.arange(40) // 2, 20:30]
    X, y = X[groups] + 0.3 * rng.normal(size=(50, 100)), y[groups]
    threat = op.Threat.from_replicates(X, groups)
    result = op.compare({"fit": op.MinNormRegressor()}, X, y, threat, cv, groups=groups)
    shifts = result.errors["fit"].worst - result.errors["fit"].clean
    for fold, (train, _) in enumerate(result.plan):
        changes = (X[:40:2] - X[1:40:2]) @ op.MinNormRegressor().fit(X[train], y[train]).coef_
        # The fit is blind to the difference between any two scans that it trained on.
        unseen = changes[np.abs(changes) > 1e-9]
        assert_allclose(shifts[result.fold_of_row == fold], np.sqrt(np.mean(unseen**2)))
    assert "at least" in repr(op.leave_one_out(op.MinNormRegressor(), X, y, threat))
    with pytest.raises(ValueError, match="use compare"):
        op.leave_one_out_path(X, y, threat)


def test_an_audit_on_the_training_pairs_proves_nothing():
    (X, y), (threat, differences) = table(m=30), remeasured(6)
    model = make_pipeline(StandardScaler(with_std=False), Immune(threat)).fit(X, y)
    result = op.audit(model, X, y, threat)
    assert (result.exact, result.adversarial_risk_upper, result.safe_radius) == (False, np.inf, 0)
    assert np.isinf(result.curve()["adversarial_risk_upper"]).all()
    assert "at least" in repr(result)
    with pytest.warns(UserWarning, match="trained on the measured samples"):
        op.scorer(threat)(model, X, y)

    seen, unseen = threat.deal(3)[0]
    model = Immune(seen).fit(X, y)
    result = op.audit(model, X, y, threat)
    assert (result.exact, result.threat.n_measured) == (True, 2)
    assert_allclose(
        result.worst_error - result.error, np.sqrt(np.sum((differences @ model.coef_) ** 2) / 2)
    )
    assert op.scorer(unseen)(model, X, y) == pytest.approx(-np.sqrt(result.adversarial_risk))
