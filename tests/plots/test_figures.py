"""Figures take their numbers and words from the loss, and show users' text as typed."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from overparam import plots
from overparam.losses import SquaredError


class Percentage(SquaredError):
    label = "Error rate (%)"
    baseline_label = "the commonest class"

    def reported(self, risk):
        return 100 * np.asarray(risk)


def risks(name="model"):
    figures = {"radius": [0.0, 1.0], "risk": 0.04, "adversarial_risk": [0.09, 0.16]}
    errors = {"adversarial_risk_upper": np.inf, "risk_se": 0.01, "adversarial_risk_se": 0.01}
    names = dict.fromkeys(("model", "method", "feature"), name)
    flags = {"share": 0.5, "exact": True, "evidence": "exact", "efficient": True}
    return pd.DataFrame(figures | errors | names | flags, index=[name, name])


WITH_A_LOSS = [
    lambda table, loss: plots.plot_radius_curve(table, 0.25, 1.0, exact=True, loss=loss),
    lambda table, loss: plots.plot_radius_curves(table, 0.25, 1.0, loss=loss),
    lambda table, loss: plots.plot_comparison(table, loss=loss),
    lambda table, loss: plots.plot_frontier(table, "l2", loss=loss),
]
WITH_NAMES = [
    *WITH_A_LOSS[1:],
    lambda table, _: plots.plot_drivers(table),
    lambda table, _: plots.plot_coefficient_path(np.arange(2), np.ones((2, 1)), [*table.index]),
]


def texts(ax):
    return [text for text in plots.figure_of(ax).findobj(Text) if text.get_text()]


@pytest.mark.parametrize("draw", WITH_A_LOSS)
def test_a_figure_asks_the_loss(draw):
    ax = draw(risks(), Percentage())
    drawn = [np.round(column, 9).tolist() for line in ax.lines for column in line.get_xydata().T]
    assert [9, 16] in drawn
    assert max(*ax.get_xlim(), *ax.get_ylim()) > 16
    words = " ".join(text.get_text() for text in texts(ax))
    assert "Error rate (%)" in words
    assert "RMSE" not in words
    assert "mean" not in words


@pytest.mark.parametrize("draw", WITH_NAMES)
def test_a_name_is_drawn_as_typed(draw):
    name = r"_$\frac$ 5\$ <b>"
    ax = draw(risks(name), SquaredError())
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plots.figure_of(ax).savefig(page := io.StringIO(), format="svg")
    assert r"_$\frac$ 5\$ &lt;b&gt;" in page.getvalue()


def test_long_names_that_differ_at_the_end_stay_apart():
    table = pd.DataFrame({"feature": ["absorbance " * 5 + nm for nm in ("1100", "1102")]})
    ax = plots.plot_drivers(table.assign(share=0.5))
    assert [label.get_text()[-4:] for label in ax.get_yticklabels()] == ["1100", "1102"]


@pytest.mark.filterwarnings("error")
def test_a_saved_figure_borrows_letters_from_another_font():
    # Of the fonts that come with Matplotlib, the default lacks this letter and STIX has it.
    files = plots.figure_files(plots.plot_drivers(risks("の")), "figure")
    assert b"LastResort" not in files["figure.svg"]
