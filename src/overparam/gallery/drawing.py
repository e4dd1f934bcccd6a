"""The recipes' figures: the package's style, and panels of theory under simulation."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from overparam.plots import (
    BLACK,
    GREY,
    MARKERS,
    PALETTE,
    THRESHOLD_LINE,
    figure_of,
    new_axes,
    plain_log_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "BLACK",
    "GREY",
    "MARKERS",
    "PALETTE",
    "Panels",
    "bounds",
    "finish",
    "new_axes",
    "norm_name",
    "ratio_axis",
    "series",
]

Panels: TypeAlias = list["Axes"]
"""The axes of one figure, row by row."""

_BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}


def norm_name(p: float) -> str:
    """Return the name of the lp norm, with p as a subscript."""
    return r"$\ell_\infty$" if p == np.inf else rf"$\ell_{{{p:g}}}$"


def series(
    ax: "Axes", rows: pd.DataFrame, column: str, color: str, marker: str = "o", label: str = ""
) -> None:
    """Draw a column of `tabulate` against m/n: theory as a line, medians and quartiles on top."""
    ratio, median = rows["ratio"], rows[column]
    ax.plot(ratio, rows[f"predicted_{column}"], color=color, lw=1.2)
    ax.vlines(ratio, rows[f"{column}_q25"], rows[f"{column}_q75"], color=color, linewidth=0.8)
    # Large markers on a fine grid would hide the line.
    ax.plot(ratio, median, marker, color=color, markersize=3 if len(rows) < 40 else 2, label=label)


def bounds(ax: "Axes", rows: pd.DataFrame, color: str) -> None:
    """Shade the band that the l2 norm of the coefficients puts around the adversarial risk."""
    ax.fill_between(rows["ratio"], rows["lower"], rows["upper"], color=color, **_BAND)


def ratio_axis(ax: "Axes", rows: pd.DataFrame, columns: Sequence[str] = ()) -> None:
    """Put m/n along ``ax``. Fit a logarithmic y axis to ``columns``, cutting off their pole."""
    ratio = rows["ratio"]
    ax.set(xscale="log", xlim=(ratio.min() / 1.1, ratio.max() * 1.1))
    ax.set_xlabel("Features / samples, $m/n$")
    ax.axvline(1, zorder=1, **THRESHOLD_LINE)
    if columns:
        values = rows.loc[(ratio - 1).abs() > 0.05, list(columns)].to_numpy()
        margin = (values.max() / values.min()) ** 0.07
        ax.set_ylim(values.min() / margin, values.max() * margin)
        ax.set_yscale("log")


def finish(
    axes: Panels,
    titles: Sequence[str] = (),
    *,
    theory: bool = False,
    band: bool = False,
    columns: int = 4,
    powers: Sequence["Axes"] = (),
) -> Panels:
    """Letter and title the panels, and give the figure one legend below if it has none.

    ``theory`` and ``band`` add the keys to `series` and `bounds`. A panel that has a legend of its
    own keeps its labels to itself. The y axes of ``powers`` are labelled in powers of ten.
    """
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch
    from matplotlib.ticker import LogFormatterSciNotation, LogLocator

    entries: dict[str, Any] = {}
    for ax in axes:
        plain_log_ticks(ax)
        if ax.get_legend() is None:
            handles, labels = ax.get_legend_handles_labels()
            entries |= zip(labels, handles, strict=True)
    for ax in powers:
        ax.yaxis.set(
            major_locator=LogLocator(numticks=6), major_formatter=LogFormatterSciNotation()
        )
    for ax, letter, title in zip(axes, ascii_lowercase, titles, strict=False):
        ax.set_title("")
        ax.set_title(f"({letter}) {title}", loc="left", fontsize="medium")
    if theory:
        point = Line2D([], [], color=BLACK, marker="o", markersize=3, linestyle="none")
        bar = Line2D([], [], color=BLACK, marker="|", markersize=9, mew=0.8, linestyle="none")
        entries["Simulated median and quartiles"] = (bar, point)
        entries["Theory"] = Line2D([], [], color=BLACK, linewidth=1.2)
        entries["Interpolation threshold"] = Line2D([], [], **THRESHOLD_LINE)
    if band:
        entries[f"Bounds from the {norm_name(2)} norm"] = Patch(color=GREY, **_BAND)
    figure = figure_of(axes[0])
    figure.set_layout_engine("constrained", wspace=0.06, hspace=0.04)
    figure.align_ylabels()
    if not figure.legends:
        style: dict[str, Any] = {"frameon": False, "fontsize": "small", "ncols": columns}
        figure.legend(entries.values(), entries, loc="outside lower center", **style)
    return axes
