"""One-step and free-run error against the size of a NARX model."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from overparam._digest import fingerprint
from overparam._rounding import column_spread
from overparam._typing import Array, Estimator, MatrixLike
from overparam._validation import check_choice, check_count, check_flag
from overparam.dynamics._attack import Effort, assess, fit_threat, pooled_risk
from overparam.dynamics._curve import NARXCurve
from overparam.dynamics._narx import NARX, fit_arx, warn
from overparam.dynamics._signals import LagSpec, Signals
from overparam.dynamics._split import RecordSplit, split_records
from overparam.dynamics._system import System, WorkingRange
from overparam.estimators import MinNormRegressor, RandomFeaturesRegressor, seeded_clone
from overparam.features import KINDS, FeatureMap, check_gamma, draw_features
from overparam.jobs import Progress
from overparam.losses import SQUARED_ERROR, Loss
from overparam.models import Affine, Chain, FeatureSum, Form
from overparam.solvers import Design, Problem, Size, Solution, fit_design, path_memory
from overparam.sweeps import (
    Experiment,
    Piece,
    Row,
    check_sizes,
    choose_method,
    default_grid,
    describe_estimator,
    repeat_seed,
)
from overparam.threat import Threat

_DEFAULT_SPAN = 20
"""The default sizes reach this multiple of the threshold, where the second descent has settled."""
_HIGHEST_DEFAULT_THRESHOLD = 1500
_LONG_RECORD_FEATURES = 1000
"""Beyond that threshold a default sweep would take many minutes, so it ends at this size."""
_FEWEST_DEFAULT_FEATURES = 4
_REFIT_BYTES = 32.0
"""An estimator holds about four copies of each entry of the features."""


def narx_sweep(
    u: Signals,
    y: Signals,
    *,
    y_lags: LagSpec = 2,
    u_lags: LagSpec = 2,
    kind: str = "fourier",
    gamma: float | str = "scale",
    standardize: bool | None = None,
    n_features: int | Iterable[int] | None = None,
    estimator: Estimator | None = None,
    threats: Threat | Sequence[Threat] | None = None,
    test: tuple[Signals, Signals] | None = None,
    test_size: float = 0.4,
    free_run: bool = True,
    n_starts: int = 3,
    max_iter: int = 3,
    repeats: int = 10,
    seed: int | np.random.Generator = 0,
    n_jobs: int | None = -1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> NARXCurve:
    """Measure one-step and free-run error, clean and under attack, as random features are added.

    Parameters
    ----------
    u, y : signals
        Arrays or lists of records, as in `NARX`. ``u`` is None if there is no input.
    y_lags, u_lags : int or sequence of int, default=2
    kind : {"fourier", "relu", "rbf"}, default="fourier"
    gamma : float or "scale", default="scale"
        The features' inverse squared bandwidth, as in `RandomFeaturesRegressor`.
    standardize : bool, optional
        Whether each lagged signal is divided by its standard deviation in the training data. By
        default it is, unless ``gamma`` is a number, which is then in the units of the data.
    n_features : list of int, optional
        By default about 25 sizes up to 20 times the training rows, dense at the interpolation
        threshold. With more than 1,500 rows the default ends at 1,000 features.
    estimator : linear regressor, optional
        Fitted to the features. A `MinNormRegressor`, the default, takes one pass for all sizes;
        any other, such as `SubsetEnsembleRegressor`, is refitted at each.
    threats : Threat or list of Threat, optional
        Disturbances of the input, as in `NARX.audit`. The default is l-infinity at 1% of each
        channel's standard deviation in training. An empty list measures the clean errors alone.
    test : (u_test, y_test), optional
        Separate test records. Outputs that the training records hold too are kept on one side,
        with a warning.
    test_size : float, default=0.4
        Without ``test``, this share at the end of each record is held out. Records that are too
        short to cut go to one side whole, the earliest to training.
    free_run : bool, default=True
        False measures one-step errors alone.
    n_starts, max_iter : int, default=3 and 3
        The effort of each attack, as in `NARX.audit`, whose own defaults search harder.
    repeats : int, default=10
        Independent draws of the features.
    seed, n_jobs, checkpoint, progress
        As in `sweep`.

    Returns
    -------
    NARXCurve

    Examples
    --------
    >>> from overparam import chen_system
    >>> curve = narx_sweep(*chen_system(170), gamma=0.6, n_features=[20, 99, 2000], repeats=1)
    >>> int(curve.summary().set_index("n_features")["risk"].idxmax())
    99
    """
    split = split_records(u, y, y_lags, u_lags, test, test_size)
    warn(split.notes)
    repeats, gamma = check_count(repeats, "repeats"), check_gamma(gamma)
    refitted, alpha, fit_intercept = choose_method(estimator, default_intercept=True)
    threshold = split.n_samples - fit_intercept
    sizes = check_sizes(n_features, "n_features", None, "features") or _default_sizes(threshold)
    standardize = gamma == "scale" if standardize is None else standardize
    experiment = NARXExperiment(
        sizes=[Size(split.n_samples, size) for size in sizes],
        threats=_fitted_threats(threats, split),
        split=split,
        working_range=WorkingRange.of(split.train, split.layout),
        kind=check_choice(kind, "kind", KINDS),
        gamma=gamma,
        standardize=check_flag(standardize, "standardize"),
        estimator=None if refitted is None else clone(refitted),
        alpha=alpha,
        fit_intercept=fit_intercept,
        free_run=check_flag(free_run, "free_run"),
        effort=Effort.checked(n_starts, max_iter, seed),
    )
    settings = experiment.settings()
    table = experiment.run(
        repeats, settings, n_jobs=n_jobs, checkpoint=checkpoint, progress=progress
    )
    return NARXCurve(
        _flag_divergence(table),
        settings | {"repeats": repeats},
        baseline=_flag_divergence(experiment.baseline()),
        _origin=experiment,
    )


class SpreadScaler(StandardScaler):
    """A `StandardScaler` that maps a column to zero if it is constant up to rounding."""

    def fit(self, X: MatrixLike, y: MatrixLike = None) -> Self:
        """Measure each column's mean and standard deviation."""
        super().fit(X)
        spread = column_spread(X)
        self.scale_ = np.where(spread > 0, spread, np.inf)
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class NARXExperiment(Experiment):
    """Random features of every size, fitted, simulated and attacked.

    Without an estimator, ridge with ``alpha`` is fitted in one pass.
    """

    split: RecordSplit
    working_range: WorkingRange
    kind: str
    gamma: float | str
    standardize: bool
    estimator: Estimator | None
    alpha: float
    fit_intercept: bool
    free_run: bool
    effort: Effort
    loss: Loss = SQUARED_ERROR

    @property
    def prefer(self) -> Literal["threads", "processes"]:
        """Stepping through time holds the interpreter's lock, which one-pass fits alone do not."""
        steps = self.free_run or self.threats or self.estimator is not None
        return "processes" if steps else "threads"

    def measure(self, piece: Piece) -> list[list[Row]]:
        lags, seed = self.split.layout.lags, self._seed(piece.repeat)
        X, Y = lags.training_set(self.split.train)
        front = Affine(np.eye(lags.width))
        if self.standardize:
            scaler = SpreadScaler().fit(X)
            front = Affine(np.diag(1 / scaler.scale_), origin=scaler.mean_)
        inputs, counts = front.predict(X), self._counts
        features = draw_features(self.kind, inputs, counts[-1], gamma=self.gamma, seed=seed)
        fits = list(self._fits(features, inputs, Y, seed))
        sums = [
            FeatureSum(features[:m], features.scale_at(m) * fit.coef, fit.intercept)
            for m, fit in zip(counts, fits, strict=True)
        ]
        one_step = [
            _predict_nested(sums, front.predict(lags.regressors(*record)))
            for record in self.split.test
        ]
        rows = []
        for core, fit, *predictions in zip(sums, fits, *one_step, strict=True):
            norm = float(np.linalg.norm(fit.coef, axis=1).mean())
            fitted = {"train_risk": fit.train_risk, "coef_norm": norm, "rank": float(fit.rank)}
            rows.append([fitted | row for row in self._score(Chain(front, core), predictions)])
        return rows

    def piece_bytes(self) -> float:
        lags, (n, largest) = self.split.layout.lags, self.sizes[-1]
        fitting = path_memory(self.sizes) if self.estimator is None else _REFIT_BYTES * n * largest
        return fitting + 8.0 * sum(self._counts) * (lags.width + 2 + 2 * lags.n_outputs)

    def settings(self) -> dict[str, Any]:
        """Return what identifies the sweep, as JSON values."""
        split, layout, estimator = self.split, self.split.layout, self.estimator
        if estimator is None:
            estimator = MinNormRegressor(self.alpha, self.fit_intercept)
        signals = [[signal.tobytes() for signal in record] for record in split.train + split.test]
        return {
            "inputs": list(layout.inputs.labels("u")),
            "outputs": list(layout.outputs.labels("y")),
            "n_samples": split.n_samples,
            "y_lags": list(layout.lags.y),
            "u_lags": list(layout.lags.u),
            "data_digest": fingerprint(signals),
            "sizes": self._counts,
            "threshold": split.n_samples - self.fit_intercept,
            "kind": self.kind,
            "gamma": self.gamma,
            "scale": self.standardize,
            **describe_estimator(estimator),
            "threats": [threat.to_dict() for threat in self.threats],
            "free_run": self.free_run,
            **asdict(self.effort),
        }

    def baseline(self) -> pd.DataFrame:
        """Return the linear ARX model's risks for each threat, and that of the best constant."""
        lags, test = self.split.layout.lags, self.split.test
        X, Y = lags.training_set(self.split.train)
        linear = self._linear_form()
        rows = self._score(linear, [linear.predict(lags.regressors(*record)) for record in test])
        measured = np.concatenate([record.y[lags.longest :] for record in test])
        fitted = {"train_risk": self.loss.risk(linear.predict(X), Y)}
        constant = {"constant_risk": self.loss.risk(self.loss.baseline(Y), measured)}
        threats = zip(self.threat_columns(), rows, strict=True)
        return pd.DataFrame([threat | fitted | row | constant for threat, row in threats])

    def model(self, n_features: int, repeat: int) -> NARX:
        """Return the fitted model of one size and repeat."""
        regressor, layout = self._regressor(n_features, self._seed(repeat)), self.split.layout
        if self.standardize:
            regressor = make_pipeline(SpreadScaler(), regressor)
        return NARX(regressor, layout.lags.y, layout.lags.u).fit(*layout.signals(self.split.train))

    def simulation(self, n_features: int, repeat: int) -> pd.DataFrame:
        """Return the free runs of one `model` and of the linear one, a row for each test value."""
        model, (u, y) = self.model(n_features, repeat), zip(*self.split.test, strict=True)
        runs = {
            "measured": y,
            "simulated": model._system.free_runs(self.split.test),
            "linear": self._system(self._linear_form()).free_runs(self.split.test),
        }
        if self.threats:
            runs["attacked"] = model.audit(u, y, self.threats[0], **asdict(self.effort)).y_adv
        parts = [
            pd.DataFrame(
                {"record": index, "output": name, "sample": np.arange(len(measured))}
                | {key: run[index].reshape(measured.shape)[:, j] for key, run in runs.items()}
            )
            for index, measured in enumerate(y)
            for j, name in enumerate(self.split.layout.outputs.labels("y"))
        ]
        return pd.concat(parts, ignore_index=True)

    @property
    def _counts(self) -> list[int]:
        return [size.n_features for size in self.sizes]

    def _linear_form(self) -> Affine:
        lags = self.split.layout.lags
        X, Y = lags.training_set(self.split.train)
        model = fit_arx(X, Y, lags, self.working_range, fit_intercept=self.fit_intercept)
        return Affine(model.coef_, model.intercept_)

    def _system(self, form: Form) -> System:
        return System(self.split.layout.lags, form, self.working_range)

    def _seed(self, repeat: int) -> int:
        return int(repeat_seed(self.effort.seed, repeat).generate_state(1)[0])

    def _regressor(self, n_features: int, seed: int) -> Estimator:
        model = RandomFeaturesRegressor(self.kind, n_features, gamma=self.gamma, random_state=seed)
        if self.estimator is None:
            return model.set_params(alpha=self.alpha, fit_intercept=self.fit_intercept)
        return model.set_params(estimator=seeded_clone(self.estimator, seed))

    def _fits(self, features: FeatureMap, X: Array, Y: Array, seed: int) -> Iterator[Solution]:
        if self.estimator is None:
            problems = [Problem(size, Y, features.scale_at(size.n_features)) for size in self.sizes]
            design = Design(lambda m: features[:m].blocks(X), problems)
            yield from fit_design(design, self.alpha, self.fit_intercept)
            return
        for m in self._counts:
            model = self._regressor(m, seed).fit(X, Y[:, 0] if Y.shape[1] == 1 else Y)
            risk = self.loss.risk(model.predict(X).reshape(Y.shape), Y)
            rank = math.nan if model.rank_ is None else model.rank_
            yield Solution(np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_), risk, rank)

    def _score(self, form: Form, one_step: list[Array]) -> list[Row]:
        """Return the risks under each threat; an affine form has upper bounds too."""
        test, system = self.split.test, self._system(form)
        modes = {"": one_step}
        if self.free_run:
            modes["free_run_"] = system.predict_records(test, feedback=True)
        rows: list[Row] = [{} for _ in range(max(len(self.threats), 1))]
        for prefix, clean in modes.items():
            for row in rows:
                row[f"{prefix}risk"] = pooled_risk(self.loss, test, clean)
            for row, threat in zip(rows, self.threats, strict=False):
                found = assess(
                    system, test, clean, threat, self.effort, self.loss, feedback=bool(prefix)
                )
                row[f"{prefix}adversarial_risk"] = found.adversarial_risk
                if system.coef is not None:
                    row[f"{prefix}adversarial_risk_upper"] = found.adversarial_risk_upper
        return rows


