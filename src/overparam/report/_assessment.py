"""The linear models of an audit as pipelines on a table's raw columns, and the folds for them."""

from collections.abc import Sequence
from typing import Any

import joblib
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from overparam._rounding import is_constant
from overparam._typing import Estimator, MatrixLike
from overparam.auditing import Comparison, compare, fitted_copy
from overparam.estimators import AdversarialRegressorCV, TunedRegressor
from overparam.jobs import Progress, run_pieces
from overparam.splits import Dependence, Folds, deal_folds, label_duplicates, plan_folds
from overparam.store import Checkpoint
from overparam.tables import Table
from overparam.threat import Threat

REPEATS, FEW_ROWS = 3, 500
"""On up to this many rows, the luck of one shuffle can decide between models."""
_UNTUNED = frozenset({"mean", "min-norm"})


class Assessment:
    """How some linear models are tuned and compared on a table.

    Parameters
    ----------
    table : Table
    test : Table or None
        Rows to assess on, in place of cross-validation.
    names : sequence of str
        ``"adversarial"``, or families of `TunedRegressor`.
    cv : int, "loo", "time" or None
    repeats : int or None
    shuffle : bool
        Shuffle even rows that depend on their neighbours in time.
    standardize : bool
        Whether the models see each column divided by its standard deviation.
    imputation : {"mean", "median"}
        What fills the table's missing cells, from each fold's training rows.
    seed : int

    Attributes
    ----------
    settings : dict
        All of that in words.
    """

    def __init__(
        self,
        table: Table,
        test: Table | None,
        names: Sequence[str],
        *,
        cv: int | str | None,
        repeats: int | None,
        shuffle: bool,
        standardize: bool,
        imputation: str,
        seed: int,
    ) -> None:
        _check_target(table)
        self.table, self.test, self.names, self.seed = table, test, names, seed
        self._standardize, self._imputation = standardize, imputation
        self._X, self._y, self._groups = _stacked(table, test)
        self._training = Dependence(table.X_raw, table.y, table.group_labels, table.times)
        order = "time" if cv == "time" else "shuffled" if shuffle else "auto"
        count = cv if isinstance(cv, int) else max(2, min(Folds.count, self._training.count))
        has_few = len(table.X) <= FEW_ROWS and self._training.count > count
        self.repeats = repeats or (REPEATS if has_few else 1)
        self._in_time = order == "time" or (order == "auto" and self._training.reach > 0)
        self._rows = self._training.in_time_order if self._in_time else np.arange(len(table.X))
        self._times = table.times
        if test is None:
            folds = "loo" if cv == "loo" else Folds(count, self.repeats, order)
            self._plan = deal_folds(folds, self._training, seed)
        else:
            is_dated = table.times is not None and test.times is not None
            self._times = np.r_[table.times, test.times] if is_dated else None
            sides = self._rows, np.arange(len(table.X), len(self._X))
            self._plan = plan_folds([sides], self._X, self._y, self._groups, times=self._times)
        self.settings = {
            "Models": ", ".join(names),
            "Assessed": str(cv or Folds.count) if test is None else "test file",
        }
        self._inner = None if _UNTUNED.issuperset(names) else self._plan_tuning()
        self.settings |= {
            "Scaling": "each column over its standard deviation" if standardize else "none",
            "Seed": str(seed),
        }

    def pipelines(self, threat: Threat) -> dict[str, Estimator]:
        """Return the unfitted models, each set to tune itself for its worst case."""
        deviations = self.table.deviations
        scale = deviations if self._standardize else 1.0 * (deviations > 0)
        steps = []
        if np.isnan(self._X).any():
            steps.append(SimpleImputer(strategy=self._imputation, keep_empty_features=True))
        return {
            name: make_pipeline(
                *steps,
                AdversarialRegressorCV(threat, cv=self._inner)
                if name == "adversarial"
                else TunedRegressor(name, threat, self._inner, scale),
            )
            for name in self.names
        }

    def compare(
        self, threat: Threat, *, n_jobs: int, checkpoint: Checkpoint | None, progress: Progress
    ) -> Comparison:
        """Return the held-out errors of the models under a threat on the raw columns."""
        return compare(
            self.pipelines(threat),
            self._X,
            self._y,
            threat,
            self._plan,
            groups=self._groups,
            times=self._times,
            seed=self.seed,
            n_jobs=n_jobs,
            checkpoint=checkpoint,
            progress=progress,
        )

    def refit(self, comparison: Comparison, *, n_jobs: int) -> dict[str, Estimator]:
        """Tune and fit each model of a comparison on all the rows of the training table."""
        pipelines, rows = self.pipelines(comparison.threat), self._rows
        shared = self.table.X_raw[rows], self.table.y[rows], self._training.bundles[rows]
        models = [pipelines[name] for name in comparison.errors]
        fits = run_pieces(_fit, shared, models, n_jobs=n_jobs, prefer="processes")
        return dict(zip(comparison.errors, fits, strict=True))

    def digest(self, table: Table, threats: Sequence[Threat]) -> str:
        """Return the checkpoint's hash of the data and threats, in the units the models fit in."""
        ones = np.ones(self._X.shape[1])
        units = table.scales if self._standardize else ones
        X = table.X if self.test is None else np.r_[table.X, self.test.X]
        described = []
        for threat in threats:
            if len(threat.parts) > 1 or threat.is_bounded:
                described.append(threat.to_dict())
                continue
            scale = (ones if threat.scale is None else threat.scale) / units
            is_plain = np.allclose(scale, 1, rtol=1e-12, atol=0)
            options: dict[str, Any] = {"basis": threat.basis, "max_features": threat.max_features}
            seen = Threat(threat.p, threat.radius, scale=None if is_plain else scale, **options)
            described.append(seen.to_dict())
        groups = None if table.group_labels is None else table.groups
        if groups is not None and self.test is not None:
            groups = np.r_[groups, len(groups) + label_duplicates(self.test.X)]
        return str(joblib.hash((X / units, self._y, groups, units, table.feature_names, described)))

    def _plan_tuning(self) -> Folds:
        """Return the inner folds: as many as the smallest training set of the outer ones allows."""
        plan, rows = self._plan, self._plan.dependence
        if plan.trains is None:
            fewest = rows.count - 1
        else:
            fewest = min(len(np.unique(rows.bundles[train])) for train in plan.trains)
        count = min(Folds.count, fewest - self._in_time)
        if count < 2:
            folds = "--shuffle without --cv time" if self._in_time else "another --cv"
            raise ValueError(
                f"A fold would train on {fewest} of the {rows.noun}, too few to tune on; give more "
                f"data or {folds}, or use --model min-norm, which needs no tuning."
            )
        order = "time-ordered" if self._in_time else "shuffled"
        self.settings["Tuned"] = (
            f"for worst-case error, on {count} {order} folds of the training rows"
        )
        return Folds(count, order="time" if self._in_time else "shuffled", seed=self.seed)


def _check_target(table: Table) -> None:
    if len(table.target_names) > 1:
        raise ValueError(
            "An audit recommends a model for one target; give one --target, and --drop the others."
        )
    if is_constant(table.y[:, None]).all():
        raise ValueError(
            f"{table.target_names[0]!r} has the same value in every row, so there is nothing "
            "to predict; name another --target."
        )


def _stacked(table: Table, test: Table | None) -> tuple[MatrixLike, MatrixLike, MatrixLike]:
    """Return the raw features, targets and groups, with the test rows last."""
    groups = table.group_labels
    if test is None:
        return table.X_raw, table.y, groups
    if groups is not None:
        # Numbers equal no label, so test rows without a group each stand alone.
        others = np.arange(len(test.X)) if test.group_labels is None else test.group_labels
        groups = np.concatenate([groups, others.astype(object)])
    return np.r_[table.X_raw, test.X_raw], np.r_[table.y, test.y], groups


def _fit(shared: tuple[Any, Any, Any], model: Estimator) -> Estimator:
    return fitted_copy(model, *shared)
