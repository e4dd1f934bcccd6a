"""Bounds on networks, against grids, random points, exact programs and higher precision."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from joblib import parallel_config
from scipy.optimize import linprog
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.networks import crown
from overparam import Threat, audit
from overparam.attacks import Budget, attack
from overparam.attacks._networks import _Bracket
from overparam.attacks._search import Extremes
from overparam.attacks._task import AttackTask
from overparam.losses import MISCLASSIFICATION, SQUARED_ERROR
from overparam.models import Layer, Network, Reach, read_model, register
from overparam.models._activations import ACTIVATIONS
from overparam.models._networks import Precision

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Given:
    """An estimator that is its form."""

    def __init__(self, network):
        self.network = network

    def predict(self, X):
        for weights, offsets, activation, leak in self.network.layers:
            X = X @ weights + offsets
            X = X if activation is None else leak * X + (1 - leak) * activation(X)
        return X


register(Given)(lambda step, given: step.network)


def random_network(rng, widths, names, leaky=False):
    return Given(
        Network(
            [
                Layer(
                    rng.normal(size=shape) * (0.5 if name == "exp" else 1.5) / shape[0] ** 0.5,
                    rng.normal(0, 0.3, shape[1]),
                    ACTIVATIONS.get(name),
                    rng.choice([0, 0, 0.1, 1, -1], shape[1]) if leaky else 0.0,
                )
                for shape, name in zip(itertools.pairwise(widths), names, strict=True)
            ]
        )
    )


def random_threat(rng, m, kind):
    radius, scale = rng.choice([0.03, 0.3, 1.5]), rng.uniform(0.3, 2, m)
    p = rng.choice([1, 1.5, 2, 4, np.inf])
    return [
        Threat(np.inf, radius, scale=scale * (np.arange(m) > 0)),
        Threat(p, radius, scale=scale),
        Threat(p, radius, max_features=max(1, m // 3)),
        Threat(p, radius, basis=rng.normal(size=(m, 2))),
        Threat(p, radius, lower=-0.5, upper=1),
        Threat(2, radius, basis=rng.normal(size=(m, 2))) + Threat(p, radius / 3),
        (Threat.drift(m, "linear", radius=radius) + Threat(p, radius)).within(-1, 0.8),
    ][kind]


def bounded(model, X, y, threat, work=0.5, **options):
    return attack(read_model(model, X, threat), y, budget=Budget(work), **options)


def sampled_range(model, X, threat, rng, count=1500):
    """The extremes over corners and inner points, and then over points near the best of those."""
    reach, rows = Reach(threat.for_features(X.shape[1]), X), np.repeat(np.arange(len(X)), count)

    def outputs(z):
        return model.predict(X[rows] + reach.raw_change(z)).reshape(len(X), count)

    z = reach.random_corners(rows, rng)
    z[::2] *= rng.random(z[::2].shape)
    z, ends = reach.project(z, rows), []
    for sign in (-1, 1):
        points = z
        for step in (0.5, 0.2, 0.05):
            best = points.reshape(len(X), count, -1)[
                range(len(X)), np.argmax(sign * outputs(points), 1)
            ]
            noise = step * rng.normal(size=z.shape) * (np.arange(len(z)) % count > 0)[:, None]
            points = reach.project(best[rows] + noise, rows)
        ends.append(sign * np.max(sign * outputs(points), axis=1))
    return ends


def width(found, y):
    attained, proven = np.sqrt(SQUARED_ERROR.risks(found.interval, y))
    return proven - attained


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_lines_and_slopes_enclose_each_activation(name):
    rng, activation = np.random.default_rng(0), ACTIVATIONS[name]
    low = np.r_[rng.normal(0, 3, 400), 0, 0, -1, 2, -60]
    high = low + np.r_[10 ** rng.uniform(-9, 1, 400), 0, 1, 1, 0, 20]
    t = np.linspace(low, high, 301)
    values, slack = activation(t), 1e-13 * (1 + np.abs(activation(t)).max(axis=0))
    for guess in (None, rng.random(len(low))):
        lines = activation.lines(low, high, guess)
        below = values - (lines.lower_slope * t + lines.lower_offset)
        above = lines.upper_slope * t + lines.upper_offset - values
        assert (np.minimum(below, above) >= -slack).all()
        if name != "relu":  # Each line touches.
            assert (np.maximum(below.min(axis=0), above.min(axis=0)) <= 1e9 * slack).all()
    least, most = activation.slope_range(low, high)
    rises, steps = np.diff(values, axis=0), np.diff(t, axis=0)
    assert ((least * steps - slack <= rises) & (rises <= most * steps + slack)).all()


@pytest.mark.parametrize("seed", [*range(42), 176])  # In the last, one end is 1e26 times the other.
def test_no_point_passes_a_bound(seed, monkeypatch):
    if seed % 2:  # A good attack could hide a wrong bound, since no bound is left below it.
        record = _Bracket.record
        monkeypatch.setattr(AttackTask, "search", lambda task: Extremes(task.clean, task.reach))
        monkeypatch.setattr(
            _Bracket, "record", lambda self, z, *rest: z.any() or record(self, z, *rest)
        )
    rng = np.random.default_rng(seed)
    m, depth = (2, 5, 30)[seed % 3], rng.integers(1, 4)
    hidden = rng.choice(
        ["relu", "relu", "tanh", "logistic", "exp" if depth == 1 else "relu"], depth
    )
    names = [*hidden, rng.choice(["identity", "identity", "identity", "exp", "logistic", "relu"])]
    model = random_network(rng, [m, *rng.integers(2, 20, depth), 1], names, leaky=seed % 4 == 0)
    X, threat = rng.normal(0, 0.6, (2, m)), random_threat(rng, m, seed % 7)
    # Work goes to the side of the larger error, so each row is asked for one side.
    y = model.predict(X)[:, 0] + [-5, 5]
    found = bounded(model, X, y, threat)
    lowest, highest = sampled_range(model, X, threat, rng)
    assert found.method in ("bracket", "exact")
    assert np.isfinite([found.interval.lower_bound, found.interval.upper_bound]).all()
    assert (found.interval.lower_bound <= lowest + 1e-9).all()
    assert (highest <= found.interval.upper_bound + 1e-9).all()


def exact_maximum(model, x, radius, sign):
    """Solve a linear program for every pattern of the units of a ReLU network."""
    *hidden, last = model.network.layers
    best = -np.inf
    for pattern in itertools.product(
        *(itertools.product([0, 1], repeat=len(h.offsets)) for h in hidden)
    ):
        slopes, level, rows, limits = np.eye(len(x)), x, [], []
        for layer, active in zip(hidden, map(np.array, pattern), strict=True):
            slopes, level = slopes @ layer.weights, level @ layer.weights + layer.offsets
            rows.append((slopes * (1 - 2 * active)).T)
            limits.append(level * (2 * active - 1))
            slopes, level = slopes * active, level * active
        gains = sign * slopes @ last.weights[:, 0]
        result = linprog(-gains, np.vstack(rows), np.hstack(limits), bounds=(-radius, radius))
        if result.success:
            best = max(best, sign * (level @ last.weights + last.offsets)[0] - result.fun)
    return best


@pytest.mark.parametrize(("widths", "share"), [([3, 3, 3, 1], 1e-3), ([40, 6, 1], 1e-2)])
def test_bracket_closes_on_the_maximum_over_all_patterns(widths, share):
    rng = np.random.default_rng(1)
    model = random_network(rng, widths, ["relu"] * (len(widths) - 2) + ["identity"])
    X, radius = rng.normal(0, 0.3, (2, widths[0])), 3 / widths[0]
    clean = model.predict(X)[:, 0]
    interval = bounded(model, X, clean + np.array([50, -50]), Threat(radius=radius), 1).interval
    for row, sign, bound in ((0, -1, interval.lower_bound), (1, 1, interval.upper_bound)):
        exact = exact_maximum(model, X[row], radius, sign)
        assert -1e-7 <= sign * bound[row] - exact <= share * (exact - sign * clean[row])


def fitted(m, hidden, **settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(204, m))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 2
    settings = {"max_iter": 20, "learning_rate_init": 0.01, "random_state": 0} | settings
    return (
        MLPRegressor(hidden_layer_sizes=hidden, **settings).fit(X[4:], np.abs(y[4:])),
        X[:4],
        y[:4],
    )


@pytest.mark.parametrize(
    ("m", "hidden", "radius"), [(8, (300,), 0.2), (8, (40, 40, 40), 0.1), (200, (60, 60), 0.05)]
)
def test_bracket_is_far_narrower_than_crowns_and_narrows_with_the_budget(m, hidden, radius):
    model, X, y = fitted(m, hidden)
    plain = np.abs(np.array(crown(model, X, radius)) - y).max(axis=0)
    results = [bounded(model, X, y, Threat(radius=radius), work) for work in (0, 0.1, 1)]
    attained = SQUARED_ERROR.risks(results[-1].interval, y)[0] ** 0.5
    widths = np.array([width(found, y) for found in results])
    shares = widths / (np.sqrt(np.mean(plain**2)) - attained)
    assert 1.05 > shares[0] > shares[1] > shares[2]
    assert shares[2] < 0.3


@pytest.mark.parametrize(
    "settings",
    [{"activation": name} for name in ("identity", "logistic", "tanh", "relu")]
    + [{"loss": "poisson"}] * ("loss" in MLPRegressor().get_params()),
    ids=str,
)
def test_scikit_learns_networks_are_bracketed_behind_scalers(settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2)) * [1e3, 1e-2] + [5e4, 1]
    y = np.exp(np.sin(StandardScaler().fit_transform(X) * 2)) * [1, 100]
    network = MLPRegressor(hidden_layer_sizes=(9, 7), solver="lbfgs", max_iter=30, random_state=0)
    model = make_pipeline(StandardScaler(), PCA(), network.set_params(**settings))
    model = TransformedTargetRegressor(model, transformer=MinMaxScaler()).fit(X, y)
    threat = Threat.relative(X, radius=0.3)
    result = audit(model, X[:3], y[:3], threat)
    steps = np.array([*itertools.product(np.linspace(-0.3, 0.3, 41), repeat=2)]) * threat.scale
    grid = np.array([model.predict(x + steps) for x in X[:3]])
    assert (result.interval.lower_bound <= grid.min(axis=1) + 1e-9).all()
    assert (grid.max(axis=1) <= result.interval.upper_bound + 1e-9).all()
    worst = np.mean(np.abs(grid - y[:3, None]).max(axis=1) ** 2)
    assert result.adversarial_risk_upper == pytest.approx(worst, rel=2e-3)
    assert result.adversarial_risk == pytest.approx(worst, rel=2e-3)


def test_gradients_match_differences_across_blocks(monkeypatch):
    monkeypatch.setattr("overparam.models._networks.BLOCK_ENTRIES", 100)
    rng = np.random.default_rng(0)
    model = random_network(rng, [3, 9, 9, 9, 2], ["relu", "tanh", "logistic", "exp"], leaky=True)
    X = rng.normal(size=(10, 3))
    values, gradients = model.network.value_and_gradient(X, 1)
    differences = [model.predict(X + step) - model.predict(X - step) for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(values, model.predict(X)[:, 1])
    np.testing.assert_allclose(gradients, np.array(differences)[..., 1].T / 2e-6, atol=1e-7)


def test_a_network_that_is_linear_within_the_threat_is_exact():
    model, X, y = fitted(5, (20, 20))
    found = bounded(model, X, y, Threat(2, 1e-4))
    assert found.method == "exact"


def test_a_floor_is_decided_for_each_row():
    rng = np.random.default_rng(0)
    model = random_network(rng, [2, 12, 12, 1], ["relu", "tanh", "identity"])
    X, threat = rng.normal(size=(30, 2)), Threat(radius=0.3)
    last = model.network.layers[-1]
    last.offsets[:] -= np.quantile(model.predict(X), 0.25)
    interval = bounded(model, X, np.zeros(30), threat, 1, loss=MISCLASSIFICATION).interval
    is_safe = sampled_range(model, X, threat, rng, 300)[0] > 0
    assert 3 < is_safe.sum() < 22
    np.testing.assert_array_equal(interval.lower_bound > 0, is_safe)
    np.testing.assert_array_equal(interval.lowest > 0, is_safe)


def test_results_repeat_on_any_number_of_cores():
    rng = np.random.default_rng(0)
    model, X = fitted(4, (10, 10))[0], rng.normal(size=(70, 4))
    read, calls = read_model(model, X, Threat(radius=0.3)), []
    with parallel_config("threading"):
        first, second = (
            attack(
                read, np.zeros(70), budget=Budget(0.01, n_jobs, lambda *done: calls.append(done))
            )
            for n_jobs in (1, 2)
        )
    np.testing.assert_array_equal(first.interval.upper_bound, second.interval.upper_bound)
    np.testing.assert_array_equal(first.X_adv, second.X_adv)
    assert calls == [(done, 5) for done in range(1, 6)] * 2


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_bounds_hold_for_the_rounded_network(dtype):
    """Large terms that cancel make rounding the larger part of what a tiny threat does."""
    rng = np.random.default_rng(0)
    exact = random_network(rng, [3, 30, 30, 1], ["relu", "tanh", "identity"]).network
    layers = [
        layer._replace(weights=layer.weights.astype(dtype).astype(float)) for layer in exact.layers
    ]
    layers[0] = layers[0]._replace(offsets=-20 * layers[0].weights.sum(axis=0))
    network = Network(layers, Precision.of(np.finfo(dtype)))
    x, radius = 20 + rng.normal(size=3), 30 * np.finfo(dtype).eps
    rounded = points = x + radius * rng.uniform(-1, 1, (2000, 3))
    values, intervals = points, []
    for layer in layers:
        rounded = layer.activate(
            rounded.astype(dtype) @ layer.weights.astype(dtype) + layer.offsets.astype(dtype)
        )
        t = values @ layer.weights + layer.offsets
        values = layer.activate(t)
        intervals.append(np.array([t.min(axis=0), t.max(axis=0)]))
    worst = np.abs(rounded - values).max()
    assert worst <= network.rounding(np.abs(x) + radius, intervals[:-1], 0) <= 1000 * worst


def test_a_single_precision_network_gets_room_for_its_rounding():
    rng = np.random.default_rng(0)
    X = (100 + rng.normal(size=(50, 3))).astype(np.float32)
    model = MLPRegressor(hidden_layer_sizes=(30,), max_iter=3, random_state=0).fit(X, X[:, 0])
    interval = audit(model, X[:2], X[:2, 0], Threat(radius=1e-5)).interval
    points = (X[0] + rng.uniform(-1e-5, 1e-5, (500, 3))).astype(np.float32)
    outputs = model.predict(points)
    assert outputs.dtype == np.float32
    assert interval.lower_bound[0] <= outputs.min() <= outputs.max() <= interval.upper_bound[0]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_classifier_is_fooled_wherever_a_grid_fools_it(n_classes):
    X = np.random.default_rng(0).normal(size=(140, 2))
    labels = (np.arctan2(*X.T) / np.pi * 2 % n_classes).astype(int)
    network = MLPClassifier((12, 12), solver="lbfgs", max_iter=60, random_state=0)
    model = make_pipeline(StandardScaler(), network).fit(X[40:], labels[40:])
    result = audit(model, X[:40], labels[:40], Threat(radius=0.2))
    steps = np.array([*itertools.product(np.linspace(-0.2, 0.2, 21), repeat=2)])
    wrong = [(model.predict(X[row] + steps) != labels[row]).any() for row in range(40)]
    fooled = model.predict(result.X_adv) != labels[:40]
    assert np.abs(result.X_adv - X[:40]).max() <= 0.2 + 1e-12
    assert fooled[wrong].all()
    assert result.risk < result.adversarial_risk == np.mean(fooled) < 1
    assert result.exact


@pytest.mark.parametrize(
    "threat",
    [Threat(2, 0.4), Threat(radius=0.2) + Threat(1, 0.2), Threat.drift(3, "linear", 0.3)],
    ids=str,
)
def test_a_missing_cell_counts_as_a_frozen_one(threat):
    network, X, y = fitted(3, (15,))
    imputer, gaps = SimpleImputer(strategy="constant", fill_value=0.5).fit(X), [True, False, False]
    result = audit(make_pipeline(imputer, network), np.where(gaps, np.nan, X), y, threat)
    frozen = threat.map(lambda part: replace(part, scale=[0, 1, 1]))
    expected = audit(network, np.where(gaps, 0.5, X), y, frozen)
    assert result.adversarial_risk == pytest.approx(expected.adversarial_risk, rel=1e-3)
    assert result.adversarial_risk_upper == pytest.approx(expected.adversarial_risk_upper, rel=1e-3)


def test_overflow_in_the_relaxation_leaves_a_true_bound():
    """The first two units cancel, but each alone lets the exponential overflow."""
    layers = [
        Layer(np.ones((1, 2)), np.zeros(2), ACTIVATIONS["relu"]),
        Layer(np.array([[1e4, 1e4], [-1e4, 1 - 1e4]]), np.zeros(2), ACTIVATIONS["exp"]),
        Layer(np.ones((2, 1)), np.zeros(1)),
    ]
    found = bounded(Given(Network(layers)), np.zeros((1, 1)), np.zeros(1), Threat(radius=1))
    assert found.interval.lower_bound <= found.interval.lowest == 2
    assert found.interval.upper_bound >= found.interval.highest == pytest.approx(1 + np.e)


def test_pytorch_is_not_imported():
    code = "import sys, overparam as op; op.TorchModel, op.audit; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
