import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import overparam as op
from overparam.theory import best_alpha, best_n_features, curve_table, predict

ROOT = np.random.default_rng(0).normal(size=(60, 80)) / 9
SOURCES = [
    op.Isotropic(2),
    op.Equicorrelated(0.9, coef="constant", scaling="sqrt"),
    op.Latent(4, scaling="sqrtlog"),
    op.PowerLaw(3),
    op.PowerLaw(basis="random").shifted(op.Equicorrelated()),
    op.Gaussian(ROOT @ ROOT.T, ROOT[:, 0]),
]
LINF = op.Threat(np.inf, 0.05)


@given(
    st.sampled_from(SOURCES),
    st.integers(1, 60),
    st.integers(1, 60),
    st.sampled_from([1, 1.001, 1.5, 2, 3, np.inf]),
    st.sampled_from([0, 1e-30, 1e-3, 10, 1e30, np.inf]),
)
def test_bounds_are_nested(source, n, m, p, alpha):
    f = predict(source, n, m, op.Threat(p, 0.3), alpha)
    chain = np.array([f.risk, f.lower, f.dual_lower, f.adversarial_risk, f.dual_upper, f.upper])
    assert np.all(chain[:-1] <= chain[1:] * (1 + 1e-12))
    assert 0 < f.tightness <= 1 + 1e-12
    assert not f.table.isna().any().any()


@pytest.mark.parametrize("source", SOURCES, ids=repr)
@pytest.mark.parametrize("radius", [0, 0.1])
def test_threshold_is_infinite(source, radius):
    threats = [op.Threat(np.inf, radius), op.Threat(1, radius, max_features=2)]
    table = curve_table(source, [(40, 40)], threats)
    assert np.isinf(table[["risk", "adversarial_risk", "dual_upper", "coef_norm"]]).all().all()
    assert np.isinf(table.loc[0, ["lower", "upper"]].astype(float)).all()
    assert 0 < table.tightness[0] <= 1


def test_noiseless_threshold_recovers_the_coefficients():
    forecast = predict(op.Isotropic(2, noise=0, coef="constant"), 100, 100, LINF)
    assert (forecast.risk, forecast.adversarial_risk) == pytest.approx((0, 1))


def test_grids_broadcast_and_equal_single_points():
    forecast = predict(SOURCES[2], 30, np.array([50.0, 10.0, 50.0]), LINF, [[0], [2]])
    assert forecast.upper.shape == (2, 3)
    assert forecast.upper[1, 1] == predict(SOURCES[2], 30, 10, LINF, 2).upper
    assert forecast.table.n_features.tolist() == [50, 10, 50] * 2


@pytest.mark.parametrize(
    "options", [{"scale": np.ones(70)}, {"basis": np.eye(70)}, {"max_features": 70}]
)
def test_shaped_threat_has_no_l2_band(options):
    plain = predict(SOURCES[3], 30, [20, 50], LINF)
    shaped = predict(SOURCES[3], 30, [20, 50], op.Threat(np.inf, 0.05, **options))
    assert (shaped.lower, shaped.upper, shaped.tightness) == (None, None, None)
    assert shaped.adversarial_risk == pytest.approx(plain.adversarial_risk, rel=0.01)


def test_frozen_features_cannot_be_attacked():
    forecast = predict(SOURCES[0], 30, [10, 30], op.Threat(scale=np.zeros(30)))
    assert forecast.adversarial_risk.tolist() == forecast.risk.tolist()


def test_table_joins_a_sweep():
    threats = [op.Threat(scale=np.ones(9)), op.Threat(scale=np.arange(9.0)), LINF]
    keys = ["n_samples", "n_features", "threat", "p", "radius"]
    curve = op.sweep(op.Isotropic(), n_samples=5, n_features=[3, 9], threats=threats, repeats=1)
    assert curve_table(op.Isotropic(), [(5, 3), (5, 9)], threats)[keys].equals(curve.table[keys])


def test_dense_covariance_is_decomposed_once_per_size(monkeypatch):
    sizes, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda a: sizes.append(len(a)) or eigh(a))
    source = op.Gaussian(ROOT @ ROOT.T, ROOT[:, 0])
    threats = [LINF, op.Threat(1.5), op.Threat(2, basis=ROOT[:, :3])]
    curve_table(source, [(30, 20), (30, 50), (10, 50), (30, 60)], threats, [0, 1, 10])
    best_alpha(source, 30, 50, LINF)
    predict(source.shifted(2), 30, 20)
    assert sorted(sizes) == [20, 50, 60]


