import json
import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import overparam as op
from overparam.losses import SQUARED_ERROR
from overparam.solvers import OnePassRidge, Size, Solution
from overparam.sources import _random, normal_rows
from overparam.sweeps._fitting import Method
from overparam.sweeps._scoring import Scorer

rng = np.random.default_rng(0)
ROOT = rng.normal(size=(40, 60)) / 8
DENSE, SINGULAR, COEF = ROOT @ ROOT.T, ROOT[:, :9] @ ROOT[:, :9].T, rng.normal(size=40) / 4
SOURCES = {
    "isotropic": op.Isotropic(signal=2, noise=0.5),
    "constant": op.Isotropic(coef="constant", scaling="sqrt"),
    "equicorrelated": op.Equicorrelated(rho=0.6, signal=2, scaling="sqrtlog"),
    "identical": op.Equicorrelated(rho=1),
    "latent": op.Latent(n_latent=6, signal=2, noise=0.3),
    "latent-scaled": op.Latent(n_latent=4, coef="constant", scaling="sqrt"),
    "axes": op.PowerLaw(exponent=1.5, signal=2, noise=0.2),
    "rotated": op.PowerLaw(basis="random", noise=0.2, scaling="sqrtlog"),
    "dense": op.Gaussian(DENSE, COEF, 0.4),
    "singular": op.Gaussian(SINGULAR, COEF, scaling="sqrt"),
    "variances": op.Gaussian(np.diag(DENSE), COEF),
}
THREATS = [
    op.Threat(np.inf, 0.05),
    op.Threat(1.5, 0.3, scale=np.linspace(0, 2, 50)),
    op.Threat(2, 0.2, basis=rng.normal(size=(40, 3)), max_features=2, frozen=[1]),
]
WIDTHS = [Size(15, m) for m in (1, 5, 6, 14, 15, 16, 33)]
HEIGHTS = [Size(n, 12) for n in (3, 12, 30)]
SEED = np.random.SeedSequence(7)

every_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def attacked_errors(X, y, coef, intercept, threat):
    residuals = y - X @ coef - intercept
    moved = X - np.sign(residuals)[:, None] * threat.attack(coef)
    return residuals**2, (y - moved @ coef - intercept) ** 2


def scored(draw, size, fit, threats):
    [rows] = Scorer(draw, threats, SQUARED_ERROR, Method(None, 0.0, False), budget=0).rows(
        [size], [fit]
    )
    return [SimpleNamespace(**row) for row in rows]


def assert_mean_is(values, expected):
    assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(len(values))


@every_source
@pytest.mark.parametrize("m", [3, 20])
def test_exact_risks_agree_with_attacks_on_a_large_sample(source, m):
    size = Size(40_000, m)
    draw, model = source.draw([size], SEED), source.model(m, SEED)
    coef, intercept = np.linalg.lstsq(*model.sample(12, 1))[0], 0.7 * (m == 3)
    threats = [source.prepare(threat, m) for threat in THREATS]
    scores = scored(draw, size, Solution(coef[None], np.array([intercept]), 0.0, 0), threats)
    # The draw follows the definition of each source, and the model its linear equivalent.
    for X, y in (draw.training_set(size), model.sample(size.n_samples, 2)):
        for threat, score in zip(threats, scores, strict=True):
            clean, attacked = attacked_errors(X, y.ravel(), coef, intercept, threat)
            assert_mean_is(clean, score.risk)
            assert_mean_is(attacked, score.adversarial_risk)
            assert model.risk(coef, intercept) == pytest.approx(score.risk)
            exact = model.adversarial_risk(coef, threat, intercept)
            assert exact == pytest.approx(score.adversarial_risk)


@every_source
@pytest.mark.parametrize("sizes", [WIDTHS, HEIGHTS], ids=["features", "samples"])
@pytest.mark.parametrize("alpha", [0.0, 0.3])
def test_one_pass_equals_separate_fits(source, sizes, alpha):
    draw = source.draw(sizes, SEED)
    for size, fit in zip(sizes, OnePassRidge(alpha, False).fit_sizes(draw), strict=True):
        X, y = draw.training_set(size)
        assert X.shape == size
        stacked = np.vstack([X, np.sqrt(alpha) * np.eye(size.n_features)])
        expected = np.linalg.lstsq(stacked, np.append(y, np.zeros(size.n_features)), rcond=1e-11)[0]
        assert_allclose(fit.coef[0], expected, atol=1e-7 * np.abs(expected).max())


