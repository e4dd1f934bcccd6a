"""The worst disturbance of an input signal: searched for, and bounded if the model is affine.

Each round of the search linearises the simulation, maximises the linearised error, which takes
only banded solves, and simulates once to see what the proposal really does. Both the search and
the bounds are solvers for the sum of squared errors.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.optimize import minimize_scalar

from overparam._typing import Array
from overparam._validation import check_count
from overparam.dynamics._signals import Channels, Record, SignalLayout
from overparam.dynamics._system import LinearResponse, System
from overparam.losses import Loss
from overparam.threat import Threat, check_threat, keep_largest, lp_norm

_EXACT_GAP = 1e-9
"""An attack within this share of its bound differs from it by the rounding of a long run."""
_LINEAR_ITERATIONS = 100
"""The most steps on a linearised error, where each costs two banded solves and no simulation."""
_FEWEST_LINEAR_STARTS, _MOST_LINEAR_STARTS = 6, 128
_LINEAR_START_ENTRIES = 2**14
"""The starts for an affine model hold about this many values, so a short record gets many."""
_EXACT_GAIN = 1e-12
"""A step on an affine model that raises the error by a smaller share has only met rounding."""
_PROPOSAL_GAIN = 1e-3
"""The same for a linearisation, which is itself only approximate."""
_SEARCH_GAIN = 1e-4
"""A simulation that raises the error by a smaller share ends the ascent from its start."""
_SHORTEST_STEP = 1 / 64
"""As a share of the way to the linearised worst case. It allows four failures in a row."""
_ENVELOPE_BLOCK = 64
"""Samples at a time: enough to spread Python's overhead, while the work in a block is quadratic."""
MOST_DENSE_ENTRIES = 1200
"""Up to this many disturbed values, an eigendecomposition takes a fraction of a second."""
_LOG_GAP_RANGE = (-30, 60)
"""Where the trust region's multiplier is sought. Any gives a bound, so the range is just wide."""


@dataclass(frozen=True)
class Effort:
    """How hard the search tries."""

    n_starts: int
    max_iter: int
    seed: int

    @classmethod
    def checked(cls, n_starts: int, max_iter: int, seed: int | np.random.Generator) -> Self:
        """Return the effort for a user's arguments."""
        if isinstance(seed, np.random.Generator):
            seed = int(seed.integers(2**63))
        counts = check_count(n_starts, "n_starts"), check_count(max_iter, "max_iter")
        return cls(*counts, check_count(seed, "seed", low=0))


class Trial(NamedTuple):
    """A disturbance and what it does."""

    z: Array
    outputs: Array
    """Shape (steps, n_outputs)."""
    error: float
    """The attacked output's sum of squared errors; infinite if the run diverged."""


class Derivative(Protocol):
    """How the attacked output moves with ``z``."""

    def change(self, z: Array) -> Array:
        """Return how far each ``z`` moves the attacked output, (runs, steps)."""

    def gradient(self, residuals: Array) -> Array:
        """Return the transpose of `change`, applied to each row."""


