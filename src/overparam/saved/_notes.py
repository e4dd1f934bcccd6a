"""What `overparam predict` says about its model, its errors and the unusual rows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from overparam._options import option
from overparam._text import format_number
from overparam._typing import Array, Mask
from overparam.saved._conformal import units_needed
from overparam.saved._domain import REASONS
from overparam.saved._format import Predictor, UnderThreat
from overparam.tables import NewRows, abridge, count

_LISTED_COLUMNS = 5
_BASELINES = {"regression": "mean", "classification": "majority"}


def too_few(predictor: Predictor, level: float) -> str:
    """Return why nothing can be promised at a level, and which level works."""
    n_units = predictor.calibration.n_units
    highest = 1000 * n_units // (n_units + 1) / 1000
    result = "the intervals are infinite" if predictor.link is None else "no class is ruled out"
    return (
        f"A level of {_percent(level)} needs the errors of {units_needed(level):,} independent "
        f"samples, and the audit had {n_units:,}, so {result}; use {option('level', highest)} or "
        "less, or audit more samples."
    )


def model_notes(under: UnderThreat, target: str, name: str, level: float) -> Iterator[str]:
    """Yield which model predicts a target, and what its intervals or sets mean."""
    models = under.targets[target]
    predictor, baseline = models.models[name], _BASELINES[models.kind]
    used = f"{target} is predicted by the {name} model"
    if name != models.recommended:
        yield f"{used}; the audit recommended {models.recommended}."
    elif name == baseline:
        yield (
            f"{used}, so every row gets the same answer: under the threat nothing was shown to do "
            f"better; {option('model')} picks another."
        )
    elif models.beats_baseline:
        yield f"{used}."
    else:
        yield f"{used}, which did not clearly beat predicting the {baseline}."
    if math.isinf(half_width := predictor.calibration.half_width(level)):
        yield too_few(predictor, level)
        return
    if predictor.link is None:
        yield f"Its {_percent(level)} intervals reach {format_number(half_width)} to each side."
    else:
        yield f"For {_percent(level)} of rows, the true class is among those that are possible."
    if predictor.is_proven:
        yield f"That holds with {under.description}."
    else:
        yield f"With {under.description}, that is estimated from attacks and not proven."


def error_notes(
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
            f", bias {format_number(bias, 2)}, coverage {n_inside / n_known:.1%}."
        )


def class_notes(
    target: str, codes: Array | None, answers: NDArray[Any], sets: Mask, classes: Sequence[str]
) -> Iterator[str]:
    """Yield how many rows are decided, and how they compare with any classes that came along."""
    n_decided = np.count_nonzero(sets.sum(axis=1) == 1)
    yield f"Only one class is possible for {n_decided:,} of {count(len(sets), 'row')}."
    if codes is None or not len(known := np.flatnonzero(~np.isnan(codes) & sets.any(axis=1))):
        return
    # A class that training did not have is always missed.
    rows = known[codes[known] >= 0]
    true = codes[rows].astype(np.intp)
    n_right = np.count_nonzero(answers[rows] == np.array(classes, dtype=object)[true])
    n_inside = np.count_nonzero(sets[rows, true])
    yield (
        f"Against the known {target} of {count(len(known), 'row')}: error rate "
        f"{1 - n_right / len(known):.1%}, coverage {n_inside / len(known):.1%}."
    )
    if len(rows) < len(known):
        yield f"The class of {count(len(known) - len(rows), 'row')} is not one of the model's."


def why_unusual(
    rows: NewRows, numeric: Sequence[str], under: UnderThreat, is_predicted: Mask
) -> tuple[Any, list[str]]:
    """Return each row's reason or an empty string, and the notes that sum them up."""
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
    advice = " The level need not hold for those." if len(flagged) else ""
    notes = [f"Unusual: {len(flagged):,} of {count(len(reasons), 'row')}.{advice}"]
    for reason, places in pd.Series(flagged).groupby(reasons[flagged], sort=False):
        listed = abridge(rows.labels[places])
        worst = abridge(filter(None, dict.fromkeys(suspects[places])), _LISTED_COLUMNS)
        notes.append(f"  {listed}: {reason}{f' (most of all in {worst})' if worst else ''}.")
    return reasons, notes


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"
