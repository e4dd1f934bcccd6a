"""The worst input is where the last level line of the error touches the ball."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import overparam as op
from overparam.gallery import GalleryResult, drawing

COEF = np.array([1.0, 2.0])
CLEAN_ERROR = 1.0
THREATS = [op.Threat(p=p, radius=1) for p in (1, 2, np.inf)]


def run(full: bool = False, **options: Any) -> GalleryResult:
    """Attack one input of a linear model with two features. Nothing is random, or has a size."""
    table = pd.DataFrame({"p": threat.p, "q": threat.q} for threat in THREATS)
    table[["change_1", "change_2"]] = [threat.attack(COEF) for threat in THREATS]
    table["max_shift"] = [float(threat.max_shift(COEF)) for threat in THREATS]
    table["worst_error"] = CLEAN_ERROR + table["max_shift"]

    l1, l2, linf = table["max_shift"]
    caption = (
        "A model with the coefficients b = (1, 2) predicts 1 too much, and its input may move by 1 "
        "in the ℓ1, ℓ2 or ℓ∞ norm. The error is constant along lines at right angles to b, so the "
        "worst input is where the last of them touches the ball. It adds the dual norm of b to "
        f"the error: ‖b‖∞ = {l1:g}, ‖b‖₂ = {l2:.2f} and ‖b‖₁ = {linf:g}."
    )
    return GalleryResult("geometry", table, caption, partial(_draw, table))


def _draw(table: pd.DataFrame) -> drawing.Panels:
    axes = drawing.new_axes(1, 3, size=(8.0, 3.4), sharey=True)
    blue, red = drawing.PALETTE[:2]
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False) + 1e-3
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    span, levels = np.array([-1.6, 1.6]), np.arange(-3, 6)
    for ax, threat, row in zip(axes, THREATS, table.itertuples(), strict=True):
        for level in levels:
            line = (level - CLEAN_ERROR - COEF[0] * span) / COEF[1]
            ax.plot(span, line, color=drawing.GREY, lw=0.6, label="Level lines (error at right)")
            if abs(line[1]) < 1.5:
                ax.text(1.65, line[1], f"{level}".replace("-", "−"), va="center", size="small")
        # The worst changes for all directions of the coefficients trace the ball's outline.
        outline = threat.attack(directions).T
        ax.fill(*outline, facecolor=(blue, 0.2), edgecolor=blue, label="Allowed changes")
        worst = (row.max_shift - COEF[0] * span) / COEF[1]
        ax.plot(span, worst, color=red, linestyle="--", label="Worst level")
        ax.annotate("", (row.change_1, row.change_2), (0, 0), arrowprops={"arrowstyle": "->"})
        ax.plot(0, 0, "o", color=drawing.BLACK, label="Clean input")
        ax.plot(row.change_1, row.change_2, "D", color=red, label="Worst input")
        ax.set(xlim=span, ylim=span, xticks=[-1, 0, 1], yticks=[-1, 0, 1], aspect="equal")
        ax.set_xlabel("Change in $x_1$")
        ax.grid(False)
    axes[0].set_ylabel("Change in $x_2$")
    titles = [
        f"{drawing.norm_name(row.p)}: worst error {row.worst_error:.3g}"
        for row in table.itertuples()
    ]
    return drawing.finish(axes, titles, columns=5)
