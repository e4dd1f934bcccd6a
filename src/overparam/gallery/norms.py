"""More features make a fit sturdier or more brittle, by the attack's norm and the scaling.

Far beyond the threshold, an lp attack moves a prediction in proportion to η(m) m^(-1/p), up to a
logarithm for p = 1, where η(m) is what the features are divided by.
"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import overparam as op
from overparam.gallery import GalleryResult, drawing
from overparam.gallery.ratios import grid, tabulate

SCALINGS = {
    "none": "Unscaled",
    "sqrtlog": r"Divided by $\sqrt{\log m}$",
    "sqrt": r"Divided by $\sqrt{m}$",
}
COLORS = {
    "sturdier": drawing.PALETTE[0],
    "level": drawing.PALETTE[2],
    "more brittle": drawing.PALETTE[1],
}


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Sweep isotropic features under five norms and three scalings."""
    threats = [op.Threat(p=p, radius=2) for p in (1, 1.5, 2, 20, np.inf)]
    parts = []
    for scaling in SCALINGS:
        source = op.Isotropic(signal=1, noise=1, scaling=scaling)
        curve = op.sweep(source, threats=threats, **grid(300, full, **options))
        parts.append(tabulate(curve, ["risk", "adversarial_risk"], scaling=scaling))
    table = pd.concat(parts, ignore_index=True)

    added = table.assign(added=table["predicted_adversarial_risk"] - table["predicted_risk"])
    by_ratio = added.pivot(index=["scaling", "p"], columns="ratio", values="added")
    growth = (by_ratio[100] / by_ratio[10]).rename("growth")
    table = table.join(growth, on=["scaling", "p"])
    table["trend"] = pd.cut(table["growth"], [0, 0.9, 1.1, np.inf], labels=list(COLORS))

    caption = (
        "Minimum-norm fits to 300 samples of isotropic features, attacked with radius 2. Scaling "
        "the features leaves the risk as it is. Each factor is the predicted change, from m = 10n "
        "to m = 100n, in the risk that the attack adds. Unscaled, it is "
        f"{growth['none', 2]:.2f} for ℓ2 and {growth['none', np.inf]:.2f} for ℓ∞; with features "
        f"divided by √m it is {growth['sqrt', 2]:.2f} and {growth['sqrt', np.inf]:.1f}."
    )
    return GalleryResult("norms", table, caption, partial(_draw, table))


def _draw(table: pd.DataFrame) -> drawing.Panels:
    axes = drawing.new_axes(5, 3, size=(8.0, 9.6), sharex=True, sharey="row")
    panels, titles = product(table["p"].unique(), SCALINGS), []
    for ax, (p, scaling) in zip(axes, panels, strict=True):
        rows = table[(table["p"] == p) & (table["scaling"] == scaling)]
        trend, growth = rows.iloc[0][["trend", "growth"]]
        drawing.ratio_axis(ax, table[table["p"] == p], ["risk", "upper"])
        drawing.bounds(ax, rows, COLORS[trend])
        drawing.series(ax, rows, "risk", drawing.GREY, "s", "No attack")
        drawing.series(ax, rows, "adversarial_risk", COLORS[trend], "o", f"Attacked: {trend}")
        ax.set_ylabel(f"{drawing.norm_name(p)} attack\nRisk (MSE)")
        ax.label_outer()
        titles.append(f"{trend.capitalize()}, ×{growth:.2f}")
    for ax, heading in zip(axes, SCALINGS.values(), strict=False):
        ax.text(0.5, 1.25, heading, transform=ax.transAxes, ha="center", size="large")
    return drawing.finish(axes, titles, theory=True, band=True, powers=axes)
