"""Fitting and auditing each model of a comparison on each fold."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import joblib
import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from overparam._digest import fingerprint
from overparam._typing import Array, Estimator, Indices, MatrixLike
from overparam.auditing._audit import audit
from overparam.auditing._leave_one_out import leave_one_out
from overparam.auditing._result import AuditResult
from overparam.jobs import Progress, run_pieces
from overparam.splits import FoldPlan, as_numbers, label_duplicates, uses_groups
from overparam.store import Checkpoint
from overparam.threat import Threat

_COPIES_IN_A_FIT = 6
_SAME_FIT = 1e-6
"""Two releases' solvers give errors that agree to this share of the largest."""


@dataclass(frozen=True, eq=False)
class SharedInputs:
    """What every fit of a comparison shares."""

    models: dict[str, Estimator]
    X: MatrixLike
    y: Array
    groups: Indices | None
    times: MatrixLike | None
    threat: Threat
    seed: int

    @cached_property
    def digest(self) -> str:
        """A hash of all of it."""
        data = self.X, self.y, self.groups, self.times
        return fingerprint((self.models, data, self.threat.to_dict(), self.seed))


class ModelFold(NamedTuple):
    """One model on one fold."""

    model: str
    fold: int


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


@dataclass(frozen=True, eq=False)
class FoldFits:
    """The fits of a task on some folds, and where they run and are kept."""

    task: SharedInputs
    plan: FoldPlan
    checkpoint: Checkpoint | None
    n_jobs: int | None

    def run(
        self, names: Sequence[str], released: dict[ModelFold, str], progress: Progress | None = None
    ) -> tuple[dict[str, HeldOutErrors], dict[str, str]]:
        """Return the errors of these models, and why each other one failed.

        ``released`` has the keys of the pieces to take from release 0.1.
        """
        task, parts = self.task, {name: self._by_formula(name) for name in names}
        pieces = [
            ModelFold(name, k) for k in range(len(self.plan)) for name in names if not parts[name]
        ]
        outcomes = self._run(
            pieces,
            progress=progress,
            checkpoint=self.checkpoint,
            key=lambda piece: released.get(piece) or self._key(task.digest, piece, "."),
            keep=lambda outcome: not isinstance(outcome, str),
        )
        failures: dict[str, str] = {}
        for piece, outcome in zip(pieces, outcomes, strict=True):
            if isinstance(outcome, str):
                failures.setdefault(piece.model, outcome)
            else:
                parts[piece.model].append(outcome)
        return {n: HeldOutErrors.joined(parts[n]) for n in names if n not in failures}, failures

    def released_pieces(self) -> dict[ModelFold, str] | None:
        """Return the keys of 0.1's pieces that still hold, or None if all are of another run.

        Their digest covers that release's classes and cannot be made again. Instead each model
        is refitted on one fold, and its other pieces serve if the errors agree.
        """
        keys = self.checkpoint.keys() if self.checkpoint else set()
        runs = sorted({key.split("-")[0] for key in keys if "-" in key})
        found: dict[ModelFold, str] = {}
        is_known = not runs
        for run in runs:
            agreeing: dict[ModelFold, str] = {}
            is_same_threat = self.task.threat.radius == 0
            for name in self.task.models:
                pieces = (ModelFold(name, fold) for fold in range(len(self.plan)))
                stored = {p: key for p in pieces if (key := self._key(run, p, "-")) in keys}
                if stored and (errors := self._reproduced(*next(iter(stored.items())))):
                    agreeing |= stored
                    # A fit that no attack moves has the same errors under every threat.
                    is_same_threat |= bool((errors.worst > errors.clean).any())
            found |= agreeing if is_same_threat else {}
            is_known |= bool(agreeing)
        return found if is_known else None

    def rows_digest(self, fold: int) -> str:
        """Return a hash of a fold's rows."""
        sides = [self.plan.tests[fold]]
        if self.plan.trains is not None or self.task.groups is not None:
            sides.append(self.plan[fold].train)
        return str(joblib.hash([side.tobytes() for side in sides]))

    def _key(self, run: str, piece: ModelFold, separator: str) -> str:
        number = list(self.task.models).index(piece.model)
        return separator.join([run, str(number), self.rows_digest(piece.fold)])

    def _reproduced(self, piece: ModelFold, key: str) -> HeldOutErrors | None:
        record, (new,) = self.checkpoint and self.checkpoint.get(key), self._run([piece])
        if not record or isinstance(new, str):
            return None
        old = HeldOutErrors.from_dict(record)
        ours, theirs = ([each.clean, each.worst, each.upper] for each in (new, old))
        is_same = np.allclose(ours, theirs, rtol=0, atol=_SAME_FIT * new.worst.max())
        return new if is_same and old.methods == new.methods else None

    def _by_formula(self, name: str) -> list[HeldOutErrors]:
        """Return a model's errors on all folds at once, if a formula spares its fits."""
        task = self.task
        if self._leaves_out_duplicates:
            # Most models have no formula. Any other fault shows again when they are fitted.
            with suppress(ValueError, MemoryError):
                result = leave_one_out(task.models[name], task.X, task.y, task.threat)
                return [HeldOutErrors.of(result, self.plan.rows)]
        return []

    @cached_property
    def _leaves_out_duplicates(self) -> bool:
        """Whether the folds are the formula's, which knows neither groups nor other twins."""
        task, count = self.task, self.plan.dependence.count
        if self.plan.trains is not None or task.groups is not None:
            return False
        return count == len(task.y) or count == label_duplicates(as_numbers(task.X)).max() + 1

    def _run(self, pieces: list[ModelFold], **options: Any) -> list[HeldOutErrors | str]:
        task = self.task
        outcomes = run_pieces(
            _fit_and_audit,
            (task, self.plan, options.get("checkpoint") is not None),
            pieces,
            n_jobs=self.n_jobs,
            prefer="processes",
            piece_bytes=8.0 * _COPIES_IN_A_FIT * task.X.shape[0] * task.X.shape[1],
            **options,
        )
        return [HeldOutErrors.from_dict(o) if isinstance(o, dict) else o for o in outcomes]


