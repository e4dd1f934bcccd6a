"""Forecasts for one size or a whole grid."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from overparam._threads import single_threaded_blas
from overparam._typing import DataFrame
from overparam.sources import GaussianSource, Source
from overparam.theory._arguments import check_alpha, check_size, check_source
from overparam.theory._forecast import Forecast, forecast
from overparam.theory._law import Asymptotics
from overparam.threat import Threat, distinct_labels


class Point(NamedTuple):
    """One fit."""

    n_samples: int
    n_features: int
    alpha: float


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
    gaussian = shifted_source(source, test_covariance)
    arguments = [n_samples, gaussian.max_features if n_features is None else n_features, alpha]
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
    results = [row[0] for row in forecasts(gaussian, [_checked(*p) for p in grid], threats)]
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
    gaussian = shifted_source(source, test_covariance)
    threats = list(threats) if isinstance(threats, Iterable) else [threats]
    if not threats:
        raise ValueError("threats is empty; give at least one, such as [Threat(2, 0.1)].")
    pairs = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if any(np.shape(pair) != (2,) for pair in pairs):
        raise ValueError("sizes must be pairs (n_samples, n_features), such as [(300, 900)].")
    alphas = np.asarray(alpha, dtype=object).ravel()
    points = [_checked(n, m, penalty) for n, m in pairs for penalty in alphas]
    results = [result for row in forecasts(gaussian, points, threats) for result in row]
    table = _stack(results, (len(results),)).table
    table.insert(2, "threat", distinct_labels(threats) * len(points))
    table.insert(3, "p", [threat.p for threat in threats] * len(points))
    table.insert(4, "radius", [threat.radius for threat in threats] * len(points))
    return table


def shifted_source(source: Source, test_covariance: Any) -> GaussianSource:
    """Return a source that a theory applies to, with its covariate shift if any."""
    gaussian = check_source(source)
    return gaussian if test_covariance is None else gaussian.shifted(test_covariance)


def forecasts(
    source: GaussianSource, points: Sequence[Point], threats: Sequence[Threat]
) -> list[list[Forecast]]:
    """Return each point's forecast under each threat; each size is decomposed once."""
    if not points:
        raise ValueError("The grid is empty; give at least one size and one penalty.")
    by_size: dict[int, set[Point]] = defaultdict(set)
    for point in points:
        by_size[point.n_features].add(point)
    prepared = [source.prepare(threat, max(by_size)) for threat in threats]
    results = {}
    for n_features, group in by_size.items():
        theory = Asymptotics(source.population(n_features))
        leading = [threat.select(slice(n_features)) for threat in prepared]
        # What follows is sums over vectors, which BLAS threads only slow down.
        with single_threaded_blas(when=n_features > 10_000):
            for point in group:
                limit = theory.limit(point.n_samples, point.alpha)
                results[point] = [forecast(limit, t, point.n_samples, point.alpha) for t in leading]
    return [results[point] for point in points]


def _checked(n_samples: Any, n_features: Any, alpha: Any) -> Point:
    sizes = check_size(n_samples, "n_samples"), check_size(n_features, "n_features")
    return Point(*sizes, check_alpha(alpha))


def _stack(results: Sequence[Forecast], shape: tuple[int, ...]) -> Forecast:
    columns: dict[str, Any] = {}
    for item in fields(Forecast):
        values = [getattr(result, item.name) for result in results]
        if all(value is None for value in values):
            columns[item.name] = None
        else:
            columns[item.name] = np.reshape([np.nan if v is None else v for v in values], shape)
    return Forecast(**columns)
