"""The shortcuts that paths take. OVERPARAM_PROBLEMS sets the number of random problems."""

import os

import numpy as np
import pytest

import overparam as op
from overparam.solvers.adversarial import Settings, TrainingSet, fit_radii, solve_adversarial
from overparam.solvers.adversarial._interior_point import (
    InteriorPoint,
    LinearNewtonSystem,
    NewtonSystem,
)
from tests.adversarial.random_problems import correlated, objective, random_problem

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def training_set(n, m, p=np.inf, weights=None):
    X, y = correlated(np.random.default_rng(0), n, m)
    return TrainingSet(X, y, weights, Settings(p, None, True))


@pytest.mark.parametrize("p", [2, np.inf])
def test_random_paths_match_separate_fits(p):
    for seed in range(int(os.environ.get("OVERPARAM_PROBLEMS", 30))):
        X, y, options, _ = random_problem(seed)
        top = op.zero_radius(X, y, p, **options)
        path = op.adversarial_path(X, y, p, top * np.geomspace(1, 1e-4, 12), **options)
        for index in (3, 7, 11):
            radius = path.radii[index]
            ours = objective(X, y, path.coefs[index], path.intercepts[index], p, radius, **options)
            alone = solve_adversarial(X, y, radius, p, **options).objective
            assert abs(ours - alone) <= 2e-8 * max(alone, 1e-6 * np.mean(y**2)), seed


@pytest.mark.parametrize("shape", [(30, 20), (30, 80), (40, 2000), (100, 10)])
def test_homotopy_knows_the_signs_at_every_radius(shape):
    data = training_set(*shape, weights=np.linspace(1, 3, shape[0]))
    radii = data.zero_radius * np.geomspace(0.9, 1e-3, 20)
    assert [fit.n_iter for fit in fit_radii(data, radii, 1e-8, 300)] == [1] * 20


@pytest.mark.parametrize("noise", [0, 1])
def test_path_ends_in_the_interpolator(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 120))
    y = X[:, 0] - X[:, 1] + noise * rng.normal(size=40)
    path = op.adversarial_path(X, y)
    np.testing.assert_allclose(path.coefs[-1], op.min_norm_interpolator(X, y).coef, atol=1e-6)
    # Without noise the dual is not unique, and nor is the radius that it proves.
    if noise:
        assert path.radii[-1] == pytest.approx(op.interpolation_radius(X, y), rel=1e-9)


@pytest.mark.parametrize("p", [2, np.inf])
@pytest.mark.parametrize("shape", [(300, 40), (2000, 20)])
def test_tall_paths_seldom_need_the_interior_point_method(p, shape):
    data = training_set(*shape, p)
    radii = data.zero_radius * np.geomspace(1, 1e-3, 30)
    assert np.median([fit.n_iter for fit in fit_radii(data, radii, 1e-8, 300)]) == 1


@pytest.mark.parametrize("p", [2, 3, np.inf])
def test_radii_may_repeat_and_turn_back(p):
    data = training_set(150, 20, p)
    radii = data.zero_radius * np.array([0.5, 0.5, 0.3, 0.1, 0.2, 2, 0.9, 0, 0.01])
    expected = [solve_adversarial(data.X, data.y, radius, p).objective for radius in radii]
    found = [fit.objective for fit in fit_radii(data, radii, 1e-8, 300)]
    np.testing.assert_allclose(found, expected, rtol=2e-8)


def test_both_newton_systems_take_the_same_step():
    problem = training_set(20, 50, weights=np.linspace(1, 3, 20)).problem
    state = InteriorPoint(problem, problem.X, 0.1 * problem.zero_radius)
    state.step()
    short, general = LinearNewtonSystem(state), NewtonSystem(state)
    push = np.random.default_rng(0).random(state.primal.shape)
    np.testing.assert_allclose(short.predictor, general.predictor, atol=1e-10)
    np.testing.assert_allclose(short.corrector(push), general.corrector(push), atol=1e-10)


@pytest.mark.parametrize("share", [6e-4, 0.002848])
def test_copied_columns_are_certified(share):
    X, y, options, _ = random_problem(194)
    assert np.unique(X, axis=1).shape[1] < X.shape[1]
    radius = share * op.zero_radius(X, y, **options)
    assert solve_adversarial(X, y, radius, **options).duality_gap <= 1e-8


@pytest.mark.parametrize(("seed", "n"), [(1639, 3), (1730, 4), (1765, 3)])
def test_a_homotopy_that_breaks_down_on_a_few_rows_gives_way(seed, n):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 8)), rng.normal(size=n)
    assert op.adversarial_path(X, y, np.inf, 10).duality_gaps.max() <= 1e-8
