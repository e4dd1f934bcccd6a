"""A comparison in sentences that can be quoted one by one, so each names the model it is about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from overparam._options import option
from overparam._text import format_number, join_words
from overparam.auditing._fold_fits import FoldFits
from overparam.auditing._radii import OtherRadii
from overparam.auditing._standings import Side, Standings


def verdict(judged: Standings, radii: OtherRadii, failures: dict[str, str]) -> str:
    """Return which model to use, and how sure that is."""
    words = _Words(judged)
    return " ".join(
        chain(
            words.recommendation(),
            words.doubts(),
            words.open_brackets(),
            _measurements(radii.fits),
            _untested_classes(radii.fits),
            words.notes_on_time(),
            words.sharper_model(radii),
            (f"The {name} model failed and is left out ({why})." for name, why in failures.items()),
        )
    )


def _measurements(fits: FoldFits) -> Iterator[str]:
    if fits.deal.unseen is None:
        return
    if fits.task.threat.n_measured > 1:
        yield "Each fit was scored on remeasured samples that were kept out of its training."
    else:
        yield "Only one sample was remeasured. That sample was kept out of training and used for"
        yield "scoring, so the worst case is a rough guide; remeasure more samples."


def _untested_classes(fits: FoldFits) -> Iterator[str]:
    if (classes := fits.task.classes) is None:
        return
    if absent := [str(each) for each in np.delete(classes, fits.task.y[fits.plan.rows])]:
        yield f"No tested row has the class {join_words(absent, 'or')},"
        yield "so the error on such rows is unknown."


@dataclass(frozen=True)
class _Words:
    judged: Standings

    def recommendation(self) -> Iterator[str]:
        judged = self.judged
        best, chosen, sizes = judged.best, judged.recommended, self._sizes(judged.best)
        lowest = f"the lowest {'proven ' * (best != judged.lowest)}worst-case error ({sizes})"
        if (model := judged.useful_when_remeasured) is not None:
            yield f"Use the {model} model, which has the lowest error to expect on remeasured rows"
            yield f"({judged.loss.label} {self._text(model, 'by_chance')}), below that of"
            yield f"{self._baseline}. The worst case of the {model} model is {self._worst(model)},"
            yield "if every measured difference happens to add to the error."
        elif len(judged.errors) == 1:
            yield f"Only the {best} model was assessed: worst-case {sizes}."
        elif judged.best_is_of_use:
            is_bounded = judged.evidence(best) != "at least"
            is_sure = judged.beats_baseline and is_bounded and not judged.tied
            yield f"Use the {best} model, which {'clearly ' * is_sure}has {lowest}."
            yield from self._alike(best, judged.tied)
        else:
            advice = f"Use the {chosen} model" if chosen else "Use none of these"
            does = "does" if judged.is_futile else "is shown to do"
            yield f"{advice}: under this threat nothing here {does} better than {self._baseline}."
            if not judged.is_futile:
                yield f"The {best} model has {lowest}."
            elif chosen is None:
                yield f"The {best} model comes closest ({sizes})."
            else:
                yield from self._alike(chosen, [n for n in (best, *judged.tied) if n != chosen])

    def doubts(self) -> Iterator[str]:
        """Yield why the lead of the best model over the baseline is not a claim to beat it."""
        judged, best, baseline = self.judged, self.judged.best, self._baseline
        if (model := judged.useful_when_remeasured) is not None:
            if not judged.is_surely_ahead(model, "by_chance"):
                yield "The lead is not yet clear; more rows could settle the question."
        elif judged.is_futile:
            if len(judged.errors) == 1:
                yield f"That error is no better than {baseline}."
        elif not judged.is_ahead(best, "worst"):
            if judged.best_is_of_use:
                yield f"The predictions of the {best} model follow the target beyond chance."
            elif len(judged.errors) > 1:
                baseline = judged.loss.baseline_label
            yield f"The {best} model is not clearly better than {baseline};"
            yield "more rows could settle the question."
        elif not judged.is_ahead(best):
            yield f"The proven bound is too loose to show that the {best} model is better than"
            yield f"{baseline}; a larger {option('budget')} may tighten the bound."
        elif judged.baseline.series is not None and not judged.beats_baseline:
            yield f"The {best} model does not clearly follow the target's changes from row to row,"
            yield "so the lead may come from an unrelated trend or season."

    def open_brackets(self) -> Iterator[str]:
        """Yield how the order could change, where a worst case is not exact."""
        judged, best = self.judged, self.judged.best
        if best != judged.lowest:
            yield f"The {judged.lowest} model could be better, but that is not proven"
            yield f"({self._sizes(judged.lowest)})."
        rivals = [judged.size(name) for name in judged.errors if name != best]
        rivals += [judged.baseline_size] * judged.beats_baseline
        is_open = any(not judged.is_tied(judged.size(best, "upper"), size) for size in rivals)
        if is_open and judged.evidence(best) != "exact" and not judged.is_futile:
            if judged.evidence(best) == "at least":
                yield f"No upper bound is proven for the {best} model."
            yield f"A stronger attack on the {best} model could change the order."

    def notes_on_time(self) -> Iterator[str]:
        judged = self.judged
        if judged.baseline.series is not None:
            yield "The rows depend on their neighbours, so each was predicted from earlier ones."
        elif judged.baseline.folds_leak:
            yield "The rows depend on their neighbours and these folds mix them, so the errors may"
            yield f"be too low; {option('cv', 'time')} assesses the models in time order."
            if (check := judged.in_time_order) is not None:
                yield f"In that order the worst-case {judged.loss.label} of the {judged.best} model"
                yield f"is {_Words(check)._worst(judged.best)}, which is"
                yield "still" if check.beats_baseline else "not shown to be"
                yield f"better than {_Words(check)._baseline}."

    def sharper_model(self, radii: OtherRadii) -> Iterator[str]:
        """Yield which rejected model is clearly better on clean inputs, and up to what radius."""
        judged, best = self.judged, self.judged.best
        sharpest = min(judged.errors, key=lambda name: judged.size(name, "clean"))
        if (
            judged.standings[sharpest] == "worse"
            and sharpest != judged.recommended
            and not judged.is_tied(judged.size(best, "clean"), judged.size(sharpest, "clean"))
            and judged.difference((best, "clean"), (sharpest, "clean")).low > 0
            and judged.is_surely_ahead(sharpest, "clean")
            and not judged.baseline.folds_leak
        ):
            yield f"On clean inputs the {sharpest} model is better"
            yield f"({judged.loss.label} {self._text(sharpest, 'clean')}),"
            yield f"but that model's worst case is {self._worst(sharpest)}."
            if 0 < (share := (radii.break_even(sharpest) or 0) / radii.radius) < 1:
                yield f"The {sharpest} model does better than {judged.loss.baseline_label} only if"
                yield f"input errors stay within {format_number(100 * share, 2)}% of this threat."

    def _alike(self, model: str, others: Sequence[str]) -> Iterator[str]:
        if others:
            yield f"The data cannot tell the {model} model apart from {join_words(others, 'or')}."

    def _text(self, model: str, side: Side) -> str:
        return self.judged.loss.text(self.judged.size(model, side))

    def _worst(self, model: str) -> str:
        worst, upper = self._text(model, "worst"), self._text(model, "upper")
        if self.judged.evidence(model) == "at least":
            return f"at least {worst}"
        return worst if worst == upper else f"between {worst} and {upper}"

    def _sizes(self, model: str) -> str:
        worst, clean = self._worst(model), self._text(model, "clean")
        return f"{self.judged.loss.label} {worst}, against {clean} on clean inputs"

    @property
    def _baseline(self) -> str:
        judged, loss = self.judged, self.judged.loss
        size = loss.text(judged.baseline_size if judged.baseline_size > judged.rounding else 0.0)
        return f"{loss.baseline_label} ({loss.label} {size})"
