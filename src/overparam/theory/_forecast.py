"""Predictions with the bounds around them, for one size or a whole grid."""

import math
import numbers
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from overparam._threads import single_threaded_blas
from overparam._typing import DataFrame
from overparam._validation import check_count, check_number
from overparam.sources import GaussianSource, Source
from overparam.theory._limit import Asymptotics, Limit, times
from overparam.theory._norms import dual_moments, euclidean_moments, norm_ratios
from overparam.threat import Threat, common_norm, distinct_labels

Values: TypeAlias = Any
"""A number for one size, and an array for a grid."""

_THREADED_LENGTH = 10_000
"""BLAS starts threads for longer vectors, and they only slow these sums down."""


class _Case(NamedTuple):
    """One fit."""

    n_samples: int
    n_features: int
    alpha: float


@dataclass(frozen=True, eq=False)
class Forecast:
    """What theory expects of a fit. Each attribute is a number, or an array for a grid.

    Attributes
    ----------
    n_samples, n_features, alpha
        The sizes and the ridge penalty.
    risk
        The mean squared test error, ``noise_variance + bias + variance``.
    adversarial_risk
        The same when every input suffers its worst allowed change.
    lower, upper
        Bounds on it from the l2 norm of the coefficients alone. None unless the threat is a
        bare lp ball.
    dual_lower, dual_upper
        Bounds on it from ``coef_dual_norm``.
    tightness
        ``coef_dual_norm`` as a share of the largest value that ``coef_norm`` allows, which is
        the value that ``upper`` assumes. None where ``upper`` is.
    noise_variance, bias, variance
        The error of the best coefficients, the excess that would remain without that noise, and
        the excess due to it.
    train_risk
        The mean squared training error.
    coef_norm, coef_distance
        The root mean square l2 norm of the coefficients, and of their error.
    coef_dual_norm
        The root mean square of ``max_shift`` at radius 1: the lq norm, for a bare lp ball.
    max_shift
        The mean of the largest change that the threat makes in a prediction.
    effective_penalty
        The fit shrinks like ridge regression on infinite data with this penalty per row.
    """

    n_samples: Values
    n_features: Values
    alpha: Values
    risk: Values
    adversarial_risk: Values
    lower: Values | None
    upper: Values | None
    dual_lower: Values
    dual_upper: Values
    tightness: Values | None
    noise_variance: Values
    bias: Values
    variance: Values
    train_risk: Values
    coef_norm: Values
    coef_distance: Values
    coef_dual_norm: Values
    max_shift: Values
    effective_penalty: Values

    @property
    def table(self) -> DataFrame:
        """A row for each point of the grid, with NaN in place of None."""
        import pandas as pd

        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return pd.DataFrame(
            {name: math.nan if value is None else np.ravel(value) for name, value in values.items()}
        )


def forecast(limit: Limit, threat: Threat, n_samples: int, alpha: float) -> Forecast:
    """Return the forecast for one fit under a threat that has its number of features."""
    law, risk, radius = limit.law, limit.risk, threat.radius
    n_features = law.covariance.n_features
    euclidean = euclidean_moments(law)
    dual = dual_moments(law, euclidean, threat)
    unit = math.inf if law.diverges else 1.0
    coef_norm = times(unit, math.sqrt(euclidean.square))
    dual_norm = times(unit, math.sqrt(dual.square))
    max_shift = times(radius, times(unit, dual.mean * limit.shift_factor))
    dual_lower, dual_upper = _bounds(risk, times(radius, dual_norm))
    mean_residual = math.sqrt(2 * risk / math.pi) * limit.coupling
    lower = upper = tightness = None
    if threat.is_plain:
        least, most = norm_ratios(n_features, threat.p)
        lower = _bounds(risk, times(radius * least, coef_norm))[0]
        upper = _bounds(risk, times(radius * most, coef_norm))[1]
        tightness = math.sqrt(dual.square / euclidean.square) / most if euclidean.square else 1.0
    return Forecast(
        n_samples=n_samples,
        n_features=n_features,
        alpha=alpha,
        risk=risk,
        adversarial_risk=dual_lower + 2 * times(mean_residual, max_shift),
        lower=lower,
        upper=upper,
        dual_lower=dual_lower,
        dual_upper=dual_upper,
        tightness=tightness,
        noise_variance=limit.noise_variance,
        bias=limit.bias,
        variance=limit.variance,
        train_risk=limit.train_risk,
        coef_norm=coef_norm,
        coef_distance=limit.coef_distance,
        coef_dual_norm=dual_norm,
        max_shift=max_shift,
        effective_penalty=limit.effective_penalty,
    )


def _bounds(risk: float, shift: float) -> tuple[float, float]:
    lower = risk + shift * shift
    return lower, lower + 2 * times(math.sqrt(risk), shift)


