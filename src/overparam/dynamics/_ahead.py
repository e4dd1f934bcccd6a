"""Prediction some steps ahead, under noise on the measured outputs and on the input.

Such a prediction reads a window of both signals, so its derivative is a sparse matrix. The search
of `search_worst` runs on it, and for an affine model it gives the bounds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from overparam._memory import require_memory
from overparam._options import by_interface
from overparam._typing import Array, Matrix
from overparam.dynamics._attack import (
    MOST_DENSE_ENTRIES,
    Effort,
    OutputAttack,
    SignalAttack,
    SignalProblem,
    Trial,
    attack_records,
    largest_over_ball,
    longest_length,
    pool_attacks,
    search_worst,
)
from overparam.dynamics._signals import Record
from overparam.dynamics._system import System
from overparam.losses import Loss
from overparam.threat import Threat, keep_largest

_BYTES_PER_GAIN = 48
"""Each entry of the derivative is held in a window, and in a sparse matrix with its index."""


class _Noise(NamedTuple):
    """A threat on the outputs or on the inputs."""

    ball: Threat
    directions: Array
    """How each entry of ``z[k]`` moves the outputs and then the inputs."""
    entries: slice
    """Its part of ``z``."""


@dataclass(frozen=True, eq=False)
class AheadDerivative:
    """The `Derivative` of predictions with respect to the windows that they read."""

    matrix: Matrix
    """Shape (steps, size)."""
    windows: list[Array]
    """For each threat, the entries of each row that may differ from zero."""

    def change(self, z: Array) -> Array:
        return np.asarray((self.matrix @ z.T).T)

    def gradient(self, residuals: Array) -> Array:
        return np.asarray((self.matrix.T @ residuals.T).T)


@dataclass(frozen=True, eq=False)
class AheadProblem(SignalProblem):
    """``z`` holds the disturbance of each threat in turn, within that threat's own norm."""

    threats: tuple[Threat | None, Threat | None]
    """On the inputs, and on the outputs."""
    steps: int

    @cached_property
    def noises(self) -> list[_Noise]:
        """The threats that can move anything."""
        n, start, noises = self.system.lags.n_outputs, 0, []
        channels = np.eye(n + self.system.lags.n_inputs)
        for threat, own in zip(self.threats, (channels[:, n:], channels[:, :n]), strict=True):
            if threat is not None and threat.radius and (directions := threat.pull_back(own)).any():
                stop = start + len(self.record.y) * directions.shape[1]
                noises.append(_Noise(threat.ball, directions, slice(start, stop)))
                start = stop
        return noises

    @property
    def size(self) -> int:
        return self.noises[-1].entries.stop if self.noises else 0

    def extreme(self, directions: Array) -> Array:
        return np.hstack([ball.attack(directions[:, entries]) for ball, _, entries in self.noises])

    def sparsified(self, z: Array) -> Array:
        return np.hstack([keep_largest(z[own], ball.max_features) for ball, _, own in self.noises])

    def disturbed(self, z: Array) -> Record:
        """Return the signals that the model reads."""
        signals, n = np.hstack([self.record.y, self.record.u]), self.system.lags.n_outputs
        for _, directions, entries in self.noises:
            signals += z[entries].reshape(len(signals), -1) @ directions.T
        return Record(signals[:, n:], signals[:, :n])

    def run(self, z: Array) -> list[Trial]:
        return [self.trial(e, self.system.steps_ahead(*self.disturbed(e), self.steps)) for e in z]

    def derivative(self, trial: Trial) -> AheadDerivative:
        gains = self._gains(self.disturbed(trial.z))
        count, depth = gains.shape[:2]
        samples = self.system.lags.longest + np.arange(count)[:, None] - np.arange(depth)
        windows, columns = [], []
        for _, directions, entries in self.noises:
            width = directions.shape[1]
            windows.append((gains @ directions).reshape(count, -1))
            # Gains from before the record are zero, so any column will do for them.
            own = np.maximum(samples, 0)[:, :, None] * width + np.arange(width)
            columns.append(entries.start + own.reshape(count, -1))
        values, places = np.hstack(windows), np.hstack(columns)
        rows = np.arange(count + 1) * values.shape[1]
        matrix = sparse.csr_array((values.ravel(), places.ravel(), rows), (count, self.size))
        matrix.eliminate_zeros()
        return AheadDerivative(matrix, windows)

    def _gains(self, given: Record) -> Array:
        """Return each prediction's derivative, (predictions, samples back, channels)."""
        lags, n = self.system.lags, self.system.lags.n_outputs
        count, (lag, channel) = len(given.y) - lags.longest, lags.columns
        steps = min(self.steps, count) if lags.y else 1
        shape = (count, steps + lags.longest, n + lags.n_inputs)
        require_memory(
            _BYTES_PER_GAIN * math.prod(shape) + 8.0 * steps * count * n * lags.width,
            f"An attack {steps:,} steps ahead",
            f"lower {by_interface('steps', '--steps')}",
        )
        slopes = [self.system.jacobians(rows) for rows, _ in self.system.horizons(*given, steps)]
        gains = np.zeros(shape)
        gains[:, 0, self.output] = 1.0
        # The outputs that lie fewer than `steps` back are predictions, and pass their gain on.
        for back, jacobians in enumerate(reversed(slopes)):
            passed = np.einsum("to,tow->tw", gains[back:, back, :n], jacobians[: count - back])
            gains[back:, back, :n] = 0.0
            gains[back:, back + lag, channel] += passed
        return gains


