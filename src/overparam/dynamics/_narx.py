"""A dynamical model made from any regressor."""

import math
import warnings
from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import r2_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from overparam._memory import require_memory
from overparam._typing import Array, Estimator
from overparam._validation import check_count, check_number
from overparam.dynamics._arx import arx_step, fit_arx
from overparam.dynamics._audit import NARXAudit
from overparam.dynamics._lags import LagSpec
from overparam.dynamics._range import DIVERGENCE_FACTOR, DivergenceWarning, WorkingRange
from overparam.dynamics._records import (
    Record,
    Signals,
    is_record_list,
    read_inputs,
    read_records,
)
from overparam.dynamics._signal_threat import fit_threat
from overparam.dynamics._split import read_training
from overparam.dynamics._steps import Step, as_step
from overparam.dynamics._system import System
from overparam.dynamics._worst_case import Effort, assess, mean_squared_error
from overparam.threat import Threat


class NARX(BaseEstimator):
    """The model ``y[k] = f(y[k-1], ..., u[k-1], ...)``, where ``f`` is any regressor.

    A signal is an array of shape (samples,) or (samples, channels), or a list of such arrays, one
    for each record. No lag reaches from one record into another. Results have the form of ``y``.

    Parameters
    ----------
    regressor : estimator, optional
        It is cloned, and fitted once for each output if it handles only one. The default is
        least squares, which gives a linear ARX model.
    y_lags : int or sequence of int, default=2
        A number n stands for the lags 1 to n; 0 gives a model without feedback.
    u_lags : int or sequence of int, default=2
        Likewise. A sequence may hold 0, for an input that acts at once.
    divergence : float, default=1000
        A simulation has diverged once an output is this many times further from the middle of
        the training outputs than any of them. A larger input or initial output widens the limit.

    Attributes
    ----------
    regressor_ : estimator
    regressor_names_ : list of str
        The columns that the regressor sees, such as ``y[k-1]``.
    max_lag_ : int
        The number of outputs that a simulation starts from.

    Examples
    --------
    >>> model = NARX(y_lags=1, u_lags=1).fit([1, 0, 0, 2, 0], [0, 1, 0.5, 0.25, 2.125])
    >>> model.simulate([4, 0, 0, 0], y_init=[0]).round(6)
    array([0., 4., 2., 1.])
    """

    def __init__(
        self,
        regressor: Estimator = None,
        y_lags: LagSpec = 2,
        u_lags: LagSpec = 2,
        *,
        divergence: float = DIVERGENCE_FACTOR,
    ) -> None:
        self.regressor = regressor
        self.y_lags = y_lags
        self.u_lags = u_lags
        self.divergence = divergence

    def fit(self, u: Signals, y: Signals) -> Self:
        """Fit the regressor to predict one step ahead. ``u`` is None if there is no input."""
        divergence = check_number(self.divergence, "divergence", low=1)
        inputs, outputs, lags, records = read_training(u, y, self.y_lags, self.u_lags)
        X, targets = lags.training_set(records)
        regressor = fit_arx(X, targets)
        self._linear = arx_step(regressor)
        step: Step = self._linear
        if self.regressor is not None:
            regressor = _fit_regressor(self.regressor, X, targets)
            step = as_step(regressor, X)
        self._inputs, self._outputs = inputs, outputs
        self._system = System(lags, step, WorkingRange.of(records, divergence))
        self.regressor_, self.max_lag_ = regressor, lags.longest
        self.regressor_names_ = lags.names(inputs.labels("u"), outputs.labels("y"))
        return self

    def predict(self, u: Signals, y: Signals, steps: int = 1) -> Signals:
        """Predict each output from the measured outputs that lie ``steps`` or more samples back.

        The result is as long as ``y`` and starts with its first `max_lag_` samples. A prediction
        that diverges is infinite, and raises a `DivergenceWarning`.
        """
        records = self._read(u, y)
        steps = check_count(steps, "steps")
        predictions = [self._system.steps_ahead(*record, steps) for record in records]
        return self._outputs.restore(_warned(self._system.headed(records, predictions)), y)

    def simulate(self, u: Signals, y_init: Signals, *, n_samples: int | None = None) -> Signals:
        """Run the model on its own predictions.

        Parameters
        ----------
        u : signal, or None for a model without an input
        y_init : signal
            The first outputs: at least `max_lag_` of them, and one such array for each record.
        n_samples : int, optional
            The length of the result, where there is no ``u`` to give it.

        Returns
        -------
        signal
            As long as ``u``, and starting with ``y_init``. A run that diverges is infinite from
            there on, and raises a `DivergenceWarning`.
        """
        check_is_fitted(self)
        starts = self._read_starts(y_init)
        if (u is None) == (n_samples is None):
            raise ValueError("Give either u or, for a model without an input, n_samples.")
        length = 0 if n_samples is None else check_count(n_samples, "n_samples")
        require_memory(
            32 * length * len(starts) * self._system.lags.width, "The run", "lower n_samples"
        )
        inputs = read_inputs(u, self._inputs, [length] * len(starts))
        runs = _simulate_records(self._system, inputs, starts)
        return self._outputs.restore(_warned(runs), y_init if u is None else u)

    def audit(
        self,
        u: Signals,
        y: Signals,
        threat: Threat,
        *,
        free_run: bool = True,
        n_starts: int = 5,
        max_iter: int = 20,
        seed: int = 0,
    ) -> NARXAudit:
        """Measure the error when the input signal is disturbed within ``threat``.

        One disturbance is shared by all the lags. The threat's norm and ``max_features`` run over
        the whole of each record, and its scale, basis and frozen features over the channels.

        Parameters
        ----------
        u, y : signals
            Measured records. The first `max_lag_` outputs of each start the simulation.
        threat : Threat
        free_run : bool, default=True
            False audits one-step prediction, in which the past outputs are measured.
        n_starts, max_iter : int, default=5 and 20
            The starting points of the gradient search, and the most simulations from each.
        seed : int, default=0
        """
        records = self._read(u, y)
        threat = fit_threat(threat, self._inputs, self._system.lags)
        effort = Effort.checked(n_starts, max_iter, seed)
        clean = self._system.predict_records(records, feedback=free_run)
        found = assess(self._system, records, clean, threat, effort, feedback=free_run)
        linear = replace(self._system, step=self._linear).predict_records(
            records, feedback=free_run
        )
        cases, outputs, headed = found.cases, self._outputs, self._system.headed
        envelopes = [
            np.pad(case.envelope, ((self.max_lag_, 0), (0, 0)))
            for case in cases
            if case.envelope is not None
        ]
        return NARXAudit(
            risk=found.risk,
            adversarial_risk=found.adversarial_risk,
            adversarial_risk_upper=found.adversarial_risk_upper,
            linear_risk=mean_squared_error(records, linear),
            y=outputs.restore([record.y.copy() for record in records], y),
            y_pred=outputs.restore(headed(records, clean), y),
            y_adv=outputs.restore(headed(records, [case.outputs for case in cases]), y),
            y_linear=outputs.restore(headed(records, linear), y),
            u_adv=self._inputs.restore([c.u if len(c.u) > 1 else c.u[0] for c in cases], y),
            envelope=outputs.restore(envelopes, y) if envelopes else None,
            output_names=outputs.labels("y"),
        )

    def score(self, u: Signals, y: Signals) -> float:
        """Return the R² of the free run, averaged over the outputs; ``-inf`` if it diverges."""
        records = self._read(u, y)
        simulated = np.concatenate(self._system.predict_records(records, feedback=True))
        measured = np.concatenate([record.y[self.max_lag_ :] for record in records])
        return float(r2_score(measured, simulated)) if np.isfinite(simulated).all() else -math.inf

    def _read(self, u: Signals, y: Signals) -> list[Record]:
        check_is_fitted(self)
        return read_records(u, y, self._inputs, self._outputs, self.max_lag_)

    def _read_starts(self, y_init: Signals) -> list[Array]:
        """Return each record's initial outputs, which may be a single sample without its axis."""
        count, starts = self._outputs.count, []
        for start in y_init if is_record_list(y_init) else [y_init]:
            if start is None or np.size(start) == 0:
                starts.append(np.empty((0, count)))
                continue
            if np.ndim(start) == 0 or (count > 1 and np.ndim(start) == 1):
                start = start.to_frame().T if hasattr(start, "to_frame") else np.atleast_2d(start)
            starts += self._outputs.read(start, "y_init")
        return starts


