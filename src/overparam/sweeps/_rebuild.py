"""The model behind one row of a sweep."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from overparam._digest import fingerprint
from overparam._threads import single_threaded_blas
from overparam._typing import Array, Estimator, MatrixLike
from overparam._validation import check_count
from overparam.estimators import RandomFeaturesRegressor
from overparam.solvers import Size
from overparam.sources import FeaturesDraw, InputsDraw, RandomFeatures
from overparam.sweeps._curve import Curve
from overparam.sweeps._engine import repeat_seed
from overparam.sweeps._fitting import Failure, Method, ModelFamily, Refitted


@dataclass(frozen=True, eq=False)
class Rebuilt:
    """A fitted model with the rows that it was trained and scored on.

    The inputs are in the table's units, with any missing cells filled. They are DataFrames if the
    source's were, and one target is a vector.
    """

    model: Estimator
    X_train: MatrixLike
    y_train: Array
    X_test: MatrixLike
    y_test: Array


def rebuild(
    curve: Curve,
    source: RandomFeatures | ModelFamily,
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
        Its ``model`` is a fitted `RandomFeaturesRegressor` or ``RandomForestRegressor``; for an
        estimator that is not proven linear, a pipeline of the features and that estimator.
        If the source standardizes, a scaler comes first.
    """
    if not isinstance(source, RandomFeatures | ModelFamily) or source.uses_sample:
        raise ValueError("Only models of a RandomFeatures or Forests table can be rebuilt.")
    if source.describe() != curve.settings["source"]:
        raise ValueError("The curve is from other data or settings; give the source it swept.")
    size = Size(_count(curve, "n_samples", n_samples), _count(curve, "n_features", n_features))
    if size.n_samples > source.sample_limit:
        raise ValueError(f"n_samples={n_samples} is too many; use at most {source.sample_limit}.")
    seed = repeat_seed(curve.settings["seed"], check_count(repeat, "repeat", low=0))
    draw = source.draw([size], seed)
    assert isinstance(draw, InputsDraw)
    (X, y), X_test, y_test = draw.training_inputs(size), draw.X_test, draw.targets(size)[1]
    if draw.divisors is not None:
        X, X_test = X * draw.divisors, X_test * draw.divisors
    if source.names is not None:
        X, X_test = (pd.DataFrame(part, columns=source.names) for part in (X, X_test))
    if y.shape[1] == 1:
        y, y_test = y[:, 0], y_test[:, 0]
    if isinstance(source, ModelFamily):
        model = source.estimator(size, draw.model_seed).fit(X, y)
        return Rebuilt(model, X, y, X_test, y_test)
    assert isinstance(draw, FeaturesDraw)
    model = _on_features(curve, draw, seed, estimator)
    if draw.divisors is not None:
        scaler = StandardScaler(with_mean=False).fit(X)
        scaler.scale_ = draw.divisors
        model = make_pipeline(scaler, model)
    elif source.names is not None and isinstance(model, RandomFeaturesRegressor):
        model.feature_names_in_ = np.array(source.names, dtype=object)
    return Rebuilt(model, X, y, X_test, y_test)


def _count(curve: Curve, name: str, given: int | None) -> int:
    if given is None and curve.table[name].nunique() > 1:
        raise ValueError(f"The sweep varied {name}; give the one to rebuild.")
    return check_count(curve.table[name].iloc[0] if given is None else given, name)


def _on_features(
    curve: Curve, draw: FeaturesDraw, seed: np.random.SeedSequence, estimator: Estimator | None
) -> Estimator:
    settings, source, (size,) = curve.settings, draw.source, draw.sizes
    model = RandomFeaturesRegressor(
        source.kind, size.n_features, gamma=source.gamma, random_state=draw.model_seed
    )
    if settings["method"] == "one-pass":
        method = Method(None, settings["alpha"], settings["fit_intercept"])
        model.set_params(alpha=method.alpha, fit_intercept=method.fit_intercept)
    elif estimator is None or fingerprint(clone(estimator)) != settings["estimator_digest"]:
        raise ValueError(f"The sweep fitted {settings['estimator']}; give that as estimator.")
    else:
        method = Method(estimator, 0.0, settings["fit_intercept"])
        model.set_params(estimator=clone(estimator))
    with single_threaded_blas():
        (fit,) = method.fits(draw, draw.sizes, seed, curve.loss)
    if isinstance(fit, Failure):
        raise ValueError(f"The estimator fails at this size; choose another. {fit.reason}")
    features = draw.features(size.n_features)
    if isinstance(fit, Refitted):
        return make_pipeline(FunctionTransformer(features.transform, validate=True), fit.estimator)
    model._keep(features, fit, single=len(fit.coef) == 1)
    return model
