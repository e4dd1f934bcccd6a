import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import overparam as op
from overparam.estimators import TunedRegressor

THREAT = op.Threat(radius=0.1)


def refit(X, y, threat, alpha=0.0, intercept=True, weights=None):
    """Return each row's clean and worst error and coefficients, by a fit without its twins."""
    weights = np.ones(len(X)) if weights is None else weights
    errors, coefs = [], []
    for row, target in zip(X, y, strict=True):
        kept = (row != X).any(axis=1)
        A, b, w = X[kept], y[kept], weights[kept]
        x_mean, y_mean = (np.average(v, axis=0, weights=w) * intercept for v in (A, b))
        U, s, Vt = np.linalg.svd((A - x_mean) * np.sqrt(w)[:, None], full_matrices=False)
        gains = np.divide(s, s**2 + alpha, out=0 * s, where=s > 1e-12 * np.abs(A).max())
        coefs.append((U.T @ ((b - y_mean) * np.sqrt(w)) * gains) @ Vt)
        errors.append(abs(target - y_mean - (row - x_mean) @ coefs[-1]))
    return np.array(errors), errors + threat.max_shift(coefs), np.array(coefs)


def assert_matches_refits(X, y, threat, alpha, intercept, rtol=1e-7):
    clean, worst, _ = refit(X, y, threat, alpha, intercept)
    result = op.leave_one_out(op.MinNormRegressor(alpha, intercept), X, y, threat)
    assert_allclose(result.error, clean, rtol=rtol, atol=rtol * clean.max() + 1e-12)
    assert_allclose(result.worst_error, worst, rtol=rtol, atol=rtol * worst.max() + 1e-12)
    path = op.leave_one_out_path(X, y, threat, [7.0, alpha], fit_intercept=intercept)
    assert path.risk[1] == pytest.approx(np.mean(clean**2), rel=10 * rtol)
    assert path.adversarial_risk[1] == pytest.approx(np.mean(worst**2), rel=10 * rtol)


@pytest.mark.parametrize("m", [1, 4, 10, 11, 12, 13, 40])
@pytest.mark.parametrize("alpha", [0.0, 1e-9, 0.5])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("flaw", ["none", "twins", "columns", "indicator"])
def test_equals_refitting(m, alpha, intercept, flaw):
    rng = np.random.default_rng(m)
    X, y = rng.normal(size=(12, m)), rng.normal(size=12)
    if flaw == "twins":
        X[[5, 9]] = X[0]
    elif flaw == "columns":
        X = np.c_[X, X[:, 0], np.zeros(12), np.full(12, 3.0)]
    elif flaw == "indicator":
        X = np.c_[X, np.arange(12) == 4]
    assert_matches_refits(X, y, THREAT, alpha, intercept)


@given(
    st.integers(0, 10**6),
    st.integers(3, 9),
    st.integers(1, 9),
    st.sampled_from([1, 1.5, 2, np.inf]),
)
def test_small_integer_tables_under_every_kind_of_threat(seed, n, m, p):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(-1, 2, (n, m)).astype(float), rng.normal(size=n)
    X[0, 0] = 2
    shapes = {"scale": rng.random(m), "basis": rng.normal(size=(m, 2)), "max_features": 1}
    threat = op.Threat(p, 0.3, **{key: part for key, part in shapes.items() if rng.random() < 0.4})
    assert_matches_refits(X, y, threat, rng.choice([0.0, 0.1]), bool(seed % 2))


@pytest.mark.parametrize("shape", [(30, 8), (15, 60), (16, 14)])
@pytest.mark.parametrize("cond", [1e1, 9e2, 1e4, 1e8])
def test_ill_conditioned(shape, cond):
    rng = np.random.default_rng(0)
    U, _, Vt = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    X = U * np.geomspace(1, 1 / cond, min(shape)) @ Vt
    assert_matches_refits(X, rng.normal(size=len(X)), THREAT, 0.0, True, max(1e-9, 1e-13 * cond))


def test_a_far_outlier_is_not_mistaken_for_a_direction_of_its_own():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(10, 2))
    X[0, 0] = 1e7
    assert_matches_refits(X, rng.normal(size=10), THREAT, 0.0, True, rtol=1e-6)


