"""``overparam narx``: a dynamical system's one-step and free-run error against model size."""

import warnings
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from overparam.cli._console import note, options_of, say, say_json, say_table
from overparam.cli._curves import FEATURE_WORDS, as_records, parse_sizes, sweeping
from overparam.cli._run_options import RunOptions
from overparam.cli._table_options import Records, SignalOptions
from overparam.cli._threat_options import ThreatOptions, threat_name, threat_option

if TYPE_CHECKING:
    from overparam._typing import DataFrame, Estimator
    from overparam.dynamics import NARXCurve, RecordSplit
    from overparam.threat import Threat

_SUBSETS, _ENSEMBLE_ALPHA, _TEST_SIZE = 50, 1e-6, 0.4
_CURVE, _SIMULATION = "narx", "simulation"
_MOST_PANELS = 12
"""More would make the figure of the simulations too tall to read."""
_MOST_LAGS = 10**6
"""A longer range is a typing error, and would be listed before any check of memory."""


_model_option = options_of("Model")


class FeatureFamily(StrEnum):
    FOURIER = "fourier"
    RELU = "relu"
    RBF = "rbf"


class Fitting(StrEnum):
    ENSEMBLE = "ensemble"
    MIN_NORM = "min-norm"
    RIDGE = "ridge"


@dataclass(frozen=True)
class NARXOptions:
    y_lags: Annotated[
        str, _model_option("Past outputs: N for 1 to N, or a list such as 1,2,12 or 3..5.", "LAGS")
    ] = "2"
    u_lags: Annotated[
        str, _model_option("Past inputs, likewise; a list may start at 0.", "LAGS")
    ] = "2"
    features: Annotated[FeatureFamily, _model_option("The family of random features.")] = (
        FeatureFamily.FOURIER
    )
    gamma: Annotated[
        float | None, _model_option("Their kernel coefficient. Default: from the data.")
    ] = None
    scale: Annotated[
        bool | None,
        _model_option(
            "Divide each signal by its standard deviation in training. Default: unless --gamma "
            "is given.",
            flag="--scale/--no-scale",
        ),
    ] = None
    model: Annotated[
        Fitting | None,
        _model_option(
            "How the features are fitted. Default: the subset ensemble, or ridge if only --alpha "
            "is given."
        ),
    ] = None
    alpha: Annotated[
        float | None,
        _model_option(f"Ridge penalty. Default for the ensemble: {_ENSEMBLE_ALPHA}.", min=0),
    ] = None
    subsets: Annotated[
        int | None, _model_option(f"Members of the ensemble. Default: {_SUBSETS}.", "N", min=1)
    ] = None
    intercept: Annotated[bool, _model_option("Fit an intercept.")] = True
    sizes: Annotated[
        str | None,
        _model_option(
            "Numbers of features: 10,50,200, or FIRST..LAST/COUNT in equal ratios. "
            "Default: up to 20 times the training rows.",
            "LIST",
        ),
    ] = None
    repeats: Annotated[int, _model_option("Independent draws of the features.", "N", min=1)] = 5
    test_size: Annotated[
        float | None,
        _model_option(f"Share at the end of each record that is held out. Default: {_TEST_SIZE}."),
    ] = None

    def __post_init__(self) -> None:
        if self._method == Fitting.RIDGE and not self.alpha:
            raise ValueError("--model ridge needs a penalty; add --alpha above 0.")
        if self._method == Fitting.MIN_NORM and self.alpha:
            raise ValueError("--model min-norm has no penalty; leave out --alpha.")
        if self._method != Fitting.ENSEMBLE and self.subsets:
            raise ValueError(f"--model {self._method} has no subsets; leave out --subsets.")

    def rows(self, test: Records | None) -> dict[str, Any]:
        """Return the arguments of `narx_sweep` that decide the rows."""
        if test is not None and self.test_size is not None:
            raise ValueError("There are separate test records, so leave out --test-size.")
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
            "standardize": self.scale,
            "n_features": None if self.sizes is None else parse_sizes(self.sizes),
            "estimator": self._estimator(),
            "repeats": self.repeats,
        }

    def model_name(self) -> str:
        method = {
            Fitting.ENSEMBLE: f"ensemble of {self.subsets or _SUBSETS:,} subsets",
            Fitting.MIN_NORM: "minimum norm",
            Fitting.RIDGE: f"ridge (alpha = {self.alpha or 0:g})",
        }[self._method]
        return f"{method} on {FEATURE_WORDS[self.features]}"

    @property
    def _method(self) -> Fitting:
        if self.model is not None:
            return self.model
        if self.alpha is None or self.subsets:
            return Fitting.ENSEMBLE
        return Fitting.RIDGE if self.alpha else Fitting.MIN_NORM

    def _estimator(self) -> "Estimator":
        import overparam as op

        if self._method != Fitting.ENSEMBLE:
            return op.MinNormRegressor(self.alpha or 0.0, self.intercept)
        alpha = _ENSEMBLE_ALPHA if self.alpha is None else self.alpha
        return op.SubsetEnsembleRegressor(
            self.subsets or _SUBSETS, alpha, fit_intercept=self.intercept
        )