def predict(
    source: Source,
    n_samples: ArrayLike,
    n_features: ArrayLike | None = None,
    threat: Threat | None = None,
    alpha: ArrayLike = 0.0,
    *,
    test_covariance: Any = None,
) -> Forecast:
    """Predict the risk and adversarial risk of a minimum-norm or ridge fit, with no intercept.

    The figures are limits for many samples and features in proportion. Without a penalty they
    are infinite where the rank of the covariance equals ``n_samples``, unless there is no noise.

    Parameters
    ----------
    source : Isotropic, Equicorrelated, Latent, PowerLaw or Gaussian
    n_samples, n_features : int or array of int
        Arrays broadcast against each other and ``alpha``. ``n_features`` defaults to all that a
        `Gaussian` source has.
    threat : Threat, optional
        The default is that of `sweep`, an l-infinity attack of radius 0.01.
    alpha : float or array of float, default=0
        The ridge penalty, as in `MinNormRegressor`.
    test_covariance : optional
        The covariance of the test features, as in the source's ``shifted`` method.

    Examples
    --------
    >>> import overparam as op
    >>> op.theory.predict(op.Isotropic(signal=2), 300, [150, 300, 600]).risk.round(6)
    array([ 2., inf,  4.])
    """
    gaussian = check_source(source, test_covariance)
    arguments = [n_samples, gaussian.feature_limit if n_features is None else n_features, alpha]
    arrays = [np.asarray(values, dtype=object) for values in arguments]
    try:
        grid = np.broadcast(*arrays)
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise ValueError(
            f"n_samples, n_features and alpha have the shapes {shapes}, which do not broadcast; "
            "make one a column, such as alpha[:, None], for every combination."
        ) from None
    threats = [gaussian.default_threat() if threat is None else threat]
    results = [row[0] for row in _forecasts(gaussian, [_checked(*p) for p in grid], threats)]
    return _stack(results, grid.shape) if grid.shape else results[0]


def curve_table(
    source: Source,
    sizes: Iterable[tuple[int, int]],
    threats: Threat | Sequence[Threat],
    alpha: ArrayLike = 0.0,
    *,
    test_covariance: Any = None,
) -> DataFrame:
    """Return a tidy table of forecasts, with a row for each size, penalty and threat.

    ``sizes`` are pairs (n_samples, n_features), and ``alpha`` is one penalty or several. The
    columns are the attributes of `Forecast`, with NaN for None, and the ``threat`` label, ``p``
    and ``radius`` that `sweep` gives.
    """
    gaussian = check_source(source, test_covariance)
    threats = list(threats) if isinstance(threats, Iterable) else [threats]
    if not threats:
        raise ValueError("threats is empty; give at least one, such as [Threat(2, 0.1)].")
    pairs = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if any(np.shape(pair) != (2,) for pair in pairs):
        raise ValueError("sizes must be pairs (n_samples, n_features), such as [(300, 900)].")
    alphas = np.asarray(alpha, dtype=object).ravel()
    points = [_checked(n, m, penalty) for n, m in pairs for penalty in alphas]
    results = [result for row in _forecasts(gaussian, points, threats) for result in row]
    table = _stack(results, (len(results),)).table
    table.insert(2, "threat", distinct_labels(threats) * len(points))
    table.insert(3, "p", [*map(common_norm, threats)] * len(points))
    table.insert(4, "radius", [threat.radius for threat in threats] * len(points))
    return table


def _forecasts(
    source: GaussianSource, points: Sequence[_Case], threats: Sequence[Threat]
) -> list[list[Forecast]]:
    """Return each point's forecast under each threat; each size is decomposed once."""
    if not points:
        raise ValueError("The grid is empty; give at least one size and one penalty.")
    by_size: dict[int, set[_Case]] = defaultdict(set)
    for point in points:
        by_size[point.n_features].add(point)
    prepared = [source.prepare(threat, max(by_size)) for threat in threats]
    results = {}
    for n_features, group in by_size.items():
        theory = Asymptotics(source.population(n_features))
        leading = [threat.select(slice(n_features)) for threat in prepared]
        with single_threaded_blas(when=n_features > _THREADED_LENGTH):
            for point in group:
                limit = theory.limit(point.n_samples, point.alpha)
                results[point] = [forecast(limit, t, point.n_samples, point.alpha) for t in leading]
    return [results[point] for point in points]


def _checked(n_samples: Any, n_features: Any, alpha: Any) -> _Case:
    sizes = check_size(n_samples, "n_samples"), check_size(n_features, "n_features")
    return _Case(*sizes, check_alpha(alpha))


def _stack(results: Sequence[Forecast], shape: tuple[int, ...]) -> Forecast:
    columns: dict[str, Any] = {}
    for item in fields(Forecast):
        values = [getattr(result, item.name) for result in results]
        if all(value is None for value in values):
            columns[item.name] = None
        else:
            columns[item.name] = np.reshape([np.nan if v is None else v for v in values], shape)
    return Forecast(**columns)


def check_source(source: Any, test_covariance: Any = None) -> GaussianSource:
    """Return ``source`` if a theory applies to it, with its covariate shift if any."""
    if isinstance(source, type):
        raise ValueError(f"source is a class; call it, as in {source.__name__}().")
    if not isinstance(source, GaussianSource):
        raise ValueError(
            f"No theory applies to {type(source).__name__}: it covers minimum-norm and ridge fits "
            "to Isotropic, Equicorrelated, Latent, PowerLaw and Gaussian sources. "
            "Use sweep() to measure anything else."
        )
    return source if test_covariance is None else source.shifted(test_covariance)


def check_alpha(alpha: Any) -> float:
    """Return a ridge penalty; infinity stands for the model that predicts zero."""
    if hasattr(alpha, "fit"):
        raise ValueError(
            f"No theory applies to an estimator such as {type(alpha).__name__}: it covers minimum "
            "norm (alpha=0) and ridge (alpha > 0). Use sweep(estimator=...) for anything else."
        )
    return math.inf if alpha == math.inf else check_number(alpha, "alpha")


def check_size(size: Any, name: str) -> int:
    """Return a size as an int, also from a float grid of whole numbers."""
    is_whole = isinstance(size, numbers.Real) and not isinstance(size, int) and size % 1 == 0
    return check_count(int(float(size)) if is_whole else size, name)


def check_n_features(n_features: Any, source: GaussianSource) -> int:
    """Return one size; None stands for all the features of a source that has a limit."""
    return check_size(source.feature_limit if n_features is None else n_features, "n_features")