@pytest.mark.parametrize("source", SOURCES[:5], ids=repr)
def test_memory_is_linear(source):
    tracemalloc.start()
    predict(source, 300, 200_000, LINF)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 160 * 200_000


@pytest.mark.parametrize("m", [100, 300, 900])
def test_best_clean_penalty_is_the_bayes_one(m):
    best = best_alpha(op.Isotropic(signal=2, noise=0.5), 300, m, op.Threat(radius=0))
    assert best.alpha == pytest.approx(m * 0.25 / 4, rel=1e-3)


@pytest.mark.parametrize("source", SOURCES, ids=repr)
def test_optima_beat_exhaustive_grids(source):
    grid = predict(source, 30, 50, LINF, np.geomspace(1e-6, 1e6, 60))
    assert best_alpha(source, 30, 50, LINF).adversarial_risk <= grid.adversarial_risk.min()
    sizes = range(31, source.feature_limit or 400)
    expected = sizes[predict(source, 30, sizes, LINF).adversarial_risk.argmin()]
    best = best_n_features(source, 30, sizes, LINF)
    assert (best.n_features, best.at_limit) == (expected, expected == sizes[-1])


def test_optima_at_the_ends():
    hopeless = best_alpha(op.Isotropic(), 30, 50, op.Threat(2, 10))
    assert (hopeless.alpha, hopeless.at_limit) == (np.inf, True)
    assert hopeless.adversarial_risk == pytest.approx(2)
    assert best_alpha(op.Isotropic(noise=0), 30, 10, op.Threat(radius=0)).alpha == 0
    growing = best_n_features(op.Latent(noise=0.1), 100, threat=op.Threat(2, 0.1))
    assert (growing.n_features, growing.at_limit) == (10_000, True)
    assert best_n_features(op.Latent(), 9, threat=op.Threat(scale=np.ones(5))).n_features <= 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: predict(op.Columns(ROOT, ROOT[:, 0]), 30, 20), "No theory applies to Columns"),
        (lambda: predict(SOURCES[0], 30, 20, alpha=Lasso()), "No theory applies.*Lasso"),
        (lambda: predict(SOURCES[0], 30, 20, alpha=-1), "alpha=-1"),
        (lambda: predict(SOURCES[0], 30), "n_features"),
        (lambda: predict(SOURCES[0], 30, 2.5), "whole number"),
        (lambda: predict(SOURCES[0], 30, np.inf), "whole number"),
        (lambda: predict(SOURCES[0], 30, []), "empty"),
        (lambda: predict(SOURCES[0], [1, 2], [1, 2, 3]), "broadcast"),
        (lambda: predict(SOURCES[0], 30, 20, 0.1), "not a Threat"),
        (lambda: predict(SOURCES[0], 30, 20, op.Threat(scale=np.ones(5))), "covers 5"),
        (lambda: predict(SOURCES[5], 30, 61), "at most"),
        (lambda: curve_table(SOURCES[0], [10, 20], LINF), "pairs"),
        (lambda: best_n_features(SOURCES[0], 30, 100), "choose from"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class Curved(op.Isotropic):
    def sample(self, n_samples, n_features, seed=None):
        X, y = super().sample(n_samples, n_features, seed)
        return X, y + X[:, 0] ** 2


@pytest.mark.parametrize(
    "call",
    [
        lambda source: op.theory.predict(source, 20, 40),
        lambda source: op.theory.predict(op.Isotropic(), 20, 40, test_covariance=source),
        lambda source: op.theory.curve_table(source, [(20, 40)], op.Threat()),
        lambda source: op.theory.best_alpha(source, 20, 40),
        lambda source: op.theory.best_n_features(source, 20),
        lambda source: op.theory.benign_overfitting(source, 20, 40),
        lambda source: op.best_frontier(source, op.Threat(), 40),
    ],
)
def test_nothing_is_predicted_for_a_source_with_its_own_sample(call):
    with pytest.raises(ValueError, match="Curved overrides sample"):
        call(Curved())
