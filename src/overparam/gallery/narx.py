"""A model of a dynamical system descends twice too, one step ahead and in free run."""

from functools import partial
from os import PathLike
from typing import Any

import numpy as np

import overparam as op
from overparam.gallery import GalleryResult, drawing


def run(
    full: bool = False, drives: str | PathLike[str] | None = None, **options: Any
) -> GalleryResult:
    """Sweep Fourier features of two past inputs and outputs, as Ribeiro et al. (2021) did.

    ``drives`` is the file ``DATAUNIF.csv`` of the Coupled Electric Drives, from
    nonlinearbenchmark.org. Without it, the data are simulated from the Chen system.
    """
    options.setdefault("repeats", 10)
    if drives is None:
        name = "Chen system, minimum-norm fits"
        spread = np.geomspace(0.1, 1000, 101) if full else np.geomspace(0.1, 100, 25)
        curve = op.narx_sweep(
            *op.chen_system(400, seed=0),
            test=op.chen_system(100, seed=1),
            gamma=0.6,
            n_features=np.rint(398 * np.r_[spread, 0.87, 1.15]),
            estimator=op.MinNormRegressor(fit_intercept=False),
            threats=[],
            **options,
        )
    else:
        n_subsets, count = (2000, 51) if full else (200, 7)
        name = f"Coupled Electric Drives, ensembles of {n_subsets:,} ridge fits"
        # Only the sizes beyond the 596 training rows are ensembles, and cost much.
        ratios = np.r_[np.geomspace(0.01, 1, max(count, 15)), np.geomspace(1, 100, count)]
        curve = op.narx_sweep(
            *_read_drives(drives),
            test_size=0.4,
            gamma=0.2,
            n_features=np.rint(596 * ratios),
            estimator=op.SubsetEnsembleRegressor(n_subsets, alpha=1e-6, fit_intercept=False),
            threats=[],
            **options,
        )
    linear = curve.baseline.iloc[0]
    table = curve.summary().drop(columns=["threat", "p", "radius"])
    table = table.assign(linear_risk=linear["risk"], linear_free_run_risk=linear["free_run_risk"])

    errors = table.set_index("n_features")["risk"] ** 0.5
    below = errors.loc[: curve.settings["threshold"]]
    caption = (
        f"{name}. The one-step test RMSE falls to {below.min():.3f} at {below.idxmin():,} "
        f"features, peaks at {errors.loc[below.idxmin() :].idxmax():,}, and falls to "
        f"{errors.iloc[-1]:.3f} at {errors.index[-1]:,}. A linear ARX model has "
        f"{linear['risk'] ** 0.5:.3f}. In free run the best size has "
        f"{table['free_run_risk'].min() ** 0.5:.3f}, and the linear model "
        f"{linear['free_run_risk'] ** 0.5:.3f}."
    )
    return GalleryResult("narx", table, caption, partial(_draw, curve, name))


def _read_drives(path: str | PathLike[str]) -> tuple[list[Any], list[Any]]:
    """Return the input and the output of the two records."""
    try:
        roles = op.read_columns(path, {"u": ["u11", "u12"], "y": ["z11", "z12"]}).columns
    except ValueError as error:
        raise ValueError(
            f"The recipe needs DATAUNIF.csv as it is published, with u11, u12, z11 and z12. {error}"
        ) from None
    u, y = list(roles["u"].values()), list(roles["y"].values())
    if any(len(signal) != 500 or np.isnan(signal).any() for signal in u + y):
        raise ValueError(
            f"The records in {path} are not 500 samples without gaps; give DATAUNIF.csv as it is "
            "published."
        )
    return u, y


def _draw(curve: op.NARXCurve, name: str) -> drawing.Panels:
    axes = curve.plot()
    axes[0].figure.suptitle(name, size="medium")
    return drawing.finish(axes, ["One step ahead", "Free run"])
