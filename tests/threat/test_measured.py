"""Threats from measurements, and sums."""

import json
import pickle
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from overparam import Threat

RNG = np.random.default_rng(0)
A, B = (
    pd.DataFrame(each, index=list("pqrstuv"), columns=list("abcde"))
    for each in RNG.normal(size=(2, 7, 5))
)
COEF = RNG.normal(size=5)


def rms(changes):
    return np.sqrt(np.mean((np.asarray(changes) @ COEF) ** 2))


def test_pairs_give_the_rms_change_and_are_matched_by_name():
    assert Threat.from_pairs(A.to_numpy(), B.to_numpy()).max_shift(COEF) == pytest.approx(
        rms(B - A)
    )
    some = B.iloc[[5, 0, 3], ::-1].assign(target=1.0)
    expected = rms((B - A).iloc[[5, 0, 3]])
    assert Threat.from_pairs(A, some).max_shift(COEF) == pytest.approx(expected)
    backwards = pd.Series(COEF, index=A.columns)[::-1]
    assert Threat.from_pairs(A, some).max_shift(backwards) == pytest.approx(expected)


def test_text_and_gaps_show_no_change():
    first, second = A.assign(site="x"), B.assign(site="y")
    second.iloc[0, 0] = np.nan
    shift = Threat.from_pairs(first, second).max_shift(np.r_[COEF, 9])
    assert shift == pytest.approx(rms((second.iloc[:, :5] - A).fillna(0)))


def test_replicates_give_the_rms_change_between_two_scans():
    X, groups = RNG.normal(size=(13, 5)), np.r_[np.tile([0, 1, 2], 4), 3]
    changes = [X[i] - X[j] for i, j in combinations(range(13), 2) if groups[i] == groups[j]]
    assert Threat.from_replicates(X, groups).max_shift(COEF) == pytest.approx(rms(changes))
    twice = Threat.from_replicates(pd.concat([A, B]), [*A.index, *B.index])
    assert twice == Threat.from_pairs(A, B)


@pytest.mark.parametrize("n_folds", [1, 3, 7, 10])
def test_dealing_holds_out_whole_samples(n_folds):
    again = pd.concat([B, 2 * B.iloc[:2]])
    measured = Threat.from_pairs(A, again)
    owners = np.array(measured.samples)
    assert measured.n_measured == 7
    assert owners[7:].tolist() == owners[:2].tolist()
    changes, held_out = again.to_numpy() - A.loc[again.index].to_numpy(), set()
    for seen, unseen in (measured + Threat(2, 0.1, lower=0)).deal(n_folds):
        taken = np.isin(owners, unseen.parts[0].samples)
        assert unseen.parts[0].max_shift(COEF) == pytest.approx(rms(changes[taken]))
        assert seen.parts[0].max_shift(COEF) == pytest.approx(rms(changes[~taken]))
        assert seen.parts[1] == unseen.parts[1] == Threat(2, 0.1, lower=0)
        held_out |= set(owners[taken])
    assert len(held_out) == (7 if n_folds > 1 else 4)


def test_a_single_pair_is_never_trained_on():
    threat = Threat.from_pairs(A, B.iloc[:1])
    assert all(seen.is_zero and unseen == threat for seen, unseen in threat.deal(3))


def test_a_threat_knows_its_replicates_among_rows():
    X = pd.concat([A, B.iloc[:2]])
    threat = Threat.from_replicates(X, X.index).with_radius(2) + Threat()
    for table in (X, X.iloc[:, ::-1], X.to_numpy()):
        assert sorted(map(list, threat.rows_of_samples(table).values())) == [[0, 7], [1, 8]]
    assert Threat.from_pairs(A, B).rows_of_samples(A) == {}


@pytest.mark.parametrize(("kind", "degree"), [("offset", 0), ("linear", 1), ("smooth", 3)])
def test_a_drift_is_a_polynomial_along_the_columns_that_move(kind, degree):
    change = Threat.drift(12, kind, radius=0.5, frozen=[0]).attack(RNG.normal(size=12))
    terms = np.polynomial.legendre.legfit(np.linspace(-1, 1, 11), change[1:], 5)
    assert change[0] == 0
    assert abs(terms) == pytest.approx([0.5] * (degree + 1) + [0] * (5 - degree))


def test_a_sum_adds_shifts_and_attacks():
    parts = [Threat.from_pairs(A, B), Threat.relative(A.iloc[:, ::-1]), Threat(1, 2, frozen=["a"])]
    threat, labelled = sum(parts), pd.Series(COEF, index=A.columns)
    expected = sum(part.max_shift(labelled) for part in parts)
    assert isinstance(threat, Threat)
    assert len((threat + threat).parts) == 6
    assert threat.max_shift(COEF) == pytest.approx(expected)
    assert threat.attack(COEF) @ COEF == pytest.approx(expected)
    assert threat.with_radius(0).is_zero
    assert threat.with_radius(0).with_radius(3).max_shift(COEF) == pytest.approx(3 * expected)
    matrix, head = RNG.normal(size=(3, 5)), RNG.normal(size=3)
    aligned = threat.for_features(5)
    assert aligned.through(matrix).max_shift(head) == pytest.approx(threat.max_shift(head @ matrix))
    assert aligned.select(slice(2)).max_shift(COEF[:2]) == pytest.approx(
        threat.max_shift(COEF * [1, 1, 0, 0, 0])
    )


def test_a_sum_is_a_value():
    threat = (Threat.from_pairs(A, B) + Threat(radius=0.1, lower=0)).with_radius(2)
    assert threat.label == "2 x measured on 7 samples + linf 0.2, bounded"
    assert repr(threat).endswith("array>) + Threat(p=inf, radius=0.2, lower=0.0)")
    for copy in (
        Threat.from_dict(json.loads(json.dumps(threat.to_dict()))),
        pickle.loads(pickle.dumps(threat)),
    ):
        assert copy == threat != threat.with_radius(1)
        assert hash(copy) == hash(threat)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (Threat() + Threat()).scale, "no single scale"),
        (lambda: replace(Threat() + Threat(), radius=2), "no single p"),
        (lambda: Threat(scale=[1]) + Threat(scale=[1, 2]), "covers 1 features and another 2"),
        (lambda: Threat.from_pairs(A, B.drop(columns="c")), "X_b has no column 'c'"),
        (lambda: Threat.from_pairs(A, B.rename(index={"q": "z"})), "X_a has no row 'z'"),
        (lambda: Threat.from_pairs(A, B.assign(a="x")), "'a' of X_b does not hold numbers"),
        (lambda: Threat.from_pairs(A, B.to_numpy()[:3]), r"X_b has \(3, 5\)"),
        (lambda: Threat.from_pairs(A, A), "show no error"),
        (lambda: Threat.from_replicates(A, range(7)), "no replicates"),
        (lambda: Threat.from_replicates(A, [1, 1]), "each of the 7 rows"),
        (lambda: Threat.drift(5, "wavy"), "'offset', 'linear', 'smooth'"),
    ],
)
def test_bad_measurements_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
