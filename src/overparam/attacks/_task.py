"""What the attack on one form is given, what it returns, and the attack that suits any form."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import TypeAlias

import numpy as np

from overparam._arrays import BLOCK_ENTRIES, slices
from overparam._typing import Array, Indices, Mask, MatrixLike
from overparam._validation import as_finite_array, check_number
from overparam.attacks._search import (
    STEPS,
    Extremes,
    Smooth,
    along_axes,
    ascend,
    explore,
    in_coordinates,
    offer,
    sample,
    scanned_rows,
    search,
)
from overparam.losses import Loss
from overparam.models import Affine, Form, Model, Reach

Gradient: TypeAlias = Callable[[MatrixLike], MatrixLike]


@dataclass(frozen=True)
class Budget:
    """What an attack may spend.

    Attributes
    ----------
    work : float, default=1
        Multiplies each attack's own limit, which counts steps and never seconds.
    n_jobs : int, default=1
    progress : callable, optional
        Takes the number of pieces that are done, and their total.
    """

    work: float = 1.0
    n_jobs: int = 1
    progress: Callable[[int, int], None] | None = None

    def __post_init__(self) -> None:
        check_number(self.work, "budget")


@dataclass(frozen=True, eq=False)
class Found:
    """The points at which one output was lowest and highest, and what is proven about it.

    Attributes
    ----------
    z : ndarray of shape (2 * n_samples, reach.size)
        Allowed points: first one that lowers each row, then one that raises it.
    lower, upper : ndarray of shape (n_samples,), or None
        Outputs that no allowed point passes.
    exact : bool or ndarray of shape (2, n_samples)
        The ends at which ``z`` attains the bound, up to rounding.
    """

    z: Array
    lower: Array | None = None
    upper: Array | None = None
    exact: bool | Mask = False


@dataclass(frozen=True, eq=False)
class AttackTask:
    """One output of a model, to be lowered and raised at every row.

    Attributes
    ----------
    model : Model
    form : Form
        What stands behind the model's first affine steps.
    inputs : ndarray of shape (n_samples, reach.n_inputs)
        The rows as ``form`` receives them.
    reach : Reach
        How the threat moves ``inputs``.
    output : int
    y : ndarray of shape (n_samples,)
        The true values of that output.
    loss : Loss
    rng : numpy.random.Generator
    budget : Budget
    gradient : callable or None
        The user's gradients; ``inputs`` are then the raw rows.
    """

    model: Model
    form: Form
    inputs: Array
    reach: Reach
    output: int
    y: Array
    loss: Loss
    rng: np.random.Generator
    budget: Budget
    gradient: Gradient | None = None

    @property
    def clean(self) -> Array:
        """The estimator's own predictions at the rows."""
        return self.model.prediction[:, self.output]

    def predict(self, raw: Array, rows: Indices) -> Array:
        """Return the estimator's own predictions for changed versions of ``rows``."""
        return self.model.attacked(self.reach.admit(raw, rows), rows)[:, self.output]

    def values(self, z: Array, rows: Indices) -> Array:
        """Return `predict` at the points ``z``."""
        X = self.model.X
        parts = [
            self.predict(X[rows[part]] + self.reach.raw_change(z[part]), rows[part])
            for part in slices(len(z), max(1, BLOCK_ENTRIES // X.shape[1]))
        ]
        return np.concatenate(parts)

    @property
    def smooth(self) -> Smooth | None:
        """The output with its gradient, as a function of `inputs`, if it has one."""
        if self.gradient is not None:
            return self._with_users_gradient
        form = self.form if self.model.probed_coef is None else Affine(self.model.probed_coef)
        return (lambda at, _: form.value_and_gradient(at, self.output)) if form.is_smooth else None

    def search(self, *, stepped: bool = False) -> Extremes:
        """Return the best points that gradients find, or else predictions alone.

        ``stepped`` says that the model is flat between jumps, so that differences show nothing.
        """
        reach, values, rng = self.reach, self.values, self.rng
        extremes, probed = Extremes(self.clean, reach), self.model.probed_coef
        if probed is not None:
            corners = reach.worst(extremes.signs[:, None] * probed[self.output], extremes.rows)[0]
            offer(extremes, values, extremes.climbs, corners)
            sample(extremes, values, rng)
        elif (function := self.smooth) is not None:
            smooth = in_coordinates(function, self.inputs, reach)
            starts = np.zeros_like(extremes.z)
            if not reach.is_separable:
                gradients = function(self.inputs, np.arange(len(self.inputs)))[1][extremes.rows]
                starts = reach.worst(extremes.signs[:, None] * gradients, extremes.rows)[0]
            ascend(extremes, smooth, extremes.climbs, starts, steps=STEPS)
            explore(extremes, smooth, values, extremes.climbs, rng)
        else:
            if not reach.is_separable:
                self._follow_secants(extremes)
            search(extremes, values, rng, stepped=stepped)
        return extremes

    def _follow_secants(self, extremes: Extremes) -> None:
        """Try the worst case of the plane through each feature's ends.

        At a bound, parts of a threat may have to move together, which no scan along an axis finds.
        """
        X, (low, high) = self.model.X, self.reach.raw_box
        rows = scanned_rows(len(X), X.shape[1] ** 2)
        ends = np.array(
            [along_axes(self.predict, X[rows], rows, (X + end)[rows]) for end in (low, high)]
        )
        falls, rises = np.nan_to_num(ends - self.clean[rows, None])
        slopes = (rises - falls) / np.where(high > low, high - low, np.inf)[rows]
        # A row that was too costly to scan takes the slopes of the last one that was.
        slopes = slopes[np.searchsorted(rows, extremes.rows, side="right") - 1]
        corners = self.reach.solve(extremes.signs[:, None] * slopes, extremes.rows)[0]
        offer(extremes, self.values, extremes.climbs, corners)

    def _with_users_gradient(self, raw: Array, rows: Indices) -> tuple[Array, Array]:
        assert self.gradient is not None
        given = self.gradient(self.model.inputs.for_model(self.reach.admit(raw.copy(), rows), rows))
        gradients = as_finite_array(given, "The gradient", ndim=(2, 3))
        shape = (len(raw), self.model.prediction.shape[1], raw.shape[1])
        if (gradients if gradients.ndim == 3 else gradients[:, None]).shape != shape:
            raise ValueError(
                f"The gradient has shape {gradients.shape}; return {shape}, for rows, targets and "
                "features. With one target, its axis may be left out."
            )
        return self.predict(raw, rows), gradients.reshape(shape)[:, self.output]


@singledispatch
def attack_form(form: Form, task: AttackTask) -> Found:
    """Attack one output of a form. ``@attack_form.register`` gives a form its own attack."""
    z = task.search().z
    if not form.has_bounds:
        return Found(z)
    return Found(z, *form.bounds(task.inputs, task.reach, task.output))


def has_own_attack(form: Form) -> bool:
    """Return whether an attack is registered for the form."""
    return attack_form.dispatch(type(form)) is not attack_form.dispatch(Form)
