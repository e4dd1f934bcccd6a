"""One comparison, in the words and units of the user's file."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from overparam._text import format_number
from overparam._typing import Array, DataFrame, Estimator
from overparam.auditing import Comparison
from overparam.tables import Table
from overparam.tables._description import count


class Line(NamedTuple):
    """A model's entry in the ranking, as text. Errors are RMSE."""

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
    """A comparison under one threat, and the models refitted to ``table.X / divisors``."""

    words: str
    radius_unit: str
    """``"%"``, nothing for the file's units, or words for multiples of the threat's radius."""
    comparison: Comparison
    fits: dict[str, Estimator]
    table: Table
    divisors: Array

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
        best, tied, table = self.comparison.best, self.comparison.tied, self.comparison.table
        rest = table.drop(best).sort_values("adversarial_risk", kind="stable")
        lines = []
        for row in pd.concat([table.loc[[best]], rest]).itertuples():
            excess, standing = "", "best" if len(rest) else ""
            if row.Index != best:
                ends = (row.rmse_difference, row.rmse_difference_low, row.rmse_difference_high)
                excess = "{} ({} to {})".format(*(format_number(end, 2) for end in ends))
                standing = "not clearly worse" if row.Index in tied else "worse"
            errors = format_number(row.rmse), format_number(row.adversarial_rmse)
            lines.append(Line(row.Index, *errors, excess, standing))
        return lines

    @property
    def coefficients(self) -> DataFrame:
        """The intercept and coefficients in the file's units; a column per model, best first."""
        columns = {
            name: np.r_[self.fits[name].intercept_, self.fits[name].coef_ / self.divisors]
            for name, *_ in self.lines
        }
        return pd.DataFrame({"feature": ["(intercept)", *self.table.feature_names]} | columns)

    @property
    def drivers(self) -> list[Driver]:
        """The columns through which the threat moves the recommended model, largest first."""
        coef, threat = self.fits[self.comparison.best].coef_, self.comparison.threat
        added = np.abs(coef * threat.attack(coef))
        shares, raw = added / (added.sum() or 1.0), coef / self.divisors
        order = np.argsort(-added, kind="stable")[: np.count_nonzero(added)].tolist()
        return [Driver(self.table.feature_names[j], shares[j], raw[j]) for j in order]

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
        fit = self.fits[name]
        match name:
            case "pls":
                return count(round(fit.setting_), "component")
            case "ridge" | "lasso":
                return f"alpha {fit.setting_:.3g}"
            case "adversarial":
                return f"training radius {fit.radius_:.3g}"
        return "–"
