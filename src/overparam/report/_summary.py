"""The first sentences of a report: what to use, how wrong it can be, and on which assumption."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from overparam._text import format_number
from overparam.report._finding import LEVEL, Finding
from overparam.report._lineup import ORDINARY_PLS

_ORIGINS = {
    "assumed": "The size of the input error is an assumption, not a measurement.",
    "given": "The size of the input error was given to the audit, not measured.",
    "measured": "The input error was measured.",
    "partly measured": "One part of the input error was measured, and the rest was given.",
}


class Opening(NamedTuple):
    """Paragraphs that need no knowledge of the method. One that does not apply is empty."""

    advice: str
    errors: str
    spread: str
    """How far single predictions err: an interval, or the weakest class."""
    assumption: str
    rivals: str


def summarise(finding: Finding) -> Opening:
    """Return a finding in plain words."""
    parts = _advice, _errors, _weakest_class if finding.classes else _interval, _assumption, _rivals
    return Opening(*(" ".join(part(finding)) for part in parts))


def _advice(finding: Finding) -> Iterator[str]:
    target, chosen = finding.target, finding.comparison.recommended
    if finding.has_model:
        yield f"Use the {chosen} model to predict {target}."
    elif chosen is None:
        yield f"Use no model for {target}: none here is shown to beat {finding.baseline_words}."
    else:
        yield f"Use {finding.baseline_words} of {target}: no model is shown to predict better."


def _errors(finding: Finding) -> Iterator[str]:
    comparison, name, baseline = finding.comparison, finding.featured, finding.baseline_words
    clean = finding.clean_error(name)
    measure = "share of wrong answers" if finding.classes else "typical error (RMSE)"
    if finding.has_model:
        yield f"On rows that the model had not seen, the {measure} was {clean}."
    else:
        yield f"The {measure} of {baseline} is {finding.baseline_error}."
        if name == finding.baseline:
            return
        yield f"The closest model, {name}, has {clean} on clean inputs."
    yield f"With {finding.threat.words}, the model's worst case is {finding.worst_error(name)}."
    if (expected := comparison.remeasured_rmse.get(name)) is not None:
        yield f"If those differences fall at random, expect about {format_number(expected, 2)}."
    if finding.has_model:
        yield f"Predicting {baseline} gives {finding.baseline_error}."
        if not comparison.beats_baseline:
            case = "" if expected is None else " in the worst case"
            yield f"The data do not yet show clearly that the model beats {baseline}{case}."
    if comparison.baseline.folds_leak:
        yield "These errors may be too low, because neighbouring rows are alike and the folds"
        yield "mixed them."


def _weakest_class(finding: Finding) -> Iterator[str]:
    rates = finding.comparison.by_class(finding.featured)["adversarial_error_rate"]
    if finding.has_model and rates.min() < rates.max():
        yield f"The model errs most on the class {rates.idxmax()}:"
        yield f"on {finding.comparison.loss.text(rates.max())} of those rows in the worst case."


def _interval(finding: Finding) -> Iterator[str]:
    if finding.half_width is None or finding.comparison.recommended is None:
        return
    if math.isinf(finding.half_width):
        yield f"There are too few rows to promise a {LEVEL:.0%} prediction interval."
    else:
        yield f"For {LEVEL:.0%} of new rows like these, {finding.target} should lie within"
        centre = "the prediction, input error included" if finding.has_model else "the mean"
        yield f"{format_number(finding.half_width)} of {centre}."


def _assumption(finding: Finding) -> Iterator[str]:
    comparison, origin = finding.comparison, finding.threat.origin
    if comparison.threat.is_zero:
        return
    yield _ORIGINS[
        "partly measured" if origin == "measured" and not finding.is_measured else origin
    ]
    if comparison.advice_radii is not None:
        low, high = comparison.advice_radii
        yield f"The advice holds for {finding.radius_range(low, high)},"
        yield "though the worst case grows with the input error."
    elif fallback := finding.model_for_smaller_errors:
        name, radius = fallback
        yield f"The advice depends on that size: for {finding.radius_range(0, radius)},"
        yield f"the {name} model has a lower worst case than {finding.baseline_words}."
    if origin == "assumed":
        yield "Give the real error with --radius, or measure it with --remeasured or --replicates."


def _rivals(finding: Finding) -> Iterator[str]:
    if ORDINARY_PLS in finding.comparison.errors and finding.featured != ORDINARY_PLS:
        clean, worst = finding.clean_error(ORDINARY_PLS), finding.worst_error(ORDINARY_PLS)
        yield f"Ordinary PLS, tuned as if inputs had no error, has {clean} on clean inputs"
        yield f"and {worst} in the worst case."
