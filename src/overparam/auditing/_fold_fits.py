"""Fitting and auditing each model of a comparison on each fold."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from overparam._digest import fingerprint
from overparam._typing import Array, Estimator, Indices, MatrixLike
from overparam._validation import (
    column_names,
)
from overparam.auditing._audit import audit
from overparam.auditing._held_out import HeldOutErrors
from overparam.estimators import TunedRegressor
from overparam.jobs import Progress, run_pieces
from overparam.splits import uses_groups
from overparam.store import Checkpoint
from overparam.threat import Threat

_COPIES_IN_A_FIT = 6


@dataclass(frozen=True, eq=False)
class Task:
    """What every fit of a comparison shares."""

    models: dict[str, Estimator]
    X: MatrixLike
    y: Array
    groups: Indices | None
    threat: Threat
    seed: int


class Split(NamedTuple):
    """The rows of one fold."""

    test: Indices
    train: Indices | None = None
    """None stands for all the other rows, which keeps leave-one-out small."""


class Piece(NamedTuple):
    """One model on one fold."""

    model: str
    split: Split


def run_fits(
    task: Task,
    pieces: list[Piece],
    checkpoint: Any,
    n_jobs: int | None,
    progress: Progress | None,
) -> list[HeldOutErrors | str]:
    """Return the errors of each piece, from the checkpoint if it has them, or why it failed."""
    # Further repeats begin with the same fold, and other settings do not.
    run = "" if checkpoint is None else fingerprint((task, pieces[:1]))
    if not isinstance(checkpoint, Checkpoint | None):
        checkpoint = Checkpoint(checkpoint, {"digest of the models, data and folds": run})

    def key(piece: Piece) -> str:
        rows = joblib.hash([side.tobytes() for side in piece.split if side is not None])
        return f"{run}-{list(task.models).index(piece.model)}-{rows}"

    def keep(piece: Piece, errors: HeldOutErrors | str) -> None:
        if checkpoint and not isinstance(errors, str):
            checkpoint.put(key(piece), errors.to_dict())

    stored = [checkpoint and checkpoint.get(key(piece)) for piece in pieces]
    fresh = run_pieces(
        _fit_and_audit,
        task,
        [piece for piece, record in zip(pieces, stored, strict=True) if record is None],
        n_jobs=n_jobs,
        prefer="processes",
        progress=progress,
        finished=keep,
        piece_bytes=8.0 * _COPIES_IN_A_FIT * task.X.shape[0] * task.X.shape[1],
    )
    computed = iter(list(fresh))
    return [HeldOutErrors.from_dict(record) if record else next(computed) for record in stored]


def fitted_copy(model: Estimator, X: MatrixLike, y: Array, groups: Indices | None) -> Estimator:
    """Fit a clone, and tell it the groups if it can use them."""
    keyword = None if groups is None else _groups_keyword(model)
    return clone(model).fit(X, y, **({keyword: groups} if keyword else {}))


def _fit_and_audit(task: Task, piece: Piece) -> HeldOutErrors | str:
    name, (test, train) = piece
    if train is None:
        train = np.delete(np.arange(len(task.y)), test)
    table: MatrixLike = getattr(task.X, "iloc", task.X)
    groups = None if task.groups is None else task.groups[train]
    try:
        model = fitted_copy(task.models[name], table[train], task.y[train], groups)
        if isinstance(model, TunedRegressor):
            threat = task.threat.for_features(task.X.shape[1], column_names(task.X))
            clean = np.abs(model.predict(table[test]) - task.y[test])[:, None]
            worst = clean + threat.max_shift(model.coef_)
            return HeldOutErrors(clean, worst, worst, frozenset({"affine"}))
        return HeldOutErrors.of(
            audit(model, table[test], task.y[test], task.threat, seed=task.seed)
        )
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().rstrip('.')}"


def _groups_keyword(model: Estimator) -> str | None:
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        keyword = _groups_keyword(last)
        is_routed = get_config()["enable_metadata_routing"]
        return keyword if keyword is None or is_routed else f"{name}__{keyword}"
    is_search = any(hasattr(model, name) for name in ("param_grid", "param_distributions"))
    takes_groups = uses_groups(model.cv) if is_search else has_fit_parameter(model, "groups")
    return "groups" if takes_groups else None
