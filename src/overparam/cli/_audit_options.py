"""Options that say which models ``overparam audit`` compares, and on which folds."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from overparam._typing import Array, Estimator, Indices
    from overparam.threat import Threat

_PANEL = "Comparison"
_FOLDS = 5
_REPEATS, _FEW_ROWS = 3, 500


class Model(StrEnum):
    MEAN = "mean"
    MIN_NORM = "min-norm"
    RIDGE = "ridge"
    LASSO = "lasso"
    PLS = "pls"
    ADVERSARIAL = "adversarial"


@dataclass(frozen=True)
class Plan:
    """The outer folds, the splitter that tunes inside each of them, and both in words."""

    outer: Any
    inner: Any
    words: dict[str, str]


@dataclass(frozen=True)
class AuditOptions:
    model: Annotated[
        list[Model] | None,
        Option(
            metavar="NAME",
            help=f"{', '.join(Model)}. Repeatable. Default: all.",
            case_sensitive=False,
            rich_help_panel=_PANEL,
        ),
    ] = None
    cv: Annotated[
        str | None,
        Option(
            metavar="K|loo|time",
            help="K shuffled folds; leave one row or group out; or train on earlier rows and "
            f"test on later ones. Default: {_FOLDS}.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    repeats: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help=f"Shuffles of the K folds. Default: {_REPEATS}, or 1 above {_FEW_ROWS} rows.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.cv in ("loo", "time"):
            if self.repeats:
                raise ValueError(f"--cv {self.cv} shuffles nothing; leave out --repeats.")
        elif self.cv is not None and not (self.cv.isdecimal() and int(self.cv) >= 2):
            raise ValueError(f"--cv {self.cv} is not known; use a number from 2 up, loo or time.")

    @property
    def names(self) -> list[str]:
        """The models to compare, simplest first."""
        return [str(model) for model in Model if model in (self.model or Model)]

    @property
    def tunes(self) -> bool:
        """Whether any model has a setting to choose."""
        return not {Model.MEAN, Model.MIN_NORM}.issuperset(self.names)

    def models(self, threat: "Threat", inner: Any) -> dict[str, "Estimator"]:
        """Return the models, each set to tune itself for the worst case under ``threat``."""
        import overparam as op
        from overparam.estimators import TunedRegressor
        from overparam.splits import LeakFreeSplit

        own = {
            "min-norm": op.MinNormRegressor(),
            "adversarial": op.AdversarialRegressorCV(threat, cv=LeakFreeSplit(inner)),
        }
        return {name: own.get(name) or TunedRegressor(name, threat, inner) for name in self.names}

    def plan(self, X: "Array", groups: "Indices | None", n_test: int, seed: int) -> Plan:
        """Choose the folds. If ``n_test`` is not 0, the last so many rows are the test file."""
        import numpy as np
        from sklearn.model_selection import KFold, TimeSeriesSplit

        from overparam.splits import LeakFreeSplit, label_duplicates

        units = label_duplicates(X) if groups is None else groups
        kind = "distinct rows" if groups is None else "groups"
        if n_test:
            if self.repeats or self.cv not in (None, "time"):
                raise ValueError("--test gives the test rows; leave out --cv and --repeats.")
            rows = np.arange(len(X))
            outer, words = [(rows[:-n_test], rows[-n_test:])], f"on the {n_test:,} test rows"
        else:
            outer, words = self._outer(int(units.max()) + 1, kind, len(X), seed)
        if self.cv == "loo":
            fewest = int(units.max())
        else:
            folds = list(LeakFreeSplit(outer).split(X, groups=groups))
            fewest = min(len(np.unique(units[fold.train])) for fold in folds)
            if n_test and (purged := len(X) - n_test - len(folds[0].train)):
                words += f", without the {purged:,} training rows that duplicate one of them"
            if n_test and groups is not None:
                words += ", whatever their groups (only tuning keeps those apart)"
        described = {"Assessed": words}
        if not self.tunes:
            return Plan(outer, None, described)
        count = min(_FOLDS, fewest - (self.cv == "time"))
        if count < 2:
            raise ValueError(
                f"A fold would train on {fewest} of the {kind}, too few to tune on; give more "
                "data or another --cv, or use --model min-norm, which needs no tuning."
            )
        if self.cv == "time":
            inner, order = TimeSeriesSplit(count), "time-ordered"
        else:
            inner, order = KFold(count, shuffle=True, random_state=seed), "shuffled"
        described["Tuned"] = f"for worst-case error, on {count} {order} folds of the training rows"
        return Plan(outer, inner, described)

    def _outer(self, n_units: int, kind: str, n_rows: int, seed: int) -> tuple[Any, str]:
        from sklearn.model_selection import RepeatedKFold, TimeSeriesSplit

        count = int(self.cv) if self.cv and self.cv.isdecimal() else max(2, min(_FOLDS, n_units))
        if n_units < count + (self.cv == "time"):
            raise ValueError(
                f"The table has {n_units} {kind}, too few for these folds; "
                "use a smaller --cv or more data."
            )
        if self.cv == "loo":
            return "loo", f"by leaving out each of the {n_units:,} {kind}"
        if self.cv == "time":
            return TimeSeriesSplit(count), f"on {count} later stretches, training on earlier rows"
        repeats = self.repeats or (_REPEATS if n_rows <= _FEW_ROWS and n_units > count else 1)
        words = f"on {count} folds of the {n_units:,} {kind}"
        words += f", shuffled {repeats} times" if repeats > 1 else ", shuffled once"
        return RepeatedKFold(n_splits=count, n_repeats=repeats, random_state=seed), words
