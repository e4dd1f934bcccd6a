"""A saved model at work: predictions, intervals and flags for new rows."""

import math
import numbers
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from overparam._arrays import BLOCK_ENTRIES, slices
from overparam._options import by_interface, option
from overparam._text import format_number, join_words
from overparam._typing import Array, DataFrame, Mask
from overparam._validation import check_choice
from overparam.saved._conformal import units_needed
from overparam.saved._domain import REASONS
from overparam.saved._format import (
    MODEL_FILE,
    ModelRecord,
    Predictor,
    UnderThreat,
    read_record,
    to_json,
)
from overparam.store import AUDIT, Checkpoint, ResultFolder, expanded
from overparam.tables import NewRows, abridge, count
from overparam.threat import Threat

_LISTED_COLUMNS = 5


class PredictionInterval(NamedTuple):
    """The ends of each row's interval, shaped as the predictions."""

    lower: Array
    upper: Array


@dataclass(frozen=True, eq=False)
class Predictions:
    """What ``overparam predict`` prints.

    Attributes
    ----------
    table : DataFrame
        Indexed by the rows' labels, with ``prediction``, ``lower``, ``upper`` and ``unusual``.
        With several targets, the first three come for each, as in ``oil_prediction``.
    reasons : Series
        Why each row is unusual, or an empty string.
    notes : list of str
        How the rows were read, what the intervals mean, and the errors on any measured targets.
    """

    table: DataFrame
    reasons: Any
    notes: list[str]


