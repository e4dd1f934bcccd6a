"""A linear or a chosen NARX model as plain values, and back."""

from typing import Any

import numpy as np

from overparam.dynamics._narx import NARX
from overparam.dynamics._signals import Channels, Lags, SignalLayout
from overparam.dynamics._system import FourierARX, System, WorkingRange
from overparam.features import FourierMap
from overparam.models import Affine


def narx_values(model: NARX) -> dict[str, Any]:
    """Return names, lags, numbers and arrays, all finite, from which the same model is made."""
    layout, system, linear = model._layout, model._system, model._linear.form
    form, limits = system.form, system.working_range
    assert isinstance(linear, Affine)
    nonlinear = None
    if isinstance(form, FourierARX):
        nonlinear = {
            "origin": form.features.origin,
            "coef": form.linear.coef,
            "level": form.linear.level,
            "weights": form.features.weights,
            "offsets": form.features.offsets,
            "amplitudes": form.amplitudes,
        }
    return {
        "inputs": layout.inputs.labels("u"),
        "outputs": layout.outputs.labels("y"),
        "y_lags": layout.lags.y,
        "u_lags": layout.lags.by_input,
        "centre": np.r_[limits.centre, limits.input_centre],
        "half_range": np.nan_to_num(np.r_[limits.spread, limits.input_spread], posinf=0.0),
        "divergence": limits.factor,
        "coef": linear.coef,
        "intercept": np.atleast_1d(linear.intercept),
        "nonlinear": nonlinear,
    }


def narx_from_values(values: dict[str, Any]) -> NARX:
    """Undo `narx_values`. A signal of one channel is flat, as it is in most programs."""
    inputs, outputs = (
        Channels(len(names), tuple(names) or None, is_flat=len(names) == 1)
        for names in (values["inputs"], values["outputs"])
    )
    n, centre, half_range = outputs.count, values["centre"], values["half_range"]
    lags = Lags.of(values["y_lags"], values["u_lags"], n)
    spread = np.where(half_range > 0, half_range, np.inf)
    limits = WorkingRange(centre[:n], spread[:n], centre[n:], spread[n:], values["divergence"])
    linear = System(lags, Affine(values["coef"], values["intercept"]), limits)
    form = linear.form
    if part := values["nonlinear"]:
        form = FourierARX(
            Affine(part["coef"], part["level"], part["origin"]),
            FourierMap(1.0, part["origin"], part["weights"], part["offsets"]),
            part["amplitudes"],
        )
    return NARX._from_form(SignalLayout(inputs, outputs, lags), linear, form)
