"""Error, worst-case error and model norms against size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from overparam._typing import Array, DataFrame
from overparam.losses import SAME_RISK, SQUARED_ERROR, Loss
from overparam.plots._style import (
    BLACK,
    BLUE,
    GREY,
    MARKERS,
    PALETTE,
    THRESHOLD_LINE,
    figure_of,
    literal,
    new_axes,
    plain_log_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_THEORY: dict[str, Any] = {"linewidth": 1.3}
_BAND: dict[str, Any] = {"linewidth": 0.8, "linestyle": ":"}
_BOUND: dict[str, Any] = {"linewidth": 1.0, "linestyle": "--"}
_LIMIT: dict[str, Any] = {"linewidth": 1.0, "linestyle": "-."}
BASELINE: dict[str, Any] = {"color": BLACK, "linewidth": 0.9, "linestyle": (0, (11, 3, 1, 3))}


@dataclass(frozen=True, eq=False)
class CurveFigure:
    """The panels of a sweep's figure.

    ``summary`` has a row per threat and size, with each figure's median under its own name and
    its quartiles under ``NAME_q25`` and ``NAME_q75``. It may be empty if there is ``theory``.
    """

    summary: DataFrame
    theory: DataFrame | None
    axis: str
    unit: str
    threshold: float | None
    threat_names: Mapping[str, str]
    target: str = ""
    title: str = ""
    squared: bool = False
    loss: Loss = SQUARED_ERROR

    def draw(self, ax: "Axes | None", norm_ax: "Axes | None", slope_ax: "Axes | None") -> "Axes":
        """Fill the axes that are given, or a new figure, and return those of the errors."""
        if ax is None:
            return self._new_figure()
        for panel, fill in ((ax, self._errors), (norm_ax, self._norm), (slope_ax, self._slopes)):
            if panel is not None:
                panel.set(xscale="log", xlabel=f"Number of {self.unit}")
                fill(panel)
                self._finish(panel)
        ax.legend(frameon=False, fontsize="small")
        return ax

    def _new_figure(self) -> "Axes":
        columns = [name for name in ("coef_norm", "lipschitz_lower") if self._has(name)]
        heights = [3.3] + [1.3] * len(columns)
        size = (7.0, 1.2 + sum(heights))
        ax, *others = new_axes(len(heights), size=size, sharex=True, height_ratios=heights)
        below = dict(zip(columns, others, strict=True))
        self.draw(ax, below.get("coef_norm"), below.get("lipschitz_lower"))
        for panel in (ax, *others):
            panel.label_outer()
        longest = max(map(len, ax.get_legend_handles_labels()[1]))
        above: dict[str, Any] = {
            "loc": "lower center",
            "bbox_to_anchor": (0.48, 1),
            "columnspacing": 1.2,
        }
        ax.legend(frameon=False, fontsize="small", ncols=3 if longest < 34 else 2, **above)
        figure = figure_of(ax)
        figure.align_ylabels()
        if self.title:
            figure.suptitle(literal(self.title, longest=76), fontsize="medium", weight="bold")
        return ax

    def _has(self, column: str) -> bool:
        table = self.summary if len(self.summary) else self.theory
        return table is not None and column in table and bool(table[column].notna().any())

    def _errors(self, ax: "Axes") -> None:
        shown_as = np.asarray if self.squared else self.loss.reported
        clean, predicted = self._rows(self.summary), self._rows(self.theory)
        training = self._series(ax, clean, predicted, "train_risk", shown_as, GREY, ".", "Training")
        shown = self._series(ax, clean, predicted, "risk", shown_as, BLUE, MARKERS[0], "Test")
        keys: dict[str, dict[str, Any]] = {}
        if self._has("kernel_risk"):
            shown.append(shown_as(clean["kernel_risk"].to_numpy()))
            ax.plot(clean[self.axis], shown[-1], color=BLUE, label="Test, kernel limit", **_LIMIT)
        if self._has("baseline_risk"):
            rows = clean if len(clean) else predicted
            shown.append(shown_as(rows["baseline_risk"].to_numpy()))
            label = self.loss.baseline_label.capitalize()
            marker = "_" if len(rows) == 1 else ""
            ax.plot(rows[self.axis], shown[-1], label=label, marker=marker, **BASELINE)
        if predicted is not None and len(clean):
            keys["Theory"] = _THEORY
        styles = cycle(zip(PALETTE[1:], MARKERS[1:], strict=True))
        for (threat, name), (color, marker) in zip(self.threat_names.items(), styles, strict=False):
            rows, forecast = self._rows(self.summary, threat), self._rows(self.theory, threat)
            upper = rows["adversarial_risk_upper"]
            bracketed = (upper > rows["adversarial_risk"] * (1 + SAME_RISK)).any()
            label = f"{'Attack found' if bracketed else 'Worst case'}, {literal(name)}"
            if bracketed and np.isinf(upper).any():
                keys["The worst case is at least the attack found"] = {"linestyle": "none"}
            shown += self._series(
                ax, rows, forecast, "adversarial_risk", shown_as, color, marker, label
            )
            if bracketed and np.isfinite(upper).any():
                ax.plot(rows[self.axis], shown_as(upper.to_numpy()), color=color, **_BOUND)
                shown.append(_ends(shown_as(upper.to_numpy())))
                keys["Proven upper bound"] = _BOUND
            if forecast is not None and forecast["upper"].notna().any():
                edges = shown_as(forecast[["lower", "upper"]].to_numpy(float))
                shown.append(_ends(edges))
                edges = _off_the_top(edges)
                ax.plot(forecast[self.axis], edges, color=color, **_BAND)
                ax.fill_between(forecast[self.axis], *edges.T, color=color, alpha=0.06, linewidth=0)
                keys["Bounds from the ℓ2 norm"] = _BAND
        for label, style in keys.items():
            ax.plot([], [], color=BLACK, label=label, **style)
        if (repeats := clean["repeats"].max()) > 1:
            label = f"Quartiles of {repeats} repeats"
            ax.fill_between([], [], color=GREY, alpha=0.25, linewidth=0, label=label)
        # An interpolator's training error is rounding noise, so it may leave through the floor.
        if self.loss.is_count:
            ax.set_ylim(0, min(1.08 * np.nanmax(np.concatenate(shown)), 1.02) or 1.0)
            ax.yaxis.set_major_formatter(lambda value, _: self.loss.text(value))
        else:
            _scale(ax, shown, room_below=training)
        error = self.loss.risk_label if self.squared else self.loss.long_label
        ax.set_ylabel(f"{error}\n{literal(self.target, longest=40)}".strip())

    def _norm(self, ax: "Axes") -> None:
        rows, predicted = self._rows(self.summary), self._rows(self.theory)
        _scale(ax, self._series(ax, rows, predicted, "coef_norm", np.asarray, BLACK, "."))
        ax.set_ylabel("Coefficient\nnorm (ℓ2)")

    def _slopes(self, ax: "Axes") -> None:
        if not self._has("lipschitz_lower"):
            raise ValueError("Only a sweep of random features has Lipschitz constants to draw.")
        rows = self._rows(self.summary)
        upper = rows["lipschitz_upper"]
        ax.plot(rows[self.axis], upper, color=BLACK, label="At most", **_BOUND)
        shown = self._series(ax, rows, None, "lipschitz_lower", np.asarray, BLACK, ".", "At least")
        _scale(ax, [*shown, upper.to_numpy()])
        ax.set_ylabel("Lipschitz\nconstant (ℓ2)")
        ax.legend(frameon=False, fontsize="small")

    def _series(
        self,
        ax: "Axes",
        rows: DataFrame,
        predicted: DataFrame | None,
        column: str,
        shown_as: Callable[[Array], Array],
        color: str,
        marker: str,
        label: str | None = None,
    ) -> list[Array]:
        """Draw one figure's quartiles and theory, and return the values that must be in view."""
        shown = []
        forecast = None if predicted is None else shown_as(predicted[column].to_numpy())
        if predicted is not None and forecast is not None:
            name = None if len(rows) else label
            ax.plot(
                predicted[self.axis], _off_the_top(forecast), color=color, label=name, **_THEORY
            )
            # Theory diverges at the threshold, and the points say how much of that to show.
            shown.append(_ends(forecast) if len(rows) else forecast)
        if len(rows):
            sizes = rows[self.axis]
            low, median, high = shown_as(
                rows[[f"{column}_q25", column, f"{column}_q75"]].to_numpy().T
            )
            if rows["repeats"].max() > 1:
                ax.fill_between(sizes, low, high, color=color, alpha=0.2, linewidth=0)
            line = "-" if forecast is None else "none"
            ax.plot(sizes, median, marker, color=color, label=label, linestyle=line, ms=3.2, lw=1.3)
            shown += [low, median, high]
        return shown

    def _finish(self, ax: "Axes") -> None:
        ax.margins(x=0.015)
        low, high = ax.get_xlim()
        if self.threshold is not None and low <= self.threshold <= high:
            label = None if ax.get_legend() else f"Interpolation threshold ({self.threshold:,})"
            ax.axvline(self.threshold, label=label, zorder=1, **THRESHOLD_LINE)
        plain_log_ticks(ax)

    def _rows(self, table: Any, threat: str | None = None) -> Any:
        """Return one threat's rows by size; the first threat's serve for the clean figures."""
        if table is None:
            return None
        first = next(iter(self.threat_names or table["threat"]))
        rows = table[table["threat"] == (threat or first)]
        return rows.sort_values(self.axis)


def _off_the_top(values: Array) -> Array:
    """Make infinity a large number, so that a line leaves the axes and does not just stop."""
    return values.clip(max=20 * values.max(initial=0, where=np.isfinite(values)))


def _ends(values: Any) -> Array:
    array = np.asarray(values, dtype=float)
    return np.concatenate([array[:1], array[-1:]]).ravel()


def _scale(ax: "Axes", shown: list[Array], room_below: list[Array] | None = None) -> None:
    """Fit a logarithmic axis to ``shown``, and lower it a little for ``room_below``."""
    values = np.concatenate([[], *shown])
    values = values[np.isfinite(values) & (values > 0)]
    if not values.size:
        return
    low, high = max(values.min(), 1e-18 * values.max()), values.max()
    if room_below:
        low = max(low / 4, np.fmin.reduce(np.concatenate(room_below), initial=low))
    margin = max((high / low) ** 0.05, 1.1)
    ax.set_ylim(low / margin, high * margin)
    ax.set_yscale("log")
