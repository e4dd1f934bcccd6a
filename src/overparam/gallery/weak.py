"""Many weak features make a classifier more accurate, and hand it to a small attack.

This is the example of Tsipras, Santurkar, Engstrom, Turner and Madry (2019), with a Gaussian
strong feature in place of their binary one.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import overparam as op
from overparam.gallery import GalleryResult, drawing

STRONG, WEAK = 1.5, 0.15
"""The features' means in the class +1, in standard deviations."""


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Add weak features to one strong one, under an attack of twice their means."""
    n_samples, largest, count = (4000, 2000, 25) if full else (1000, 1000, 13)
    source = op.TwoClasses(op.Gaussian(np.ones(largest), np.r_[STRONG, np.full(largest - 1, WEAK)]))
    threat, sizes = op.Threat(np.inf, 2 * WEAK), np.rint(np.geomspace(1, largest, count))
    estimators = {
        "Ridge logistic regression": LogisticRegression(C=10 / n_samples),
        "Adversarial training": op.AdversarialClassifier(threat=threat),
    }
    options.setdefault("repeats", 10 if full else 5)
    arguments = {"n_samples": n_samples, "n_features": sizes, "threats": threat, **options}
    curves = {
        name: op.sweep(source, estimator=each, **arguments) for name, each in estimators.items()
    }
    parts = [curve.summary().assign(estimator=name) for name, curve in curves.items()]

    alone, plain, robust = (
        f"{row['risk']:.1%} and {row['adversarial_risk']:.1%}"
        for row in (parts[0].iloc[0], parts[0].iloc[-1], parts[1].iloc[-1])
    )
    caption = (
        f"Fits to {n_samples:,} samples of two Gaussian classes, with exact error rates. The first "
        f"feature has the means ±{STRONG} and the others ±{WEAK}, so an ℓ∞ attack of radius "
        f"{threat.radius:g} makes the weak ones point to the wrong class. With the strong feature "
        f"alone, the clean and worst-case error rates are {alone}. With {largest:,} features they "
        f"are {plain} for ridge logistic regression, and {robust} for adversarial training, which "
        "leaves the weak features out."
    )
    table = pd.concat(parts, ignore_index=True).filter(regex="^(?!rank|baseline)")
    return GalleryResult("weak", table, caption, partial(_draw, curves))


def _draw(curves: dict[str, op.Curve]) -> drawing.Panels:
    axes = drawing.new_axes(1, 2, size=(8.4, 4.2), sharey=True)
    for ax, curve in zip(axes, curves.values(), strict=True):
        curve.plot(ax)
        ax.legend().remove()
        ax.label_outer()
    axes[0].set_ylim(0, 1.02)
    return drawing.finish(axes, list(curves), columns=3)