def _fit_regressor(regressor: Estimator, X: Array, targets: Array) -> Estimator:
    if isinstance(regressor, type) or not hasattr(regressor, "fit"):
        raise ValueError(f"regressor={regressor!r} cannot be fitted; give one such as Ridge().")
    regressor = clone(regressor, safe=False)
    if targets.shape[1] == 1:
        targets = targets[:, 0]
    elif isinstance(regressor, BaseEstimator) and not get_tags(regressor).target_tags.multi_output:
        regressor = MultiOutputRegressor(regressor)
    regressor.fit(X, targets)
    return regressor


def _simulate_records(system: System, inputs: list[Array], starts: list[Array]) -> list[Array]:
    given, runs = system.lags.longest, []
    for u, start in zip(inputs, starts, strict=True):
        if not given <= len(start) < len(u):
            raise ValueError(
                f"y_init has {len(start)} sample(s) for a run of {len(u)}; give the first "
                f"{given} outputs or more, such as y[:{given}], and leave some to simulate."
            )
        runs.append(Record(u[len(start) - given :], start[len(start) - given :]))
    simulated = system.predict_records(runs, feedback=True)
    return [np.concatenate(parts) for parts in zip(starts, simulated, strict=True)]


def _warned(runs: list[Array]) -> list[Array]:
    for index, run in enumerate(runs):
        if (lost := np.isinf(run).any(axis=1)).any():
            which = f" of record {index}" if len(runs) > 1 else ""
            warnings.warn(
                f"The simulation{which} diverged at sample {lost.argmax()}, and is marked as "
                "infinite. Regularise the model, or raise `divergence` if the growth is real.",
                DivergenceWarning,
                stacklevel=3,
            )
    return runs