@every_source
def test_streamed_columns_equal_kept_columns(source, monkeypatch):
    kept = source.draw(WIDTHS, SEED)
    monkeypatch.setattr(_random, "_KEPT_BYTES", 0)
    monkeypatch.setattr(_random, "_BLOCK_BYTES", 8 * 15 * 7)
    streamed = source.draw(WIDTHS, SEED)
    for size in WIDTHS:
        for ours, theirs in zip(streamed.training_set(size), kept.training_set(size), strict=True):
            assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("length", [1, 4, 7])
def test_normal_rows_are_independent_and_normal(length):
    rows = normal_rows(np.random.default_rng(0), 200_000, length)
    assert stats.kstest(rows.ravel(), "norm").pvalue > 0.01
    assert stats.kstest((rows**2).sum(axis=1), stats.chi2(length).cdf).pvalue > 0.01
    assert_mean_is(np.abs(rows.ravel()) > 3.5, 2 * stats.norm.sf(3.5))
    neighbours = np.hstack([rows[1:], rows[:-1], rows[1:] ** 2])
    assert_allclose(np.corrcoef(neighbours.T), np.eye(3 * length), atol=0.015)


def test_covariances_are_as_defined():
    assert_allclose(op.Equicorrelated(0.3).model(5).covariance, 0.7 * np.eye(5) + 0.3)
    assert_allclose(op.Isotropic(scaling="sqrtlog").model(9).covariance, np.eye(9) / np.log(9))
    assert_allclose(op.Latent(8).model(5).covariance, 2 * np.eye(5))
    latent = np.linalg.eigvalsh(op.Latent(2).model(10).covariance)
    assert_allclose(latent, [1] * 8 + [6] * 2)
    rotated = op.PowerLaw(2, 1, "random", signal=7 / 6).model(3, seed=0)
    values, vectors = np.linalg.eigh(rotated.covariance)
    assert_allclose(values, [1 / 9, 1 / 4, 1])
    assert_allclose(np.abs(rotated.coef @ vectors), [1 / 3, 1 / 2, 1])


def test_omitted_features_join_the_noise():
    model = op.Gaussian([[1, 0.5], [0.5, 1]], [1, 2], noise=0.5).model(1)
    assert model.coef == pytest.approx([2])
    assert model.noise_variance == pytest.approx(0.25 + 4 * 0.75)


def test_scaling_keeps_the_risk_and_stretches_the_coefficients():
    size, results = Size(10, 25), []
    for scaling in ("none", "sqrt"):
        draw = op.Latent(3, scaling=scaling).draw([size], SEED)
        [fit] = OnePassRidge(0.0, False).fit_sizes(draw)
        results += scored(draw, size, fit, [op.Threat(2, 1)])
    assert results[1].risk == pytest.approx(results[0].risk)
    assert results[1].max_shift == pytest.approx(5 * results[0].max_shift)


@pytest.mark.parametrize("name", ["constant", "latent", "rotated", "dense"])
def test_shift_changes_only_the_test_covariance(name):
    source, size = SOURCES[name], Size(15, 20)
    test = DENSE[::-1, ::-1]
    plain, shifted = source.draw([size], SEED), source.shifted(test).draw([size], SEED)
    assert_array_equal(plain.training_set(size)[1], shifted.training_set(size)[1])
    [fit] = OnePassRidge(0.0, False).fit_sizes(shifted)
    [score] = scored(shifted, size, fit, THREATS[:1])
    truth = source.model(source.feature_limit or 20, SEED)
    width, rng = len(truth.coef), np.random.default_rng(3)
    X = rng.multivariate_normal(np.zeros(width), test[:width, :width], 40_000) / source.divisor(20)
    y = X @ truth.coef + np.sqrt(truth.noise_variance) * rng.normal(size=len(X))
    clean, attacked = attacked_errors(X[:, :20], y, fit.coef[0], 0.0, THREATS[0])
    assert_mean_is(clean, score.risk)
    assert_mean_is(attacked, score.adversarial_risk)
    assert source.shifted(test).model(20, SEED).risk(fit.coef[0]) == pytest.approx(score.risk)


