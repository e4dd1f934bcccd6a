"""A classifier as a regressor of its scores, and the readers of linear classifiers."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import (
    discriminant_analysis,
    dummy,
    frozen,
    linear_model,
    multiclass,
    neural_network,
    pipeline,
    svm,
)
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError

from overparam._typing import Array, Estimator, Indices, MatrixLike
from overparam._validation import as_finite_array
from overparam.estimators import LinearClassifier, MaxMarginClassifier
from overparam.losses import class_scores, margins
from overparam.models._forms import Affine, Chain, Form, UnreadableError
from overparam.models._model import Model, read_model
from overparam.models._registry import StepInput, measure, register, stacked
from overparam.models._sklearn import read_support_vectors
from overparam.models._torch import as_estimator
from overparam.models._votes import Votes, count_votes
from overparam.threat import Threat

_GUIDANCE = 0.25
"""Scores that do not decide the answer still guide a search, by too little to outvote it."""


@dataclass(frozen=True, eq=False)
class Classifier:
    """A fitted classifier on some rows under a threat. See `read_classifier`.

    Attributes
    ----------
    model : Model
        Its outputs are the scores: one for each class, of which the largest wins, or the lead of
        the second of two classes.
    classes : ndarray
    """

    model: Model
    classes: NDArray[Any]

    def codes(self, labels: NDArray[Any]) -> Indices:
        """Return the position of each label among the classes; -1 if it is none of them."""
        return _positions(labels, self.classes)

    def follows_scores(self, X: Array) -> bool:
        """Return whether ``predict`` gives a class of the largest score at changed rows."""
        scores = self.model.estimator
        if not isinstance(scores, _Scores) or scores.by_answer or not scores.has_answers:
            return True
        answers = self.codes(np.ravel(scores.estimator.predict(self.model.inputs.for_model(X))))
        return bool((margins(self.model.predict(X), answers) >= 0).all())

    def by_answer(self) -> Self:
        """Return the classifier with scores that follow ``predict``, as after a moved threshold."""
        model = self.model
        scores = _Scores(model.estimator.estimator, self.classes, by_answer=True)
        return replace(
            self, model=read_model(scores, model.inputs.for_model(model.X), model.threat)
        )

    def lead(self, rows: Indices, code: int, rival: int) -> tuple[Model, Array]:
        """Return one class's lead over another, on some rows, and its weights on the scores."""
        model, identity = self.model, np.eye(self.model.prediction.shape[1])
        weights = class_scores(identity)[:, code] - class_scores(identity)[:, rival]
        form = model.form
        if isinstance(form, Chain) and form.inputs is not None:
            form = replace(form, inputs=form.inputs[rows])
        lead = _Lead(model._predict, form, weights)
        return read_model(lead, model.inputs.for_model(model.X[rows], rows), model.threat), weights


def read_classifier(
    estimator: Estimator, X: MatrixLike, threat: Threat, labels: NDArray[Any]
) -> Classifier:
    """Read a fitted classifier, as `read_model` reads a regressor.

    The reader of a classifier returns the form of its scores before any softmax or sigmoid.

    Parameters
    ----------
    estimator : fitted classifier, PyTorch module or callable
        The last two return scores; a function may return labels instead.
    X, threat
        As in `read_model`.
    labels : ndarray
        The sorted classes of the rows, for a model that does not name its own.

    Returns
    -------
    Classifier
    """
    estimator = as_estimator(estimator)
    if isinstance(estimator, type) or not callable(getattr(estimator, "predict", estimator)):
        raise ValueError(
            f"The model ({type(estimator).__name__}) cannot predict; give a fitted classifier or "
            "a function of X."
        )
    classes = getattr(estimator, "classes_", None)
    is_estimator = isinstance(estimator, BaseEstimator)
    if classes is None and is_estimator and is_classifier(estimator):
        raise NotFittedError(
            f"The classifier {type(estimator).__name__} is not fitted; call fit first."
        )
    if classes is not None and (np.ndim(classes[0]) or getattr(estimator, "multilabel_", False)):
        raise ValueError("The classifier has several outputs; audit one classifier for each.")
    known = labels if classes is None else np.asarray(classes)
    if classes is not None and len(known) < 2:
        raise ValueError("The classifier knows only one class; fit it to at least two.")
    gives_scores = classes is None and (is_estimator or hasattr(estimator, "forward"))
    model = read_model(estimator if gives_scores else _Scores(estimator, known), X, threat)
    found = Classifier(model, known if classes is not None else _numbered(labels, model))
    if model.coef is None and not found.follows_scores(model.X):
        return found.by_answer()
    return found


def _numbered(labels: NDArray[Any], model: Model) -> NDArray[Any]:
    """Return the classes that a function's scores stand for."""
    scores = model.prediction
    count = max(2, scores.shape[1])
    is_fitted_to_codes = isinstance(model.estimator, BaseEstimator) and is_regressor(
        model.estimator
    )
    is_share = isinstance(model.estimator, _Scores) and 0 <= scores.min() <= scores.max() <= 1
    if scores.shape[1] == 1 and (is_fitted_to_codes or is_share):
        raise ValueError(
            "The model gives one number for each row, and it is unclear from which value on that "
            "means the second class; give a function that returns a column for each class."
        )
    if (_positions(labels, np.arange(count)) >= 0).all():
        return np.arange(count)
    if len(labels) != count:
        raise ValueError(
            f"The model scores {count} classes but y has {len(labels)}; give each row's class as "
            f"the position of its score, from 0 to {count - 1}."
        )
    return labels


def _positions(labels: NDArray[Any], classes: NDArray[Any]) -> Indices:
    known = {label: position for position, label in enumerate(classes.tolist())}
    return np.array([known.get(label, -1) for label in labels.tolist()], dtype=np.intp)


