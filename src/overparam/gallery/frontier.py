"""Adversarial training acts like ridge under l2 attacks, and like the lasso under l-infinity."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import overparam as op
from overparam.gallery import GalleryResult, drawing

STYLES = {
    "adversarial": ("Adversarial training", drawing.PALETTE[0], "o", "-"),
    "ridge": ("Ridge", drawing.PALETTE[1], "s", "--"),
    "lasso": ("Lasso", drawing.PALETTE[2], "^", "-."),
    "best possible": ("Best of all linear models", drawing.BLACK, "D", "-"),
}


def run(full: bool = False, seed: int = 0, **options: Any) -> GalleryResult:
    """Trace the three methods on one sample of each of two Gaussian models, with exact risks."""
    n_samples, n_features = (200, 1000) if full else (100, 300)
    threats = [op.Threat(p=2, radius=0.5), op.Threat(p=np.inf, radius=0.05)]
    parts = []
    for (signal, basis), threat in product([("sparse", "axes"), ("dense", "random")], threats):
        model = op.PowerLaw(0.5, basis=basis, signal=2, noise=0.5).model(n_features, seed)
        X, y = model.sample(n_samples, seed + 1)
        frontier = op.trace_frontier(X, y, threat, test=model, fit_intercept=False, n_points=100)
        parts.append(frontier.table.assign(signal=signal, p=threat.p, radius=threat.radius))
    table = pd.concat(parts, ignore_index=True)

    least = table.groupby(["signal", "p", "method"])["adversarial_risk"].min() ** 0.5
    figures = [
        ", ".join(f"{least[signal, p, method]:.2f}" for method in ("adversarial", "ridge", "lasso"))
        for signal, p in product(["sparse", "dense"], [2, np.inf])
    ]
    caption = (
        f"Paths from interpolation (left) to zero coefficients (right), on {n_samples} samples and "
        f"{n_features:,} features. The sparse signal has coefficients that fall like 1/j, and the "
        "dense one is the same model rotated. "
        "Adversarial training follows ridge under ℓ2 attacks and the lasso under ℓ∞ attacks. "
        "Markers show the least worst-case RMSE, which for adversarial training, ridge and lasso "
        "is (a) {}; (b) {}; (c) {}; (d) {}.".format(*figures)
    )
    return GalleryResult("frontier", table, caption, partial(_draw, table))


def _draw(table: pd.DataFrame) -> drawing.Panels:
    axes, titles = drawing.new_axes(2, 2, size=(8.0, 6.6), sharex=True), []
    panels = table.groupby(["signal", "p", "radius"], sort=False)
    for ax, ((signal, p, radius), panel) in zip(axes, panels, strict=True):
        for method, (label, color, marker, dashes) in STYLES.items():
            rows = panel[panel["method"] == method]
            clean, worst = np.sqrt(rows[["risk", "adversarial_risk"]].to_numpy().T)
            best: dict[str, Any] = {"marker": marker, "markevery": [worst.argmin()], "mfc": "none"}
            ax.plot(clean, worst, color=color, linestyle=dashes, label=label, **best)
        titles.append(f"{signal.capitalize()} signal, {drawing.norm_name(p)} radius {radius:g}")
    for bottom, left in zip(axes[2:], axes[::2], strict=True):
        bottom.set_xlabel("Clean RMSE")
        left.set_ylabel("Worst-case RMSE")
    axes[-1].plot([], [], " ", label="Markers: least worst case")
    return drawing.finish(axes, titles, columns=5)
