"""The result of a sweep."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from overparam._validation import check_number
from overparam.losses import MISCLASSIFICATION, SQUARED_ERROR, Loss
from overparam.plots import CurveFigure, literal
from overparam.store import CURVE, ResultFolder, ResultFormat
from overparam.sweeps._findings import Findings, find_landmarks, without_rounding

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TABLE, THEORY = "curve.csv", "theory.csv"
_SIZE = ["n_samples", "n_features"]
_NOT_FIGURES = [*_SIZE, "repeat", "p", "radius"]


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """Error and worst-case error against size.

    Attributes
    ----------
    table : DataFrame
        A row per size, repeat and threat: ``n_samples``, ``n_features``, ``repeat``, ``threat``
        (a label), ``p``, ``radius``, ``train_risk``, ``risk``, ``adversarial_risk``,
        ``adversarial_risk_upper``, ``coef_norm``, ``max_shift``, ``rank``, the source's own
        columns, ``baseline_risk`` and ``baseline_dof`` of predicting the mean, and ``error``: why
        a fit failed, else empty. Risks are mean squared errors. With labels they are error rates,
        and the baseline is the training rows' most common class.
    settings : dict
        What was run, as JSON values.
    theory : DataFrame or None
        The predicted figures, a row per size and threat, where a theory applies.
    """

    table: pd.DataFrame
    settings: dict[str, Any]
    theory: pd.DataFrame | None = None

    format: ClassVar[ResultFormat] = CURVE
    """A subclass that saves other tables sets this, `_contents` and `_from_tables`."""

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Return the curve that `save` or the command line wrote into ``folder``."""
        place = ResultFolder(folder, cls.format)
        record, tables = place.read()
        try:
            return cls._from_tables(tables, record["settings"])
        except KeyError:
            raise place.damaged() from None

    @property
    def axis(self) -> str:
        """The column that the sweep varied: ``n_features`` or ``n_samples``."""
        return str(self.settings.get("axis", "n_features"))

    @property
    def loss(self) -> Loss:
        """What the risks are means of."""
        return MISCLASSIFICATION if self.settings.get("task") == "classify" else SQUARED_ERROR

    @property
    def threats(self) -> list[str]:
        """The threats' labels in the tables, in the order in which the threats were given."""
        return list(self._rows["threat"].unique())

    @property
    def failures(self) -> pd.DataFrame:
        """A row for each fit that failed: its size, its repeat and the reason."""
        fits = self.table.reindex(columns=[*_SIZE, "repeat", "error"], fill_value="")
        return fits[fits["error"] != ""].drop_duplicates(ignore_index=True)

    def summary(self, quantiles: Sequence[float] = (0.25, 0.75)) -> pd.DataFrame:
        """Return a row per threat and size, with medians and quantiles over the repeats.

        A figure's median keeps its name, such as ``risk``, and its quantiles are ``risk_q25`` and
        so on. ``repeats`` counts the fits that succeeded. Means are avoided because the expected
        risk is infinite at the interpolation threshold. Error rates do get means: they are
        bounded, and the median of a few test rows is often 0.
        """
        levels = [check_number(level, "quantile", high=1) for level in quantiles]
        figures = [name for name in self.table.select_dtypes("number") if name not in _NOT_FIGURES]
        groups = self.table.groupby(["threat", *_SIZE], sort=False)

        def quantile(level: float) -> pd.DataFrame:
            # Interpolating towards infinity gives NaN.
            above = groups[figures].quantile(level, interpolation="higher")
            return groups[figures].quantile(level).where(np.isfinite(above), above)

        centres = quantile(0.5)
        if self.loss.is_count:
            rates = [name for name in figures if "risk" in name]
            centres[rates] = groups[rates].mean()
        parts = [
            groups[["p", "radius"]].first(),
            groups["risk"].count().rename("repeats"),
            centres,
            *(quantile(level).add_suffix(f"_q{100 * level:g}") for level in levels),
        ]
        return pd.concat(parts, axis=1).reset_index()

    def findings(self) -> Findings:
        """Return the peak and the best sizes, clean and under attack. Print it to get words."""
        if len(self.table):
            medians, fits = self._reported(()), self.table.drop_duplicates([*_SIZE, "repeat"])
            upper = medians.get("adversarial_risk_upper", math.inf)
        else:
            medians, fits = self._rows, self._rows.assign(baseline_dof=math.inf)
            upper = medians["adversarial_risk"]
        named = {label: f"an attack of {pretty_label(label)}" for label in self.threats}
        descriptions = named | self._labels.get("descriptions", {})
        return find_landmarks(
            medians.assign(adversarial_risk_upper=upper),
            fits,
            axis=self.axis,
            unit=self._unit,
            threshold=self._threshold,
            descriptions=descriptions if "adversarial_risk" in medians else {},
            overlap=self._overlap,
            is_min_norm=self.settings.get("alpha") == 0 and not self._counts_leaves,
            loss=self.loss,
        )

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        norm_ax: "Axes | None" = None,
        lipschitz_ax: "Axes | None" = None,
        squared: bool = False,
        threat_names: Mapping[str, str] | None = None,
        target: str | None = None,
        title: str | None = None,
    ) -> "Axes":
        """Draw the medians and quartile bands against size, over the theory if there is one.

        Parameters
        ----------
        ax : Axes, optional
            Where the errors go. By default a new figure is made, which has the other panels too.
        norm_ax, lipschitz_ax : Axes, optional
            With ``ax``: where the coefficient norm and, for random features, the bracket on the
            Lipschitz constant go.
        squared : bool, default=False
            Show mean squared errors, as in the table, in place of their roots.
        threat_names : mapping, optional
            The legend's words for any of the labels in `threats`.
        target : str, optional
            The target's name or unit, shown on the axis of the errors.
        title : str, optional
            The heading of a new figure, or of ``ax``.

        Returns
        -------
        Axes
            Those of the errors. ``ax.figure.savefig("curve.pdf")`` saves the figure.
        """
        if ax is None and (norm_ax or lipschitz_ax):
            raise ValueError("norm_ax and lipschitz_ax go with ax; give it too, or none of them.")
        names = {label: pretty_label(label) for label in self.threats}
        if unknown := [label for label in threat_names or () if label not in names]:
            raise ValueError(f"threat_names has {unknown[0]!r}; use keys from {self.threats}.")
        figure = CurveFigure(
            self._reported((0.25, 0.75)),
            self.theory,
            self.axis,
            self._unit,
            self._threshold,
            threat_names=names | self._labels.get("threats", {}) | dict(threat_names or {}),
            target=self._labels.get("target", "") if target is None else target,
            title=self._labels.get("title", "") if title is None else title,
            squared=squared,
            loss=self.loss,
        )
        if ax is not None and title:
            ax.set_title(literal(title))
        return figure.draw(ax, norm_ax, lipschitz_ax)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the tables as CSV and the settings as JSON, and return the folder.

        Unless ``overwrite`` is true, an existing file is replaced only if it belongs to the same
        sweep with no more repeats than this one.
        """
        return ResultFolder(folder, self.format).save(*self._contents(), overwrite=overwrite)

    def _reported(self, quantiles: Sequence[float]) -> pd.DataFrame:
        """Return the `summary` with 0 for each risk that is only rounding."""
        summary = self.summary(quantiles)
        # A curve of release 0.1 holds no baseline, and its largest risk stands in.
        baseline = summary.get("baseline_risk", summary["risk"][summary["risk"] < math.inf].max())
        if self.loss.is_count:
            # A bound of 100% is all that is left where nothing is proven.
            attained, upper = summary["adversarial_risk"], summary["adversarial_risk_upper"]
            summary.loc[(upper == 1) & (attained < 1), "adversarial_risk_upper"] = math.inf
        risks = summary.filter(like="risk").items()
        return summary.assign(**{name: without_rounding(risk, baseline) for name, risk in risks})

    def _contents(self) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
        """Return the record to save, and the tables under their file names."""
        sizes = self._rows[_SIZE].drop_duplicates().to_numpy().tolist()
        tables = {TABLE: self.table} | ({} if self.theory is None else {THEORY: self.theory})
        return {"settings": self.settings, "sizes": sizes}, tables

    @classmethod
    def _from_tables(cls, tables: Mapping[str, pd.DataFrame], settings: dict[str, Any]) -> Self:
        return cls(tables[TABLE], settings, tables.get(THEORY))

    def __repr__(self) -> str:
        axis, table = self.axis, self._rows
        return (
            f"<{type(self).__name__}: {axis} from {table[axis].min()} to {table[axis].max()} in "
            f"{table[axis].nunique()} sizes, {self.table['repeat'].nunique()} repeats, "
            f"threats {self.threats}>"
        )

    @property
    def _rows(self) -> pd.DataFrame:
        return self.table if len(self.table) else self.theory

    @property
    def _threshold(self) -> int | None:
        """Where a linear model first fits all distinct rows, if the sizes show that."""
        if self.loss.is_count:
            # Where a plane first separates the rows depends on their labels, so it is measured.
            is_fitted = self.table.groupby(self.axis)["train_risk"].median().dropna() == 0
            sizes = is_fitted.index[is_fitted][:: 1 if self.axis == "n_features" else -1]
            return int(sizes[0]) if 0 < len(sizes) < len(is_fitted) else None
        nominal: int = self.settings["threshold"]
        if "distinct_rows" not in self.table or self._counts_leaves:
            return nominal
        distinct = self.table.groupby("n_samples")["distinct_rows"].median()
        if self.axis == "n_features":
            return nominal - round(float(distinct.index[0] - distinct.iloc[0]))
        if (distinct == distinct.index).all():
            return nominal
        size = np.interp(nominal, distinct, distinct.index, left=np.nan, right=np.nan)
        return None if math.isnan(size) else round(size)

    @property
    def _unit(self) -> str:
        if self.axis == "n_samples":
            return "training samples"
        return "leaves" if self._counts_leaves else "features"

    @property
    def _counts_leaves(self) -> bool:
        return bool(self.settings.get("source", {}).get("kind") == "Forests")

    @property
    def _overlap(self) -> float:
        """How much the repeats' data have in common, for the test against the baseline."""
        if "source" not in self.settings:
            return math.inf
        match self.settings["source"]:
            case {"split": "random", "rows": rows, "training_rows": training}:
                return float(rows / training - 1)
            case {"split": _}:
                return math.inf
        return 0.0

    @property
    def _labels(self) -> dict[str, Any]:
        """The words that a command stores for its figure and summary."""
        return dict(self.settings.get("labels", {}))


def pretty_label(label: str) -> str:
    """Return a threat's label as it is printed: ``linf`` becomes ``ℓ∞``."""
    return "ℓ" + label[1:].replace("inf", "∞", 1) if label.startswith("l") else label
