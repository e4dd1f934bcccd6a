"""Fitting and auditing each model of a comparison on each fold."""

import numbers
import os
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import joblib
import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from overparam._digest import fingerprint
from overparam._typing import Array, Estimator, Indices, MatrixLike
from overparam.auditing._audit import audit
from overparam.auditing._result import AuditResult
from overparam.jobs import Progress, run_pieces
from overparam.splits import FoldPlan, uses_groups
from overparam.store import Checkpoint
from overparam.threat import Threat

_COPIES_IN_A_FIT = 6
_DIGEST = "digest of the models, data and folds"
_UNCHANGED_METHODS = {"affine", "search"}
"""Release 0.1 took probes for proofs and did not check its brackets, so those are redone."""


# A checkpoint's digest holds the module, names and fields of the next three classes.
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


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """One model's errors on the rows that it was not fitted to.

    Attributes
    ----------
    clean, worst, upper : ndarray of shape (test rows of every fold, n_targets)
        Without an attack, under the attack, and the proven bound.
    prediction : ndarray of that shape
        The clean predictions; NaN where a checkpoint did not keep them.
    methods : frozenset of str
        How the worst cases were found, as in `AuditResult`.
    """

    clean: Array
    worst: Array
    upper: Array
    prediction: Array
    methods: frozenset[str]

    @classmethod
    def of(cls, result: AuditResult, rows: Indices | slice = slice(None)) -> Self:
        """Return the errors of an audit, in the order of ``rows``."""
        arrays = (result.error, result.worst_error, result.worst_error_upper, result.prediction)
        clean, worst, upper, prediction = (each.reshape(len(each), -1)[rows] for each in arrays)
        return cls(clean, worst, upper, prediction, frozenset({result.method}))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Return the errors of several folds, one after another."""
        arrays = [[part.clean, part.worst, part.upper, part.prediction] for part in parts]
        clean, worst, upper, prediction = np.concatenate(arrays, axis=1)
        return cls(clean, worst, upper, prediction, frozenset().union(*(p.methods for p in parts)))

    def to_dict(self) -> dict[str, Any]:
        """Return the errors as JSON values; `from_dict` reverses it."""
        return {
            "errors": np.array([self.clean, self.worst, self.upper]).tolist(),
            "prediction": self.prediction.tolist(),
            "methods": sorted(self.methods),
        }

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        """Rebuild the errors from `to_dict`."""
        clean, worst, upper = np.array(record["errors"])
        prediction = np.broadcast_to(record.get("prediction", np.nan), clean.shape)
        return cls(clean, worst, upper, prediction, frozenset(record["methods"]))

    @property
    def is_affine(self) -> bool:
        """Whether the worst errors are proven to grow in proportion to the radius."""
        return self.methods == {"affine"}

    @property
    def evidence(self) -> str:
        """The weakest kind of evidence among the folds."""
        if self.methods & {"search", "probed"}:
            return "at least"
        return "exact" if self.is_affine else "bracketed"


class _Shared(NamedTuple):
    task: Task
    bundles: Indices | None
    is_stored: bool


def pieces_of(task: Task, names: list[str], plan: FoldPlan) -> list[Piece]:
    """Return each of these models on each fold, fold by fold."""
    if plan.trains is None and task.groups is None:
        splits = [Split(test) for test in plan.tests]
    else:
        splits = [Split(test, train) for train, test in plan]
    return [Piece(name, split) for split in splits for name in names]


def run_digest(task: Task, pieces: list[Piece]) -> str:
    """Identify a run. Further repeats begin with the same fold, and other settings do not."""
    return fingerprint((task, pieces[:1]))


def stored_digest(checkpoint: str | os.PathLike[str] | Checkpoint | None) -> str | None:
    """Return the `run_digest` of the run that a folder holds, if it holds one."""
    if isinstance(checkpoint, Checkpoint | None):
        return None
    return (Checkpoint.stored_settings(checkpoint) or {}).get(_DIGEST)


def open_checkpoint(
    checkpoint: str | os.PathLike[str] | Checkpoint | None, digest: str
) -> Checkpoint | None:
    """Claim a folder for the run of this digest."""
    if isinstance(checkpoint, Checkpoint | None):
        return checkpoint
    return Checkpoint(checkpoint, {_DIGEST: digest})


def unshuffled(cv: Any) -> Any:
    """Return what ``cv`` meant in release 0.1, where a number of folds shuffled nothing."""
    return KFold(int(cv)) if isinstance(cv, numbers.Integral) else cv


def run_fits(
    task: Task,
    pieces: list[Piece],
    bundles: Indices | None,
    *,
    checkpoint: Checkpoint | None = None,
    digest: str = "",
    redefined: frozenset[str] = frozenset(),
    n_jobs: int | None = None,
    progress: Progress | None = None,
) -> list[HeldOutErrors | str]:
    """Return the errors of each piece, from the checkpoint if it has them, or why it failed.

    ``bundles`` reach the models that take groups. ``redefined`` names the models whose pieces
    from release 0.1 no longer serve.
    """
    store = checkpoint

    def key(piece: Piece) -> str:
        rows = joblib.hash([side.tobytes() for side in piece.split if side is not None])
        released = f"{digest}-{list(task.models).index(piece.model)}-{rows}"
        record = store.get(released) if store and piece.model not in redefined else None
        is_valid = record is not None and _UNCHANGED_METHODS.issuperset(record["methods"])
        return released if is_valid else f"{released}-2"

    outcomes = run_pieces(
        _fit_and_audit,
        _Shared(task, bundles, is_stored=store is not None),
        pieces,
        n_jobs=n_jobs,
        prefer="processes",
        progress=progress,
        piece_bytes=8.0 * _COPIES_IN_A_FIT * task.X.shape[0] * task.X.shape[1],
        checkpoint=store,
        key=key,
        keep=lambda outcome: not isinstance(outcome, str),
    )
    return [HeldOutErrors.from_dict(each) if isinstance(each, dict) else each for each in outcomes]


def fitted_copy(model: Estimator, X: MatrixLike, y: Array, groups: Indices | None) -> Estimator:
    """Fit a clone, and tell it the groups if it can use them."""
    keyword = None if groups is None else groups_keyword(model)
    return clone(model).fit(X, y, **({keyword: groups} if keyword else {}))


def groups_keyword(model: Estimator) -> str | None:
    """Return the argument of ``fit`` through which groups reach a model's own folds, if any."""
    if any(hasattr(model, name) for name in ("param_grid", "param_distributions")):
        return "groups" if uses_groups(model.cv) else None
    if hasattr(model, "fit") and has_fit_parameter(model, "groups"):
        return "groups"
    if get_config()["enable_metadata_routing"]:
        return "groups" if get_routing_for_object(model).consumes("fit", ["groups"]) else None
    if hasattr(model, "named_steps"):
        name, last = model.steps[-1]
        return (keyword := groups_keyword(last)) and f"{name}__{keyword}"
    # A transformer of the target hands its arguments on to its regressor.
    return groups_keyword(model.regressor) if hasattr(model, "regressor") else None


def _fit_and_audit(shared: _Shared, piece: Piece) -> HeldOutErrors | dict[str, Any] | str:
    task, (name, (test, train)) = shared.task, piece
    if train is None:
        train = np.delete(np.arange(len(task.y)), test)
    table: MatrixLike = getattr(task.X, "iloc", task.X)
    groups = None if shared.bundles is None else shared.bundles[train]
    try:
        model = fitted_copy(task.models[name], table[train], task.y[train], groups)
        result = audit(model, table[test], task.y[test], task.threat, seed=task.seed)
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
    errors = HeldOutErrors.of(result)
    return errors.to_dict() if shared.is_stored else errors
