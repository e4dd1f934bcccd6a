"""Norms of independent normal entries, against brute-force sampling."""

import numpy as np
import pytest

import overparam as op
from overparam.theory import _norms
from overparam.theory._norms import independent_moments

J = np.arange(1.0, 201)
ENTRIES = {
    "one": (np.zeros(1), np.ones(1)),
    "alike": (np.zeros(200), np.ones(200)),
    "nearly constant": (np.ones(30), np.full(30, 1e-4)),
    "a few large means": (1 / J, J / 20_000),
    "one large variance": (np.full(200, 0.1), J**-3),
    "a sure entry and a wide one": (np.array([1.0, 0, 0]), np.array([0, 0.3, 0])),
}


@pytest.mark.parametrize("name", ENTRIES)
def test_moments_equal_those_of_a_large_sample(name):
    means, variances = ENTRIES[name]
    shape = (min(4_000_000 // len(means), 500_000), len(means))
    draws = np.random.default_rng(0).normal(means, np.sqrt(variances), shape)
    for q in (1, 4 / 3, 2, 3, 6, np.inf):
        moments = independent_moments(1e-60 * means, 1e-120 * variances, np.ones(len(means)), q)
        if moments is None:
            assert 1 < q < np.inf
            continue
        norms = 1e-60 * np.linalg.norm(draws, q, axis=1)
        for ours, values in zip(moments, (norms, norms**2), strict=True):
            error = 3 * (values / values.mean()).std() / np.sqrt(len(values))
            assert ours / values.mean() == pytest.approx(1, abs=0.004 + error)


@pytest.mark.parametrize("source", [op.Isotropic, op.Equicorrelated, op.Latent, op.PowerLaw])
@pytest.mark.parametrize("p", [1, 1.5, 4])
def test_structured_sources_need_no_draws(source, p, monkeypatch):
    monkeypatch.delattr(_norms, "_drawn_moments")
    forecast = op.theory.predict(source(), 300, [200, 900, 10**7], op.Threat(p, 0.1))
    assert np.all(forecast.adversarial_risk > forecast.risk)
