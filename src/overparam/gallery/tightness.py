"""The upper bound on the l-infinity risk is tight when the fit is spread over the features."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import overparam as op
from overparam.gallery import GalleryResult, drawing
from overparam.gallery.ratios import grid, tabulate


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Sweep isotropic features, and one spectrum on the axes and rotated."""
    sources = {
        "Isotropic": op.Isotropic(signal=2, noise=1),
        "Power law on the axes": op.PowerLaw(basis="axes", signal=2, noise=0.03),
        "Power law, rotated": op.PowerLaw(basis="random", signal=2, noise=0.03),
    }
    threat = op.Threat(p=np.inf, radius=0.05)
    sizes = grid(300, full, largest=20 if full else 10, **options)
    parts = []
    for name, source in sources.items():
        curve = op.sweep(source, threats=[threat], **sizes)
        fits = curve.table
        l1_norm = fits["max_shift"] / threat.radius
        fits["tightness"] = l1_norm / (np.sqrt(fits["n_features"]) * fits["coef_norm"])
        parts.append(tabulate(curve, ["risk", "adversarial_risk", "tightness"], features=name))
    table = pd.concat(parts, ignore_index=True)

    isotropic, on_axes, rotated = (part.iloc[-1] for part in parts)
    caption = (
        "Minimum-norm fits b to 300 samples, under an ℓ∞ attack of radius 0.05. The upper bound "
        "assumes that the tightness, ‖b‖₁/(√m ‖b‖₂), is 1. The isotropic model has noise 1; the "
        "power law has noise 0.03, and eigenvalues and coefficients in proportion to 1/j. At "
        f"{rotated['n_features']:,} features "
        f"the tightness is {isotropic['tightness']:.2f} for isotropic features, "
        f"{on_axes['tightness']:.2f} on the axes and {rotated['tightness']:.2f} rotated. The "
        "rotation changes neither the risk nor the bounds, and multiplies the adversarial risk by "
        f"{rotated['adversarial_risk'] / on_axes['adversarial_risk']:.0f}."
    )
    return GalleryResult("tightness", table, caption, partial(_draw, table))


def _draw(table: pd.DataFrame) -> drawing.Panels:
    axes = drawing.new_axes(2, 3, size=(8.0, 5.6), sharex=True, sharey="row", height_ratios=[2, 1])
    blue, red, green = drawing.PALETTE[:3]
    panels = table.groupby("features", sort=False)
    for top, bottom, (_, rows) in zip(axes[:3], axes[3:], panels, strict=True):
        drawing.ratio_axis(top, table, ["risk", "upper"])
        drawing.bounds(top, rows, red)
        drawing.series(top, rows, "risk", blue, "o", "No attack")
        drawing.series(top, rows, "adversarial_risk", red, "s", "$\\ell_\\infty$ attack")
        drawing.ratio_axis(bottom, rows)
        drawing.series(bottom, rows, "tightness", drawing.BLACK)
        label = r"Gaussian coefficients, $\sqrt{2/\pi}$"
        bottom.axhline(np.sqrt(2 / np.pi), color=green, linestyle=":", zorder=1, label=label)
        top.label_outer()
    axes[0].set_ylabel("Risk (MSE)")
    axes[3].set(ylabel="Tightness\n$\\|b\\|_1 / (\\sqrt{m}\\,\\|b\\|_2)$", ylim=(0, 1))
    return drawing.finish(axes, [*table["features"].unique(), "", "", ""], theory=True, band=True)
