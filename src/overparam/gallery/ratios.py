"""Sweeps of Gaussian models over m/n: their sizes, and their tables."""

from typing import Any

import numpy as np
import pandas as pd

import overparam as op

_NEAR_THRESHOLD = [0.68, 0.8, 0.9, 0.96, 0.99, 1, 1.01, 1.04, 1.11, 1.25, 1.45]


def grid(n_samples: int, full: bool, largest: int = 100, **options: Any) -> dict[str, Any]:
    """Return the arguments of `sweep` for m/n from 0.1 to ``largest``; ``options`` prevail."""
    spread = np.geomspace(0.1, 100, 61 if full else 25)
    ratios = np.r_[spread[(spread < 0.65) | (spread > 1.55)], _NEAR_THRESHOLD]
    sizes = np.unique(np.rint(n_samples * ratios).astype(int))
    return {
        "n_samples": n_samples,
        "n_features": sizes[sizes <= largest * n_samples],
        "repeats": 50 if full else 10,
        **options,
    }


def tabulate(curve: op.Curve, figures: list[str], **labels: object) -> pd.DataFrame:
    """Return a row per threat and size: ``labels``, then simulation beside theory.

    Each of ``figures`` has its median, its quartiles and its forecast, ``predicted_NAME``. The
    adversarial risk also has its bounds, ``lower`` and ``upper``.
    """
    assert curve.theory is not None
    attacked = "adversarial_risk" in figures
    keys = ["n_samples", "n_features", *(["p", "radius"] if attacked else [])]
    simulated = [name + suffix for name in figures for suffix in ("", "_q25", "_q75")]
    predicted = curve.theory[[*keys, *figures, *(["lower", "upper"] if attacked else [])]]
    table = curve.summary()[[*keys, "repeats", *simulated]].merge(
        predicted.rename(columns={name: f"predicted_{name}" for name in figures}), on=keys
    )
    table.insert(2, "ratio", table["n_features"] / table["n_samples"])
    return pd.concat([pd.DataFrame(labels, index=table.index), table], axis=1)
