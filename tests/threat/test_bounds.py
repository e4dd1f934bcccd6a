"""Affine worst cases within bounds, against CVXPY and against every choice of features."""

import json
import pickle
from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from overparam import Threat
from overparam.threat import _ball, _region

NORMS = [1, 1.5, 2, 4, np.inf]


def problem(seed, n=4, m=6):
    """Rows in the unit box, with cells on its faces and cells outside."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-0.15, 1.15, (n, m))
    X[rng.random(X.shape) < 0.15] = 0.0
    return rng, X, rng.normal(size=m) * (rng.random(m) < 0.9)


def allowed(threat, x, change, supports):
    """The constraints of a threat, written from its definition."""
    total, constraints = 0, []
    for part, support in zip(threat.parts, supports, strict=True):
        basis = np.eye(len(x)) if part.basis is None else part.basis
        basis = basis if support is None else basis[:, support]
        z = cp.Variable(basis.shape[1])
        total = total + cp.multiply(1.0 if part.scale is None else part.scale, basis @ z)
        constraints.append(cp.norm(z, part.p) <= part.radius)
    box = [x + change >= np.minimum(threat.lower, x), x + change <= np.maximum(threat.upper, x)]
    return [*constraints, *box, change == total]


def supports_of(threat, m):
    sizes = [m if part.basis is None else part.basis.shape[1] for part in threat.parts]
    return product(
        *(
            map(list, combinations(range(size), part.max_features)) if part.max_features else [None]
            for part, size in zip(threat.parts, sizes, strict=True)
        )
    )


def largest_rise(threat, x, coef):
    change = cp.Variable(len(x))
    return max(
        cp.Problem(cp.Maximize(coef @ change), allowed(threat, x, change, each)).solve()
        for each in supports_of(threat, len(x))
    )


def distance_from_threat(threat, x, given):
    change = cp.Variable(len(x))
    objective = cp.Minimize(cp.norm(change - given, "inf"))
    return cp.Problem(objective, allowed(threat, x, change, [None] * len(threat.parts))).solve()


def check(threat, X, coef):
    shift = threat.shift(coef, X)
    truth = np.array([largest_rise(threat, x, coef) for x in X])
    assert shift.attained == pytest.approx(shift.change @ coef)
    assert (shift.attained <= truth + 1e-6).all()
    assert (truth <= shift.bound + 1e-6).all()
    assert (threat.shift_limits(coef, X)[1][:, 0] >= truth - 1e-6).all()
    assert (threat.shift_limits(-coef, X)[0][:, 0] >= truth - 1e-6).all()
    assert distance_from_threat(threat, X[0], shift.change[0]) < 1e-6
    low, high = threat.box(X)
    moved = threat.moved(X, shift.change)
    assert (np.minimum(X, 0) <= low).all()
    assert (high <= np.maximum(X, 1)).all()
    assert (low <= moved).all()
    assert (moved <= high).all()
    return shift


@pytest.mark.parametrize("p", NORMS)
@pytest.mark.parametrize("radius", [0.3, 5])
def test_a_ball_within_bounds_is_exact(p, radius):
    rng, X, coef = problem(int(10 * radius))
    scale = rng.uniform(0.5, 2, 6) * [0, 1, 1, 1, 1, 1]
    shift = check(Threat(p, radius, scale=scale, lower=0, upper=1), X, coef)
    assert np.array_equal(shift.attained, shift.bound)


@pytest.mark.parametrize("p", NORMS)
def test_sums_and_bases_within_bounds_are_exact(p):
    rng, X, coef = problem(1)
    X[1:] = X[1:].clip(0.1, 0.5)
    basis = Threat(p, 0.4, basis=rng.normal(size=(6, 3)), lower=0, upper=1)
    ball = Threat(p, 0.2, scale=rng.uniform(0.5, 1, 6), frozen=[2]).for_features(6)
    for threat in (basis, basis.with_radius(0.1) + ball, ball.within(0, 1) + Threat(2, 0.1)):
        shift = check(threat, X[:3], coef)
        assert np.array_equal(shift.attained, shift.bound)


def rise_by_bisection(p, gains, caps):
    """The best of one choice of features, by a multiplier that bisection finds."""
    if p == 1:
        order = np.argsort(-gains)
        return gains[order] @ np.diff(np.minimum(np.r_[0, np.cumsum(caps[order])], 1))
    low, high = 0.0, 1e9
    for _ in range(100):
        z = np.minimum(caps, (middle := (low + high) / 2) * gains ** (1 / (p - 1)))
        low, high = (middle, high) if np.linalg.norm(z, p) <= 1 else (low, middle)
    return gains @ z


@pytest.mark.parametrize("p", NORMS)
def test_few_features_within_bounds_match_every_choice(p, monkeypatch):
    _, X, coef = problem(2, n=12)
    X, threat = X.clip(0, 1), Threat(p, 1, max_features=2, lower=0, upper=1)
    caps, gains = np.where(coef > 0, 1 - X, X), np.abs(coef)
    truth = [
        max(rise_by_bisection(p, gains[[*c]], row[[*c]]) for c in combinations(range(6), 2))
        for row in caps
    ]
    shift = threat.shift(coef, X)
    assert shift.attained == pytest.approx(truth)
    assert np.array_equal(shift.attained, shift.bound)
    assert (np.count_nonzero(shift.change, axis=1) <= 2).all()
    assert (np.linalg.norm(shift.change, p, axis=1) <= 1 + 1e-12).all()
    monkeypatch.setattr(_ball, "_MOST_BRANCHINGS", 0)
    assert (threat.shift(coef, X).bound >= shift.bound - 1e-12).all()


def test_few_features_in_a_sum_are_bracketed():
    rng, X, coef = problem(3, n=2, m=4)
    threat = Threat(radius=0.8, max_features=1, lower=0, upper=1) + Threat.drift(4, "offset", 0.2)
    check(threat, X, coef)
    check(Threat(2, 1, basis=rng.normal(size=(4, 3)), max_features=1, lower=0, upper=1), X, coef)


def test_rows_past_the_work_limit_get_a_bracket(monkeypatch):
    _, X, coef = problem(4)
    threat = Threat.drift(6, "linear", 0.3, lower=0, upper=1) + Threat(radius=0.1)
    monkeypatch.setattr(_region, "_CONIC_WORK", 0)
    shift = check(threat, X, coef)
    assert (shift.bound > shift.attained).any()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_units_do_not_matter(unit):
    _, X, coef = problem(5)
    threat = (Threat.drift(6, "smooth", 0.2) + Threat(2, 0.1)).within(0, 1)
    expected = threat.shift(coef, X).bound
    scaled = threat.in_units(np.full(6, unit), origin=3.0).shift(coef * unit, (X - 3) / unit)
    assert scaled.attained == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(scaled.attained, scaled.bound)


def test_a_norm_near_one_spends_the_whole_radius():
    shift = Threat(1.001, 1, upper=0.6).shift([1, 1e-3, 1e-9], np.zeros((1, 3)))
    assert shift.change[0] == pytest.approx([0.6, 0.4, 0], abs=1e-3)


def test_missing_cells_neither_move_nor_limit_the_others():
    X = np.array([[np.nan, 0.5, 0.5]])
    for threat in (Threat(radius=0.2, lower=0), Threat.drift(3, "offset", 0.2, lower=0)):
        assert threat.shift([-5, -1, -1], X).change[0] == pytest.approx([0, -0.2, -0.2])
        assert threat.shift_limits(np.array([-5, -1, -1]), X)[1] == pytest.approx(0.4)


def test_bounds_find_their_columns_and_survive_saving():
    X = pd.DataFrame({"a": [0.5], "b": [0.5], "c": [0.5]})
    threat = Threat(radius=1, lower={"c": 0.25}, upper=pd.Series({"b": 1.0, "a": 0.75}))
    aligned = threat.for_features(3, list(X))
    low, high = threat.box(X)
    assert low.tolist() == [[-0.5, -0.5, 0.25]]
    assert high.tolist() == [[0.75, 1.0, 1.5]]
    assert aligned.select(np.array([2, 0])).lower.tolist() == [0.25, -np.inf]
    named = Threat.relative(X, lower=[1, 2, 3]).for_features(3, ["c", "a", "b"])
    assert named.lower.tolist() == [3, 1, 2]
    for each in (threat, aligned, named + threat):
        assert Threat.from_dict(json.loads(json.dumps(each.to_dict(), allow_nan=False))) == each
        assert pickle.loads(pickle.dumps(each)) == each != each.unbounded
    assert Threat(lower=-np.inf).to_dict() == Threat().to_dict() == {"p": "inf", "radius": 0.01}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Threat(lower=1, upper=0), "lower is above upper"),
        (lambda: (Threat(lower=1) + Threat(upper=0)).box([[0.0]]), "lower is above upper"),
        (lambda: Threat(lower="low"), "lower is not a bound"),
        (lambda: Threat(upper=np.nan), "upper is not a bound"),
        (lambda: Threat(lower=np.inf), "lower is not a bound"),
        (lambda: Threat(lower=[0, 0], scale=[1, 1, 1]), "scale covers 3 but lower covers 2"),
        (lambda: Threat(lower={"aa": 0}).for_features(1, ["a"]), "did you mean 'a'"),
        (lambda: Threat(lower={"a": 0}).for_features(1), "columns have no names"),
        (lambda: Threat().shift([1, 2], [[1, 2, 3]]), "one coefficient for each feature"),
    ],
)
def test_bad_bounds_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
