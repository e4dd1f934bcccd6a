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
from overparam.auditing._leave_one_out import LeftOut
from overparam.auditing._result import AuditResult
from overparam.jobs import Progress, adoptable, run_pieces
from overparam.losses import SQUARED_ERROR
from overparam.splits import FoldPlan, as_numbers, label_duplicates, uses_groups
from overparam.store import Checkpoint
from overparam.threat import Threat

_COPIES_IN_A_FIT = 6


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
    def of(cls, result: AuditResult) -> Self:
        """Return the errors of an audit."""
        arrays = (result.error, result.worst_error, result.worst_error_upper, result.prediction)
        clean, worst, upper, prediction = (each.reshape(len(each), -1) for each in arrays)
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
        if (store := self.checkpoint) is None:
            return {}
        keys, models, folds = store.keys(), self.task.models, range(len(self.plan))
        runs = sorted({key.split("-")[0] for key in keys if "-" in key})
        pieces = [ModelFold(name, fold) for name in models for fold in folds]
        found: dict[ModelFold, str] = {}
        is_known = not runs
        for run in runs:
            records = {piece: store.get(self._key(run, piece, "-")) for piece in pieces}
            old = {piece: HeldOutErrors.from_dict(r) for piece, r in records.items() if r}
            kept = adoptable(
                old,
                lambda piece: None if isinstance(new := self._run([piece])[0], str) else new,
                series=lambda piece: piece.model,
                figures=lambda errors: np.ravel([errors.clean, errors.worst, errors.upper]),
            )
            # A fit that no attack moves has the same errors under every threat.
            is_moved = any((old[piece].worst > old[piece].clean).any() for piece in kept)
            if is_moved or self.task.threat.radius == 0:
                found |= {piece: self._key(run, piece, "-") for piece in kept}
            is_known |= bool(kept)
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

    def _by_formula(self, name: str) -> list[HeldOutErrors]:
        """Return a model's errors on all folds at once, if a formula spares its fits."""
        task = self.task
        if self._leaves_out_duplicates:
            # Most models have no formula. Any other fault shows again when they are fitted.
            with suppress(ValueError, MemoryError):
                twins, rows = self.plan.dependence.bundles, self.plan.rows
                fits = LeftOut.of(task.models[name], task.X, task.y, task.threat, twins)
                clean = SQUARED_ERROR.error(fits.prediction, fits.y)[rows]
                worst = clean + fits.threat.max_shift(fits.coef).T[rows]
                methods = frozenset({"affine"})
                return [HeldOutErrors(clean, worst, worst, fits.prediction[rows], methods)]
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
