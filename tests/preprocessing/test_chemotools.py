import numpy as np
import pandas as pd
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import overparam as op
from overparam.models import read_model
from tests.preprocessing.spectra import make_spectra

pytest.importorskip("chemotools")
from chemotools import (
    adaptation,
    baseline,
    derivative,
    feature_selection,
    projection,
    regression,
    scale,
    scatter,
    smooth,
)

X, y = make_spectra(30, 40)
THREAT = op.Threat.relative(X, radius=0.02)

LINEAR = [
    *(derivative.SavitzkyGolay(7, 2, 1, mode) for mode in ("nearest", "interp", "wrap", "mirror")),
    derivative.NorrisWilliams(5, 5, 2),
    smooth.SavitzkyGolayFilter(9, 3, "interp"),
    smooth.MeanFilter(4),
    smooth.ModifiedSincFilter(11),
    smooth.WhittakerSmooth(10.0),
    baseline.LinearCorrection(),
    baseline.PolynomialCorrection(2),
    baseline.PolynomialCorrection(1, [0, 3, 3, 20, 39]),
    baseline.PolynomialCorrection(1, [0, 10, -1]),
    baseline.CubicSplineCorrection([0, 12, 25, 39]),
    baseline.ConstantBaselineCorrection(2, 6),
    baseline.SubtractReference(X[0]),
    baseline.SubtractReference(X[0], scale_reference=True, start=5, end=20),
    scale.ParetoScaler(),
    feature_selection.RangeCut(3, 30),
    projection.DirectOrthogonalization(),
    projection.OrthogonalPLS(2),
    projection.OrthogonalSignalCorrection(2, "fearn"),
]
RATIOS = [
    scatter.StandardNormalVariate(),
    scatter.MultiplicativeScatterCorrection(),
    scatter.MultiplicativeScatterCorrection("median", weights=np.linspace(1, 2, 40)),
    scatter.ExtendedMultiplicativeScatterCorrection(interferences=X[:1] ** 2),
    scale.NormScaler(),
    scale.PointScaler(38),
]


def assert_slopes_are_read(model, rows=X[:4]):
    differences = model.predict(X[0] + np.eye(40)) - model.predict(X[:1])
    np.testing.assert_allclose(read_model(model, rows).coef[0], differences.ravel(), atol=1e-8)


@pytest.mark.parametrize("step", LINEAR, ids=lambda step: type(step).__name__)
def test_linear_steps_are_read_exactly(step):
    assert_slopes_are_read(make_pipeline(step, Ridge(0.1)).fit(X, y))


def test_corrections_learnt_from_a_second_instrument_are_read_exactly():
    other = 1.1 * np.roll(X, 1, axis=1) + 0.2
    for step in [
        projection.ExternalParameterOrthogonalization().fit(X, X_external=other),
        adaptation.DirectStandardization().fit(X, X_source=other),
        adaptation.PiecewiseDirectStandardization(3).fit(X, X_source=other),
        adaptation.SpectralSpaceTransform().fit(X, X_source=other),
    ]:
        assert_slopes_are_read(make_pipeline(step, Ridge(0.1).fit(step.transform(X), y)))


def test_the_pls_of_chemotools_is_read_as_a_regressor():
    assert_slopes_are_read(regression.PLSRegression(3).fit(X, y))


@pytest.mark.parametrize("step", RATIOS, ids=lambda step: type(step).__name__)
def test_steps_that_divide_are_bracketed_between_linear_ones(step):
    steps = baseline.ConstantBaselineCorrection(), step, derivative.SavitzkyGolay(7, 2, 1)
    model = make_pipeline(*steps, StandardScaler(), PLSRegression(3)).fit(X, y)
    result = op.audit(model, X[:5], y[:5], THREAT)
    searched = op.audit(lambda rows: model.predict(rows), X[:5], y[:5], THREAT)
    assert (searched.worst_error <= result.worst_error_upper + 1e-10).all()
    assert result.adversarial_risk_upper <= 1.001 * result.adversarial_risk


def test_a_pipeline_on_named_columns_is_read_without_warnings(recwarn):
    frame = pd.DataFrame(X, columns=[f"{k} nm" for k in range(40)])
    steps = derivative.SavitzkyGolay(5, 2, 0), scatter.StandardNormalVariate()
    model = make_pipeline(*steps, baseline.LinearCorrection(), Ridge())
    result = op.audit(model.set_output(transform="pandas").fit(frame, y), frame, y, THREAT)
    assert result.adversarial_risk_upper <= 1.001 * result.adversarial_risk
    assert not recwarn.list


@pytest.mark.parametrize(
    "step",
    [
        smooth.MedianFilter(),
        scatter.RobustNormalVariate(),
        scale.MinMaxScaler(),
        scale.NormScaler(3),
    ],
    ids=lambda step: type(step).__name__,
)
def test_other_steps_get_no_proof(step):
    model = make_pipeline(step, Ridge()).fit(X[:, ::4], y)
    assert op.audit(model, X[:2, ::4], y[:2], op.Threat()).adversarial_risk_upper == np.inf


def test_a_comparison_of_pipelines_keeps_their_proofs():
    models = {
        "snv": make_pipeline(scatter.StandardNormalVariate(), PLSRegression(3)),
        "derivative": make_pipeline(derivative.SavitzkyGolay(7, 2, 1), PLSRegression(3)),
    }
    comparison = op.compare(models, X, y, THREAT, cv=3)
    assert set(comparison.table["evidence"]) <= {"exact", "bracketed"}
