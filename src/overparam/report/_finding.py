"""One comparison, in the words and units of the user's file."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from overparam._text import format_number
from overparam._typing import DataFrame, Estimator
from overparam.auditing import Comparison
from overparam.models import Affine, read_model
from overparam.tables import Table, count

_CHECKED_ROWS = 8
"""A wrong slope shows at any row, so a few are enough to check a form."""


class Line(NamedTuple):
    """A model's entry in the ranking, as text."""

    name: str
    clean: str
    worst: str
    excess: str
    standing: str


class Driver(NamedTuple):
    """A column, its share of the largest shift, and its coefficient in the file's units."""

    name: str
    share: float
    coefficient: float


@dataclass(frozen=True, eq=False)
class Finding:
    """A comparison under one threat, and its pipelines refitted to the whole table."""

    words: str
    radius_unit: str
    """``"%"``, nothing for the file's units, or words for multiples of the threat's radius."""
    comparison: Comparison
    fits: dict[str, Estimator]
    table: Table

    @property
    def target(self) -> str:
        return self.table.target_names[0]

    @property
    def radius_factor(self) -> float:
        """What turns a radius into `radius_unit`."""
        return {"": 1.0, "%": 100.0}.get(self.radius_unit) or 1 / self.comparison.threat.radius

    @property
    def lines(self) -> list[Line]:
        """The ranking, best first."""
        table, key = self.comparison.table, self.comparison.loss.key
        lines = []
        for name, standing in self.comparison.standings.items():
            row, excess = table.loc[name], ""
            if standing != "best":
                ends = (row[f"{key}_difference{end}"] for end in ("", "_low", "_high"))
                excess = "{} ({} to {})".format(*(format_number(end, 2) for end in ends))
            errors = format_number(row[key]), format_number(row[f"adversarial_{key}"])
            lines.append(Line(name, *errors, excess, standing if len(table) > 1 else ""))
        return lines

    @cached_property
    def forms(self) -> dict[str, Affine]:
        """What each pipeline computes from the raw columns, best first."""
        forms = {}
        for name in self.comparison.standings:
            form = read_model(self.fits[name], self.table.X[:_CHECKED_ROWS]).form
            assert isinstance(form, Affine)
            forms[name] = form
        return forms

    @property
    def coefficients(self) -> DataFrame:
        """The intercept and coefficients in the file's units; a column per model, best first."""
        columns = {name: np.r_[form.intercept, form.coef[0]] for name, form in self.forms.items()}
        return pd.DataFrame({"feature": ["(intercept)", *self.table.feature_names]} | columns)

    @property
    def drivers(self) -> list[Driver]:
        """The columns through which the threat moves the best model, largest first."""
        coef = self.forms[self.comparison.best].coef[0]
        added = np.abs(coef * self.comparison.threat.attack(coef))
        shares = added / (added.sum() or 1.0)
        order = np.argsort(-added, kind="stable")[: np.count_nonzero(added)].tolist()
        return [Driver(self.table.feature_names[j], shares[j], coef[j]) for j in order]

    @property
    def break_even(self) -> dict[str, str]:
        """The radius from which each model is worse than predicting the mean, as text."""
        if self.comparison.threat.radius == 0:
            return {}
        suffix = self.radius_unit if self.radius_unit in ("", "%") else "×"
        special = {0.0: "from the start", math.inf: "never"}
        return {
            name: special.get(radius) or f"{format_number(radius * self.radius_factor, 2)}{suffix}"
            for name, radius in self.comparison.break_even_radii.items()
            if name != "mean"
        }

    def setting(self, name: str) -> str:
        """Return what tuning on all rows chose."""
        fit = self.fits[name][-1]
        match name:
            case "pls":
                return count(round(fit.setting_), "component")
            case "ridge" | "lasso":
                return f"alpha {fit.setting_:.3g}"
            case "adversarial":
                return f"training radius {fit.radius_:.3g}"
        return "–"