@pytest.mark.parametrize(
    ("X", "y", "alpha", "squares"),
    [
        ([[1, 0, 0], [0, 1, 0]], [1, 3], 0, [4, 4]),
        ([[1, 0, 0], [0, 1, 0]], [1, 3], 1e-15, [4, 4]),
        ([[0], [1], [2]], [0, 1, 3], 0, [1, 0.25, 1]),
    ],
)
def test_known_answers(X, y, alpha, squares):
    assert_allclose(op.leave_one_out(op.MinNormRegressor(alpha), X, y, THREAT).error ** 2, squares)


@pytest.mark.parametrize(("factor", "offset"), [(1e150, 0), (1e-150, 0), (1, 1e6)])
@pytest.mark.parametrize("m", [3, 30])
def test_units_and_offsets_do_not_matter(factor, offset, m):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, m)), rng.normal(size=10)
    moved = op.leave_one_out_path(X * factor + offset, y, THREAT.with_radius(0.1 * factor))
    plain = op.leave_one_out_path(X, y, THREAT)
    assert_allclose(moved.adversarial_risk[0], plain.adversarial_risk[0], rtol=1e-7)
    assert_allclose(moved.adversarial_risk, plain.adversarial_risk, rtol=1e-7)


def test_attacked_rows_attain_the_figure_for_each_target():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(8, 5)), index=list("stuvwxyz"), columns=list("abcde"))
    X.iloc[3] = X.iloc[1]
    Y = pd.DataFrame(rng.normal(size=(8, 2)), columns=["first", "second"])
    result = op.leave_one_out(Ridge(0.3), X, Y, op.Threat(2, 0.2, frozen=["b"]))
    assert result.exact
    assert result.X_adv.shape == (2, 8, 5)
    for position, name in enumerate(Y):
        attacked = result.attacked(name)
        assert attacked["b"].equals(X["b"])
        for row in range(8):
            kept = (X.iloc[row] != X).any(axis=1).to_numpy()
            reached = Ridge(0.3).fit(X[kept], Y[name][kept]).predict(attacked[row : row + 1])[0]
            assert abs(reached - Y[name][row]) == pytest.approx(result.worst_error[row, position])
    assert_allclose(result.contributions.sum(axis=2).T, result.worst_error - result.error)


@pytest.mark.parametrize(
    ("name", "target", "drop", "risks"),
    [
        ("gasoline.csv", "octane", None, (0.06418185, 0.24972638)),
        ("peach_spectra_brix.csv", "Brix", None, (4.87450431, 287.01165)),
        ("NIRplums_brix_firmness.csv", "Brix", "Firmness", (0.26536488, 132.10438)),
    ],
)
def test_reference_values(public_data, cli, name, target, drop, risks):
    table = op.read_table(public_data(name), target, drop=drop)
    X = table.X / table.X.std(axis=0)
    result = op.leave_one_out(op.MinNormRegressor(), X, table.y, op.Threat(np.inf, 0.01))
    assert (result.risk, result.adversarial_risk) == pytest.approx(risks, rel=1e-6)
    options = ["--target", target, "--model", "min-norm", "--cv", "loo", "--json"]
    run = cli("audit", public_data(name), *options, *(["--drop", drop] if drop else []))
    printed = json.loads(run.out)
    (model,) = printed["models"]
    assert (printed["n_samples"], printed["n_features"]) == X.shape
    assert (model["risk"], model["adversarial_risk"]) == pytest.approx(risks, rel=1e-6)


@pytest.mark.parametrize("m", [4, 30])
def test_the_estimator_picks_the_penalty_that_refitting_picks(m):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(14, m)), rng.random(14)
    X[7], weights[[2, 7]] = X[3], 0
    y, alphas = X[:, 0] + rng.normal(size=14), [0, 0.1, 1, 10, 100]
    worst = [refit(X, y, THREAT, alpha, weights=weights)[1] for alpha in alphas]
    risks = np.average(np.square(worst), axis=1, weights=weights)
    model = op.MinNormRegressorCV(THREAT, alphas).fit(sparse.csr_array(X), y, weights)
    assert_allclose(model.cv_adversarial_risk_, risks)
    assert model.alpha_ == alphas[risks.argmin()]
    ridge = Ridge(model.alpha_, solver="svd").fit(X, y, weights)
    assert_allclose(model.predict(X + 1), ridge.predict(X + 1))


