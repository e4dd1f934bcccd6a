"""A user's model and inputs, seen as a function of a float matrix."""

from collections.abc import Callable, Iterator
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.preprocessing import FunctionTransformer

from overparam._typing import Array, Estimator, Indices, MatrixLike
from overparam._validation import as_finite_array
from overparam.attacks._jacobian import known_name
from overparam.models._inputs import Inputs


class Predictor(Inputs):
    """Calls a model on changed copies of its inputs, in the form in which they were given.

    Attributes
    ----------
    prediction : ndarray of shape (n_samples, n_targets)
        The model's output on ``X``.
    """

    def __init__(self, model: Estimator, X: MatrixLike) -> None:
        self.model = model
        self._predict = _prediction_function(model)
        self._copies = _may_overwrite_input(model)
        super().__init__(X)
        self.prediction = self(self.X)

    def __call__(self, values: Array, rows: Indices | None = None) -> Array:
        """Predict for ``values``, which are changed versions of ``rows`` (by default, of all)."""
        output = as_finite_array(self.unchecked(values, rows), "The prediction", ndim=(1, 2))
        if len(output) != len(values):
            raise ValueError(
                f"The model gave {len(output)} predictions for {len(values)} rows; "
                "it must take a table of rows and return one prediction for each."
            )
        return output.reshape(len(values), -1)

    def attacked(self, values: Array, rows: Indices | None = None) -> Array:
        """Predict for inputs within the threat, and say so if the model refuses them."""
        try:
            return self(values, rows)
        except ValueError as error:
            raise ValueError(
                "The model works on X but fails on inputs within the threat; freeze the columns "
                f"that hold codes or have limits, or use a smaller radius. The failure: {error}"
            ) from error

    def unchecked(self, values: Array, rows: Indices | None = None) -> Any:
        """Return whatever the model returns for ``values``."""
        return self._predict(self.protected(values, rows))

    def protected(self, values: Array, rows: Indices | None = None) -> MatrixLike:
        """Return `as_given`, copied if the model might write to it."""
        return self.for_model(values.copy() if self._copies else values, rows)


def parts_of(model: Any) -> Iterator[Any]:
    """Yield a model and the estimators nested in it; for a tuned model, those that were chosen."""
    if isinstance(model, list | tuple):
        for item in model:
            yield from parts_of(item)
    elif isinstance(model, BaseEstimator):
        yield model
        nested = getattr(model, "best_estimator_", list(model.get_params(deep=False).values()))
        yield from parts_of(nested)
    elif hasattr(model, "predict") or hasattr(model, "transform"):
        yield model


def _prediction_function(model: Any) -> Callable[[MatrixLike], Any]:
    if isinstance(model, BaseEstimator) and is_classifier(model):
        raise ValueError(
            f"{type(model).__name__} is a classifier; give a regressor, or a function of X that "
            "returns a score."
        )
    predict: Callable[[MatrixLike], Any] = getattr(model, "predict", model)
    if isinstance(model, type) or not callable(predict):
        raise ValueError(
            f"The model ({type(model).__name__}) cannot predict; give a fitted regressor or a "
            "function of X."
        )
    return predict


def _may_overwrite_input(model: Any) -> bool:
    return not isinstance(model, BaseEstimator) or any(
        not known_name(part)
        or getattr(part, "copy", True) is False
        or (isinstance(part, FunctionTransformer) and part.func is not None)
        for part in parts_of(model)
    )
