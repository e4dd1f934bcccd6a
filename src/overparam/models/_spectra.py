"""The readers of spectral corrections: this package's, those of chemotools, and `Normalizer`."""

import math
from collections.abc import Callable
from functools import reduce
from operator import matmul

import numpy as np
import pandas as pd
from sklearn.preprocessing import Normalizer

from overparam._typing import Array, Estimator, Matrix
from overparam.models._forms import Affine, Form, UnreadableError
from overparam.models._ratios import Ratio, is_zero
from overparam.models._registry import Reader, StepInput, measure, register, scaling, selection
from overparam.preprocessing import (
    Preprocessed,
    SpectralSteps,
    banded,
    detrending,
    embedded,
    subtracting,
)


@register(Preprocessed)
def _preprocessed(model: Preprocessed, given: StepInput) -> Form:
    form = given.read_steps([model.steps_, model.estimator_])
    return form.rest if isinstance(form, Ratio) and is_zero(form.weights) else form


@register(SpectralSteps)
def _spectral_steps(step: SpectralSteps, given: StepInput) -> Form:
    columns, n_features = step.fitted_.columns, given.n_features
    form: Affine | Ratio | None = scaling(np.ones(len(columns)))
    for correction in step.fitted_.corrections:
        if form is None:
            break
        if correction.name == "snv":
            form = _followed(form, _standard_normal(len(columns)))
        elif correction.weights is not None:
            form = _followed(form, Ratio.of(correction.matrix, correction.weights))
        else:
            form = form.then(Affine(correction.matrix))
    if form is None:
        raise UnreadableError
    if isinstance(form, Affine):
        return Affine(embedded(form.slopes, columns, n_features))
    return form.beside(columns, columns, n_features - len(columns))


def _followed(first: Affine | Ratio, second: Ratio) -> Ratio | None:
    return second.after(first) if isinstance(first, Affine) else first.merged(second)


def _standard_normal(n_features: int) -> Ratio:
    centring = detrending(n_features, 0)
    # Centring once more changes nothing, but lets a bound ignore the mean of the coefficients.
    return Ratio.of(centring).then(Affine(centring * math.sqrt(n_features)))


@register(Normalizer)
def _normalizer(step: Estimator, given: StepInput) -> Form:
    if step.norm != "l2":
        raise UnreadableError
    return Ratio.of(given.read_affine(None).slopes)


def _chemotools(*names: str) -> Callable[[Reader], Reader]:
    """Register a reader for classes of chemotools, which is not imported for that."""

    def add(reader: Reader) -> Reader:
        def read(step: Estimator, given: StepInput) -> Form:
            try:
                return reader(step, given)
            except AttributeError:  # Its releases name their attributes differently.
                raise UnreadableError from None

        return register(*(f"chemotools.{name}" for name in names))(read)

    return add


# Steps that divide


@_chemotools("scatter.StandardNormalVariate")
def _snv(step: Estimator, given: StepInput) -> Form:
    return _standard_normal(given.n_features)


@_chemotools("scatter.MultiplicativeScatterCorrection")
def _msc(step: Estimator, given: StepInput) -> Form:
    slope, offset = step.pinv_A_ * step.weights_
    return Ratio.of(subtracting(np.ones((len(offset), 1)), offset[:, None]), slope)


@_chemotools("scatter.ExtendedMultiplicativeScatterCorrection")
def _extended_msc(step: Estimator, given: StepInput) -> Form:
    fits = np.linalg.pinv(step.WA_).T * step.weights_
    removed = np.arange(fits.shape[1]) != step.order + 1
    return Ratio.of(subtracting(step.A_[:, removed], fits[:, removed]), fits[:, step.order + 1])


@_chemotools("scale.NormScaler")
def _norm_scaler(step: Estimator, given: StepInput) -> Form:
    if step.l_norm != 2:
        raise UnreadableError
    return Ratio.of(given.read_affine(None).slopes)


@_chemotools("scale.PointScaler")
def _point_scaler(step: Estimator, given: StepInput) -> Form:
    point = np.eye(1, given.n_features, step.point_index_)
    return Ratio.of(given.read_affine(None).slopes, point)