class SavedModel:
    """The models of an audit, as ``op.load("DIR/model.json")`` returns them.

    Every method takes new rows ``X`` in the training file's units: a DataFrame or the path of a
    file, whose columns are matched by name; a Series or dict for one row; or an array with the
    columns of `feature_names`.
    """

    def __init__(self, record: ModelRecord) -> None:
        self._record = record

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the model in a file, or in the folder of an audit."""
        given = expanded(path)
        file = given / MODEL_FILE if given.is_dir() else given
        if file.is_file():
            return cls(read_record(file))
        folder = file.parent
        if file.name == MODEL_FILE and ResultFolder(folder, AUDIT).record():
            raise ValueError(
                f"{folder} holds an audit without a {MODEL_FILE}, as release 0.1 left them; repeat "
                "that overparam audit command with the same --out, which adds the model."
            )
        if file.name == MODEL_FILE and Checkpoint.exists(folder):
            raise ValueError(
                f"{folder} holds no {MODEL_FILE}; if an audit was interrupted there, repeat it to "
                "finish it. Other commands save no model."
            )
        raise FileNotFoundError(
            f"{file} does not exist; give the folder that overparam audit wrote with --out."
        )

    def to_json(self) -> str:
        """Return the text of ``model.json``."""
        return to_json(self._record)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that new rows need."""
        return self._record.schema.columns

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Those columns, with text encoded as in `Table.feature_names`."""
        return self._record.schema.feature_names

    @property
    def target_names(self) -> tuple[str, ...]:
        """What is predicted, in the order of the outputs."""
        return self._record.schema.targets

    @property
    def threats(self) -> list[Threat]:
        """The threats of the audit. Each has its own models, and ``threat=1`` is the first."""
        return [each.threat for each in self._record.threats]

    @property
    def model_names(self) -> list[str]:
        """The models that ``model=`` can name, best first."""
        return _common_names(self._record.threats[0])

    @property
    def recommended(self) -> dict[str, str]:
        """Each target's default model, under the first threat."""
        return {name: each.recommended for name, each in self._record.threats[0].targets.items()}

    def predict(
        self, X: Any, *, model: str | None = None, threat: int = 1, missing: str | None = None
    ) -> Array:
        """Predict the targets of new rows.

        Parameters
        ----------
        X : DataFrame, path, Series, dict or array
        model : str, optional
            One of `model_names`. By default the recommended one.
        threat : int, default=1
            Which of the audit's threats the model was tuned for, counted from 1.
        missing : {"error", "drop", "mean", "median"}, optional
            What to do about gaps; by default as in training. A dropped row's prediction is NaN.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        chosen, rows = self._choose(model, threat), self._read(X, missing)
        return _by_target([_outputs(each, rows.X, 0.0)[0] for _, each in chosen.values()])

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        *,
        model: str | None = None,
        threat: int = 1,
        missing: str | None = None,
    ) -> PredictionInterval:
        """Return intervals that hold the targets, whatever the threat has done to the rows.

        Parameters
        ----------
        X : DataFrame, path, Series, dict or array
        level : float, default=0.95
            The share of rows like the training rows whose target is inside.
        model, threat, missing
            As in `predict`.

        Returns
        -------
        PredictionInterval
            ``lower`` and ``upper``. They are infinite, with a warning, if the audit had too few
            rows for the level.
        """
        level, chosen = _check_level(level), self._choose(model, threat)
        rows, ends = self._read(X, missing), []
        for _, each in chosen.values():
            half_width = each.calibration.half_width(level)
            if math.isinf(half_width):
                warnings.warn(_too_few(each, level), stacklevel=2)
            ends.append(_outputs(each, rows.X, half_width)[1:])
        return PredictionInterval(*map(_by_target, zip(*ends, strict=True)))

    def predict_table(
        self,
        X: Any,
        level: float = 0.95,
        *,
        model: str | None = None,
        threat: int = 1,
        missing: str | None = None,
        target: str | Sequence[str] | None = None,
        **file_format: Any,
    ) -> Predictions:
        """Return predictions, intervals and flags together, as ``overparam predict`` does.

        Parameters
        ----------
        X : DataFrame, path, Series, dict or array
        level, model, threat, missing
            As in `predict_interval`.
        target : str or list of str, optional
            The columns of measured targets, if they have other names than in training.
        **file_format
            Settings of `overparam.tables.FileFormat`, such as ``sheet`` or ``variable``.

        Returns
        -------
        Predictions
        """
        level, chosen = _check_level(level), self._choose(model, threat)
        names = [target] if isinstance(target, str) else target or ()
        rows = self._record.schema.read(X, missing=missing, target=names, **file_format)
        under, columns, notes = self._under(threat), {}, list(rows.notes)
        is_predicted = np.ones(len(rows.X), dtype=bool)
        for name, (model_name, each) in chosen.items():
            half_width = each.calibration.half_width(level)
            outputs = _outputs(each, rows.X, half_width)
            is_predicted &= ~np.isnan(outputs[0])
            prefix = f"{name}_" if len(chosen) > 1 else ""
            for column, values in zip(("prediction", "lower", "upper"), outputs, strict=True):
                columns[prefix + column] = values
            notes.extend(_model_notes(under, name, model_name, level))
            if name in rows.y:
                notes.extend(_error_notes(name, rows.y[name], *outputs))
        reasons, lines = self._why_unusual(rows, under, is_predicted)
        table = pd.DataFrame(columns | {"unusual": reasons != ""}, rows.labels)
        return Predictions(table, pd.Series(reasons, rows.labels, name="reason"), notes + lines)

    def half_width(
        self,
        level: float = 0.95,
        *,
        target: str | None = None,
        model: str | None = None,
        threat: int = 1,
    ) -> float:
        """Return how far an interval reaches to each side; an unstable fit's reaches further.

        Parameters
        ----------
        level, model, threat
            As in `predict_interval`.
        target : str, optional
            By default the first.

        Returns
        -------
        float
            Infinite if the audit had too few rows for the level.
        """
        name = check_choice(target or self.target_names[0], "target", self.target_names)
        return self._choose(model, threat)[name][1].calibration.half_width(_check_level(level))

    def __repr__(self) -> str:
        record = self._record
        models = join_words(f"{target} by {name}" for target, name in self.recommended.items())
        return (
            f"<SavedModel: {models}, from {count(len(self.columns), 'column')}; trained on "
            f"{count(record.n_samples, 'row')} of {record.trained_on}>"
        )

    def _under(self, threat: int) -> UnderThreat:
        threats = self._record.threats
        if not isinstance(threat, numbers.Integral) or not 1 <= threat <= len(threats):
            known = "; ".join(f"{k} for {each.description}" for k, each in enumerate(threats, 1))
            raise ValueError(f"{option('threat', threat)} is not one of the audit's; use {known}.")
        return threats[threat - 1]

    def _choose(self, model: str | None, threat: int) -> dict[str, tuple[str, Predictor]]:
        """Return each target's model, with its name."""
        under = self._under(threat)
        if model is not None:
            model = str(model).lower()
            if model not in (known := _common_names(under)):
                raise ValueError(
                    f"{option('model', model)} was not among the audit's models; use "
                    f"{join_words(known, 'or')}."
                )
        names = {target: model or each.recommended for target, each in under.targets.items()}
        return {target: (n, under.targets[target].models[n]) for target, n in names.items()}

    def _read(self, X: Any, missing: str | None) -> NewRows:
        rows = self._record.schema.read(X, missing=missing)
        for name, unseen in rows.unseen.items():
            if unseen.any():
                message = f"{name} has a level that training did not have, in "
                warnings.warn(f"{message}{count(int(unseen.sum()), 'row')}.", stacklevel=3)
        return rows

    def _why_unusual(
        self, rows: NewRows, under: UnderThreat, is_predicted: Mask
    ) -> tuple[Any, list[str]]:
        """Return each row's reason or an empty string, and the notes that sum them up."""
        numeric = self._record.schema.numeric
        reasons, suspects = np.full((2, len(rows.X)), "", dtype=object)
        reasons[~is_predicted] = "values that the model cannot take, such as a flat spectrum"
        if under.domain is not None:
            judged = under.domain.judge(rows.X[:, : len(numeric)], rows.gaps[:, : len(numeric)])
            out = (judged.score > 1) & is_predicted
            reasons[out] = np.array(list(REASONS.values()), dtype=object)[judged.reason[out]]
            out &= reasons != REASONS["gaps"]
            is_imputed = rows.gaps[np.arange(len(out)), judged.column]
            reasons[out & is_imputed] = "an imputed value that does not fit the others"
            suspects[out] = np.array(numeric, dtype=object)[judged.column[out]]
        reasons[~is_predicted & rows.gaps.any(axis=1)] = "a gap, and so no prediction"
        for name, unseen in rows.unseen.items():
            reasons[unseen], suspects[unseen] = f"a level of {name} that training did not have", ""
        flagged = np.flatnonzero(reasons != "")
        advice = " Their intervals need not hold." if len(flagged) else ""
        notes = [f"Unusual: {len(flagged):,} of {count(len(reasons), 'row')}.{advice}"]
        for reason, places in pd.Series(flagged).groupby(reasons[flagged], sort=False):
            listed = abridge(rows.labels[places])
            worst = abridge(filter(None, dict.fromkeys(suspects[places])), _LISTED_COLUMNS)
            notes.append(f"  {listed}: {reason}{f' (most of all in {worst})' if worst else ''}.")
        return reasons, notes