@parametrize_with_checks([op.MinNormRegressorCV()])
def test_estimator_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: op.leave_one_out(Lasso(), X, y, THREAT), "compare"),
        (lambda X, y: op.leave_one_out(Ridge(positive=True), X, y, THREAT), "compare"),
        (lambda X, y: op.leave_one_out(Ridge(), 0 * X, y, THREAT), "different features"),
        (lambda X, y: op.leave_one_out(Ridge(), X, y, 0.1), "not a Threat"),
        (lambda X, y: op.leave_one_out_path(X, y, THREAT, [-1]), "negative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.eye(4), np.arange(4.0))


def test_a_table_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="fewer rows"):
        op.leave_one_out_path(sparse.eye_array(10**6), np.ones(10**6), THREAT)


@pytest.mark.parametrize("shape", [(90, 700), (400, 80)])
@pytest.mark.parametrize("sums", [0, 2])
def test_a_long_path_equals_its_penalties_taken_one_by_one(shape, sums):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=shape), rng.normal(size=(shape[0], 2))
    for _ in range(sums):
        X = X.cumsum(axis=1)
    threat = op.Threat(np.inf, 0.1, scale=rng.random(shape[1]), max_features=30)
    path = op.leave_one_out_path(X, Y, threat, np.r_[0, np.geomspace(1e-3, 1e9, 199)])
    for alpha, risk in path.table[["alpha", "adversarial_risk"]].to_numpy()[::33]:
        single = op.leave_one_out(op.MinNormRegressor(alpha), X, Y, threat)
        assert risk == pytest.approx(single.adversarial_risk, rel=1e-9)


def badly_scaled(n=30):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(5e6, 1e6, n), rng.random(n), np.arange(n) == 2]
    return X, 10 * X[:, 1] + 0.1 * rng.normal(size=n)


def plain(n=30, m=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, m)), rng.normal(size=n)


def weak_but_for_one_row():
    X, y = plain()
    X[:, 0] *= 1e-8
    X[4, 0] = 1
    return X, y


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        LinearRegression(fit_intercept=False),
        Ridge(0.1),
        Ridge([0.1]),
        Ridge(0.1, solver="lsqr", tol=0.1),
        make_pipeline(op.MinNormRegressor(0.1)),
        make_pipeline(TunedRegressor("min-norm")),
    ],
    ids=repr,
)
@pytest.mark.parametrize("data", [plain(), plain(8, 20), badly_scaled(), weak_but_for_one_row()])
def test_every_estimator_gets_what_refitting_it_gives(model, data):
    X, y = data
    expected = cross_val_predict(model, X, y, cv=LeaveOneOut())
    assert_allclose(op.leave_one_out(model, X, y, THREAT).error, abs(y - expected), rtol=1e-6)


def test_a_scale_sets_the_norm_and_its_zero_drops_a_column():
    (X, y), scale = plain(8, 20), np.arange(20.0)
    model = make_pipeline(TunedRegressor("min-norm", scale=scale))
    worst = refit(X[:, 1:] / scale[1:], y, op.Threat(radius=0.1, scale=1 / scale[1:]))[1]
    assert_allclose(op.leave_one_out(model, X, y, THREAT).worst_error, worst)


@pytest.mark.parametrize(
    ("model", "is_refitted"),
    [
        (Ridge(), False),
        (make_pipeline(TunedRegressor("min-norm")), False),
        (make_pipeline(StandardScaler(), op.MinNormRegressor()), True),
    ],
)
def test_compare_refits_only_where_there_is_no_formula(model, is_refitted):
    (X, y), fits = plain(), []
    found = op.compare({"m": model}, X, y, THREAT, "loo", progress=lambda *_: fits.append(1))
    expected = cross_val_predict(model, X, y, cv=LeaveOneOut())
    assert_allclose(found.errors["m"].prediction[:, 0], expected)
    assert len(fits) == is_refitted * len(y)


def test_rounded_twins_are_left_out_together():
    X, y = plain(10, 30)
    X, y = np.r_[X, X[:6].round(4)], np.r_[y, y[:6]]
    groups, model = np.r_[:10, :6], op.MinNormRegressor()
    expected = cross_val_predict(model, X, y, cv=LeaveOneGroupOut(), groups=groups)
    assert_allclose(op.leave_one_out(model, X, y, THREAT).error, abs(y - expected), rtol=1e-5)


def test_a_path_leaves_rounded_twins_out_together():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 60)), np.tile(rng.normal(size=20), 2)
    exact, rounded = (
        op.leave_one_out_path(np.r_[X, copy], y, op.Threat(radius=0.01), [0, 1, 100])
        for copy in (X, X.round(5))
    )
    np.testing.assert_allclose(rounded.adversarial_risk, exact.adversarial_risk, rtol=1e-4)
