"""The strongest attack, and the tightest bound, that each form of model allows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from overparam._arrays import BLOCK_ENTRIES, slices
from overparam._memory import require_memory
from overparam._typing import Array, Indices, Mask, MatrixLike
from overparam._validation import as_finite_array
from overparam.attacks._bracket import attack_features
from overparam.attacks._search import (
    Extremes,
    Smooth,
    Values,
    along_axes,
    ascend,
    ascend_from_random,
    in_coordinates,
    offer,
    sample,
    scanned_rows,
    search,
)
from overparam.attacks._trees import visit_leaves
from overparam.losses import SQUARED_ERROR, Interval, Loss
from overparam.models import Affine, FeatureSum, Model, Reach, Trees

Method: TypeAlias = Literal["affine", "bracket", "probed", "search"]
Gradient: TypeAlias = Callable[[MatrixLike], MatrixLike]

_STEPS = 40
"""A limit for slow climbs; one that stops gaining ends by itself."""
_RESTARTS = 4
_EXPLORED_UNITS = 2**13
"""A larger sum of units gets one restart and no sampling, which would take minutes."""
_TIGHT = 0.998
"""A climb that reaches this share of its bound has nothing left to find."""
_SEARCH_COPIES = 20
"""The arrays as large as X that an ascent in both directions holds at its peak."""


@dataclass(frozen=True, eq=False)
class WorstCase:
    """What an attack found and proved.

    Attributes
    ----------
    method : {"affine", "bracket", "probed", "search"}
        Exact; attained and bounded; or, for the last two, only attained.
    interval : Interval
        In the shape of the targets. Its ends are the estimator's own predictions.
    X_adv : ndarray of shape (n_targets, n_samples, n_features)
        For each target, the inputs on which it errs most.
    coef : ndarray of shape (n_targets, n_features), or None
        The slopes of an affine or probed model.
    unit_shift : ndarray or None
        For an affine model, how far each prediction moves at a radius of 1.
    contributions : callable
        Returns the error that each feature's change adds, (n_targets, n_samples or 1, n_features).
    """

    method: Method
    interval: Interval
    X_adv: Array
    contributions: Callable[[], Array] = field(repr=False)
    coef: Array | None = None
    unit_shift: Array | None = None


def attack(
    model: Model,
    y: Array,
    *,
    loss: Loss = SQUARED_ERROR,
    radius: float | None = None,
    gradient: Gradient | None = None,
    seed: int = 0,
) -> WorstCase:
    """Find how far the model's threat moves each prediction, and the inputs of the largest loss.

    A form that the attack shows to differ from the estimator is dropped, with its proof.

    Parameters
    ----------
    model : Model
    y : ndarray of shape (n_samples,) or (n_samples, n_targets)
    loss : Loss, default=SQUARED_ERROR
    radius : float, optional
        In place of the threat's.
    gradient : callable, optional
        The user's gradients of the predictions, as in `audit`.
    seed : int, default=0
    """
    radius = model.threat.radius if radius is None else radius
    if model.coef is not None:
        found = _attack_affine(model, model.coef, y, loss, radius)
    else:
        require_memory(
            8.0 * model.X.size * (2 * model.prediction.shape[1] + _SEARCH_COPIES),
            "Searching for the worst inputs",
            "audit fewer rows at a time",
        )
        found = _Search(model, radius, gradient, seed).worst_case(y, loss)
    if found is None:
        return attack(
            model.as_black_box(), y, loss=loss, radius=radius, gradient=gradient, seed=seed
        )
    return found


def _attack_affine(
    model: Model, coef: Array, y: Array, loss: Loss, radius: float
) -> WorstCase | None:
    """Return the exact worst case, or None if ``predict`` contradicts ``coef``."""
    X, clean, missing = model.X, model.prediction, model.inputs.missing
    unit_threat, truth = model.threat.with_radius(1.0), y.reshape(clean.shape)
    # Of shape (targets, rows, features), with one row if all are alike.
    slopes = coef[:, None] if missing is None else coef[:, None] * ~missing
    changes, unit_shift = radius * unit_threat.attack(slopes), unit_threat.max_shift(slopes).T
    shift = radius * unit_shift
    signs = np.where(loss.error(clean + shift, truth) >= loss.error(clean - shift, truth), 1.0, -1)
    X_adv, reached = _empty_stack(X, len(coef)), np.empty_like(clean)
    for target, (worst, change) in enumerate(zip(X_adv, changes, strict=True)):
        np.multiply(signs[:, [target]], change, out=worst)
        worst += X
        reached[:, target] = model.attacked(worst)[:, target]
    if not model.agrees(reached - clean, signs * shift):
        return None
    mirrored = clean - (reached - clean)
    ends = np.minimum(reached, mirrored), np.maximum(reached, mirrored)
    return WorstCase(
        "affine",
        Interval.exactly(*(end.reshape(y.shape) for end in ends)),
        X_adv,
        partial(np.multiply, slopes, changes),
        coef,
        unit_shift.reshape(-1, *y.shape[1:]),
    )


class _Search:
    """Finds the changes of a model's raw inputs that lower and raise each prediction most."""

    def __init__(self, model: Model, radius: float, gradient: Gradient | None, seed: int) -> None:
        self.model, self.seed = model, seed
        self.front, self.core, self.inputs = model.core
        self.probed = model.probed_coef
        self.gradient = None if self.core.has_bounds else gradient
        if self.gradient is not None:
            self.front, self.inputs = None, model.X
        jacobian = None if self.front is None else self.front.slopes
        self.reach = Reach(model.threat.with_radius(radius), model.X.shape[1], jacobian)

    def worst_case(self, y: Array, loss: Loss) -> WorstCase | None:
        """Return the result, or None if ``predict`` passes a bound."""
        model, X, clean = self.model, self.model.X, self.model.prediction
        X_adv, rises = _empty_stack(X, clean.shape[1]), np.empty(clean.T.shape, dtype=bool)
        ends, limits = np.empty((2, 2, *clean.shape))
        for target, truth in enumerate(y.reshape(clean.shape).T):
            changes, limits[:, :, target] = self._changes(target)
            both = np.array([model.attacked(X + change)[:, target] for change in changes])
            rises[target] = loss.error(both[1], truth) >= loss.error(both[0], truth)
            X_adv[target] = X + np.where(rises[target, :, None], changes[1], changes[0])
            # A prediction may depend on the other rows, so the figure is taken on X_adv as a whole.
            reached = model.attacked(X_adv[target])[:, target]
            both = np.where([~rises[target], rises[target]], reached, both)
            too_far = loss.error(both, truth) > loss.error(reached, truth)
            ends[:, :, target] = np.sort(np.where(too_far, reached, both), axis=0)
        moves = np.vstack([clean - ends[0], ends[1] - clean])
        is_proven = self.core.has_bounds
        if is_proven and not model.agrees(moves, np.minimum(moves, np.vstack(limits))):
            return None
        # The estimator's own rounding may carry an attained value just past a bound.
        bounds = np.minimum(clean - limits[0], ends[0]), np.maximum(clean + limits[1], ends[1])
        return WorstCase(
            "bracket" if is_proven else "search" if self.probed is None else "probed",
            Interval(*(each.reshape(y.shape) for each in (*ends, *bounds))),
            X_adv,
            partial(self._contributions, X_adv, rises),
            self.probed,
        )

    def _changes(self, target: int) -> tuple[Array, Array]:
        """Return the changes, (2, n_samples, n_features), and proven limits on their effect.

        The first of each pair lowers the predictions, and the second raises them.
        """
        X, core, reach = self.model.X, self.core, self.reach
        if reach.is_point:
            return np.zeros((2, *X.shape)), np.zeros((2, len(X)))
        rng, clean = np.random.default_rng(self.seed), self.model.prediction[:, target]
        if isinstance(core, FeatureSum):
            extremes, limits = self._bracket(core, target, rng)
        else:
            extremes, limits = self._search(target, rng), np.full(2 * len(X), np.inf)
            if core.has_bounds:
                lower, upper = core.bounds(self.inputs, reach, target)
                limits = np.concatenate([clean - lower, upper - clean])
        limits = limits.reshape(2, -1) + 2 * self.model.rounding[target]
        return reach.raw_change(extremes.z).reshape(2, *X.shape), limits

    def _bracket(
        self, form: FeatureSum, target: int, rng: np.random.Generator
    ) -> tuple[Extremes, Array]:
        """Attack along the gradient, and look further wherever the bound leaves room."""
        features, amplitudes, X = form.features, form.amplitudes[target], self.inputs

        def values(z: Array, rows: Indices) -> Array:
            return features.combine(X[rows] + self.reach.change(z), amplitudes)

        extremes, limits = attack_features(features, amplitudes, X, self.reach, steps=_STEPS)
        smooth = in_coordinates(
            lambda at, _: features.value_and_gradient(at, amplitudes), X, self.reach
        )
        loose = extremes.climbs[extremes.gain < _TIGHT * limits]
        if features.n_features > _EXPLORED_UNITS:
            ascend_from_random(extremes, smooth, loose, rng, steps=_STEPS)
        elif len(loose):
            _explore(extremes, smooth, values, loose, rng)
        return extremes, limits

    def _search(self, target: int, rng: np.random.Generator) -> Extremes:
        reach, values = self.reach, partial(self._values, target)
        extremes = Extremes(self.model.prediction[:, target], reach)
        if self.probed is not None:
            corner = reach.best(reach.gains(self.probed[[target]]))
            offer(extremes, values, extremes.climbs, extremes.signs[:, None] * corner)
            sample(extremes, values, rng)
        elif (function := self._smooth(target)) is not None:
            smooth = in_coordinates(function, self.inputs, reach)
            ascend(extremes, smooth, extremes.climbs, np.zeros_like(extremes.z), steps=_STEPS)
            _explore(extremes, smooth, values, extremes.climbs, rng)
        else:
            trees = self.core.trees if isinstance(self.core, Trees) else []
            if visited := bool(trees) and reach.axes is not None:
                visit_leaves(extremes, values, trees, self.inputs, target)
            if not (visited and len(trees) == 1):
                search(extremes, values, rng, n_features=self.model.X.shape[1], stepped=bool(trees))
        return extremes

    def _contributions(self, X_adv: Array, rises: Mask) -> Array:
        moves = [self._moves(worst - self.model.X, target) for target, worst in enumerate(X_adv)]
        return np.where(rises, 1.0, -1.0)[:, :, None] * np.array(moves)

    def _moves(self, changes: Array, target: int) -> Array:
        """Return how much each feature's change moves each prediction.

        That is the change times the slope halfway along it; without a gradient, what undoing
        the change alone takes back.
        """
        X, reach, missing = self.model.X, self.reach, self.model.inputs.missing
        if missing is not None:
            changes = changes * ~missing
        if (function := self._smooth(target)) is not None:
            halfway = self.inputs + reach.forward(changes) / 2
            return changes * reach.raw_gradient(function(halfway, np.arange(len(X)))[1])
        predict, worst = partial(self._predict, target), X + changes
        rows = scanned_rows(len(X), X.shape[1] * max(1, np.count_nonzero(changes) // len(X)))
        undone = along_axes(predict, worst[rows], rows, X[rows])
        measured = np.nan_to_num(predict(worst[rows], rows)[:, None] - undone)
        # Rows that were too costly to measure get the average slope of those that were.
        weights = np.sum(changes[rows] ** 2, axis=0)
        slopes = np.sum(measured * changes[rows], axis=0) / np.where(weights > 0, weights, 1.0)
        moves: Array = changes * slopes
        moves[rows] = measured
        return moves

    def _smooth(self, target: int) -> Smooth | None:
        """Return one output with its gradient, as a function of `inputs`, if it has one."""
        if self.gradient is not None:
            return partial(self._with_users_gradient, self.gradient, target)
        form = self.core if self.probed is None else Affine(self.probed)
        return (lambda at, _: form.value_and_gradient(at, target)) if form.is_smooth else None

    def _with_users_gradient(
        self, gradient: Gradient, target: int, inputs: Array, rows: Indices
    ) -> tuple[Array, Array]:
        given = gradient(self.model.inputs.for_model(inputs.copy(), rows))
        gradients = as_finite_array(given, "The gradient", ndim=(2, 3))
        shape = (len(inputs), self.model.prediction.shape[1], inputs.shape[1])
        if (gradients if gradients.ndim == 3 else gradients[:, None]).shape != shape:
            raise ValueError(
                f"The gradient has shape {gradients.shape}; return {shape}, for rows, targets and "
                "features. With one target, its axis may be left out."
            )
        return self._predict(target, inputs, rows), gradients.reshape(shape)[:, target]

    def _predict(self, target: int, inputs: Array, rows: Indices) -> Array:
        return self.model.attacked(inputs, rows)[:, target]

    def _values(self, target: int, z: Array, rows: Indices) -> Array:
        X = self.model.X
        parts = [
            self._predict(target, X[rows[part]] + self.reach.raw_change(z[part]), rows[part])
            for part in slices(len(z), max(1, BLOCK_ENTRIES // X.shape[1]))
        ]
        return np.concatenate(parts)


def _explore(
    extremes: Extremes, smooth: Smooth, values: Values, climbs: Indices, rng: np.random.Generator
) -> None:
    """Look for what a gradient cannot see: other peaks, jumps, and the end of a flat stretch."""
    for _ in range(_RESTARTS):
        ascend_from_random(extremes, smooth, climbs, rng, steps=_STEPS)
    before = extremes.height.copy()
    sample(extremes, values, rng)
    gained = extremes.climbs[extremes.height > before]
    ascend(extremes, smooth, gained, extremes.z[gained], steps=_STEPS)


def _empty_stack(X: Array, count: int) -> Array:
    """Return room for ``count`` tables in the memory order of ``X``, which keeps sums fast."""
    if X.flags.f_contiguous:
        return np.empty((count, *X.T.shape)).transpose(0, 2, 1)
    return np.empty((count, *X.shape))
