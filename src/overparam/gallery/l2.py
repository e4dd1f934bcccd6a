"""Under an l2 attack the adversarial risk peaks and descends again, inside a narrow band."""

from functools import partial
from typing import Any

import pandas as pd

import overparam as op
from overparam.gallery import GalleryResult, drawing
from overparam.gallery.ratios import grid, tabulate


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Sweep isotropic and equicorrelated features under l2 attacks of several radii."""
    sources = {
        "Isotropic": op.Isotropic(signal=2, noise=1),
        "Equicorrelated, ρ = 0.5": op.Equicorrelated(rho=0.5, signal=2, noise=1),
    }
    threats = [op.Threat(p=2, radius=radius) for radius in (0, 0.5, 1, 2)]
    parts = []
    for name, source in sources.items():
        curve = op.sweep(source, threats=threats, **grid(300, full, **options))
        parts.append(tabulate(curve, ["adversarial_risk"], features=name))
    table = pd.concat(parts, ignore_index=True)

    caption = (
        "Minimum-norm fits to 300 samples, with signal 2 and noise 1. At every radius the "
        "adversarial risk peaks at m = n and falls again. The bounds need only the risk and the "
        "ℓ2 norm of the coefficients, and the upper one is at most "
        f"{(table['upper'] / table['lower']).max():.1f} times the lower."
    )
    return GalleryResult("l2", table, caption, partial(_draw, table))


def _draw(table: pd.DataFrame) -> drawing.Panels:
    axes = drawing.new_axes(1, 2, size=(8.0, 4.2), sharey=True)
    for ax, (_, panel) in zip(axes, table.groupby("features", sort=False), strict=True):
        drawing.ratio_axis(ax, table, ["lower", "upper"])
        for k, (radius, rows) in enumerate(panel.groupby("radius")):
            color, label = drawing.PALETTE[k], f"Radius {radius:g}" if radius else "No attack"
            drawing.bounds(ax, rows, color)
            drawing.series(ax, rows, "adversarial_risk", color, drawing.MARKERS[k], label)
    axes[0].set_ylabel(f"Risk under an {drawing.norm_name(2)} attack (MSE)")
    return drawing.finish(axes, table["features"].unique(), theory=True, band=True)