@dataclass(frozen=True, eq=False)
class SignalProblem(ABC):
    """One output of one record, under disturbances ``z``. A batch has shape (runs, `size`)."""

    system: System
    record: Record
    output: int

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of entries of ``z``."""

    @abstractmethod
    def extreme(self, directions: Array) -> Array:
        """Return the allowed ``z`` that lies furthest along each direction."""

    @abstractmethod
    def sparsified(self, z: Array) -> Array:
        """Return a mixture of allowed values of ``z`` with no more entries than are allowed."""

    @abstractmethod
    def run(self, z: Array) -> list[Trial]:
        """Simulate a batch of disturbances."""

    @abstractmethod
    def derivative(self, trial: Trial) -> Derivative:
        """Return the linear approximation around a trial."""

    def residual(self, outputs: Array) -> Array:
        """Return the attacked output's error at each predicted sample."""
        return outputs[..., self.output] - self.record.y[self.system.lags.longest :, self.output]

    def trial(self, z: Array, outputs: Array) -> Trial:
        """Score the predictions that a disturbance led to."""
        residual = self.residual(outputs)
        return Trial(z, outputs, float(residual @ residual))

    def maximise(
        self, around: Trial, linear: Derivative, starts: Array, iterations: int, tolerance: float
    ) -> Array:
        """Return the best extreme point that conditional gradient steps reach from any start.

        The squared residual of the linear approximation is convex, so every full step gains.
        """
        here = self.residual(around.outputs)
        z, errors = starts, np.zeros(len(starts))
        # The derivatives of a chaotic run overflow; their signs are still of use.
        with np.errstate(over="ignore", invalid="ignore"):
            residuals = here + linear.change(z - around.z)
            for _ in range(iterations):
                z = self.extreme(np.nan_to_num(linear.gradient(residuals)))
                residuals = here + linear.change(z - around.z)
                before, errors = errors, np.einsum("rt,rt->r", residuals, residuals)
                if not (errors > before * (1 + tolerance)).any():
                    break
        best: Array = z[errors.argmax()]
        return best


@dataclass(frozen=True, eq=False)
class AttackProblem(SignalProblem):
    """The input is disturbed by ``scale * (basis @ z[k])``. The norm runs over all of ``z``."""

    threat: Threat
    """Fitted to the input channels by `fit_threat`."""

    @cached_property
    def ball(self) -> Threat:
        """The allowed values of ``z``."""
        return self.threat.ball

    @cached_property
    def directions(self) -> Array:
        """How each entry of ``z[k]`` moves the inputs, (n_inputs, n_directions)."""
        return self.threat.pull_back(np.eye(self.system.lags.n_inputs))

    @property
    def size(self) -> int:
        return len(self.record.u) * len(self.directions.T)

    def extreme(self, directions: Array) -> Array:
        return self.ball.attack(directions)

    def sparsified(self, z: Array) -> Array:
        return keep_largest(z, self.ball.max_features)

    def disturbance(self, z: Array) -> Array:
        """Return the input changes (runs, samples, n_inputs) that a batch stands for."""
        return self.threat.push_forward(z.reshape(len(z), len(self.record.u), -1))

    def run(self, z: Array) -> list[Trial]:
        u = self.record.u + self.disturbance(z)
        runs = self.system.predict(u, self.record.y)
        return [self.trial(*pair) for pair in zip(z, runs, strict=True)]

    def derivative(self, trial: Trial) -> "InputDerivative":
        lags, y = self.system.lags, self.record.y
        if self.system.feedback:
            y = np.concatenate([y[: lags.longest], trial.outputs])
        rows = lags.regressors(self.record.u + self.disturbance(trial.z[None])[0], y)
        return InputDerivative(self, self.system.response(rows))


@dataclass(frozen=True, eq=False)
class InputDerivative:
    """The `Derivative` of a run with respect to its input."""

    problem: AttackProblem
    response: LinearResponse

    def change(self, z: Array) -> Array:
        moved = self.response.forward(self.problem.disturbance(z))
        return moved[..., self.problem.output]

    def gradient(self, residuals: Array) -> Array:
        weights = np.zeros((*residuals.shape, self.problem.system.lags.n_outputs))
        weights[..., self.problem.output] = residuals
        gradient = self.problem.threat.pull_back(self.response.backward(weights))
        return gradient.reshape(len(weights), -1)


class OutputAttack(NamedTuple):
    """One output of one record under attack."""

    given: Record
    """The disturbed signals."""
    predicted: Array
    bound: float
    """On the sum of squared errors."""
    envelope: Array