@dataclass(frozen=True)
class DisturbanceOptions:
    norm: Annotated[
        list[str] | None,
        threat_option(
            "Norm of the input disturbance over a whole record. Repeatable. Default: inf.", "P"
        ),
    ] = None
    radius: Annotated[
        list[str] | None,
        threat_option(
            "Its size: 1% is a share of each input's standard deviation in training, a bare "
            "number is in the file's units. Repeatable. Default: 1%.",
            "SIZE",
        ),
    ] = None
    freeze: Annotated[
        list[str] | None,
        threat_option("An input that is exact, by its first record's name. Repeatable.", "COLUMN"),
    ] = None
    attack: Annotated[bool, threat_option("Measure the errors under a disturbed input too.")] = True

    def threats(self, split: "RecordSplit") -> dict[str, "Threat"]:
        """Return each threat under its name, with shares taken of the training inputs."""
        import pandas as pd

        if not (self.attack and split.layout.lags.u):
            if self.norm or self.radius or self.freeze:
                raise ValueError(
                    "--norm, --radius and --freeze describe an attack on the input; they need "
                    "--input, input lags, and no --no-attack."
                )
            return {}
        options = ThreatOptions(norm=self.norm, radius=self.radius, freeze=self.freeze)
        inputs = pd.DataFrame(split.training_inputs, columns=split.layout.inputs.names)
        threats = options.threats(inputs)
        names = [threat_name(*size) for size in options.sizes()]
        return dict(zip(names, threats, strict=True))


def narx(
    data: SignalOptions, options: NARXOptions, disturbance: DisturbanceOptions, run: RunOptions
) -> None:
    """Draw a dynamical system's one-step and free-run error as a NARX model grows."""
    from overparam.dynamics import TABLES, name_stretches, narx_sweep, split_records
    from overparam.plots import figure_names
    from overparam.store import NARX_CURVE, ResultFolder

    with run.folder("narx") as folder:
        if folder is not None:
            files = [*TABLES, *figure_names(_CURVE, _SIMULATION)]
            ResultFolder(folder, NARX_CURVE).check(
                files, {"repeats": options.repeats}, resumable=True
            )
        records, test = data.load()
        rows = options.rows(test)
        with warnings.catch_warnings(action="ignore"):  # The sweep gives them again.
            split = split_records(records.u, records.y, **rows)
        threats = disturbance.threats(split)
        arguments: dict[str, Any] = rows | options.arguments() | {"threats": [*threats.values()]}
        with sweeping(run) as where:
            curve = narx_sweep(records.u, records.y, checkpoint=folder, **where, **arguments)
        threshold = curve.settings["threshold"]
        if options.sizes is None and curve.settings["sizes"][-1] < threshold:
            note(
                f"The default sizes end below the interpolation threshold ({threshold:,}), which "
                "is slow to reach with this many samples. To pass it, use --sizes or --last-row."
            )
        title = f"{data.file.name}: {options.model_name()}"
        names = dict(zip(curve.baseline["threat"], threats, strict=False))
        scored = {
            name_stretches(
                [stretch], "record" if test is None else "test record"
            ).capitalize(): list((test or records).y[stretch.record])
            for stretch in split.test_stretches
        }
        places = [] if folder is None else [_write_files(curve, folder, title, names, scored)]
    if run.json:
        say_json(_as_json(curve))
    else:
        _say_summary(curve, title, names)
        say("\n".join(["", *places]))


