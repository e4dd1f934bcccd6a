"""Figures of paths of models: worst-case against clean error, and the coefficients."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from overparam._typing import Array, DataFrame
from overparam.losses import Loss
from overparam.plots._style import (
    BLACK,
    GREY,
    LONGEST_NAME,
    MARKERS,
    PALETTE,
    literal,
    new_axes,
    plain_log_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Paths often coincide, so each is thinner, darker and more broken than the one beneath it.
_LINES = (("-", 4.0, 0.4, 12), ((0, (4, 2)), 1.5, 1.0, 8), ((0, (1.5, 1.5)), 1.7, 1.0, 8))
_IDEAL: dict[str, Any] = {"color": BLACK, "marker": "*", "linewidth": 1.0, "markersize": 11}
_VIEW_OVER_EFFICIENT = 2.0
"""The view ends at this multiple of the efficient models' errors."""
_LOGARITHMIC_RATIO = 5.0
"""Errors that span a smaller ratio leave a logarithmic axis with too few ticks."""


def plot_frontier(table: DataFrame, threat: str, ax: "Axes | None" = None, *, loss: Loss) -> "Axes":
    """Draw each method's path from ``method``, ``risk``, ``adversarial_risk`` and ``efficient``."""
    ax = ax or new_axes(size=(8.0, 4.2))[0]
    errors = loss.reported(table[["risk", "adversarial_risk"]].to_numpy())
    styles = _styles()
    for method in table["method"].unique():
        clean, worst = errors[table["method"] == method].T
        style = _IDEAL if method == "best possible" else next(styles)
        best = int(worst.argmin())
        label = f"{literal(method)}: {worst[best]:.3g}"
        ax.plot(clean, worst, markevery=[best], label=label, **style)
    _frame(ax, errors, errors[table["efficient"]])
    diagonal = ax.get_xlim()
    ax.plot(diagonal, diagonal, color=GREY, linewidth=0.6, label="unmoved by attack", zorder=1)
    ax.set(xlabel=f"Clean {loss.label}", ylabel=f"Worst-case {loss.label} ({literal(threat)})")
    ax.legend(
        frameon=False,
        title=f"Least worst-case {loss.label}",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        handlelength=3.5,
    )
    return ax


def _styles() -> Iterator[dict[str, Any]]:
    for colour, marker, line in zip(cycle(PALETTE), cycle(MARKERS), cycle(_LINES)):
        dashes, width, opacity, size = line
        stroke = {"color": (colour, opacity), "linestyle": dashes, "linewidth": width}
        yield stroke | {"marker": marker, "markersize": size, "mfc": colour, "mec": "white"}


def _frame(ax: "Axes", errors: Array, efficient: Array) -> None:
    """Fix the view on the efficient models, which far worse ones would squeeze into a corner."""
    low = errors.min(axis=0)
    high = np.minimum(errors.max(axis=0), _VIEW_OVER_EFFICIENT * efficient.max(axis=0))
    for axis, start, end in zip("xy", low, high, strict=True):
        if 0 < _LOGARITHMIC_RATIO * start < end:
            margin = (end / start) ** 0.05
            ax.set(**{f"{axis}scale": "log", f"{axis}lim": (start / margin, end * margin)})
        else:
            margin = 0.05 * max(end - start, 0.01 * end) or 1.0
            ax.set(**{f"{axis}lim": (start - margin, end + margin)})
    plain_log_ticks(ax)


def plot_coefficient_path(
    radii: Array, coefs: Array, names: Sequence[str] | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw ``coefs``, of shape (n_radii, n_features), with the largest in colour and named."""
    from matplotlib.collections import LineCollection

    ax = ax or new_axes()[0]
    order = np.argsort(radii)
    radii, coefs = radii[order], coefs[order]
    # Each radius counts equally, or the large coefficients of the smallest would take all names.
    magnitudes = np.abs(coefs)
    largest = magnitudes.max(axis=1, keepdims=True)
    sizes = (magnitudes / np.where(largest > 0, largest, 1.0)).sum(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    if radii[0] > 0:
        ax.set_xscale("log")
    elif radii[-1] > 0:
        ax.set_xscale("symlog", linthresh=radii[radii > 0][0])
    others = [np.column_stack([radii, coefs[:, column]]) for column in ranked[len(PALETTE) :]]
    ax.add_collection(LineCollection(others, colors="#BDBDBD", linewidths=0.6))
    for column, colour in zip(ranked, PALETTE, strict=False):
        name = literal(names[column], longest=LONGEST_NAME) if names else f"feature {column}"
        ax.plot(radii, coefs[:, column], color=colour, label=name)
    ax.set(xlabel="Training radius", ylabel="Coefficient")
    if ranked.size:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
