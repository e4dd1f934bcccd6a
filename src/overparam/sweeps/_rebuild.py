"""The model behind one row of a sweep."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import clone

from overparam._digest import fingerprint
from overparam._threads import single_threaded_blas
from overparam._typing import Array, Estimator, MatrixLike
from overparam._validation import check_count
from overparam.estimators import RandomFeaturesRegressor
from overparam.solvers import Size
from overparam.sources import Fit, Forests, RandomFeatures, Rows
from overparam.sweeps._curve import Curve
from overparam.sweeps._engine import repeat_seed
from overparam.sweeps._refit import refit


@dataclass(frozen=True, eq=False)
class Rebuilt:
    """A fitted model with the rows that it was trained and scored on.

    The inputs are DataFrames if the source's were, and one target is a vector.
    """

    model: Estimator
    X_train: MatrixLike
    y_train: Array
    X_test: MatrixLike
    y_test: Array


def rebuild(
    curve: Curve,
    source: RandomFeatures | Forests,
    n_features: int | None = None,
    *,
    repeat: int = 0,
    n_samples: int | None = None,
    estimator: Estimator | None = None,
) -> Rebuilt:
    """Fit again the very model behind a row of a sweep: its split, features and solver.

    Parameters
    ----------
    curve : Curve
        From `sweep` or `load`.
    source : RandomFeatures or Forests
        The source that was swept, or one made from the same data and settings.
    n_features, n_samples : int, optional
        The size. Whichever the sweep held fixed may be left out.
    repeat : int, default=0
    estimator : scikit-learn regressor, optional
        The sweep's estimator, if it was not a `MinNormRegressor`; a curve does not store it.

    Returns
    -------
    Rebuilt
        Its ``model`` is a fitted `RandomFeaturesRegressor` or ``RandomForestRegressor``.
    """
    if not isinstance(source, RandomFeatures | Forests):
        raise ValueError("Only models of a RandomFeatures or Forests source can be rebuilt.")
    if source.describe() != curve.settings["source"]:
        raise ValueError("The curve is from other data or settings; give the source it swept.")
    size = Size(_count(curve, "n_samples", n_samples), _count(curve, "n_features", n_features))
    if size.n_samples > source.max_samples:
        raise ValueError(f"n_samples={n_samples} is too many; use at most {source.max_samples}.")
    seed = repeat_seed(curve.settings["seed"], check_count(repeat, "repeat", low=0))
    if isinstance(source, Forests):
        trees = source.draw([size], seed)
        model, rows = trees.forest(size), trees.rows
    else:
        model, rows = _regressor(curve, source, size, seed, estimator)
    (X, y), X_test, y_test = rows.training(size.n_samples), rows.X_test, rows.y_test
    if source.table.names is not None:
        model.feature_names_in_ = np.array(source.table.names, dtype=object)
        X, X_test = (pd.DataFrame(part, columns=source.table.names) for part in (X, X_test))
    if y.shape[1] == 1:
        y, y_test = y[:, 0], y_test[:, 0]
    return Rebuilt(model, X, y, X_test, y_test)


def _count(curve: Curve, name: str, given: int | None) -> int:
    if given is None and curve.table[name].nunique() > 1:
        raise ValueError(f"The sweep varied {name}; give the one to rebuild.")
    return check_count(curve.table[name].iloc[0] if given is None else given, name)


def _regressor(
    curve: Curve,
    source: RandomFeatures,
    size: Size,
    seed: np.random.SeedSequence,
    estimator: Estimator | None,
) -> tuple[RandomFeaturesRegressor, Rows]:
    settings, draw = curve.settings, source.draw([size], seed)
    model = RandomFeaturesRegressor(
        source.kind, size.n_features, gamma=source.gamma, random_state=draw.rows.model_seed
    )
    with single_threaded_blas():
        if settings["method"] == "one-pass":
            model.set_params(alpha=settings["alpha"], fit_intercept=settings["fit_intercept"])
            fit: Fit | str = next(draw.fit_min_norm(model.alpha, model.fit_intercept))
        elif estimator is None or fingerprint(clone(estimator)) != settings["estimator_digest"]:
            raise ValueError(f"The sweep fitted {settings['estimator']}; give that as estimator.")
        else:
            model.set_params(estimator=clone(estimator))
            fit = refit(estimator, draw, size, seed)
    if isinstance(fit, str):
        raise ValueError(f"The estimator fails at this size; choose another. {fit}")
    model._keep(draw.features(size.n_features), fit, single=len(fit.coef) == 1)
    return model, draw.rows