@every_source
def test_source_is_reproducible_and_portable(source):
    X, y = source.sample(7, 5, seed=3)
    assert (X.shape, y.shape) == ((7, 5), (7,))
    copy = pickle.loads(pickle.dumps(source))
    assert_array_equal(copy.sample(7, 5, seed=3)[1], y)
    assert not np.array_equal(source.sample(7, 5, seed=4)[1], y)
    assert json.loads(json.dumps(copy.describe())) == source.describe()
    assert source.shifted(2).describe() != source.describe()


@pytest.mark.parametrize("name", ["isotropic", "equicorrelated", "latent", "axes"])
def test_memory_is_linear_in_the_features(name):
    tracemalloc.start()
    model = SOURCES[name].model(100_000, seed=0)
    assert model.risk(model.coef) == pytest.approx(model.noise_variance)
    model.sample(2, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_threat_follows_a_labelled_covariance():
    source = op.Gaussian(pd.DataFrame(np.eye(2), ["a", "b"], ["a", "b"]), [1, 1])
    threat = source.prepare(op.Threat(scale=pd.Series({"b": 5.0, "a": 2.0})), 1)
    assert threat.scale == pytest.approx([2])


LABELLED = pd.DataFrame(np.eye(2), ["a", "b"], ["a", "b"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: op.Isotropic(noise=-1), "noise=-1"),
        (lambda: op.Isotropic(scaling="log"), "'sqrtlog'"),
        (lambda: op.Isotropic(coef="ones"), "'constant'"),
        (lambda: op.Equicorrelated(rho=1.5), "from 0 to 1"),
        (lambda: op.Latent(0), "n_latent"),
        (lambda: op.PowerLaw(basis="rotated"), "'random'"),
        (lambda: op.Gaussian(np.eye(3), [1, 2]), "2 entries"),
        (lambda: op.Gaussian([[1, 2], [2, 1]], [1, 2]), "positive semi-definite"),
        (lambda: op.Gaussian(LABELLED, pd.Series({"b": 1, "a": 2})), "different orders"),
        (lambda: SOURCES["dense"].model(41), "at most"),
        (lambda: SOURCES["dense"].shifted(np.eye(20)).model(20), "depends on 40"),
        (lambda: op.Isotropic().shifted(op.Latent()), "at random"),
        (lambda: op.Isotropic().prepare(THREATS[1], 51), "covers 50"),
        (lambda: op.Isotropic().sample(0, 3), "n_samples"),
        (lambda: op.Isotropic().model(3).risk([1, 2]), "2 entries"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_oversized_rotation_is_refused_at_once():
    with pytest.raises(MemoryError, match="axes"):
        op.PowerLaw(basis="random").model(5_000_000)


@pytest.mark.parametrize("labels", ["ba", "cba", "zcba"])
def test_labelled_threat_is_matched_by_name_whatever_its_length(labels):
    source = op.Gaussian(pd.DataFrame(np.eye(3), list("abc"), list("abc")), [1, 0, 0], noise=0)
    threat = op.Threat(np.inf, 1, scale=pd.Series({name: 2.0 * (name == "a") for name in labels}))
    assert op.theory.predict(source, 10, 2, threat).max_shift == pytest.approx(2)
    assert source.model(2).adversarial_risk([1, 0], threat) == pytest.approx(4)


def test_larger_test_covariance_in_another_order_is_refused():
    with pytest.raises(ValueError, match="different orders"):
        op.Gaussian(LABELLED, [1, 1]).shifted(pd.DataFrame(np.eye(3), list("zab"), list("zab")))


def test_description_tells_close_variances_apart():
    first, second = (op.Gaussian([1, last], [1, 1]).describe() for last in (2, 2 + 1e-9))
    assert first != second


def test_a_model_can_be_fixed_as_a_source():
    model = op.Latent(3).model(30, seed=0)
    fixed = op.Gaussian(model.covariance, model.coef).model(30)
    assert_allclose(fixed.covariance, np.asarray(model.covariance), atol=1e-12)
