"""Sweeps, theory and signals either follow a whole sum with its bounds, or refuse it."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import overparam as op
from overparam import Threat

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 1, (30, 8)) * np.arange(1, 9)
Y = X @ RNG.normal(size=8) + RNG.normal(size=30)
SUM = Threat.from_pairs(X[:3], X[3:6] / 2, radius=0.1) + Threat(radius=0.3)


@pytest.mark.parametrize("threat", [SUM, SUM.within(0, np.arange(1, 9))])
@pytest.mark.parametrize("estimator", [op.MinNormRegressor(), Ridge(1e-9, solver="svd")])
def test_a_sweep_of_a_table_matches_an_audit(threat, estimator):
    source = op.Columns(X[:20], Y[:20], test=(X[20:], Y[20:]), standardize=True)
    curve = op.sweep(source, n_features=[4, 8], threats=threat, repeats=1, estimator=estimator)
    expected = op.audit(op.MinNormRegressor().fit(X[:20], Y[:20]), X[20:], Y[20:], threat)
    assert curve.table.adversarial_risk.iloc[-1] == pytest.approx(expected.adversarial_risk)
    assert curve.threats == [threat.label]
    assert len(curve.summary()) == 2


def test_the_leave_one_out_path_adds_the_parts():
    path = op.leave_one_out_path(X, Y, SUM, [2.0])
    errors = [
        op.audit(Ridge(2.0).fit(X[keep], Y[keep]), X[~keep], Y[~keep], SUM).adversarial_risk
        for keep in ~np.eye(30, dtype=bool)
    ]
    assert path.adversarial_risk == pytest.approx([np.mean(errors)])


def test_the_theory_of_a_sum_matches_simulation():
    threat = (Threat.drift(200, "smooth", 0.1) + Threat(2, 0.5)).with_radius(2)
    curve = op.sweep(op.Isotropic(), n_samples=80, n_features=[200], threats=threat, repeats=150)
    for column in ("max_shift", "adversarial_risk"):
        assert curve.theory[column].item() == pytest.approx(curve.table[column].mean(), rel=0.06)


def test_gaussian_sources_and_signals_refuse_what_they_cannot_follow():
    with pytest.raises(ValueError, match="Gaussian inputs have no bounds"):
        op.theory.predict(op.Isotropic(), 10, 20, Threat(lower=0))
    model = op.NARX().fit(X[:, 0], Y)
    for threat in (Threat(lower=0), Threat() + Threat(2)):
        with pytest.raises(ValueError, match="cannot be a sum"):
            model.audit(X[:, 0], Y, threat)