def fitted_copy(
    model: Estimator, X: MatrixLike, y: Array, groups: Indices | None, times: MatrixLike = None
) -> Estimator:
    """Fit a clone, and tell it the groups and times if it can use them."""
    told = {
        keyword: values
        for name, values in {"groups": groups, "times": times}.items()
        if values is not None and (keyword := _keyword(model, name))
    }
    return clone(model).fit(X, y, **told)


def _keyword(model: Estimator, name: str) -> str | None:
    """Return the argument of ``fit`` through which ``name`` reaches a model's own folds, if any."""
    if any(hasattr(model, grid) for grid in ("param_grid", "param_distributions")):
        return name if name == "groups" and uses_groups(model.cv) else None
    if hasattr(model, "fit") and has_fit_parameter(model, name):
        return name
    if get_config()["enable_metadata_routing"]:
        return name if get_routing_for_object(model).consumes("fit", [name]) else None
    if hasattr(model, "named_steps"):
        step, last = model.steps[-1]
        return (keyword := _keyword(last, name)) and f"{step}__{keyword}"
    # A transformer of the target hands its arguments on to its regressor.
    return _keyword(model.regressor, name) if hasattr(model, "regressor") else None


def _rows(X: MatrixLike, rows: Indices) -> MatrixLike:
    return X[rows] if hasattr(X, "tocsr") else X.take(rows, axis=0)


def _fit_and_audit(
    shared: tuple[SharedInputs, FoldPlan, bool], piece: ModelFold
) -> HeldOutErrors | dict[str, Any] | str:
    task, plan, is_stored = shared
    (train, test), rows = plan[piece.fold], plan.dependence
    # A model cannot see twins with gaps behind an imputer, so it is told of them as groups.
    groups = rows.bundles[train] if task.groups is not None or rows.count < len(task.y) else None
    times = None if task.times is None else task.times[train]
    try:
        model = fitted_copy(
            task.models[piece.model], _rows(task.X, train), task.y[train], groups, times
        )
        result = audit(model, _rows(task.X, test), task.y[test], task.threat, seed=task.seed)
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
    errors = HeldOutErrors.of(result)
    return errors.to_dict() if is_stored else errors
