"""Error and worst-case error against size."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from overparam._threads import single_threaded_blas
from overparam._typing import Estimator
from overparam._validation import check_count
from overparam.jobs import Progress
from overparam.sources import GaussianSource, Source
from overparam.sweeps._curve import Curve
from overparam.sweeps._engine import SizeGrid, make_grid
from overparam.sweeps._job import Job
from overparam.sweeps._method import choose_method, describe_estimator
from overparam.theory import curve_table
from overparam.threat import Threat


def sweep(
    source: Source,
    *,
    n_samples: int | Iterable[int] | None = None,
    n_features: int | Iterable[int] | None = None,
    threats: Threat | Sequence[Threat] | None = None,
    estimator: Estimator | None = None,
    repeats: int = 10,
    seed: int = 0,
    n_jobs: int | None = -1,
    test_covariance: Any = None,
    theory: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Curve:
    """Measure error and worst-case error as the number of features, or of samples, grows.

    Parameters
    ----------
    source : Source
        A Gaussian model, `Columns` of a table, or `RandomFeatures`.
    n_samples, n_features : int or list of int, optional
        One is a list and the other a number. With ``n_features`` left out, the features follow a
        default grid that is dense around the interpolation threshold; with a single
        ``n_features`` and no ``n_samples``, the samples do. The fixed one defaults to all that a
        table has.
    threats : Threat or list of Threat, optional
        Every fit is scored under each. The default is an l-infinity attack of 1% of each column's
        standard deviation for a table, and of radius 0.01 for a Gaussian model.
    estimator : scikit-learn regressor, optional
        The default is minimum norm, with an intercept for data and none for Gaussian models.
        A `MinNormRegressor` is fitted at all sizes in one pass; any other linear estimator or
        pipeline is refitted at each.
    repeats : int, default=10
        The number of independent draws.
    seed : int, default=0
        Fixes every draw, whatever ``n_jobs`` and ``repeats`` are.
    n_jobs : int, default=-1
        Repeats run at once, as in joblib; fewer if memory is short.
    test_covariance : optional
        For a Gaussian source, score on inputs with this covariance; see its ``shifted`` method.
    theory : bool, default=True
        Whether to add the predicted curve, for minimum norm or ridge on a Gaussian source. With
        a dense covariance that costs an eigendecomposition at each size.
    checkpoint : path, optional
        A folder that keeps finished work, so that the same call resumes.
    progress : callable, optional
        Called with the number of finished pieces and their total.

    Returns
    -------
    Curve
        A fit that fails has NaN figures and its reason in the ``error`` column of the table.

    Examples
    --------
    >>> import overparam as op
    >>> curve = op.sweep(op.Isotropic(), n_samples=50, n_features=[10, 50, 500], repeats=5)
    >>> int(curve.table.groupby("n_features").risk.median().idxmax())
    50
    """
    source = _checked_source(source, test_covariance)
    repeats, seed = check_count(repeats, "repeats"), check_count(seed, "seed", low=0)
    refitted, alpha, fit_intercept = choose_method(estimator, source.fit_intercept)
    grid = make_grid(source, n_samples, n_features, fit_intercept)
    threats = _checked_threats(source.default_threat() if threats is None else threats)
    prepared = [source.prepare(threat, grid.sizes[-1].n_features) for threat in threats]
    job = Job(
        sizes=grid.sizes,
        threats=threats,
        source=source,
        prepared=prepared,
        seed=seed,
        estimator=refitted,
        alpha=alpha,
        fit_intercept=fit_intercept,
    )
    settings = _settings(job, grid, threats)
    table = job.run(
        repeats,
        settings | {"sizes": [list(size) for size in grid.sizes]},
        n_jobs=n_jobs,
        checkpoint=checkpoint,
        progress=progress,
    )
    if (table["error"] != "").all():
        raise ValueError(f"Every fit failed; check the estimator. {table['error'].iloc[-1]}")
    return Curve(table, settings | {"repeats": repeats}, _theory(job, threats) if theory else None)


def _checked_source(source: Any, test_covariance: Any) -> Source:
    if not isinstance(source, Source):
        raise ValueError(
            f"source is a {type(source).__name__}; use Columns(X, y) for a table, "
            "or a Gaussian model such as Isotropic()."
        )
    return source if test_covariance is None else source.shifted(test_covariance)


def _checked_threats(threats: Any) -> list[Threat]:
    found = list(threats) if isinstance(threats, Iterable) else [threats]
    if not found or not all(isinstance(threat, Threat) for threat in found):
        raise ValueError("threats must be one or more Threat objects, such as [Threat(2, 0.1)].")
    return found


def _settings(job: Job, grid: SizeGrid, threats: Sequence[Threat]) -> dict[str, Any]:
    if job.estimator is None:
        name = f"MinNormRegressor(alpha={job.alpha!r}, fit_intercept={job.fit_intercept})"
        method = {"method": "one-pass", "estimator": name, "alpha": job.alpha}
    else:
        from sklearn.base import clone

        method = {
            "method": "refit",
            **describe_estimator(clone(job.estimator)),
            "alpha": None,
        }
    return {
        "source": job.source.describe(),
        **method,
        "fit_intercept": job.fit_intercept,
        "threats": [threat.to_dict() for threat in threats],
        "axis": grid.axis,
        "threshold": grid.threshold,
        "seed": job.seed,
    }


def _theory(job: Job, threats: Sequence[Threat]) -> pd.DataFrame | None:
    if job.estimator is not None or not isinstance(job.source, GaussianSource):
        return None
    # An intercept uses up one row; its own variance, a share 1/n of the risk, is left out.
    sizes = [(n - job.fit_intercept, m) for n, m in job.sizes if n > job.fit_intercept]
    if not sizes:
        return None
    with single_threaded_blas():
        table = curve_table(job.source, sizes, threats, job.alpha)
    table["n_samples"] += job.fit_intercept
    return table
