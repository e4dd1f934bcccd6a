"""Rounding is not signal, a small column is, and tiny radii give the limit of the fits."""

import numpy as np
import pytest
from scipy.optimize import linprog

import overparam as op
from overparam.estimators import TunedRegressor
from tests.adversarial.random_problems import correlated

pytestmark = pytest.mark.filterwarnings("error")
PRECISIONS = [np.float64, np.float32]


def shares(dtype):
    """Four shares and, last, their sum."""
    rng = np.random.default_rng(0)
    parts = rng.random((60, 4)).astype(dtype)
    parts /= parts.sum(axis=1, keepdims=True)
    X = np.column_stack([parts, parts.sum(axis=1)])
    assert np.ptp(X[:, -1]) > 0
    return X, parts @ [3.0, 1, 0, 5] + 0.1 * rng.normal(size=60)


def temperatures(dtype):
    """A wide table of rank 6 that ends in one temperature, in Celsius and in Kelvin."""
    rng = np.random.default_rng(1)
    factors, celsius = rng.normal(size=(30, 5)), rng.normal(20, 2, 30).astype(dtype)
    others = (factors @ rng.normal(size=(5, 40))).astype(dtype)
    X = np.column_stack([others, celsius, celsius + dtype(273.15)])
    return X, factors[:, 0] + celsius + 0.3 * rng.normal(size=30)


def least_squares(X, y, rank):
    """The fitted values of the leading directions."""
    left = np.linalg.svd(X - X.mean(axis=0, dtype=float))[0][:, :rank]
    return y.mean() + left @ (left.T @ (y - y.mean()))


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize(
    "build",
    [
        lambda X: op.AdversarialRegressorCV(radii=8),
        lambda X: op.AdversarialRegressorCV(op.Threat(2, 0), radii=8),
        lambda X: op.AdversarialRegressor(radius=0),
        lambda X: op.AdversarialRegressor(radius=1e-18),
        lambda X: op.AdversarialRegressor(scale=X.std(axis=0)),
        lambda X: op.AdversarialRegressor(2, 0.01, scale=np.zeros(5)),
        lambda X: op.MinNormRegressorCV(cv=3),
        *(
            lambda X, name=name: TunedRegressor(name, op.Threat(radius=0), scale=X.std(axis=0))
            for name in ("min-norm", "ridge", "lasso", "pls")
        ),
    ],
)
def test_a_sum_of_shares_is_constant(build, dtype):
    X, y = shares(dtype)
    model = build(X).fit(X, y)
    assert abs(model.coef_[-1]) < 1e-9
    assert np.abs(model.coef_).max() < 6
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("table", [shares, temperatures])
@pytest.mark.parametrize("radius", [0, 0.01])
def test_no_model_of_a_frontier_fits_rounding(table, dtype, radius):
    X, y = table(dtype)
    frontier = op.trace_frontier(X, y, op.Threat.relative(X, radius=radius), cv=3, n_points=6)
    assert np.abs(frontier.coefs).max() < 6
    assert np.abs(op.adversarial_path(X, y, radii=8).coefs).max() < 6


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("frozen", [[], [-1], [-2], [-2, -1]])
def test_one_temperature_in_two_units_is_one_direction(dtype, p, frozen):
    X, y = temperatures(dtype)
    scale = np.ones(X.shape[1])
    scale[frozen] = 0
    for radius in (1e-7, 1e-16):
        model = op.AdversarialRegressor(p, radius, scale).fit(X, y)
        assert np.abs(model.coef_).max() < 2
        np.testing.assert_allclose(model.predict(X), least_squares(X, y, 6), atol=1e-3)
    assert op.interpolation_radius(X, y, p, scale=scale) == 0


def test_a_target_that_varies_by_rounding_is_constant():
    X, _ = shares(np.float64)
    assert not op.AdversarialRegressor(radius=1e-3).fit(X[:, :3], X[:, -1]).coef_.any()


@pytest.mark.parametrize("units", [(1e-6, 1e6), (1e-15, 1)])
@pytest.mark.parametrize(
    "model",
    [
        op.AdversarialRegressor(radius=0),
        op.AdversarialRegressor(radius=1e-20),
        op.AdversarialRegressorCV(radii=4, cv=2),
        op.AdversarialRegressorCV(op.Threat(radius=0), radii=4, cv=2),
        op.MinNormRegressorCV(),
        *(TunedRegressor(name, cv=2) for name in ("ridge", "lasso", "pls")),
    ],
    ids=repr,
)
def test_a_column_in_small_units_is_signal(model, units):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(10_000, 2))
    y = Z @ [2, 1] + 0.1 * rng.normal(size=10_000)
    assert model.fit(Z * units, y).score(Z * units, y) == pytest.approx(0.998, abs=2e-4)


def least_l1_norm(X, fitted):
    return linprog(np.ones(2 * X.shape[1]), A_eq=np.hstack([X, -X]), b_eq=fitted).fun


@pytest.mark.parametrize("radius", [1e-7, 1e-9, 1e-200])
def test_below_the_interpolation_radius_the_fit_is_basis_pursuit(radius):
    X, y = op.PowerLaw(noise=0.1).sample(50, 500, seed=0)
    model = op.AdversarialRegressor(np.inf, radius, fit_intercept=False).fit(X, y)
    assert np.abs(model.coef_).sum() == pytest.approx(5.2265, abs=1e-4)
    assert np.count_nonzero(model.coef_) == 50
    assert model.solver_ == "interpolator"


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
def test_every_radius_below_the_threshold_gives_the_same_fit(p):
    X, y = correlated(np.random.default_rng(0), 20, 60)
    options = {"scale": np.linspace(0, 2, 60), "sample_weight": np.linspace(1, 3, 20)}
    top = op.interpolation_radius(X, y, p, **options)
    path = op.adversarial_path(X, y, p, top * np.array([0.9, 1e-3, 1e-6, 1e-12]), **options)
    norms = op.Threat(p, 1, scale=options["scale"]).max_shift(path.coefs)
    np.testing.assert_allclose(norms, norms[0], rtol=1e-7)


@pytest.mark.parametrize("radius", [1e-7, 1e-10, 1e-100])
@pytest.mark.parametrize("shape", [(25, 60), (200, 12)])
def test_without_an_interpolator_a_tiny_radius_gives_least_squares_of_least_norm(shape, radius):
    rng = np.random.default_rng(0)
    X, y = (
        rng.normal(size=(shape[0], 6)) @ rng.normal(size=(6, shape[1])),
        rng.normal(size=shape[0]),
    )
    shortest = np.linalg.pinv(X, rcond=1e-10) @ y
    sparse, round_ = (
        op.AdversarialRegressor(p, radius, fit_intercept=False).fit(X, y).coef_ for p in (np.inf, 2)
    )
    np.testing.assert_allclose(round_, shortest, atol=1e-5)
    assert np.abs(sparse).sum() == pytest.approx(least_l1_norm(X, X @ shortest), rel=1e-4)
