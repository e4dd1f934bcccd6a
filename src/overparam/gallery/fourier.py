"""On real data, error, coefficient norm and steepness all peak where the fit first interpolates."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import overparam as op
from overparam.gallery import GalleryResult, drawing


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Tell odd from even handwritten digits, by regression on Fourier features of the pixels."""
    pixels, digits = load_digits(return_X_y=True)
    n_images = len(digits) if full else 500
    # The standard result tests on random images. In the file's order, neighbours are alike, and a
    # sweep would test on the last ones.
    rows = np.random.default_rng(0).permutation(n_images)
    X, y = pixels[rows] / 16, np.where(digits[rows] % 2, 1.0, -1.0)
    source, threat = op.RandomFeatures(X, y, kind="fourier"), op.Threat(p=2, radius=0.25)
    options.setdefault("repeats", 10 if full else 5)
    curve = op.sweep(source, threats=[threat], **options)
    table = curve.summary()

    below = table[table["n_features"] < curve.settings["threshold"]]
    best, peak = table.loc[below["risk"].idxmin()], table.loc[table["risk"].idxmax()]
    widest = table.iloc[-1]
    caption = (
        f"Minimum-norm fits to {peak['n_samples']:,} images of digits, with the target 1 if odd "
        "and −1 if even, and pixels from 0 to 1. On a random fifth held out, the RMSE falls to "
        f"{best['risk'] ** 0.5:.2f} at {best['n_features']:,} features, peaks at "
        f"{peak['n_features']:,}, and falls to "
        f"{widest['risk'] ** 0.5:.2f} at {widest['n_features']:,}. The median Lipschitz constant "
        f"is at least {peak['lipschitz_lower']:.1f} at the peak, and at most "
        f"{widest['lipschitz_upper']:.1f} for the widest model."
    )
    return GalleryResult("fourier", table, caption, partial(_draw, curve))


def _draw(curve: op.Curve) -> drawing.Panels:
    axes = drawing.new_axes(3, size=(7.0, 7.4), sharex=True, height_ratios=[5, 2, 2])
    curve.plot(axes[0], norm_ax=axes[1], lipschitz_ax=axes[2])
    axes[0].legend().remove()
    for ax in axes:
        ax.label_outer()
    titles = ["Odd against even digits", "Size of the coefficients", "Steepness in the pixels"]
    return drawing.finish(axes, titles, columns=3)
