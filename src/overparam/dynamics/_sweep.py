"""One-step and free-run error against the size of a NARX model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from overparam._digest import fingerprint
from overparam._memory import require_memory
from overparam._typing import Estimator
from overparam._validation import check_choice, check_count, check_flag
from overparam.dynamics._curve import NARXCurve
from overparam.dynamics._job import Job, Row
from overparam.dynamics._lags import LagSpec
from overparam.dynamics._records import Signals
from overparam.dynamics._signal_threat import fit_threat
from overparam.dynamics._split import Split
from overparam.dynamics._worst_case import Effort
from overparam.estimators import MinNormRegressor
from overparam.features import KINDS, check_gamma
from overparam.jobs import Progress, run_missing
from overparam.solvers import Size, path_memory
from overparam.store import Checkpoint
from overparam.sweeps import check_sizes, choose_method, default_grid, describe_estimator
from overparam.threat import Threat, distinct_labels

_HIGHEST_DEFAULT_THRESHOLD = 1500
_LONG_RECORD_FEATURES = 1000
_ROW_BYTES = 1500


def narx_sweep(
    u: Signals,
    y: Signals,
    *,
    y_lags: LagSpec = 2,
    u_lags: LagSpec = 2,
    kind: str = "fourier",
    gamma: float | str = "scale",
    scale: bool | None = None,
    n_features: int | Iterable[int] | None = None,
    estimator: Estimator | None = None,
    threats: Threat | Sequence[Threat] | None = None,
    test: tuple[Signals, Signals] | None = None,
    test_size: float = 0.4,
    free_run: bool = True,
    n_starts: int = 3,
    max_iter: int = 3,
    repeats: int = 10,
    seed: int = 0,
    n_jobs: int | None = -1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> NARXCurve:
    """Measure one-step and free-run error, clean and under attack, as random features are added.

    Parameters
    ----------
    u, y : signals
        Arrays or lists of records, as in `NARX`. ``u`` is None if there is no input.
    y_lags, u_lags : int or sequence of int, default=2
    kind : {"fourier", "relu", "rbf"}, default="fourier"
    gamma : float or "scale", default="scale"
        The features' inverse squared bandwidth, as in `RandomFeaturesRegressor`.
    scale : bool, optional
        Whether each lagged signal is divided by its standard deviation in the training data. By
        default it is, unless ``gamma`` is a number, which is then in the units of the data.
    n_features : list of int, optional
        By default about 25 sizes up to 20 times the training rows, dense at the interpolation
        threshold. With more than 1,500 rows the default ends at 1,000 features.
    estimator : linear regressor, optional
        Fitted to the features. A `MinNormRegressor`, the default, takes one pass for all sizes;
        any other, such as `SubsetEnsembleRegressor`, is refitted at each.
    threats : Threat or list of Threat, optional
        Disturbances of the input, as in `NARX.audit`. The default is l-infinity at 1% of each
        channel's standard deviation in training. An empty list measures the clean errors alone.
    test : (u_test, y_test), optional
        Separate test records.
    test_size : float, default=0.4
        Without ``test``, this share at the end of each record is held out.
    free_run : bool, default=True
        False measures one-step errors alone.
    n_starts, max_iter : int, default=3 and 3
        The effort of each attack, as in `NARX.audit`, whose own defaults search harder.
    repeats : int, default=10
        Independent draws of the features.
    seed, n_jobs, checkpoint, progress
        As in `sweep`.

    Returns
    -------
    NARXCurve

    Examples
    --------
    >>> from overparam import chen_system
    >>> curve = narx_sweep(*chen_system(170), gamma=0.6, n_features=[20, 99, 2000], repeats=1)
    >>> int(curve.summary().set_index("n_features")["risk"].idxmax())
    99
    """
    split = Split.of(u, y, y_lags, u_lags, test, test_size)
    repeats, gamma = check_count(repeats, "repeats"), check_gamma(gamma)
    refitted, alpha, fit_intercept = choose_method(estimator, default_intercept=True)
    threshold = split.n_samples - fit_intercept
    job = Job(
        split=split,
        sizes=check_sizes(n_features, "n_features", None, "features") or _default_sizes(threshold),
        kind=check_choice(kind, "kind", KINDS),
        gamma=gamma,
        scale=gamma == "scale" if scale is None else check_flag(scale, "scale"),
        estimator=None if refitted is None else clone(refitted),
        alpha=alpha,
        fit_intercept=fit_intercept,
        threats=_fitted_threats(threats, split),
        free_run=check_flag(free_run, "free_run"),
        effort=Effort.checked(n_starts, max_iter, seed),
    )
    piece_bytes = _memory(job)
    require_memory(
        piece_bytes + _ROW_BYTES * repeats * len(job.sizes) * max(len(job.threats), 1),
        f"A sweep of {split.n_samples:,} rows up to {job.sizes[-1]:,} features, "
        f"{repeats:,} times over,",
        "use fewer features or repeats, or shorter records",
    )
    settings = _settings(job, threshold)
    store = None if checkpoint is None else Checkpoint(checkpoint, settings)
    # Stepping through time holds the interpreter's lock, which one-pass fits alone do not.
    loops = job.free_run or job.threats or job.estimator is not None
    results = run_missing(
        Job.run,
        job,
        {repeat: str(repeat) for repeat in range(repeats)},
        store,
        progress,
        n_jobs=n_jobs,
        prefer="processes" if loops else "threads",
        piece_bytes=piece_bytes,
    )
    threat_columns = _threat_columns(job.threats)
    rows = [
        {"n_samples": split.n_samples, "n_features": m, "repeat": repeat} | threat | measured
        for position, m in enumerate(job.sizes)
        for repeat, result in results.items()
        for threat, measured in zip(threat_columns, result[position], strict=True)
    ]
    baseline = [threat | row for threat, row in zip(threat_columns, job.baseline(), strict=True)]
    return NARXCurve(_table(rows), _table(baseline), settings | {"repeats": repeats}, job)


def _default_sizes(threshold: int) -> list[int]:
    """Return every other size of the usual grid, since each one is simulated many times."""
    largest = 20 * threshold if threshold <= _HIGHEST_DEFAULT_THRESHOLD else _LONG_RECORD_FEATURES
    grid = default_grid(threshold, max(largest, 20), smallest=4)
    return sorted({*grid[::-2], *({threshold} & set(grid))})


def _fitted_threats(threats: Any, split: Split) -> list[Threat]:
    if threats is None:
        u = np.concatenate([record.u for record in split.train])
        threats = [Threat.relative(u)] if split.lags.u else []
    given = threats if isinstance(threats, Iterable) and not isinstance(threats, str) else [threats]
    return [fit_threat(threat, split.inputs, split.lags) for threat in given]


def _memory(job: Job) -> float:
    """Return the bytes that one repeat holds."""
    n, largest, lags = job.split.n_samples, job.sizes[-1], job.split.lags
    fitting = path_memory([Size(n, m) for m in job.sizes])
    if job.estimator is not None:
        fitting = 32.0 * n * largest
    return fitting + 8.0 * sum(job.sizes) * (lags.width + 2 + 2 * lags.n_outputs)


def _settings(job: Job, threshold: int) -> dict[str, Any]:
    split = job.split
    estimator = job.estimator
    if estimator is None:
        estimator = MinNormRegressor(job.alpha, job.fit_intercept)
    signals = [[signal.tobytes() for signal in record] for record in split.train + split.test]
    return {
        "inputs": list(split.inputs.labels("u")),
        "outputs": list(split.outputs.labels("y")),
        "n_samples": split.n_samples,
        "y_lags": list(split.lags.y),
        "u_lags": list(split.lags.u),
        "data_digest": fingerprint(signals),
        "sizes": list(job.sizes),
        "threshold": threshold,
        "kind": job.kind,
        "gamma": job.gamma,
        "scale": job.scale,
        **describe_estimator(estimator),
        "threats": [threat.to_dict() for threat in job.threats],
        "free_run": job.free_run,
        **asdict(job.effort),
    }


def _threat_columns(threats: Sequence[Threat]) -> list[Row]:
    return [
        {"threat": label, "p": threat.p, "radius": threat.radius}
        for label, threat in zip(distinct_labels(threats), threats, strict=True)
    ] or [{"threat": "none", "p": np.inf, "radius": 0.0}]


def _table(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    for prefix in ("", "adversarial_"):
        if (risk := f"free_run_{prefix}risk") in table:
            table[f"{prefix}diverged"] = np.isinf(table[risk])
    return table
