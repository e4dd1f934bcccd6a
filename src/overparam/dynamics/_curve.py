"""The result of a sweep of NARX models, and what it says."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from overparam._options import option
from overparam._text import format_number
from overparam._typing import Array
from overparam._validation import check_count
from overparam.dynamics._narx import NARX
from overparam.dynamics._signals import pick
from overparam.losses import Loss
from overparam.plots import plot_narx_curve, plot_simulation
from overparam.store import NARX_CURVE, ResultFormat
from overparam.sweeps import Curve, pretty_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TABLES = ("narx.csv", "baseline.csv", "simulation.csv")
_FALSE_CLAIMS = 0.025
"""For each of the two kinds of prediction: how often noise may be said to beat a constant."""


class Refitter(Protocol):
    """What a curve needs of the experiment that made it."""

    def model(self, n_features: int, repeat: int) -> NARX: ...

    def simulation(self, n_features: int, repeat: int) -> pd.DataFrame: ...


@dataclass(frozen=True)
class LeastError:
    """The size of least median risk in one kind of prediction, beside the linear model."""

    size: int
    risk: float
    beats_constant: bool
    """Whether it gains more over a constant than the best of so many sizes would by chance."""
    linear_risk: float
    linear_beats_constant: bool


@dataclass(frozen=True)
class NARXFindings:
    """Whether any model beats a constant, and which does best. ``str`` puts it in words."""

    one_step: LeastError
    free_run: LeastError | None
    """None if free runs were not measured."""
    constant_risk: float
    n_diverged: int
    """The models, of all sizes and repeats, that diverged in free run."""
    n_models: int
    loss: Loss = field(repr=False)

    def __str__(self) -> str:
        kinds = {"One step ahead": self.one_step, "In free run": self.free_run}
        lines = [f"{kind}, {self._verdict(least)}." for kind, least in kinds.items() if least]
        if self.n_diverged:
            lines.append(f"{self.n_diverged:,} of {self.n_models:,} models diverged in free run.")
        return "\n".join(lines)

    def _verdict(self, least: LeastError) -> str:
        constant = f"{self.loss.baseline_label} ({self._shown(self.constant_risk)})"
        linear = f"the linear model ({self._shown(least.linear_risk)})"
        is_linear_best = least.linear_beats_constant and least.linear_risk <= least.risk
        if least.beats_constant and not is_linear_best:
            size = f"{least.size:,} feature{'s' * (least.size > 1)} ({self._shown(least.risk)})"
            return f"the best size is {size}, beside {linear} and {constant}"
        if least.linear_beats_constant:
            return (
                f"{linear} beats {constant}, and no size clearly improves on it; try other lags, "
                f"another {option('gamma')} or a larger ridge penalty"
            )
        return f"no size is best: neither they nor the linear model clearly beat {constant}"

    def _shown(self, risk: float) -> str:
        if risk == math.inf:
            return "diverged"
        return f"{self.loss.label} {format_number(float(self.loss.reported(risk)))}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NARXCurve(Curve):
    """One-step and free-run test error against the number of random features.

    Attributes
    ----------
    table : DataFrame
        A row per size, repeat and threat. ``train_risk``, ``risk`` and ``adversarial_risk`` are
        one-step mean squared errors; ``free_run_risk`` and ``free_run_adversarial_risk`` are those
        of the simulation, and are infinite where ``diverged`` or ``adversarial_diverged`` is true.
        An adversarial risk is what a search attained, so the worst case is at least that.
    baseline : DataFrame
        The same for the linear ARX model, a row per threat, with proven ``_upper`` bounds. Its
        ``constant_risk`` is that of predicting the mean of the training outputs.
    settings : dict
        What was run, as JSON values.
    """

    baseline: pd.DataFrame
    _origin: Refitter | pd.DataFrame
    """The experiment that made the curve or, for a saved one, just its `simulation`."""

    format: ClassVar[ResultFormat] = NARX_CURVE

    def summary(self, quantiles: Sequence[float] = (0.25, 0.75)) -> pd.DataFrame:
        """Return a row per threat and size, with medians and quantiles over the repeats.

        Diverged runs rank as the worst, and ``diverged`` and ``adversarial_diverged`` count them.
        """
        summary = super().summary(quantiles)
        keys = ["threat", "n_features"]
        counts = self.table.groupby(keys)[list(self.table.filter(like="diverged"))].sum()
        return summary.join(counts, on=keys)

    @cached_property
    def best_size(self) -> int:
        """The size with the lowest median clean error: in free run, then in one step.

        It is picked on the test data, so its test error is a little optimistic. `findings` says
        whether it beats a constant.
        """
        return int(self._medians.sort_values(self._criteria, kind="stable").index[0])

    def model(self, n_features: int | None = None, repeat: int | None = None) -> NARX:
        """Refit one model of the sweep to the training records.

        The defaults are `best_size`, and the repeat that has the median error at that size.
        """
        if isinstance(self._origin, pd.DataFrame):
            raise ValueError(
                "A saved curve does not hold the training records; repeat the call of narx_sweep "
                "with n_features set to the size that you want, and take the model from that."
            )
        size = self.best_size if n_features is None else check_count(n_features, "n_features")
        repeat = self._median_repeat(size) if repeat is None else repeat
        return self._origin.model(size, check_count(repeat, "repeat", low=0))

    @cached_property
    def simulation(self) -> pd.DataFrame:
        """Free runs over the test records, a row per record, output and sample.

        The columns are ``measured``, ``simulated`` (by the default `model`), ``linear`` (by the
        baseline) and, if there is a threat, ``attacked`` (the former under the first one).
        """
        if isinstance(self._origin, pd.DataFrame):
            return self._origin
        return self._origin.simulation(self.best_size, self._median_repeat(self.best_size))

    def plot(  # type: ignore[override]
        self,
        axes: Sequence["Axes"] | None = None,
        *,
        squared: bool = False,
        threat_names: Mapping[str, str] | None = None,
    ) -> list["Axes"]:
        """Draw medians and quartiles against size, with the baselines; return the axes.

        ``axes`` are those of the one-step and of the free-run panel. ``squared`` shows mean squared
        errors in place of their roots, and ``threat_names`` replaces labels in the legend.
        """
        labels = self.baseline["threat"] if self.settings["threats"] else ()
        names = {label: (threat_names or {}).get(label, pretty_label(label)) for label in labels}
        summary = self.summary().assign(baseline_risk=self._constant_risk)
        threshold = self.settings["threshold"]
        return plot_narx_curve(summary, self.baseline, threshold, names, axes, squared, self.loss)

    def plot_simulation(
        self, ax: "Axes | None" = None, *, record: int = 0, output: int = 0
    ) -> "Axes":
        """Draw the best model's free run over the measurement, with the linear baseline."""
        table = self.simulation
        name = pick(self.settings["outputs"], output, "output")
        record = pick(table["record"].unique(), record, "record")
        rows = table[(table["record"] == record) & (table["output"] == name)]
        return plot_simulation(
            rows["measured"].to_numpy(),
            rows["simulated"].to_numpy(),
            attacked=rows["attacked"].to_numpy() if "attacked" in rows else None,
            linear=rows["linear"].to_numpy(),
            name=name,
            model_name=f"{self.best_size:,} features",
            ax=ax,
        )

    def findings(self) -> NARXFindings:  # type: ignore[override]
        """Return the best sizes, and whether they beat a constant. Print it to get words."""
        fits = self.table.drop_duplicates(["n_features", "repeat"])
        has_free_run = "free_run_risk" in fits
        return NARXFindings(
            one_step=self._least_error("risk", int(self._medians["risk"].idxmin())),
            free_run=self._least_error("free_run_risk", self.best_size) if has_free_run else None,
            constant_risk=self._constant_risk,
            n_diverged=int(fits["diverged"].sum()) if has_free_run else 0,
            n_models=len(fits),
            loss=self.loss,
        )

    def _least_error(self, column: str, size: int) -> LeastError:
        def beats_constant(risk: float, run: str) -> bool:
            if not risk < self._constant_risk:
                return False
            errors = self._predicted(run) - self._predicted("measured")
            # If nothing predicts an output one step ahead, its samples are independent.
            count = len(errors) if column == "risk" else _independent_samples(errors)
            return _is_beyond_chance(risk, self._constant_risk, count, len(self._medians) + 1)

        risk, linear = float(self._medians[column][size]), float(self.baseline[column].iloc[0])
        return LeastError(
            size, risk, beats_constant(risk, "simulated"), linear, beats_constant(linear, "linear")
        )

    @cached_property
    def _medians(self) -> pd.DataFrame:
        """The clean medians, with the sizes as the index."""
        return self.summary(()).drop_duplicates("n_features").set_index("n_features")

    @property
    def _constant_risk(self) -> float:
        if "constant_risk" in self.baseline:
            return float(self.baseline["constant_risk"].iloc[0])
        # Release 0.1 saved nothing of the training outputs, so the test outputs give the constant.
        return self.loss.baseline_risk(self._predicted("measured"))

    def _predicted(self, run: str) -> Array:
        """Return a column of `simulation` without the given outputs, as (samples, n_outputs)."""
        rows = self.simulation
        rows = rows[rows["sample"] >= max(self.settings["y_lags"] + self.settings["u_lags"])]
        return np.column_stack([values for _, values in rows.groupby("output")[run]])

    def _median_repeat(self, size: int) -> int:
        rows = self.table[self.table["n_features"] == size].drop_duplicates("repeat")
        ranked: list[int] = rows.sort_values(self._criteria)["repeat"].tolist() or [0]
        return ranked[(len(ranked) - 1) // 2]

    @property
    def _criteria(self) -> list[str]:
        return [column for column in ("free_run_risk", "risk") if column in self.table]

    def _contents(self) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
        tables = (self.table, self.baseline, self.simulation)
        return {"settings": self.settings}, dict(zip(TABLES, tables, strict=True))

    @classmethod
    def _from_tables(cls, tables: Mapping[str, pd.DataFrame], settings: dict[str, Any]) -> Self:
        table, baseline, simulation = (tables[name] for name in TABLES)
        return cls(table, settings, baseline=baseline, _origin=simulation)


def _independent_samples(errors: Array) -> float:
    """Return how many independent samples these errors are worth, by Bartlett's formula.

    They are not centred, since an offset that lasts through the test records is one sample.
    """
    size = np.abs(errors).max()
    if not 0 < size < math.inf:
        return len(errors) if size == 0 else 1.0
    power = np.sum(np.abs(np.fft.rfft(errors / size, 2 * len(errors), axis=0)) ** 2, axis=1)
    autocovariance = np.fft.irfft(power)
    return float(len(errors) / np.sum((autocovariance / autocovariance[0]) ** 2))


def _is_beyond_chance(risk: float, constant_risk: float, count: float, n_models: int) -> bool:
    """Return whether a risk is below the constant's by more than the best of unrelated models.

    A prediction with correlation r to the outputs removes at most r² of the constant's risk, so
    this is the t test of a correlation over ``count`` samples, with Bonferroni's correction.
    """
    threshold = stdtrit(count, _FALSE_CLAIMS / n_models)
    return bool(count * (constant_risk - risk) > threshold**2 * risk)