# Linear steps


@_chemotools("derivative.SavitzkyGolay", "derivative.NorrisWilliams", "smooth.MeanFilter")
@_chemotools("smooth.SavitzkyGolayFilter", "smooth.ModifiedSincFilter")
def _filter(step: Estimator, given: StepInput) -> Form:
    if getattr(step, "axis", 1) not in (1, -1):
        raise UnreadableError  # It mixes rows.
    if step.mode == "wrap":
        return measure(step, given)
    width = step.window_length_ + getattr(step, "gap_size", 0)
    return Affine(banded(_on_arrays(step), given.n_features, width))


@_chemotools("baseline.PolynomialCorrection")
def _polynomial_baseline(step: Estimator, given: StepInput) -> Form:
    if min(step.indices_) < 0 or len(set(step.indices_)) <= step.order:
        return measure(step, given)  # NumPy's answer then depends on its own basis.
    return Affine(detrending(given.n_features, step.order, list(step.indices_)))


@_chemotools("baseline.LinearCorrection", "baseline.CubicSplineCorrection")
def _interpolated_baseline(step: Estimator, given: StepInput) -> Form:
    knots = np.unique(np.arange(given.n_features)[getattr(step, "indices_", [0, -1])])
    pulses = selection(knots, given.n_features).coef
    return Affine(subtracting((pulses - _on_arrays(step)(pulses)).T, pulses.T))


@_chemotools("baseline.ConstantBaselineCorrection")
def _constant_baseline(step: Estimator, given: StepInput) -> Form:
    return Affine(detrending(given.n_features, 0, slice(step.start_index_, step.end_index_ + 1)))


@_chemotools("baseline.SubtractReference")
def _reference(step: Estimator, given: StepInput) -> Form:
    if step.reference_ is None or not step.scale_reference:
        return given.read(None)
    weights, band = np.zeros(given.n_features), slice(step.start_index_, step.end_index_)
    weights[band] = step.reference_[band] / np.sum(step.reference_[band] ** 2)
    return Affine(subtracting(step.reference_[:, None], weights[:, None]))


@_chemotools("scale.ParetoScaler")
def _pareto(step: Estimator, given: StepInput) -> Form:
    return scaling(1 / step.scale_)


@_chemotools("projection.ExternalParameterOrthogonalization")
def _external_parameters(step: Estimator, given: StepInput) -> Form:
    return Affine(subtracting(step.V_epo_, step.V_epo_))


@_chemotools("projection.DirectOrthogonalization")
def _direct_orthogonalization(step: Estimator, given: StepInput) -> Form:
    return Affine(subtracting(step.x_loadings_orth_, step.x_weights_orth_))


@_chemotools("projection.OrthogonalPLS")
def _orthogonal_pls(step: Estimator, given: StepInput) -> Form:
    return Affine(_deflation(step.x_loadings_orth_, step.x_weights_orth_))


@_chemotools("projection.OrthogonalSignalCorrection")
def _orthogonal_signal(step: Estimator, given: StepInput) -> Form:
    return Affine(_deflation(step.loadings_, step.weights_))


_chemotools(
    *("smooth.WhittakerSmooth", "regression.PLSRegression", "adaptation.DirectStandardization"),
    *("adaptation.PiecewiseDirectStandardization", "adaptation.SpectralSpaceTransform"),
)(measure)


def _deflation(loadings: Array, weights: Array) -> Matrix:
    """Return the map that removes one component after another."""
    steps = [subtracting(loadings[:, [k]], weights[:, [k]]) for k in range(weights.shape[1])]
    return reduce(matmul, reversed(steps))


def _on_arrays(step: Estimator) -> Callable[[Array], Array]:
    """Return the step's transform, with the column names that it was fitted with."""
    if (names := getattr(step, "feature_names_in_", None)) is None:
        return lambda rows: np.asarray(step.transform(rows))
    return lambda rows: np.asarray(step.transform(pd.DataFrame(rows, columns=names)))
