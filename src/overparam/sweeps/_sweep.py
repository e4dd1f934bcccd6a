"""Error and worst-case error against size."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from overparam._memory import require_memory
from overparam._threads import single_threaded_blas
from overparam._typing import Estimator
from overparam._validation import check_count
from overparam.jobs import Progress, on_cluster, run_missing
from overparam.solvers import path_memory
from overparam.sources import GaussianSource, Source
from overparam.store import Checkpoint
from overparam.sweeps._curve import Curve
from overparam.sweeps._grid import Grid, make_grid
from overparam.sweeps._job import Job, Piece
from overparam.sweeps._method import choose_method, describe_estimator
from overparam.sweeps._scoring import Row
from overparam.theory import curve_table
from overparam.threat import Threat, distinct_labels

_ROW_BYTES = 1500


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
    job = Job(source, grid.sizes, prepared, seed, refitted, alpha, fit_intercept)
    piece_bytes = _checked_memory(job, repeats)
    settings = _settings(job, grid, threats)

    store = None
    if checkpoint is not None:
        store = Checkpoint(checkpoint, settings | {"sizes": [list(size) for size in grid.sizes]})
    results = run_missing(
        Job.run,
        job,
        {piece: piece.key for piece in job.pieces(repeats)},
        store,
        progress,
        n_jobs=n_jobs,
        # The one pass runs in compiled code that shares cores well; a user's estimator may not.
        prefer="threads" if job.estimator is None else "processes",
        piece_bytes=piece_bytes,
    )
    table = _table(job, results, distinct_labels(threats))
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


def _checked_memory(job: Job, repeats: int) -> float:
    """Return the bytes that one piece needs, and refuse a sweep for which that is too much."""
    n, m = largest = job.sizes[-1]
    fitting = path_memory(job.sizes) if job.estimator is None else 3 * 8.0 * n * m
    piece = 0.0 if on_cluster() else fitting + job.source.working_memory(largest)
    table = _ROW_BYTES * float(repeats) * len(job.sizes) * len(job.threats)
    require_memory(
        piece + table,
        f"A sweep up to {n:,} samples and {m:,} features, with {repeats:,} repeats,",
        "reduce the repeats" if table > piece else "reduce the samples or the largest size",
    )
    return piece


def _settings(job: Job, grid: Grid, threats: Sequence[Threat]) -> dict[str, Any]:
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


def _table(job: Job, results: dict[Piece, list[list[Row]]], labels: Sequence[str]) -> pd.DataFrame:
    rows = [
        {"n_samples": n, "n_features": m, "repeat": piece.repeat}
        | {"threat": label, "p": threat.p, "radius": threat.radius}
        | measured
        for piece, result in results.items()
        for (n, m), by_threat in zip(job.sizes[piece.positions], result, strict=True)
        for label, threat, measured in zip(labels, job.threats, by_threat, strict=True)
    ]
    rows.sort(key=lambda row: (row["n_samples"], row["n_features"], row["repeat"]))
    table = pd.DataFrame(rows)
    table["error"] = table.pop("error")
    return table
