"""Classifiers that hold a duel for each pair of classes, and answer with the most wins."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from overparam._typing import Array, Indices
from overparam.models._forms import Affine, Form


@dataclass(frozen=True, eq=False)
class Votes(Form):
    """Each class's wins in affine duels, ordered as in `count_votes`; then an affine ``head``."""

    duels: Affine
    head: Affine | None = None

    @property
    def has_bounds(self) -> bool:
        return True

    def predict(self, X: Array) -> Array:
        votes = count_votes(self.duels.predict(X))
        return votes if self.head is None else self.head.predict(votes)

    def then(self, head: Affine) -> "Votes":
        return replace(self, head=head if self.head is None else self.head.then(head))

    @cached_property
    def stakes(self) -> Array:
        """What each output gains when each duel turns positive, of shape (n_outputs, n_duels)."""
        first, second = _pairs(self.duels.slopes.shape[0])
        weights = np.eye(second[-1] + 1) if self.head is None else self.head.coef
        return weights[:, first] - weights[:, second]


def count_votes(duels: Array) -> Array:
    """Return each class's wins. The duels are (0, 1), (0, 2), ...; above 0, the first wins."""
    first, second = _pairs(duels.shape[1])
    classes = np.eye(second[-1] + 1)
    return np.asarray((duels > 0) @ classes[first] + (duels <= 0) @ classes[second])


def _pairs(n_duels: int) -> tuple[Indices, ...]:
    return np.triu_indices(math.isqrt(2 * n_duels) + 1, 1)
