"""An audit on disk: its page, its tables, and the checkpoint that they share a folder with."""

import base64
import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from overparam._text import format_number
from overparam._typing import DataFrame
from overparam.plots import plot_radius_curves
from overparam.report._assessment import Assessment
from overparam.report._finding import Finding
from overparam.store import AUDIT, Checkpoint, ResultFolder
from overparam.tables import Table
from overparam.threat import Threat

_PAGE = "report.html"
_RADIUS_LABELS = {"": "Radius, in the file's units", "%": "Radius, % of the standard deviation"}


@dataclass(frozen=True, eq=False)
class SavedAudit:
    """What ``overparam audit`` wrote, as `load` returns it.

    Attributes
    ----------
    tables : list of DataFrame
        For each threat, `Comparison.table`.
    coefficients : list of DataFrame
        For each threat, the intercept and coefficients in the file's units; a column per model.
    settings : dict
    """

    tables: list[DataFrame]
    coefficients: list[DataFrame]
    settings: dict[str, Any]

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Return the audit in ``folder``."""
        record, saved = ResultFolder(folder, AUDIT).read()
        count = max(len(saved) // 2, 1)
        return cls(
            [saved[name].set_index("model") for name in _names("models", count)],
            [saved[name].set_index("feature") for name in _names("coefficients", count)],
            record["settings"],
        )

    @property
    def table(self) -> DataFrame:
        """The table of the first threat."""
        return self.tables[0]


def claim_folder(
    folder: Path, assessment: Assessment, threats_for: Callable[[Table], Sequence[Threat]]
) -> Checkpoint:
    """Take a folder for this run, unless that would replace the results of another."""
    # A run is known by its table with the gaps filled, as in the folders of release 0.1.
    filled = replace(assessment.table, X_raw=assessment.table.X)
    threats = threats_for(filled)
    names = [_PAGE, *_names("coefficients", len(threats)), *_names("models", len(threats))]
    ResultFolder(folder, AUDIT).check(names, {"repeats": assessment.repeats}, resumable=True)
    digest = {"Digest of data and threats": assessment.digest(filled, threats)}
    return Checkpoint(folder, assessment.settings | digest)


def write_report(folder: Path, findings: Sequence[Finding], assessment: Assessment) -> list[Path]:
    """Save the findings with their page, and return the paths of the files."""
    tables: dict[str, DataFrame] = {}
    names = (_names(kind, len(findings)) for kind in ("coefficients", "models"))
    for finding, coefficients, models in zip(findings, *names, strict=True):
        tables |= {coefficients: finding.coefficients}
        tables |= {models: finding.comparison.table.reset_index()}
    place = ResultFolder(folder, AUDIT)
    place.save({"settings": assessment.settings | {"repeats": assessment.repeats}}, tables)
    shown = assessment.settings | {"Assessed": findings[0].comparison.assessment}
    page = place.attach({_PAGE: _render(findings, assessment, shown)})
    return [*page, *(folder / name for name in tables)]


def _names(kind: str, n_threats: int) -> list[str]:
    return [f"{kind}.csv", *(f"{kind}-{number}.csv" for number in range(2, n_threats + 1))]


def _render(
    findings: Sequence[Finding], assessment: Assessment, settings: Mapping[str, str]
) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("overparam.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": format_number, "chart": _chart}
    return templates.get_template("page.html").render(
        findings=findings,
        files=[each.description for each in (assessment.table, assessment.test) if each],
        settings=settings,
        coefficient_files=_names("coefficients", len(findings)),
    )


def _chart(finding: Finding) -> str:
    """Return the models' worst cases against the radius, as an image that needs no file."""
    import matplotlib
    from matplotlib.figure import Figure

    comparison, factor, unit = finding.comparison, finding.radius_factor, finding.radius_unit
    curve = comparison.curve().query("model != 'mean'")
    figure = Figure(figsize=(5.2, 3.7), layout="constrained")
    ax = plot_radius_curves(
        curve.assign(radius=curve["radius"] * factor),
        comparison.baseline_risk,
        comparison.threat.radius * factor,
        loss=comparison.loss,
        ax=figure.subplots(),
    )
    ax.set(xlabel=_RADIUS_LABELS.get(unit, f"Radius, in {unit}"), xlim=(0, None))
    ax.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    # Without a salt and with a date, each run would give other bytes.
    with matplotlib.rc_context({"svg.hashsalt": "overparam"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