class SignalAttack(NamedTuple):
    """Records under attack. Each output of each record meets its own disturbance."""

    risk: float
    risk_upper: float
    """Infinite where nothing is proven, as are the envelopes."""
    u: list[Array]
    """For each record, (n_outputs, samples, n_inputs)."""
    y: list[Array]
    """Likewise the outputs that the model is given."""
    outputs: list[Array]
    """For each record, (steps, n_outputs), as are the envelopes."""
    envelopes: list[Array]


def fit_threat(threat: Threat, layout: SignalLayout) -> Threat:
    """Check a user's threat against the input channels, and return it in their order."""
    threat = check_threat(threat)
    if not layout.lags.u:
        raise ValueError(
            "The model sees no input, so a threat has nothing to disturb; give it u and u_lags, or "
            "measure the clean error alone, with score() or a sweep's threats=[]."
        )
    return _on_channels(threat, layout.inputs)


def fit_output_threat(threat: Threat, layout: SignalLayout) -> Threat:
    """Do for the output channels what `fit_threat` does for the inputs."""
    threat = check_threat(threat)
    if not layout.lags.y:
        raise ValueError(
            "The model sees no past output, so noise on the outputs cannot move it; give it "
            "y_lags, or leave out output_threat."
        )
    return _on_channels(threat, layout.outputs)


def _on_channels(threat: Threat, channels: Channels) -> Threat:
    if len(threat.parts) > 1 or threat.is_bounded or threat.n_measured:
        raise ValueError(
            "A signal is disturbed within one norm over the whole record, so its threat cannot "
            "be a sum, be measured on pairs or have bounds; use one Threat with p, radius, scale "
            "or basis."
        )
    return threat.for_features(channels.count, channels.names)


def evidence_of(attained: float, bound: float) -> str:
    """Return whether a worst case is "exact", "bracketed" or "at least" what was attained."""
    if math.isclose(attained, bound, rel_tol=_EXACT_GAP):
        return "exact"
    return "bracketed" if bound < math.inf else "at least"


def pooled_risk(loss: Loss, records: Sequence[Record], predictions: Sequence[Array]) -> float:
    """Return the risk over all predicted samples and outputs; infinite if any run diverged."""
    measured = [record.y[-len(run) :] for record, run in zip(records, predictions, strict=True)]
    return loss.risk(np.concatenate(predictions), np.concatenate(measured))


def attack_records(
    system: System,
    records: Sequence[Record],
    clean: Sequence[Array],
    threat: Threat,
    effort: Effort,
    loss: Loss,
) -> SignalAttack:
    """Attack records whose undisturbed predictions are ``clean``."""

    def attack(record: Record, run: Array, output: int) -> OutputAttack:
        problem = AttackProblem(system, record, output, threat)
        trial, bound, envelope = _attack(problem, run, effort)
        given = Record(record.u + problem.disturbance(trial.z[None])[0], record.y)
        return OutputAttack(given, trial.outputs[:, output], bound, envelope)

    return pool_attacks(attack, records, clean, loss)


def pool_attacks(
    attack: Callable[[Record, Array, int], OutputAttack],
    records: Sequence[Record],
    clean: Sequence[Array],
    loss: Loss,
) -> SignalAttack:
    """Attack each output of each record, and add up the errors."""
    u, y, outputs, envelopes, bound = [], [], [], [], 0.0
    for record, run in zip(records, clean, strict=True):
        found = [attack(record, run, output) for output in range(run.shape[1])]
        u.append(np.array([each.given.u for each in found]))
        y.append(np.array([each.given.y for each in found]))
        outputs.append(np.column_stack([each.predicted for each in found]))
        envelopes.append(np.column_stack([each.envelope for each in found]))
        bound += sum(each.bound for each in found)
    risk, count = pooled_risk(loss, records, outputs), sum(run.size for run in clean)
    return SignalAttack(risk, max(risk, bound / count), u, y, outputs, envelopes)


