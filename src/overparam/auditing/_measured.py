"""Scoring a measured threat on samples that the fit has not seen.

A fit can be blind to the very differences that it has met, so they say nothing of its worst case.
It meets a sample through a threat among its parameters, or through two scans of that sample among
its training rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from overparam._typing import Estimator, MatrixLike
from overparam.splits import FoldPlan
from overparam.threat import Threat, samples_of, unseen_samples

_TURNS = 5
"""A single split is fitted this often, so that every sample is held out once."""


def samples_held(model: Any) -> set[int]:
    """Return the samples behind every threat among a model's parameters, at any depth."""
    found: set[int] = set()

    def note(threat: Threat) -> Threat:
        found.update(samples_of(threat))
        return threat

    _with_threats(model, note)
    return found


def unseen_part(threat: Threat, seen: set[int]) -> Threat | None:
    """Return the threat as its other samples show it, or None if a part of it has no others."""
    if not seen & samples_of(threat):
        return threat
    if any(part.radius and part.samples and seen.issuperset(part.samples) for part in threat.parts):
        return None
    return threat.of_samples(samples_of(threat) - seen)


@dataclass(frozen=True, eq=False)
class Deal:
    """The folds of a comparison, and the measured samples that each is scored on.

    Attributes
    ----------
    plan : FoldPlan
        Without the repeated scans of those samples among the training rows.
    unseen : list of frozenset, or None
        None if no fit meets any sample, so that all are scored.
    """

    plan: FoldPlan
    unseen: list[frozenset[int]] | None = None

    @classmethod
    def of(cls, plan: FoldPlan, threat: Threat, models: Any, X: MatrixLike, seed: int) -> Self:
        """Keep some samples of each measured part from all the fits of each fold.

        Every model is scored on the same ones, whether it was given the threat or not, so that
        the differences between models stay paired.
        """
        if not threat.n_measured:
            return cls(plan)
        held, scans = samples_held(models) & samples_of(threat), threat.rows_of_samples(X)
        if not held and not scans:
            return cls(plan)
        free = samples_of(threat) - held - scans.keys()
        if len(plan) == 1 and plan.trains is not None:
            turns = min(_TURNS, threat.n_measured)
            plan = replace(plan, tests=plan.tests * turns, trains=plan.trains * turns)
        sides = (train for train, _ in plan)
        unseen = list(unseen_samples(threat, sides, scans, _turns(plan), free=free, seed=seed))
        if plan.is_one_split and len(set(unseen)) == 1:
            plan, unseen = replace(plan, tests=plan.tests[:1], trains=[plan[0].train]), unseen[:1]
        trains = {}
        for number, ((train, _), kept) in enumerate(zip(plan, unseen, strict=True)):
            # One scan alone shows no difference, so the first may stay.
            met = (np.intersect1d(scans[sample], train)[1:] for sample in kept & scans.keys())
            if len(extra := np.concatenate([train[:0], *met])):
                trains[number] = train[~np.isin(train, extra)]
        if trains:
            plan = replace(plan, trains=[trains.get(k, plan[k].train) for k in range(len(plan))])
        return cls(plan, unseen)

    def scored(self, threat: Threat, fold: int) -> Threat:
        """Return the threat that a fold's test rows face."""
        return threat if self.unseen is None else threat.of_samples(self.unseen[fold])

    def trained(self, model: Estimator, fold: int) -> Estimator:
        """Return a model whose threats lack the samples that a fold is scored on."""
        if self.unseen is None:
            return model
        hidden = self.unseen[fold]

        def cut(threat: Threat) -> Threat:
            samples = samples_of(threat)
            return threat.of_samples(samples - hidden) if samples & hidden else threat

        return _with_threats(model, cut)


def _turns(plan: FoldPlan) -> int:
    """Return among how many folds the samples are shared out: those of one pass over the rows."""
    is_tested = np.zeros(len(plan.dependence.bundles), dtype=bool)
    for count, test in enumerate(plan.tests):
        if is_tested[test].any():
            return count if count > 1 else min(_TURNS, len(plan))
        is_tested[test] = True
    return len(plan)


def _with_threats(value: Any, change: Callable[[Threat], Threat]) -> Any:
    """Return a copy of any setting with its threats changed; the same object if none changes."""
    if isinstance(value, Threat):
        return change(value)
    if type(value) in (list, tuple):
        items = [_with_threats(item, change) for item in value]
        return (
            value if all(a is b for a, b in zip(items, value, strict=True)) else type(value)(items)
        )
    if isinstance(value, type):
        return value
    if is_dataclass(value) and isinstance(old := getattr(value, "threat", None), Threat):
        return value if (new := change(old)) is old else replace(value, threat=new)  # type: ignore[type-var]
    settings = value.get_params(deep=False) if hasattr(value, "get_params") else value
    if not isinstance(settings, dict):
        return value
    changed = {
        name: new
        for name, old in settings.items()
        if (new := _with_threats(old, change)) is not old
    }
    # A frozen step cannot forget, and its audit says so.
    if not changed or isinstance(value, FrozenEstimator):
        return value
    return value | changed if value is settings else clone(value).set_params(**changed)
