"""With noisy labels, clean and robust error peak where a plane first separates the rows."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import overparam as op
from overparam.gallery import GalleryResult, drawing

NOISES = (0.0, 0.15)


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Fit the largest margin to two Gaussian classes, with true labels and with flipped ones."""
    n_samples, count = (400, 45) if full else (150, 22)
    sizes = np.rint(n_samples * np.r_[np.geomspace(0.02, 20, count), 0.25, 0.35, 0.4, 0.5])
    options.setdefault("repeats", 30 if full else 10)
    arguments = {"n_samples": n_samples, "n_features": sizes, "threats": op.Threat(2, 0.4)}
    sources = [op.TwoClasses(op.Latent(signal=2), label_noise=noise) for noise in NOISES]
    curves = [op.sweep(source, **arguments, **options) for source in sources]
    parts = [
        curve.summary().assign(label_noise=n, threshold=curve.findings().threshold)
        for curve, n in zip(curves, NOISES, strict=True)
    ]

    noisy = parts[1].set_index("n_features")
    threshold = noisy["threshold"].iloc[0]
    valley = noisy.loc[:threshold, "risk"].idxmin()
    peak = noisy.loc[valley:, "risk"].idxmax()
    rates = [
        f"{noisy.loc[size, 'risk']:.0%} and {noisy.loc[size, 'adversarial_risk']:.0%} at {size:,}"
        for size in (valley, peak, noisy.index[-1])
    ]
    caption = (
        f"The largest ℓ2 margin on {n_samples} samples of two Gaussian classes with 20 latent "
        "factors, or logistic regression where no plane separates them. Error rates are exact. "
        f"With {NOISES[1]:.0%} of training and test labels flipped, most draws are separable from "
        f"{threshold:,} features on. The error rates, clean and under an ℓ2 attack of radius 0.4, "
        "are {} features, {}, and {}.".format(*rates)
    )
    table = pd.concat(parts, ignore_index=True).filter(regex="^(?!rank|baseline)")
    return GalleryResult("labels", table, caption, partial(_draw, curves))


def _draw(curves: list[op.Curve]) -> drawing.Panels:
    axes = drawing.new_axes(1, 2, size=(8.4, 4.2), sharey=True)
    for ax, curve in zip(axes, curves, strict=True):
        curve.plot(ax)
        ax.legend().remove()
        ax.label_outer()
        # Each panel has a threshold of its own, so the shared key names no size.
        ax.lines[-1].set_label("Most draws separable from here")
    axes[0].set_ylim(0, 0.55)
    return drawing.finish(
        axes, ["True labels", f"{NOISES[1]:.0%} of the labels flipped"], columns=3
    )