def _attack(problem: AttackProblem, outputs: Array, effort: Effort) -> tuple[Trial, float, Array]:
    """Return the worst trial, a bound on its error, and the envelope."""
    clean, ball = problem.trial(np.zeros(problem.size), outputs), problem.ball
    unknown = np.full(len(outputs), np.inf)
    if ball.radius == 0 or not problem.directions.any():
        return clean, clean.error, np.zeros(len(outputs))
    if clean.error == math.inf:
        return clean, math.inf, unknown
    worst = search_worst(problem, clean, effort)
    if problem.system.coef is None or worst.error == math.inf:
        return worst, math.inf, unknown
    responses = _ImpulseResponses(problem.derivative(clean))
    residual, envelope = problem.residual(outputs), responses.envelope()
    if ball.p == 1 or ball.max_features == 1:
        # A convex error is largest at a corner, and here every corner is a single spike.
        worst = problem.run(responses.worst_spike(residual)[None])[0]
        return worst, worst.error, envelope
    return worst, max(worst.error, responses.error_bound(residual, envelope)), envelope


def search_worst(problem: SignalProblem, clean: Trial, effort: Effort) -> Trial:
    """Return the worst trial found, which is never better than the clean one."""
    rng, n_starts = np.random.default_rng(effort.seed), effort.n_starts
    if problem.system.coef is not None:
        count = min(_LINEAR_START_ENTRIES // problem.size, _MOST_LINEAR_STARTS)
        starts = _starting_points(problem, max(n_starts, _FEWEST_LINEAR_STARTS, count), rng)
        z = problem.maximise(
            clean, problem.derivative(clean), starts, _LINEAR_ITERATIONS, _EXACT_GAIN
        )
        return max(clean, *problem.run(z[None]), key=lambda trial: trial.error)
    starts = _starting_points(problem, max(n_starts, _FEWEST_LINEAR_STARTS), rng)
    ascents = [_Ascent(clean, starts)]
    if n_starts > 1:
        ascents += [_Ascent(trial, trial.z[None]) for trial in problem.run(starts[1:n_starts])]
    for _ in range(effort.max_iter):
        active = [ascent for ascent in ascents if ascent.step >= _SHORTEST_STEP]
        if not active or any(ascent.best.error == np.inf for ascent in ascents):
            break
        trials = problem.run(np.array([ascent.propose(problem) for ascent in active]))
        for ascent, trial in zip(active, trials, strict=True):
            ascent.consider(trial)
    return max((ascent.best for ascent in ascents), key=lambda trial: trial.error)


class _Ascent:
    """Moves towards the linearised worst case, and by shorter gradient steps when that fails."""

    def __init__(self, first: Trial, starts: Array) -> None:
        self.best, self.step = first, 1.0
        self._starts = starts
        self._linearised: Derivative | None = None

    def propose(self, problem: SignalProblem) -> Array:
        self._linearised = self._linearised or problem.derivative(self.best)
        iterations = _LINEAR_ITERATIONS if self.step == 1 else 1
        corner = problem.maximise(
            self.best, self._linearised, self._starts, iterations, _PROPOSAL_GAIN
        )
        z = self.best.z + self.step * (corner - self.best.z)
        return problem.sparsified(z)

    def consider(self, trial: Trial) -> None:
        if trial.error > self.best.error:
            settled = trial.error <= self.best.error * (1 + _SEARCH_GAIN)
            self.step = 0.0 if settled else min(1.0, 2 * self.step)
            self.best, self._linearised = trial, None
        else:
            self.step = 0.0 if np.array_equal(trial.z, self.best.z) else self.step / 3
        self._starts = self.best.z[None]


def _starting_points(problem: SignalProblem, count: int, rng: np.random.Generator) -> Array:
    """Return no disturbance, the two constant ones, then random ones."""
    directions = rng.standard_normal((count, problem.size))
    directions[:3] = [[0.0], [1.0], [-1.0]]
    return problem.extreme(directions)


class _ImpulseResponses:
    """The matrix that takes ``z`` to one output of a linear model, kept as its distinct columns.

    An impulse at the first predicted sample or later gives the same response, shifted. Earlier
    impulses differ, because the given initial outputs do not react to them.
    """

    def __init__(self, linear: InputDerivative) -> None:
        problem = linear.problem
        self._linear, self._ball = linear, problem.ball
        n_directions = problem.directions.shape[1]
        early = problem.system.lags.longest * n_directions
        columns = linear.change(np.eye(early + n_directions, problem.size)).T
        self._early, self._shifted = columns[:, :early], columns[:, early:]

    def envelope(self) -> Array:
        """Return the furthest that any allowed disturbance moves each predicted sample."""
        shifts, earlier = [], np.zeros(0)
        # Sample k feels the first k + 1 rows of the shifted response. Whole blocks of those rows
        # are reduced to what the dual norm needs of them, so the cost is linear in the length.
        for first in range(0, len(self._early), _ENVELOPE_BLOCK):
            block = self._shifted[first : first + _ENVELOPE_BLOCK]
            felt = (np.tri(len(block))[:, :, None] * block).reshape(len(block), -1)
            early = self._early[first : first + _ENVELOPE_BLOCK]
            gains = np.hstack([early, np.tile(earlier, (len(block), 1)), felt])
            shifts.append(self._ball.max_shift(gains))
            earlier = self._reduced(np.append(earlier, block))
        return np.concatenate(shifts)

    def error_bound(self, residual: Array, envelope: Array) -> float:
        """Return an upper bound on the sum of squared errors under any allowed disturbance."""
        by_sample = np.sum((np.abs(residual) + envelope) ** 2)
        size = self._linear.problem.size
        longest = longest_length(self._ball, size)
        if size <= MOST_DENSE_ENTRIES:
            matrix = self._linear.change(np.eye(size))
            return float(min(by_sample, largest_over_ball(residual, longest * matrix)))
        # The shifted columns are part of a circulant matrix, whose norm the FFT gives.
        spectrum = np.fft.rfft(self._shifted, 2 * len(residual), axis=0)
        gain = np.hypot(lp_norm(np.abs(spectrum), 2).max(), lp_norm(self._early.ravel(), 2))
        return float(min(by_sample, (lp_norm(residual, 2) + gain * longest) ** 2))

    def worst_spike(self, residual: Array) -> Array:
        """Return the worst ``z`` among those with a single non-zero entry."""
        energy = np.append(
            np.sum(self._early**2, axis=0), np.cumsum(self._shifted**2, axis=0)[::-1]
        )
        slope = self._linear.gradient(residual[None])[0]
        best = np.argmax(2 * np.abs(slope) + self._ball.radius * energy)
        z = np.zeros(len(slope))
        z[best] = np.copysign(self._ball.radius, slope[best])
        return z

    def _reduced(self, gains: Array) -> Array:
        if self._ball.max_features is None:
            return lp_norm(gains[None], self._ball.q)
        return np.sort(np.abs(gains))[-self._ball.max_features :]


def longest_length(ball: Threat, size: int) -> float:
    """Return the largest Euclidean length in a ball of ``size`` entries."""
    return float(ball.radius * min(size, ball.max_features or size) ** max(0.0, 0.5 - 1 / ball.p))


def largest_over_ball(residual: Array, matrix: Array) -> float:
    """Return the maximum of ``||residual + z @ matrix||**2`` over ``||z||_2 <= 1``.

    This is the dual of a trust-region problem: every multiplier above the top eigenvalue gives an
    upper bound, and the best one is exact.
    """
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    shares, top = (residual @ vectors) ** 2, values[-1]
    if top <= 0:
        return float(shares.sum())

    def dual(log_gap: float) -> float:
        gap = math.exp(log_gap)
        return float((1 + gap) * (1 + np.sum(shares / top / (1 - values / top + gap))))

    return float(top * minimize_scalar(dual, bounds=_LOG_GAP_RANGE, method="bounded").fun)