def _predict_nested(sums: Sequence[FeatureSum], inputs: Array) -> list[Array]:
    """Predict for models of growing size that share their features, making each feature once."""
    features, start = sums[-1].features, 0
    outputs = np.tile(np.array([each.intercept for each in sums]), (len(inputs), 1, 1))
    for first, smallest in enumerate(sums):
        new = slice(start, smallest.features.n_features)
        amplitudes = np.concatenate([larger.amplitudes[:, new] for larger in sums[first:]])
        added = features[new].combine(inputs, amplitudes)
        outputs[:, first:] += added.reshape(len(inputs), -1, outputs.shape[2])
        start = new.stop
    return list(outputs.swapaxes(0, 1))


def _default_sizes(threshold: int) -> list[int]:
    """Return every other size of the usual grid, since each one is simulated many times."""
    largest = _DEFAULT_SPAN * max(threshold, 1)
    if threshold > _HIGHEST_DEFAULT_THRESHOLD:
        largest = _LONG_RECORD_FEATURES
    grid = default_grid(threshold, largest, _FEWEST_DEFAULT_FEATURES)
    return sorted({*grid[::-2], *({threshold} & set(grid))})


def _fitted_threats(threats: Any, split: RecordSplit) -> list[Threat]:
    if threats is None:
        threats = [Threat.relative(split.training_inputs)] if split.layout.lags.u else []
    given = threats if isinstance(threats, Iterable) and not isinstance(threats, str) else [threats]
    return [fit_threat(threat, split.layout) for threat in given]


def _flag_divergence(table: pd.DataFrame) -> pd.DataFrame:
    for prefix in ("", "adversarial_"):
        if (risk := f"free_run_{prefix}risk") in table:
            table[f"{prefix}diverged"] = np.isinf(table[risk])
    return table