class _Scores(BaseEstimator):
    """A regressor that predicts a classifier's scores."""

    def __init__(
        self, estimator: Estimator, classes: NDArray[Any], by_answer: bool = False
    ) -> None:
        self.estimator, self.classes, self.by_answer = estimator, classes, by_answer

    @property
    def has_answers(self) -> bool:
        return hasattr(self.estimator, "classes_") and hasattr(self.estimator, "predict")

    def predict(self, X: MatrixLike) -> Any:
        scores = _scores(self.estimator, X)
        if scores is not None and not self.by_answer:
            return scores
        # A function may write into its input.
        predict: Estimator = getattr(self.estimator, "predict", self.estimator)
        answers = np.asarray(predict(X.copy()))
        if not self.has_answers and (answers.dtype.kind == "f" or answers.size > len(answers)):
            return answers
        codes = _positions(answers.ravel(), self.classes)
        if not self.has_answers and len(self.classes) == 1:
            raise ValueError("y has only one class; give rows of each, or return scores.")
        marks = 1.0 * (codes[:, None] == np.arange(len(self.classes)))
        if scores is None or class_scores(scores).shape != marks.shape:
            return marks
        return marks + _GUIDANCE * np.tanh(class_scores(scores))


def _scores(step: Estimator, X: MatrixLike) -> Any:
    """Return a classifier's scores before any softmax or sigmoid, or None if it has none."""
    if type(step) is pipeline.Pipeline:
        for _, part in step.steps[:-1]:
            X = X if part is None or isinstance(part, str) else part.transform(X)
        return _scores(step.steps[-1][1], X)
    if hasattr(step, "best_estimator_"):
        return _scores(step.best_estimator_, X)
    if isinstance(step, frozen.FrozenEstimator):
        return _scores(step.estimator, X)
    libraries = {kind.__module__.partition(".")[0] for kind in type(step).__mro__}
    if "xgboost" in libraries and hasattr(step, "classes_"):
        return step.predict(X, output_margin=True)
    if "lightgbm" in libraries and hasattr(step, "classes_"):
        return step.predict(X, raw_score=True)
    if isinstance(step, neural_network.MLPClassifier):
        # Probabilities round to 0 and 1, so the logits are taken from a copy without the last step.
        logits = _with(step, out_activation_="identity").predict_proba(X)
        return logits[:, 1] if step.n_outputs_ == 1 else logits
    if _votes(step):
        return count_votes(_with(step, decision_function_shape="ovo").decision_function(X))
    if isinstance(step, dummy.DummyClassifier):
        return None  # Its probabilities are tied for classes of one size, but its answer is not.
    method = getattr(step, "decision_function", None) or getattr(step, "predict_proba", None)
    return method and method(X)


def _with(step: Estimator, **attributes: Any) -> Estimator:
    vars(step := copy(step)).update(attributes)
    return step


def _votes(step: Estimator) -> bool:
    """Return whether each pair of classes has a machine, and the class with most wins answers."""
    return isinstance(step, svm.SVC | svm.NuSVC) and len(step.classes_) > 2 and not step.break_ties


@register(_Scores)
def _classifier(step: _Scores, given: StepInput) -> Form:
    if step.by_answer:
        raise UnreadableError
    return given.read(step.estimator)


@dataclass(frozen=True, eq=False)
class _Lead:
    """A regressor that predicts a weighted sum of scores, whose form is known already."""

    scores: Callable[[MatrixLike], Any]
    form: Form
    weights: Array

    def predict(self, X: MatrixLike) -> Array:
        scores = np.asarray(self.scores(X))
        # The type stays, since it tells how much rounding to allow for.
        weights = self.weights.astype(np.result_type(scores.dtype, np.float32))
        return np.asarray(scores.reshape(len(scores), -1) @ weights)


@register(_Lead)
def _lead(step: _Lead, given: StepInput) -> Form:
    return step.form.then(Affine(step.weights))


@register(
    *(linear_model.LogisticRegression, linear_model.LogisticRegressionCV, svm.LinearSVC),
    *(linear_model.RidgeClassifier, linear_model.RidgeClassifierCV),
    *(linear_model.SGDClassifier, linear_model.Perceptron),
    *(discriminant_analysis.LinearDiscriminantAnalysis, LinearClassifier, MaxMarginClassifier),
)
def _linear_classifier(step: Estimator, given: StepInput) -> Form:
    # Before another step, discriminant analysis gives a projection and not its scores.
    return Affine(step.coef_) if given.method == "predict" else measure(step, given)


# scikit-learn removes this class in version 1.10.
if hasattr(linear_model, "PassiveAggressiveClassifier"):
    register(linear_model.PassiveAggressiveClassifier)(_linear_classifier)


@register(svm.SVC, svm.NuSVC)
def _support_vectors(step: Estimator, given: StepInput) -> Form:
    if step.kernel == "linear" and (len(step.classes_) == 2 or _votes(step)):
        duels = Affine(as_finite_array(step.coef_, "coef_", ndim=2), step.intercept_)
        return Votes(duels) if _votes(step) else duels
    if len(step.classes_) > 2:
        raise UnreadableError
    return read_support_vectors(step, given)


@register(multiclass.OneVsRestClassifier)
def _one_against_the_rest(step: Estimator, given: StepInput) -> Form:
    return stacked(map(given.read_affine, step.estimators_))


@register(dummy.DummyClassifier)
def _constant(step: Estimator, given: StepInput) -> Form:
    if step.strategy in ("stratified", "uniform"):
        raise UnreadableError
    return Affine(np.zeros((len(step.classes_), given.n_features)))
