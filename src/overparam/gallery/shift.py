"""A shift hurts when it moves variance into directions that the training data barely explored."""

from functools import partial
from typing import Any

import pandas as pd

import overparam as op
from overparam.gallery import GalleryResult, drawing
from overparam.gallery.ratios import grid, tabulate

SHIFTS = ("easier", "none", "harder")


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Train on one covariance, and test on a more and on a less concentrated one."""
    families = {"a": (op.PowerLaw, (1.5, 1, 0.5)), "ρ": (op.Equicorrelated, (0.9, 0.5, 0))}
    parts = []
    for parameter, (family, values) in families.items():
        source = family(values[1], signal=2, noise=0.5)
        for shift, value in zip(SHIFTS, values, strict=True):
            curve = op.sweep(source, test_covariance=family(value), **grid(200, full, **options))
            labels = {"features": family.__name__, "shift": shift, "test": f"{parameter} = {value}"}
            parts.append(tabulate(curve, ["risk"], **labels))
    table = pd.concat(parts, ignore_index=True)

    risk = table.pivot(index=["features", "ratio"], columns="shift", values="risk")
    cost = risk["harder"] - risk["none"]
    power, equal = cost["PowerLaw"], cost["Equicorrelated"]
    caption = (
        "Minimum-norm fits to 200 samples, with signal 2 and noise 0.5, tested on another "
        "covariance. A shift towards the weak directions of the training data costs most at m = n. "
        "More features then shrink the part of the cost that comes from interpolated noise, and "
        "not the part that comes from bias: from m = 1.25n to 100n it goes from "
        f"{power[1.25]:.1f} to {power[100]:.1f} for the power law, and from {equal[1.25]:.1f} to "
        f"{equal[100]:.1f} for equicorrelated features."
    )
    return GalleryResult("shift", table, caption, partial(_draw, table))


def _draw(table: pd.DataFrame) -> drawing.Panels:
    axes = drawing.new_axes(1, 2, size=(8.4, 4.0), sharey=True)
    for ax, (_, panel) in zip(axes, table.groupby("features", sort=False), strict=True):
        drawing.ratio_axis(ax, table, ["risk"])
        for k, shift in zip((2, 0, 1), SHIFTS, strict=True):
            rows = panel[panel["shift"] == shift]
            label = f"{rows['test'].iloc[0]} ({'as trained' if shift == 'none' else shift})"
            drawing.series(ax, rows, "risk", drawing.PALETTE[k], drawing.MARKERS[k], label)
        ax.legend(
            title="Tested on", title_fontsize="small", fontsize="small", frameon=False, reverse=True
        )
    axes[0].set_ylabel("Risk on the test covariance (MSE)")
    titles = [
        r"Trained on eigenvalues $j^{-\mathrm{a}}$, a = 1",
        "Trained on equal correlations, ρ = 0.5",
    ]
    return drawing.finish(axes, titles, theory=True)
