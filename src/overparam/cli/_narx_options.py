"""Options that say which NARX models are fitted, and how their input is disturbed."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from overparam.cli._curves import threat_name
from overparam.cli._sweep_options import parse_sizes
from overparam.cli._table_options import Records
from overparam.cli._threat_options import ThreatOptions

if TYPE_CHECKING:
    from overparam._typing import Estimator
    from overparam.threat import Threat

_SUBSETS, _ENSEMBLE_ALPHA, _TEST_SIZE = 50, 1e-6, 0.4


def _model(text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Model", **settings)


def _threat(text: str, **settings: Any) -> Any:
    return Option(help=text, rich_help_panel="Threat", **settings)


class Features(StrEnum):
    FOURIER = "fourier"
    RELU = "relu"
    RBF = "rbf"


class Model(StrEnum):
    ENSEMBLE = "ensemble"
    MIN_NORM = "min-norm"
    RIDGE = "ridge"


_FEATURE_WORDS = {Features.FOURIER: "Fourier", Features.RELU: "ReLU", Features.RBF: "RBF-network"}


@dataclass(frozen=True)
class NARXOptions:
    y_lags: Annotated[
        str, _model("Past outputs: N for 1 to N, or a list such as 1,2,12 or 3..5.", metavar="LAGS")
    ] = "2"
    u_lags: Annotated[
        str, _model("Past inputs, likewise; a list may start at 0.", metavar="LAGS")
    ] = "2"
    features: Annotated[Features, _model("The family of random features.")] = Features.FOURIER
    gamma: Annotated[float | None, _model("Their kernel coefficient. Default: from the data.")] = (
        None
    )
    scale: Annotated[
        bool | None,
        _model(
            "Divide each signal by its standard deviation in training. Default: unless --gamma "
            "is given.",
            "--scale/--no-scale",
        ),
    ] = None
    model: Annotated[
        Model | None,
        _model(
            "How the features are fitted. Default: the subset ensemble, or ridge if only --alpha "
            "is given."
        ),
    ] = None
    alpha: Annotated[
        float | None, _model(f"Ridge penalty. Default for the ensemble: {_ENSEMBLE_ALPHA}.", min=0)
    ] = None
    subsets: Annotated[
        int | None, _model(f"Members of the ensemble. Default: {_SUBSETS}.", metavar="N", min=1)
    ] = None
    intercept: Annotated[bool, _model("Fit an intercept.")] = True
    sizes: Annotated[
        str | None,
        _model(
            "Numbers of features: 10,50,200, or FIRST..LAST/COUNT in equal ratios. "
            "Default: up to 20 times the training rows.",
            metavar="LIST",
        ),
    ] = None
    repeats: Annotated[int, _model("Independent draws of the features.", metavar="N", min=1)] = 5
    test_size: Annotated[
        float | None,
        _model(f"Share at the end of each record that is held out. Default: {_TEST_SIZE}."),
    ] = None

    def __post_init__(self) -> None:
        if self._method == Model.RIDGE and not self.alpha:
            raise ValueError("--model ridge needs a penalty; add --alpha above 0.")
        if self._method == Model.MIN_NORM and self.alpha:
            raise ValueError("--model min-norm has no penalty; leave out --alpha.")
        if self._method != Model.ENSEMBLE and self.subsets:
            raise ValueError(f"--model {self._method} has no subsets; leave out --subsets.")

    def split(self, test: Records | None) -> dict[str, Any]:
        """Return the arguments of `narx_sweep` that decide the rows."""
        if test is not None and self.test_size is not None:
            raise ValueError("--test-output and --test-size both choose the test data; give one.")
        return {
            "y_lags": _parse_lags(self.y_lags, "--y-lags"),
            "u_lags": _parse_lags(self.u_lags, "--u-lags"),
            "test": test,
            "test_size": _TEST_SIZE if self.test_size is None else self.test_size,
        }

    def arguments(self) -> dict[str, Any]:
        """Return the arguments of `narx_sweep` that decide the models."""
        return {
            "kind": str(self.features),
            "gamma": "scale" if self.gamma is None else self.gamma,
            "scale": self.scale,
            "n_features": None if self.sizes is None else parse_sizes(self.sizes),
            "estimator": self._estimator(),
            "repeats": self.repeats,
        }

    def model_name(self) -> str:
        method = {
            Model.ENSEMBLE: f"ensemble of {self.subsets or _SUBSETS:,} subsets",
            Model.MIN_NORM: "minimum norm",
            Model.RIDGE: f"ridge (alpha = {self.alpha or 0:g})",
        }[self._method]
        return f"{method} on {_FEATURE_WORDS[self.features]} features"

    @property
    def _method(self) -> Model:
        if self.model is not None:
            return self.model
        if self.alpha is None or self.subsets:
            return Model.ENSEMBLE
        return Model.RIDGE if self.alpha else Model.MIN_NORM

    def _estimator(self) -> "Estimator":
        import overparam as op

        if self._method != Model.ENSEMBLE:
            return op.MinNormRegressor(self.alpha or 0.0, self.intercept)
        alpha = _ENSEMBLE_ALPHA if self.alpha is None else self.alpha
        return op.SubsetEnsembleRegressor(
            self.subsets or _SUBSETS, alpha, fit_intercept=self.intercept
        )


@dataclass(frozen=True)
class DisturbanceOptions:
    norm: Annotated[
        list[str] | None,
        _threat(
            "Norm of the input disturbance over a whole record. Repeatable. Default: inf.",
            metavar="P",
        ),
    ] = None
    radius: Annotated[
        list[str] | None,
        _threat(
            "Its size: 1% is a share of each input's standard deviation in training, a bare "
            "number is in the file's units. Repeatable. Default: 1%.",
            metavar="SIZE",
        ),
    ] = None
    freeze: Annotated[
        list[str] | None,
        _threat(
            "An input that is exact, by its first record's name. Repeatable.", metavar="COLUMN"
        ),
    ] = None
    attack: Annotated[bool, _threat("Measure the errors under a disturbed input too.")] = True

    def threats(self, records: Records, rows: dict[str, Any]) -> dict[str, "Threat"]:
        """Return each threat under its name; ``rows`` is from `NARXOptions.split`."""
        import numpy as np
        import pandas as pd

        from overparam.dynamics._split import Split

        split = Split.of(*records, **rows)
        if not (self.attack and split.lags.u):
            if self.norm or self.radius or self.freeze:
                raise ValueError(
                    "--norm, --radius and --freeze describe an attack on the input; they need "
                    "--input, input lags, and no --no-attack."
                )
            return {}
        options = ThreatOptions(norm=self.norm, radius=self.radius, freeze=self.freeze)
        u = np.concatenate([record.u for record in split.train])
        threats = options.threats(pd.DataFrame(u, columns=split.inputs.names))
        names = [threat_name(*size) for size in options.sizes()]
        return dict(zip(names, threats, strict=True))


def _parse_lags(text: str, option: str) -> int | list[int]:
    try:
        if "," not in text and ".." not in text:
            return int(text)
        ends = [[int(end) for end in part.split("..", 1)] for part in text.split(",") if part]
        if all(0 <= span[-1] - span[0] < 10**6 for span in ends) and ends:
            return [lag for span in ends for lag in range(span[0], span[-1] + 1)]
    except ValueError:
        pass
    raise ValueError(f"{option} {text} is not valid; use a count, or lags such as 1,2,12 or 0..3.")
