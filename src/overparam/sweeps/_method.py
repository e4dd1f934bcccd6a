"""How a sweep fits its models: all sizes in one pass, or by refitting an estimator at each."""

import re
from typing import Any, NamedTuple

from overparam._digest import fingerprint
from overparam._typing import Estimator
from overparam._validation import check_flag, check_number
from overparam.solvers import Design, Solution, solve_path, solve_path_with_intercept


class Method(NamedTuple):
    """The estimator to refit, or None for one pass of ridge with ``alpha``."""

    estimator: Estimator | None
    alpha: float
    fit_intercept: bool


def choose_method(estimator: Any, default_intercept: bool) -> Method:
    """Return the method for a user's estimator; None stands for minimum norm."""
    if estimator is None:
        return Method(None, 0.0, default_intercept)
    from overparam.estimators import MinNormRegressor

    if type(estimator) is MinNormRegressor:
        alpha = check_number(estimator.alpha, "alpha")
        return Method(None, alpha, check_flag(estimator.fit_intercept, "fit_intercept"))
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise ValueError(
            f"estimator={estimator!r} is not a scikit-learn estimator; give one such as Lasso(0.1)."
        )
    return Method(estimator, 0.0, bool(getattr(estimator, "fit_intercept", True)))


def describe_estimator(estimator: Estimator) -> dict[str, str]:
    """Return settings that are the same in every run with this unfitted estimator."""
    printed = re.sub(r" at 0x\w+", "", " ".join(repr(estimator).split()))
    # The printed form leaves out long parameters.
    return {"estimator": printed, "estimator_digest": fingerprint(estimator)}


def fit_design(design: Design, alpha: float, fit_intercept: bool) -> list[Solution]:
    """Return the minimum-norm or ridge fit of each problem of a design, from one pass."""
    return (solve_path_with_intercept if fit_intercept else solve_path)(design, alpha)