def _parse_lags(text: str, option: str) -> int | list[int]:
    try:
        if "," not in text and ".." not in text:
            return int(text)
        ends = [[int(end) for end in part.split("..", 1)] for part in text.split(",") if part]
        if all(0 <= span[-1] - span[0] < _MOST_LAGS for span in ends) and ends:
            return [lag for span in ends for lag in range(span[0], span[-1] + 1)]
    except ValueError:
        pass
    raise ValueError(f"{option} {text} is not valid; use a count, or lags such as 1,2,12 or 0..3.")


def _write_files(
    curve: "NARXCurve",
    folder: Path,
    title: str,
    names: dict[str, str],
    scored: dict[str, list[str]],
) -> str:
    """Save the tables and figures. ``scored`` has each test record's name and output columns."""
    from overparam.plots import figure_files, figure_of, literal, new_axes
    from overparam.store import ResultFolder

    place = ResultFolder(curve.save(folder), curve.format)
    ax = curve.plot(threat_names=names)[0]
    figure_of(ax).suptitle(literal(title), wrap=True)
    errors = place.attach(figure_files(ax, _CURVE))[0]

    panels = [
        (record, name, output, column)
        for record, (name, columns) in enumerate(scored.items())
        for output, column in enumerate(columns)
    ][:_MOST_PANELS]
    axes = new_axes(len(panels), size=(9.0, 0.8 + 2.5 * len(panels)))
    for ax, (record, name, output, column) in zip(axes, panels, strict=True):
        curve.plot_simulation(ax, record=record, output=output)
        ax.legend(
            frameon=False, fontsize="small", ncols=4, loc="lower right", bbox_to_anchor=(1, 1)
        )
        ax.set_title(name, loc="left", fontsize="small")
        ax.set_ylabel(literal(column))
    figure_of(ax).suptitle(literal(f"{title}, in free run on the test records"), wrap=True)
    simulation = place.attach(figure_files(ax, _SIMULATION))[0]
    return (
        f"Figures: {errors} and {simulation} (also .svg and .pdf)\n"
        f"Tables:  {folder / 'narx.csv'}, baseline.csv and simulation.csv"
    )


def _say_summary(curve: "NARXCurve", title: str, names: dict[str, str]) -> None:
    summary, settings, findings = curve.summary(()), curve.settings, curve.findings()

    shown = partial(findings.format, digits=4)

    def model_rows(name: str, size: str, table: "DataFrame") -> list[list[str]]:
        by_threat = table.set_index("threat")
        clean = by_threat[["risk", "free_run_risk"]].iloc[0]
        attacked = by_threat.filter(["adversarial_risk", "free_run_adversarial_risk"])
        return [[name, size, *map(shown, clean)]] + [
            [f"  attacked, {words}", "", *map(shown, attacked.loc[label])]
            for label, words in names.items()
        ]

    kinds = {"one step": findings.one_step, "free run": findings.free_run or findings.one_step}
    landmarks = {
        f"{'Best' if least.beats_trivial else 'Lowest'} {kind}": least.size
        for kind, least in reversed(kinds.items())
    }
    landmarks["Worst one step"] = summary["n_features"][summary["risk"].idxmax()]
    landmarks["Largest"] = settings["sizes"][-1]
    rows = [
        ["Best trivial prediction", "", *(shown(least.trivial_risk) for least in kinds.values())],
        *model_rows("Linear ARX", "", curve.baseline),
    ]
    for name, size in landmarks.items():
        rows += model_rows(name, f"{size:,}", summary[summary["n_features"] == size])
    repeats = settings["repeats"]
    say(f"{title}; {'one repeat' if repeats == 1 else f'medians of {repeats:,} repeats'}.")
    say(
        f"{settings['n_samples']:,} training rows; "
        f"the interpolation threshold is at {settings['threshold']:,} features."
    )
    say_table([f"Test {curve.loss.label}", "Features", "One step", "Free run"], rows, "<>>>")
    say(str(findings))
    say("The sizes are picked on the test records, so their errors are a little optimistic.")
    if names:
        say("An attack disturbs the input signal; the worst case is at least what it found.")


def _as_json(curve: "NARXCurve") -> dict[str, Any]:
    """Return the medians and quartiles. A diverged risk is null, beside its count or flag."""
    shown = ("inputs", "outputs", "y_lags", "u_lags", "n_samples", "threshold", "repeats")
    findings = asdict(curve.findings())
    return {
        **{name: curve.settings[name] for name in shown},
        "best_size": curve.best_size,
        "findings": {kind: findings[kind] for kind in ("one_step", "free_run")},
        "baseline": as_records(curve.baseline),
        "summary": as_records(curve.summary()),
    }