def predict_ahead(system: System, records: Sequence[Record], steps: int | None) -> list[Array]:
    """Return each record's predictions ``steps`` ahead, or for None its free run."""
    if steps in (None, 1):
        return replace(system, feedback=steps is None).predict_records(records)
    return [system.steps_ahead(*record, steps) for record in records]


def attack_ahead(
    system: System,
    records: Sequence[Record],
    clean: Sequence[Array],
    threats: tuple[Threat | None, Threat | None],
    steps: int | None,
    effort: Effort,
    loss: Loss,
) -> SignalAttack:
    """Attack the ``clean`` result of `predict_ahead`, with threats on the inputs and outputs."""
    on_inputs, on_outputs = threats
    if on_inputs is not None and on_outputs is None and steps in (None, 1):
        system = replace(system, feedback=steps is None)
        return attack_records(system, records, clean, on_inputs, effort, loss)

    def attack(record: Record, run: Array, output: int) -> OutputAttack:
        problem = AheadProblem(system, record, output, threats, steps or len(run))
        worst, bound, envelope = _attack(problem, run, effort)
        return OutputAttack(problem.disturbed(worst.z), worst.outputs[:, output], bound, envelope)

    return pool_attacks(attack, records, clean, loss)


def _attack(problem: AheadProblem, outputs: Array, effort: Effort) -> tuple[Trial, float, Array]:
    """Return the worst trial, a bound on its error, and the envelope."""
    clean, unknown = problem.trial(np.zeros(problem.size), outputs), np.full(len(outputs), np.inf)
    if not problem.noises:
        return clean, clean.error, np.zeros(len(outputs))
    worst = clean if clean.error == math.inf else search_worst(problem, clean, effort)
    if problem.system.coef is None or worst.error == math.inf:
        return worst, math.inf, unknown
    linear, residual = problem.derivative(clean), problem.residual(outputs)
    balls, matrix = [noise.ball for noise in problem.noises], linear.matrix
    envelope = np.sum([b.max_shift(w) for b, w in zip(balls, linear.windows, strict=True)], axis=0)
    if len(balls) == 1 and (balls[0].p == 1 or balls[0].max_features == 1):
        # A convex error is largest at a corner, and here every corner is a single spike.
        slope, z = matrix.T @ residual, np.zeros((1, problem.size))
        best = np.argmax(2 * np.abs(slope) + balls[0].radius * (matrix * matrix).sum(axis=0))
        z[0, best] = np.copysign(balls[0].radius, slope[best])
        worst = problem.run(z)[0]
        return worst, worst.error, envelope
    bound = min(np.sum((np.abs(residual) + envelope) ** 2), _over_ball(problem, residual, matrix))
    return worst, max(worst.error, float(bound)), envelope


def _over_ball(problem: AheadProblem, residual: Array, matrix: Matrix) -> float:
    """Return a bound on the error over one ellipsoid that holds the disturbances of all threats."""
    sizes = [noise.entries.stop - noise.entries.start for noise in problem.noises]
    lengths = [longest_length(n.ball, size) for n, size in zip(problem.noises, sizes, strict=True)]
    scaled = matrix * (np.repeat(lengths, sizes) * math.sqrt(len(sizes)))
    if problem.size <= MOST_DENSE_ENTRIES:
        return largest_over_ball(residual, scaled.toarray().T)
    # No singular value exceeds the root of the largest absolute row sum times column sum.
    gain = math.sqrt(abs(scaled).sum(axis=0).max() * abs(scaled).sum(axis=1).max())
    return float((np.linalg.norm(residual) + gain) ** 2)