def _common_names(under: UnderThreat) -> list[str]:
    first, *others = under.targets.values()
    return [name for name in first.models if all(name in each.models for each in others)]


def _check_level(level: Any) -> float:
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise ValueError(
            f"{option('level', level)} is not valid; use a share between 0 and 1, such as 0.95."
        )
    return float(level)


def _outputs(predictor: Predictor, X: Array, half_width: float) -> Array:
    """Return the predictions and the two ends of their intervals, as three rows."""
    outputs = np.empty((3, len(X)))
    fits = [fit for fit in (predictor.fit, predictor.fold_fit) if fit is not None]
    for rows in slices(len(X), 1 + BLOCK_ENTRIES // X.shape[1]):
        each = np.array([fit.predict(X[rows])[:, 0] for fit in fits])
        outputs[:, rows] = each[0], each.min(axis=0) - half_width, each.max(axis=0) + half_width
    return outputs


def _by_target(columns: Sequence[Array]) -> Array:
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def _too_few(predictor: Predictor, level: float) -> str:
    calibration = predictor.calibration
    highest = math.floor(1000 * calibration.levels.max(initial=0) + 1e-6) / 1000
    return (
        f"A {_percent(level)} interval needs the errors of {units_needed(level):,} independent "
        f"samples, and the audit had {calibration.n_units:,}, so the intervals are infinite; use "
        f"{option('level', highest)} or less, or audit more samples."
    )


def _model_notes(under: UnderThreat, target: str, name: str, level: float) -> Iterator[str]:
    """Yield which model predicts a target, and what its intervals mean."""
    models = under.targets[target]
    predictor, used = models.models[name], f"{target} is predicted by the {name} model"
    if name != models.recommended:
        yield f"{used}; the audit recommended {models.recommended}."
    elif name == "mean":
        others = by_interface("model=", "--model")
        yield (
            f"{used}, so every row gets the same value: under the threat nothing was shown to do "
            f"better.{f' {others} picks another.' if len(models.models) > 1 else ''}"
        )
    else:
        yield f"{used}{'' if models.beats_mean else ', which did not clearly beat the mean'}."
    if math.isinf(half_width := predictor.calibration.half_width(level)):
        yield _too_few(predictor, level)
        return
    holds = "hold" if predictor.is_proven else "are not proven to hold, but met the attacks tried,"
    more = "" if predictor.fold_fit is None else ", and further where this unstable fit is in doubt"
    yield (
        f"Its {_percent(level)} intervals reach {format_number(half_width)} to each side{more}. "
        f"They {holds} with {under.description}."
    )


def _error_notes(
    target: str, y: Array, prediction: Array, lower: Array, upper: Array
) -> Iterator[str]:
    """Yield how the predictions compare with the targets that came with the rows."""
    known = np.isfinite(y) & np.isfinite(prediction)
    if n_known := int(known.sum()):
        with np.errstate(over="ignore", invalid="ignore"):
            errors = (prediction - y)[known]
            rmse, bias = np.sqrt(np.mean(errors**2)), errors.mean()
        n_inside = np.count_nonzero((lower <= y) & (y <= upper) & known)
        yield (
            f"Against the measured {target} of {count(n_known, 'row')}: RMSE {format_number(rmse)}"
            f", bias {format_number(bias, 2)}, coverage {n_inside / n_known:.1%} ({n_inside:,} "
            "inside)."
        )
