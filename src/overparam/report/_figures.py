"""The figures of a report, as images that need no file."""

import base64
import io
import math
from typing import TYPE_CHECKING

import numpy as np

from overparam._rounding import centred
from overparam._typing import Array, Indices
from overparam.plots import (
    add_fallback_fonts,
    plot_predictions,
    plot_radius_curves,
    plot_spectral_coefficients,
)
from overparam.preprocessing import axis_positions, find_spectrum
from overparam.report._finding import Finding
from overparam.report._lineup import ORDINARY_PLS
from overparam.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RADIUS_LABELS = {"": "Radius, in the file's units", "%": "Radius, % of the standard deviation"}
_SHORTEST_SPECTRUM = 20
_ALIKE = 0.8
"""Most neighbouring columns of a spectrum correlate above this, and numbered genes do not."""
_SAMPLED_ROWS = 200
_MOST_LARGER = 10
"""Coefficients that are larger by more would flatten those of the featured model to a line."""


def radius_figure(finding: Finding) -> str | None:
    """Return the models' worst cases against the radius, if they are known at other radii."""
    if not finding.break_even:
        return None
    comparison, factor, unit = finding.comparison, finding.radius_factor, finding.threat.radius_unit
    curve = comparison.curve().loc[lambda each: each["model"] != finding.baseline]
    figure = _new_figure(5.2, 3.9)
    ax = plot_radius_curves(
        curve.assign(radius=curve["radius"] * factor),
        comparison.baseline_risk,
        comparison.threat.radius * factor,
        loss=comparison.loss,
        ax=figure.subplots(),
    )
    ax.set(xlabel=_RADIUS_LABELS.get(unit, f"Radius, in {unit}"), xlim=(0, None))
    return _as_image(figure)


def prediction_figure(finding: Finding) -> str:
    """Return the featured model's held-out predictions against the measured values."""
    figure, rows = _new_figure(4.6, 4.4), finding.rows.query("is_tested")
    half_width = finding.half_width if finding.has_model else None
    plot_predictions(
        rows["y"].to_numpy(),
        rows["prediction"].to_numpy(),
        rows["unusual"].to_numpy(),
        math.inf if half_width is None else half_width,
        finding.target,
        figure.subplots(),
    )
    return _as_image(figure)


def spectrum_figure(finding: Finding) -> str | None:
    """Return the coefficients along the wavelengths, if the table holds spectra."""
    table, linear = finding.table, finding.coefficients
    if finding.featured not in linear or (columns := _spectrum(table)) is None:
        return None
    if len(linear[finding.featured].coef) > 1:
        return None  # Each of several classes has its own.
    rivals = (finding.featured, ORDINARY_PLS)
    coefs = {name: linear[name].coef[0, columns] for name in rivals if name in linear}
    limit = _MOST_LARGER * np.abs(coefs[finding.featured]).max()
    positions = axis_positions([table.feature_names[column] for column in columns])
    figure = _new_figure(9.0, 3.9)
    plot_spectral_coefficients(
        np.arange(1.0, len(columns) + 1) if positions is None else positions,
        table.X[:, columns],
        {name: coef for name, coef in coefs.items() if np.abs(coef).max() <= limit},
        "Column" if positions is None else "Wavelength, as numbered in the columns' names",
        figure.subplots(2, sharex=True, height_ratios=(1, 2)),
    )
    return _as_image(figure)


def _spectrum(table: Table) -> Indices | None:
    columns = find_spectrum(table.feature_names, table.frozen)
    if len(columns) < _SHORTEST_SPECTRUM:
        return None
    rows = slice(None, None, 1 + len(table.X) // _SAMPLED_ROWS)
    values: Array = centred(table.X[rows][:, columns] / table.scales[columns])[0]
    lengths = np.linalg.norm(values, axis=0)
    products = np.einsum("ij,ij->j", values[:, 1:], values[:, :-1])
    return columns if np.mean(products > _ALIKE * lengths[1:] * lengths[:-1]) > 1 / 2 else None


def _new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _as_image(figure: "Figure") -> str:
    import matplotlib

    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    add_fallback_fonts(figure)
    image = io.BytesIO()
    # Without a salt and with a date, each run would give other bytes.
    with matplotlib.rc_context({"svg.hashsalt": "overparam"}):
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
