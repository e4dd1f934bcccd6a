"""The models of an audit, as pipelines on a table's raw columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from overparam._text import join_words
from overparam._typing import Estimator
from overparam.estimators import (
    AdversarialClassifierCV,
    AdversarialRegressorCV,
    TunedClassifier,
    TunedRegressor,
)
from overparam.preprocessing import Preprocessed, SpectralSteps, find_spectrum
from overparam.splits import Folds
from overparam.tables import Table, count
from overparam.threat import Threat

ORDINARY_PLS = "ordinary-pls"
_TREES = {
    "boosting": "Gradient-boosted trees, whose depth is tuned for the worst case.",
    "forest": "A random forest, whose depth is tuned for the worst case.",
}
_REGRESSORS = {
    "mean": "Predicts the mean of the target, whatever the input. A useful model does better.",
    "min-norm": "Least squares. With more columns than rows, the exact fit of least norm.",
    "ridge": "Least squares with all coefficients shrunk, tuned for the worst case.",
    "lasso": "Least squares with most coefficients at zero, tuned for the worst case.",
    "pls": "Partial least squares, tuned for the worst case.",
    ORDINARY_PLS: "Partial least squares with the usual tuning, for clean error alone.",
    "adversarial": "A linear model that is trained directly against the input error.",
}
_CLASSIFIERS = {
    "majority": "Gives the most common class, whatever the input. A useful model does better.",
    "max-margin": "The linear boundary that lies furthest from the rows of both sides.",
    "ridge": "Logistic regression with all coefficients shrunk, tuned for the worst case.",
    "lasso": "Logistic regression with most coefficients at zero, tuned for the worst case.",
    "pls": "Discriminant analysis by partial least squares (PLS-DA), tuned for the worst case.",
    "adversarial": "Logistic regression that is trained directly against the input error.",
}
BASELINES = {"mean": "the mean", "majority": "the majority class"}
"""The models that ignore their input, and what they predict."""
_UNTUNED = frozenset({*BASELINES, "min-norm", "max-margin"})


def known_models(table: Table) -> dict[str, str]:
    """Return a line on each model that suits a table's target, simplest first."""
    return (_REGRESSORS if table.classes is None else _CLASSIFIERS) | _TREES


def choose_models(table: Table, names: Sequence[str] | None) -> list[str]:
    """Return these models, simplest first; by default all but the trees."""
    known = known_models(table)
    if unsuited := [name for name in names or () if name not in known]:
        target = "a number" if table.classes is None else "classes"
        raise ValueError(
            f"--model {unsuited[0]} does not predict {target}; use {join_words(known, 'or')}, "
            "or another --task."
        )
    return [name for name in known if (name in names if names else name not in _TREES)]


@dataclass(frozen=True)
class Lineup:
    """Which models an audit compares, and what they are given.

    Attributes
    ----------
    names : sequence of str
        As `choose_models` returns them.
    steps : sequence of str
        The preprocessing of the spectrum, as `parse_steps` returns it.
    standardize : bool
        Whether the models see each column divided by its standard deviation.
    imputation : {"mean", "median"}
        What fills the table's missing cells, from each fold's training rows.
    """

    names: Sequence[str]
    steps: Sequence[str]
    standardize: bool
    imputation: str

    @property
    def needs_tuning(self) -> bool:
        return not _UNTUNED.issuperset(self.names)

    def check(self, table: Table) -> None:
        """Raise ValueError, once and not in every fit, if a table cannot be preprocessed."""
        if self.steps:
            columns = find_spectrum(table.feature_names, table.frozen)
            try:
                SpectralSteps(list(self.steps), columns).fit_transform(table.X)
            except ValueError as error:
                raise ValueError(f"{table.description.file}: {error}") from None

    def describe_steps(self, table: Table) -> str:
        """Return the preprocessing and the columns that it takes for the spectrum, if any."""
        if not self.steps:
            return ""
        columns = find_spectrum(table.feature_names, table.frozen)
        first, last = (table.feature_names[column] for column in columns[[0, -1]])
        steps = ", then ".join(self.steps)
        return f"{steps}, of {count(len(columns), 'column')} from {first} to {last}"

    def pipelines(
        self, table: Table, threat: Threat, cv: Folds | None, *, has_gaps: bool
    ) -> dict[str, Estimator]:
        """Return the unfitted models, each set to tune itself on the folds ``cv``."""
        first = [SimpleImputer(strategy=self.imputation, keep_empty_features=True)] * has_gaps
        return {
            name: make_pipeline(*first, self._preprocessed(name, table, threat, cv))
            for name in self.names
        }

    def _preprocessed(self, name: str, table: Table, threat: Threat, cv: Folds | None) -> Estimator:
        model = self._model(name, table, threat, cv)
        if not self.steps or name in BASELINES:
            return model
        columns = find_spectrum(table.feature_names, table.frozen)
        return Preprocessed(list(self.steps), model, columns, standardize=self.standardize)

    def _model(self, name: str, table: Table, threat: Threat, cv: Folds | None) -> Estimator:
        scale = table.deviations if self.standardize else 1.0 * (table.deviations > 0)
        classifies = table.classes is not None
        match name:
            case "adversarial":
                return (AdversarialClassifierCV if classifies else AdversarialRegressorCV)(
                    threat, cv=cv
                )
            case "boosting" | "forest":
                # scikit-learn's ensembles are slow to import, and most audits need none.
                from overparam.ensembles import TunedTrees, TunedTreesClassifier

                return (TunedTreesClassifier if classifies else TunedTrees)(name, threat, cv)
            case "ordinary-pls":
                return TunedRegressor("pls", Threat(radius=0), cv, scale)
        return (TunedClassifier if classifies else TunedRegressor)(name, threat, cv, scale)


def final_estimator(pipeline: Estimator) -> Estimator:
    """Return the model at the end of a fitted pipeline, behind any preprocessing."""
    last = pipeline[-1]
    return last.estimator_ if isinstance(last, Preprocessed) else last


def describe_setting(name: str, pipeline: Estimator) -> str:
    """Return what tuning chose for a fitted pipeline."""
    fit = final_estimator(pipeline)
    match name:
        case "pls" | "ordinary-pls":
            about = "about " if np.max(getattr(fit, "shares_", 1)) < 1 else ""
            words = about + count(round(fit.setting_), "component")
        case "ridge" | "lasso":
            words = f"alpha {fit.setting_:.3g}"
        case "adversarial":
            return f"training radius {fit.radius_:.3g}"
        case "boosting" | "forest":
            return f"depth {fit.setting_:g}"
        case _:
            return "–"
    if projected := int(np.squeeze(fit.n_projected_)):
        words += f", {count(projected, 'direction')} projected out"
    return words
