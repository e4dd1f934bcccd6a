"""``overparam simulate``: the curves of a Gaussian model, with their theory."""

import dataclasses
import math
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from overparam.cli._curves import Labels, check_folder, present, run_sweep, threat_name
from overparam.cli._folder import results_folder
from overparam.cli._run_options import RunOptions
from overparam.cli._sweep_options import Model, SweepOptions
from overparam.cli._threat_options import Radius, ThreatOptions

if TYPE_CHECKING:
    from overparam.sources import GaussianSource
    from overparam.threat import Threat


class Kind(StrEnum):
    ISOTROPIC = "isotropic"
    EQUICORRELATED = "equicorrelated"
    LATENT = "latent"
    POWER_LAW = "power-law"


def _data(text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Gaussian model", **settings)


def _threat(text: str, metavar: str, **settings: Any) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="Threat", **settings)


@dataclass(frozen=True)
class GaussianOptions:
    kind: Annotated[Kind, Argument(help="How the features are correlated.")]
    signal: Annotated[float | None, _data("Norm of the true coefficients. Default: 1.")] = None
    noise: Annotated[float | None, _data("Standard deviation of the noise. Default: 1.")] = None
    scaling: Annotated[
        str | None, _data("Divide m features by 1, √log m or √m.", metavar="none|sqrtlog|sqrt")
    ] = None
    coef: Annotated[str | None, _data("The true coefficients.", metavar="gaussian|constant")] = None
    rho: Annotated[float | None, _data("equicorrelated: the correlation. Default: 0.5.")] = None
    n_latent: Annotated[int | None, _data("latent: the number of factors. Default: 20.")] = None
    exponent: Annotated[float | None, _data("power-law: eigenvalue decay. Default: 1.")] = None
    coef_decay: Annotated[float | None, _data("power-law: coefficient decay. Default: 1.")] = None
    basis: Annotated[str | None, _data("power-law: the eigenvectors.", metavar="axes|random")] = (
        None
    )

    def source(self) -> "GaussianSource":
        from overparam import sources

        makers: dict[Kind, type[GaussianSource]] = {
            Kind.ISOTROPIC: sources.Isotropic,
            Kind.EQUICORRELATED: sources.Equicorrelated,
            Kind.LATENT: sources.Latent,
            Kind.POWER_LAW: sources.PowerLaw,
        }
        given = {name: value for name, value in vars(self).items() if value is not None}
        maker = makers[given.pop("kind")]
        for name in given.keys() - {field.name for field in dataclasses.fields(maker)}:
            option = name.replace("_", "-")
            raise ValueError(f"The {self.kind} model has no --{option}; leave it out.")
        return maker(**given)

    def threat(self, p: float, radius: Radius, k: int | None, n_features: int) -> "Threat":
        """Return a threat, turning a percentage into the model's own units."""
        from overparam.threat import Threat

        if not radius.relative:
            return Threat(p, radius.size, max_features=k)
        if self.scaling not in (None, "none") or self.basis == "random":
            raise ValueError(
                f"--radius {radius} is a share of each feature's standard deviation, which here "
                "changes with the number of features; give a bare number, such as 0.01."
            )
        covariance = self.source().population(n_features).covariance
        if self.kind == Kind.POWER_LAW:
            return Threat(p, radius.size, scale=covariance.diagonal() ** 0.5, max_features=k)
        return Threat(p, radius.size * math.sqrt(covariance.trace() / n_features), max_features=k)


def simulate(
    gaussian: GaussianOptions,
    options: SweepOptions,
    run: RunOptions,
    norm: Annotated[
        list[str] | None,
        _threat("Norm of the change, from 1 to inf. Repeatable. Default: inf.", "P"),
    ] = None,
    radius: Annotated[
        list[str] | None,
        _threat(
            "Size of the change: 0.1, or 1% of the deviation. Repeatable. Default: 0.01.", "SIZE"
        ),
    ] = None,
    max_features: Annotated[int | None, _threat("At most this many change.", "K", min=1)] = None,
    theory_only: Annotated[
        bool, _data("Draw the predicted curves and simulate nothing.", "--theory-only")
    ] = False,
) -> None:
    """Draw the error and worst-case error of a Gaussian model, simulated and predicted."""
    from overparam.sweeps import make_grid, predicted_curve

    with results_folder(run, "simulate") as folder:
        check_folder(folder, resumable=not theory_only)
        asked = ThreatOptions(norm, radius or ["0.01"], max_features=max_features)
        source = gaussian.source()
        grid = options.grid(source)
        largest = make_grid(source, **grid, fit_intercept=False).sizes[-1].n_features
        threats = [gaussian.threat(*size, max_features, largest) for size in asked.sizes()]
        if not theory_only:
            fitting = {"estimator": options.estimator(source), "repeats": options.repeats}
            curve = run_sweep(source, run, folder, threats=threats, **grid, **fitting)
        elif options.model in (Model.LASSO, Model.PLS):
            raise ValueError(f"No theory applies to {options.model}; leave out --theory-only.")
        else:
            curve = predicted_curve(source, threats=threats, alpha=options.alpha or 0.0, **grid)
        fixed = "samples" if curve.settings["axis"] == "n_features" else "features"
        data = f"{gaussian.kind.capitalize()} model, {grid[f'n_{fixed}']:,} {fixed}"
        limit = max_features and f"at most {max_features}"
        labels = Labels(
            f"{data}: {options.model_name()}{', in theory' if theory_only else ''}",
            "",
            [threat_name(*size, limit) for size in asked.sizes()],
            asked.descriptions(),
        )
        present(labels.attached_to(curve), run, folder)
