"""From a classifier's scores to its answers. A row without scores has NaN in them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from overparam._typing import Array, Mask
from overparam.losses import class_scores
from overparam.saved._format import Link


def best_classes(scores: Array, classes: Sequence[str]) -> NDArray[Any]:
    """Return the class of the largest score, or None."""
    codes = np.where(np.isnan(scores[:, 0]), -1, class_scores(scores).argmax(axis=1))
    return np.asarray(np.array([*classes, None], dtype=object)[codes])


def possible_classes(scores: Array, lead: float) -> Mask:
    """Return the classes whose score is within ``lead`` of the largest."""
    scores = class_scores(scores)
    return np.asarray(scores.max(axis=1, keepdims=True) - scores <= lead)


def probabilities(scores: Array, link: Link | None) -> Array:
    """Return the chance of each class."""
    if link == "shares":
        return np.hstack([1 - scores, 1 + scores]) / 2 if scores.shape[1] == 1 else scores
    with np.errstate(invalid="ignore"):
        # Each class's own log-odds against the rest; of two, that is the softmax.
        is_own = link == "logistic" and scores.shape[1] > 1
        logs = -np.logaddexp(0, -scores) if is_own else class_scores(scores)
        odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def class_columns(
    scores: Array, link: Link | None, sets: Mask, classes: Sequence[str]
) -> dict[str, NDArray[Any]]:
    """Return a classifier's columns in the table of predictions."""
    chances = zip(classes, probabilities(scores, link).T, strict=True)
    _, first, which = np.unique(np.packbits(sets, axis=1), True, True, axis=0)
    names = np.array(classes, dtype=object)
    listed = np.array(["|".join(names[sets[row]]) for row in first], dtype=object)
    return {
        "prediction": best_classes(scores, classes),
        **{f"probability_{name}": values for name, values in chances},
        "possible": listed[which.ravel()],
    }
