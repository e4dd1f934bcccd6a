"""Figures of a calibration: predicted against measured, and coefficients along a spectrum."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from overparam._typing import Array, Mask
from overparam.plots._style import BLUE, GREY, LONGEST_NAME, SKY, VERMILION, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CROWDED = 500
"""More points than this hide one another, and as shapes they would make a page slow to open."""


def plot_predictions(
    measured: Array, predicted: Array, unusual: Mask, half_width: float, target: str, ax: "Axes"
) -> None:
    """Draw predictions against the measured values, in the band of a prediction interval."""
    ends = np.array([min(measured.min(), predicted.min()), max(measured.max(), predicted.max())])
    ends += np.array([-0.04, 0.04]) * (np.ptp(ends) or 1.0)
    if np.isfinite(half_width):
        band = ends - half_width, ends + half_width
        ax.fill_between(ends, *band, color=SKY, alpha=0.25, linewidth=0, label="Interval")
    ax.plot(ends, ends, ":", color=GREY, label="No error")
    is_crowded = len(measured) > _CROWDED
    style = {"markersize": 2, "alpha": 0.4, "rasterized": True} if is_crowded else {"markersize": 4}
    ax.plot(measured[~unusual], predicted[~unusual], "o", color=BLUE, **style)
    if unusual.any():
        points = measured[unusual], predicted[unusual]
        ax.plot(*points, "x", color=VERMILION, rasterized=is_crowded, label="Unusual row")
    name = literal(target, longest=LONGEST_NAME)
    ax.set(xlabel=f"Measured {name}", ylabel=f"Predicted {name}", xlim=ends, ylim=ends)
    ax.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), fontsize="small")


def plot_spectral_coefficients(
    positions: Array,
    spectra: Array,
    coefficients: Mapping[str, Array],
    position_label: str,
    axes: Sequence["Axes"],
) -> None:
    """Draw the range of the spectra, and below it each model's coefficients, the first on top."""
    above, below = axes
    limits = spectra.min(axis=0), spectra.max(axis=0)
    above.fill_between(positions, *limits, color=GREY, alpha=0.3, linewidth=0)
    above.plot(positions, spectra.mean(axis=0), color=GREY, linewidth=1)
    above.set(ylabel="Spectra")
    below.axhline(0, color=GREY, linewidth=0.5)
    for order, (name, coef) in enumerate(coefficients.items()):
        colour, width = (SKY, 1.0) if order else (VERMILION, 1.3)
        below.plot(
            positions, coef, color=colour, linewidth=width, zorder=3 - order, label=literal(name)
        )
    below.set(xlabel=position_label, ylabel="Coefficient", xlim=(positions[0], positions[-1]))
    handles, names = below.get_legend_handles_labels()
    above.legend(
        handles,
        names,
        frameon=False,
        ncols=2,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        fontsize="small",
    )
