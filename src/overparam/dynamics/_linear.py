"""A linear model in the terms of control engineering."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from overparam._validation import check_count
from overparam.dynamics._signals import Lags
from overparam.models import Affine

if TYPE_CHECKING:
    from scipy.signal import dlti


def difference_equations(
    form: Affine, outputs: Sequence[str], columns: Sequence[str], digits: int
) -> str:
    """Return a line such as ``y[k] = 0.5 y[k-1] - 2 u[k-1] + 0.1`` for each output."""
    digits, lines = check_count(digits, "digits"), []
    for output, slopes, intercept in zip(outputs, form.coef, form.intercept, strict=True):
        terms = [
            f"{'-' if value < 0 else '+'} {abs(value):.{digits}g} {name}".rstrip()
            for value, name in zip([*slopes, intercept], [*columns, ""], strict=True)
            if value
        ] or ["+ 0"]
        first = terms[0][0].strip("+") + terms[0][2:]
        lines.append(" ".join([f"{output}[k] =", first, *terms[1:]]))
    return "\n".join(lines)


def as_dlti(form: Affine, lags: Lags, dt: float | bool) -> "dlti":
    """Return the model without its intercept; a state-space one is in observer form."""
    from scipy.signal import dlti  # Slow to import, and needed only here.

    if not lags.u:
        raise ValueError("The model sees no input, so it has no transfer function; use equation().")
    n, order = lags.n_outputs, max(lags.longest, 1)
    by_lag = np.zeros((order + 1, n, n + lags.n_inputs))
    by_lag[lags.columns[0], :, lags.columns[1]] = form.coef.T
    a, b = by_lag[1:, :, :n], by_lag[:, :, n:]
    if b.shape[1:] == (1, 1) and b.any():
        return dlti(np.trim_zeros(b.ravel(), "f"), np.r_[1.0, -a.ravel()], dt=dt)
    transition = np.eye(order * n, k=n)
    transition[:, :n] = np.concatenate(a)
    return dlti(transition, np.concatenate(b[1:] + a @ b[0]), np.eye(n, order * n), b[0], dt=dt)
